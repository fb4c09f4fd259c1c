"""Points for a heavy host with one block: the known supports, each with the host solved for it.

The LP with a support fixed ranks it. That LP's reduced costs d bound every other support too, by
its value plus d'(change of the selections and the variance), so most need no LP of their own.
"""

from __future__ import annotations

from functools import cached_property, partial

import numpy as np

from pyomo_spca.core.common.arrays import Floats, Ints
from pyomo_spca.core.common.tolerances import INPUT_INTEGRALITY
from pyomo_spca.core.host.duality import reduced_costs
from pyomo_spca.core.host.highs import Program
from pyomo_spca.core.hull.generation import SOURCE
from pyomo_spca.core.hull.pool import Pool
from pyomo_spca.core.hull.rows import HullRows
from pyomo_spca.core.methods.scheduler import FIRST_ROUND, WORK_PER_SECOND
from pyomo_spca.core.methods.steps import Steps, Stepwise, timed

#: It starts once the tree has had this much work, and so has generated some supports.
_DELAY = 4 * WORK_PER_SECOND
#: Its share. That halves with each trial in a row that finds no better point.
_SHARE = 4.0
_SECONDS_PER_TRIAL = 5.0


class SupportTrials(Stepwise):
    """Solves the host for the support with the best bound. It proves nothing."""

    name = SOURCE

    def __init__(self, hull: HullRows) -> None:
        self._hull, self._host, self._share = hull, hull.host, _SHARE
        (self._side,) = hull.host.sides
        #: Each LP's bound: slopes by feature, with 0 for the padding, a slope in f, and a constant.
        self._cuts: list[tuple[Floats, float, float]] = []
        #: The least bound on each support of the pool so far.
        self._bounds = np.empty(0)
        super().__init__(hull.host.progress)

    @staticmethod
    def applies(hull: HullRows) -> bool:
        """Say whether the host is heavy, and pushes one side of its only block."""
        host = hull.host
        return host.is_heavy and len(host.model.blocks) == len(host.sides) == 1

    def share(self, elapsed: float) -> float:
        if elapsed < _DELAY:
            return 0.0
        has_new = len(self._pool.values) > len(self._bounds)
        return self._share if has_new or self._is_promising else 0.0

    def steps(self) -> Steps[None]:
        pool, ranked = self._pool, set[int]()
        while True:
            new = slice(len(self._bounds), None)
            self._bounds = np.append(self._bounds, self._bounds_by(self._cuts, new))
            if not self._is_promising:
                yield FIRST_ROUND
            elif (best := int(self._bounds.argmax())) in ranked:
                self._bounds[best] = -np.inf
                yield from timed(partial(self._try, pool.supports[best]))
            else:
                ranked.add(best)
                yield from timed(partial(self._rank, best))

    def _try(self, support: Ints) -> None:
        found = self._host.complete([support[support >= 0]], seconds=_SECONDS_PER_TRIAL)
        self._share = _SHARE if self._host.progress.offer(found.point, SOURCE) else self._share / 2

    def _rank(self, at: int) -> None:
        """Solve one support's LP, and lower the others' bounds by its reduced costs."""
        host, block, support = self._host, self._side.block, self._pool.supports[at]
        found = self._program.solve(*host.column_bounds([support[support >= 0]], None))
        self._bounds[at] = found.bound
        if found.duals is None or found.point is None:
            return
        costs = reduced_costs(host.model, host.model.objective, found.duals)
        slopes = np.append(costs[block.selected], 0.0)
        rate = self._side.sign * costs[block.variance] / block.unit
        constant = found.bound - slopes[support].sum() - rate * self._pool.values[at]
        self._cuts.append((slopes, rate, constant))
        known = slice(len(self._bounds))
        self._bounds = np.minimum(self._bounds, self._bounds_by(self._cuts[-1:], known))
        if found.bound > host.progress.level:
            self._hull.generate_for(np.ceil(found.point - INPUT_INTEGRALITY))

    def _bounds_by(self, cuts: list[tuple[Floats, float, float]], among: slice) -> Floats:
        supports, values = self._pool.supports[among], self._pool.values[among]
        bounds = np.full(len(values), np.inf)
        for slopes, rate, constant in cuts:
            bounds = np.minimum(bounds, slopes[supports].sum(axis=1) + rate * values + constant)
        return bounds

    @property
    def _is_promising(self) -> bool:
        return bool(self._bounds.max(initial=-np.inf) > self._host.progress.level)

    @cached_property
    def _pool(self) -> Pool:
        return self._hull.generation.blocks[0].pools[self._side.sign]

    @cached_property
    def _program(self) -> Program:
        return Program(self._host.model, self._host.progress.clock)
