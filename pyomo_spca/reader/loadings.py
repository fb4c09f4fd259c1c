"""Give a block's loadings columns, once a model uses any of them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from pyomo.core.expr import identify_variables
from pyomo.util.subsystems import TemporarySubsystemManager

from pyomo_spca.core.common.arrays import Ints
from pyomo_spca.core.common.tolerances import SUM_ERROR
from pyomo_spca.reader.affine import CONSTANT
from pyomo_spca.reader.builder import ModelBuilder
from pyomo_spca.reader.quadratic import read_form


def loading_columns(
    builder: ModelBuilder, block: Any, terms: Sequence[Any], selected: Ints
) -> Ints:
    """Return the columns, tied to the selections by lz <= x <= uz."""
    columns = []
    for term, choice in zip(terms, selected.tolist(), strict=True):
        column, unit = builder.own_column(term, block)
        if unit != 1:
            builder.add_row(block, [column, column := builder.new_column()], [unit, -1.0], 0, 0)
        least = builder.lower[column] = max(builder.lower[column], 0 if block.nonnegative else -1)
        most = builder.upper[column] = min(builder.upper[column], 1)
        if most > 0:
            builder.add_row(block, [column, choice], [1.0, -most], -math.inf, 0)
        if least < 0:
            builder.add_row(block, [column, choice], [1.0, -least], 0, math.inf)
        columns.append(column)
    return np.array(columns)


def read_orthogonality(
    builder: ModelBuilder, constraint: Any, body: Any, owners: dict[int, int]
) -> Ints | None:
    """Return the two rows of columns, if a row is w Σ x_i y_i = 0 on two blocks' loadings.

    `owners` gives the block of each loading, by its id.
    """
    lower, _, upper = constraint.to_bounded_expression(evaluate_bounds=True)
    variables = identify_variables(body, include_fixed=False)
    if lower is None or lower != upper or not all(id(variable) in owners for variable in variables):
        return None
    # A fixed loading is a column with equal bounds. As a number, it would hide the product.
    fixed = [x for x in identify_variables(body) if id(x) in owners and x.fixed and x.value]
    builder.columns(fixed, constraint)
    with TemporarySubsystemManager(to_unfix=fixed):
        form = read_form(builder, constraint, body, 1, lower)
    if not form or any(CONSTANT in pair for pair in form):
        return None

    def owner(column: int) -> int:
        return owners[id(builder.variables[column])]

    pairs, weights = (
        np.array([sorted(pair, key=owner) for pair in form]).T,
        np.array([*form.values()]),
    )
    sides = {(owner(i), owner(j)) for i, j in pairs.T}
    is_inner_product = (
        len(np.unique(pairs)) == pairs.size and len(sides) == 1 and len(set(*sides)) == 2
    )
    return pairs if is_inner_product and np.ptp(weights) <= SUM_ERROR * abs(weights[0]) else None
