"""What spca.oa does with a model."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection
from functools import partial
from typing import Any

import numpy as np

from pyomo_spca.core.common.log import logged
from pyomo_spca.core.common.options import Settings
from pyomo_spca.core.engine import Engine
from pyomo_spca.core.host.completion import Host
from pyomo_spca.core.host.highs import own_thread_pool
from pyomo_spca.core.outer.cone_separator import ConeSeparator
from pyomo_spca.core.parts import engine_by_parts
from pyomo_spca.reader.cones import read_cones
from pyomo_spca.reader.linear import Reader
from pyomo_spca.reader.logic import PrivateCopy
from pyomo_spca.reader.reading import Reading
from pyomo_spca.solvers.backends.choice import master_factory
from pyomo_spca.solvers.base import Outcome
from pyomo_spca.solvers.recovery import recover_loadings
from pyomo_spca.solvers.rounds import Refiner, Rounds
from pyomo_spca.solvers.session import Session, outcome_of
from pyomo_spca.solvers.tangents import Tangents


@own_thread_pool()
def solve_exactly(model: Any, config: Any, settings: Settings) -> Outcome:
    """Solve a model without changing it."""
    new_master = master_factory(
        config.mip_solver, config.solver_options.value(), config.threads, settings.clock
    )
    name = new_master().name
    title = f"spca.oa on {name}, cuts: {', '.join(config.cuts) or 'none'}"
    copy = PrivateCopy(model)
    reader, start = Reader(copy.model, linearises=True), partial(_start, config.cuts, settings)
    refiners: list[Refiner] = [Tangents(reader.epigraphs)] if reader.epigraphs else []
    if refiners:
        rounds = Rounds(reader, refiners, settings, new_master, start)
        with logged(rounds.progress, title, settings, reader.user_objective):
            rounds.run()
        outcome = outcome_of(rounds.progress, reader.user_objective, reader.has_objective)
        counts, found = rounds.progress.counts, rounds.progress.point
    else:
        session = Session(reader.reading(), settings, new_master)
        session.bound_by_linear_relaxation()
        with session.running(title):
            start(session)(math.inf)
        outcome, counts, found = session.outcome(), session.progress.counts, session.found
    outcome.info.update(rounds=counts["rounds"], master=name)
    if found is not None:
        reading, point = found
        outcome.values = outcome.values or reading.checked_values(point)
        recover_loadings(reading, point, outcome)
        outcome.values = copy.for_user(outcome.values)
    return outcome


def _start(cuts: Collection[str], settings: Settings, session: Session) -> Callable[[float], float]:
    reading, host = session.reading, session.host
    if reading.nonlinear:
        return Engine(host, settings, cuts, _cone_separator(reading, host)).run
    _offer_current_supports(reading, host)
    return engine_by_parts(host, settings, cuts).run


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
