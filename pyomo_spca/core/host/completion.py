"""The linear model around the blocks: its LP relaxation, and the best use of given supports."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from pyomo_spca.core.common.arrays import Floats, Ints
from pyomo_spca.core.common.tolerances import FEASIBILITY, INTEGRALITY
from pyomo_spca.core.host.highs import INFEASIBLE, Program, Solution
from pyomo_spca.core.host.model import LinearModel
from pyomo_spca.core.host.progress import ModelProgress
from pyomo_spca.core.host.sides import VarianceSide


class Host:
    """Solves the linear part of a model. Each program is built when it is first needed."""

    def __init__(self, progress: ModelProgress) -> None:
        self.progress, self.model = progress, progress.model
        model, self._programs = progress.model, list[Program]()
        self._sides = [
            [VarianceSide(model, block, sign, progress.clock) for sign in (1, -1)]
            for block in model.blocks
        ]
        #: The sides that the model pushes against.
        self.sides = [side for pair in self._sides for side in pair if side.is_pushed]
        #: The same, and the upper side of any other block, whose selection must be decided too.
        self.searched_sides = [
            side for up, down in self._sides for side in (up, down)
            if side.is_pushed or (side is up and not down.is_pushed)
        ]  # fmt: skip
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
        return len(self.sides) == 1 and priced == [model.blocks[0].variance]

    def supports(self, point: Floats) -> list[Ints]:
        """Return the support of each block at a point."""
        return [block.support(point) for block in self.model.blocks]

    @property
    def work(self) -> float:
        """The work that its programs have done."""
        return sum(program.work for program in self._programs)

    def relax(self, lower: Floats, upper: Floats) -> Solution:
        """Solve the LP relaxation within column bounds, with the blocks' meaning left out."""
        return self._relaxation.solve(lower, upper)

    def complete(
        self,
        supports: Sequence[Ints],
        fixed: tuple[Ints, Floats] | None = None,
        cutoff: float = -math.inf,
    ) -> Solution:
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
            return INFEASIBLE
        lower, upper = self.column_bounds(supports, fixed)
        if (lower > upper).any():
            return INFEASIBLE
        row_bounds = row_lower[self._is_linked], row_upper[self._is_linked]
        offset = float(model.objective @ point) + model.offset
        x, bound = self._optimise(lower[free], upper[free], row_bounds, cutoff - offset)
        if x is None:
            return Solution(None, bound + offset)
        point[free] = x
        self.raise_idle_variances(point, upper)
        return Solution(point, max(self.progress.objective(point), bound + offset))

    @cached_property
    def _relaxation(self) -> Program:
        return Program(self.model, self.progress.clock)

    @cached_property
    def _completion_lp(self) -> Program:
        return self._completion_program()

    @cached_property
    def _completion_mip(self) -> Program:
        return self._completion_program(
            integer=True,
            mip_rel_gap=0.0,
            mip_abs_gap=self.progress.tolerance.abs_gap / 4,
            mip_feasibility_tolerance=FEASIBILITY,
            # It takes 10 ms, however small the program.
            mip_heuristic_run_feasibility_jump=False,
        )

    def _completion_program(self, **options: Any) -> Program:
        rows, columns = np.zeros(self._linked_rows.shape[0]), np.zeros(len(self._prices))
        model = LinearModel(
            self._linked_rows, rows, rows, columns, columns, self._is_integer, self._prices, 0.0, ()
        )
        self._programs.append(Program(model, self.progress.clock, **options))
        return self._programs[-1]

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

        for (up, down), support in zip(self._sides, supports, strict=True):
            most = up.limit(support)
            confine(up.column, min(most, -down.limit(support)) if down.is_pushed else most, most)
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
        cutoff: float,
    ) -> tuple[Floats | None, float]:
        """Return the best values of the free columns, if any, and a bound."""
        if not self._is_linked.any():
            idle = np.clip(0.0, lower, upper)
            x = np.where(self._prices > 0, upper, np.where(self._prices < 0, lower, idle))
            return (x, -math.inf) if np.isfinite(x).all() else (None, math.inf)
        self._completion_lp.set_row_bounds(*row_bounds)
        relaxed = self._completion_lp.solve(lower, upper)
        if relaxed.point is None:
            return None, relaxed.bound
        integer = self._is_integer
        rounded = np.where(integer, relaxed.point.round(), relaxed.point)
        if np.abs(relaxed.point - rounded).max() <= INTEGRALITY:
            return rounded, relaxed.bound
        if relaxed.bound <= cutoff:
            return None, relaxed.bound
        self._completion_mip.set_row_bounds(*row_bounds)
        found = self._completion_mip.solve(lower, upper)
        bound = min(found.bound, relaxed.bound)
        if found.point is None:
            return None, bound
        # Solving again with whole numbers stops a big-M row from leaking through the tolerance.
        lower, upper = (np.where(integer, found.point.round(), side) for side in (lower, upper))
        return self._completion_lp.solve(lower, upper).point, bound

    def raise_idle_variances(self, point: Floats, upper: Floats) -> None:
        """Where it costs nothing, prefer the leading eigenvector of a support."""
        model = self.model
        for block in model.blocks:
            column = block.variance
            if model.objective[column] or point[column] == upper[column]:
                continue
            slopes = model.rows[:, [column]].toarray().ravel()
            held = slopes != 0
            limits = np.where(slopes > 0, model.row_upper, model.row_lower) - model.rows @ point
            slack = np.min(limits[held] / slopes[held], initial=math.inf)
            slack = np.floor(slack) if model.is_integer[column] else slack
            point[column] = min(upper[column], point[column] + max(slack, 0.0))
