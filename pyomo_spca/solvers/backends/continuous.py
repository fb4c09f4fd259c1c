"""Any Pyomo solver of quadratic rows, as the source of a relaxation's point."""

from __future__ import annotations

import math
from typing import Any

from pyomo_spca.core.common.arrays import Floats
from pyomo_spca.core.common.clock import Clock
from pyomo_spca.core.common.errors import MasterError
from pyomo_spca.solvers.backends.choice import find_solver, require_available
from pyomo_spca.solvers.backends.pyomo_copy import PyomoCopy


class RelaxationSolver:
    """Only the solver's point is used.

    Its objective value proves nothing. Nor do multipliers of the squared rows, which most
    features meet at a cone's apex, where those rows have no gradient.
    """

    def __init__(self, solver: Any, options: dict[str, Any], clock: Clock) -> None:
        self.name, self._interface, origins = find_solver(solver, "relaxation_solver", clock)
        require_available(self.name, self._interface, origins)
        self._options = {**self._interface.own_options(), **options}

    def solve(self, problem: PyomoCopy, clock: Clock) -> Floats | None:
        """Return the values of the problem's variables, if the solver gives any."""
        seconds = None if math.isinf(clock.remaining) else max(clock.remaining, 1e-3)
        try:
            self._interface.adopt(problem)
            points = self._interface.solve(self._options, seconds).points
        except Exception as error:
            raise MasterError(
                f"{self.name} failed on the cone relaxation: {error}\nrelaxation_solver must "
                "take quadratic rows, as ipopt does. Leave the option out to use spca.conic."
            ) from error
        return points[0] if points else None


def choose_relaxation_solver(
    solver: Any, options: dict[str, Any], clock: Clock
) -> RelaxationSolver | None:
    """Return the solver for a name or object, or None if it is our own."""
    name = getattr(solver, "name", solver)
    return (
        None
        if name in (None, "spca.conic", "clarabel")
        else RelaxationSolver(solver, options, clock)
    )
