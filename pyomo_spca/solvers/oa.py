"""The solver spca.oa: exact, for linear mixed-integer models that hold sparse PCA blocks."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from pyomo.common.config import ConfigValue

from pyomo_spca.core.certificate import Clock, OutOfTimeError
from pyomo_spca.core.host import Host
from pyomo_spca.core.progress import Progress
from pyomo_spca.solvers.base import Outcome, SPCASolver, register, write_line
from pyomo_spca.solvers.log import ProgressTable
from pyomo_spca.solvers.loop import OuterApproximation
from pyomo_spca.solvers.masters import choose_master
from pyomo_spca.solvers.reading import Reading, nonlinear_error, read_model
from pyomo_spca.solvers.search_driver import solve_with_search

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
        master = choose_master(config.mip_solver, config)
        reading = read_model(model, allow_nonlinear=True)
        cones = _read_cones(reading)
        progress, host, is_unbounded = _start(reading, config, clock)
        loop = OuterApproximation(progress, host, master, config.cuts, cones)
        table = None
        if config.tee:
            write_line(
                config, f"spca.oa on {master.name}, cuts: {', '.join(config.cuts) or 'none'}"
            )
            table = ProgressTable(progress, reading.user_objective, partial(write_line, config))
            progress.report = table.report
        try:
            if cones is None:
                _offer_current_supports(reading, progress, host)
            if progress.finished:
                pass
            elif "search" in config.cuts and cones is None and reading.blocks:
                solve_with_search(progress, host, loop, config.threads or None)
            else:
                loop.run()
        except OutOfTimeError:
            pass
        except KeyboardInterrupt:
            clock.interrupted = True
        if table is not None:
            table.close()
        outcome = _unbounded(reading, progress) if is_unbounded else _outcome(reading, progress)
        outcome.info.update(_statistics(reading, progress), rounds=loop.rounds, master=master.name)
        outcome.times.update(progress.seconds)
        if cones is not None and outcome.values is not None:
            cones.finish(progress.point, outcome.values, outcome.info)
        return outcome


def _read_cones(reading: Reading) -> Any:
    for constraint, _ in reading.nonlinear:
        raise nonlinear_error(constraint)
    return None


def _start(reading: Reading, config: Any, clock: Clock) -> tuple[Progress, Host, bool]:
    """Return a fresh solve, and whether the model is unbounded if it is feasible at all.

    In that case the solve has no objective: all that is left is to find a point.
    """
    tolerance = reading.tolerance(config.rel_gap, config.abs_gap)
    model = reading.model
    progress, host = Progress(model, tolerance, clock), Host(model, clock, tolerance)
    if progress.bound < math.inf:
        return progress, host, False
    # The blocks' columns are bounded, so a ray of the relaxation is a ray of the model.
    relaxation = host.relax(model.lower, model.upper)
    if relaxation.status == "stopped" and not clock.expired:
        raise RuntimeError("HiGHS failed on the model's linear relaxation: check its coefficients")
    if relaxation.status != "unbounded":
        progress.prove(relaxation.value + tolerance.abs_gap / 2, "linear relaxation")
        return progress, host, False
    model = replace(model, objective=np.zeros(len(model.objective)), offset=0.0)
    return Progress(model, tolerance, clock), Host(model, clock, tolerance), True


def _offer_current_supports(reading: Reading, progress: Progress, host: Host) -> None:
    """Start from the values that `selected` has, such as the last solve's, if they still fit."""
    supports = host.supports(reading.current_point())
    if supports and all(map(len, supports)) and not progress.finished:
        progress.offer(host.complete(supports).point, "warm start")


def _outcome(reading: Reading, progress: Progress) -> Outcome:
    outcome = Outcome(progress.status)
    if reading.has_objective:
        outcome.bound = reading.user_objective(progress.bound)
    if progress.point is not None:
        outcome.values = reading.values(progress.point)
        if reading.has_objective:
            outcome.value = reading.user_objective(progress.value)
    return outcome


def _unbounded(reading: Reading, feasibility: Progress) -> Outcome:
    status = feasibility.status
    bound = reading.user_objective(-math.inf if status == "infeasible" else math.inf)
    feasibility.history.clear()
    return Outcome("unbounded" if status == "optimal" else status, bound=bound)


def _statistics(reading: Reading, progress: Progress) -> dict[str, Any]:
    to_user = reading.user_objective
    return {
        "nodes": progress.nodes.total(),
        "cuts": progress.cuts.total(),
        "nodes_by_part": dict(progress.nodes),
        "cuts_by_kind": dict(progress.cuts),
        "found_by": progress.found_by,
        "proved_by": progress.proved_by,
        "history": tuple((at, to_user(low), to_user(high)) for at, low, high in progress.history),
    }
