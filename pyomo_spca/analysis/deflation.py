"""The problem that each further component solves, given the earlier ones."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from pyomo_spca.analysis.explained import score_variances
from pyomo_spca.core.common.arrays import Floats, Ints
from pyomo_spca.core.common.tolerances import CANCELLATION
from pyomo_spca.core.matrix import DenseMatrix, FactoredMatrix, Matrix
from pyomo_spca.core.plain.problem import Problem
from pyomo_spca.core.support.orthogonal import Exhausted, Orthogonal
from pyomo_spca.result import Mode


class Deflation:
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
        problem = replace(alone, function=alone.function.of(self._residual))
        if is_exhausted := self._is_rounding(problem):
            zeros = np.zeros((alone.matrix.size, 1))
            nothing = alone.function.of(FactoredMatrix(zeros, zeros, alone.matrix.labels))
            problem = replace(alone, function=nothing)
        if self._mode == "orthogonal":
            return replace(alone, function=Orthogonal(problem.matrix, self.loadings, problem.scale))
        if is_exhausted:
            return replace(alone, function=Exhausted(problem.function, self.loadings))
        return problem

    def fresh_support(self, problem: Problem) -> Ints:
        """Return a support that prefers unused features, any one of which makes it orthogonal."""
        is_optional = np.ones(problem.matrix.size, bool)
        is_optional[problem.forced] = False
        order = np.lexsort((-problem.matrix.diagonal, self._taken, is_optional, ~problem.allowed))
        return np.sort(order[: problem.support_size])

    def _deflate(self) -> None:
        for loadings in self.loadings[self._deflations :]:
            terms = (np.abs(loadings) @ np.sqrt(self._terms)) ** 2
            if self._mode != "adjusted":
                self._residual = self._residual.deflated(loadings)
                self._terms = self._terms + loadings**2 * terms
            elif score_variances(self._residual, loadings[None])[0][0] > CANCELLATION * terms:
                self._residual = self._residual.regressed(loadings)
        self._deflations = len(self.loadings)

    def _is_rounding(self, problem: Problem) -> bool:
        # Feature by feature, so that one in large units does not turn the others into noise.
        noise = CANCELLATION * self._terms[problem.allowed]
        if (np.abs(problem.matrix.diagonal[problem.allowed]) > noise).any():
            return False
        # Only a matrix given as such can be indefinite, with entries beyond its diagonal's.
        return not isinstance(problem.matrix, DenseMatrix) or problem.scale <= noise.max()
