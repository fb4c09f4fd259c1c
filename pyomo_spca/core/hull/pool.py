"""The supports found so far for one subproblem, each with its value."""

from __future__ import annotations

import numpy as np

from pyomo_spca.core.common.arrays import Floats, Ints
from pyomo_spca.core.pricing.search import Pricing
from pyomo_spca.core.pricing.subproblem import Subproblem

#: How many of the best known supports, and how many single features, start a local search.
_BEST_STARTS, _RANDOM_STARTS = 4, 6


class Pool:
    """Blocks that have the same subproblem share one."""

    def __init__(self, problem: Subproblem) -> None:
        self.problem = problem
        self.supports, self.values = np.empty((0, problem.k), np.int64), np.empty(0)
        self._places: dict[bytes, int] = {}
        self._random = np.random.default_rng(0)
        self.work = 0.0

    def add(self, supports: Ints, values: Floats | None = None) -> Ints:
        """Add the supports that are new, and return the places of all."""
        count, places = len(self.values), self._places
        at = np.array([places.setdefault(row.tobytes(), len(places)) for row in supports], np.int64)
        known, first = np.unique(at, return_index=True)
        if len(new := first[known >= count]):
            try:
                found = self.problem.values(supports[new]) if values is None else values[new]
            except BaseException:
                for row in supports[new]:
                    del places[row.tobytes()]
                raise
            self.supports = np.vstack([self.supports, supports[new]])
            self.values = np.append(self.values, found)
        return at

    def profits(self, costs: Floats, box: tuple[Floats, Floats]) -> Floats:
        """Return f - c for each support, or -inf if it is outside bounds on the selections."""
        profits = self.values - self.problem.costs_of(self.supports, costs)
        if (box[0] == box[1]).any():
            profits[~self.problem.is_inside(self.supports, *box)] = -np.inf
        self.work += 20_000 + 3 * self.supports.size
        return profits

    def seed(self, pricing: Pricing) -> None:
        """Give a pricing the known supports that fit its box."""
        fits = self.problem.is_inside(self.supports, *pricing.box)
        pricing.offer(self.supports[fits], self.values[fits])

    def take(self, pricing: Pricing) -> None:
        """Add the supports that a pricing has found."""
        while pricing.found:
            self.add(*pricing.found.pop())

    def search(self, costs: Floats, box: tuple[Floats, Floats], is_thorough: bool) -> None:
        """Add what local search finds from the best supports, and from single features."""
        problem, profits = self.problem, self.profits(costs, box)
        best = np.argsort(-profits)[: _BEST_STARTS * (1 + 3 * is_thorough)]
        features = np.flatnonzero(box[0] < box[1])
        count = min(len(features), 100 if is_thorough or not len(best) else _RANDOM_STARTS)
        seeds = problem.seeds(self._random.choice(features, count, replace=False), box[0])
        if not count:
            seeds = problem.seeds(np.flatnonzero(box[0])[:1], box[0])
        starts = np.vstack([self.supports[best[profits[best] > -np.inf]], seeds])
        self.add(problem.improve(starts, costs, *box)[0])
        self.work += 250_000 + 12 * len(starts) * problem.k * len(problem.local_matrix[0])
