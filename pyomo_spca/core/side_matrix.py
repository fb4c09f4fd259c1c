"""The matrices whose largest eigenvalue on a support bounds a block's variance."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from pyomo_spca.core.arrays import Floats, Ints
from pyomo_spca.core.matrix import Matrix


@dataclass(frozen=True)
class SideMatrix:
    """The matrix sign * Σ, with its negative off-diagonal entries zeroed if `clipped`."""

    matrix: Matrix
    sign: int = 1
    clipped: bool = False

    @property
    def diagonal(self) -> Floats:
        """The diagonal entries."""
        return self.sign * self.matrix.diagonal

    def rows(self, features: Ints | slice) -> Floats:
        """Return whole rows. The result may be a view: do not write to it."""
        rows = self.matrix.rows(features)
        if self.sign < 0:
            rows = -rows
        if self.clipped:
            own = np.arange(len(rows)), np.arange(self.matrix.size)[features]
            diagonal, rows = rows[own], np.maximum(rows, 0.0)
            rows[own] = diagonal
        return rows


def side_matrices(matrix: Matrix, sign: int, nonnegative: bool) -> list[SideMatrix]:
    """Return matrices whose λmax on any support bounds sign * variance there.

    With x >= 0, zeroing negative off-diagonal entries can only raise the quadratic form.
    """
    free = SideMatrix(matrix, sign)
    return [SideMatrix(matrix, sign, clipped=True), free] if nonnegative else [free]
