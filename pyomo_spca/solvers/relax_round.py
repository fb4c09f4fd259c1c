"""The solver spca.relax_round: a bound from a relaxation, and a point from rounding it."""

from __future__ import annotations

from typing import Any

from pyomo.common.config import ConfigValue, In, NonNegativeInt

from pyomo_spca.core.common.options import Settings
from pyomo_spca.solvers.base import Outcome, SPCASolver, register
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

    def _solve(self, model: Any, config: Any, settings: Settings) -> Outcome:
        # Imported here, so that importing the package loads neither SciPy nor numba.
        from pyomo_spca.solvers.relaxations import relax_and_round

        return relax_and_round(model, config, settings)
