"""From a guess at a leaf's loadings to a point that meets its equations. It proves nothing."""

from __future__ import annotations

import warnings
from dataclasses import replace

import numpy as np
import scipy.sparse as sp
from scipy.linalg import null_space
from scipy.optimize import minimize

from pyomo_spca.core.common.arrays import Bools, Floats
from pyomo_spca.core.common.certificate import Tolerance
from pyomo_spca.core.common.clock import Clock
from pyomo_spca.core.common.tolerances import LOADING_ROUNDING
from pyomo_spca.core.host.certified import CertifiedProgram
from pyomo_spca.core.host.feasibility import broken_rows
from pyomo_spca.core.host.model import LinearModel
from pyomo_spca.core.host.scaling import TYPICAL_SIZE, typical_sizes
from pyomo_spca.core.loadings.program import LeafProgram

#: Dense quadratic programs pay up to this many columns and rows.
_MAX_DENSE = 150, 600
_MAX_STEPS = 20


def leading_guess(program: LeafProgram) -> Floats:
    """Return each sphere's best eigenvector within its rows a'x = 0, and the earlier spheres'."""
    linear = program.linear
    guess = np.clip(0.0, linear.lower, linear.upper)
    guess[program.loadings] = 0
    is_zero = (linear.row_lower == 0) & (linear.row_upper == 0)
    for columns, _, variance, matrix in program.spheres:
        is_own = linear.magnitudes @ ~np.isin(np.arange(len(guess)), columns) == 0
        pairs = program.residuals(guess)[1][2 * len(program.spheres) :]
        rows = np.vstack([linear.rows[np.flatnonzero(is_zero & is_own)].toarray(), pairs])
        basis = null_space(np.vstack([rows[:, columns], np.zeros(len(columns))]))
        if basis.size:
            vectors = basis @ np.linalg.eigh(basis.T @ matrix @ basis)[1]
            guess[columns] = x = vectors[:, 0 if linear.objective[variance] < 0 else -1]
            guess[variance] = x @ matrix @ x
    return guess


def polish(
    program: LeafProgram, guess: Floats, radius: float, tolerance: Tolerance, clock: Clock
) -> Floats | None:
    """Return a feasible point near a local optimum, with the integers of the guess rounded.

    `radius` is about how far the loadings may be from one.
    """
    linear = program.linear
    guess = np.clip(np.where(linear.is_integer, guess.round(), guess), linear.lower, linear.upper)
    box = [np.where(linear.is_integer, guess, ends) for ends in (linear.lower, linear.upper)]
    linear = replace(linear, lower=box[0], upper=box[1])

    def is_feasible(point: Floats) -> bool:
        miss = np.abs(program.residuals(point)[0]).max()
        return bool(miss <= LOADING_ROUNDING) and not len(broken_rows(linear, point))

    if (np.array(linear.rows.shape[::-1]) <= _MAX_DENSE).all():
        point = _by_quadratic_programs(program, linear, guess)
        point = np.clip(np.where(np.abs(point) < LOADING_ROUNDING, 0.0, point), *box)
        if is_feasible(point):
            return point
        if np.abs(program.residuals(point)[0]).max() <= 1e-6:
            guess, radius = point, 1e-4
    found = _by_linear_programs(program, linear, guess, radius, tolerance, clock)
    is_worse = found is None or linear.value(found) < linear.value(guess)
    return guess if is_worse and is_feasible(guess) else found


def _by_quadratic_programs(program: LeafProgram, linear: LinearModel, guess: Floats) -> Floats:
    free = np.flatnonzero(linear.lower < linear.upper)
    sizes, point = typical_sizes(linear.lower, linear.upper)[free], guess.copy()
    rows, fixed = linear.rows[:, free].toarray() * sizes, guess * (linear.lower == linear.upper)
    norms, taken = np.abs(rows).max(axis=1, initial=0.0), linear.rows @ fixed
    is_equal, costs = linear.row_lower == linear.row_upper, -linear.objective[free] * sizes
    costs /= np.abs(costs).max(initial=0.0) or 1.0

    def sides(sign: int, limits: Floats, among: Bools) -> tuple[Floats, Floats]:
        at = among & np.isfinite(limits) & (norms > 0)
        return sign * rows[at] / norms[at, None], sign * (limits - taken)[at] / norms[at]

    equal, levels = sides(1, linear.row_upper, is_equal)
    both = sides(1, linear.row_upper, ~is_equal), sides(-1, linear.row_lower, ~is_equal)
    below, limits = map(np.concatenate, zip(*both, strict=True))

    def residuals(scaled: Floats) -> tuple[Floats, Floats]:
        point[free] = scaled * sizes
        misses, gradients = program.residuals(point)
        return np.append(misses, equal @ scaled - levels), np.vstack(
            [gradients[:, free] * sizes, equal]
        )

    constraints = [
        {"type": "eq", "fun": lambda x: residuals(x)[0], "jac": lambda x: residuals(x)[1]},
        {"type": "ineq", "fun": lambda x: limits - below @ x, "jac": lambda x: -below},
    ]
    if len(levels) + len(program.residuals(guess)[0]) > len(free):
        return guess
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # SciPy remarks on each step that it clips to the bounds.
        found = minimize(
            lambda x: (costs @ x, costs),
            guess[free] / sizes,
            jac=True,
            method="SLSQP",
            bounds=np.column_stack([linear.lower[free], linear.upper[free]]) / sizes[:, None],
            constraints=constraints,
            options={"ftol": 1e-13, "maxiter": 60},
        )
    point[free] = found.x * sizes
    return point if np.isfinite(point).all() else guess


def _by_linear_programs(
    program: LeafProgram,
    linear: LinearModel,
    point: Floats,
    radius: float,
    tolerance: Tolerance,
    clock: Clock,
) -> Floats | None:
    """Take Newton steps in a shrinking box. Each leaves a miss of about its square."""
    loadings, failures = program.loadings, 0
    for _ in range(_MAX_STEPS):
        misses, gradients = program.residuals(point)
        gradients[np.abs(gradients) < LOADING_ROUNDING] = 0
        tangents, limits = TYPICAL_SIZE * gradients, TYPICAL_SIZE * (gradients @ point - misses)
        model = linear.with_rows(
            sp.csr_array(np.vstack([tangents, -tangents])), np.append(limits, -limits)
        )
        lower, upper = linear.lower.copy(), linear.upper.copy()
        lower[loadings] = np.maximum(lower[loadings], point[loadings] - radius)
        upper[loadings] = np.minimum(upper[loadings], point[loadings] + radius)
        if (found := CertifiedProgram(model, tolerance, clock).solve(lower, upper).point) is None:
            failures, radius = failures + 1, 8 * radius
            if failures > 4 or clock.expired:
                return None
            continue
        step, point = float(np.abs(found - point)[loadings].max()), found
        if np.abs(program.residuals(point)[0]).max() <= LOADING_ROUNDING:
            return point
        radius = max(min(step / 3, 30 * step * step), 1e-7)
    return None
