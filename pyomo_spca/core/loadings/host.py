"""A host whose rows see the loadings. The best use of given supports is then a global solve."""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from functools import partial

import numpy as np

from pyomo_spca.core.common.arrays import Floats
from pyomo_spca.core.host.completion import Host
from pyomo_spca.core.host.highs import Solution
from pyomo_spca.core.host.master import Master
from pyomo_spca.core.host.presolve import implied_box
from pyomo_spca.core.host.progress import ModelProgress
from pyomo_spca.core.loadings.leaf import Leaf
from pyomo_spca.core.loadings.program import LeafProgram
from pyomo_spca.core.methods.scheduler import WORK_PER_SECOND

_LEAVES_KEPT = 2000


def new_host(progress: ModelProgress, new_master: Callable[[], Master]) -> Host:
    """Return the host that suits a model."""
    has_loadings = any(len(block.loading) for block in progress.model.blocks)
    return (LoadingHost if has_loadings else Host)(progress, new_master)


class LoadingHost(Host):
    """Every other method sees a relaxation, in which the loadings need not have unit length."""

    def __init__(self, progress: ModelProgress, new_master: Callable[[], Master]) -> None:
        super().__init__(progress, new_master)
        self._blocks = [block for block in self.model.blocks if len(block.loading)]
        self._leaves: dict[bytes, Leaf] = {}
        self._leaf_work = 0.0

    @property
    def work(self) -> float:
        return super().work + self._leaf_work

    def box_around(self, point: Floats) -> tuple[Floats, Floats]:
        lower, upper = super().box_around(point)
        for block in self._blocks:
            lower[block.columns] = upper[block.columns] = point[block.columns]
        return lower, upper

    def solve_within(self, lower: Floats, upper: Floats, seconds: float) -> Solution:
        start, key = (
            time.perf_counter(),
            lower[self.model.is_integer].tobytes() + upper[self.model.is_integer].tobytes(),
        )
        if (leaf := self._leaves.get(key)) is None:
            relaxed = super().solve_within(lower, upper, seconds)
            box = implied_box(self.model, lower, upper, by_cost=True)
            if relaxed.bound <= self.progress.level or (box[0] > box[1]).any():
                return Solution(None, relaxed.bound if (box[0] <= box[1]).all() else -math.inf)
            program = LeafProgram.within(self.model, *box)
            if len(self._leaves) >= _LEAVES_KEPT:
                self._leaves.clear()
            complete = partial(self._complete_loadings, program, lower, upper, seconds)
            leaf = self._leaves[key] = Leaf(program, self.progress, relaxed.bound, complete)
        leaf.run(seconds)
        self._leaf_work += (time.perf_counter() - start) * WORK_PER_SECOND
        return leaf.solution

    def _complete_loadings(
        self, program: LeafProgram, lower: Floats, upper: Floats, seconds: float, found: Floats
    ) -> Floats | None:
        """Return the best point of the model that has the loadings of a program's point."""
        point, lower, upper = np.zeros(len(lower)), lower.copy(), upper.copy()
        point[program.columns] = found
        for block in self._blocks:
            at = np.append(block.loading, block.variance)
            lower[at] = upper[at] = np.clip(point[at], lower[at], upper[at])
        at = program.columns[program.linear.is_integer]
        lower[at] = upper[at] = point[at]
        return self.solve_linear(lower, upper, -math.inf, seconds).point
