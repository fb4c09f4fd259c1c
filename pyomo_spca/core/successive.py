"""The problem that each further component solves, given the earlier ones."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Literal, TypeAlias

import numpy as np

from pyomo_spca.core.arrays import Floats, Ints
from pyomo_spca.core.certificate import Clock
from pyomo_spca.core.matrix import DenseMatrix, FactoredMatrix, Matrix
from pyomo_spca.core.problem import Problem
from pyomo_spca.core.side_matrix import SideMatrix
from pyomo_spca.core.support import Component, leading_eigenpair

Mode: TypeAlias = Literal["deflation", "orthogonal", "disjoint"]

#: Unit vectors whose inner product is at most this are orthogonal.
_ORTHOGONAL = 1e-11
#: What deflation leaves of a variance is rounding if it is below this fraction of its terms.
_DEFLATION_ERROR = 1e-13
#: The values of μ, as multiples of the largest entry. The rounding error of the largest stays
#: below the least gap that is proven.
_PENALTIES = (1e5,)


@dataclass(frozen=True, kw_only=True)
class OrthogonalProblem(Problem):
    """Loadings must be orthogonal to the rows of V = `earlier`.

    `matrix` is PΣP for the projection P = I - V'V, which equals Σ on such loadings. So does
    PΣP - μV'V for every μ, and its λmax on a support falls to the objective as μ grows. The
    tree's bound ignores signs, though, so it gains nothing from a large μ until it has fixed
    the features concerned. It is therefore given μ = 0 as well.
    """

    earlier: Floats

    def side_matrices(self) -> list[SideMatrix]:
        directions = np.sqrt(self.scale) * self.earlier.T
        penalised = [self.matrix.penalised(np.sqrt(mu) * directions) for mu in _PENALTIES]
        return [SideMatrix(matrix) for matrix in (self.matrix, *penalised)]

    def evaluate(
        self, support: Ints, level: float = -np.inf, clock: Clock | None = None
    ) -> Component | None:
        return _orthogonal_component(self.matrix, support, self.earlier)


@dataclass(frozen=True, kw_only=True)
class ExhaustedProblem(Problem):
    """The matrix is zero, so all loadings tie. As in PCA, prefer those orthogonal to `earlier`."""

    earlier: Floats

    def evaluate(
        self, support: Ints, level: float = -np.inf, clock: Clock | None = None
    ) -> Component | None:
        unused = ~self.earlier[:, support].any(axis=0)
        if unused.any():
            return Component(support, np.eye(1, len(support), int(unused.argmax()))[0], 0.0)
        if self.nonnegative:
            return super().evaluate(support)
        orthogonal = _orthogonal_component(self.matrix, support, self.earlier)
        return orthogonal or super().evaluate(support)


class Succession:
    """The components chosen so far, and what they leave for the next one."""

    def __init__(self, matrix: Matrix, mode: Mode) -> None:
        self._mode = mode
        #: One row for each component.
        self.loadings: Floats = np.empty((0, matrix.size))
        self._taken = np.zeros(matrix.size, bool)
        self._residual, self._deflations = matrix, 0
        #: The size of the terms that each diagonal entry of the residual was summed from.
        self._terms = np.abs(matrix.diagonal)

    def add(self, loadings: Floats) -> None:
        """Record a component."""
        self.loadings = np.vstack([self.loadings, loadings])
        self._taken |= loadings != 0

    def constrain(self, alone: Problem) -> Problem:
        """Turn the problem that a component would have alone into the one that it has next."""
        if not len(self.loadings):
            return alone
        if self._mode == "disjoint":
            return replace(alone, excluded=np.flatnonzero(self._taken | ~alone.allowed))
        self._deflate()
        problem = replace(alone, matrix=self._residual)
        is_exhausted = self._is_rounding(problem)
        if is_exhausted:
            zeros = np.zeros((alone.matrix.size, 1))
            problem = replace(alone, matrix=FactoredMatrix(zeros, zeros, alone.matrix.labels))
        if self._mode == "orthogonal":
            return OrthogonalProblem(**vars(problem), earlier=self.loadings)
        if is_exhausted:
            return ExhaustedProblem(**vars(problem), earlier=self.loadings)
        return problem

    def fresh_support(self, problem: Problem) -> Ints:
        """Return a support that prefers unused features, any one of which makes it orthogonal."""
        is_optional = np.ones(problem.matrix.size, bool)
        is_optional[problem.forced] = False
        order = np.lexsort((-problem.matrix.diagonal, self._taken, is_optional, ~problem.allowed))
        return np.sort(order[: problem.support_size])

    def _deflate(self) -> None:
        for loadings in self.loadings[self._deflations :]:
            self._residual = self._residual.deflated(loadings)
            self._terms = self._terms + loadings**2 * (loadings**2 @ self._terms)
        self._deflations = len(self.loadings)

    def _is_rounding(self, problem: Problem) -> bool:
        # Feature by feature, so that one in large units does not turn the others into noise.
        noise = _DEFLATION_ERROR * self._terms[problem.allowed]
        if (np.abs(problem.matrix.diagonal[problem.allowed]) > noise).any():
            return False
        # Only a matrix given as such can be indefinite, with entries beyond its diagonal's.
        return not isinstance(problem.matrix, DenseMatrix) or problem.scale <= noise.max()


def _orthogonal_component(matrix: Matrix, support: Ints, earlier: Floats) -> Component | None:
    """Return the best component on the null space of the earlier loadings, if there is one."""
    _, singular_values, directions = np.linalg.svd(earlier[:, support])
    basis = directions[np.count_nonzero(singular_values > _ORTHOGONAL) :]
    if not len(basis):
        return None
    variance, mix = leading_eigenpair(basis @ matrix.submatrix(support) @ basis.T)
    return Component(support, mix @ basis, variance)
