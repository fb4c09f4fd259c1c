"""Give the entries of `lifted` columns, in a block that is read as if it were not transformed."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from pyomo_spca.core.common.arrays import Ints
from pyomo_spca.reader.builder import ModelBuilder
from pyomo_spca.transformations.base import formulation_of
from pyomo_spca.transformations.lifting import entry_bounds


def uses_lifted(builder: ModelBuilder, block: Any) -> bool:
    """Say whether a row, the objective, a bound or a fixing restricts an entry."""
    for entry, i, j in _entries(block):
        (least, most), (lower, upper) = entry_bounds(block, i == j), entry.bounds
        is_tight = (lower is not None and lower > least) or (upper is not None and upper < most)
        if is_tight or entry.fixed or id(entry) in builder.column_by_id:
            return True
    return False


def lifted_columns(builder: ModelBuilder, block: Any, selected: Ints) -> Ints:
    """Return the matrix of columns. The user's bounds become rows, so that they can be priced."""
    columns = np.empty((len(selected),) * 2, np.int64)
    for entry, i, j in _entries(block):
        columns[i, j] = columns[j, i] = column = builder.columns([entry])[0]
        least, most = entry_bounds(block, i == j)
        lower, upper = builder.lower[column], builder.upper[column]
        builder.lower[column], builder.upper[column] = least, most
        if lower <= least and i == j and 0 < upper < most:
            builder.add_row(entry, [column, int(selected[i])], [1.0, -upper], -math.inf, 0)
        elif lower > least or upper < most:
            ends = lower if lower >= least else -math.inf, upper if upper <= most else math.inf
            builder.add_row(entry, [column], [1.0], *ends)
    return columns


def _entries(block: Any) -> Any:
    places = (ends.tolist() for ends in np.triu_indices(block.matrix.size))
    return zip(formulation_of(block).entry.values(), *places, strict=True)
