"""The plain problem: the most variance on k features, with no host model."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from pyomo_spca.core.arrays import Bools, Ints
from pyomo_spca.core.certificate import Clock
from pyomo_spca.core.matrix import DenseMatrix, Matrix
from pyomo_spca.core.side_matrix import SideMatrix, side_matrices
from pyomo_spca.core.support import Component, extreme_component


@dataclass(frozen=True)
class Problem:
    """Maximise sign * variance over supports that hold `forced` and avoid `excluded`.

    A subclass may restrict the loadings further, so long as a larger support is never worse.
    """

    matrix: Matrix
    k: int
    sign: int = 1
    nonnegative: bool = False
    forced: Ints = field(default_factory=lambda: np.empty(0, np.int64))
    excluded: Ints = field(default_factory=lambda: np.empty(0, np.int64))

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
        if not len(self.excluded):
            return self.matrix.magnitude
        if isinstance(self.matrix, DenseMatrix):
            entries = self.matrix.submatrix(np.flatnonzero(self.allowed))
        else:
            entries = self.matrix.diagonal[self.allowed]  # A covariance peaks on its diagonal.
        # The floor lets a bound close on an optimum of zero.
        return max(float(np.abs(entries).max(initial=0.0)), 1e-18 * self.matrix.magnitude)

    def side_matrices(self) -> list[SideMatrix]:
        """Return the matrices that bound the objective. The first guides the heuristics."""
        return side_matrices(self.matrix, self.sign, self.nonnegative)

    def evaluate(
        self, support: Ints, level: float = -np.inf, clock: Clock | None = None
    ) -> Component | None:
        """Return the best component on a support, or None if it has none.

        A lesser one may come back if the best does not exceed `level`. So a level of +inf
        takes no search. With any other, OutOfTimeError may be raised.
        """
        return extreme_component(self.matrix, support, self.sign, self.nonnegative, clock, level)
