"""Solve a model of untransformed blocks when `cuts` includes "search"."""

from __future__ import annotations

from pyomo_spca.core.host import Host
from pyomo_spca.core.progress import Progress
from pyomo_spca.solvers.loop import OuterApproximation


def solve_with_search(
    progress: Progress, host: Host, loop: OuterApproximation, threads: int | None
) -> None:
    """Update `progress` until it is finished, or until no more can be done."""
    # Imported here, so that importing the package does not load numba.
    from pyomo_spca.core.embedded.schedule import Schedule

    if any(reach.sides for reach in host.reaches):
        Schedule(progress, host, threads or 1).run(loop.run)
    loop.run()
