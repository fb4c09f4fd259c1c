"""Choose units in which a linear model suits the absolute tolerances of a MIP solver.

Solvers resolve about 1e-6. Quantities are brought to a size near `TYPICAL_SIZE`, so that
this is the fraction of them that counts as rounding. Every unit is a power of two, which
changes no digit.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy.sparse as sp

from pyomo_spca.core.common.arrays import Bools, Floats
from pyomo_spca.core.common.tolerances import WIDEST_SPREAD
from pyomo_spca.core.host.model import LinearModel
from pyomo_spca.core.host.presolve import implied_box, shrink_big_m

TYPICAL_SIZE = 1024.0
#: How many rows away a column's size is still inferred.
_MAX_LINKS = 16
#: A variance's unit suits its smallest feature, unless that is this much below its largest.
_VARIANCE_SPREAD = 64


@dataclass(frozen=True)
class Units:
    """The user's x is `columns` * ours, and the user's objective is `objective` * ours."""

    columns: Floats
    #: Each row was divided by this.
    rows: Floats
    objective: float
    #: The natural size of each column's term in the user's objective.
    terms: Floats

    @property
    def objective_scale(self) -> float:
        """The size of the smallest term in our objective. Gaps default to a fraction of it.

        The largest term may be a penalty that is zero at the optimum.
        """
        return float(self.terms[self.terms > 0].min() if self.terms.any() else 1.0) / self.objective


def scale_model(
    model: LinearModel,
    variances: dict[int, tuple[float, float]],
    unitless: Bools,
) -> tuple[LinearModel, Units]:
    """Return `model` in good units, with its big Ms shrunk.

    `variances` gives each variance column's least and greatest natural size. Integer columns and
    those marked `unitless` keep their units.
    """
    box = model.lower, model.upper
    if not model.is_in_block.all() or np.abs(model.rows.data).max(initial=0) > 1:
        box = implied_box(model, *box, by_cost=True)
    columns, sizes = _column_units(model, box, variances, unitless | model.is_integer)
    rows = model.rows.copy()
    rows.data *= columns[rows.indices]
    model = replace(model, rows=rows, lower=model.lower / columns, upper=model.upper / columns)
    shrunk = shrink_big_m(model, box[0] / columns, box[1] / columns)
    if shrunk is not model:
        # The first bounds were blurred by the rounding of the Ms themselves.
        model = shrink_big_m(shrunk, *implied_box(shrunk, shrunk.lower, shrunk.upper, by_cost=True))
    rows, row_units = normalised_rows(model.rows)
    terms = np.abs(model.objective) * sizes
    smallest_terms = terms.copy()
    for column, (least, _) in variances.items():
        smallest_terms[column] = abs(model.objective[column]) * least
    used = terms > 0
    typical = max(terms[used].min(), terms.max() / WIDEST_SPREAD) if used.any() else 1.0
    objective_unit = float(power_of_two(typical)) / TYPICAL_SIZE
    scaled = replace(
        model,
        rows=rows,
        row_lower=model.row_lower / row_units,
        row_upper=model.row_upper / row_units,
        objective=model.objective * columns / objective_unit,
        offset=model.offset / objective_unit,
        blocks=tuple(
            replace(block, unit=block.unit * float(columns[block.variance]))
            for block in model.blocks
        ),
    )
    return scaled, Units(columns, row_units, objective_unit, smallest_terms)


def typical_sizes(lower: Floats, upper: Floats) -> Floats:
    """Return about how large the columns of a scaled model are, judging by their bounds."""
    ends = np.abs([lower, upper])
    sizes: Floats = np.where(np.isfinite(ends), ends, 0).max(axis=0).clip(1, TYPICAL_SIZE)
    return sizes


def _column_units(
    model: LinearModel,
    box: tuple[Floats, Floats],
    variances: dict[int, tuple[float, float]],
    kept: Bools,
) -> tuple[Floats, Floats]:
    """Return each column's unit and expected size.

    A continuous column that shares a row with a variance, as t does in t <= variance, takes
    its size from that row, and passes it on. Other columns take theirs from whatever else is in
    their rows, and keep the user's units unless those are far off.
    """
    sizes = np.ones(len(model.lower))
    tied = np.zeros(len(sizes), bool)
    for column, (smallest, greatest) in variances.items():
        sizes[column], tied[column] = max(smallest, greatest / _VARIANCE_SPREAD), True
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

    extent = np.maximum(np.abs(box[0]), np.abs(box[1]))
    # A column is at least as large as its box forces, or as its price may pull it.
    pulled = np.abs(np.select([model.objective > 0, model.objective < 0], box[::-1]))
    pulled = np.where(np.isfinite(pulled), pulled / WIDEST_SPREAD, 0)
    floor = np.maximum(np.abs(np.clip(0, *box)), pulled)
    while not (tied | kept).all():
        from_tied, from_kept = balances(tied), balances(kept)
        inherited = most(from_tied)
        reached = (inherited > 0) & ~tied & ~kept
        if not reached.any():
            break
        # The column's bounds and its other rows have a say, or they would drown in tolerance.
        elsewhere = most(from_kept * (from_tied == 0)) * TYPICAL_SIZE
        inherited = capped(capped(inherited, extent), elsewhere)
        sizes[reached] = np.maximum(inherited, most(from_kept) / WIDEST_SPREAD).clip(floor)[reached]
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
        sizes[reached] = np.maximum(least, np.minimum(most(balance) / WIDEST_SPREAD, 1)).clip(
            floor
        )[reached]
        known |= reached
    sizes = np.where(known, sizes, sizes.clip(floor))
    units = np.where(tied, sizes / TYPICAL_SIZE, np.clip(1, sizes / WIDEST_SPREAD, sizes))
    return np.where(kept, 1.0, power_of_two(units)), sizes


def normalised_rows(rows: sp.csr_array) -> tuple[sp.csr_array, Floats]:
    """Bring each row's smallest coefficient to 1, so that a solver can overlook none.

    Return the new rows, and their divisors.
    """
    rows = rows.copy()
    units = np.ones(rows.shape[0])
    filled = np.diff(rows.indptr) > 0
    if filled.any():
        weights, starts = np.abs(rows.data), rows.indptr[:-1][filled]
        least, most = np.minimum.reduceat(weights, starts), np.maximum.reduceat(weights, starts)
        units[filled] = power_of_two(np.maximum(least, most / WIDEST_SPREAD))
    rows.data /= np.repeat(units, np.diff(rows.indptr))
    return rows, units


def power_of_two(sizes: Any) -> Any:
    """Return the nearest units that change no digit."""
    return np.exp2(np.round(np.log2(sizes)))
