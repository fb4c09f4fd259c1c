"""The solver spca.oa: exact, for linear mixed-integer models that hold sparse PCA blocks."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np
from pyomo.common.config import ConfigValue

from pyomo_spca.core.certificate import Clock
from pyomo_spca.core.host import Host
from pyomo_spca.core.progress import Progress
from pyomo_spca.solvers.base import Outcome, SPCASolver, register
from pyomo_spca.solvers.loop import OuterApproximation
from pyomo_spca.solvers.masters import choose_master
from pyomo_spca.solvers.rank import add_loadings
from pyomo_spca.solvers.reading import Reading, read_model
from pyomo_spca.solvers.search_driver import solve_with_search
from pyomo_spca.solvers.session import Session

if TYPE_CHECKING:
    from pyomo_spca.solvers.cone_cuts import ConeSeparator

CUT_FAMILIES = ("duality", "gershgorin", "search")


def _read_cuts(cuts: Any) -> tuple[str, ...]:
    """Take a collection of names, or text with commas as a command line gives it."""
    if isinstance(cuts, str):
        cuts = cuts.replace(",", " ").split()
    names = list(cuts) if isinstance(cuts, Iterable) else [cuts]
    for name in names:
        if name not in CUT_FAMILIES:
            raise ValueError(f"cuts may hold {', '.join(map(repr, CUT_FAMILIES))}, not {name!r}")
    return tuple(family for family in CUT_FAMILIES if family in names)


@register("spca.oa", "Outer approximation for linear models with sparse PCA blocks")
class OuterApproximationSolver(SPCASolver):
    """Solves a linear mixed-integer model with sparse PCA blocks to a proven optimum."""

    CONFIG = SPCASolver.CONFIG()
    CONFIG.declare(
        "mip_solver",
        ConfigValue("highs", description="The master: a Pyomo MIP solver, by name or as an object"),
    )
    CONFIG.declare(
        "cuts",
        ConfigValue(CUT_FAMILIES, _read_cuts, "Any of 'duality', 'gershgorin' and 'search'"),
    )

    def _solve(self, model: Any, config: Any, clock: Clock) -> Outcome:
        master = choose_master(config.mip_solver, config.solver_options.value(), config.threads)
        reading = read_model(model)
        reading.require_linear(but_for_cones=True)
        session = Session(reading, config, clock)
        progress, host = session.progress, session.host
        cones = _cone_separator(reading, host, clock) if reading.nonlinear else None
        loop = OuterApproximation(progress, host, master, config.cuts, cones)
        with session.running(f"spca.oa on {master.name}, cuts: {', '.join(config.cuts) or 'none'}"):
            if cones is None:
                _offer_current_supports(reading, progress, host)
            if "search" in config.cuts and cones is None and not progress.is_settled:
                solve_with_search(progress, host, loop, config.threads or None)
            else:
                loop.run()
        outcome = session.outcome()
        outcome.info.update(rounds=loop.rounds, master=master.name)
        if progress.point is not None and outcome.values is not None and reading.transformed:
            add_loadings(reading, progress.point, outcome)
        return outcome


def _cone_separator(reading: Reading, host: Host, clock: Clock) -> ConeSeparator:
    # Imported here, so that importing the package does not load SciPy.
    from pyomo_spca.solvers.cone_cuts import ConeSeparator
    from pyomo_spca.solvers.cone_reading import read_cones

    cones, model = read_cones(reading), reading.model
    for column in np.unique(cones.matrix.indices):
        if not np.isfinite(model.upper[column] - model.lower[column]):
            raise ValueError(f"{reading.variables[column].name} is in a cone, so it needs bounds")
    return ConeSeparator(cones, host, clock)


def _offer_current_supports(reading: Reading, progress: Progress, host: Host) -> None:
    """Start from the values that `selected` has, such as the last solve's, if they still fit."""
    supports = host.supports(reading.current_point())
    if supports and all(map(len, supports)) and not progress.finished:
        progress.offer(host.complete(supports).point, "warm start")
