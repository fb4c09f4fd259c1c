"""Turn a solution of the mixed-integer semidefinite form into loadings, where it has any."""

from __future__ import annotations

import logging
from typing import Any

import numpy as np

from pyomo_spca.core.arrays import Floats
from pyomo_spca.core.scaling import typical_sizes
from pyomo_spca.core.support import Component, component_with_variance, leading_eigenpair
from pyomo_spca.solvers.base import Outcome
from pyomo_spca.solvers.reading import Reading
from pyomo_spca.transformations.base import formulation_of

logger = logging.getLogger("pyomo_spca")

#: What an interior-point solution is good for, relative to the size of a row's terms.
_ACCURACY = 1e-6


def add_loadings(reading: Reading, point: Floats, outcome: Outcome) -> None:
    """Replace each X by xx' if the model allows, and report in `rank_one` whether all did."""
    assert outcome.values is not None
    for block in reading.transformed:
        rows = formulation_of(block)
        if block.formulation != "spca.misdo" or not rows.record.options["integer"]:
            continue
        loadings = _make_rank_one(reading, block, rows.semidefinite.entries, point)
        outcome.info["rank_one"] = outcome.info.get("rank_one", True) and loadings is not None
        if loadings is None:
            logger.warning(
                "%s.lifted is not of rank one, so the result is a relaxation and has no "
                "loadings. For an exact one, apply spca.miqcp and constrain the loadings.",
                block.name,
            )
        entries = [None] * block.matrix.size if loadings is None else loadings.tolist()
        outcome.values.update(zip(block.loading.values(), entries, strict=True))
    outcome.values.update(reading.values(point))


def _make_rank_one(reading: Reading, block: Any, entries: Any, point: Floats) -> Floats | None:
    """Return the loadings that the point was changed to, if any fit."""
    lifted = np.array([reading.columns(row) for row in entries])
    column, matrix = reading.column(block.variance), block.matrix
    unit = reading.units.columns[column]
    support = np.flatnonzero(point[reading.columns(block.selected.values())] > 0.5)
    if not len(support):
        return None
    # X may mix several vectors although one would do. The extremes come first, as they are exact.
    variances = np.inf, -np.inf, point[column] * unit
    components = [component_with_variance(matrix, support, variance) for variance in variances]
    weights = leading_eigenpair(point[lifted[support[:, None], support]])[1]
    components.append(Component(support, weights, weights @ matrix.submatrix(support) @ weights))
    for component in components:
        loadings, changed = component.loadings(matrix.size), point.copy()
        changed[lifted], changed[column] = np.outer(loadings, loadings), component.variance / unit
        if _is_as_good(reading, changed, point):
            point[:] = changed
            return loadings
    return None


def _is_as_good(reading: Reading, changed: Floats, point: Floats) -> bool:
    model = reading.model
    sizes = _ACCURACY * np.maximum(np.abs(point), typical_sizes(model.lower, model.upper))
    activity, slack = model.rows @ changed, abs(model.rows) @ sizes
    return bool(
        (np.maximum(model.row_lower - activity, activity - model.row_upper) <= slack).all()
        and (np.maximum(model.lower - changed, changed - model.upper) <= sizes).all()
        and abs(model.objective @ (changed - point)) <= np.abs(model.objective) @ sizes
    )
