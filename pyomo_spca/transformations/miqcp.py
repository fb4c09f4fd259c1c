"""The exact nonconvex form of a block, for global solvers.

With x = `loading` and z = `selected`:

    Σ x_i² = 1,  -z_i <= x_i <= z_i,  1 <= Σ z_i <= k,  variance = x'Σx.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import pyomo.environ as pyo

from pyomo_spca.block import SparsePCABlockData
from pyomo_spca.transformations.base import BlockTransformation


@pyo.TransformationFactory.register(
    "spca.miqcp", doc="Write sparse PCA blocks in exact nonconvex quadratic form."
)
class MiqcpTransformation(BlockTransformation):
    """Adds the rows `block.miqcp`."""

    NAME = "spca.miqcp"
    BYTES_PER_PAIR = 1000
    LIFTS = False

    def _build(self, block: SparsePCABlockData, rows: Any, options: dict[str, Any]) -> None:
        x, z = block.loading, block.selected
        rows.unit_norm = pyo.Constraint(expr=sum(entry**2 for entry in x.values()) == 1)
        rows.loading_above = pyo.Constraint(block.features, rule={i: x[i] <= z[i] for i in x})
        rows.loading_below = pyo.Constraint(
            block.features, rule={i: x[i] >= (0 if block.nonnegative else -z[i]) for i in x}
        )
        sigma, entries = block.matrix.rows(slice(None)), list(x.values())
        folded = (np.triu(sigma) + np.triu(sigma, 1)).tolist()
        terms = (
            weight * entries[i] * entries[j]
            for i, row in enumerate(folded)
            for j, weight in enumerate(row)
            if weight
        )
        rows.variance_definition = pyo.Constraint(expr=block.variance == sum(terms))
