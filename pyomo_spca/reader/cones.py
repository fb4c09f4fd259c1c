"""Recognise the cones among a model's nonlinear rows."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import scipy.sparse as sp
from pyomo.contrib.solver.common.util import IncompatibleModelError
from pyomo.core.base.var import VarData

from pyomo_spca.core.conic.cones import Cones
from pyomo_spca.reader.affine import CONSTANT, Affine, combine
from pyomo_spca.reader.quadratic import read_form, rotated_cone
from pyomo_spca.reader.reading import Reading
from pyomo_spca.transformations.psd_cone import PSDCone


def read_cones(reading: Reading) -> Cones:
    """Return the nonlinear rows as cones in the columns of `reading.model`, or refuse one."""
    second_order: list[list[Affine]] = []
    semidefinite: list[Affine] = []
    orders = []
    for constraint, body in reading.nonlinear:
        if isinstance(constraint, PSDCone):
            orders.append(len(constraint.current_entries()))
            for i, row in enumerate(constraint.current_entries()):
                weights = [math.sqrt(2)] * i + [1.0]
                semidefinite += (
                    _scaled(reading, *pair) for pair in zip(weights, row, strict=False)
                )
        elif cone := _second_order_cone(reading, constraint, body):
            second_order.append(cone)
        else:
            raise IncompatibleModelError(
                f"{constraint.name} is neither linear nor a cone. A cone is a convex quadratic "
                "row, or a sum of squares that is at most t**2 or u*v, with t, u and v bounded "
                "below by 0. Other rows need a global solver such as SCIP or Gurobi."
            )
    rows = [row for cone in second_order for row in cone] + semidefinite
    constant = np.array([row.pop(CONSTANT, 0.0) for row in rows])
    matrix = sp.csr_array(
        (
            np.array([weight for row in rows for weight in row.values()], float),
            np.array([column for row in rows for column in row], np.int64),
            np.cumsum([0, *map(len, rows)]),
        ),
        shape=(len(rows), len(reading.model.lower)),
    )
    return Cones(matrix, constant, np.array([*map(len, second_order)], np.int64), tuple(orders))


def _scaled(reading: Reading, weight: float, variable: Any) -> Affine:
    if not isinstance(variable, VarData):
        raise IncompatibleModelError(
            f"a transformation has put {variable} into a semidefinite cone"
        )
    if variable.fixed:
        return {CONSTANT: weight * variable.value}
    column = reading.column(variable)
    return {column: weight * reading.units.columns[column]}


def _second_order_cone(reading: Reading, constraint: Any, body: Any) -> list[Affine] | None:
    """Write a row as ‖y‖² <= uv, and return the cone (u + v, u - v, 2y)."""
    lower, _, upper = constraint.to_bounded_expression(evaluate_bounds=True)
    if (lower is None) == (upper is None):
        return None
    sign, limit = (1, upper) if lower is None else (-1, lower)
    if (form := read_form(reading.builder, constraint, body, sign, limit)) is None:
        return None
    units = reading.units.columns
    scaled = {
        (i, j): w * (units[i] if i >= 0 else 1.0) * (units[j] if j >= 0 else 1.0)
        for (i, j), w in form.items()
    }
    if (cone := rotated_cone(scaled, lambda column: reading.model.lower[column] >= 0)) is None:
        return None
    # Sides of one size keep the cone well conditioned.
    roots, u, v = cone
    size = max(map(abs, u.values()), default=1.0)
    sides = [combine((1 / size, u), (side, v)) for side in (1, -1)]
    return sides + [combine((2 / math.sqrt(size), root)) for root in roots]
