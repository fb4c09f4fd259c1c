"""Douglas-Rachford splitting for the semidefinite relaxation stated in `semidefinite.py`.

It alternates between two sets, each with a cheap projection:

1. X ⪰ 0, and for each row, W_ij <= W_ii and Σ_{j≠i} W_ij <= (k - 1) W_ii.
2. X_ij² <= W_ij W_ji with W >= 0 for each pair, W_ii = X_ii, and tr X = k.

The trace is k, so that the entries are of order one. Nothing here needs to be exact, and so
all of it runs in single precision: the multipliers are made feasible before they are used.
"""

from __future__ import annotations

from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from pyomo_spca.core.bounds.eigenspace import refine_eigenpairs
from pyomo_spca.core.common.arrays import Floats
from pyomo_spca.core.common.compiled import kernel

Singles: TypeAlias = NDArray[np.float32]

_OVER_RELAXATION = 1.7
#: Eigenvectors followed beyond the positive ones, so that a new one is seen coming.
_SPARE_VECTORS = 8
_RANDOM_VECTORS = 2
_MAX_RANK = 200
_STRIP = 16
_STEP = 0.3


class Splitting:
    """The iterates for maximising <C, X>, where C is `objective`, of order one.

    `floor` is a price that every unused place among a row's k - 1 earns.
    """

    def __init__(
        self, objective: Floats, k: int, start: Floats, floor: float, nonnegative: bool
    ) -> None:
        size = len(objective)
        self._k, self._nonnegative = k, nonnegative
        self._step = _STEP * k
        self._floor = floor
        self._gradient = (self._step * objective).astype(np.float32)
        loading = (np.sqrt(k) * start).astype(np.float32)
        self._lifted = np.outer(loading, loading)
        self._weights = np.outer(loading**2, loading != 0)
        self._reflected = np.empty_like(self._weights)
        self._pair_duals = np.empty_like(self._weights)
        self._weight_duals = np.empty_like(self._weights)
        self._cutoffs = np.zeros(size, np.float32)
        self._columns = np.empty((_STRIP, size), np.float32)
        self._random = np.random.default_rng(0)
        sketch = self._gradient @ self._random_vectors(_SPARE_VECTORS)
        #: The leading eigenvectors of X, followed by the spare ones.
        self.vectors: Singles = np.column_stack([loading, sketch])
        #: X = FF', with the columns of F in falling order of length.
        self.factor: Singles = loading[:, None]

    def multipliers(self) -> tuple[Floats, Floats]:
        """Return the multipliers R of X and A of W in the pair cones, in the units of C."""
        return (
            np.divide(self._pair_duals, self._step, dtype=float),
            np.divide(self._weight_duals, self._step, dtype=float),
        )

    def iterate(self) -> None:
        """Reflect through the first set, project on the second, and move by the difference."""
        self._project_on_semidefinite()
        lifted = np.matmul(self.factor, np.ascontiguousarray(self.factor.T), out=self._pair_duals)
        weight = float(self._k)
        _reflect_rows(
            self._weights, self._k - 1, weight, self._step * self._floor, self._cutoffs,
            self._reflected,
        )  # fmt: skip
        diagonals = self._next_diagonals(lifted.diagonal(), weight)
        _advance_pairs(
            self._lifted, self._weights, self._gradient, self._reflected, lifted,
            self._weight_duals, self._columns, self._nonnegative,
        )  # fmt: skip
        np.fill_diagonal(self._lifted, diagonals[0])
        np.fill_diagonal(self._weights, diagonals[1])

    def _random_vectors(self, count: int) -> Singles:
        return self._random.standard_normal((len(self._lifted), count), np.float32)

    def _project_on_semidefinite(self) -> None:
        # X has low rank and moves slowly, so one step from the last eigenvectors is enough.
        # The random ones reach blocks of the matrix that the others have no entries in.
        guesses = np.hstack([self.vectors, self._random_vectors(_RANDOM_VECTORS)])
        values, vectors = refine_eigenpairs(self._lifted, guesses)
        rank = int(np.clip(np.count_nonzero(values > 0), 1, _MAX_RANK))
        self.vectors = vectors[:, : rank + _SPARE_VECTORS + rank // 4]
        self.factor = vectors[:, :rank] * np.sqrt(np.maximum(values[:rank], 0))

    def _next_diagonals(self, projected: Singles, weight: float) -> tuple[Singles, Singles]:
        """Project on W_ii = X_ii and tr X = k, in the norm that gives W_ii its `weight`."""
        lifted, weights = self._lifted.diagonal(), self._weights.diagonal()
        reflected = self._reflected.diagonal()
        common = 2 * projected - lifted + self._gradient.diagonal() + weight * reflected
        common /= 1 + weight
        common += (self._k - common.sum()) / len(common)
        return (
            lifted + _OVER_RELAXATION * (common - projected),
            weights + _OVER_RELAXATION * (common - (weights + reflected) / 2),
        )


@kernel
def _reflect_rows(
    weights: Singles, picks: int, weight: float, floor: float, cutoffs: Singles, out: Singles
) -> None:
    """Reflect each row w through W_j <= d and Σ W_j <= picks * d, where d is its diagonal.

    The projection is W_j = min(w_j - price, d). Once the entries above the cutoff
    price + d are known, the price and d solve two linear equations: this is Newton's method.
    """
    size = len(weights)
    for i in range(size):
        own, cutoff, price, cap = weights[i, i], cutoffs[i], 0.0, 0.0
        for _ in range(8):
            total = above = count = np.float32(0)
            for j in range(size):
                entry = weights[i, j]
                total += entry
                above += entry if entry > cutoff else np.float32(0)
                count += np.float32(1) if entry > cutoff else np.float32(0)
            if own > cutoff:
                above, count = above - own, count - np.float32(1)
            pull, stiffness, short = weight * own + above, weight + count, picks - count
            determinant = stiffness * (size - 1 - count) + short * short
            price = ((total - own - above) * stiffness - short * pull) / (determinant + 1e-9)
            # The determinant is zero only if k = p, where the sum has no limit of its own.
            price = price if price > floor and determinant > 0 else floor
            cap = (pull + short * price) / stiffness
            previous, cutoff = cutoff, np.float32(price + cap)
            if abs(cutoff - previous) <= 1e-6 * abs(cutoff):
                break
        cutoffs[i] = cutoff
        shift = np.float32(2 * price)
        for j in range(size):
            entry = weights[i, j]
            out[i, j] = (cutoff + cutoff - entry if entry > cutoff else entry) - shift
        out[i, i] = 2 * cap - own


@kernel
def _advance_pairs(
    lifted: Singles,
    weights: Singles,
    gradient: Singles,
    reflected: Singles,
    projected: Singles,
    weight_duals: Singles,
    columns: Singles,
    nonnegative: bool,
) -> None:
    """Project each [[W_ij, X_ij], [X_ij, W_ji]] on the semidefinite cone, and move the iterate.

    `projected` holds X on entry, and its multipliers on return.
    """
    size = len(lifted)
    zero, half, one = np.float32(0), np.float32(0.5), np.float32(1)
    move, least = np.float32(_OVER_RELAXATION), np.float32(0 if nonnegative else -1e30)
    # Columns are copied a strip at a time, so that the inner loop reads memory in order.
    for first in range(0, size, _STRIP):
        height = _STRIP if first + _STRIP < size else size - first
        for j in range(size):
            for row in range(height):
                columns[row, j] = reflected[j, first + row]
        for row in range(height):
            i = first + row
            for j in range(size):
                own, x = reflected[i, j], projected[i, j]
                target = x + x - lifted[i, j] + gradient[i, j]
                off = target if target > least else least
                mean, skew = half * (own + columns[row, j]), half * (own - columns[row, j])
                # The eigenvalues are mean ± radius. Both are clipped at zero.
                radius = np.sqrt(skew * skew + off * off + np.float32(1e-30))
                share = half + half * mean / radius
                share = zero if share < zero else one if share > one else share
                weight = (mean if mean > radius else share * radius) + share * skew
                lifted[i, j] += move * (share * off - x)
                weights[i, j] += move * (weight - half * (own + weights[i, j]))
                projected[i, j] = target - share * off
                weight_duals[i, j] = weight - own
