"""A linear program whose answers are checked, and repaired where HiGHS's tolerances spoil them.

HiGHS resolves about 1e-7 of its own units, which a penalty or a big M can turn into anything. So a
point counts only if it passes `broken_rows`, and a bound or a verdict of infeasibility only if
multipliers prove it. What fails goes through iterative refinement (Gleixner, Steffy and Wolter,
2016): the program is solved again for its own errors, magnified.
"""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import numpy as np
import scipy.sparse as sp

from pyomo_spca.core.common.arrays import Bools, Floats, Ints
from pyomo_spca.core.common.certificate import Tolerance
from pyomo_spca.core.common.clock import Clock
from pyomo_spca.core.common.tolerances import EIGENVALUE_ERROR, SUM_ERROR
from pyomo_spca.core.host.duality import lagrangian_bound, proves_infeasible, reduced_costs, usable
from pyomo_spca.core.host.feasibility import broken_rows, row_tolerances
from pyomo_spca.core.host.highs import INFEASIBLE, UNKNOWN, Program, Solution
from pyomo_spca.core.host.model import LinearModel
from pyomo_spca.core.host.presolve import implied_box
from pyomo_spca.core.host.scaling import power_of_two

_REFINEMENTS = 8
_SCALING_PASSES = 4
#: A magnified cost beyond this only keeps its column at a bound, so it is cut off here.
_LARGEST_COST = 1e9
#: A value this far below the program's unit may be what rounding leaves of a bound or of zero.
_NOISE = 1e-11
#: A bound this part of the gap above its point is as good as exact.
_PART_OF_GAP = 0.05


class CertifiedProgram:
    """The linear relaxation of a model, within changing boxes."""

    def __init__(self, model: LinearModel, tolerance: Tolerance, clock: Clock) -> None:
        self.model, self._tolerance, self._clock = model, tolerance, clock
        self._program, self._refining_work = Program(model, clock), 0.0
        self._basis: Any = None

    @property
    def work(self) -> float:
        """The work done so far."""
        return self._program.work + self._refining_work

    def add_rows(self, rows: sp.csr_array, limits: Floats) -> None:
        """Add the rows Ax <= b for all later solves."""
        self.model = self.model.with_rows(rows, limits)
        self._program.add_rows(rows, np.full(len(limits), -np.inf), limits)

    def basis(self) -> Any:
        """Return the basis of the last solve."""
        self._basis = self._program.highs.getBasis()
        return self._basis

    def start_from(self, basis: Any) -> None:
        """Start the next solve from a basis, if there is one."""
        if basis is not None and basis is not self._basis:
            self._program.start_from(basis)
        self._basis = None

    def solve(
        self, lower: Floats, upper: Floats, exact: bool = True, cutoff: float = -math.inf
    ) -> Solution:
        """Return a valid bound, and a point near it that is feasible if `exact`.

        The point may be left out if the bound is at most `cutoff`.
        """
        if (lower > upper).any():
            return INFEASIBLE
        found = self._program.solve(lower, upper)
        if found.point is not None and found.duals is not None:
            found = self._checked(lower, upper, found.point, found.duals, _NOISE, exact)
            if found.bound <= cutoff or self._is_tight(found):
                return found
        elif found.bound == -math.inf:
            if proves_infeasible(self.model, lower, upper, self._program.dual_ray()):
                return INFEASIBLE
            found = UNKNOWN
        elif found.has_ray and self._is_ray(lower, upper, self._program.primal_ray()):
            return found
        return self._refine(lower, upper, replace(found, has_ray=False))

    def _is_tight(self, found: Solution) -> bool:
        if found.point is None:
            return False
        value = self.model.value(found.point)
        rounding = SUM_ERROR * float(np.abs(self.model.objective) @ np.abs(found.point))
        return found.bound - value <= _PART_OF_GAP * self._tolerance.allowance(value) + rounding

    def _checked(
        self,
        lower: Floats,
        upper: Floats,
        point: Floats,
        duals: Floats,
        noise: Floats | float,
        exact: bool,
    ) -> Solution:
        model = self.model
        bound = lagrangian_bound(model, lower, upper, duals, point)
        if bound == math.inf:
            bound = lagrangian_bound(model, *implied_box(model, lower, upper), duals, point)
        if exact and len(broken_rows(model, point)):
            for end in (np.clip(0.0, lower, upper), lower, upper):
                point = np.where(np.abs(point - end) <= noise, end, point)
            if len(broken_rows(model, point)):
                return Solution(None, bound, duals)
        return Solution(point, bound, duals)

    def _is_ray(self, lower: Floats, upper: Floats, ray: Floats) -> bool:
        model = self.model
        ray = np.where(np.isinf(np.where(ray > 0, upper, lower)), ray, 0.0)
        change, noise = model.rows @ ray, EIGENVALUE_ERROR * (model.magnitudes @ np.abs(ray))
        is_blocked = np.isfinite(np.where(change > 0, model.row_upper, model.row_lower))
        return bool(model.objective @ ray > 0 and not (is_blocked & (np.abs(change) > noise)).any())

    def _refine(self, lower: Floats, upper: Floats, best: Solution) -> Solution:
        """Solve for a correction to the point and the multipliers, until they pass."""
        model, box = self.model, implied_box(self.model, lower, upper)
        if (box[0] > box[1]).any():
            return INFEASIBLE
        lower, upper = (
            np.where(model.is_integer, *ends) for ends in zip(box, (lower, upper), strict=True)
        )
        point, duals = np.clip(0.0, lower, upper), np.zeros(len(model.row_lower))
        correction, widened = _Correction(model, lower < upper, self._clock), 0.0
        for _ in range(_REFINEMENTS):
            if self._clock.expired or self._is_tight(best):
                break
            found = correction.solve(
                lower, upper, point, duals, widened * row_tolerances(model, point)
            )
            if found.point is not None and found.duals is not None:
                point, duals = found.point, found.duals
                new = self._checked(lower, upper, point, duals, _NOISE * correction.units, True)
                points = [
                    x
                    for x in (new.point, best.point)
                    if x is not None and not len(broken_rows(model, x))
                ]
                tighter = min(new, best, key=lambda solution: solution.bound)
                best = replace(tighter, point=max(points, key=model.value, default=None))
            elif found.duals is not None and proves_infeasible(model, lower, upper, found.duals):
                best = INFEASIBLE if best.point is None else best
                break
            elif found.has_ray and self._is_ray(lower, upper, correction.primal_ray()):
                best = found
                break
            elif widened:
                break
            else:
                widened = 0.5  # It may be infeasible by rounding alone.
        self._refining_work += correction.work
        return best


class _Correction:
    """The program in the free columns and the rows' activities, equilibrated and recentred.

    With a column for each activity, multipliers can be moved into the costs.
    """

    def __init__(self, model: LinearModel, is_free: Bools, clock: Clock) -> None:
        self._model, self._is_free = model, is_free
        part, count = model.rows[:, is_free].tocoo(), len(model.row_lower)
        logs, by_row, by_column = (
            np.log2(np.abs(part.data)),
            np.zeros(count),
            np.zeros(part.shape[1]),
        )
        for _ in range(_SCALING_PASSES):
            by_row = _midranges(logs + by_column[part.col], part.row, count)
            by_column = -_midranges(logs - by_row[part.row], part.col, part.shape[1])
        #: The unit of each free column, and then of each row.
        self._scales = scales = np.exp2(np.append(by_column, by_row))
        part.data = part.data * np.exp2(by_column[part.col] - by_row[part.row])
        rows, zeros = sp.hstack([part, -sp.eye_array(count)], format="csr"), np.zeros(len(scales))
        slack_form = LinearModel(
            rows, zeros[:count], zeros[:count], zeros, zeros, zeros > 0, zeros, 0.0
        )
        self._program, self._primal, self._dual = Program(slack_form, clock), 1.0, 1.0

    @property
    def work(self) -> float:
        return self._program.work

    @property
    def units(self) -> Floats:
        """What 1 stood for in each of the model's columns, in the last solve."""
        return self._spread(self._scales * self._primal)

    def primal_ray(self) -> Floats:
        return self._spread(self._scales * self._program.primal_ray())

    def solve(
        self, lower: Floats, upper: Floats, point: Floats, duals: Floats, slack: Floats
    ) -> Solution:
        """Return the corrected point and multipliers, or else the multipliers of a ray."""
        model, free, scales = self._model, self._is_free, self._scales
        activity, duals = model.rows @ point, usable(model, duals)
        below = np.append((lower - point)[free], model.row_lower - activity - slack) / scales
        above = np.append((upper - point)[free], model.row_upper - activity + slack) / scales
        costs = np.append(reduced_costs(model, model.objective, duals)[free], duals) * scales
        distance = np.abs(np.where(costs > 0, above, below))
        # A price away from its bound is an error of the point if that bound is near, and
        # otherwise one of the multipliers.
        is_near = (costs != 0) & (distance < 1e-6 * self._primal)
        error = max(below.max(initial=0), -above.min(initial=0), distance[is_near].max(initial=0))
        self._primal = float(power_of_two(error)) if error else self._primal
        error = np.abs(costs[~is_near]).max(initial=0)
        self._dual = float(power_of_two(error)) if error else self._dual
        self._program.set_objective(np.clip(costs / self._dual, -_LARGEST_COST, _LARGEST_COST))
        found = self._program.solve(below / self._primal, above / self._primal)
        row_scales = scales[free.sum() :]
        if found.point is None or found.duals is None:
            ray = self._program.dual_ray() / row_scales if found.bound == -math.inf else None
            return Solution(None, math.inf, ray, found.has_ray)
        moved = np.clip(point + self._spread(found.point * scales * self._primal), lower, upper)
        return Solution(moved, math.inf, duals + self._dual * found.duals / row_scales)

    def _spread(self, values: Floats) -> Floats:
        spread = np.zeros(len(self._is_free))
        spread[self._is_free] = values[: self._is_free.sum()]
        return spread


def _midranges(logs: Floats, group: Ints, count: int) -> Floats:
    """Return the whole number midway between each group's least and greatest entry."""
    least, most = np.full(count, np.inf), np.full(count, -np.inf)
    np.minimum.at(least, group, logs)
    np.maximum.at(most, group, logs)
    is_empty = least > most
    least[is_empty] = most[is_empty] = 0
    return np.round((least + most) / 2)
