"""Prove a bound on the most f(S) - c(S), or list every support that reaches a level.

The tree needs a level for f alone. So the range of f is cut into slices [a, b], from the top
down. A support in a slice has f(S) >= a, and can reach the level τ only if c(S) <= b - τ.
"""

from __future__ import annotations

import copy
import math
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from pyomo_spca.core.common.arrays import Floats, Ints
from pyomo_spca.core.common.certificate import Tolerance
from pyomo_spca.core.common.progress import Progress
from pyomo_spca.core.common.tolerances import EIGENVALUE_ERROR, SUM_ERROR
from pyomo_spca.core.methods.ladder import Ladder
from pyomo_spca.core.methods.proof import LevelSearch, Proof
from pyomo_spca.core.methods.scheduler import WORK_PER_SECOND, Scheduler
from pyomo_spca.core.pricing.subproblem import Subproblem
from pyomo_spca.core.tree.parallel import Forest

#: The width of a slice, as a fraction of the range of f. It grows while slices are cheap.
_FIRST_WIDTH, _LEAST_WIDTH, _MOST_WIDTH = 0.04, 0.004, 0.25
_CHEAP_SLICE, _DEAR_SLICE, _WORK_PER_SLICE = 400_000, 4_000_000, 60_000
_WORK_PER_BATCH, _WORK_PER_LEAF = 100_000, 6_000
#: A pricing that has taken this much work starts to lower its bound as well.
_LONG_PRICING = WORK_PER_SECOND // 10


class PricedTree(LevelSearch[Ints]):
    """Its leaves are batches of supports, which go to `take`."""

    def __init__(
        self,
        problem: Subproblem,
        costs: Floats,
        box: tuple[Floats, Floats],
        progress: Progress[Any],
        take: Callable[[Ints], float | None],
    ) -> None:
        """`take` may return the work that it did."""
        super().__init__(progress)
        self._problem, self._take = problem, take
        lower, upper = box
        self._box = np.append(lower, [0, -np.inf]), np.append(upper, [0, np.inf])
        self.least_cost = least_cost(costs, problem.k, lower, upper)
        # At most k are selected, so a price on their count changes no cost for the worse.
        # It lets propagation see that only k of the rewards can be had.
        shift = max(-float(np.sort(np.append(costs[upper > 0], 0))[: problem.k].max()), 0.0)
        space, add = copy.copy(problem.space), problem.kernel_rows.with_row
        space.rows = add(space.rows, np.append(costs, [-1, 1]), 0.0)
        if shift:
            shifted = add(space.rows, np.append(costs + shift, [-1, 1]), shift * problem.k)
            space.rows = shifted._replace(knapsacks=space.rows.knapsacks)
        self._forest = Forest(space, replace(problem.settings, threads=1), progress.nodes)
        self._is_priced = bool(costs[lower < upper].any())
        self._floor = float(min(matrix.diagonal.min() for matrix in problem.matrices))
        self._least_diagonal = float(problem.matrices[0].diagonal.min())
        if not problem.function.is_eigenvalue:
            self._floor = float(problem.own.lower[-1])
        self._top, self._bottom, self._is_open = -math.inf, -math.inf, False

    @property
    def work(self) -> float:
        return self._forest.work

    @property
    def is_closed(self) -> bool:
        return self._top == -math.inf

    def restart(self) -> None:
        self._top, self._is_open, self._width = self._problem.ceiling, False, _FIRST_WIDTH

    def bound(self, level: float) -> float:
        return max(level, self._top - self.least_cost)

    def next_leaf(self, level: float, work: float) -> Ints | None:
        forest, stop = self._forest, self.work + work
        while not self.is_closed and self.work < stop and not self.progress.clock.expired:
            if not self._is_open:
                self._open_slice(level)
                continue
            forest.restrict(self._problem.size + 1, lower=level)
            if (batch := forest.next_leaf(stop - self.work)) is not None:
                supports = np.full((len(batch), self._problem.k), -1)
                supports[:, : batch.shape[1]] = batch
                return np.sort(supports, axis=1)
            if forest.is_closed:
                cost = self.work - self._work_at_open
                self._width *= 1.4 if cost < _CHEAP_SLICE else 0.7 if cost > _DEAR_SLICE else 1.0
                self._width = min(max(self._width, _LEAST_WIDTH), _MOST_WIDTH)
                self._top, self._is_open = (
                    self._bottom if self._bottom > self._floor else -math.inf,
                    False,
                )
        return None

    def settle(self, leaf: Ints, level: float) -> None:
        self._forest.work += _WORK_PER_BATCH + _WORK_PER_LEAF * len(leaf) + (self._take(leaf) or 0)
        self._forest.dismiss_leaf()

    def _open_slice(self, level: float) -> None:
        lowest = max(level + self.least_cost, self._floor)
        lowest -= SUM_ERROR * (abs(level) + abs(self.least_cost))
        if self._top < lowest:
            self._top = -math.inf
            return
        width = self._width * self._range(level)
        self._bottom = (
            self._top - width
            if self._is_priced and self._top - 1.3 * width > lowest
            else self._floor
        )
        lower, upper = (ends.copy() for ends in self._box)
        lower[-2:], upper[-2] = (max(self._bottom, lowest), level), self._top
        self._forest.start(lower, upper)
        self._forest.work += _WORK_PER_SLICE
        self._is_open, self._work_at_open = True, self.work

    def _range(self, level: float) -> float:
        return self._problem.ceiling - min(
            self._least_diagonal, max(level + self.least_cost, self._floor)
        )


class Pricing:
    """A resumable solve of a subproblem under given costs. Points are supports."""

    def __init__(
        self,
        problem: Subproblem,
        costs: Floats,
        box: tuple[Floats, Floats],
        slack: float,
    ) -> None:
        """It ends with a gap of `slack`."""
        self._problem, self._costs, self.box = problem, costs, box
        #: The better supports that it has met, with their f.
        self.found: list[tuple[Ints, Floats]] = []
        bound = problem.ceiling - least_cost(costs, problem.k, *box)
        tolerance = Tolerance(0.0, max(slack, EIGENVALUE_ERROR * abs(bound)))
        self.progress = Progress[Ints](tolerance, problem.settings.clock, bound, "search")

    def offer(self, supports: Ints, values: Floats) -> None:
        """Take the best of some supports whose f is known."""
        if len(supports):
            profits = values - self._problem.costs_of(supports, self._costs)
            best = int(profits.argmax())
            self.progress.accept(supports[best], float(profits[best]), "search", abs(values[best]))

    def run(self, work: float) -> float:
        """Go on for about so much work, and return the work done."""
        return 0.0 if self.progress.finished else self._scheduler.run(work)

    @cached_property
    def _scheduler(self) -> Scheduler:
        def new_tree() -> PricedTree:
            return PricedTree(self._problem, self._costs, self.box, self.progress, self._settle)

        return Scheduler(self.progress, [_EagerLadder(self.progress, new_tree), Proof(new_tree())])

    def _settle(self, supports: Ints) -> None:
        problem = self._problem
        floors = self.progress.value + problem.costs_of(supports, self._costs)
        is_better = (values := problem.values(supports, floors)) > floors
        if is_better.any():
            self.offer(supports, values)
            improved, _ = problem.improve(supports[is_better][-8:], self._costs, *self.box)
            supports = np.vstack([supports[is_better], improved])
            self.offer(supports, values := problem.values(supports))
            self.found.append((supports, values))


class _EagerLadder(Ladder):
    """A pricing that is not soon proven is usually stopped, and then only its bound counts."""

    def share(self, elapsed: float) -> float:
        return 0.3 if elapsed >= _LONG_PRICING and super().share(math.inf) else 0.0


def least_cost(costs: Floats, k: int, lower: Floats, upper: Floats) -> float:
    """Return the least cost of 1 to k features within bounds, or inf if there are none."""
    forced = int(lower.sum())
    totals = costs @ lower + np.append(0.0, np.sort(costs[lower < upper]).cumsum())
    return float(totals[max(1 - forced, 0) : max(k - forced + 1, 0)].min(initial=np.inf))
