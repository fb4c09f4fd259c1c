"""The tree on a plain problem. Its columns are the selections and, last, the value."""

from __future__ import annotations

import numpy as np

from pyomo_spca.core.bounds.branching import RelaxedTree
from pyomo_spca.core.common.arrays import Floats
from pyomo_spca.core.common.clock import Clock
from pyomo_spca.core.common.progress import Progress
from pyomo_spca.core.methods.proof import LevelSearch
from pyomo_spca.core.plain.heuristic import MultiStart
from pyomo_spca.core.plain.problem import Problem
from pyomo_spca.core.support.base import BoundingMatrix, Component
from pyomo_spca.core.tree.buffers import Rows
from pyomo_spca.core.tree.parallel import Forest
from pyomo_spca.core.tree.tree import Condition, Space

_WORK_PER_LEAF = 100_000


def plain_space(problem: Problem, matrices: list[BoundingMatrix], clock: Clock) -> Space:
    """Return the space of the supports of full size. Smaller ones are never better."""
    size, k = problem.matrix.size, problem.support_size
    features = np.arange(size)
    rows = Rows(
        start=np.array([0, size, 2 * size]),
        column=np.concatenate([features, features]),
        coefficient=np.repeat([1.0, -1.0], size),
        limit=np.array([k, -k], float),
        divisor=np.zeros(2),
        knapsacks=features[:0],
        is_integer=np.arange(size + 1) < size,
        opener=np.full(size + 1, -1),
    )
    return Space([Condition(matrix, k, features, size) for matrix in matrices], rows, clock)


def plain_box(problem: Problem) -> tuple[Floats, Floats]:
    """Return the columns' bounds."""
    lower = np.zeros(problem.matrix.size + 1)
    lower[problem.forced] = 1.0
    # No support is worth less, so a search at this level misses none.
    lower[-1] = -2.0 * problem.support_size * problem.matrix.magnitude - 1e-300
    return lower, np.append(problem.allowed, np.inf)


class PlainTree(LevelSearch[Floats]):
    """Its leaves are supports whose bounding matrices all reach the level."""

    def __init__(
        self,
        problem: Problem,
        progress: Progress[Component],
        forest: Forest | RelaxedTree,
        heuristic: MultiStart,
    ) -> None:
        super().__init__(progress)
        self._problem, self._forest, self._heuristic = problem, forest, heuristic

    @property
    def work(self) -> float:
        return self._forest.work

    @property
    def is_closed(self) -> bool:
        return self._forest.is_closed

    def restart(self) -> None:
        self._forest.start(*plain_box(self._problem))

    def next_leaf(self, level: float, work: float) -> Floats | None:
        self._forest.restrict(self._problem.matrix.size, lower=level)
        return self._forest.next_leaf(work)

    def settle(self, leaf: Floats, level: float) -> None:
        support = np.flatnonzero(leaf[:-1])
        if self._heuristic.offer(support, level):
            self._heuristic.improve(support)
        self._forest.work += _WORK_PER_LEAF + len(support) ** 3
        self._forest.dismiss_leaf()
