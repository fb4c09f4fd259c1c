"""Solve a model of untransformed blocks when `cuts` includes "search"."""

from __future__ import annotations

import math

from pyomo_spca.core.host import Host
from pyomo_spca.core.progress import Progress
from pyomo_spca.solvers.loop import OuterApproximation


def solve_with_search(
    progress: Progress, host: Host, loop: OuterApproximation, threads: int | None
) -> None:
    """Update `progress` until it is finished, or until no more can be done."""
    # Imported here, so that importing the package does not load numba.
    from pyomo_spca.core.embedded.schedule import Schedule

    if _selections_are_impossible(progress):
        progress.prove(-math.inf, "variable bounds")
    elif any(reach.sides for reach in host.reaches):
        Schedule(progress, host, loop.run, threads or 1).run()
    loop.run()


def _selections_are_impossible(progress: Progress) -> bool:
    """Say whether some block has more than k features fixed in, or all of them fixed out."""
    lower, upper = progress.model.lower, progress.model.upper
    return any(
        lower[block.selected].sum() > block.k or not upper[block.selected].any()
        for block in progress.model.blocks
    )
