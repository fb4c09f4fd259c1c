"""One support under several matrices: the weighted mean of their largest eigenvalues.

Let d_s be the largest diagonal entry of Σ_s, and q_s(S) the sum of its squared off-diagonal entries
on S. A matrix of order k and trace 0 has λmax² <= q (k - 1) / k. By Cauchy-Schwarz, for any t > 0,

    (Σ_s w_s (λmax(Σ_s on S) - d_s))² / (k - 1) <= λmax(M on S),

where M = (Σ_s w_s t_s) Σ_s w_s (Σ_s ∘ Σ_s) / t_s, with a zero diagonal.
So M is a bounding matrix for the left side, which this function is.
"""

from __future__ import annotations

import math

import numpy as np

from pyomo_spca.core.common.arrays import Floats, Ints
from pyomo_spca.core.common.clock import Clock
from pyomo_spca.core.matrix import DenseMatrix
from pyomo_spca.core.support.base import BoundingMatrix, Component, SupportFunction
from pyomo_spca.core.support.eigenvalue import by_size


class MeanEigenvalue(SupportFunction):
    """f(S) = (mean - d)₊² / (k - 1), which rises with the mean."""

    def __init__(self, matrices: Floats, weights: Floats, k: int, guide: Ints) -> None:
        """The weights sum to 1. The bound is made tight near the support `guide`."""
        self._weights, self._picks, diagonal = weights, max(k - 1, 1), np.arange(matrices.shape[1])
        self._offsets = matrices[:, diagonal, diagonal].max(axis=1)
        #: By pair of features, the entries of all the matrices, less d_s I.
        self._entries = np.ascontiguousarray(matrices.transpose(1, 2, 0))
        self._entries[diagonal, diagonal] -= self._offsets
        squares = np.square(self._entries) * (diagonal[:, None] != diagonal)[:, :, None]
        sizes = np.sqrt(squares[guide[:, None], guide].sum(axis=(0, 1)))
        self._bounding = [
            DenseMatrix(squares @ (weights / t) * (weights @ t), range(len(diagonal)))
            for t in (sizes + 0.1 * (sizes.max() or 1.0), np.ones(len(weights)))
        ]
        super().__init__(self._bounding[0])

    def mean(self, value: float) -> float:
        """Return the mean eigenvalue that a value of f stands for."""
        return float(self._weights @ self._offsets + math.sqrt(max(value, 0) * self._picks))

    def value(self, mean: float) -> float:
        """Return the value of f that a mean eigenvalue stands for."""
        return float(max(mean - self._weights @ self._offsets, 0) ** 2 / self._picks)

    def bounding_matrices(self) -> list[BoundingMatrix]:
        return [BoundingMatrix(matrix) for matrix in self._bounding]

    def best(self, support: Ints, level: float, clock: Clock) -> Component:
        value = self.values(support[None], np.full(1, -np.inf), clock)[0]
        return Component(support, np.zeros(len(support)), float(value))

    def values(self, supports: Ints, floors: Floats, clock: Clock) -> Floats:
        values = np.zeros(len(supports))
        for is_alike, features in by_size(supports):
            blocks = np.ascontiguousarray(
                np.moveaxis(self._entries[features[:, :, None], features[:, None]], 3, 1)
            )
            # The fourth root of the trace of A⁴ bounds λmax closely, in a tenth of the time.
            squared = blocks @ blocks
            bounds = np.einsum("nsij,nsij->ns", squared, squared) ** 0.25 @ self._weights
            is_open = bounds**2 / self._picks > floors[is_alike]
            means = np.linalg.eigvalsh(blocks[is_open])[:, :, -1] @ self._weights
            values[np.flatnonzero(is_alike)[is_open]] = means.clip(min=0) ** 2 / self._picks
        return values
