"""The best support and bound that can be had without branching."""

from __future__ import annotations

from pyomo_spca.core.certificate import ROUNDING, Clock, Tolerance
from pyomo_spca.core.plain import PlainSearch
from pyomo_spca.core.problem import Problem
from pyomo_spca.core.search.forest import Workers
from pyomo_spca.core.support import Component


def root_certificate(problem: Problem, clock: Clock) -> tuple[Component, float]:
    """Return a component from local search, and a bound on sign * variance from the root."""
    tolerance = Tolerance(1e-6, ROUNDING * problem.matrix.magnitude)
    search = PlainSearch(problem, tolerance.level, Workers())
    search.solve_without_branching(clock)
    assert search.incumbent is not None
    return search.incumbent, search.bound
