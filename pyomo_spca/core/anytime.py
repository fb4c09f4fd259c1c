"""Bounds that keep falling while a proof of optimality is out of reach."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from pyomo_spca.core.certificate import Clock

if TYPE_CHECKING:
    from pyomo_spca.core.plain import PlainSearch

#: Each rung should cost this many times the last, which wastes the least overall.
_COST_GROWTH = 2.5


class Ladder:
    """Refutes ever lower levels. The tree's size grows about exponentially on the way down."""

    def __init__(self, search: PlainSearch) -> None:
        self._search, self._forest = search, search.new_forest()
        self._level = math.inf
        self._step = 0.25 * (search.bound - search.level)
        self._work_at_start, self._last_cost = 0, math.inf

    def run(self, work: float) -> float:
        """Climb down, and return the work left over once only the proof itself remains."""
        search, forest = self._search, self._forest
        stop = forest.work + work
        while not search.finished:
            if self._level >= search.bound:
                gap = search.bound - search.level
                if self._step >= gap:
                    return max(stop - forest.work, 0.0)
                self._step = min(self._step, 0.5 * gap)
                self._level, self._work_at_start = search.bound - self._step, forest.work
                search.restart(forest)
            if not search.refute(forest, self._level, stop - forest.work):
                break
            cost = forest.work - self._work_at_start
            growth = math.log(max(cost / self._last_cost, 1.01))
            self._step *= min(max(math.log(_COST_GROWTH) / growth, 0.3), 1.5)
            self._last_cost = cost
        return 0.0


class RelaxationRunner:
    def __init__(self, search: PlainSearch, clock: Clock) -> None:
        pass

    def run(self, work: float) -> float:
        return 0.0
