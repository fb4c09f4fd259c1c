"""What spca.conic does with a model."""

from __future__ import annotations

from typing import Any

import numpy as np
from pyomo.contrib.solver.common.util import IncompatibleModelError

from pyomo_spca.core.common.options import Settings
from pyomo_spca.core.conic.clarabel import solve_conic
from pyomo_spca.core.host.highs import own_thread_pool
from pyomo_spca.reader.cones import read_cones
from pyomo_spca.reader.linear import read_model
from pyomo_spca.reader.reading import Reading
from pyomo_spca.solvers.backends.choice import master_factory
from pyomo_spca.solvers.base import Outcome
from pyomo_spca.solvers.session import Session


@own_thread_pool()
def solve_continuous(model: Any, config: Any, settings: Settings) -> Outcome:
    """Solve a model without changing it."""
    reading = read_model(model)
    _require_continuous(reading)
    cones, session = (
        read_cones(reading),
        Session(reading, settings, master_factory("highs", {}, None, settings.clock)),
    )
    ours = {"verbose": bool(config.tee), "max_threads": settings.threads}
    options = {**ours, **config.solver_options.value()}
    solution = solve_conic(session.host.model, cones, settings.clock, options)
    if solution.has_ray:
        session.drop_objective()
        solution = solve_conic(session.host.model, cones, settings.clock, options)
    session.progress.offer(solution.point, "cones")
    session.progress.prove(solution.bound, "cones")
    outcome = session.outcome()
    outcome.info["iterations"] = solution.iterations
    return outcome


def _require_continuous(reading: Reading) -> None:
    for block in reading.blocks:
        raise IncompatibleModelError(
            f"{block.name} is not transformed. Apply spca.socp, or spca.misdo with integer=False. "
            "The solvers spca.oa and spca.relax_round take the block as it is."
        )
    model = reading.model
    for column in np.flatnonzero(model.is_integer & (model.lower < model.upper)):
        raise IncompatibleModelError(
            f"{reading.variables[column].name} is integer, and spca.conic solves continuous "
            "models. Use spca.oa, or transform with integer=False and relax the other variables."
        )
