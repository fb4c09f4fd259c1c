"""The exact nonconvex form of a block, for global solvers.

With x = `loading` and z = `selected`:

    Σ x_i² = 1,  -z_i <= x_i <= z_i,  1 <= Σ z_i <= k,  variance = x'Σx.

A global solver relaxes each product alone, which says next to nothing about the variance. So rows
that follow from these are added. They hold for every k and whatever else the model says.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import pyomo.environ as pyo

from pyomo_spca.block import SparsePCABlockData
from pyomo_spca.core.common.arrays import Floats
from pyomo_spca.core.common.tolerances import SUM_ERROR
from pyomo_spca.transformations.base import Formulation


class MiqcpTransformation(Formulation):
    """Write sparse PCA blocks in exact nonconvex quadratic form.

    Adds the rows `block.miqcp`.
    """

    NAME = "spca.miqcp"
    BYTES_PER_PAIR = 1000
    DEFINES_LOADINGS = True

    def build(self, block: SparsePCABlockData, rows: Any, options: dict[str, Any]) -> None:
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
        rows.square_limit = pyo.Constraint(block.features, rule={i: x[i] ** 2 <= z[i] for i in x})
        rows.implied = pyo.ConstraintList()
        for sign in (1, -1):
            for weights, constant in _variance_limits(sign * sigma, block.max_selected):
                limit = sum(w * choice for w, choice in zip(weights, z.values(), strict=True))
                rows.implied.add(sign * block.variance <= limit + constant)


def _variance_limits(sigma: Floats, k: int) -> list[tuple[list[float], float]]:
    """Return pairs w, c with λmax(Σ on S) <= w(S) + c for each support S, of any size."""
    size, eigenvalues, diagonal = len(sigma), np.linalg.eigvalsh(sigma), sigma.diagonal()
    margin = SUM_ERROR * float(np.abs(eigenvalues).max())
    # Gershgorin's bound for each size of support, and a line above it that is low at k.
    links = -np.sort(-np.abs(sigma - np.diag(diagonal)), axis=1)
    discs = (diagonal[:, None] + links.cumsum(axis=1) - links).max(axis=0).clip(max=eigenvalues[-1])
    slope = (discs[min(k, size - 1)] - discs[max(min(k, size) - 2, 0)]) / 2
    intercept = (discs - slope * np.arange(1, size + 1)).max()
    # The other eigenvalues of a support are at least λmin(Σ), and all sum to its trace.
    return [
        ([float(slope)] * size, float(intercept) + margin),
        ((diagonal - eigenvalues[0]).tolist(), float(eigenvalues[0]) + size * margin),
    ]
