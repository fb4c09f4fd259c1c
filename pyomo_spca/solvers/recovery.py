"""Turn a solution of a lifted formulation into loadings, where it has any."""

from __future__ import annotations

import logging

import numpy as np

from pyomo_spca.core.common.arrays import Floats
from pyomo_spca.core.common.tolerances import CONIC_FEASIBILITY
from pyomo_spca.core.host.feasibility import broken_rows, conic_slack
from pyomo_spca.core.host.model import LinearModel
from pyomo_spca.core.host.scaling import typical_sizes
from pyomo_spca.reader.reading import Reading
from pyomo_spca.solvers.base import Outcome
from pyomo_spca.transformations.base import formulation_type

logger = logging.getLogger("pyomo_spca")


def recover_loadings(reading: Reading, point: Floats, outcome: Outcome) -> None:
    """Take each formulation's way back, and report in `rank_one` whether the model allowed all."""
    assert outcome.values is not None
    for block in reading.transformed:
        formulation = formulation_type(block)
        if formulation is None or not (formulation.LIFTS and formulation.is_exact(block)):
            continue
        for loadings, values in formulation.recover(block, outcome.values):
            columns, changed = reading.columns(values), point.copy()
            changed[columns] = list(values.values()) / reading.units.columns[columns]
            if _is_as_good(reading.model, changed, point):
                point[:] = changed
                outcome.values.update(values)
                outcome.values.update(zip(block.loading.values(), loadings.tolist(), strict=True))
                outcome.info.setdefault("rank_one", True)
                break
        else:
            outcome.values.update((entry, None) for entry in block.loading.values())
            outcome.info["rank_one"] = False
            logger.warning(
                "%s.lifted is not of rank one, so the result is a relaxation and has no "
                "loadings. For an exact one, apply spca.miqcp and constrain the loadings.",
                block.name,
            )


def _is_as_good(model: LinearModel, changed: Floats, point: Floats) -> bool:
    sizes = CONIC_FEASIBILITY * np.maximum(np.abs(point), typical_sizes(model.lower, model.upper))
    return bool(
        not len(broken_rows(model, changed, conic_slack(model, point)))
        and (np.maximum(model.lower - changed, changed - model.upper) <= sizes).all()
        and abs(model.objective @ (changed - point)) <= np.abs(model.objective) @ sizes
    )
