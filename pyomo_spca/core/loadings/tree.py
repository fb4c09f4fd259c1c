"""List the supports whose relaxation reaches a level, screen them, and solve those that remain."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from pyomo_spca.core.common.arrays import Ints
from pyomo_spca.core.common.clock import Clock
from pyomo_spca.core.host.completion import Host
from pyomo_spca.core.loadings.tuning import TunedMajorant
from pyomo_spca.core.methods.proof import LevelSearch
from pyomo_spca.core.pricing.search import PricedTree
from pyomo_spca.core.pricing.subproblem import Subproblem

SOURCE = "search"
_SECONDS_PER_TURN = 0.2


class LoadingTree(LevelSearch[Ints]):
    """Its relaxations are cases that cover the model between them."""

    def __init__(self, host: Host, cases: Sequence[tuple[TunedMajorant, Subproblem]]) -> None:
        super().__init__(host.progress)
        self._host, self._relaxations, self._own_work = host, [case[0] for case in cases], 0.0
        self._trees = [
            PricedTree(
                problem,
                r.majorant.costs(r.at),
                (np.zeros(problem.size), np.ones(problem.size)),
                host.progress,
                lambda _: None,
            )
            for r, problem in cases
        ]
        #: The supports that have passed the screen, with their bounds: new, and begun.
        self._waiting: dict[tuple[int, ...], float] = {}
        self._begun: dict[tuple[int, ...], float] = {}
        #: The best that a leaf might still reach, as each is solved to a gap.
        self._leaf_bound = -math.inf

    @property
    def work(self) -> float:
        return self._own_work + sum(tree.work for tree in self._trees)

    @property
    def is_closed(self) -> bool:
        return all(tree.is_closed for tree in self._trees) and not (self._waiting or self._begun)

    def restart(self) -> None:
        self._waiting, self._begun, self._leaf_bound = {}, {}, -math.inf
        for tree in self._trees:
            tree.restart()

    def bound(self, level: float) -> float:
        trees = (tree.bound(level) for tree in self._trees)
        return max(*trees, self._leaf_bound, *self._waiting.values(), *self._begun.values())

    def next_leaf(self, level: float, work: float) -> Ints | None:
        stop = self.work + work
        for tree, relaxation in zip(self._trees, self._relaxations, strict=True):
            while (
                not self._waiting and (batch := tree.next_leaf(level, stop - self.work)) is not None
            ):
                found, spent = screened(relaxation, batch, level)
                self._waiting, self._own_work = found, self._own_work + spent
                tree.settle(batch, level)
                if self.work >= stop:
                    break
            if self._waiting or not tree.is_closed:
                return (
                    np.array(max(self._waiting, key=self._waiting.__getitem__))
                    if self._waiting
                    else None
                )
        return np.array(next(iter(self._begun))) if self._begun else None

    def settle(self, leaf: Ints, level: float) -> None:
        host, key, before = self._host, tuple(leaf.tolist()), self._host.work
        source = self._waiting if key in self._waiting else self._begun
        bound, turn = source[key], Clock(_SECONDS_PER_TURN)
        if bound > level:
            found = host.complete([leaf], seconds=turn.time_limit)
            host.progress.offer(found.point, SOURCE)
            bound = min(bound, found.bound)
        del source[key]
        self._own_work += host.work - before + 20_000
        if bound > max(level, self.progress.level) and (
            turn.expired or self.progress.clock.expired
        ):
            self._begun[key] = max(bound, self._begun.get(key, bound))
        else:
            self._leaf_bound = max(self._leaf_bound, bound)


def screened(
    relaxation: TunedMajorant, supports: Ints, level: float
) -> tuple[dict[tuple[int, ...], float], float]:
    """Return the features of the supports that may exceed a level, with bounds, and the work."""
    supports, feature = supports[relaxation.is_simple(supports)], relaxation.majorant.terms.feature
    bounds, work = relaxation.majorant.screen(supports, relaxation.at, level, relaxation.clock)
    passed = sorted(np.flatnonzero(bounds > level), key=bounds.__getitem__)
    return {
        tuple(sorted(feature[supports[i][supports[i] >= 0]].tolist())): float(bounds[i])
        for i in passed
    }, work
