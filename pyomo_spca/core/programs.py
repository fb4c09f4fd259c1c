"""A linear or mixed-integer program on HiGHS, kept warm between changes of its bounds."""

from __future__ import annotations

import math
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from pyomo_spca.core.arrays import Bools, Floats


@dataclass(frozen=True)
class Solution:
    """The outcome of maximising c'x + offset over row_lower <= Ax <= row_upper and a box."""

    status: Literal["optimal", "infeasible", "unbounded", "stopped"]
    x: Floats | None
    #: A bound on the maximum, which `x` attains if the program is an LP.
    value: float
    #: Multipliers y, positive on a row's upper side and negative on its lower side. With
    #: h(y) = Σ y_i (that side of row i), the maximum is h(y) + offset + max (c - A'y)'x over
    #: the box. For an infeasible LP they are a ray: h(y) + max (-A'y)'x < 0. They can be None.
    duals: Floats | None = None


class Program:
    """Fixed rows and a fixed objective, solved under changing bounds."""

    def __init__(
        self, rows: Any, objective: Floats, is_integer: Bools | None = None, **options: Any
    ) -> None:
        import highspy

        self._statuses = highspy.HighsModelStatus
        self._highs = highs = new_highs(rows, is_integer)
        self._is_mip = is_integer is not None
        # Presolve would discard an LP's basis, and its ray.
        defaults = {"presolve": "choose" if self._is_mip else "off"}
        for name, setting in {**defaults, **options}.items():
            highs.setOptionValue(name, setting)
        height, width = rows.shape
        self._rows = np.arange(height, dtype=np.int32)
        self._columns = np.arange(width, dtype=np.int32)
        highs.changeObjectiveSense(highspy.ObjSense.kMaximize)
        self.set_objective(objective)

    def set_objective(self, objective: Floats) -> None:
        """Replace c."""
        self._highs.changeColsCost(len(self._columns), self._columns, objective)

    def set_row_bounds(self, lower: Floats, upper: Floats) -> None:
        """Replace both sides of every row."""
        self._highs.changeRowsBounds(len(self._rows), self._rows, lower, upper)

    def solve(
        self, lower: Floats, upper: Floats, offset: float, seconds: float = math.inf
    ) -> Solution:
        """Solve within the given column bounds."""
        if (lower > upper).any():
            return Solution("infeasible", None, -math.inf)
        highs, statuses = self._highs, self._statuses
        highs.changeColsBounds(len(self._columns), self._columns, lower, upper)
        highs.changeObjectiveOffset(offset)
        # HiGHS holds an LP to the time of all its runs together, and a MIP to its own.
        highs.setOptionValue("time_limit", seconds + (0 if self._is_mip else highs.getRunTime()))
        self._run()
        if highs.getModelStatus() in (statuses.kUnknown, statuses.kSolveError, statuses.kNotset):
            highs.clearSolver()  # The warm basis may be to blame.
            self._run()
        status = highs.getModelStatus()
        if status == statuses.kInfeasible:
            return Solution("infeasible", None, -math.inf, None if self._is_mip else self._ray())
        if status == statuses.kUnbounded:
            return Solution("unbounded", None, math.inf)
        found = highs.getSolution()
        is_optimal = status == statuses.kOptimal
        if self._is_mip:
            x = np.array(found.col_value) if found.value_valid else None
            has_bound = is_optimal or status == statuses.kTimeLimit
            bound = highs.getInfo().mip_dual_bound if has_bound else math.inf
            return Solution("optimal" if is_optimal else "stopped", x, bound)
        if not is_optimal:
            return Solution("stopped", None, math.inf)
        x = np.clip(found.col_value, lower, upper)
        return Solution("optimal", x, highs.getObjectiveValue(), np.array(found.row_dual))

    def _run(self) -> None:
        # An LP is over too soon to be worth watching.
        with stopped_by_ctrl_c(self._highs) if self._is_mip else nullcontext() as ctrl_c:
            self._highs.run()
        if ctrl_c and ctrl_c.is_set():
            raise KeyboardInterrupt

    def _ray(self) -> Floats | None:
        _, exists, ray = self._highs.getDualRay()
        return -np.array(ray) if exists else None


def new_highs(rows: Any, is_integer: Bools | None) -> Any:
    """Return a silent HiGHS that holds the rows of a CSR array. All bounds and costs are zero."""
    import highspy

    highs = highspy.Highs()
    highs.setOptionValue("output_flag", False)
    height, width = rows.shape
    highs.addVars(width, np.zeros(width), np.zeros(width))
    zeros = np.zeros(height)
    highs.addRows(height, zeros, zeros, rows.nnz, rows.indptr[:-1], rows.indices, rows.data)
    if is_integer is not None:
        columns = np.arange(width, dtype=np.int32)
        highs.changeColsIntegrality(width, columns, is_integer.astype(np.uint8))
    return highs


@contextmanager
def ctrl_c_event() -> Iterator[threading.Event]:
    """Turn Ctrl-C into an event, for a solver's callback to poll.

    KeyboardInterrupt would be raised in that callback, and unwind the solver from there.
    """
    pressed = threading.Event()
    is_main = threading.current_thread() is threading.main_thread()
    if not is_main or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield pressed
        return
    signal.signal(signal.SIGINT, lambda *_: pressed.set())
    try:
        yield pressed
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)


@contextmanager
def stopped_by_ctrl_c(highs: Any) -> Iterator[threading.Event]:
    """Let Ctrl-C end a MIP solve in good order, with its bound. It sets the event yielded."""
    with ctrl_c_event() as pressed:

        def poll(event: Any) -> None:
            event.interrupt(pressed.is_set())

        highs.cbMipInterrupt.subscribe(poll)
        try:
            yield pressed
        finally:
            highs.cbMipInterrupt.unsubscribe(poll)
