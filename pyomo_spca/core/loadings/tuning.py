"""Choose a majorant's multipliers, so that the best support's bound is least."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np
import scipy.sparse as sp
from scipy.optimize import minimize
from scipy.special import logsumexp, softmax

from pyomo_spca.core.common.arrays import Bools, Floats, Ints
from pyomo_spca.core.common.options import Settings
from pyomo_spca.core.common.tolerances import FEASIBILITY
from pyomo_spca.core.loadings.majorant import TREE_PENALTY, Majorant, Multipliers
from pyomo_spca.core.loadings.separable import Separable, Separation
from pyomo_spca.core.matrix import DenseMatrix
from pyomo_spca.core.methods.steps import Steps
from pyomo_spca.core.pricing.subproblem import Subproblem, own_model
from pyomo_spca.core.support.base import BoundingMatrix
from pyomo_spca.core.support.eigenvalue import Eigenvalue

_MAX_ROUNDS, _PATIENCE, _ITERATIONS, _KEPT, _STARTS = 40, 4, 20, 160, 40
_USUAL_K = 20
#: The greatest bound is smoothed by a part of its excess, within these limits, in scale units.
_PART_SMOOTHED, _FINE_SMOOTHING, _SMOOTHING = 0.2, 1e-5, 0.01
#: The pull towards even multipliers, as a multiple of the smoothing.
_RIDGE = 2.0
#: The μ of the equalities, as multiples of the form's value over k: in the tree, and in searches.
_TREE_PENALTIES, _GUIDE_PENALTIES = (0.8, 2.0, 5.0, 12.0), (3.0, 30.0)
#: μ by row, and the spread of the equalities.
_Shift: TypeAlias = tuple[Floats, Floats | float]


def few(count: int, k: int) -> int:
    """Return how many supports of k features take about the work of `count` of the usual size."""
    return min(count, max(count * _USUAL_K**2 // k**2, 4))


class TunedMajorant:
    """A majorant, its multipliers, and the supports that local search has found under them."""

    def __init__(
        self, majorant: Majorant, separation: Separation, k: int, settings: Settings
    ) -> None:
        self.majorant, self._k, self._settings, terms = majorant, k, settings, majorant.terms
        self.clock = settings.clock
        self._random, self._rows = np.random.default_rng(0), _rows_on_copies(terms, separation)
        low, high = terms.low.min(axis=1), terms.high.max(axis=1)
        self._may_fall, self._may_rise = high < 1, (low > 0) | (terms.slope > 0).any(axis=1)
        diagonal = terms.quadratic.diagonal()[terms.feature] / terms.scale
        caps, floors = -1.0 * self._may_fall, 1.0 * (low > 0)
        #: What e moves by to price all caps, or all floors, at once.
        self._shapes = np.array(
            [
                caps / np.maximum(k * high**2, 0.1),
                caps * (diagonal - diagonal.min()),
                floors,
                floors * (diagonal.max() - diagonal),
            ]
        )
        # A positive slope is matched at a loading of the usual size.
        at = np.clip(1 / math.sqrt(k), terms.low, terms.high)
        self._start = np.where(terms.slope > 0, terms.slope / np.maximum(2 * at, 0.1), 0).mean(
            axis=1
        )
        hard = (0.5 / k if terms.is_signed else TREE_PENALTY) * terms.scale
        self.at = Multipliers(self._start, np.where(majorant.is_equality, hard, 0.0))
        self.supports = np.empty((0, k), np.int64)
        #: The greatest bound among them. The tree will find none lower.
        self.estimate = math.inf
        #: About what the quadratic form is worth at the optimum.
        self._form = terms.scale
        self._x: Floats | None = None
        self._least_smoothing = _SMOOTHING
        self._partial_rows = [r != 0 for r in majorant.rows[majorant.is_equality] if not r.all()]

    def tune(self, level: Callable[[], float]) -> Steps[None]:
        """Search for supports and lower their bounds in turn. The best come first."""
        best, idle = (math.inf, self.at), 0
        for _ in range(_MAX_ROUNDS):
            yield self.search(_STARTS)
            idle = 0 if best[0] - self.estimate > 0.1 * (self.estimate - level()) else idle + 1
            best = min(best, (self.estimate, self.at), key=lambda pair: pair[0])
            if (
                self.estimate <= level()
                or idle == _PATIENCE
                or not (spent := self._minimise(level()))
            ):
                break
            yield spent
        self.at = best[1]
        self._form = max(level() - self.majorant.terms.constant, 0.1 * self.majorant.terms.scale)
        self._rank()

    def finer(self) -> TunedMajorant:
        """Return a copy whose tuning goes all the way down.

        Its costs are less even, which the tree pays for in slices. Either may be the quicker.
        """
        finer = copy.copy(self)
        finer._least_smoothing = _FINE_SMOOTHING
        return finer

    def search(self, count: int) -> float:
        """Add the local optima from so many single features and the best supports."""
        costs, size = self.majorant.costs(self.at), len(self.at.e)
        count = few(count, self._k)
        lower, shifts = np.zeros(size), self._shifts(_GUIDE_PENALTIES)
        shifts[1:] = [(mu, 1.0) for mu, _ in shifts[1:]]
        for problem in (self._problem([shift]) for shift in shifts):
            seeds = problem.seeds(self._random.permutation(size)[: count // len(shifts)], lower)
            starts = np.vstack([self.supports[: few(_STARTS // 2, self._k)], seeds])
            self.add(problem.improve(starts, costs, lower, lower + 1)[0])
            # No single swap brings in the pair that a new equality needs, so start inside each.
            for holds in self._partial_rows:
                inside = self._random.permutation(np.flatnonzero(holds))
                seeds = problem.seeds(inside[: few(_STARTS // 2, self._k)], lower)
                self.add(problem.improve(seeds, costs, lower, 1.0 * holds)[0])
        return 10.0 * len(shifts) * size**2 + 100 * count * self._k * size

    def add(self, supports: Ints) -> None:
        """Keep the best of the supports so far, and these."""
        self.supports = np.unique(
            np.vstack([self.supports, supports[self.is_simple(supports)]]), axis=0
        )
        self._rank()

    def is_allowed(self, supports: Ints) -> Bools:
        """Say which supports obey the rows on the selections."""
        rows, lower, upper = self._rows
        totals = np.vstack([rows.T.toarray(), np.zeros(len(lower))])[supports].sum(axis=1)
        is_allowed: Bools = ((lower - FEASIBILITY <= totals) & (totals <= upper + FEASIBILITY)).all(
            axis=1
        )
        return is_allowed

    def is_simple(self, supports: Ints) -> Bools:
        """Say which supports hold no feature twice."""
        features = np.sort(np.append(self.majorant.terms.feature, -1)[supports], axis=1)
        return np.asarray(((np.diff(features) > 0) | (features[:, 1:] < 0)).all(axis=1))

    def problem(self) -> Subproblem:
        """Return the priced problem for the tree, with several μ for each equality."""
        shifts = self._shifts(_TREE_PENALTIES)
        problem = self._problem(shifts + [(self.at.mu, 1.0)] * (len(shifts) > 1))
        problem.lower_ceiling()
        return problem

    def _shifts(self, penalties: Sequence[float]) -> list[_Shift]:
        majorant, mu, usual = self.majorant, self.at.mu, self._form / self._k
        if majorant.terms.is_signed or not majorant.is_equality.any():
            return [(mu, 1.0)]
        spread = majorant.strengths(self._k)
        return [(np.where(majorant.is_equality, f * usual, mu), spread) for f in penalties]

    def _problem(self, shifts: Sequence[_Shift]) -> Subproblem:
        e = self.at.e
        matrices = [
            DenseMatrix(self.majorant.matrix(Multipliers(e, mu), spread), range(len(e)))
            for mu, spread in shifts
        ]
        function = Eigenvalue(matrices[0])
        own = own_model(function, self._k, *self._rows)
        return Subproblem(function, own, self._settings, [BoundingMatrix(m) for m in matrices])

    def _bounds(self) -> Floats:
        mu = np.tile(self.at.mu, (len(self.supports), 1))
        return self.majorant.evaluate(self.supports, self.at.e[self.supports], mu)[0]

    def _rank(self) -> None:
        bounds = self._bounds()
        self.supports = self.supports[np.argsort(-bounds)[: few(_KEPT, self._k)]]
        self.estimate = float(bounds.max(initial=-np.inf))

    def _minimise(self, level: float) -> float:
        """Lower the smoothed greatest bound, and return the work done: none if nothing can move."""
        majorant, supports, scale = self.majorant, self.supports, self.majorant.terms.scale
        copies = np.flatnonzero(self._may_fall | self._may_rise)
        rows = np.flatnonzero(majorant.terms.is_signed | ~majorant.is_equality)
        if not len(copies) + len(rows):
            return 0.0
        size, mu_unit = len(self._start), scale / self._k
        shared, first_mu = len(self._shapes), len(self._shapes) + len(copies)
        excess = (self.estimate - level) / scale
        smoothing = np.clip(_PART_SMOOTHED * excess, self._least_smoothing, _SMOOTHING)
        ridge = _RIDGE * smoothing

        def multipliers(x: Floats) -> Multipliers:
            e, mu = self._start + scale * x[:shared] @ self._shapes, self.at.mu.copy()
            e[copies] += scale * x[shared:first_mu]
            mu[rows] = mu_unit * x[first_mu:]
            return Multipliers(
                e.clip(np.where(self._may_fall, -np.inf, 0), np.where(self._may_rise, np.inf, 0)),
                mu,
            )

        def smoothed(x: Floats) -> tuple[float, Floats]:
            (e, mu), own = multipliers(x), x[shared:first_mu]
            bounds, by_e, by_mu, _ = majorant.evaluate(
                supports, e[supports], np.tile(mu, (len(supports), 1))
            )
            bounds = (bounds - self.estimate) / (scale * smoothing)
            weights = softmax(bounds)
            by_copy = np.bincount(supports.ravel() % size, (weights[:, None] * by_e).ravel(), size)
            slopes = (
                self._shapes @ by_copy,
                by_copy[copies] + 2 * ridge * own / self._k,
                (weights @ by_mu)[rows] / self._k,
            )
            return smoothing * logsumexp(bounds) + ridge * own @ own / self._k, np.concatenate(
                slopes
            )

        if self._x is None:
            self._x = np.append(np.zeros(first_mu), self.at.mu[rows] / mu_unit)
        limits: list[tuple[int | None, None]] = [(0, None)] * shared
        limits += [(None, None)] * len(copies)
        limits += [(0 if majorant.is_equality[row] else None, None) for row in rows]
        found = minimize(
            smoothed,
            self._x,
            jac=True,
            method="L-BFGS-B",
            bounds=limits,
            options={"maxfun": _ITERATIONS, "maxiter": _ITERATIONS},
        )
        self._x, self.at = found.x, multipliers(found.x)
        return float(found.nfev * (400_000 + 200 * self._k**2 * len(supports)))


def _rows_on_copies(
    terms: Separable, separation: Separation
) -> tuple[sp.csr_array, Floats, Floats]:
    """Return the rows on the selections, those for forced features, and Σ l² <= 1 <= Σ u²."""
    model, size = separation.selection_rows, len(terms.feature)
    own = model.rows[:, model.blocks[0].selected[terms.feature]]
    forced = np.flatnonzero(separation.is_forced)
    squares = np.array([terms.low.min(axis=1), terms.high.max(axis=1)]) ** 2
    binds = np.array([squares[0].any(), (squares[1] < 1).any()])
    rows = sp.vstack(
        [
            own,
            sp.csr_array(1.0 * (forced[:, None] == terms.feature).reshape(-1, size)),
            sp.csr_array(squares[binds]),
        ],
        format="csr",
    )
    lower = np.concatenate(
        [model.row_lower, np.ones(len(forced)), np.array([-np.inf, 1 - FEASIBILITY])[binds]]
    )
    upper = np.concatenate(
        [model.row_upper, np.ones(len(forced)), np.array([1 + FEASIBILITY, np.inf])[binds]]
    )
    return rows, lower, upper
