"""The method for one block with rows on its loadings: tune relaxations, then search them."""

from __future__ import annotations

from functools import partial

import numpy as np
import scipy.sparse as sp

from pyomo_spca.core.common.arrays import Floats, Ints
from pyomo_spca.core.common.options import Settings
from pyomo_spca.core.host.completion import Host
from pyomo_spca.core.host.highs import Program
from pyomo_spca.core.host.scaling import TYPICAL_SIZE
from pyomo_spca.core.loadings.majorant import Majorant
from pyomo_spca.core.loadings.separable import Separable, Separation
from pyomo_spca.core.loadings.tree import SOURCE, LoadingTree, screened
from pyomo_spca.core.loadings.tuning import TunedMajorant, few
from pyomo_spca.core.methods.ladder import Ladder
from pyomo_spca.core.methods.proof import Proof
from pyomo_spca.core.methods.scheduler import Method, Scheduler
from pyomo_spca.core.methods.steps import Steps, Stepwise, scheduled

#: The copies of both signs make a dense matrix of four times Σ's size.
_MAX_FEATURES = 2500
_MAX_CASES = 24
#: For a larger k, a time limit may end the tuning, so a rough bound comes first.
_QUICKLY_TUNED = 12
#: How many of a relaxation's best supports are solved for a point, and for how long each.
_TRIED, _SECONDS_TO_TRY = 4, 0.0
_SWAPPED_IN, _MAX_SWAPS = 30, 30
_SHARE = 12.0
#: A family is left out if it exceeds the level by so many times the best one's, and a part more.
_WORSE_FAMILY, _CLOSE = 2.0, 0.05
#: How far the loadings may move in the linearised model.
_REACH = 1e-3


class LoadingSearch(Stepwise):
    """Bounds the model by eigenvalues, which leaves few supports for the global solver."""

    def __init__(self, host: Host, settings: Settings) -> None:
        self._host, self._progress, self._settings = host, host.progress, settings
        super().__init__(host.progress)
        self._tried: set[tuple[int, ...]] = set()

    @staticmethod
    def applies(host: Host) -> bool:
        """Say whether there is one block, of a size that suits it, whose loadings are in use."""
        return (
            len(host.model.blocks) == 1 and 0 < len(host.model.blocks[0].loading) <= _MAX_FEATURES
        )

    def share(self, elapsed: float) -> float:
        return 0.0 if self.is_spent else _SHARE

    def steps(self) -> Steps[None]:
        families = yield from self.relax()
        methods: list[Method] = []
        excess = [max(r.estimate for r in family) - self._progress.level for family in families]
        for family, own in zip(families, excess, strict=True):
            if own > max(_WORSE_FAMILY * min(excess), 0) + _CLOSE * abs(self._progress.level):
                continue
            cases = [(relaxation, relaxation.problem()) for relaxation in family]
            new_tree = partial(LoadingTree, self._host, cases)
            methods += [Ladder(self._progress, new_tree), Proof(new_tree())]
        yield from scheduled(Scheduler(self._progress, methods))

    def run_without_branching(self) -> None:
        """Find good points, and take the bounds that hold at the root."""
        for _ in self._bound_by_roots():
            if self._progress.finished:
                return

    def _bound_by_roots(self) -> Steps[None]:
        for family in (yield from self.relax()):
            self._bound_by_root(family)

    def _bound_by_root(self, family: list[TunedMajorant]) -> None:
        tree = LoadingTree(self._host, [(r, r.problem()) for r in family])
        tree.restart()
        self._progress.prove_of_better(tree.bound(self._progress.level), "root bound")

    def relax(self) -> Steps[list[list[TunedMajorant]]]:
        """Find good points, and return sets of tuned relaxations. Each set covers the model."""
        host, progress, families = self._host, self._progress, list[list[TunedMajorant]]()
        separation, k = Separation(host.model, progress.clock), host.model.blocks[0].k
        for is_last in (False, True) if separation.is_priced.any() else (True,):
            if (terms := separation.bound(self._multipliers(separation))) is None:
                continue
            choices = (
                [terms.without_signs(), terms] if terms.needs_signs else [terms.without_signs()]
            )
            families = [
                [TunedMajorant(Majorant(t, _fee_range(t, k)), separation, k, self._settings)]
                for t in choices
            ]
            for (relaxation,) in families:
                if k > _QUICKLY_TUNED:
                    self._bound_by_root([relaxation])
                yield relaxation.search(120)
                yield from self._try_best(relaxation)
            for family in families if is_last else ():
                yield from self._tune(family, separation)
        for family in list(families):
            if max(r.estimate for r in family) > progress.level:
                families.append([relaxation.finer() for relaxation in family])
                for relaxation in families[-1]:
                    yield from relaxation.tune(lambda: progress.level)
                    yield from self._try_best(relaxation)
                if all(
                    np.array_equal(a.at.e, b.at.e)
                    for a, b in zip(family, families[-1], strict=True)
                ):
                    families.pop()
        return families

    def _tune(self, family: list[TunedMajorant], separation: Separation) -> Steps[None]:
        """Tune each case, and split the range of the fees where its secant is what is loose."""
        progress, waiting = self._progress, [family.pop()]
        while waiting:
            relaxation = waiting.pop()
            yield from relaxation.tune(lambda: progress.level)
            yield from self._try_best(relaxation)
            terms, (low, high) = relaxation.majorant.terms, relaxation.majorant.fee_range
            slack, excess = (
                (high - low) ** 2 / (4 * (high + low) or 1.0),
                relaxation.estimate - progress.level,
            )
            if not 0 < excess < 2 * slack or len(family) + len(waiting) + 2 > _MAX_CASES:
                family.append(relaxation)
                continue
            for ends in (low, (low + high) / 2), ((low + high) / 2, high):
                waiting.append(
                    TunedMajorant(
                        Majorant(terms, ends),
                        separation,
                        relaxation.supports.shape[1],
                        self._settings,
                    )
                )
                waiting[-1].add(relaxation.supports)

    def _try_best(self, relaxation: TunedMajorant) -> Steps[None]:
        """Solve the best supports that pass the screen, and then their best neighbours."""
        host, progress, supports = self._host, self._progress, relaxation.supports
        for _ in range(_MAX_SWAPS):
            value, before = progress.value, host.work
            passed, work = screened(relaxation, supports, progress.level)
            best = [
                key
                for key in sorted(passed, key=passed.__getitem__, reverse=True)
                if key not in self._tried
            ]
            for key in best[:_TRIED]:
                if passed[key] > progress.level and not progress.finished:
                    self._tried.add(key)
                    progress.offer(
                        host.complete([np.array(key)], seconds=_SECONDS_TO_TRY).point, SOURCE
                    )
            yield work + host.work - before
            if progress.point is None or progress.value == value:
                return
            supports = self._neighbours(relaxation, progress.point)

    def _neighbours(self, relaxation: TunedMajorant, point: Floats) -> Ints:
        """Return the incumbent's copies with some swapped for others that its gradient favours."""
        terms, (block,) = relaxation.majorant.terms, self._host.model.blocks
        x, k = point[block.loading], block.k
        rank = np.lexsort((-terms.sign * x[terms.feature], terms.feature))
        own = rank[np.searchsorted(terms.feature[rank], block.support(point))]
        support = np.append(np.full(k - len(own), -1), own)
        # The gradient, less what the rows' multipliers on the support explain.
        gradient, rows, held = terms.quadratic @ x, np.vstack([terms.rows, x]), terms.feature[own]
        gradient -= np.linalg.lstsq(rows[:, held].T, gradient[held])[0] @ rows
        gains = (
            (gradient[terms.feature] * terms.sign)
            if terms.is_signed
            else np.abs(gradient[terms.feature])
        )
        gains[np.isin(terms.feature, held)] = -np.inf
        coming = np.argsort(-gains)[: min(few(_SWAPPED_IN, k), np.isfinite(gains).sum())]
        weakest = np.argsort(np.append(np.zeros(k - len(own)), np.abs(x[held])))
        places = weakest[: few(k, k)]
        swaps = np.tile(support, (len(places), len(coming) + 1, 1))
        swaps[np.arange(len(places)), :, places] = np.append(coming, -1)
        # A large support would take too many single swaps, so its weakest also go at once.
        counts = 2 ** np.arange(1, int(np.log2(max(min(k // 4, np.isfinite(gains).sum()), 1))) + 1)
        several = np.tile(support, (len(counts), 1))
        for swap, count in zip(several, counts, strict=True):
            swap[weakest[:count]] = np.argsort(-gains)[:count]
        swaps = np.unique(np.sort(np.vstack([*swaps, several]), axis=1), axis=0)
        return swaps[relaxation.is_allowed(swaps)]

    def _multipliers(self, separation: Separation) -> Floats:
        """Return the duals of the model's rows, linearised at the incumbent if there is one."""
        model, progress, (block,) = self._host.model, self._progress, self._host.model.blocks
        found, point = None, progress.point
        if point is not None and separation.is_priced.any():
            x, tangents = point[block.loading], np.zeros((2, len(point)))
            tangents[:, block.loading] = TYPICAL_SIZE * x, 2 * block.matrix.times(x) / block.unit
            tangents[1, block.variance] = -1
            linear, lower, upper = (
                model.with_rows(sp.csr_array(tangents), tangents @ point),
                model.lower.copy(),
                model.upper.copy(),
            )
            linear.row_lower[-2:] = linear.row_upper[-2:]
            reach = _REACH * (x != 0)
            lower[block.loading], upper[block.loading] = np.clip(
                [x - reach, x + reach], lower[block.loading], upper[block.loading]
            )
            lower[block.selected] = upper[block.selected] = point[block.selected]
            found = Program(linear, progress.clock).solve(lower, upper).duals
        elif separation.is_priced.any():
            lower, upper = model.lower.copy(), model.upper.copy()
            found = self._host.relax(lower, upper).duals
        return np.zeros(len(model.row_lower)) if found is None else found[: len(model.row_lower)]


def _fee_range(terms: Separable, k: int) -> tuple[float, float]:
    """Return bounds on f'y for a unit vector y >= 0 with k entries."""
    return float(terms.fees.min()), float(np.linalg.norm(np.sort(terms.fees)[-k:]))
