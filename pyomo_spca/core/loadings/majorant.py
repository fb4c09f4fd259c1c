"""Bound what a support is worth by an eigenvalue, less a cost for each of its features.

On a separable bound, and for any multipliers e and μ:

- φ_j(y) <= e_j y² + c_j, where c_j is the most that φ_j(y) - e_j y² can be;
- 0 <= μ (s - (r'x)²) for a row r, where s is the end of the range of (r'x)² that suits μ's sign;
- 0 = (r'x)(w'x) for a row r'x = 0 and any w, of which w = μr is one case;
- -t <= -(t² + LU) / (L + U) for the fees t = f'y, if t lies between L and U.

So a support S is worth at most λmax(M on S) + Σ c_j + a constant, for M = Q + Diag e - Σ μ rr' -
ff' / (L + U). Where each sign has its own copy of a feature, y >= 0, and M's negative entries off
the diagonal may be raised to zero. That lets the tree see signs.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from pyomo_spca.core.common.arrays import Bools, Floats, Ints
from pyomo_spca.core.common.clock import Clock
from pyomo_spca.core.common.tolerances import ROW_ROUNDING
from pyomo_spca.core.loadings.separable import Separable

#: The μ that stands for an equality, as a multiple of the scale: in the tree, and at a leaf.
TREE_PENALTY, _LEAF_PENALTY = 1e5, 1e7
_STEPS, _OVERSHOOT, _SPREAD_POWER = 25, 1.6, 4.0


class Multipliers(NamedTuple):
    """e by copy, and μ by row."""

    e: Floats
    mu: Floats


@dataclass(frozen=True)
class Majorant:
    """Supports are rows of copies, padded with -1."""

    terms: Separable
    #: L and U.
    fee_range: tuple[float, float]

    @cached_property
    def is_equality(self) -> Bools:
        """Which rows are r'x = 0."""
        is_equality: Bools = self.terms.squares[1] == 0
        return is_equality

    @cached_property
    def rows(self) -> Floats:
        """The rows, on the copies."""
        return self.terms.rows[:, self.terms.feature] * self.terms.sign

    def matrix(self, at: Multipliers, spread: Floats | float = 1.0) -> Floats:
        """Return M, with the constant on its diagonal. An equality's w is μr times `spread`."""
        terms, shares = self.terms, np.where(self.is_equality[:, None], spread, 1.0)
        shift = (self.rows * shares).T * at.mu @ self.rows
        matrix = self._base - (shift + shift.T) / 2
        diagonal = matrix.diagonal() + at.e + self._constant(at.mu)
        if terms.is_signed:
            matrix = np.where(terms.feature[:, None] == terms.feature, 0.0, matrix.clip(min=0))
        np.fill_diagonal(matrix, diagonal)
        return matrix

    def strengths(self, k: int) -> Floats:
        """Return a `spread` that follows each copy's k - 1 largest links.

        The tree's bound sums magnitudes. One μ for all would cancel the market factor among the
        volatile stocks only by giving the quiet ones large negative entries.
        """
        links = np.abs(self._base - np.diag(self._base.diagonal()))
        sums = np.sort(links, axis=1)[:, -max(k - 1, 1) :].sum(axis=1)
        spread: Floats = (sums / (sums.max() or 1.0)) ** _SPREAD_POWER
        return spread

    def costs(self, at: Multipliers) -> Floats:
        """Return -c."""
        return -self.terms.rewards(slice(None), at.e)[0]

    def evaluate(
        self, supports: Ints, e: Floats, mu: Floats, raised: Floats | None = None
    ) -> tuple[Floats, Floats, Floats, Floats]:
        """Return each support's bound, its slopes in e and in μ, and its eigenvector.

        Each support has its own e and μ. `raised` >= 0 is added to M, in place of the clipping.
        """
        terms, is_used, size = self.terms, supports >= 0, supports.shape[1]
        rows = self.rows.T[supports] * is_used[..., None]
        matrices = self._base[supports[:, :, None], supports[:, None]] - (
            rows * mu[:, None]
        ) @ rows.swapaxes(1, 2)
        counts = is_used[:, :, None] & is_used[:, None]
        if raised is not None:
            matrices += raised
        elif terms.is_signed:
            counts &= (matrices > 0) | np.eye(size, dtype=bool)
        matrices *= counts
        least = (
            -size * np.abs(matrices).max(axis=(1, 2), initial=0)[:, None]
            - np.abs(e).max(initial=0)
            - 1
        )
        matrices[:, range(size), range(size)] += np.where(is_used, e, least)
        values, vectors = np.linalg.eigh(matrices)
        y, (rewards, ends) = vectors[:, :, -1], terms.rewards(supports, e)
        rounding = 8 * ROW_ROUNDING * np.abs(values[:, 0])
        bounds = values[:, -1] + rounding + (rewards * is_used).sum(axis=1) + self._constant(mu)
        weighted = rows * y[..., None]
        squares = ((counts @ weighted) * weighted).sum(axis=1)
        limits = np.where(
            mu > 0,
            terms.squares[1],
            np.where(mu < 0, terms.squares[0], squares.clip(*terms.squares)),
        )
        return bounds, (y * y - np.clip(y * y, *ends**2)) * is_used, limits - squares, y

    def screen(
        self, supports: Ints, at: Multipliers, level: float, clock: Clock
    ) -> tuple[Floats, float]:
        """Return a bound on each support, and the work done.

        Each takes subgradient steps on multipliers of its own until it is down to `level`. They
        include N >= 0 for y_i y_j >= 0, as an equality's large μ leaves nothing to clip.
        """
        terms, count, size = self.terms, *supports.shape
        e, mu = (
            at.e[supports],
            np.tile(np.where(self.is_equality, _LEAF_PENALTY * terms.scale, at.mu), (count, 1)),
        )
        raised, best, left, work = (
            np.zeros((count, size, size)),
            np.full(count, np.inf),
            np.arange(count),
            0.0,
        )
        for _ in range(_STEPS):
            bounds, by_e, by_mu, y = self.evaluate(supports[left], e, mu, raised)
            best[left], work = (
                np.minimum(best[left], bounds),
                work + 200_000 + 200 * size**2 * len(left),
            )
            by_mu, products = (
                by_mu * ~self.is_equality,
                y[:, :, None] * y[:, None] * terms.is_signed,
            )
            products = np.where(raised > 0, products, products.clip(max=0))
            norms = (by_e**2).sum(axis=1) + (by_mu**2).sum(axis=1) + (products**2).sum(axis=(1, 2))
            goes_on = (bounds > level) & (norms > 1e-12)
            if clock.expired or not (goes_on.any() and np.isfinite(level)):
                break
            step = (_OVERSHOOT * (bounds - level) / np.maximum(norms, 1e-12)).clip(
                max=100 * terms.scale
            )[:, None]
            e, mu = (
                _stepped(now, step * slope)[goes_on] for now, slope in ((e, by_e), (mu, by_mu))
            )
            raised, left = (raised - step[..., None] * products).clip(min=0)[goes_on], left[goes_on]
        return best, work

    @cached_property
    def _base(self) -> Floats:
        terms = self.terms
        matrix = terms.quadratic[terms.feature[:, None], terms.feature] * np.outer(
            terms.sign, terms.sign
        )
        return matrix - np.outer(terms.fees, terms.fees) / (sum(self.fee_range) or 1.0)

    def _constant(self, mu: Floats) -> Floats:
        (low, high), terms = self.fee_range, self.terms
        rows: Floats = (mu * np.where(mu > 0, terms.squares[1], terms.squares[0])).sum(axis=-1)
        return terms.constant - low * high / (low + high or 1.0) + rows


def _stepped(now: Floats, step: Floats) -> Floats:
    """Take a step, but stop at zero, where the bound has a kink."""
    return np.where(now * (now - step) < 0, 0.0, now - step)
