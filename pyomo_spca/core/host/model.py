"""A linear mixed-integer model with sparse PCA blocks, as arrays."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np
import scipy.sparse as sp

from pyomo_spca.core.common.arrays import Bools, Floats, Ints
from pyomo_spca.core.common.tolerances import EIGENVALUE_ERROR
from pyomo_spca.core.matrix import Matrix
from pyomo_spca.core.support.base import SupportFunction


@dataclass(frozen=True)
class BlockColumns:
    """Where one block sits among a model's columns."""

    #: The upper side of its variance.
    function: SupportFunction
    #: At most the number of features.
    k: int
    #: The column of each feature's `selected`, fixed ones included.
    selected: Ints
    #: The column that holds the block's variance divided by `unit`.
    variance: int
    unit: float

    @property
    def matrix(self) -> Matrix:
        """Σ."""
        return self.function.matrix

    @property
    def extent(self) -> float:
        """A bound on the variance's magnitude: k times the largest entry, and its rounding."""
        return self.k * self.matrix.magnitude * (1 + EIGENVALUE_ERROR) / self.unit

    def support(self, point: Floats) -> Ints:
        """Return the features that a point selects."""
        return np.flatnonzero(point[self.selected] > 0.5)


@dataclass(frozen=True)
class LinearModel:
    """Maximise objective'x + offset over row_lower <= rows @ x <= row_upper, lower <= x <= upper.

    The rows include each block's 1 <= Σ selected <= k. What ties a block's variance to its
    selection is not linear, and is left to the solver.
    """

    rows: sp.csr_array
    row_lower: Floats
    row_upper: Floats
    lower: Floats
    upper: Floats
    is_integer: Bools
    objective: Floats
    offset: float
    blocks: tuple[BlockColumns, ...]

    def with_rows(self, rows: sp.csr_array, limits: Floats) -> LinearModel:
        """Return the model with the further rows `rows` @ x <= `limits`."""
        rows = sp.csr_array(sp.vstack([self.rows, rows], format="csr"))
        rows.eliminate_zeros()
        return replace(
            self,
            rows=rows,
            row_lower=np.append(self.row_lower, np.full(len(limits), -math.inf)),
            row_upper=np.append(self.row_upper, limits),
        )
