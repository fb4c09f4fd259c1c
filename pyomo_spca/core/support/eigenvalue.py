"""Free loadings: a support is worth its largest eigenvalue."""

from __future__ import annotations

import numpy as np

from pyomo_spca.core.common.arrays import Floats, Ints
from pyomo_spca.core.common.clock import Clock
from pyomo_spca.core.matrix import Matrix
from pyomo_spca.core.support.base import Component, SupportFunction


class Eigenvalue(SupportFunction):
    """f(S) = λmax(sign * Σ on S)."""

    is_eigenvalue = True

    def best(self, support: Ints, level: float, clock: Clock) -> Component:
        return leading_component(self.matrix, support, self.sign)


def leading_component(matrix: Matrix, support: Ints, sign: int = 1) -> Component:
    """Return the component of most (`sign` = 1) or least (-1) variance on a support."""
    value, weights = leading_eigenpair(sign * matrix.submatrix(support))
    return Component(support, weights, sign * value)


def leading_eigenpair(block: Floats) -> tuple[float, Floats]:
    """Return the largest eigenvalue of a symmetric array, and a unit eigenvector for it."""
    vector = np.linalg.eigh(block)[1][:, -1]
    # The Rayleigh quotient keeps a small eigenvalue's digits beside features in large units.
    return float(vector @ block @ vector), vector
