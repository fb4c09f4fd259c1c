"""The one test of whether a point satisfies a model's rows and bounds."""

from __future__ import annotations

import numpy as np

from pyomo_spca.core.common.arrays import Floats, Ints
from pyomo_spca.core.common.tolerances import CONIC_FEASIBILITY, FEASIBILITY, ROW_ROUNDING
from pyomo_spca.core.host.model import LinearModel
from pyomo_spca.core.host.scaling import typical_sizes


def row_tolerances(model: LinearModel, point: Floats, fraction: float = FEASIBILITY) -> Floats:
    """Return how far each row may be passed at a point.

    Integer terms are exact, and count only through their rounding. So a big M, whether it is
    switched on or off, leaves the rest of its row in force.
    """
    sizes = np.abs(point)
    continuous = model.magnitudes @ np.where(model.is_integer, 0.0, sizes)
    tolerances: Floats = fraction * continuous + 2 * ROW_ROUNDING * (model.magnitudes @ sizes)
    return tolerances


def integer_row_tolerances(model: LinearModel) -> Floats:
    """Return what rows of integers alone may be passed by, as when 1/3 is typed to nine digits."""
    weights, least = np.abs(model.rows.data), np.full(model.rows.shape[0], np.inf)
    np.minimum.at(least, model.row_of_entry, weights * model.is_integer[model.rows.indices])
    return FEASIBILITY * np.where(np.isfinite(least), least, 0.0)


def broken_rows(model: LinearModel, point: Floats, slack: Floats | float = 0.0) -> Ints:
    """Return the rows that a point passes by more than their tolerance and `slack`."""
    activity = model.rows @ point
    excess = np.maximum(model.row_lower - activity, activity - model.row_upper) - slack
    if not (excess <= 0).all():
        excess -= row_tolerances(model, point)
    if not (excess <= 0).all():
        excess -= integer_row_tolerances(model)
    return np.flatnonzero(~(excess <= 0))


def broken_columns(model: LinearModel, point: Floats) -> Ints:
    """Return the columns that lie outside their bounds, or should be whole and are not."""
    is_inside = (model.lower <= point) & (point <= model.upper)
    return np.flatnonzero(~is_inside | model.is_integer & (point != point.round()))


def conic_slack(model: LinearModel, point: Floats) -> Floats:
    """Return what an interior-point solver's answer may miss each row of a scaled model by."""
    sizes = np.maximum(np.abs(point), typical_sizes(model.lower, model.upper))
    slack: Floats = CONIC_FEASIBILITY * (model.magnitudes @ np.where(model.is_integer, 0.0, sizes))
    return slack
