"""The solver spca.oa: exact, for linear mixed-integer models that hold sparse PCA blocks."""

from __future__ import annotations

from typing import Any

from pyomo.common.config import ConfigValue

from pyomo_spca.core.common.options import Settings, read_cardinality
from pyomo_spca.core.outer.choice import DEFAULT_CUTS, read_cuts
from pyomo_spca.solvers.base import Outcome, SPCASolver, register


def _read_count(count: Any) -> int:
    return read_cardinality(count, "solutions")


def _read_function(function: Any) -> Any:
    if not callable(function):
        raise TypeError(f"lazy_constraints must be a function of the model, not {function!r}")
    return function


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
        ConfigValue(
            DEFAULT_CUTS, read_cuts, "Any of 'duality', 'gershgorin', 'hull', 'search' and your own"
        ),
    )
    CONFIG.declare(
        "lazy_constraints",
        ConfigValue(
            None, _read_function, "f(model) returns the linear constraints that a candidate breaks"
        ),
    )
    CONFIG.declare(
        "solutions",
        ConfigValue(
            None,
            _read_count,
            "How many of the best distinct selections to put in extra_info.solutions",
        ),
    )

    def _solve(self, model: Any, config: Any, settings: Settings) -> Outcome:
        # Imported here, so that importing the package loads neither SciPy nor numba.
        from pyomo_spca.solvers.exact import solve_exactly

        return solve_exactly(model, config, settings)
