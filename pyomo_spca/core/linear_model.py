"""A linear mixed-integer model with sparse PCA blocks, as arrays."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from pyomo_spca.core.arrays import Bools, Floats, Ints
from pyomo_spca.core.matrix import Matrix

if TYPE_CHECKING:
    from scipy.sparse import csr_array


@dataclass(frozen=True)
class BlockColumns:
    """Where one block sits among a model's columns."""

    matrix: Matrix
    #: At most the number of features.
    k: int
    #: The column of each feature's `selected`, fixed ones included.
    selected: Ints
    #: The column that holds the block's variance divided by `unit`.
    variance: int
    unit: float
    nonnegative: bool = False


@dataclass(frozen=True)
class LinearModel:
    """Maximise objective'x + offset over row_lower <= rows @ x <= row_upper, lower <= x <= upper.

    The rows include each block's 1 <= Σ selected <= k. What ties a block's variance to its
    selection is not linear, and is left to the solver.
    """

    rows: csr_array
    row_lower: Floats
    row_upper: Floats
    lower: Floats
    upper: Floats
    is_integer: Bools
    objective: Floats
    offset: float
    blocks: tuple[BlockColumns, ...]
