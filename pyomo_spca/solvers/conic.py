"""The solver spca.conic: continuous models with linear rows and cones, on Clarabel."""

from __future__ import annotations

from typing import Any

from pyomo_spca.core.common.options import Settings
from pyomo_spca.solvers.base import Outcome, SPCASolver, register


@register("spca.conic", "Clarabel for continuous models with second-order and PSD cones")
class ConicSolver(SPCASolver):
    """Solves a relaxation. Its bound comes from multipliers made feasible."""

    def _solve(self, model: Any, config: Any, settings: Settings) -> Outcome:
        # Imported here, so that importing the package loads neither SciPy nor numba.
        from pyomo_spca.solvers.continuous import solve_continuous

        return solve_continuous(model, config, settings)
