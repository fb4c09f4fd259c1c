"""The linear model around the blocks: its LP relaxation, and the best use of given supports."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pyomo_spca.core.arrays import Floats, Ints
from pyomo_spca.core.certificate import Clock, Tolerance
from pyomo_spca.core.linear_model import LinearModel
from pyomo_spca.core.programs import Program, Solution
from pyomo_spca.core.reach import Reach

#: How far a row, or a variance, may pass its limit. Scaling has made this rounding.
FEASIBILITY = 1e-7
_INTEGRALITY = 1e-9


@dataclass(frozen=True)
class Completion:
    """The best point found with given supports, and a bound on all points that have them."""

    point: Floats | None
    value: float
    bound: float


_IMPOSSIBLE = Completion(None, -math.inf, -math.inf)


class Host:
    """Solves the linear part of a model. Each program is built when it is first needed."""

    def __init__(
        self, model: LinearModel, clock: Clock | None = None, tolerance: Tolerance | None = None
    ) -> None:
        self.model = model
        self._clock = clock or Clock()
        self._tolerance = tolerance or Tolerance(0.0, 0.0)
        self.reaches = [Reach(model, block, self._clock) for block in model.blocks]
        # Given the supports, only the other columns, and the rows that hold one, need a solver.
        self._is_free = np.ones(len(model.lower), bool)
        for block in model.blocks:
            self._is_free[block.selected] = False
        rows = model.rows[:, self._is_free]
        self._is_linked = np.diff(rows.indptr) > 0
        self._linked_rows = rows[self._is_linked]
        self._prices = model.objective[self._is_free]
        self._is_integer = model.is_integer[self._is_free]
        #: The integer columns other than the blocks' `selected`.
        self.is_other_integer = model.is_integer & self._is_free

    @property
    def is_plain(self) -> bool:
        """Whether the model only pushes one block's variance one way, up to units and fixings."""
        model = self.model
        if len(model.blocks) != 1 or model.rows.shape != (1, model.blocks[0].matrix.size + 1):
            return False
        priced = np.flatnonzero(model.objective).tolist()
        return len(self.reaches[0].sides) == 1 and priced == [model.blocks[0].variance]

    def supports(self, point: Floats) -> list[Ints]:
        """Return the support of each block at a point."""
        return [reach.support(point) for reach in self.reaches]

    def relax(self, lower: Floats, upper: Floats, objective: Floats | None = None) -> Solution:
        """Solve the LP relaxation within column bounds, with the blocks' meaning left out.

        An `objective` replaces the model's, and its offset, for this call.
        """
        self._relaxation.set_objective(self.model.objective if objective is None else objective)
        offset = self.model.offset if objective is None else 0.0
        return self._relaxation.solve(lower, upper, offset, self._clock.remaining)

    def complete(
        self,
        supports: Sequence[Ints],
        fixed: tuple[Ints, Floats] | None = None,
        cutoff: float = -math.inf,
    ) -> Completion:
        """Return the best feasible point in which each block selects exactly its support.

        `fixed` gives further columns, and the values that they must take. Where the bound
        is no more than `cutoff`, the point may be left out.
        """
        model, free = self.model, self._is_free
        point = np.zeros(len(free))
        for block, support in zip(model.blocks, supports, strict=True):
            point[block.selected[support]] = 1
        activity = model.rows @ point
        row_lower, row_upper = model.row_lower - activity, model.row_upper - activity
        breaks_row = (row_lower > FEASIBILITY) | (row_upper < -FEASIBILITY)
        breaks_bound = (point < model.lower) | (point > model.upper)
        if (breaks_row & ~self._is_linked).any() or (breaks_bound & ~free).any():
            return _IMPOSSIBLE
        lower, upper = self.column_bounds(supports, fixed)
        if (lower > upper).any():
            return _IMPOSSIBLE
        row_bounds = row_lower[self._is_linked], row_upper[self._is_linked]
        offset = float(model.objective @ point) + model.offset
        x, bound = self._optimise(lower[free], upper[free], row_bounds, offset, cutoff)
        if x is None:
            return Completion(None, -math.inf, bound)
        point[free] = x
        self.raise_idle_variances(point, upper)
        value = float(model.objective @ point) + model.offset
        return Completion(point, value, max(value, bound))

    @cached_property
    def _relaxation(self) -> Program:
        program = Program(self.model.rows, self.model.objective)
        program.set_row_bounds(self.model.row_lower, self.model.row_upper)
        return program

    @cached_property
    def _completion_lp(self) -> Program:
        return Program(self._linked_rows, self._prices)

    @cached_property
    def _completion_mip(self) -> Program:
        return Program(
            self._linked_rows,
            self._prices,
            self._is_integer,
            mip_rel_gap=self._tolerance.rel_gap / 4,
            mip_abs_gap=self._tolerance.abs_gap / 4,
            mip_feasibility_tolerance=FEASIBILITY,
            # It takes 10 ms, however small the program.
            mip_heuristic_run_feasibility_jump=False,
        )

    def column_bounds(
        self, supports: Sequence[Ints], fixed: tuple[Ints, Floats] | None
    ) -> tuple[Floats, Floats]:
        """Return the columns' bounds, given what the supports allow the variances."""
        lower, upper = self.model.lower.copy(), self.model.upper.copy()

        def confine(columns: Ints | int, least: Floats | float, most: Floats | float) -> None:
            # A miss by rounding is settled in favour of the model's own bound.
            low, high = lower[columns], upper[columns]
            misses = (least > high + FEASIBILITY) | (most < low - FEASIBILITY)
            lower[columns] = np.where(misses, math.inf, np.clip(least, low, high))
            upper[columns] = np.clip(most, low, high)

        for reach, support in zip(self.reaches, supports, strict=True):
            most = reach.limit(support, 1)
            least = min(most, -reach.limit(support, -1)) if -1 in reach.sides else most
            confine(reach.block.variance, least, most)
        if fixed is not None:
            confine(fixed[0], fixed[1], fixed[1])
        integer = self.model.is_integer
        lower[integer] = np.ceil(lower[integer] - FEASIBILITY)
        upper[integer] = np.floor(upper[integer] + FEASIBILITY)
        return lower, upper

    def _optimise(
        self,
        lower: Floats,
        upper: Floats,
        row_bounds: tuple[Floats, Floats],
        offset: float,
        cutoff: float,
    ) -> tuple[Floats | None, float]:
        """Return the best values of the free columns, if any, and a bound."""
        if not self._is_linked.any():
            idle = np.clip(0.0, lower, upper)
            x = np.where(self._prices > 0, upper, np.where(self._prices < 0, lower, idle))
            return (x, -math.inf) if np.isfinite(x).all() else (None, math.inf)
        self._completion_lp.set_row_bounds(*row_bounds)
        relaxed = self._completion_lp.solve(lower, upper, offset)
        if relaxed.x is None:
            return None, relaxed.value
        integer = self._is_integer
        rounded = np.where(integer, relaxed.x.round(), relaxed.x)
        if np.abs(relaxed.x - rounded).max() <= _INTEGRALITY:
            return rounded, relaxed.value
        if relaxed.value <= cutoff:
            return None, relaxed.value
        self._completion_mip.set_row_bounds(*row_bounds)
        found = self._completion_mip.solve(lower, upper, offset, self._clock.remaining)
        bound = min(found.value, relaxed.value)
        if found.x is None:
            return None, bound
        # Solving again with whole numbers stops a big-M row from leaking through the tolerance.
        lower, upper = (np.where(integer, found.x.round(), side) for side in (lower, upper))
        return self._completion_lp.solve(lower, upper, offset).x, bound

    def raise_idle_variances(self, point: Floats, upper: Floats) -> None:
        """Where it costs nothing, prefer the leading eigenvector of a support."""
        model = self.model
        for reach in self.reaches:
            column = reach.block.variance
            if model.objective[column] or point[column] == upper[column]:
                continue
            slopes = model.rows[:, [column]].toarray().ravel()
            held = slopes != 0
            limits = np.where(slopes > 0, model.row_upper, model.row_lower) - model.rows @ point
            room = np.min(limits[held] / slopes[held], initial=math.inf)
            room = np.floor(room) if model.is_integer[column] else room
            point[column] = min(upper[column], point[column] + max(room, 0.0))
