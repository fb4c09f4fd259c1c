"""Solve a leaf globally, by branching on its loadings and on the host's integers."""

from __future__ import annotations

import heapq
import itertools
import math
from collections.abc import Callable

import numpy as np

from pyomo_spca.core.common.arrays import Floats
from pyomo_spca.core.common.clock import Clock
from pyomo_spca.core.common.tolerances import INPUT_INTEGRALITY, SUM_ERROR
from pyomo_spca.core.host.completion import SECONDS_TO_TRY
from pyomo_spca.core.host.highs import Solution
from pyomo_spca.core.host.presolve import implied_box
from pyomo_spca.core.host.progress import ModelProgress
from pyomo_spca.core.loadings.moments import Moments
from pyomo_spca.core.loadings.polish import leading_guess, polish
from pyomo_spca.core.loadings.program import LeafProgram

#: A box this narrow is beyond what the relaxation can resolve.
_LEAST_WIDTH = 1e-7
#: The part of the gap that a leaf's own bound may use.
_PART_OF_GAP = 0.5
#: A relaxation cannot be paused, and its time grows as the sixth power of its order. These orders
#: take a few hundredths of a second, about a second, and a minute or two with some gigabytes.
_BRIEF_ORDER, _ORDER_OF_A_SECOND, _MAX_ORDER = 14, 48, 110


class Leaf:
    """A resumable best-first search. A local optimum is only ever a point of it."""

    def __init__(
        self,
        program: LeafProgram,
        progress: ModelProgress,
        bound: float,
        complete: Callable[[Floats], Floats | None],
    ) -> None:
        """`complete` makes a point of the whole model from one of the program."""
        self._program, self._progress, self._complete = program, progress, complete
        self._order = itertools.count()
        self._nodes = [(-bound, next(self._order), program.linear.lower, program.linear.upper)]
        self._point: Floats | None = None
        self._value = self._closed = -math.inf
        self._has_guessed = False

    @property
    def solution(self) -> Solution:
        """The best point so far, and a valid bound."""
        return Solution(
            self._point,
            max(self._value, self._closed, -self._nodes[0][0] if self._nodes else -math.inf),
        )

    def run(self, seconds: float) -> None:
        """Go on until nothing can beat the incumbent or the leaf's own point, or for so long."""
        progress, turn, order = self._progress, Clock(seconds), self._program.order
        if order > _BRIEF_ORDER:
            if not (self._has_guessed or progress.clock.expired):
                self._has_guessed = True
                self._polish(leading_guess(self._program), 0.3 / math.sqrt(order), is_signed=False)
            fits = 2 * (order / _ORDER_OF_A_SECOND) ** 6 < progress.clock.remaining
            if seconds <= SECONDS_TO_TRY or order > _MAX_ORDER or not fits:
                return
        while self._nodes and -self._nodes[0][0] > self._level and not progress.clock.expired:
            negated, _, lower, upper = self._nodes[0]
            children, bound = self._visit(-negated, lower, upper)
            heapq.heappop(self._nodes)
            progress.nodes["loadings"] += 1
            self._closed = self._closed if children else max(self._closed, bound)
            for box in children:
                heapq.heappush(self._nodes, (-bound, next(self._order), *box))
            if turn.expired:
                return

    @property
    def _level(self) -> float:
        allowance = (
            self._progress.tolerance.allowance(self._value) if self._point is not None else 0
        )
        return max(self._progress.level, self._value + _PART_OF_GAP * allowance)

    def _visit(
        self, bound: float, lower: Floats, upper: Floats
    ) -> tuple[list[tuple[Floats, Floats]], float]:
        program, linear = self._program, self._program.linear
        lower, upper = _on_spheres(program, *implied_box(linear, lower, upper))
        if (lower > upper).any():
            return [], -math.inf
        moments = Moments(program, lower, upper)
        relaxed = moments.solve(self._progress.clock)
        if (bound := min(bound, relaxed.bound)) <= self._level:
            return [], bound
        width, loadings = upper - lower, program.loadings
        point = np.clip(0.0, lower, upper) if relaxed.point is None else relaxed.point[: len(lower)]
        scores = np.zeros(len(lower))
        if relaxed.point is None:
            point[loadings], scores[loadings] = (lower + upper)[loadings] / 2, width[loadings]
        else:
            squares = relaxed.point[[moments.table(j, j).item() for j in loadings[:, None]]]
            scores[loadings] = (squares - point[loadings] ** 2).clip(min=0) + 1e-4 * width[loadings]
        self._look_for_points(moments, relaxed.point, point)
        if bound <= self._level:
            return [], bound
        misses = np.abs(point - point.round()) * linear.is_integer * (width > 0)
        scores[width <= _LEAST_WIDTH] = 0
        if misses.max() > INPUT_INTEGRALITY or not scores.any():
            scores = misses + linear.is_integer * (width > 0)
        if not scores.any():
            return [], bound
        column, below, above = int(scores.argmax()), upper.copy(), lower.copy()
        if linear.is_integer[column]:
            below[column] = np.clip(np.floor(point[column]), lower[column], upper[column] - 1)
            above[column] = below[column] + 1
        else:
            margin = 0.2 * width[column]
            below[column] = above[column] = np.clip(
                point[column], lower[column] + margin, upper[column] - margin
            )
        return [(lower, below), (above, upper)], bound

    def _look_for_points(self, moments: Moments, relaxed: Floats | None, mean: Floats) -> None:
        """Polish the leading eigenvectors of the products, with the sign of the mean or either."""
        guess, spread, is_signed = mean.copy(), 0.0, True
        for columns, _, variance, matrix in self._program.spheres:
            x = mean[columns]
            squares = (
                np.outer(x, x) + 1e-3
                if relaxed is None
                else relaxed[moments.table(columns, columns)]
            )
            values, vectors = np.linalg.eigh(squares)
            # Some of the second eigenvector, as a mixture's leading one may be a stationary point.
            vector = vectors[:, -2:] @ np.sqrt(values[-2:].clip(min=0) * (values[-2:] > 1e-6))
            vector *= math.copysign(1, vector @ x) / (np.linalg.norm(vector) or 1.0)
            guess[columns], guess[variance] = vector, vector @ matrix @ vector
            spread, is_signed = max(spread, 1 - values[-1]), is_signed and vector @ x > 0.5
        self._polish(guess, 1e-3 + math.sqrt(spread), is_signed)

    def _polish(self, guess: Floats, radius: float, is_signed: bool) -> None:
        program, progress = self._program, self._progress
        for _ in range(1 if is_signed else 2):
            found = polish(program, guess, radius, progress.tolerance, progress.clock)
            if found is not None and program.linear.value(found) > self._value:
                point = self._complete(found)
                if point is not None and (value := progress.model.value(point)) > self._value:
                    self._point, self._value = point, value
            guess[program.loadings] *= -1


def _on_spheres(program: LeafProgram, lower: Floats, upper: Floats) -> tuple[Floats, Floats]:
    """Tighten a box by x_i² = 1 - Σ x_j²."""
    for columns, *_ in program.spheres:
        low, high = lower[columns], upper[columns]
        least, most = np.clip(0, low, high) ** 2, np.maximum(low**2, high**2)
        far = np.sqrt(np.maximum(1 + SUM_ERROR - least.sum() + least, 0))
        near = np.sqrt(np.maximum(1 - SUM_ERROR - most.sum() + most, 0))
        lower[columns] = np.where(low > -near, np.maximum(low, near), np.maximum(low, -far))
        upper[columns] = np.where(high < near, np.minimum(high, -near), np.minimum(high, far))
    return lower, upper
