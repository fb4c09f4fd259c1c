"""A linear or mixed-integer program on HiGHS, kept warm between changes."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any

import highspy
import numpy as np
import scipy.sparse as sp

from pyomo_spca.core.common.arrays import Floats
from pyomo_spca.core.common.clock import Clock
from pyomo_spca.core.host.model import LinearModel
from pyomo_spca.core.methods.scheduler import WORK_PER_SECOND

#: What a solve costs besides its iterations, which each cost about the program's size.
_WORK_PER_SOLVE, _WORK_PER_LINE = 200_000, 20


@dataclass(frozen=True)
class Solution:
    """The outcome of a maximisation."""

    #: The best feasible point found, if any.
    point: Floats | None
    #: No feasible point exceeds this. It is -inf if there is none.
    bound: float
    #: An LP's multipliers y, positive on a row's upper side and negative on its lower side.
    duals: Floats | None = None
    #: Whether the objective grows along a ray, so that the program is unbounded if feasible.
    has_ray: bool = False


INFEASIBLE, UNKNOWN = Solution(None, -math.inf), Solution(None, math.inf)
#: Have HiGHS take every number of an LP as it is given. Its MIP solver can crash on large ones.
_LITERAL = {
    "infinite_bound": 1e100,
    "infinite_cost": 1e100,
    "large_matrix_value": 1e100,
    "small_matrix_value": 1e-12,
}


class Program:
    """The linear part of a model. It is an LP unless `integer`. `options` are HiGHS's own."""

    def __init__(
        self, model: LinearModel, clock: Clock, integer: bool = False, **options: Any
    ) -> None:
        self.highs = highs = highspy.Highs()
        self._clock, self._is_mip = clock, integer and bool(model.is_integer.any())
        self._columns = np.arange(len(model.lower), dtype=np.int32)
        self.work = 0.0
        # Presolve would discard an LP's basis.
        defaults = {
            "output_flag": False,
            **({} if self._is_mip else {"presolve": "off", **_LITERAL}),
        }
        self.set_options({**defaults, **options})
        highs.addVars(len(self._columns), model.lower, model.upper)
        self.add_rows(model.rows, model.row_lower, model.row_upper)
        if self._is_mip:
            kinds = model.is_integer.astype(np.uint8)
            highs.changeColsIntegrality(len(kinds), self._columns, kinds)
        highs.changeObjectiveSense(highspy.ObjSense.kMaximize)
        self.set_objective(model.objective)
        highs.changeObjectiveOffset(model.offset)

    def set_options(self, options: Mapping[str, Any]) -> None:
        """Set options for all later solves."""
        for name, setting in options.items():
            if self.highs.setOptionValue(name, setting).name == "kError":
                raise ValueError(f"HiGHS has no option {name} that takes {setting!r}")

    def add_rows(self, rows: sp.csr_array, lower: Floats, upper: Floats) -> None:
        """Add rows for all later solves."""
        self.highs.addRows(
            len(lower), lower, upper, rows.nnz, rows.indptr[:-1], rows.indices, rows.data
        )

    def add_columns(self, columns: sp.csc_array, objective: Floats) -> None:
        """Add continuous columns for all later solves."""
        zeros, count = np.zeros(len(objective)), len(self._columns) + len(objective)
        self.highs.addCols(
            len(zeros),
            objective,
            zeros,
            zeros,
            columns.nnz,
            columns.indptr[:-1],
            columns.indices,
            columns.data,
        )
        self._columns = np.arange(count, dtype=np.int32)

    def set_objective(self, objective: Floats) -> None:
        """Replace the costs of the leading columns."""
        self.highs.changeColsCost(len(objective), self._columns[: len(objective)], objective)

    def start_from(self, basis: Any) -> None:
        """Start the next solve from an earlier basis. Rows added since then are slack."""
        statuses = basis.row_status
        basis.row_status = statuses + [highspy.HighsBasisStatus.kBasic] * (
            self.highs.getNumRow() - len(statuses)
        )
        self.highs.setBasis(basis)

    def dual_ray(self) -> Floats:
        """Return multipliers that should show an LP to be infeasible."""
        _, exists, ray = self.highs.getDualRay()
        return -np.array(ray) if exists else np.zeros(self.highs.getNumRow())

    def primal_ray(self) -> Floats:
        """Return a direction that should show an LP to be unbounded."""
        _, exists, ray = self.highs.getPrimalRay()
        return np.array(ray) if exists else np.zeros(len(self._columns))

    def solve(self, lower: Floats, upper: Floats, seconds: float = math.inf) -> Solution:
        """Solve within the given column bounds, until the clock or `seconds` run out."""
        if (lower > upper).any():
            return INFEASIBLE
        highs = self.highs
        highs.changeColsBounds(len(self._columns), self._columns, lower, upper)
        if (status := self._run(seconds)) in ("kUnknown", "kSolveError", "kNotset"):
            highs.clearSolver()  # The warm basis may be to blame.
            status = self._run(seconds)
        if status == "kInfeasible":
            return INFEASIBLE
        found = highs.getSolution()
        if self._is_mip:
            point = np.array(found.col_value) if found.value_valid else None
            has_bound = status == "kOptimal" or status.endswith(("Limit", "Interrupt", "Target"))
            return Solution(point, highs.getInfo().mip_dual_bound if has_bound else math.inf)
        if status != "kOptimal":
            return Solution(None, math.inf, has_ray="Unbounded" in status)
        point = np.clip(found.col_value, lower, upper)
        return Solution(point, highs.getObjectiveValue(), np.array(found.row_dual))

    def _run(self, seconds: float) -> str:
        highs, before = self.highs, self.highs.getRunTime()
        # HiGHS holds an LP to the time of all its runs together, and a MIP to its own.
        seconds = min(seconds, self._clock.remaining)
        highs.setOptionValue("time_limit", seconds + (0 if self._is_mip else before))
        with stopped_by_ctrl_c(highs, self._clock) if self._is_mip else nullcontext():
            highs.run()
        if self._is_mip:
            self.work += (highs.getRunTime() - before) * WORK_PER_SECOND
        else:
            size = _WORK_PER_LINE * (highs.getNumCol() + highs.getNumRow())
            self.work += _WORK_PER_SOLVE + size * (10 + highs.getInfo().simplex_iteration_count)
        return str(highs.getModelStatus().name)


@contextmanager
def stopped_by_ctrl_c(highs: Any, clock: Clock) -> Iterator[None]:
    """Let Ctrl-C end a MIP solve in good order, with its bound."""

    def poll(event: Any) -> None:
        event.interrupt(clock.interrupted)

    highs.cbMipInterrupt.subscribe(poll)
    try:
        with clock.catching_ctrl_c():
            yield
    finally:
        highs.cbMipInterrupt.unsubscribe(poll)


@contextmanager
def own_thread_pool() -> Iterator[None]:
    """Leave no pool of HiGHS threads behind, and inherit none.

    The first solve in a process fixes the pool's size, so that the user's own `threads` would
    then fail, and a forked child would wait for threads that it does not have.
    """
    highspy.Highs.resetGlobalScheduler(True)
    try:
        yield
    finally:
        highspy.Highs.resetGlobalScheduler(True)
