"""Choose the methods that find the n best selections of a model.

The tree and the master prune only by bounds, so they serve a pool as they are. Splitting into
parts, the hull's tree with its symmetry, and the plain solve, which tries only supports of full
size, each keep just one optimum. They see only models of their own, with the pool's members cut
off.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator

import numpy as np

from pyomo_spca.core.common.arrays import Floats
from pyomo_spca.core.host.completion import Host
from pyomo_spca.core.host.feasibility import broken_rows
from pyomo_spca.core.host.master import Cut, as_rows
from pyomo_spca.core.host.pool import ModelPool
from pyomo_spca.core.host.progress import ModelProgress
from pyomo_spca.core.methods.scheduler import FIRST_ROUND, Method, Scheduler
from pyomo_spca.core.outer.cuts import exclusion_cut
from pyomo_spca.core.support.swaps import fresh_neighbours, promising_swaps

#: Does about so much work, and says how much it was: none if all its methods are spent.
Run = Callable[[float], float]

_SWAPS_PER_BLOCK, _WORK_PER_SWAP, _SECONDS_PER_SWAP = 12, 300_000, 0.1
#: Beside successive solves, the pool's own tree is mostly a source of members.
_DIRECT_SHARE = 0.4


def rank(host: Host, start: Callable[[Host], Run], is_direct: bool, uses_hull: bool) -> Run:
    """Return what fills the host's pool.

    `start` begins the solve of a host. It can work on the pool itself if `is_direct`.
    """
    if is_direct and not (uses_hull and (len(host.model.blocks) > 1 or host.is_heavy)):
        return start(host)
    methods: list[Method] = [_Swaps(host), _Resumed(start(host))] if is_direct else []
    return Scheduler(host.progress, [*methods, _Successive(host, start)]).run


class _Swaps(Method):
    """Completes the members' neighbours. Each that joins spares `_Successive` a whole solve."""

    name = "pool"

    def __init__(self, host: Host) -> None:
        assert isinstance(host.progress, ModelPool)
        self._host, self._pool = host, host.progress
        self._neighbours = fresh_neighbours(self._pool, self._around)
        self._next: tuple[tuple[int, ...], ...] | None = None

    def share(self, elapsed: float) -> float:
        self._next = self._next or next(self._neighbours)
        return 1.0 if self._next else 0.0

    def run(self, work: float) -> float:
        host, spent = self._host, 0.0
        while spent < work and not self._pool.finished and self.share(0.0) and self._next:
            before, supports, self._next = host.work, list(map(np.array, self._next)), None
            host.complete(supports, seconds=_SECONDS_PER_SWAP)
            spent += _WORK_PER_SWAP + host.work - before
        return spent

    def _around(self, point: Floats) -> Iterator[tuple[tuple[int, ...], ...]]:
        host, model = self._host, self._host.model
        supports = [tuple(support.tolist()) for support in host.supports(point)]
        for index, (up, down) in enumerate(host.side_pairs):
            side, at = down if down.is_pushed and not up.is_pushed else up, up.block.selected
            is_movable, support = model.lower[at] < model.upper[at], up.block.support(point)
            for swapped in promising_swaps(side.function, support, is_movable, _SWAPS_PER_BLOCK):
                yield (*supports[:index], swapped, *supports[index + 1 :])


class _Resumed(Method):
    """A whole solve, as one method among others."""

    name = "pool"

    def __init__(self, run: Run) -> None:
        self._run, self._is_spent = run, False

    def share(self, elapsed: float) -> float:
        return 0.0 if self._is_spent else _DIRECT_SHARE

    def run(self, work: float) -> float:
        spent = self._run(work)
        self._is_spent = not spent
        return spent


class _Successive(Method):
    """Solves the model again and again, each time without the closed members."""

    name = "pool"

    def __init__(self, host: Host, start: Callable[[Host], Run]) -> None:
        assert isinstance(host.progress, ModelPool)
        self._host, self._pool, self._start = host, host.progress, start
        self._run: Run | None = None
        self._optima: set[bytes] = set()
        self._is_stuck = False

    def share(self, elapsed: float) -> float:
        return 0.0 if self._is_stuck else 1.0

    def run(self, work: float) -> float:
        pool, run = self._pool, self._run or self._begin()
        own, self._run = self._own, run
        if pool.point is not None and not len(broken_rows(own.model, pool.point)):
            own.offer(pool.point, "warm start")
        spent = run(work)
        self._pass_on(own.proved_by)
        if own.is_settled and own.point is not None:
            key, self._run = pool.key(own.point), None
            # An optimum that comes twice is held open by rounding alone.
            self._is_stuck = not pool.close(key, own.bound) or key in self._optima
            self._optima.add(key)
        elif not spent:
            self._is_stuck = True
        return spent + FIRST_ROUND / 10

    def _begin(self) -> Run:
        pool, model = self._pool, self._pool.model
        leaders = pool.members[: pool.size - 1]
        if cuts := [self._no_good(m.point) for m in leaders if math.isfinite(m.bound)]:
            model = model.with_rows(*as_rows(cuts, len(model.lower)))
        self._own = own = ModelProgress(model, pool.tolerance, pool.clock)
        own.count_with(pool)
        # The members that are closed, but not cut off, are among the last.
        others = [m.bound for m in pool.members[pool.size - 1 :] if math.isfinite(m.bound)]
        own.prove(max([pool.outside_bound, *others]), pool.proved_by)
        own.listeners.append(lambda source, _: self._pass_on(source))
        return self._start(type(self._host)(own, self._host.new_master))

    def _no_good(self, point: Floats) -> Cut:
        host, columns = self._host, self._pool.columns
        if host.model.is_selection[columns].all():
            return exclusion_cut(host.model.blocks, host.supports(point))
        is_in = point[columns] > 0.5
        return Cut(columns, np.where(is_in, 1.0, -1.0), is_in.sum() - 1.0, "exclusion")

    def _pass_on(self, source: str) -> None:
        own, pool = self._own, self._pool
        pool.offer(own.point, source)
        pool.prove_of_better(own.bound, own.proved_by)
        pool.report(source)
