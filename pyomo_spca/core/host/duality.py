"""Bounds that hold for any multipliers, however inaccurate the solver that gave them."""

from __future__ import annotations

import numpy as np

from pyomo_spca.core.common.arrays import Floats
from pyomo_spca.core.common.tolerances import CANCELLATION, EIGENVALUE_ERROR, SUM_ERROR
from pyomo_spca.core.host.feasibility import row_tolerances
from pyomo_spca.core.host.model import LinearModel


def reduced_costs(model: LinearModel, objective: Floats, multipliers: Floats) -> Floats:
    """Return c - A'y. What is only the rounding of that difference is zero."""
    weighted = model.rows.data * multipliers[model.row_of_entry]
    costs = objective - np.bincount(model.rows.indices, weighted, len(objective))
    sizes = np.abs(objective) + np.bincount(model.rows.indices, np.abs(weighted), len(objective))
    return np.where(np.abs(costs) > CANCELLATION * sizes, costs, 0.0)


def usable(model: LinearModel, multipliers: Floats) -> Floats:
    """Return the multipliers, without those on a side that their row does not have."""
    return np.where(
        np.isfinite(np.where(multipliers > 0, model.row_upper, model.row_lower)), multipliers, 0.0
    )


def lagrangian_bound(
    model: LinearModel, lower: Floats, upper: Floats, multipliers: Floats, at: Floats
) -> float:
    """Return Σ y_i (a side of row i) + max (c - A'y)'x over a box, for any y.

    It is summed as the objective at any point `at`, plus what that point leaves of each row and
    column. Near the optimum those terms are tiny, so large multipliers cancel no digits. It is
    inf if a column without a bound is left with a price.
    """
    y = usable(model, multipliers)
    costs, rows = reduced_costs(model, model.objective, y), np.flatnonzero(y)
    sides = np.where(y > 0, model.row_upper, model.row_lower)[rows]
    columns = np.flatnonzero(costs)
    ends = np.where(costs > 0, upper, lower)[columns]
    terms = np.append(
        y[rows] * (sides - (model.rows @ at)[rows]), costs[columns] * (ends - at[columns])
    )
    return model.value(at) + float(terms.sum() + SUM_ERROR * np.abs(terms).sum())


def proves_infeasible(model: LinearModel, lower: Floats, upper: Floats, ray: Floats) -> bool:
    """Say whether the sum of the rows with these weights fails, beyond rounding, all over a box."""
    y = usable(model, ray)
    costs, rows = reduced_costs(model, np.zeros(len(lower)), y), np.flatnonzero(y)
    best = np.where(costs > 0, upper, np.where(costs < 0, lower, np.clip(0.0, lower, upper)))
    if not np.isfinite(best).all():
        return False
    left = (np.where(y > 0, model.row_upper, model.row_lower) - model.rows @ best)[rows]
    rounding = row_tolerances(model, best, EIGENVALUE_ERROR)[rows] / 2
    return bool(y[rows] @ left + np.abs(y[rows]) @ rounding < 0)
