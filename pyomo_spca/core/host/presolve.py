"""Bounds that the rows imply, and big Ms no larger than those bounds need."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from pyomo_spca.core.common.arrays import Floats
from pyomo_spca.core.common.tolerances import FEASIBILITY, SUM_ERROR
from pyomo_spca.core.host.model import LinearModel

_PASSES = 4
#: An integer's coefficient is reduced if it is this many times what it needs to be.
_NEEDLESS = 8


def implied_box(
    model: LinearModel, lower: Floats, upper: Floats, by_cost: bool = False
) -> tuple[Floats, Floats]:
    """Tighten a box by one row at a time. Bounds cross if no point of it is feasible.

    With `by_cost`, a column also goes no further against its price than some row could need. That
    keeps a best point for every value of the blocks' columns, though not every feasible one.
    """
    lower, upper = lower.copy(), upper.copy()
    _, column, weight, _ = model.one_sided
    is_up, is_free = weight > 0, ~model.is_in_block
    is_free[model.hidden_uses] = False
    for _ in range(_PASSES):
        before = lower.copy(), upper.copy()
        limits = _limits(model, np.where(is_up, lower[column], upper[column]), 1)
        np.minimum.at(upper, column[is_up], limits[is_up])
        np.maximum.at(lower, column[~is_up], limits[~is_up])
        # A little more than rounding, so that a row of integers keeps its tolerance.
        lower = np.where(model.is_integer, np.ceil(lower - 2 * FEASIBILITY), lower) + 0.0
        upper = np.where(model.is_integer, np.floor(upper + 2 * FEASIBILITY), upper)
        if (lower > upper).any():
            break
        for sign in (1, -1) if by_cost and is_free.any() else ():
            # Beyond `needed`, every row that a larger sign * x helps is satisfied anyway.
            limits = sign * _limits(model, np.where(is_up, upper[column], lower[column]), -1)
            needed, helps = sign * (lower if sign > 0 else upper), sign * weight < 0
            np.maximum.at(needed, column[helps], limits[helps])
            needed = np.where(model.is_integer, np.ceil(needed), needed)
            far = upper if sign > 0 else lower
            is_cut = (
                is_free
                & (sign * model.objective <= 0)
                & np.isfinite(needed)
                & (needed < sign * far)
            )
            far[is_cut] = sign * needed[is_cut]
        if np.allclose(before, (lower, upper), rtol=1e-3, atol=0):
            break
    return lower, upper


def _limits(model: LinearModel, ends: Floats, loosen: int) -> Floats:
    """For each entry, return the value that fills its row, with the other columns at `ends`.

    Rounding is allowed for by a looser row (`loosen` = 1), or by a tighter one (-1).
    """
    row, _, weight, limit = model.one_sided
    terms = weight * ends
    is_open = np.isinf(terms)
    terms[is_open] = 0
    error = SUM_ERROR * (np.bincount(row, np.abs(terms), len(limit)) + np.abs(limit))
    slack = (limit - np.bincount(row, terms, len(limit)) + loosen * error)[row] + terms
    others_open = np.bincount(row, is_open, len(limit))[row] > is_open
    limits: Floats = np.where(others_open, loosen * np.inf, slack) / weight
    return limits


def shrink_big_m(model: LinearModel, lower: Floats, upper: Floats) -> LinearModel:
    """Return the model with no needlessly large M, and the same points within an implied box.

    The integers' bounds become those of the box, as the new rows may no longer imply them.
    """
    row, column, count = model.row_of_entry, model.rows.indices, len(model.row_lower)
    # Each row with one side is read as weights @ x <= limit.
    has_lower, has_upper = model.row_lower > -np.inf, model.row_upper < np.inf
    weights = np.where(has_upper, 1.0, -1.0)[row] * model.rows.data
    limits = np.where(has_upper, model.row_upper, -model.row_lower)
    is_one_sided = (has_lower != has_upper) & np.isfinite(limits)
    worst = np.where(weights > 0, upper[column], lower[column])
    excess = np.bincount(row, weights * worst, count) - np.where(is_one_sided, limits, 0)
    excess = np.maximum(excess, 0) + SUM_ERROR * np.bincount(row, np.abs(weights * worst), count)
    smallest = np.full(count, np.inf)
    np.minimum.at(smallest, row, np.abs(weights))
    # If one step of an integer from its worst value makes a row hold anyway, any weight above
    # the row's greatest excess does the same.
    caps = (2 * excess + smallest)[row]
    is_huge = model.is_integer[column] & is_one_sided[row] & (np.abs(weights) > _NEEDLESS * caps)
    if (lower > upper).any() or not is_huge.any():
        return model
    rows, at = model.rows.copy(), row[is_huge]
    taken = np.bincount(at, rows.data[is_huge] * worst[is_huge], count)
    rows.data[is_huge] = np.sign(rows.data[is_huge]) * caps[is_huge]
    # M is taken away first, which is exact.
    added = np.bincount(at, rows.data[is_huge] * worst[is_huge], count)
    return replace(
        model,
        rows=rows,
        row_lower=(model.row_lower - taken) + added,
        row_upper=(model.row_upper - taken) + added,
        lower=np.where(model.is_integer, lower, model.lower),
        upper=np.where(model.is_integer, upper, model.upper),
    )
