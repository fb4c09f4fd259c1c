"""Bounds that keep falling while a proof of optimality is out of reach."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from pyomo_spca.core.common.progress import Progress
from pyomo_spca.core.methods.proof import LevelSearch
from pyomo_spca.core.methods.scheduler import Method, bound_share

#: Each level should cost this many times the last, which wastes the least overall.
_COST_GROWTH = 2.5
#: The least and the most by which one step is longer than the last.
_STEP_CHANGES = 0.3, 1.5
#: A ladder's part of the work on open bounds.
_SHARE = 0.5


class Ladder(Method):
    """Refutes ever lower levels. A tree's size grows about exponentially on the way down."""

    #: The fraction of the gap that the first step takes.
    first_step = 0.25
    #: Whether it goes down to the incumbent's level, where no `Proof` works on that.
    takes_last_step = False

    def __init__(self, progress: Progress[Any], new_search: Callable[[], LevelSearch[Any]]) -> None:
        self._progress, self._new_search = progress, new_search
        self._level = self._step = math.inf
        self._work_at_start, self._last_cost = 0.0, math.inf
        self._is_stuck = False

    def share(self, elapsed: float) -> float:
        progress = self._progress
        gap = progress.bound - progress.level
        is_last = self._level >= progress.bound and gap <= self._step < math.inf
        if self._is_stuck or math.isinf(gap) or (is_last and not self.takes_last_step):
            return 0.0
        return _SHARE * bound_share(progress.clock, elapsed)

    def run(self, work: float) -> float:
        progress, search = self._progress, self._search
        start = search.work
        while search.work < start + work and not progress.finished and self.share(math.inf):
            if self._level >= progress.bound:
                self._step_down()
            if not search.refute(self._level, start + work - search.work):
                break
            # A leaf that was only solved to a gap can hold the bound up.
            self._is_stuck = progress.bound > max(self._level, progress.level)
            cost = max(search.work - self._work_at_start, 1)
            growth = math.log(max(cost / self._last_cost, 1.01))
            self._step *= float(np.clip(math.log(_COST_GROWTH) / growth, *_STEP_CHANGES))
            self._level, self._last_cost = math.inf, cost
        return search.work - start

    def _step_down(self) -> None:
        gap = self._progress.bound - self._progress.level
        if math.isinf(self._step):
            self._step = self.first_step * gap
        if self._step < gap:
            self._step = min(self._step, 0.5 * gap)
        self._level = max(self._progress.bound - self._step, self._progress.level)
        self._work_at_start = self._search.work
        self._search.restart()

    @cached_property
    def _search(self) -> LevelSearch[Any]:
        return self._new_search()
