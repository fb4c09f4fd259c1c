"""A mixed-integer program, solved with a point that is feasible and a bound that is valid.

Our own branch and bound settles the easy ones, and those whose numbers no MIP solver can be trusted
with. The rest go to the user's MIP solver.
"""

from __future__ import annotations

import itertools
import math
import time
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from pyomo_spca.core.common.arrays import Floats
from pyomo_spca.core.common.certificate import Tolerance
from pyomo_spca.core.common.clock import Clock
from pyomo_spca.core.common.tolerances import INPUT_INTEGRALITY, ROW_ROUNDING
from pyomo_spca.core.host.certified import CertifiedProgram
from pyomo_spca.core.host.conditioning import Conditioned
from pyomo_spca.core.host.feasibility import broken_rows
from pyomo_spca.core.host.highs import Solution
from pyomo_spca.core.host.master import Master
from pyomo_spca.core.host.model import LinearModel
from pyomo_spca.core.host.scaling import TYPICAL_SIZE
from pyomo_spca.core.methods.scheduler import WORK_PER_SECOND

#: A program that takes more nodes than this goes to the MIP solver.
_OWN_NODES = 24
#: The part of the gap that a program's own bound may use.
_PART_OF_GAP = 0.25


class MixedIntegerProgram:
    """A model's linear part, within changing boxes."""

    def __init__(
        self,
        model: LinearModel,
        tolerance: Tolerance,
        clock: Clock,
        new_master: Callable[[], Master],
        own_nodes: int = _OWN_NODES,
    ) -> None:
        self._own_nodes = own_nodes
        self.linear = CertifiedProgram(model, tolerance, clock)
        self._tolerance, self._clock, self._new_master = tolerance, clock, new_master
        self._master_work = 0.0
        #: How far a column can move a row or the objective.
        self._leverage = np.abs(model.objective) / TYPICAL_SIZE + 1
        np.maximum.at(self._leverage, model.rows.indices, np.abs(model.rows.data))

    @property
    def work(self) -> float:
        """The work done so far."""
        return self.linear.work + self._master_work

    def solve(
        self, lower: Floats, upper: Floats, cutoff: float, seconds: float = math.inf
    ) -> Solution:
        """Solve within a box. A point that does not exceed `cutoff` may be left out."""
        model, turn = self.linear.model, Clock(min(seconds, self._clock.remaining))
        best, value, closed, ceiling = None, -math.inf, -math.inf, math.inf
        stack = [(math.inf, lower, upper)]
        for nodes in itertools.count():
            level = cutoff
            if best is not None:
                level = max(cutoff, value + _PART_OF_GAP * self._tolerance.allowance(value))
            if not stack or ceiling <= level or (nodes and (turn.expired or self._clock.expired)):
                break
            if nodes == self._own_nodes:
                point, ceiling = self._ask_master(lower, upper, best, turn.remaining)
            else:
                point, bound = self._visit(stack, level)
                closed = max(closed, bound)
            if point is not None and model.value(point) > value:
                best, value = point, model.value(point)
        bound = min(ceiling, max([closed, *(node[0] for node in stack)]))
        return Solution(best, max(bound, value))

    def fixed_at(self, point: Floats, lower: Floats, upper: Floats) -> Solution:
        """Return the best point whose integers are those of a point, rounded."""
        is_integer, whole = self.linear.model.is_integer, np.clip(point.round() + 0.0, lower, upper)
        return self.linear.solve(
            np.where(is_integer, whole, lower), np.where(is_integer, whole, upper)
        )

    def _visit(
        self, stack: list[tuple[float, Floats, Floats]], level: float
    ) -> tuple[Floats | None, float]:
        """Close the last node or split it. Return any point found, and the bound of what closed."""
        model, (bound, lower, upper) = self.linear.model, stack.pop()
        if bound <= level:
            return None, bound
        is_open = model.is_integer & (lower < upper)
        relaxed = self.linear.solve(lower, upper, not is_open.any(), level)
        bound = min(bound, relaxed.bound)
        if not is_open.any():
            return relaxed.point, bound
        if bound == -math.inf:
            return None, bound
        at = np.clip(0.0, lower, upper) if relaxed.point is None else relaxed.point
        misses, point = np.abs(at - at.round()) * is_open, None
        if relaxed.point is not None and misses.max() <= INPUT_INTEGRALITY:
            point = np.where(model.is_integer, at.round() + 0.0, at)
            if len(broken_rows(model, point)):
                point = self.fixed_at(at, lower, upper).point
        if point is not None:
            value = model.value(point)
            level = max(level, value + _PART_OF_GAP * self._tolerance.allowance(value))
        if bound <= level:
            return point, bound
        column = int(np.argmax(np.where(is_open, (misses + ROW_ROUNDING) * self._leverage, -1)))
        split = np.clip(np.floor(at[column]), lower[column], upper[column] - 1)
        down, up = upper.copy(), lower.copy()
        down[column], up[column] = split, split + 1
        # Rounding up pays a fixed charge, which is the likelier to be feasible.
        stack += [(bound, lower, down), (bound, up, upper)]
        return point, -math.inf

    def _ask_master(
        self, lower: Floats, upper: Floats, best: Floats | None, seconds: float
    ) -> tuple[Floats | None, float]:
        start, model = time.perf_counter(), replace(self.linear.model, lower=lower, upper=upper)
        conditioned, master = Conditioned(model, self._tolerance, best), self._new_master()
        master.load(conditioned.model)
        allowance = self._tolerance.allowance(0.0 if best is None else model.value(best))
        rel_gap, abs_gap = conditioned.gaps(allowance)
        result = master.solve(seconds, rel_gap / 2, abs_gap)
        self._master_work += (time.perf_counter() - start) * WORK_PER_SECOND
        found = (self.fixed_at(point, lower, upper).point for point in result.points[:2])
        points = [point for point in (*found, best) if point is not None]
        point, bound = max(points, key=model.value, default=None), conditioned.bound(result.bound)
        if point is not None and not self._tolerance.closes(bound, model.value(point)):
            # Our own search goes on if a point contradicts the solver.
            bound = bound if bound >= model.value(point) else math.inf
        return point, bound
