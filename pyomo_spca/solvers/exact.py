"""What spca.oa does with a model."""

from __future__ import annotations

import logging
import math
from functools import partial
from typing import Any

import numpy as np
from pyomo.contrib.solver.common.util import IncompatibleModelError

from pyomo_spca.core.common.arrays import Floats
from pyomo_spca.core.common.log import logged
from pyomo_spca.core.common.options import Settings
from pyomo_spca.core.conic.lifted_host import LiftedHost
from pyomo_spca.core.engine import Engine
from pyomo_spca.core.host.completion import Host
from pyomo_spca.core.host.highs import own_thread_pool
from pyomo_spca.core.lifted import LiftedEngine
from pyomo_spca.core.outer.choice import Cuts, names_in
from pyomo_spca.core.outer.cone_separator import ConeSeparator
from pyomo_spca.core.parts import engine_by_parts
from pyomo_spca.core.ranking import Run, rank
from pyomo_spca.reader.cones import read_cones
from pyomo_spca.reader.linear import Reader
from pyomo_spca.reader.logic import PrivateCopy
from pyomo_spca.reader.reading import Reading
from pyomo_spca.solvers.backends.choice import master_factory
from pyomo_spca.solvers.base import Outcome
from pyomo_spca.solvers.lazy import LazyRows, host_variables
from pyomo_spca.solvers.pool import PooledSolution, PoolRounds
from pyomo_spca.solvers.recovery import user_values
from pyomo_spca.solvers.rounds import Refiner, Rounds
from pyomo_spca.solvers.session import Session, outcome_of
from pyomo_spca.solvers.tangents import Tangents

logger = logging.getLogger("pyomo_spca")


@own_thread_pool()
def solve_exactly(model: Any, config: Any, settings: Settings) -> Outcome:
    """Solve a model without changing it."""
    new_master = master_factory(
        config.mip_solver, config.solver_options.value(), config.threads, settings.clock
    )
    name, lazy = new_master().name, config.lazy_constraints
    title = f"spca.oa on {name}, cuts: {names_in(config.cuts)}"
    copy, start = PrivateCopy(model), partial(_start, config.cuts, settings)
    reader = Reader(copy.model, host_variables(copy.model) if lazy else (), linearises=True)
    refiners: list[Refiner] = [Tangents(reader.epigraphs)] if reader.epigraphs else []
    refiners += [LazyRows(lazy, model, copy, reader.builder)] if lazy else []
    rounds: Rounds | None = None
    if config.solutions:
        rounds = PoolRounds(config.solutions, reader, refiners, settings, new_master, start)
        title += f". The incumbent is the last of {config.solutions} solutions"
    elif refiners:
        rounds = Rounds(reader, refiners, settings, new_master, start)
    if rounds:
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
    if isinstance(rounds, PoolRounds):
        found = _report_pool(rounds, reader, copy, outcome)
    if found is not None:
        _report_point(*found, copy, outcome)
    return outcome


def _report_point(reading: Reading, point: Floats, copy: PrivateCopy, outcome: Outcome) -> None:
    values, ranks = user_values(reading, point)
    outcome.values = copy.for_user(values)
    for block, is_rank_one in ranks:
        outcome.info["rank_one"] = outcome.info.get("rank_one", True) and is_rank_one
        if not is_rank_one:
            logger.warning(
                "%s.lifted is not of rank one, so the result is a relaxation and has no "
                "loadings. For an exact one, constrain the loadings of the untransformed block.",
                block.name,
            )


def _report_pool(
    rounds: PoolRounds, reader: Reader, copy: PrivateCopy, outcome: Outcome
) -> tuple[Reading, Floats] | None:
    """Add the solutions to the outcome, make it speak of the best one, and return that."""
    pool = rounds.progress

    def to_user(value: float) -> float | None:
        return reader.user_objective(value) if reader.has_objective else None

    outcome.info["solutions"] = tuple(
        PooledSolution(to_user(member.value), copy.for_user(user_values(*member.point)[0]))
        for member in pool.members
    )
    outcome.info["bound_on_others"] = to_user(pool.outside_bound)
    outcome.bound = to_user(pool.overall_bound)
    if not pool.members:
        return None
    best = pool.members[0]
    outcome.value, outcome.info["found_by"] = to_user(best.value), best.source
    return best.point


def _start(cuts: Cuts, settings: Settings, session: Session) -> Run:
    reading, host = session.reading, session.host
    if reading.is_conic and any(len(block.loading) for block in reading.model.blocks):
        raise IncompatibleModelError(
            "the model restricts the loadings of one block, and has cones or rows on `lifted` in "
            "another. Leave all blocks untransformed, and write those rows on the loadings."
        )
    if not reading.nonlinear:
        _offer_current_supports(reading, host)
    start = partial(_start_host, cuts, settings, reading)
    if host.progress.is_pool:
        return rank(host, start, not reading.nonlinear, "hull" in cuts)
    return start(host)


def _start_host(cuts: Cuts, settings: Settings, reading: Reading, host: Host) -> Run:
    if reading.nonlinear:
        return Engine(host, settings, cuts, _cone_separator(reading, host)).run
    if isinstance(host, LiftedHost):
        return LiftedEngine(host, settings, cuts).run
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
