"""A linear mixed-integer model with sparse PCA blocks, as arrays."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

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
    #: The size of the entries of the features that are not fixed out.
    magnitude: float
    #: The column of each feature's loading, if the model uses any of them.
    loading: Ints = field(default_factory=lambda: np.empty(0, np.int64))
    #: The column of each entry of the lifted matrix, if the model uses any. They are hidden uses.
    lifted: Ints = field(default_factory=lambda: np.empty((0, 0), np.int64))

    @property
    def matrix(self) -> Matrix:
        """Σ."""
        return self.function.matrix

    @property
    def extent(self) -> float:
        """A bound on the variance's magnitude: k times the largest entry, and its rounding."""
        return self.k * self.magnitude * (1 + EIGENVALUE_ERROR) / self.unit

    @property
    def columns(self) -> Ints:
        """All its columns."""
        return np.concatenate([self.selected, self.loading, [self.variance]])

    def moved(self, place: Ints) -> BlockColumns:
        """Return the block after each column j has moved to place[j]."""
        arrays = {name: place[getattr(self, name)] for name in ("selected", "loading", "lifted")}
        return replace(self, variance=int(place[self.variance]), **arrays)

    def support(self, point: Floats) -> Ints:
        """Return the features that a point selects."""
        return np.flatnonzero(point[self.selected] > 0.5)


class OneSided(NamedTuple):
    """Rows a'x <= limit, by their entries."""

    row: Ints
    column: Ints
    weight: Floats
    limit: Floats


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
    blocks: tuple[BlockColumns, ...] = ()
    #: Columns that something besides the rows and the blocks restricts, such as a cone.
    hidden_uses: Ints = field(default_factory=lambda: np.empty(0, np.int64))
    #: Each holds two rows of columns, the loadings of two blocks, whose inner product is 0.
    orthogonal: tuple[Ints, ...] = ()

    @cached_property
    def magnitudes(self) -> sp.csr_array:
        """|rows|."""
        return abs(self.rows)

    @cached_property
    def row_of_entry(self) -> Ints:
        """The row of each stored coefficient."""
        return np.repeat(np.arange(self.rows.shape[0]), np.diff(self.rows.indptr))

    @cached_property
    def is_selection(self) -> Bools:
        """Which columns are a block's `selected`."""
        is_selection = np.zeros(len(self.lower), bool)
        for block in self.blocks:
            is_selection[block.selected] = True
        return is_selection

    @cached_property
    def is_in_block(self) -> Bools:
        """Which columns are a block's own."""
        is_in_block = np.zeros(len(self.lower), bool)
        for block in self.blocks:
            is_in_block[block.columns] = True
        return is_in_block

    @cached_property
    def one_sided(self) -> OneSided:
        """The rows as a'x <= limit. A row with two sides gives two."""
        above, below = np.isfinite(self.row_upper), np.isfinite(self.row_lower)
        first, second = above[self.row_of_entry], below[self.row_of_entry]
        places = np.cumsum(np.append(above, below)) - 1
        return OneSided(
            np.append(
                places[self.row_of_entry[first]], places[len(above) + self.row_of_entry[second]]
            ),
            np.append(self.rows.indices[first], self.rows.indices[second]),
            np.append(self.rows.data[first], -self.rows.data[second]),
            np.append(self.row_upper[above], -self.row_lower[below]),
        )

    def value(self, point: Floats) -> float:
        """Return the objective at a point."""
        return float(self.objective @ point) + self.offset

    def with_only(self, rows: Bools | Ints) -> LinearModel:
        """Return the model with some of its rows."""
        return replace(
            self,
            rows=self.rows[rows],
            row_lower=self.row_lower[rows],
            row_upper=self.row_upper[rows],
        )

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
