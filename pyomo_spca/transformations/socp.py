"""The second-order cone relaxation of a block, which keeps only the 2x2 minors of X ⪰ 0.

With X = xx' and z = `selected`, every strength has tr X = 1, 1 <= Σ z_i <= k,
variance = <Σ, X> and X_ij² <= X_ii X_jj.

- basic: X_ii <= z_i and |X_ij| <= z_i / 2.
- standard: Σ_ij |X_ij| <= k and Σ_j X_ij² <= X_ii z_i, which implies the basic rows.
- strong: also (Σ_j |X_ij|)² <= k X_ii z_i.

It is a relaxation even with z binary.
"""

from __future__ import annotations

from typing import Any

import pyomo.environ as pyo
from pyomo.common.config import Bool, ConfigValue, In

from pyomo_spca.block import SparsePCABlockData
from pyomo_spca.transformations.base import Formulation
from pyomo_spca.transformations.lifting import Lifting

STRENGTHS = ("basic", "standard", "strong")


class SocpTransformation(Formulation):
    """Relax sparse PCA blocks to second-order cones.

    Adds `block.lifted`, and the rows `block.socp`.
    """

    NAME = "spca.socp"
    BYTES_PER_PAIR = 8000
    LIFTS = True
    CONFIG = Formulation.CONFIG()
    CONFIG.declare("strength", ConfigValue("standard", In(STRENGTHS), "Which rows to write."))
    CONFIG.declare("integer", ConfigValue(False, Bool, "Keep `selected` binary."))

    def build(self, block: SparsePCABlockData, rows: Any, options: dict[str, Any]) -> None:
        lifting = Lifting(block, rows)
        x = lifting.entries
        rows.minor = lifting.for_each_pair(lambda i, j: x[i][j] ** 2 <= x[i][i] * x[j][j])
        if options["strength"] == "basic":
            lifting.add_big_m()
        else:
            magnitudes = lifting.add_magnitudes()
            _add_row_sums(lifting, magnitudes, options["strength"] == "strong")
            _add_row_norms(lifting)
            if options["integer"]:
                # A cone met to within 1e-6 would leave entries of 1e-3 in a row with z_i = 0.
                lifting.add_big_m(magnitudes)
        if not options["integer"]:
            lifting.relax_selection()


def _add_row_sums(lifting: Lifting, magnitudes: list[list[Any]], strong: bool) -> None:
    rows, x, z, k = lifting.rows, lifting.entries, lifting.selected, lifting.block.k
    rows.row_sum = pyo.Var(lifting.block.features, bounds=(0, lifting.size), initialize=0)
    sums = list(rows.row_sum.values())
    rows.row_sum_definition = lifting.for_each_feature(lambda i: sums[i] == sum(magnitudes[i]))
    rows.total_magnitude = pyo.Constraint(expr=sum(sums) <= k)
    if strong:
        rows.row_sum_cone = lifting.for_each_feature(lambda i: sums[i] ** 2 <= k * x[i][i] * z[i])


def _add_row_norms(lifting: Lifting) -> None:
    """Add Σ_{j≠i} X_ij² <= X_ii (z_i - X_ii). Solvers see no cone with X_ii on both sides."""
    rows, x, z = lifting.rows, lifting.entries, lifting.selected
    rows.slack = pyo.Var(lifting.block.features, bounds=(0, 1), initialize=1 / lifting.size)
    slacks = list(rows.slack.values())
    rows.slack_definition = lifting.for_each_feature(lambda i: slacks[i] == z[i] - x[i][i])
    if lifting.size > 1:
        rows.row_norm_cone = lifting.for_each_feature(
            lambda i: sum(entry**2 for entry in x[i][:i] + x[i][i + 1 :]) <= x[i][i] * slacks[i]
        )
