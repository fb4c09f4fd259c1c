"""Good supports, found quickly and without proof."""

from __future__ import annotations

import numpy as np

from pyomo_spca.core.common.arrays import Floats, Ints
from pyomo_spca.core.common.clock import Clock
from pyomo_spca.core.matrix import Matrix
from pyomo_spca.core.support.base import BoundingMatrix, Component
from pyomo_spca.core.support.eigenvalue import leading_component, leading_eigenpair

_MAX_EXCHANGES = 100


class LocalSearch:
    """Exchanges features to raise λmax, keeping those forced in and those excluded out."""

    def __init__(
        self, matrix: BoundingMatrix, k: int, clock: Clock, priority: Floats | float = 0.0
    ) -> None:
        """`priority` is inf for a forced feature, -inf for an excluded one, and otherwise 0."""
        self._matrix, self._k, self._clock = matrix, k, clock
        self._diagonal = matrix.diagonal
        self._priority = priority + np.zeros(len(self._diagonal))

    def seeds(self) -> Ints:
        """Return the allowed features, those with the most promising rows first."""
        links = self._matrix.matrix.largest_magnitudes(self._k - 1, self._clock)
        order = np.argsort(-links.sum(axis=1) - self._diagonal, kind="stable")
        return order[self._priority[order] >= 0]

    def grow(self, seed: int) -> Ints:
        """Return a feature with the k - 1 others that pair best with it."""
        row = self._matrix.rows(np.array([seed]))[0]
        scores = pair_gain(self._diagonal[seed], row, self._diagonal)
        scores[seed] = np.finfo(float).max
        return self.best_scoring(scores)

    def best_scoring(self, scores: Floats) -> Ints:
        """Return the k features of highest score."""
        return np.sort(np.argpartition(scores + self._priority, -self._k)[-self._k :])

    def polish(self, support: Ints, swaps: bool = False, least_steps: int = 0) -> Ints:
        """Exchange many features at once, and singly too if `swaps`, while that gains.

        The first `least_steps` are taken even if the clock has run out.
        """
        rows = self._matrix.rows(support)
        value, vector = leading_eigenpair(rows[:, support])
        for step in range(_MAX_EXCHANGES):
            image = vector @ rows
            for propose in (self._exchange_many, self._swap_one)[: 1 + swaps]:
                proposal = propose(support, rows, value, vector, image)
                if np.array_equal(proposal, support) or (
                    step >= least_steps and self._clock.expired
                ):
                    continue
                new_rows = self._matrix.rows(proposal)
                new_value, new_vector = leading_eigenpair(new_rows[:, proposal])
                if new_value > value + 1e-12 * abs(value) or len(support) < self._k:
                    support, rows, value, vector = proposal, new_rows, new_value, new_vector
                    break
            else:
                break
        return support

    def _exchange_many(
        self, support: Ints, rows: Floats, value: float, vector: Floats, image: Floats
    ) -> Ints:
        """Rank members by what removing them loses, and others by what adding them gains."""
        scores = pair_gain(value, image, self._diagonal)
        squares = np.minimum(vector * vector, 1 - 1e-12)
        scores[support] = squares * (value - self._diagonal[support]) / (1 - squares)
        return self.best_scoring(scores)

    def _swap_one(
        self, support: Ints, rows: Floats, value: float, vector: Floats, image: Floats
    ) -> Ints:
        """Pick the swap that is best on the plane of the newcomer and the remaining loadings."""
        rest = np.maximum(1 - vector * vector, 1e-12)
        without = value - vector * vector * (value - self._diagonal[support]) / rest
        coupling = (image - vector[:, None] * rows) / np.sqrt(rest)[:, None]
        values = without[:, None] + pair_gain(without[:, None], coupling, self._diagonal)
        values[:, support] = values[self._priority[support] > 0] = -np.inf
        values[:, self._priority < 0] = -np.inf
        out, newcomer = np.unravel_index(values.argmax(), values.shape)
        if values[out, newcomer] == -np.inf:
            return support
        return np.sort(np.append(np.delete(support, out), newcomer))


def first_component(matrix: Matrix, k: int, clock: Clock) -> Component:
    """Return the component that local search reaches from the most promising feature."""
    local = LocalSearch(BoundingMatrix(matrix), k, clock)
    return leading_component(matrix, local.polish(local.grow(local.seeds()[0])))


def pair_gain(value: float | Floats, coupling: Floats, diagonal: Floats) -> Floats:
    """Return λmax([[value, coupling], [coupling, diagonal]]) - value."""
    half = 0.5 * (value - diagonal)
    gain: Floats = np.sqrt(half * half + coupling * coupling) - half
    return gain
