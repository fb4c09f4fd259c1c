"""The plain problem: the most variance on k features, with no host model."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from pyomo_spca.core.arrays import Bools, Ints
from pyomo_spca.core.matrix import Matrix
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

    def side_matrices(self) -> list[SideMatrix]:
        """Return the matrices that bound the objective. The first guides the heuristics."""
        return side_matrices(self.matrix, self.sign, self.nonnegative)

    def evaluate(self, support: Ints) -> Component | None:
        """Return the best component on a support, or None if it has none."""
        return extreme_component(self.matrix, support, self.sign, self.nonnegative)
