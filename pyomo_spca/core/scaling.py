"""Choose units in which a linear model suits the absolute tolerances of a MIP solver.

Solvers resolve about 1e-6. Quantities are brought to a size near `TYPICAL_SIZE`, so that
this is the fraction of them that counts as rounding. Every unit is a power of two, which
changes no digit.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pyomo_spca.core.arrays import Bools, Floats
from pyomo_spca.core.linear_model import LinearModel
from pyomo_spca.core.matrix import Matrix

TYPICAL_SIZE = 1024.0
#: The most by which a unit lets one term of a row, or of the objective, dwarf the others.
_WIDEST_SPREAD = 2.0**20


@dataclass(frozen=True)
class Units:
    """The user's x is `columns` * ours, and the user's objective is `objective` * ours."""

    columns: Floats
    #: Each row was divided by this.
    rows: Floats
    objective: float
    #: The size of the smallest term that matters in our objective. Gaps default to a
    #: fraction of it: the largest term may be a penalty that is zero at the optimum.
    objective_scale: float


def scale_model(
    model: LinearModel, variances: dict[int, Matrix], unitless: Bools
) -> tuple[LinearModel, Units]:
    """Return `model` in good units, given the matrix behind each variance column.

    Integer columns and those marked `unitless` stay as they are.
    """
    columns, sizes = _column_units(model, variances, unitless | model.is_integer)
    rows = model.rows.copy()
    rows.data *= columns[rows.indices]
    row_units = _row_units(rows)
    rows.data /= np.repeat(row_units, np.diff(rows.indptr))

    terms = np.abs(model.objective) * sizes
    smallest_terms = terms.copy()
    for column, matrix in variances.items():
        smallest_terms[column] = abs(model.objective[column]) * _least_size(matrix, _WIDEST_SPREAD)
    used = terms > 0
    typical, smallest = 1.0, 1.0
    if used.any():
        typical = max(terms[used].min(), terms.max() / _WIDEST_SPREAD)
        smallest = min(typical, max(smallest_terms[used].min(), terms.max() / _WIDEST_SPREAD))
    objective_unit = float(_power_of_two(typical)) / TYPICAL_SIZE

    scaled = LinearModel(
        rows=rows,
        row_lower=model.row_lower / row_units,
        row_upper=model.row_upper / row_units,
        lower=model.lower / columns,
        upper=model.upper / columns,
        is_integer=model.is_integer,
        objective=model.objective * columns / objective_unit,
        offset=model.offset / objective_unit,
        blocks=tuple(replace(block, unit=float(columns[block.variance])) for block in model.blocks),
    )
    return scaled, Units(columns, row_units, objective_unit, float(smallest / objective_unit))


def _least_size(matrix: Matrix, spread: float) -> float:
    """Return the smallest variance of one feature, or the magnitude over `spread` if more."""
    variances = np.abs(matrix.diagonal[matrix.diagonal != 0])
    least = variances.min() if variances.size else matrix.magnitude
    return float(max(least, matrix.magnitude / spread)) or 1.0


def _column_units(
    model: LinearModel, variances: dict[int, Matrix], kept: Bools
) -> tuple[Floats, Floats]:
    """Return each column's unit and expected size.

    A continuous column that shares a row with a variance, as t does in t <= variance, takes
    its size from that row, and passes it on. Other columns keep the user's units.
    """
    sizes = np.ones(len(model.lower))
    tied = np.zeros(len(sizes), bool)
    for column, matrix in variances.items():
        sizes[column], tied[column] = _least_size(matrix, 64), True
    entries = model.rows.tocoo()
    row, column, weight = entries.row, entries.col, np.abs(entries.data)

    def largest_term(among: Any) -> Floats:
        """For each entry, the value of its column that balances its row's largest term."""
        largest = np.zeros(entries.shape[0])
        np.maximum.at(largest, row, weight * sizes[column] * among[column])
        balance: Floats = largest[row] / weight
        return balance

    def per_column(balance: Floats) -> Floats:
        largest = np.zeros(len(sizes))
        np.maximum.at(largest, column, balance)
        return largest

    extent = np.maximum(np.abs(model.lower), np.abs(model.upper))
    while not (tied | kept).all():
        from_tied, from_kept = largest_term(tied), largest_term(kept)
        inherited = per_column(from_tied)
        reached = (inherited > 0) & ~tied & ~kept
        if not reached.any():
            break
        # The column's bounds and its other rows have a say, or they would drown in tolerance.
        elsewhere = per_column(from_kept * (from_tied == 0)) * TYPICAL_SIZE
        for ceiling in (extent, elsewhere):
            inherited = np.where(ceiling > 0, np.minimum(inherited, ceiling), inherited)
        sizes[reached] = np.maximum(inherited, per_column(from_kept) / _WIDEST_SPREAD)[reached]
        tied |= reached
    return np.where(tied & ~kept, _power_of_two(sizes) / TYPICAL_SIZE, 1.0), sizes


def _row_units(rows: Any) -> Floats:
    """Bring each row's smallest coefficient to 1, so that a solver can overlook none."""
    units = np.ones(rows.shape[0])
    filled = np.diff(rows.indptr) > 0
    if filled.any():
        weights, starts = np.abs(rows.data), rows.indptr[:-1][filled]
        least, most = np.minimum.reduceat(weights, starts), np.maximum.reduceat(weights, starts)
        units[filled] = _power_of_two(np.maximum(least, most / _WIDEST_SPREAD))
    return units


def _power_of_two(sizes: Any) -> Any:
    return np.exp2(np.round(np.log2(sizes)))
