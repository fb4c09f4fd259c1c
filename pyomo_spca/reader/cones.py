"""Recognise the cones among a model's nonlinear rows."""

from __future__ import annotations

import math
from collections import defaultdict
from typing import Any

import numpy as np
import scipy.sparse as sp
from pyomo.contrib.solver.common.util import IncompatibleModelError
from pyomo.core.base.var import VarData

from pyomo_spca.core.conic.cones import Cones
from pyomo_spca.reader.reading import Reading
from pyomo_spca.transformations.psd_cone import PSDCone

#: An affine function, as coefficients by column. Its constant is under `_CONSTANT`.
_Affine = dict[int, float]
_CONSTANT = -1


def read_cones(reading: Reading) -> Cones:
    """Return the nonlinear rows as cones in the columns of `reading.model`, or refuse one."""
    second_order: list[list[_Affine]] = []
    semidefinite: list[_Affine] = []
    orders = []
    for constraint, terms in reading.nonlinear:
        if isinstance(constraint, PSDCone):
            orders.append(len(constraint.current_entries()))
            for i, row in enumerate(constraint.current_entries()):
                weights = [math.sqrt(2)] * i + [1.0]
                semidefinite += (
                    _scaled(reading, *pair) for pair in zip(weights, row, strict=False)
                )
        elif cone := _second_order_cone(reading, constraint, terms):
            second_order.append(cone)
        else:
            raise IncompatibleModelError(
                f"{constraint.name} is neither linear nor a cone. A cone is a convex quadratic "
                "row, or a sum of squares that is at most t**2 or u*v, with t, u and v bounded "
                "below by 0. Other rows need a global solver such as SCIP or Gurobi."
            )
    rows = [row for cone in second_order for row in cone] + semidefinite
    constant = np.array([row.pop(_CONSTANT, 0.0) for row in rows])
    matrix = sp.csr_array(
        (
            np.array([weight for row in rows for weight in row.values()], float),
            np.array([column for row in rows for column in row], np.int64),
            np.cumsum([0, *map(len, rows)]),
        ),
        shape=(len(rows), len(reading.variables)),
    )
    return Cones(matrix, constant, np.array([*map(len, second_order)], np.int64), tuple(orders))


def _scaled(reading: Reading, weight: float, variable: Any) -> _Affine:
    if not isinstance(variable, VarData):
        raise IncompatibleModelError(
            f"a transformation has put {variable} into a semidefinite cone"
        )
    if variable.fixed:
        return {_CONSTANT: weight * variable.value}
    column = reading.column(variable)
    return {column: weight * reading.units.columns[column]}


def _second_order_cone(reading: Reading, constraint: Any, terms: Any) -> list[_Affine] | None:
    """Write a row as ‖y‖² <= uv, and return the cone (u + v, u - v, 2y)."""
    lower, _, upper = constraint.to_bounded_expression(evaluate_bounds=True)
    if terms.nonlinear_expr is not None or (lower is None) == (upper is None):
        return None
    sign, limit = (1, upper) if lower is None else (-1, lower)
    units = reading.units.columns
    # The row is: the sum of the products <= room.
    room: _Affine = {_CONSTANT: sign * (limit - terms.constant)}
    for weight, variable in zip(terms.linear_coefs, terms.linear_vars, strict=True):
        room |= _scaled(reading, -sign * weight, variable)
    products: defaultdict[tuple[int, int], float] = defaultdict(float)
    for weight, pair in zip(terms.quadratic_coefs, terms.quadratic_vars, strict=True):
        i, j = sorted(map(reading.column, pair))
        products[i, j] += sign * weight * units[i] * units[j]
    if not all(map(math.isfinite, [*products.values(), *room.values()])):
        raise ValueError(f"{constraint.name} has a coefficient that is NaN or infinite")

    squared = {i for (i, j), weight in products.items() if i == j and weight > 0}
    others = [pair for pair, weight in products.items() if weight and squared.isdisjoint(pair)]
    roots = _square_roots({p: w for p, w in products.items() if w and p not in others})
    if roots is None or len(others) > 1:
        return None
    if not others:
        u, v = room, {_CONSTANT: 1.0}
    else:
        (i, j), spare = others[0], room.pop(_CONSTANT)
        if products[i, j] > 0 or spare > 0 or room or reading.model.lower[[i, j]].min() < 0:
            return None
        u, v = {i: -products[i, j]}, {j: 1.0}
        roots += [{_CONSTANT: math.sqrt(-spare)}] if spare else []
    # Sides of one size keep the cone well conditioned.
    size = max(map(abs, u.values())) or 1.0
    sides = [{c: u.get(c, 0.0) / size + s * v.get(c, 0.0) for c in (*u, *v)} for s in (1, -1)]
    return sides + [{c: 2 * w / math.sqrt(size) for c, w in root.items()} for root in roots]


def _square_roots(products: dict[tuple[int, int], float]) -> list[_Affine] | None:
    """Return linear functions whose squares sum to a quadratic form, if it is convex."""
    if all(i == j for i, j in products):
        return [{i: math.sqrt(weight)} for (i, _), weight in products.items()]
    columns, pairs = np.unique(list(products), return_inverse=True)
    form = np.zeros((len(columns), len(columns)))
    form[tuple(pairs.reshape(-1, 2).T)] = list(products.values())
    if form.diagonal().min() <= 0:
        return None
    # A unit diagonal, so that a column in large units cannot hide another's concavity.
    sizes = np.sqrt(form.diagonal())
    values, vectors = np.linalg.eigh((form + form.T) / (2 * np.outer(sizes, sizes)))
    if values[0] < -1e-12 * values[-1]:
        return None
    roots = (vectors[:, values > 0] * np.sqrt(values[values > 0])).T * sizes
    return [dict(zip(columns.tolist(), root.tolist(), strict=True)) for root in roots]
