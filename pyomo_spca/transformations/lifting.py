"""The lifted variables X = xx', and the linear rows that the lifted formulations share."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import pyomo.environ as pyo
from pyomo.core.base.indexed_component import normalize_index
from pyomo.core.expr.numeric_expr import LinearExpression, MonomialTermExpression

from pyomo_spca.block import SparsePCABlockData


class Lifting:
    """Adds X with tr X = 1 and variance = <Σ, X> to a block, and indexes it by position.

    X_ij and X_ji are one variable, `rows.entry[i, j]` with i no later than j. The block's
    `lifted` refers to it under both indices.
    """

    def __init__(self, block: SparsePCABlockData, rows: Any) -> None:
        self.block, self.rows = block, rows
        self.size = block.matrix.size
        self.selected = list(block.selected.values())
        self._features = list(block.features)
        labels = [label if isinstance(label, tuple) else (label,) for label in self._features]
        self._keys = [[normalize_index(a + b) for b in labels] for a in labels]
        if len({key for row in self._keys for key in row}) < self.size**2:
            raise ValueError(f"{block.name}: two pairs of labels become one when they are joined")
        self._pairs = [(i, j) for i in range(self.size) for j in range(i + 1, self.size)]
        rows.pairs = self._index_set(self._pairs)
        self.entries = self._add_entries()
        rows.trace = pyo.Constraint(expr=sum(self.entries[i][i] for i in range(self.size)) == 1)
        rows.variance_definition = pyo.Constraint(expr=block.variance == self._inner_product())

    def for_each_feature(self, rule: Callable[[int], Any]) -> Any:
        """Return rows indexed by the features, from a rule that takes a position."""
        return _constraint(self.block.features, self._features, map(rule, range(self.size)))

    def for_each_pair(self, rule: Callable[[int, int], Any]) -> Any:
        """Return rows indexed by the pairs i < j, from a rule that takes two positions."""
        return _constraint(self.rows.pairs, self.rows.pairs, (rule(*p) for p in self._pairs))

    def add_big_m(self, magnitudes: list[list[Any]] | None = None) -> None:
        """Add X_ii <= z_i and |X_ij| <= z_i / 2, on variables for |X_ij| if there are any."""
        rows, x, z = self.rows, magnitudes or self.entries, self.selected
        rows.big_m_diagonal = self.for_each_feature(lambda i: x[i][i] <= z[i])
        halves = [0.5 * choice for choice in z]
        rows.big_m_row = self.for_each_pair(lambda i, j: x[i][j] <= halves[i])
        rows.big_m_column = self.for_each_pair(lambda i, j: x[i][j] <= halves[j])
        if magnitudes is None and not self.block.nonnegative:
            lows = [-0.5 * choice for choice in z]
            rows.big_m_row_below = self.for_each_pair(lambda i, j: lows[i] <= x[i][j])
            rows.big_m_column_below = self.for_each_pair(lambda i, j: lows[j] <= x[i][j])

    def add_magnitudes(self) -> list[list[Any]]:
        """Return a matrix of variables that are at least |X_ij|, adding those that X lacks."""
        rows, x = self.rows, self.entries
        if self.block.nonnegative:
            return x
        rows.magnitude = pyo.Var(rows.pairs, bounds=(0, 0.5), initialize=0.1 / self.size**2)
        magnitudes = [list(row) for row in x]
        for (i, j), magnitude in zip(self._pairs, rows.magnitude.values(), strict=True):
            magnitudes[i][j] = magnitudes[j][i] = magnitude
        rows.magnitude_above = self.for_each_pair(lambda i, j: x[i][j] <= magnitudes[i][j])
        rows.magnitude_below = self.for_each_pair(
            lambda i, j: LinearExpression([x[i][j], magnitudes[i][j]]) >= 0
        )
        return magnitudes

    def relax_selection(self) -> None:
        """Let `selected` take any value from 0 to 1, within the user's own bounds."""
        for choice in self.selected:
            self.rows.record.domains.append((choice, choice.domain))
            choice.domain = pyo.UnitInterval

    def _index_set(self, pairs: list[tuple[int, int]]) -> Any:
        dimension = 2 if self.block.features.dimen == 1 else None
        return pyo.Set(initialize=[self._keys[i][j] for i, j in pairs], dimen=dimension)

    def _add_entries(self) -> list[list[Any]]:
        rows, size = self.rows, self.size
        triangle = [(i, j) for i in range(size) for j in range(i, size)]
        rows.triangle = self._index_set(triangle)
        rows.entry = pyo.Var(rows.triangle, bounds=entry_bounds(self.block, False), initialize=0)
        entries: list[list[Any]] = [[None] * size for _ in range(size)]
        for (i, j), entry in zip(triangle, rows.entry.values(), strict=True):
            entries[i][j] = entries[j][i] = entry
        for i in range(size):
            # Cone solvers need the explicit 0, and Ipopt a start inside the cones.
            entries[i][i].bounds = entry_bounds(self.block, True)
            entries[i][i].value = 1 / size
        rows.lifted = pyo.Reference(
            {self._keys[i][j]: entries[i][j] for i in range(size) for j in range(size)},
            ctype=pyo.Var,
        )
        # An alias: the MPS writer fails on a variable that two blocks list.
        self.block.__dict__["lifted"] = rows.lifted
        return entries

    def _inner_product(self) -> Any:
        sigma = self.block.matrix.rows(slice(None))
        return symmetric_sum(sigma, self.entries)


def entry_bounds(block: SparsePCABlockData, is_diagonal: bool) -> tuple[float, float]:
    """Return the range of x_i x_j for a unit vector x."""
    return (0, 1) if is_diagonal else (0 if block.nonnegative else -0.5, 0.5)


def symmetric_sum(weights: Any, entries: list[list[Any]]) -> Any:
    """Return Σ_ij weights_ij X_ij for symmetric weights, with one term for each variable."""
    folded = np.triu(weights) + np.triu(weights, 1)
    first, second = np.nonzero(folded)
    terms = zip(folded[first, second].tolist(), first.tolist(), second.tolist(), strict=True)
    return LinearExpression([MonomialTermExpression((w, entries[i][j])) for w, i, j in terms])


def _constraint(index: Any, keys: Any, expressions: Any) -> Any:
    # A dict, because a closure as the rule would keep the model from being pickled.
    return pyo.Constraint(index, rule=dict(zip(keys, expressions, strict=True)))
