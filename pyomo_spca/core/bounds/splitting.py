"""Run the splitting of `reflection.py` on a matrix of any size, with LAPACK for eigenvectors."""

from __future__ import annotations

import numpy as np

from pyomo_spca.core.bounds.eigenspace import refine_eigenpairs
from pyomo_spca.core.bounds.reflection import multipliers, new_iterates, reflect
from pyomo_spca.core.common.arrays import Floats, Singles

#: Eigenvectors followed beyond the positive ones, so that a new one is seen coming.
_SPARE_VECTORS = 8
_RANDOM_VECTORS = 2
_MAX_RANK = 200
_STEP = 0.3


class Splitting:
    """The iterates for maximising <C, X>, where C is `objective`, of order one.

    `floor` is a price that every unused place among a row's k - 1 earns.
    """

    def __init__(
        self, objective: Floats, k: int, start: Floats, floor: float, nonnegative: bool
    ) -> None:
        size = self._size = len(objective)
        self._k, self._step, self._floor = k, _STEP * k, floor
        self._least = 0.0 if nonnegative else -np.inf
        iterates = self._iterates = new_iterates(objective, self._step)
        loading = (np.sqrt(k) * start).astype(np.float32)
        self._lifted = np.outer(loading, loading, out=iterates.lifted[:size, :size])
        np.outer(loading != 0, loading**2, out=iterates.weights[:size, :size])
        self._random = np.random.default_rng(0)
        sketch = iterates.gradient[:size, :size] @ self._random_vectors(_SPARE_VECTORS)
        #: The leading eigenvectors of X, followed by the spare ones.
        self.vectors: Singles = np.column_stack([loading, sketch])
        #: X = FF', with the columns of F in falling order of length.
        self.factor: Singles = loading[:, None]

    def multipliers(self) -> tuple[Floats, Floats]:
        """Return the multipliers R of X and A of W in the pair cones, in the units of C."""
        return multipliers(self._iterates, self._size, self._step)

    def iterate(self) -> None:
        """Take one step."""
        self._project_on_semidefinite()
        projected, size = self._iterates.projected, self._size
        np.matmul(self.factor, np.ascontiguousarray(self.factor.T), out=projected[:size, :size])
        projected[size:] = projected[:, size:] = 0
        reflect(self._iterates, self._k, self._step * self._floor, self._least)

    def _random_vectors(self, count: int) -> Singles:
        return self._random.standard_normal((self._size, count), np.float32)

    def _project_on_semidefinite(self) -> None:
        # X has low rank and moves slowly, so one step from the last eigenvectors is enough.
        # The random ones reach blocks of the matrix that the others have no entries in.
        guesses = np.hstack([self.vectors, self._random_vectors(_RANDOM_VECTORS)])
        values, vectors = refine_eigenpairs(self._lifted, guesses)
        rank = int(np.clip(np.count_nonzero(values > 0), 1, _MAX_RANK))
        self.vectors = vectors[:, : rank + _SPARE_VECTORS + rank // 4]
        self.factor = vectors[:, :rank] * np.sqrt(np.maximum(values[:rank], 0))
