"""Tighten a node's column bounds by the host's linear rows."""

import math

import numpy as np

from pyomo_spca.core.common.arrays import Floats
from pyomo_spca.core.common.compiled import kernel
from pyomo_spca.core.common.tolerances import INTEGRALITY, SUM_ERROR
from pyomo_spca.core.tree.buffers import Rows

#: Continuous bounds can creep for ever, so they alone earn only this many passes.
_CONTINUOUS_PASSES = 3


@kernel
def propagate(rows: Rows, lower: Floats, upper: Floats) -> int:
    """Return the number of passes made, negated if no point of the box satisfies the rows."""
    start, columns, coefficients = rows.start, rows.column, rows.coefficient
    passes, again = 0, True
    while again:
        passes += 1
        again = False
        for row in range(len(rows.limit)):
            # The slack that the row has left when every term is at its least.
            slack, size, widest, unbounded = rows.limit[row], 0.0, 0.0, 0
            for at in range(start[row], start[row + 1]):
                a, column = coefficients[at], columns[at]
                least = a * (lower[column] if a > 0 else upper[column])
                width = abs(a) * (upper[column] - lower[column])
                widest = width if width > widest else widest
                if least == -math.inf:
                    unbounded += 1
                else:
                    slack -= least
                    size += abs(least)
            slack += SUM_ERROR * (size + abs(rows.limit[row]))
            if slack < 0 and unbounded == 0:
                return -passes
            if unbounded > 1 or (widest <= slack and unbounded == 0) or slack == math.inf:
                continue
            for at in range(start[row], start[row + 1]):
                a, column = coefficients[at], columns[at]
                # Mirrored, so that the row always limits the column from above.
                sign = 1.0 if a > 0 else -1.0
                near = lower[column] if a > 0 else -upper[column]
                far = upper[column] if a > 0 else -lower[column]
                if unbounded == 1 and near != -math.inf:
                    continue
                limit = slack / abs(a) + (0.0 if unbounded == 1 else near)
                if rows.is_integer[column]:
                    limit = np.floor(limit + INTEGRALITY)
                if limit < far:
                    again |= passes < _CONTINUOUS_PASSES or (
                        rows.is_integer[column] and far - near == 1
                    )
                    (upper if a > 0 else lower)[column] = sign * limit
    return passes
