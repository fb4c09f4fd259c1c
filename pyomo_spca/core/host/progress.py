"""The progress of a model's solve, whose points are vectors of its columns."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from pyomo_spca.core.common.arrays import Floats
from pyomo_spca.core.common.certificate import Tolerance
from pyomo_spca.core.common.clock import Clock
from pyomo_spca.core.common.progress import Progress
from pyomo_spca.core.common.tolerances import LEAST_GAP_OF_TERMS
from pyomo_spca.core.host.highs import Solution
from pyomo_spca.core.host.model import LinearModel


class ModelProgress(Progress[Floats]):
    """Also keeps the column bounds that every point better than the incumbent obeys."""

    def __init__(self, model: LinearModel, tolerance: Tolerance, clock: Clock) -> None:
        self.model, self._gaps = model, tolerance
        self.lower, self.upper = model.lower.copy(), model.upper.copy()
        bound = -math.inf if _is_plainly_infeasible(model) else self._box_bound()
        super().__init__(tolerance, clock, bound, "variable bounds")

    def offer(self, point: Floats | None, source: str) -> bool:
        """Take a feasible point as the incumbent if it is better, and say whether it was."""
        if point is None:
            return False
        value, terms = self.model.value(point), float(np.abs(self.model.objective) @ np.abs(point))
        if value > self.value:
            # An optimum of zero must close although its terms have brought their rounding.
            least = max(self._gaps.abs_gap, LEAST_GAP_OF_TERMS * terms)
            self.tolerance = replace(self._gaps, abs_gap=least)
        return self.accept(point, value, source, terms)

    def completed(self, selection: Floats, found: Solution) -> Solution:
        """Return the best use of a selection, as the methods are to see it."""
        return found

    def ceiling(self, column: int, sign: int) -> float:
        """Return the best known upper bound on sign * x[column]."""
        return float(self.upper[column] if sign > 0 else -self.lower[column])

    def cap(self, column: int, sign: int, ceiling: float, source: str) -> None:
        """Record that sign * x[column] <= ceiling at every point better than the incumbent."""
        if ceiling < self.ceiling(column, sign):
            (self.upper if sign > 0 else self.lower)[column] = sign * ceiling
            self.prove_of_better(self._box_bound(), source)

    def _box_bound(self) -> float:
        if (self.lower > self.upper).any():
            return -math.inf
        prices = self.model.objective
        return self.model.value(
            np.where(prices > 0, self.upper, np.where(prices < 0, self.lower, 0))
        )


def _is_plainly_infeasible(model: LinearModel) -> bool:
    """Say whether one row, or one block's fixed selections, can never be satisfied."""
    lower, upper = model.row_lower, model.row_upper
    is_empty = np.diff(model.rows.indptr) == 0
    unreachable = (lower == math.inf) | (upper == -math.inf)
    if ((lower > upper) | unreachable | is_empty & ((lower > 0) | (upper < 0))).any():
        return True
    return any(
        model.lower[block.selected].sum() > block.k or not model.upper[block.selected].any()
        for block in model.blocks
    )
