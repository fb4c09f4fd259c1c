"""Bounds that hold for any multipliers, however inaccurate the solver that gave them."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np
import scipy.sparse as sp

from pyomo_spca.core.common.arrays import Floats
from pyomo_spca.core.common.clock import Clock
from pyomo_spca.core.common.tolerances import SUM_ERROR
from pyomo_spca.core.host.highs import Program, Solution
from pyomo_spca.core.host.model import LinearModel

_PROPAGATIONS = 3


def implied_box(model: LinearModel) -> tuple[Floats, Floats]:
    """Return column bounds that the rows imply, one row at a time."""
    lower, upper = model.lower.copy(), model.upper.copy()
    entries = sp.vstack([model.rows, -model.rows]).tocoo()
    row, column, weight = entries.row, entries.col, entries.data
    limits = np.concatenate([model.row_upper, -model.row_lower])
    for _ in range(_PROPAGATIONS):
        least = weight * np.where(weight > 0, lower[column], upper[column])
        is_open = np.isinf(least)
        least[is_open] = 0
        room = limits - np.bincount(row, least, len(limits))
        others_open = np.bincount(row, is_open, len(limits))[row] > is_open
        reach = np.where(others_open, math.inf, room[row] + least) / weight
        np.minimum.at(upper, column[weight > 0], reach[weight > 0])
        np.maximum.at(lower, column[weight < 0], reach[weight < 0])
        # Bounds that meet up to rounding fix their column, and must not cross.
        meet = np.isclose(lower, upper, rtol=1e-12, atol=1e-12)
        lower[meet] = upper[meet] = np.clip(lower, model.lower, model.upper)[meet]
    return lower, upper


def lagrangian_bound(model: LinearModel, multipliers: Floats) -> float:
    """Return Σ y_i (a side of row i) + max (c - A'y)'x over the box, for any y.

    It is inf if a column without a bound is left with a price.
    """
    sides = np.where(multipliers > 0, model.row_upper, model.row_lower)
    y = np.where(np.isfinite(sides), multipliers, 0.0)
    prices = model.objective - y @ model.rows
    ends = np.where(prices > 0, model.upper, model.lower)
    terms = np.append(y[y != 0] * sides[y != 0], prices[prices != 0] * ends[prices != 0])
    return float(terms.sum() + SUM_ERROR * np.abs(terms).sum() + model.offset)


def solve_linear(model: LinearModel, clock: Clock) -> Solution:
    """Solve the linear relaxation. The value comes from its multipliers where it can."""
    program = Program(model, clock)
    solution = program.solve(model.lower, model.upper)
    bound = math.inf if solution.duals is None else lagrangian_bound(model, solution.duals)
    return replace(solution, bound=bound) if bound < math.inf else solution
