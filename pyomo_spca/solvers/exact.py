"""What spca.oa does with a model."""

from __future__ import annotations

from typing import Any

import numpy as np

from pyomo_spca.core.common.options import Settings
from pyomo_spca.core.engine import Engine
from pyomo_spca.core.host.completion import Host
from pyomo_spca.core.host.highs import own_thread_pool
from pyomo_spca.core.outer.cone_separator import ConeSeparator
from pyomo_spca.core.parts import solve_by_parts
from pyomo_spca.reader.cones import read_cones
from pyomo_spca.reader.linear import read_model
from pyomo_spca.reader.reading import Reading
from pyomo_spca.solvers.backends.choice import master_factory
from pyomo_spca.solvers.base import Outcome
from pyomo_spca.solvers.recovery import recover_loadings
from pyomo_spca.solvers.session import Session


@own_thread_pool()
def solve_exactly(model: Any, config: Any, settings: Settings) -> Outcome:
    """Solve a model without changing it."""
    new_master = master_factory(
        config.mip_solver, config.solver_options.value(), config.threads, settings.clock
    )
    name = new_master().name
    reading = read_model(model)
    reading.require_linear(but_for_cones=True)
    session = Session(reading, settings, new_master)
    session.bound_by_linear_relaxation()
    progress, host = session.progress, session.host
    cones = _cone_separator(reading, host) if reading.nonlinear else None
    with session.running(f"spca.oa on {name}, cuts: {', '.join(config.cuts) or 'none'}"):
        if cones is None:
            _offer_current_supports(reading, host)
            solve_by_parts(host, settings, config.cuts)
        else:
            Engine(host, settings, config.cuts, cones).run()
    outcome = session.outcome()
    outcome.info.update(rounds=progress.counts["rounds"], master=name)
    if progress.point is not None and outcome.values is not None:
        recover_loadings(reading, progress.point, outcome)
    return outcome


def _cone_separator(reading: Reading, host: Host) -> ConeSeparator:
    cones, model = read_cones(reading), reading.model
    for column in np.unique(cones.matrix.indices):
        if not np.isfinite(model.upper[column] - model.lower[column]):
            raise ValueError(f"{reading.variables[column].name} is in a cone, so it needs bounds")
    return ConeSeparator(cones, host)


def _offer_current_supports(reading: Reading, host: Host) -> None:
    """Start from the values that `selected` has, such as the last solve's, if they still fit."""
    supports = host.supports(reading.current_point())
    if supports and all(map(len, supports)) and not host.progress.finished:
        host.progress.offer(host.complete(supports).point, "warm start")
