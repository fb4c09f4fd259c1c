"""The master that works with any Pyomo MIP solver. Known solvers refine it."""

from __future__ import annotations

import math
import numbers
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import numpy as np

from pyomo_spca.core.arrays import Floats
from pyomo_spca.core.certificate import OutOfTimeError
from pyomo_spca.core.cuts import Cut
from pyomo_spca.core.linear_model import LinearModel
from pyomo_spca.solvers.masters.interfaces import Interface, Reply

MasterStatus = Literal["optimal", "infeasible", "stopped", "interrupted"]
#: Returns the cuts that a point violates, or None to end the solve.
Separate = Callable[[Floats], list[Cut] | None]

#: Termination conditions, under their names in all three generations of interface. We give
#: a master no unbounded problem, so "infeasible or unbounded" means infeasible.
_ENDINGS: dict[MasterStatus, set[str]] = {
    "optimal": {"optimal", "globallyOptimal", "convergenceCriteriaSatisfied"},
    "infeasible": {"infeasible", "provenInfeasible", "infeasibleOrUnbounded"},
    "interrupted": {"interrupted", "userInterrupt", "resourceInterrupt"},
    "stopped": {
        *("maxTimeLimit", "maxIterations", "iterationLimit", "maxEvaluations", "feasible"),
        *("intermediateNonInteger", "objectiveLimit", "other"),
    },
}
_INTEGRALITY = 1e-3
#: Solvers write infinity as a number from this size up.
_INFINITY = 1e19
#: The time limit that stands for none. A limit, once set, stays set in a persistent solver.
_FOREVER = 1e6


class MasterError(RuntimeError):
    """The MIP solver failed, or cannot serve as a master."""


@dataclass(frozen=True)
class MasterResult:
    """One solve of the master problem, which is maximised."""

    status: MasterStatus
    #: With the offset. It is -inf if the problem is infeasible, and inf if nothing was proved.
    bound: float
    #: Points whose integer columns are whole to the solver's tolerance, best first.
    points: list[Floats]
    nodes: int


class Callback:
    """Separates points from inside a solver, which no exception may pass through."""

    def __init__(self, separate: Separate) -> None:
        self._separate = separate
        self._lock = threading.Lock()
        self.has_stopped = False
        self.error: BaseException | None = None

    def cuts(self, point: Sequence[float], stop: Callable[[], Any]) -> list[Cut]:
        """Return the cuts for a point. To end the solve, call `stop` and return none.

        The solver then accepts the point unchecked, which can only loosen its bound.
        """
        with self._lock:
            try:
                cuts = None if self.has_stopped else self._separate(np.array(point, float))
                if cuts is not None:
                    return cuts
            except BaseException as error:
                self.error = error
            self.has_stopped = True
            stop()
            return []


class Master:
    """Maximises the linear part of a model under a growing set of cuts.

    Call `load` once, then `solve` as often as needed, with changes in between.
    """

    #: The solver's own names for "time_limit", "rel_gap", "abs_gap" and "threads".
    option_names: ClassVar[dict[str, str]] = {}
    #: Native options that we set unless the user does.
    defaults: ClassVar[dict[str, Any]] = {}
    #: Native options without which lazy cuts are unsound. None if there are no lazy cuts.
    lazy_options: ClassVar[dict[str, Any] | None] = None

    def __init__(
        self, interface: Interface, name: str, options: dict[str, Any], threads: int | None
    ) -> None:
        self.interface, self.name = interface, name
        self._options = {**interface.own_options(), **options}
        self._threads = threads

    @property
    def is_lazy(self) -> bool:
        """Whether `solve` adds cuts inside one tree."""
        return self.lazy_options is not None and self.interface.is_persistent

    def load(self, model: LinearModel) -> None:
        """Take the rows, bounds and objective of a model whose objective is bounded."""
        self._model = model
        with self._blamed():
            self.interface.load(model)

    def add_cuts(self, cuts: Sequence[Cut]) -> None:
        """Add rows for all later solves."""
        with self._blamed():
            self.interface.add_cuts(cuts)

    def set_bounds(self, lower: Floats, upper: Floats) -> None:
        """Replace the bounds of the leading columns."""
        self.interface.set_bounds(lower, upper)

    def solve(
        self,
        seconds: float = math.inf,
        *,
        rel_gap: float = 0.0,
        abs_gap: float = 0.0,
        separate: Separate | None = None,
    ) -> MasterResult:
        """Solve until either gap is met or the time is up.

        A lazy master calls `separate` at each candidate point, and accepts the point if no
        cut comes back. Those cuts last for this solve. Other masters ignore `separate`.
        """
        # The solver does not see the offset, so its relative gap would not be ours.
        options = self._native_options(seconds, 0.0 if self._model.offset else rel_gap, abs_gap)
        is_timed = "time_limit" in self.option_names or math.isinf(seconds)
        callback = Callback(separate) if separate and self.is_lazy else None
        start = time.perf_counter()
        with self._blamed():
            if callback is None:
                reply = self._run(options, None if is_timed else seconds)
            else:
                with self._lazy_cuts(callback):
                    reply = self._run({**options, **(self.lazy_options or {})}, None)
        if callback is not None and callback.has_stopped:
            if not isinstance(callback.error, KeyboardInterrupt | OutOfTimeError | None):
                raise callback.error
            is_ctrl_c = isinstance(callback.error, KeyboardInterrupt)
            reply.ending, reply.points = "interrupted" if is_ctrl_c else "other", []
        return self._checked(reply, timed_out=time.perf_counter() - start >= seconds)

    def _run(self, options: dict[str, Any], seconds: float | None) -> Reply:
        """Solve once. Subclasses add what their interfaces leave out of the reply."""
        return self.interface.solve(options, seconds)

    @contextmanager
    def _lazy_cuts(self, callback: Callback) -> Iterator[None]:
        """Have the solver use `callback` for the duration."""
        raise NotImplementedError

    def _native_options(self, seconds: float, rel_gap: float, abs_gap: float) -> dict[str, Any]:
        names = self.option_names
        settings = {"rel_gap": rel_gap, "abs_gap": abs_gap, "threads": self._threads}
        ours = {names[key]: v for key, v in settings.items() if key in names and v is not None}
        options = {**self.defaults, **ours, **self._options}
        if "time_limit" in names:
            limit = float(options.get(names["time_limit"], _FOREVER))
            options[names["time_limit"]] = max(min(seconds, limit), 1e-3)
        return options

    def _checked(self, reply: Reply, timed_out: bool) -> MasterResult:
        """Return the part of a reply that can be relied on."""
        status = next((s for s, endings in _ENDINGS.items() if reply.ending in endings), None)
        # A solver that runs out of time in presolve may call the problem infeasible.
        if timed_out and status in (None, "infeasible"):
            return MasterResult("stopped", math.inf, [], reply.nodes)
        if status is None:
            raise MasterError(f"the MIP solver {self.name} ended with the status {reply.ending!r}")
        if status == "infeasible":
            return MasterResult(status, -math.inf, [], reply.nodes)
        points = [point for point in reply.points if self._is_whole(point)]
        if status == "optimal" and reply.points and not points:
            raise MasterError(
                f"{self.name} gave fractional values to integer variables: mip_solver must be "
                "a mixed-integer solver, such as highs"
            )
        points.sort(key=lambda point: -self._model.objective @ point)
        bound = math.inf
        if isinstance(reply.lower_bound, numbers.Real) and abs(reply.lower_bound) < _INFINITY:
            bound = self._model.offset - float(reply.lower_bound)
        return MasterResult(status, bound, points, reply.nodes)

    def _is_whole(self, point: Floats) -> bool:
        integers = point[self._model.is_integer]
        is_near = np.abs(integers - integers.round()) <= _INTEGRALITY
        return bool(np.isfinite(point).all() and is_near.all())

    @contextmanager
    def _blamed(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            raise MasterError(f"the MIP solver {self.name} failed: {error}") from error
