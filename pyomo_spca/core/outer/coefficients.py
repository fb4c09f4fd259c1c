"""Linear inequalities between a block's selection z and one side of its variance.

Write θ for sign * variance in the units of its column, and A for sign * Σ in those units.
Then θ <= f(S), the largest x'Ax over the loadings that the support S allows.
"""

from __future__ import annotations

import math
from functools import cached_property

import numpy as np

from pyomo_spca.core.common.arrays import Floats, Ints
from pyomo_spca.core.common.clock import Clock
from pyomo_spca.core.common.tolerances import LEAST_COEFFICIENT, MASTER_MARGIN, WIDEST_SPREAD
from pyomo_spca.core.host.master import Cut
from pyomo_spca.core.host.sides import VarianceSide
from pyomo_spca.core.matrix import DenseMatrix

_MAX_ADDED_FEATURES = 48


class CutCoefficients:
    """The coefficients of the cuts on one side of one block."""

    def __init__(self, side: VarianceSide, clock: Clock) -> None:
        self.block, self.sign, self._clock = side.block, side.sign, clock
        self.diagonal = side.sign * side.block.matrix.diagonal / side.block.unit

    @cached_property
    def spectrum(self) -> tuple[float, float]:
        """A lower bound on λmin(A) and an upper bound on λmax(A). They may be infinite."""
        matrix = self.block.matrix
        least, most = sorted(self.sign * end / self.block.unit for end in matrix.spectrum_bounds)
        return least, most

    def diagonal_slopes(self) -> Floats:
        """Return μ with f(T) <= f(S) + Σ μ_j over j in T but not in S, for all nonempty S.

        A + cI is positive semidefinite for c = -λmin(A), and the largest eigenvalue of such
        a matrix is subadditive over its diagonal blocks. So μ_j = A_jj + c.
        """
        return self.diagonal - self.spectrum[0]

    def duality_slopes(self, support: Ints, value: float) -> Floats:
        """Return μ, zero on the support, with f(T) <= value + Σ μ_j over j in T, for all T.

        `value` is f(support). Of the two dual solutions at hand, the smaller is returned.
        """
        slopes = self.diagonal_slopes()
        if isinstance(self.block.matrix, DenseMatrix):
            coupled = self._coupling_slopes(support, value)
            slopes[support] = coupled[support] = 0
            slopes = min(slopes, coupled, key=np.sum)
        slopes[support] = 0
        return slopes

    def superset(self, support: Ints, level: float) -> Ints:
        """Add features to a support for as long as λmax(A) on it stays below `level`.

        That is so while level * I - A has a Cholesky factor, whose pivots pick the features.
        """
        pivots = level - self.diagonal
        factor = np.zeros((min(len(pivots), len(support) + _MAX_ADDED_FEATURES), len(pivots)))
        chosen = []
        for step in range(len(factor)):
            feature = int(support[step] if step < len(support) else np.argmax(pivots))
            if pivots[feature] <= LEAST_COEFFICIENT:
                break
            row = self._row(feature) + factor[:step, feature] @ factor[:step]
            factor[step] = -row / math.sqrt(pivots[feature])
            pivots -= np.square(factor[step])
            pivots[feature] = -math.inf
            chosen.append(feature)
        return np.union1d(support, np.array(chosen, np.int64))

    def _row(self, feature: int) -> Floats:
        row: Floats = self.block.matrix.rows(np.array([feature]))[0] * self.sign / self.block.unit
        return row

    def _coupling_slopes(self, support: Ints, value: float) -> Floats:
        """Bound what a feature j outside S adds to x'Ax through its own row of A.

        Its terms are (A_jj - value) x_j², 2 A_jl x_j x_l for l in S, and its half of those with
        other outsiders. At most k - 1 of the l are active, and |x_j| ‖x without j‖ <= 1/2.
        """
        links = np.hstack([self.block.matrix.rows(support).T, self._strongest_links() / 2])
        squares = np.sort(np.square(links / self.block.unit), axis=1)[:, len(support) :]
        slopes: Floats = np.maximum(self.diagonal - value, 0) + np.sqrt(squares.sum(axis=1))
        return slopes

    @cached_property
    def disc_limits(self) -> Floats:
        """G: the most that the Gershgorin disc of each feature can reach on k features."""
        limits: Floats = self.diagonal + self._strongest_links().sum(axis=1) / self.block.unit
        return limits

    def _strongest_links(self) -> Floats:
        return self.block.matrix.largest_magnitudes(self.block.k - 1, self._clock)

    def disc_slopes(self, feature: int) -> Floats:
        """Return what each other selected feature adds to the radius of one disc."""
        slopes: Floats = np.abs(self._row(feature))
        slopes[feature] = 0
        return slopes

    def cut(self, constant: float, slopes: Floats, ceiling: float, kind: str) -> Cut:
        """Return θ <= constant + slopes'z, tightened with the known θ <= ceiling."""
        # A feature that is fixed out may be in much larger units than the column.
        constant = min(max(constant, -self.block.extent), ceiling)
        slopes = np.clip(slopes, 0, max(ceiling - constant, 0))
        is_kept = slopes > max(LEAST_COEFFICIENT, (ceiling - constant) / WIDEST_SPREAD)
        constant += MASTER_MARGIN + self.block.k * float(slopes[~is_kept].max(initial=0))
        return Cut(
            np.append(self.block.selected[is_kept], self.block.variance),
            np.append(-slopes[is_kept], self.sign),
            constant,
            kind,
        )
