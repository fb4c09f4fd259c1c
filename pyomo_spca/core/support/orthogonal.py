"""Loadings that are orthogonal to those of earlier components."""

from __future__ import annotations

import numpy as np

from pyomo_spca.core.common.arrays import Floats, Ints
from pyomo_spca.core.common.clock import Clock
from pyomo_spca.core.common.tolerances import ORTHOGONALITY
from pyomo_spca.core.matrix import Matrix
from pyomo_spca.core.support.base import BoundingMatrix, Component, SupportFunction
from pyomo_spca.core.support.eigenvalue import leading_eigenpair

#: μ, as a multiple of the largest entry. Its rounding error stays below the least gap.
_PENALTY = 1e5


class Orthogonal(SupportFunction):
    """Loadings must be orthogonal to the rows of V = `earlier`.

    `matrix` is PΣP for the projection P = I - V'V, which equals Σ on such loadings. So does
    PΣP - μV'V for every μ, and its λmax on a support falls to f as μ grows. The tree's bound
    ignores signs, though, so it gains nothing from a large μ until it has fixed the features
    concerned. It is therefore given μ = 0 as well.
    """

    def __init__(self, matrix: Matrix, earlier: Floats, scale: float) -> None:
        """`scale` is the size of the entries in play."""
        super().__init__(matrix)
        self.earlier, self._scale = earlier, scale

    def best(self, support: Ints, level: float, clock: Clock) -> Component | None:
        _, singular_values, directions = np.linalg.svd(self.earlier[:, support])
        basis = directions[np.count_nonzero(singular_values > ORTHOGONALITY) :]
        if not len(basis):
            return None
        variance, mix = leading_eigenpair(basis @ self.matrix.submatrix(support) @ basis.T)
        return Component(support, mix @ basis, variance)

    def bounding_matrices(self) -> list[BoundingMatrix]:
        penalised = self.matrix.penalised(np.sqrt(_PENALTY * self._scale) * self.earlier.T)
        return [BoundingMatrix(self.matrix), BoundingMatrix(penalised)]


class Exhausted(SupportFunction):
    """The matrix is zero, so all loadings tie. As in PCA, prefer those orthogonal to `earlier`."""

    def __init__(self, free: SupportFunction, earlier: Floats) -> None:
        super().__init__(free.matrix)
        self._free, self._orthogonal = free, Orthogonal(free.matrix, earlier, 0.0)

    def best(self, support: Ints, level: float, clock: Clock) -> Component | None:
        unused = ~self._orthogonal.earlier[:, support].any(axis=0)
        if unused.any():
            return Component(support, np.eye(1, len(support), int(unused.argmax()))[0], 0.0)
        found = None if self._free.is_nonnegative else self._orthogonal.best(support, level, clock)
        return found or self._free.best(support, level, clock)
