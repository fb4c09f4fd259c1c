"""From fractional selections to a feasible point."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from pyomo_spca.core.common.arrays import Floats
from pyomo_spca.core.host.completion import Host
from pyomo_spca.core.host.conditioning import Conditioned

SOURCE = "rounding"


def round_selections(host: Host, fractions: Floats) -> None:
    """Offer the largest selections, and those nearest to them that the host's rows allow."""
    progress, model = host.progress, host.model
    is_selection = model.is_selection
    # Fixed selections outrank the rest.
    scores = np.where(is_selection, fractions + 2 * (model.lower + model.upper.clip(max=1)), 0)
    largest = []
    for block in model.blocks:
        order = np.argsort(-scores[block.selected], kind="stable")[: block.k]
        largest.append(np.sort(order[model.upper[block.selected[order]] > 0]))
    if all(map(len, largest)):
        progress.offer(host.complete(largest).point, SOURCE)
    if host.is_plain:
        return
    # The first objective fills the support. The second, the distance, suits features with prices.
    for threshold in (0.0, 0.5):
        if progress.finished:
            return
        master = host.new_master()
        closeness = np.where(is_selection, fractions - threshold, 0.0)
        nearest = replace(model, objective=closeness, offset=0.0)
        master.load(Conditioned(nearest, progress.tolerance, None).model)
        for point in master.solve(progress.clock.remaining, rel_gap=1e-3).points[:3]:
            progress.offer(host.complete(host.supports(point)).point, SOURCE)
