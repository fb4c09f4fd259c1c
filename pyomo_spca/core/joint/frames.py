"""Local optima of Σ_t w_t x_t'Σx_t over orthonormal loadings on given supports, many at a time."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np

from pyomo_spca.core.common.arrays import Bools, Floats, Ints
from pyomo_spca.core.common.clock import Clock
from pyomo_spca.core.matrix import Matrix
from pyomo_spca.core.support.orthogonal import Orthogonal

_MOMENTUM, _DAMPING, _RESTORATIONS = 0.75, 1e-9, 4
#: A loading this small is on its way to zero, and a frame this far off has not converged.
_VANISHING, _MISS = 1e-6, 1e-5


@dataclass(frozen=True)
class Frames:
    """Each frame lives on features of its own, padded with -1."""

    #: Shapes: (frames, features), and (frames, features, features).
    features: Ints
    matrices: Floats
    #: Shape: (frames, blocks, features).
    mask: Bools
    x: Floats

    @classmethod
    def on(cls, matrix: Matrix, supports: Ints, entries: Floats) -> Frames:
        """Return frames on the unions of some supports, with their loadings' entries."""
        flat = np.sort(supports.reshape(len(supports), -1), axis=1)
        flat[:, 1:][np.diff(flat) == 0] = -1
        features = np.sort(flat, axis=1)[:, -int((flat >= 0).sum(axis=1).max()) :]
        is_at = (supports[..., None] == features[:, None, None]) & (supports >= 0)[..., None]
        x = (entries[..., None] * is_at).sum(axis=2)
        return cls(features, submatrices(matrix, features), is_at.any(axis=2), x)

    def __getitem__(self, at: Ints | Bools | slice) -> Frames:
        return Frames(self.features[at], self.matrices[at], self.mask[at], self.x[at])

    def packed(self, k: int) -> tuple[Ints, Floats]:
        """Return the supports, and the loadings' entries on them."""
        padding = (0, 0), (0, 0), (k, 0)
        features = np.pad(
            np.where(self.mask, self.features[:, None], -1), padding, constant_values=-1
        )
        order = np.argsort(features, axis=2, kind="stable")[..., -k:]
        entries = np.take_along_axis(np.pad(self.x * self.mask, padding), order, axis=2)
        return np.take_along_axis(features, order, axis=2), entries

    def values(self, weights: Floats) -> Floats:
        """Return each frame's total, or -inf if it is not orthonormal."""
        misses = np.abs(self.x @ self.x.swapaxes(1, 2) - np.eye(len(weights))).max(axis=(1, 2))
        totals = (self.x @ self.matrices * self.x).sum(axis=2) @ weights
        return np.where(misses <= _MISS, totals, -np.inf)

    def ascended(self, rates: Floats, steps: int) -> tuple[Frames, Floats]:
        """Take gradient steps, each with a Newton step onto XX' = I. Return the multipliers too.

        They are the symmetric Λ with rate_t Σx_t = Σ_s Λ_ts x_s on each support.
        """
        (count, blocks, _), x = self.x.shape, self.x * self.mask
        basis, previous = _symmetric_basis(blocks), np.zeros(x.shape)
        multipliers: Any = np.zeros((count, len(basis), 1))
        damping = _DAMPING * np.eye(len(basis))
        for left in range(steps + _RESTORATIONS, 0, -1):
            step = np.zeros(x.shape)
            if left > _RESTORATIONS:
                step = rates[:, None] * (x @ self.matrices) * self.mask
                step += _MOMENTUM * previous * (left > _RESTORATIONS + 1)
            normals = (basis.reshape(-1, blocks) @ x).reshape(count, len(basis), *x.shape[1:])
            normals = (normals * self.mask[:, None]).reshape(count, len(basis), -1)
            misses = normals @ (step + x / 2).reshape(count, -1, 1)
            misses -= np.trace(basis, axis1=1, axis2=2)[:, None] / 2
            found = np.linalg.solve(normals @ normals.swapaxes(1, 2) + damping, misses)
            previous = step - (found.swapaxes(1, 2) @ normals).reshape(x.shape)
            previous /= np.maximum(2 * np.linalg.norm(previous, axis=2, keepdims=True), 1)
            x, multipliers = x + previous, found if left > _RESTORATIONS else multipliers
        return replace(self, x=x), np.tensordot(multipliers[..., 0], basis, 1)

    def work(self, steps: int) -> float:
        """Return the work of so many steps."""
        blocks, size = self.x.shape[1:]
        return (steps + _RESTORATIONS) * (
            60_000 + len(self.x) * (1500 + size * blocks * (size / 4 + 3 * blocks**2))
        )


def submatrices(matrix: Matrix, features: Ints) -> Floats:
    """Return the matrix on each row of features, with zeros for the padding."""
    used, place = np.unique(features, return_inverse=True)
    place, is_real = place.reshape(features.shape), used >= 0
    entries = matrix.submatrix(used.clip(min=0)) * np.outer(is_real, is_real)
    return np.asarray(entries[place[..., None], place[..., None, :]])


def padded_eigh(matrices: Floats, is_used: Bools) -> tuple[Floats, Floats]:
    """Return rising eigenvalues and their vectors. Those of the padding come first."""
    if not is_used.all():
        size = matrices.shape[-1]
        least = -2 * size * np.abs(matrices).max(axis=(-2, -1))[..., None] - np.finfo(float).tiny
        matrices = matrices + (least * ~is_used)[..., None] * np.eye(size)
    return np.linalg.eigh(matrices)


def made_exact(matrix: Matrix, supports: Ints, entries: Floats, clock: Clock) -> Floats | None:
    """Return entries that are orthogonal to rounding: each in turn, the best given the others."""
    x = np.zeros((len(supports), matrix.size + 1))
    np.put_along_axis(x, supports, entries * (np.abs(entries) > _VANISHING), axis=1)
    for t, support in enumerate(supports):
        others = Orthogonal(matrix, np.delete(x, t, axis=0), 0.0)
        if (found := others.best(support[support >= 0], -np.inf, clock)) is None:
            return None
        x[t, :-1] = found.loadings(matrix.labels)
        x[t, np.abs(x[t]) < 1e-14] = 0
    return np.take_along_axis(x, supports, axis=1) * (supports >= 0)


@cache
def _symmetric_basis(order: int) -> Floats:
    i, j = np.triu_indices(order)
    basis = np.zeros((len(i), order, order))
    basis[np.arange(len(i)), i, j] = basis[np.arange(len(i)), j, i] = 1
    return basis
