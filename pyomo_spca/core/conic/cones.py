"""The constraint Gx + h ∈ K, for a product K of second-order and semidefinite cones.

K is its own dual. So every w in K gives a valid linear row, w'(Gx + h) >= 0, and all bounds
and cuts come from such rows.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy.sparse as sp

from pyomo_spca.core.common.arrays import Bools, Floats, Ints

#: A multiplier this far below the largest is an interior-point solver's zero.
_NEGLIGIBLE = 1e-8


@dataclass(frozen=True)
class Cones:
    """The rows of G and h hold the second-order cones, then the semidefinite ones.

    A second-order cone is (t, y) with t >= ‖y‖. A semidefinite one is a matrix as `pack` gives it.
    """

    matrix: sp.csr_array
    constant: Floats
    #: The rows of each second-order cone, and the order of each semidefinite one.
    lengths: Ints
    orders: tuple[int, ...]

    @cached_property
    def _heads(self) -> Ints:
        return np.cumsum(self.lengths) - self.lengths

    @cached_property
    def _cone_of_row(self) -> Ints:
        return np.repeat(np.arange(len(self.lengths)), self.lengths)

    def _triangles(self) -> Iterator[tuple[slice, int]]:
        start = len(self._cone_of_row)
        for order in self.orders:
            yield slice(start, start := start + order * (order + 1) // 2), order

    def _tail_norms(self, vector: Floats) -> Floats:
        squares = np.square(vector[: len(self._cone_of_row)])
        squares[self._heads] = 0
        return np.sqrt(np.bincount(self._cone_of_row, squares, len(self.lengths)))

    def generators(self, multipliers: Floats) -> sp.csr_array:
        """Return members of K, one to a row, whose sum is near the multipliers, in K or not."""
        members = multipliers.copy()
        members[self._heads] = np.maximum(members[self._heads], self._tail_norms(members))
        least = _NEGLIGIBLE * np.abs(members).max(initial=0.0)
        parts = [self._one_to_a_row(members, members[self._heads] > least)]
        for rows, order in self._triangles():
            values, vectors = np.linalg.eigh(unpack(members[rows], order))
            kept = values > least
            parts.append(self._squares(vectors[:, kept] * np.sqrt(values[kept]), rows))
        return sp.csr_array(sp.vstack(parts, format="csr"))

    def tangents(self, point: Floats, violation: float, count: int) -> sp.csr_array:
        """Return members of K whose rows a point violates by more than `violation`.

        Each semidefinite cone gives at most `count`, from its most negative eigenvalues.
        """
        image = self.matrix @ point + self.constant
        norms, members = self._tail_norms(image), np.zeros(len(image))
        owner = self._cone_of_row
        members[: len(owner)] = -image[: len(owner)] / np.maximum(norms, 1e-300)[owner]
        members[self._heads] = 1
        parts = [self._one_to_a_row(members, norms - image[self._heads] > violation)]
        for rows, order in self._triangles():
            values, vectors = np.linalg.eigh(unpack(image[rows], order))
            vectors = vectors[:, values < -violation][:, :count]
            parts.append(self._squares(np.where(np.abs(vectors) > 1e-7, vectors, 0), rows))
        return sp.csr_array(sp.vstack(parts, format="csr"))

    def violation(self, point: Floats) -> float:
        """Return how far a point lies outside its worst cone, relative to that cone's entries."""
        image = self.matrix @ point + self.constant
        norms = self._tail_norms(image)
        worst = ((norms - image[self._heads]) / np.maximum(norms, 1)).max(initial=0.0)
        spectra = (
            np.linalg.eigvalsh(unpack(image[rows], order)) for rows, order in self._triangles()
        )
        return float(max([worst, *(-values[0] / max(values[-1], 1) for values in spectra)]))

    def first_members(self) -> sp.csr_array:
        """Return the members of K that say t >= |y_i|, and X_ii + X_jj >= 2 |X_ij|."""
        identity = sp.eye_array(len(self.constant), format="csr")
        tails = np.setdiff1d(np.arange(len(self._cone_of_row)), self._heads)
        pairs = [(identity[self._heads[self._cone_of_row[tails]]], identity[tails])]
        for rows, order in self._triangles():
            i, j = np.tril_indices(order)
            diagonal, off = rows.start + np.flatnonzero(i == j), np.flatnonzero(i != j)
            both = identity[diagonal[i[off]]] + identity[diagonal[j[off]]]
            pairs.append((both, math.sqrt(2) * identity[rows.start + off]))
        signed = [side + sign * entry for side, entry in pairs for sign in (1, -1)]
        return sp.csr_array(sp.vstack(signed, format="csr"))

    def linear_rows(self, members: sp.csr_array) -> tuple[sp.csr_array, Floats]:
        """Return A and b of the rows Ax <= b that members of K give."""
        return sp.csr_array(-(members @ self.matrix)), members @ self.constant

    def within(self, lower: Floats, upper: Floats) -> tuple[Cones, Ints]:
        """Return the cones that still restrict a box, and the rows of G that they keep.

        A matrix with a zero row has no interior, so that row and its column are left out.
        """
        is_constant = abs(self.matrix) @ (lower < upper) == 0
        image = self.matrix @ np.where(lower < upper, 0.0, lower) + self.constant
        owner = self._cone_of_row
        is_live = np.bincount(owner, ~is_constant[: len(owner)], len(self.lengths)) > 0
        is_live |= self._tail_norms(image) > image[self._heads]
        kept, orders = [np.flatnonzero(is_live[owner])], []
        for rows, order in self._triangles():
            used = unpack(1.0 * (~is_constant[rows] | (image[rows] != 0)), order).any(axis=0)
            kept.append(rows.start + np.flatnonzero(pack(np.outer(used, 1.0 * used))))
            orders += [int(used.sum())] if used.any() else []
        at = np.concatenate(kept)
        return Cones(self.matrix[at], self.constant[at], self.lengths[is_live], tuple(orders)), at

    def _one_to_a_row(self, members: Floats, is_kept: Bools) -> sp.csr_array:
        """Split a vector into its second-order cones, and keep some of them."""
        count = len(self._cone_of_row)
        starts = np.append(self._heads, count)
        shape = len(self.lengths), len(self.constant)
        return sp.csr_array((members[:count], np.arange(count), starts), shape)[is_kept]

    def _squares(self, vectors: Floats, rows: slice) -> sp.csr_array:
        """Return vv' for each column v, placed in the rows of one semidefinite cone."""
        members = np.zeros((vectors.shape[1], len(self.constant)))
        for member, vector in zip(members, vectors.T, strict=True):
            member[rows] = pack(np.outer(vector, vector))
        return sp.csr_array(members)


def pack(matrix: Floats) -> Floats:
    """Return the lower triangle by rows, scaled so that inner products are kept."""
    i, j = np.tril_indices(len(matrix))
    packed: Floats = matrix[i, j] * np.where(i == j, 1.0, math.sqrt(2))
    return packed


def unpack(packed: Floats, order: int) -> Floats:
    """Undo `pack`."""
    i, j = np.tril_indices(order)
    matrix = np.zeros((order, order))
    matrix[i, j] = matrix[j, i] = packed / np.where(i == j, 1.0, math.sqrt(2))
    return matrix
