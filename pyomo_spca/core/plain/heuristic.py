"""The incumbents of a plain solve."""

from __future__ import annotations

import math

import numpy as np

from pyomo_spca.core.common.arrays import Ints
from pyomo_spca.core.common.progress import Progress
from pyomo_spca.core.matrix import largest_in_rows
from pyomo_spca.core.methods.scheduler import FIRST_ROUND, WORK_PER_SECOND, Method, bound_share
from pyomo_spca.core.plain.problem import Problem
from pyomo_spca.core.support.base import BoundingMatrix, Component
from pyomo_spca.core.support.local_search import LocalSearch, pair_gain

SOURCE = "search"
#: Local search gets a large share until it has done this much work, and a small one after.
_EARLY_WORK = WORK_PER_SECOND // 20
_SHARES = 0.5, 0.05
_SAMPLED_ROWS, _POWER_VECTORS, _POWER_STEPS = 32, 2, 6


class MultiStart(Method):
    """Runs local search from seeds not yet tried, and improves what other methods find."""

    def __init__(
        self, problem: Problem, progress: Progress[Component], guide: BoundingMatrix
    ) -> None:
        self._problem, self._progress = problem, progress
        priority = np.where(problem.allowed, 0.0, -np.inf)
        priority[problem.forced] = np.inf
        self.local = LocalSearch(guide, problem.support_size, progress.clock, priority)
        #: The features that no start has reached, the most promising first.
        self._seeds: Ints | None = None
        self._work = 0.0

    def offer(self, support: Ints, level: float = math.inf) -> bool:
        """Make a support the incumbent if it is better, and say whether it was.

        Where loadings take a search of their own, its best is found only if above `level`.
        """
        function, progress = self._problem.function, self._progress
        found = function.best(support, level, progress.clock)
        return found is not None and progress.accept(found, function.sign * found.variance, SOURCE)

    def improve(self, support: Ints, swaps: bool = True) -> Ints:
        """Offer the support that local search reaches from this one, and return it."""
        self.offer(support := self.local.polish(support, swaps))
        if swaps and self._problem.function.is_nonnegative:
            self._follow_signs(support)
        return support

    def _follow_signs(self, support: Ints) -> None:
        """Exchange features by Σx for nonnegative x. The guide is blind to negative entries."""
        function, clock, value = self._problem.function, self._progress.clock, -math.inf
        diagonal = function.sign * function.matrix.diagonal
        while (found := function.best(support, math.inf, clock)) and not clock.expired:
            if not function.sign * found.variance > value:
                return
            value = function.sign * found.variance
            self._progress.accept(found, value, SOURCE)
            image = function.sign * found.weights @ function.matrix.rows(support)
            image[support] -= diagonal[support] * found.weights
            support = self.local.best_scoring(pair_gain(value, image.clip(min=0), diagonal))

    def guess(self) -> None:
        """Find a good support of wide data without the O(np²) scan that `seeds` needs."""
        problem, random = self._problem, np.random.default_rng(0)
        allowed = np.flatnonzero(problem.allowed)
        # A large cluster of features shows in any of its rows.
        sample = random.choice(allowed, min(_SAMPLED_ROWS, len(allowed)), replace=False)
        links = largest_in_rows(np.abs(problem.matrix.rows(sample)), problem.support_size)
        starts = [self.local.grow(sample[links.sum(axis=1).argmax()])]
        # A small one shows in the leading eigenvectors, if the observations are many.
        vectors = random.normal(size=(problem.matrix.size, _POWER_VECTORS))
        for _ in range(_POWER_STEPS):
            vectors = np.linalg.qr(problem.matrix.times(vectors) * problem.allowed[:, None])[0]
        starts += [self.local.best_scoring(np.abs(vector)) for vector in vectors.T]
        for support in starts:
            self.offer(support)
        if self._progress.point is not None:
            self.offer(self.local.polish(self._progress.point.support, least_steps=3))

    def share(self, elapsed: float) -> float:
        if elapsed < FIRST_ROUND or (self._seeds is not None and not len(self._seeds)):
            return 0.0
        early, late = _SHARES
        return (
            early if self._work < _EARLY_WORK else late * bound_share(self._progress.clock, elapsed)
        )

    def run(self, work: float) -> float:
        k, start = self._problem.support_size, self._work
        seeds = self.local.seeds() if self._seeds is None else self._seeds
        while self._work < start + work and len(seeds) and not self._progress.finished:
            support = self.improve(self.local.grow(seeds[0]))
            self._seeds = seeds = seeds[1:][~np.isin(seeds[1:], support)]
            self._work += 10 * (50_000 + 10 * k * self._problem.matrix.size + k**3)
        return self._work - start
