"""Choose units in which a linear model suits the absolute tolerances of a MIP solver.

Solvers resolve about 1e-6. Quantities are brought to a size near `TYPICAL_SIZE`, so that
this is the fraction of them that counts as rounding. Every unit is a power of two, which
changes no digit.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pyomo_spca.core.common.arrays import Bools, Floats
from pyomo_spca.core.host.model import LinearModel
from pyomo_spca.core.matrix import Matrix

TYPICAL_SIZE = 1024.0
#: The most by which a unit lets one term of a row, or of the objective, dwarf the others.
_WIDEST_SPREAD = 2.0**20
#: How many rows away a column's size is still inferred.
_MAX_LINKS = 16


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

    Integer columns and those marked `unitless` keep their units.
    """
    columns, sizes = _column_units(model, variances, unitless | model.is_integer)
    rows = model.rows.copy()
    rows.data *= columns[rows.indices]
    model = _shrink_big_m(
        replace(model, rows=rows, lower=model.lower / columns, upper=model.upper / columns)
    )
    row_units = _normalise_rows(model.rows)

    terms = np.abs(model.objective) * sizes
    smallest_terms = terms.copy()
    for column, matrix in variances.items():
        smallest_terms[column] = abs(model.objective[column]) * _least_size(matrix, _WIDEST_SPREAD)
    used = terms > 0
    typical, smallest = 1.0, 1.0
    if used.any():
        typical = max(terms[used].min(), terms.max() / _WIDEST_SPREAD)
        smallest = np.clip(smallest_terms[used].min(), typical * 64 / _WIDEST_SPREAD, typical)
    # An optimum of zero must close although the constant has brought its own rounding.
    smallest = max(smallest, 1e-5 * abs(model.offset))
    objective_unit = float(_power_of_two(typical)) / TYPICAL_SIZE

    scaled = replace(
        model,
        row_lower=model.row_lower / row_units,
        row_upper=model.row_upper / row_units,
        objective=model.objective * columns / objective_unit,
        offset=model.offset / objective_unit,
        blocks=tuple(replace(block, unit=float(columns[block.variance])) for block in model.blocks),
    )
    return scaled, Units(columns, row_units, objective_unit, float(smallest / objective_unit))


def typical_sizes(lower: Floats, upper: Floats) -> Floats:
    """Return about how large the columns of a scaled model are, judging by their bounds."""
    ends = np.abs([lower, upper])
    sizes: Floats = np.where(np.isfinite(ends), ends, 0).max(axis=0).clip(1, TYPICAL_SIZE)
    return sizes


def _shrink_big_m(model: LinearModel) -> LinearModel:
    """Return a model with the same integer points, and no needlessly large M in any row.

    Users cannot know the bounds that we find for a variance, so their M is often huge. The
    rest of the row would then drown in a solver's tolerances.
    """
    rows, count = model.rows.copy(), len(model.row_lower)
    row, column = np.repeat(np.arange(count), np.diff(rows.indptr)), rows.indices
    # Each row with one side is read as weights @ x <= limit.
    has_lower, has_upper = model.row_lower > -np.inf, model.row_upper < np.inf
    weights = np.where(has_upper, 1.0, -1.0)[row] * rows.data
    limits = np.where(has_upper, model.row_upper, -model.row_lower)
    is_one_sided = (has_lower != has_upper) & np.isfinite(limits)
    worst = np.where(weights > 0, model.upper[column], model.lower[column])
    excess = np.bincount(row, weights * worst, count) - np.where(is_one_sided, limits, 0)
    smallest = np.full(count, np.inf)
    np.minimum.at(smallest, row, np.abs(weights))
    # If one step of an integer from its worst value makes a row hold anyway, any weight above
    # the row's greatest excess does the same.
    caps = (2 * np.maximum(excess, 0) + smallest)[row]
    is_huge = model.is_integer[column] & is_one_sided[row] & (np.abs(weights) > 8 * caps)
    shrunk = np.sign(rows.data[is_huge]) * caps[is_huge]
    shifts = np.bincount(row[is_huge], (shrunk - rows.data[is_huge]) * worst[is_huge], count)
    rows.data[is_huge] = shrunk
    lower, upper = model.row_lower + shifts, model.row_upper + shifts
    return replace(model, rows=rows, row_lower=lower, row_upper=upper)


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
    its size from that row, and passes it on. Other columns take theirs from whatever else is in
    their rows, and keep the user's units unless those are far off.
    """
    sizes = np.ones(len(model.lower))
    tied = np.zeros(len(sizes), bool)
    for column, matrix in variances.items():
        sizes[column], tied[column] = _least_size(matrix, 64), True
    entries = model.rows.tocoo()
    row, column, weight = entries.row, entries.col, np.abs(entries.data)

    def balances(among: Bools, constants: Floats | float = 0.0) -> Floats:
        """For each entry, the value of its column that balances its row's largest term."""
        largest = np.zeros(entries.shape[0]) + constants
        np.maximum.at(largest, row, weight * sizes[column] * among[column])
        balance: Floats = largest[row] / weight
        return balance

    def most(balance: Floats) -> Floats:
        largest = np.zeros(len(sizes))
        np.maximum.at(largest, column, balance)
        return largest

    def capped(size: Floats, ceiling: Floats) -> Floats:
        return np.where(ceiling > 0, np.minimum(size, ceiling), size)

    extent = np.maximum(np.abs(model.lower), np.abs(model.upper))
    while not (tied | kept).all():
        from_tied, from_kept = balances(tied), balances(kept)
        inherited = most(from_tied)
        reached = (inherited > 0) & ~tied & ~kept
        if not reached.any():
            break
        # The column's bounds and its other rows have a say, or they would drown in tolerance.
        elsewhere = most(from_kept * (from_tied == 0)) * TYPICAL_SIZE
        inherited = capped(capped(inherited, extent), elsewhere)
        sizes[reached] = np.maximum(inherited, most(from_kept) / _WIDEST_SPREAD)[reached]
        tied |= reached

    known = tied | kept
    sides = np.abs([model.row_lower, model.row_upper])
    constants = np.where(np.isfinite(sides), sides, 0).max(axis=0)
    for _ in range(0 if known.all() else _MAX_LINKS):
        balance = balances(known, constants)
        # The least, since a big M says little about a column's size.
        least = np.full(len(sizes), np.inf)
        np.minimum.at(least, column, np.where(balance > 0, balance, np.inf))
        least = capped(least, np.where((least < np.inf) | (extent < 1), extent, 0))
        reached = (least < np.inf) & ~known
        if not reached.any():
            break
        sizes[reached] = np.maximum(least, np.minimum(most(balance) / _WIDEST_SPREAD, 1))[reached]
        known |= reached
    units = np.where(tied, sizes / TYPICAL_SIZE, np.clip(1, sizes / _WIDEST_SPREAD, sizes))
    return np.where(kept, 1.0, _power_of_two(units)), sizes


def _normalise_rows(rows: Any) -> Floats:
    """Bring each row's smallest coefficient to 1, so that a solver can overlook none.

    The rows are changed in place, and their divisors returned.
    """
    units = np.ones(rows.shape[0])
    filled = np.diff(rows.indptr) > 0
    if filled.any():
        weights, starts = np.abs(rows.data), rows.indptr[:-1][filled]
        least, most = np.minimum.reduceat(weights, starts), np.maximum.reduceat(weights, starts)
        units[filled] = _power_of_two(np.maximum(least, most / _WIDEST_SPREAD))
    rows.data /= np.repeat(units, np.diff(rows.indptr))
    return units


def _power_of_two(sizes: Any) -> Any:
    return np.exp2(np.round(np.log2(sizes)))
