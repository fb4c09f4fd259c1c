"""The n best supports of the plain problem. Those of fewer than k features count too."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

import numpy as np

from pyomo_spca.core.common.arrays import Floats, Ints
from pyomo_spca.core.common.options import Settings
from pyomo_spca.core.common.pool import Pool
from pyomo_spca.core.methods.ladder import Ladder
from pyomo_spca.core.methods.proof import Proof
from pyomo_spca.core.methods.scheduler import Scheduler
from pyomo_spca.core.plain.heuristic import MultiStart
from pyomo_spca.core.plain.problem import Problem
from pyomo_spca.core.plain.search import PlainSearch
from pyomo_spca.core.plain.tree_search import PlainTree, plain_space
from pyomo_spca.core.support.base import Component
from pyomo_spca.core.support.swaps import fresh_neighbours, promising_swaps
from pyomo_spca.core.tree.parallel import Forest

SOURCE = "search"
_WORK_PER_LEAF = 50_000
_SEEDS_PER_MEMBER, _MAX_SWAPS = 3, 60


def new_pool(search: PlainSearch, size: int, settings: Settings) -> Pool[Component]:
    """Return a pool that starts from the incumbent and the bound of a search."""
    best = search.progress
    assert best.point is not None
    pool = Pool[Component](size, _key, best.tolerance, settings.clock, best.bound, best.proved_by)
    pool.count_with(best)
    pool.accept(best.point, best.value, SOURCE)
    return pool


def fill_pool(pool: Pool[Component], problem: Problem, settings: Settings) -> None:
    """Search until the members are proven the best, or the time is up.

    A support is valued exactly when it joins, so the members need no closing.
    """
    matrices = problem.function.bounding_matrices()
    heuristic = MultiStart(problem, pool, matrices[0])
    for support in _seeds(pool, problem):
        heuristic.offer(support, pool.value)
    space = plain_space(problem, matrices, pool.clock)
    space.rows = space.rows._replace(limit=np.array([problem.support_size, -1.0]))

    def new_tree() -> _PoolTree:
        return _PoolTree(problem, pool, Forest(space, settings, pool.nodes), heuristic)

    Scheduler(pool, [Ladder(pool, new_tree), Proof(new_tree())]).run()


class _PoolTree(PlainTree):
    """It polishes no leaf, as that would only lead back to the first members."""

    def settle(self, leaf: Floats, level: float) -> None:
        self._heuristic.offer(np.flatnonzero(leaf[:-1]), self.progress.value)
        self._forest.work += _WORK_PER_LEAF + self._problem.k**3
        self._forest.dismiss_leaf()


def _seeds(pool: Pool[Component], problem: Problem) -> Iterator[Ints]:
    is_movable, count = problem.allowed, min(2 * pool.size, _MAX_SWAPS)
    is_movable[problem.forced] = False
    neighbours = fresh_neighbours(
        pool, lambda point: promising_swaps(problem.function, point.support, is_movable, count)
    )
    for support in itertools.islice(neighbours, _SEEDS_PER_MEMBER * pool.size):
        if support is None or pool.clock.expired:
            return
        yield np.array(support)


def _key(component: Component) -> bytes:
    return np.sort(component.support).astype(np.int64).tobytes()
