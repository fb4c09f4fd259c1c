"""From fractional selections to a feasible point."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from pyomo_spca.core.arrays import Floats
from pyomo_spca.core.certificate import Tolerance
from pyomo_spca.core.host import Host
from pyomo_spca.core.progress import Progress
from pyomo_spca.solvers.loop import OuterApproximation
from pyomo_spca.solvers.masters import Master
from pyomo_spca.solvers.search_driver import solve_with_search

SOURCE = "rounding"


def round_selections(
    progress: Progress, host: Host, fractions: Floats, new_master: Callable[[], Master]
) -> None:
    """Offer the largest selections, and those nearest to them that the host's rows allow."""
    model = progress.model
    is_selection = model.is_integer & ~host.is_other_integer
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
        master = new_master()
        closeness = np.where(is_selection, fractions - threshold, 0.0)
        master.load(replace(model, objective=closeness, offset=0.0))
        for point in master.solve(progress.clock.remaining, rel_gap=1e-3).points[:3]:
            progress.offer(host.complete(host.supports(point)).point, SOURCE)


def find_any_point(progress: Progress, host: Host, master: Master) -> None:
    """Search until there is a feasible point, or proof that there is none.

    Rounding cannot see what a support does to the variance, so it may miss a target on it.
    """
    first = Progress(progress.model, Tolerance(0.0, 1e30), progress.clock)
    first.lower, first.upper = progress.lower.copy(), progress.upper.copy()
    first.prove(progress.bound, progress.proved_by)
    loop = OuterApproximation(first, host, master, ("duality", "gershgorin"))
    solve_with_search(first, host, loop, None)
    progress.offer(first.point, "search")
    if first.status == "infeasible":
        progress.prove(-math.inf, first.proved_by)
