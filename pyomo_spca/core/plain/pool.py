"""The n best supports of the plain problem. Those of fewer than k features count too."""

from __future__ import annotations

import itertools

import numpy as np

from pyomo_spca.core.common.arrays import Floats, Ints
from pyomo_spca.core.common.options import Settings
from pyomo_spca.core.common.pool import Pool
from pyomo_spca.core.methods.ladder import Ladder
from pyomo_spca.core.methods.proof import LevelSearch, Proof
from pyomo_spca.core.methods.scheduler import Scheduler
from pyomo_spca.core.plain.problem import Problem
from pyomo_spca.core.plain.search import PlainSearch
from pyomo_spca.core.plain.tree_search import plain_box, plain_space
from pyomo_spca.core.support.base import Component
from pyomo_spca.core.support.swaps import fresh_neighbours, promising_swaps
from pyomo_spca.core.tree.parallel import Forest
from pyomo_spca.core.tree.tree import Space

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
    """Search until the members are proven the best, or the time is up."""
    _seed(pool, problem)
    space = plain_space(problem, problem.function.bounding_matrices(), pool.clock)
    space.rows = space.rows._replace(limit=np.array([problem.support_size, -1.0]))

    def new_tree() -> _PoolTree:
        return _PoolTree(problem, pool, space, settings)

    Scheduler(pool, [Ladder(pool, new_tree), Proof(new_tree())]).run()


class _PoolTree(LevelSearch[Floats]):
    def __init__(
        self, problem: Problem, pool: Pool[Component], space: Space, settings: Settings
    ) -> None:
        super().__init__(pool)
        self._problem, self._pool = problem, pool
        self._forest = Forest(space, settings, pool.nodes)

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
        _offer(self._pool, self._problem, np.flatnonzero(leaf[:-1]))
        self._forest.work += _WORK_PER_LEAF + self._problem.k**3
        self._forest.dismiss_leaf()


def _offer(pool: Pool[Component], problem: Problem, support: Ints) -> None:
    function = problem.function
    found = function.best(support, pool.value, pool.clock)
    if found is not None and (value := function.sign * found.variance) > pool.value:
        pool.accept(found, value, SOURCE)
        pool.close(_key(found), value)


def _seed(pool: Pool[Component], problem: Problem) -> None:
    is_movable, count = problem.allowed, min(2 * pool.size, _MAX_SWAPS)
    is_movable[problem.forced] = False
    neighbours = fresh_neighbours(
        pool, lambda point: promising_swaps(problem.function, point.support, is_movable, count)
    )
    for support in itertools.islice(neighbours, _SEEDS_PER_MEMBER * pool.size):
        if support is None or pool.clock.expired:
            return
        _offer(pool, problem, np.array(support))


def _key(component: Component) -> bytes:
    return np.sort(component.support).astype(np.int64).tobytes()
