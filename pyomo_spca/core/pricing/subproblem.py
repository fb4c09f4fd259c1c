"""One side of a block with its own rows, under changing costs on its features.

Supports are the rows of an integer array: sorted, and padded in front with -1.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
import scipy.sparse as sp

from pyomo_spca.core.common.arrays import Bools, Floats, Ints
from pyomo_spca.core.common.options import Settings
from pyomo_spca.core.common.tolerances import FEASIBILITY, ROW_ROUNDING, SUM_ERROR
from pyomo_spca.core.embedded.groups import Groups
from pyomo_spca.core.embedded.kernel_rows import KernelRows
from pyomo_spca.core.host.model import BlockColumns, LinearModel
from pyomo_spca.core.matrix import DenseMatrix
from pyomo_spca.core.pricing.exchange import WORKSPACE_ROWS, descend
from pyomo_spca.core.support.base import BoundingMatrix, SupportFunction
from pyomo_spca.core.support.local_search import LocalSearch
from pyomo_spca.core.tree.tree import Condition, Space

#: Local search works on at most this many features of a matrix that is not stored.
_LOCAL_FEATURES = 600
_LEAVES_PER_BATCH = 128


class Subproblem:
    """Maximise f(S) - c(S), in the units of Σ, under the block's own rows."""

    def __init__(
        self,
        function: SupportFunction,
        own: LinearModel,
        settings: Settings,
        matrices: Sequence[BoundingMatrix] = (),
    ) -> None:
        """`own` has the selections as its first columns, then the variance, and no objective.

        `matrices` replace the function's bounding matrices.
        """
        self.function, self.own, self.settings = function, own, settings
        self.matrices = list(matrices or function.bounding_matrices())
        (block,) = own.blocks
        self.size, self.k = len(block.selected), block.k
        #: A bound on f.
        self.ceiling = float(own.upper[-1])
        row, column, weight, limits = own.one_sided
        self._rows = np.zeros((self.size + 1, len(limits)))
        self._rows[column, row] = weight
        least = np.where(self._rows == 0, np.inf, np.abs(self._rows)).min(axis=0)
        self._limits = limits + FEASIBILITY * least + 2 * ROW_ROUNDING * np.abs(limits)

    def lower_ceiling(self) -> None:
        """Bound f by the first bounding matrix's discs, which takes a pass over it."""
        matrix = self.matrices[0].matrix
        links = matrix.largest_magnitudes(self.k - 1, self.settings.clock).sum(axis=1)
        discs = self.matrices[0].diagonal + links + SUM_ERROR * (np.abs(matrix.diagonal) + links)
        self.ceiling = min(self.ceiling, float(discs.max()))

    def costs_of(self, supports: Ints, costs: Floats) -> Floats:
        """Return c(S) for each support."""
        totals: Floats = np.append(costs, 0.0)[supports].sum(axis=1)
        return totals

    def is_allowed(self, supports: Ints, lower: Floats, upper: Floats) -> Bools:
        """Say which supports obey the own rows and bounds on the selections."""
        is_allowed: Bools = (self._rows[supports].sum(axis=1) <= self._limits).all(axis=1)
        return is_allowed & self.is_inside(supports, lower, upper)

    def is_inside(self, supports: Ints, lower: Floats, upper: Floats) -> Bools:
        """Say which supports obey bounds on the selections."""
        return self.costs_of(supports, lower - (self.k + 1) * (1 - upper)) == lower.sum()

    def values(self, supports: Ints, floors: Floats | float = -np.inf) -> Floats:
        """Return f at each support. Where that is at most its floor, less may come back."""
        return self.function.values(supports, floors + np.zeros(len(supports)), self.settings.clock)

    def improve(
        self, starts: Ints, costs: Floats, lower: Floats, upper: Floats
    ) -> tuple[Ints, Floats]:
        """Return the distinct local optima from supports or single features, with about their f."""
        features, entries = self.local_matrix
        place = np.full(self.size + 1, -1)
        place[features] = np.arange(len(features))
        starts = np.ascontiguousarray(-np.sort(-place[starts], axis=1))
        starts, values = starts[starts[:, 0] >= 0], np.empty(len(starts))
        rows = self._rows[features][:, self._binding]
        descend(
            entries,
            entries.diagonal().copy(),
            np.where(upper > 0, costs, np.inf)[features],
            lower[features],
            np.ascontiguousarray(rows),
            self._limits[self._binding],
            starts,
            values,
            np.empty((WORKSPACE_ROWS, len(features) + 1)),
            np.empty(rows.shape[1]),
        )
        found = np.sort(np.append(features, -1)[starts], axis=1)
        _, first = np.unique(self.costs_of(found, self._hashes), return_index=True)
        first = first[self.is_allowed(found[first], lower, upper)]
        return found[first], values[first]

    def seeds(self, features: Ints, lower: Floats) -> Ints:
        """Return starts for `improve`: each feature, beside those that are forced."""
        forced = np.flatnonzero(lower)[: self.k]
        starts = np.full((len(features), self.k), -1)
        starts[:, : len(forced)] = forced
        if len(forced) < self.k:
            starts[:, -1] = np.where(lower[features] > 0, -1, features)
        return starts

    @cached_property
    def local_matrix(self) -> tuple[Ints, Floats]:
        """The features that local search uses, and the first bounding matrix on them."""
        guide, features = self.matrices[0], np.arange(self.size)
        if isinstance(guide.matrix, DenseMatrix):
            return features, np.ascontiguousarray(guide.rows(slice(None)))
        features = np.sort(
            LocalSearch(guide, self.k, self.settings.clock).seeds()[:_LOCAL_FEATURES]
        )
        return features, np.ascontiguousarray(guide.rows(features)[:, features])

    @cached_property
    def kernel_rows(self) -> KernelRows:
        """The own rows, for the tree. The objective is in none of them yet."""
        return KernelRows(replace(self.own, offset=math.inf))

    @cached_property
    def space(self) -> Space:
        """What the trees share. Each takes a copy, and adds its costs."""
        groups, (block,) = Groups(self.kernel_rows, self.own.blocks), self.own.blocks
        k = groups.most_selected[block.variance]
        conditions = [
            Condition(matrix, k, block.selected, block.variance) for matrix in self.matrices
        ]
        rows = self.kernel_rows.compile(groups.covered)
        space = Space(conditions, rows, self.settings.clock, (groups.group, groups.limit))
        space.batch = _LEAVES_PER_BATCH
        space.new_store()  # Made once, before the copies.
        return space

    @cached_property
    def _binding(self) -> Bools:
        """The rows that a support of 1 to k features can break."""
        most = np.sort(self._rows[:-1], axis=0)[::-1][: self.k].cumsum(axis=0).max(axis=0)
        is_binding: Bools = most > self._limits
        return is_binding

    @cached_property
    def _hashes(self) -> Floats:
        return np.random.default_rng(0).random(self.size)


def own_model(
    function: SupportFunction, k: int, rows: sp.csr_array, lower: Floats, upper: Floats
) -> LinearModel:
    """Return the `own` of a subproblem, from rows on the selections. The first counts them."""
    size, magnitude = rows.shape[1], function.matrix.magnitude
    block = BlockColumns(function, k, np.arange(size), size, 1.0, magnitude)
    rows = sp.csr_array((rows.data, rows.indices, rows.indptr), (rows.shape[0], size + 1))
    box = np.append(np.zeros(size), -block.extent), np.append(np.ones(size), block.extent)
    return LinearModel(
        rows, lower, upper, *box, np.arange(size + 1) < size, np.zeros(size + 1), 0.0, (block,)
    )
