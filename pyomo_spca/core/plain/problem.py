"""The plain problem: the most variance on k features, with no host model."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from pyomo_spca.core.common.arrays import Bools, Ints
from pyomo_spca.core.matrix import DenseMatrix, Matrix
from pyomo_spca.core.support.base import SupportFunction


@dataclass(frozen=True)
class Problem:
    """Maximise a support function over the supports that hold `forced` and avoid `excluded`."""

    function: SupportFunction
    k: int
    forced: Ints = field(default_factory=lambda: np.empty(0, np.int64))
    excluded: Ints = field(default_factory=lambda: np.empty(0, np.int64))

    @property
    def matrix(self) -> Matrix:
        """Σ."""
        return self.function.matrix

    @property
    def allowed(self) -> Bools:
        """Which features may be selected."""
        allowed = np.ones(self.matrix.size, bool)
        allowed[self.excluded] = False
        return allowed

    @property
    def support_size(self) -> int:
        """How many features the best supports have."""
        return min(self.k, self.matrix.size - len(self.excluded))

    @property
    def scale(self) -> float:
        """The size of the entries in play. An excluded feature's units must not set the gap."""
        if isinstance(self.matrix, DenseMatrix) and not len(self.excluded):
            return self.matrix.magnitude
        if isinstance(self.matrix, DenseMatrix):
            entries = self.matrix.submatrix(np.flatnonzero(self.allowed))
        else:
            entries = self.matrix.diagonal[self.allowed]  # A covariance peaks on its diagonal.
        # The floor lets a bound close on an optimum of zero.
        return max(float(np.abs(entries).max(initial=0.0)), 1e-18 * self.matrix.magnitude)
