"""The linear model around the blocks: its LP relaxation, and the best use of given supports."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np

from pyomo_spca.core.common.arrays import Bools, Floats, Ints
from pyomo_spca.core.common.tolerances import EIGENVALUE_ERROR, INTEGRALITY
from pyomo_spca.core.host.certified import CertifiedProgram
from pyomo_spca.core.host.feasibility import broken_rows
from pyomo_spca.core.host.highs import INFEASIBLE, UNKNOWN, Solution
from pyomo_spca.core.host.master import Master
from pyomo_spca.core.host.mixed_integer import MixedIntegerProgram
from pyomo_spca.core.host.model import LinearModel
from pyomo_spca.core.host.progress import ModelProgress
from pyomo_spca.core.host.sides import VarianceSide

#: The entries of a heavy host's own rows: for each column of a block, and at least.
_HEAVY, _LEAST_HEAVY = 2, 500
#: A completion with no more time than this is a try for a point. A proof gives it more.
SECONDS_TO_TRY = 0.1


class Host:
    """Solves the linear part of a model. Each program is built when it is first needed."""

    #: Whether `complete` answers for a stricter model than the rows and the blocks describe.
    is_relaxation = False

    def __init__(self, progress: ModelProgress, new_master: Callable[[], Master]) -> None:
        self.progress, self.model = progress, progress.model
        model, self.new_master = progress.model, new_master
        #: The upper and the lower side of each block.
        self.side_pairs = [
            [VarianceSide(model, block, sign, progress.clock) for sign in (1, -1)]
            for block in model.blocks
        ]
        #: The sides that the model pushes against.
        self.sides = [side for pair in self.side_pairs for side in pair if side.is_pushed]
        #: The same, and the upper side of any other block, whose selection must be decided too.
        self.searched_sides = [
            side for up, down in self.side_pairs for side in (up, down)
            if side.is_pushed or (side is up and not down.is_pushed)
        ]  # fmt: skip
        #: The integer columns other than the blocks' `selected`.
        self.is_other_integer = model.is_integer & ~model.is_selection

    @property
    def allows_reductions(self) -> bool:
        """Whether a method may keep just one optimum of the rows and the blocks."""
        return not (self.progress.is_pool or self.is_relaxation)

    @property
    def is_plain(self) -> bool:
        """Whether the model only pushes one block's variance one way, up to units and fixings."""
        model = self.model
        if not self.allows_reductions or len(model.blocks) != 1:
            return False
        if model.rows.shape != (1, model.blocks[0].matrix.size + 1):
            return False
        priced = np.flatnonzero(model.objective).tolist()
        return len(self.sides) == 1 and priced == [model.blocks[0].variance]

    @cached_property
    def is_heavy(self) -> bool:
        """Whether the host has integers of its own, in many rows that hold no block."""
        model = self.model
        is_own = model.magnitudes @ model.is_in_block == 0
        entries = np.diff(model.rows.indptr)[is_own].sum()
        return bool(
            self.is_other_integer.any()
            and entries >= max(_HEAVY * model.is_in_block.sum(), _LEAST_HEAVY)
        )

    def supports(self, point: Floats) -> list[Ints]:
        """Return the support of each block at a point."""
        return [block.support(point) for block in self.model.blocks]

    @property
    def work(self) -> float:
        """The work that its programs have done."""
        return self._completion.work if "_completion" in vars(self) else 0.0

    def relax(self, lower: Floats, upper: Floats) -> Solution:
        """Solve the LP relaxation within column bounds, with the blocks' meaning left out."""
        return self._relaxation.solve(lower, upper, exact=False)

    def complete(
        self,
        supports: Sequence[Ints],
        fixed: tuple[Ints, Floats] | None = None,
        seconds: float = math.inf,
    ) -> Solution:
        """Return the best feasible point in which each block selects exactly its support.

        `fixed` gives further columns, and the values that they must take. A point that would
        leave the incumbent optimal may be left out.
        """
        model, selection = self.model, np.zeros(len(self.model.lower))
        for block, support in zip(model.blocks, supports, strict=True):
            selection[block.selected[support]] = 1
        if len(broken_rows(self._selection_rows, selection)):
            return INFEASIBLE
        lower, upper = self.column_bounds(supports, fixed)
        if (lower > upper).any():
            return INFEASIBLE
        found = self.solve_within(lower, upper, seconds)
        is_whole = fixed is None or not len(fixed[0])
        return self.progress.completed(selection, found) if is_whole else found

    def solve_within(self, lower: Floats, upper: Floats, seconds: float) -> Solution:
        """Do the rest of `complete`, within the box that the supports leave."""
        return self.solve_linear(lower, upper, self.progress.level, seconds)

    def solve_linear(self, lower: Floats, upper: Floats, cutoff: float, seconds: float) -> Solution:
        """Solve the rows within a box that fixes the selections."""
        model = self.model
        if self._is_linked.any():
            found = self._completion.solve(lower, upper, cutoff, seconds)
        else:
            prices, idle = model.objective, np.clip(0.0, lower, upper)
            best = np.where(prices > 0, upper, np.where(prices < 0, lower, idle))
            found = Solution(best, model.value(best)) if np.isfinite(best).all() else UNKNOWN
        if found.point is not None:
            self.raise_idle_variances(found.point, upper)
        return found

    def complete_at(self, supports: Sequence[Ints], point: Floats) -> Solution:
        """Complete supports with the host's own integers as they are at a point, rounded."""
        integers = np.flatnonzero(self.is_other_integer)
        return self.complete(supports, (integers, point[integers].round() + 0.0))

    def box_around(self, point: Floats) -> tuple[Floats, Floats]:
        """Return bounds that keep a point's integers, and within which the blocks hold."""
        fixed = np.flatnonzero(self.is_other_integer)
        return self.column_bounds(self.supports(point), (fixed, point[fixed]))

    def column_bounds(
        self, supports: Sequence[Ints], fixed: tuple[Ints, Floats] | None
    ) -> tuple[Floats, Floats]:
        """Return the columns' bounds, given the supports and what they allow the variances."""
        model = self.model
        lower, upper = model.lower.copy(), np.where(model.is_selection, 0.0, model.upper)

        def confine(columns: Ints | int, least: Floats | float, most: Floats | float) -> None:
            # A miss by rounding is settled in favour of the model's own bound.
            low, high = lower[columns], upper[columns]
            misses = least - EIGENVALUE_ERROR * np.abs(least) > high
            misses |= most + EIGENVALUE_ERROR * np.abs(most) < low
            lower[columns] = np.where(misses, math.inf, np.clip(least, low, high))
            upper[columns] = np.clip(most, low, high)

        for (up, down), support in zip(self.side_pairs, supports, strict=True):
            chosen, most = up.block.selected[support], up.limit(support)
            lower[chosen], upper[chosen] = 1, model.upper[chosen]
            has_range = down.is_pushed or len(up.block.loading)
            confine(up.column, min(most, -down.limit(support)) if has_range else most, most)
            if len(up.block.loading):
                confine(np.delete(up.block.loading, support), 0.0, 0.0)
        if fixed is not None:
            confine(fixed[0], fixed[1], fixed[1])
        integer = model.is_integer
        lower[integer] = np.ceil(lower[integer] - INTEGRALITY)
        upper[integer] = np.floor(upper[integer] + INTEGRALITY)
        return lower, upper

    @cached_property
    def _is_linked(self) -> Bools:
        """Given the supports, only the rows that hold another column need a solver."""
        is_linked: Bools = self.model.magnitudes @ ~self.model.is_selection > 0
        return is_linked

    @cached_property
    def _selection_rows(self) -> LinearModel:
        return self.model.with_only(~self._is_linked) if self._is_linked.any() else self.model

    @cached_property
    def _relaxation(self) -> CertifiedProgram:
        return CertifiedProgram(self.model, self.progress.tolerance, self.progress.clock)

    @cached_property
    def _completion(self) -> MixedIntegerProgram:
        model, progress = self.model.with_only(self._is_linked), self.progress
        return MixedIntegerProgram(model, progress.tolerance, progress.clock, self.new_master)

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
            before = point[column]
            point[column] = min(upper[column], before + max(slack, 0.0))
            if len(broken_rows(model, point)):
                point[column] = before
