"""The solver spca.conic: continuous models with linear rows and cones, on Clarabel."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import numpy as np
from pyomo.contrib.solver.common.util import IncompatibleModelError

from pyomo_spca.core.certificate import Clock, derive_status
from pyomo_spca.solvers.base import Outcome, SPCASolver, register
from pyomo_spca.solvers.reading import Reading, read_model


@register("spca.conic", "Clarabel for continuous models with second-order and PSD cones")
class ConicSolver(SPCASolver):
    """Solves a relaxation. Its bound comes from multipliers made feasible."""

    def _solve(self, model: Any, config: Any, clock: Clock) -> Outcome:
        # Imported here, so that importing the package does not load SciPy.
        from pyomo_spca.core.conic.interior import solve_conic
        from pyomo_spca.solvers.cone_reading import read_cones

        reading = read_model(model)
        _require_continuous(reading)
        cones, linear = read_cones(reading), reading.model
        ours = {"verbose": bool(config.tee), "max_threads": config.threads or 1}
        options = {**ours, **config.solver_options.value()}
        solution = solve_conic(linear, cones, clock, options)
        if solution.has_ray:
            aimless = replace(linear, objective=np.zeros(len(linear.objective)))
            solution = solve_conic(aimless, cones, clock, options)
            if solution.point is not None:
                return Outcome("unbounded", bound=reading.user_objective(math.inf))
            solution = replace(solution, bound=math.copysign(math.inf, solution.bound))

        point, value = solution.point, -math.inf
        if point is not None:
            # A point that is feasible only to a tolerance can lie above the bound.
            value = min(float(linear.objective @ point) + linear.offset, solution.bound)
        status = derive_status(
            value, solution.bound, reading.tolerance(config.rel_gap, config.abs_gap), clock
        )
        outcome = reading.outcome(status, point, value, solution.bound)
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
