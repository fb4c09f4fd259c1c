"""The solver spca.relax_round: a bound from a relaxation, and a point from rounding it."""

from __future__ import annotations

from functools import partial
from typing import Any

from pyomo.common.config import ConfigValue, In, NonNegativeInt
from pyomo.contrib.solver.common.util import IncompatibleModelError

from pyomo_spca.core.certificate import Clock
from pyomo_spca.solvers.base import Outcome, SPCASolver, register
from pyomo_spca.solvers.masters import choose_master
from pyomo_spca.solvers.masters.relaxation import choose_relaxation_solver
from pyomo_spca.solvers.reading import read_model
from pyomo_spca.solvers.relaxation import Relaxation
from pyomo_spca.solvers.rounding import find_any_point
from pyomo_spca.solvers.session import Session
from pyomo_spca.transformations.socp import STRENGTHS


@register("spca.relax_round", "Relax and round for linear models with sparse PCA blocks")
class RelaxRoundSolver(SPCASolver):
    """Gives a feasible point and a valid bound, with no branching behind the bound."""

    CONFIG = SPCASolver.CONFIG()
    # An open gap is this solver's ordinary result.
    CONFIG.get("raise_exception_on_nonoptimal_result").set_default_value(False)
    CONFIG.get("raise_exception_on_nonoptimal_result").reset()
    CONFIG.declare("strength", ConfigValue(None, In(STRENGTHS), "Which cone relaxation to solve"))
    CONFIG.declare(
        "relaxation_solver",
        ConfigValue(description="A Pyomo solver for the cone relaxation, by name or as an object"),
    )
    CONFIG.declare(
        "eigenvector_cuts",
        ConfigValue(None, NonNegativeInt, "How often to add a cut v'Xv >= 0 and solve again"),
    )
    CONFIG.declare("mip_solver", ConfigValue("highs", description="Rounds under the host's rows"))

    def _solve(self, model: Any, config: Any, clock: Clock) -> Outcome:
        new_master = partial(choose_master, config.mip_solver, {}, config.threads)
        new_master()  # Refuses a bad mip_solver now, although rounding may never need it.
        solver = choose_relaxation_solver(config.relaxation_solver, config.solver_options.value())
        reading = read_model(model)
        for block in reading.transformed:
            raise IncompatibleModelError(
                f"{block.name} is transformed, and spca.relax_round makes its own relaxation. "
                "Undo the transformation, or solve the model with spca.conic or spca.oa."
            )
        reading.require_linear()
        session = Session(reading, config, clock)
        progress, host = session.progress, session.host
        relaxation = Relaxation(progress, host, config, solver, new_master)
        with session.running(f"spca.relax_round: {relaxation.name}"):
            if not progress.is_settled:
                relaxation.run()
            if progress.point is None and not progress.finished:
                find_any_point(progress, host, new_master())
        outcome = session.outcome()
        outcome.info["relaxation"] = relaxation.name
        if relaxation.value is not None and reading.has_objective:
            outcome.info["relaxed_objective"] = reading.user_objective(relaxation.value)
        return outcome
