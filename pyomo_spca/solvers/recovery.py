"""Turn a solution of a lifted formulation into loadings, where it has any."""

from __future__ import annotations

from typing import Any

import numpy as np
from pyomo.common.collections import ComponentMap

from pyomo_spca.core.common.arrays import Floats
from pyomo_spca.core.common.tolerances import CONIC_FEASIBILITY
from pyomo_spca.core.host.feasibility import broken_rows, conic_slack
from pyomo_spca.core.host.model import LinearModel
from pyomo_spca.core.host.scaling import typical_sizes
from pyomo_spca.reader.reading import Reading
from pyomo_spca.transformations.base import formulation_of, formulation_type


def user_values(reading: Reading, point: Floats) -> tuple[ComponentMap, list[tuple[Any, bool]]]:
    """Return each variable's value, and each exact lifted block with whether it has loadings."""
    values, point, ranks = reading.checked_values(point), point.copy(), []
    for block in reading.transformed:
        formulation = formulation_type(block)
        if formulation is not None and formulation.LIFTS and formulation.is_exact(block):
            ranks.append((block, _recover(reading, point, values, block)))
    for block, columns in zip(reading.blocks, reading.model.blocks, strict=True):
        if columns.lifted.size:
            ranks.append((block, _recover(reading, point, values, block)))
        elif block.formulation is not None:
            x = np.array([values[entry] for entry in block.loading.values()])
            entries = np.outer(x, x)[np.triu_indices(len(x))] + 0.0
            values.update(zip(formulation_of(block).entry.values(), entries.tolist(), strict=True))
            ranks.append((block, True))
    return values, ranks


def _recover(reading: Reading, point: Floats, values: ComponentMap, block: Any) -> bool:
    """Take the formulation's way back if the model allows, and say whether it did."""
    formulation = formulation_type(block)
    assert formulation is not None
    for loadings, implied in formulation.recover(block, values):
        columns, changed = reading.columns(implied), point.copy()
        changed[columns] = list(implied.values()) / reading.units.columns[columns]
        if _is_as_good(reading.model, changed, point):
            point[:] = changed
            values.update(implied)
            values.update(zip(block.loading.values(), loadings.tolist(), strict=True))
            return True
    values.update((entry, None) for entry in block.loading.values())
    return False


def _is_as_good(model: LinearModel, changed: Floats, point: Floats) -> bool:
    sizes = CONIC_FEASIBILITY * np.maximum(np.abs(point), typical_sizes(model.lower, model.upper))
    return bool(
        not len(broken_rows(model, changed, conic_slack(model, point)))
        and (np.maximum(model.lower - changed, changed - model.upper) <= sizes).all()
        and abs(model.objective @ (changed - point)) <= np.abs(model.objective) @ sizes
    )
