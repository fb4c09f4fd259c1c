"""The part of a large host that lies near its blocks. A node of the tree reads no more."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from pyomo_spca.core.common.arrays import Ints
from pyomo_spca.core.host.completion import Host
from pyomo_spca.core.host.duality import lagrangian_bound, reduced_costs, usable
from pyomo_spca.core.host.model import LinearModel
from pyomo_spca.core.host.presolve import implied_box
from pyomo_spca.core.host.structure import on_columns

#: The entries of the rows that are kept: for each column of a block, and at least.
_ENTRIES_PER_COLUMN, _LEAST_ENTRIES = 16, 2000


def near_model(host: Host) -> tuple[LinearModel, Ints]:
    """Return a relaxation of the model, and its columns there. The blocks' keep their places.

    Rows are kept in waves outwards from the blocks. The others go into the objective with their
    multipliers in the LP relaxation, and the columns that only they hold go to their best ends.
    """
    model, lengths = host.model, np.diff(host.model.rows.indptr)
    is_near = np.arange(len(model.lower)) <= max(
        max(b.selected.max(), b.variance) for b in model.blocks
    )
    is_kept = model.magnitudes @ ~(model.is_in_block & is_near) == 0
    budget = max(_ENTRIES_PER_COLUMN * is_near.sum(), _LEAST_ENTRIES)
    if lengths[~is_kept].sum() + (~is_near).sum() <= budget:
        return model, np.arange(len(is_near))
    while len(wave := np.flatnonzero((model.magnitudes @ is_near > 0) & ~is_kept)):
        wave = wave[np.argsort(lengths[wave], kind="stable")]
        taken = wave[lengths[wave].cumsum() <= budget]
        is_kept[taken], budget = True, budget - lengths[taken].sum()
        is_near[model.rows[taken].indices] = True
        if len(taken) < len(wave):
            break
    lower, upper = host.progress.lower, host.progress.upper
    duals = host.relax(lower, upper).duals
    y = usable(model, np.zeros(len(is_kept)) if duals is None else duals * ~is_kept)
    lower, upper = (np.where(is_near, 0.0, ends) for ends in implied_box(model, lower, upper))
    offset = lagrangian_bound(model, lower, upper, y, np.zeros(len(lower)))
    relaxed = replace(model.with_only(is_kept), objective=reduced_costs(model, model.objective, y))
    return on_columns(relaxed, np.flatnonzero(is_near), offset), np.flatnonzero(is_near)
