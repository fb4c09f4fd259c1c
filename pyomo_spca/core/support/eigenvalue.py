"""Free loadings: a support is worth its largest eigenvalue."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from pyomo_spca.core.common.arrays import Bools, Floats, Ints
from pyomo_spca.core.common.clock import Clock
from pyomo_spca.core.matrix import DenseMatrix, Matrix
from pyomo_spca.core.support.base import Component, SupportFunction


class Eigenvalue(SupportFunction):
    """f(S) = λmax(sign * Σ on S)."""

    is_eigenvalue = True

    def best(self, support: Ints, level: float, clock: Clock) -> Component:
        return leading_component(self.matrix, support, self.sign)

    def values(self, supports: Ints, floors: Floats, clock: Clock) -> Floats:
        if not isinstance(self.matrix, DenseMatrix):
            return super().values(supports, floors, clock)
        values = np.empty(len(supports))
        for is_alike, features in by_size(supports):
            blocks = self.matrix.entries[features[:, :, None], features[:, None]]
            values[is_alike] = np.linalg.eigvalsh(self.sign * blocks)[:, -1]
        return values


def by_size(supports: Ints) -> Iterator[tuple[Bools, Ints]]:
    """Yield which padded supports have each size, and those without their padding."""
    sizes = (supports >= 0).sum(axis=1)
    for size in np.unique(sizes):
        yield sizes == size, supports[sizes == size, -size:]


def leading_component(matrix: Matrix, support: Ints, sign: int = 1) -> Component:
    """Return the component of most (`sign` = 1) or least (-1) variance on a support."""
    value, weights = leading_eigenpair(sign * matrix.submatrix(support))
    return Component(support, weights, sign * value)


def leading_eigenpair(block: Floats) -> tuple[float, Floats]:
    """Return the largest eigenvalue of a symmetric array, and a unit eigenvector for it."""
    vector = np.linalg.eigh(block)[1][:, -1]
    # The Rayleigh quotient keeps a small eigenvalue's digits beside features in large units.
    return float(vector @ block @ vector), vector
