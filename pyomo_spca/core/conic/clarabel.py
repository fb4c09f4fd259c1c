"""Solve a continuous model with cones on Clarabel, and certify what it returns."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import clarabel
import numpy as np
import scipy.sparse as sp

from pyomo_spca.core.common.arrays import Bools, Floats
from pyomo_spca.core.common.certificate import Tolerance
from pyomo_spca.core.common.clock import Clock
from pyomo_spca.core.common.memory import require_memory
from pyomo_spca.core.common.tolerances import CONIC_FEASIBILITY
from pyomo_spca.core.conic.cones import Cones
from pyomo_spca.core.host.certified import CertifiedProgram
from pyomo_spca.core.host.duality import lagrangian_bound
from pyomo_spca.core.host.feasibility import broken_rows, conic_slack
from pyomo_spca.core.host.highs import Solution
from pyomo_spca.core.host.model import LinearModel
from pyomo_spca.core.host.presolve import implied_box
from pyomo_spca.core.host.scaling import TYPICAL_SIZE, typical_sizes

#: A semidefinite cone of n entries puts n² into the linear systems, at this many bytes each.
_BYTES_PER_PAIR = 60
_LOOSE = 10.0
#: A program with no interior, as at k = 1, can defeat the default settings.
_ATTEMPTS: tuple[dict[str, Any], ...] = (
    {},
    {"equilibrate_enable": False, "max_step_fraction": 0.9},
    {"static_regularization_constant": 1e-7, "max_step_fraction": 0.8},
)
_FINAL = ("Solved", "PrimalInfeasible", "CallbackTerminated", "MaxIterations", "MaxTime")


@dataclass(frozen=True, kw_only=True)
class ConicSolution(Solution):
    """Its point meets the rows and cones to the solver's tolerance."""

    #: The members of the cones whose rows prove the bound.
    members: sp.csr_array
    iterations: int = 0


def solve_conic(
    model: LinearModel, cones: Cones, clock: Clock, options: Mapping[str, Any] | None = None
) -> ConicSolution:
    """Solve with every column continuous. `options` are Clarabel's settings."""
    no_members = sp.csr_array((0, len(cones.constant)))
    lower, upper = implied_box(model, model.lower, model.upper)
    if (lower > upper).any():
        return ConicSolution(None, -math.inf, members=no_members)
    # Bounds that meet up to rounding fix their column.
    meet = np.isclose(lower, upper, rtol=1e-9, atol=1e-9)
    lower[meet] = upper[meet] = np.clip(
        lower[meet] / 2 + upper[meet] / 2, model.lower[meet], model.upper[meet]
    )
    boxed, is_free = replace(model, lower=lower, upper=upper), lower < upper
    point = np.where(is_free, 0.0, lower)
    if _breaks_a_constant_row(model, point, is_free):
        return ConicSolution(None, -math.inf, members=no_members)
    live, live_rows = cones.within(lower, upper)
    pairs = sum((order * (order + 1) // 2) ** 2 for order in live.orders)
    remedy = "The solver spca.relax_round has a semidefinite bound for large blocks."
    require_memory(_BYTES_PER_PAIR * pairs, "the semidefinite cone", remedy)

    # Our units suit absolute tolerances. Clarabel wants every column near 1, or it sees rays.
    sizes = typical_sizes(lower, upper) * is_free
    signs, limits, equalities = _one_sided_rows(model, sizes)
    linear = signs @ sp.vstack([model.rows, sp.eye_array(len(point))], format="csr")
    rows = sp.vstack([linear, -live.matrix], format="csc")
    limits = np.append(limits, live.constant) - rows @ point
    kinds = [clarabel.ZeroConeT(equalities), clarabel.NonnegativeConeT(signs.shape[0] - equalities)]
    kinds += map(clarabel.SecondOrderConeT, live.lengths.tolist())
    kinds += map(clarabel.PSDTriangleConeT, live.orders)
    columns = sp.diags_array(sizes, format="csc")[:, is_free]
    costs = -model.objective @ columns / TYPICAL_SIZE
    for settings in _ATTEMPTS:
        found = _run(costs, rows @ columns, limits, kinds, clock, {**settings, **(options or {})})
        is_accurate = max(found.r_prim, found.r_dual) <= CONIC_FEASIBILITY
        if str(found.status) in _FINAL or (is_accurate and str(found.status) == "AlmostSolved"):
            break

    ending = str(found.status)
    if "DualInfeasible" in ending:
        bound = _linear_bound(boxed, cones, clock)
        return ConicSolution(
            None, bound, None, bound == math.inf and not clock.expired, members=no_members
        )
    duals, in_cones = TYPICAL_SIZE * np.nan_to_num(found.z), np.zeros(len(cones.constant))
    in_cones[live_rows] = duals[signs.shape[0] :]
    members = cones.generators(in_cones)
    in_rows = (duals[: signs.shape[0]] @ signs)[: len(model.row_lower)]
    if "PrimalInfeasible" in ending:
        aimless = replace(boxed, objective=np.zeros(len(point)), offset=0.0)
        is_proven = _bound(aimless, cones, members, in_rows, clock) < 0
        return ConicSolution(None, -math.inf if is_proven else math.inf, members=members)
    point[is_free] = sizes[is_free] * found.x[: is_free.sum()]
    point = np.clip(point, model.lower, model.upper)
    # Clarabel's residual is relative to the largest limit, which may hide every other row's.
    is_feasible = not len(broken_rows(model, point, conic_slack(model, point)))
    is_feasible &= cones.violation(point) <= 10 * CONIC_FEASIBILITY
    return ConicSolution(
        point if is_feasible else None,
        _bound(boxed, cones, members, in_rows, clock),
        in_rows,
        members=members,
        iterations=found.iterations,
    )


def _breaks_a_constant_row(model: LinearModel, point: Floats, is_free: Bools) -> bool:
    """Say whether the fixed columns violate a row that holds no other. Clarabel never sees it."""
    activity, weights = model.rows @ point, abs(model.rows)
    excess = np.maximum(model.row_lower - activity, activity - model.row_upper)
    is_broken = excess > CONIC_FEASIBILITY * np.maximum(weights @ abs(point), 1)
    return bool(is_broken[weights @ is_free == 0].any())


def _one_sided_rows(model: LinearModel, column_sizes: Floats) -> tuple[sp.csr_array, Floats, int]:
    """Return S and b, for S [A; I] x <= b, and how many leading rows are equalities.

    Fixed columns have the size 0. Rows of those alone are left out.
    """
    lower, upper = np.append(model.row_lower, model.lower), np.append(model.row_upper, model.upper)
    sizes = np.append(np.sqrt(model.rows.power(2) @ column_sizes**2), column_sizes)
    is_used, is_equality = sizes > 0, lower == upper
    parts = [is_equality, ~is_equality & (upper < math.inf), ~is_equality & (lower > -math.inf)]
    equal, above, below = (np.flatnonzero(part & is_used) for part in parts)
    at = np.concatenate([equal, above, below])
    weights = np.repeat([1.0, -1.0], [len(at) - len(below), len(below)]) / sizes[at]
    # A loose limit is brought to the size of the others, so that it does not set their tolerance.
    weights /= np.maximum(np.abs(weights * np.where(weights > 0, upper[at], lower[at])) / _LOOSE, 1)
    signs = sp.csr_array((weights, at, np.arange(len(at) + 1)), (len(at), len(lower)))
    return signs, weights * np.where(weights > 0, upper[at], lower[at]), len(equal)


def _run(
    costs: Floats, rows: Any, limits: Floats, kinds: list[Any], clock: Clock, options: Any
) -> Any:
    settings = clarabel.DefaultSettings()
    defaults = {"verbose": False, "max_threads": 1, "chordal_decomposition_enable": False}
    for name, setting in {**defaults, **options}.items():
        if not hasattr(settings, name):
            raise ValueError(f"Clarabel has no setting named {name!r}")
        setattr(settings, name, setting)
    # Clarabel needs a column, even if all of ours are fixed.
    width = max(len(costs), 1)
    rows.resize((len(limits), width))
    costs = np.append(costs, np.zeros(width - len(costs)))
    no_squares = sp.csc_matrix((width, width))
    solver = clarabel.DefaultSolver(no_squares, costs, sp.csc_matrix(rows), limits, kinds, settings)
    with clock.catching_ctrl_c():
        solver.set_termination_callback(lambda _: clock.expired)
        return solver.solve()


def _bound(
    model: LinearModel, cones: Cones, members: sp.csr_array, in_rows: Floats, clock: Clock
) -> float:
    total = sp.csr_array(members.sum(axis=0)[None])
    model = model.with_rows(*cones.linear_rows(total))
    bound = lagrangian_bound(
        model, model.lower, model.upper, np.append(in_rows, 1.0), np.zeros(len(model.lower))
    )
    # A column without bounds needs a price of exactly zero, which takes the simplex method.
    return bound if bound < math.inf else _linear_bound(model, cones, clock)


def _linear_bound(model: LinearModel, cones: Cones, clock: Clock) -> float:
    model = model.with_rows(*cones.linear_rows(cones.first_members()))
    program = CertifiedProgram(model, Tolerance(CONIC_FEASIBILITY, CONIC_FEASIBILITY), clock)
    return program.solve(model.lower, model.upper, exact=False).bound
