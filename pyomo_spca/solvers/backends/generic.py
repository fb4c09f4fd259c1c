"""The master that works with any Pyomo MIP solver. Known solvers refine it."""

from __future__ import annotations

import math
import numbers
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, ClassVar

import numpy as np

from pyomo_spca.core.common.arrays import Floats
from pyomo_spca.core.common.clock import Clock, OutOfTimeError
from pyomo_spca.core.common.errors import MasterError
from pyomo_spca.core.host.model import LinearModel
from pyomo_spca.core.outer.cuts import Cut
from pyomo_spca.core.outer.master import MasterResult, MasterStatus, Separate
from pyomo_spca.solvers.backends.interfaces import Interface, Reply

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
#: A continuous solver leaves integer variables further than this from whole numbers.
_FRACTIONAL = 1e-3
#: Solvers write infinity as a number from this size up.
_INFINITY = 1e19
#: The time limit that stands for none. A limit, once set, stays set in a persistent solver.
_FOREVER = 1e6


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


class GenericMaster:
    """Implements `Master`."""

    #: The solver's own names for "time_limit", "rel_gap", "abs_gap" and "threads".
    option_names: ClassVar[dict[str, str]] = {}
    #: Native options that we set unless the user does.
    defaults: ClassVar[dict[str, Any]] = {}
    #: Native options without which lazy cuts are unsound. None if there are no lazy cuts.
    lazy_options: ClassVar[dict[str, Any] | None] = None

    def __init__(
        self,
        interface: Interface,
        name: str,
        options: dict[str, Any],
        threads: int | None,
        clock: Clock,
    ) -> None:
        self.interface, self.name = interface, name
        self._options = {**interface.own_options(), **options}
        self._threads, self.clock = threads, clock

    @property
    def is_lazy(self) -> bool:
        return self.lazy_options is not None and self.interface.is_persistent

    def load(self, model: LinearModel) -> None:
        self._model = model
        with self._blamed():
            self.interface.load(model)

    def add_cuts(self, cuts: Sequence[Cut]) -> None:
        with self._blamed():
            self.interface.add_cuts(cuts)

    def set_bounds(self, lower: Floats, upper: Floats) -> None:
        self.interface.set_bounds(lower, upper)

    def solve(
        self, seconds: float, rel_gap: float, abs_gap: float = 0.0, separate: Separate | None = None
    ) -> MasterResult:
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
        is_near = np.abs(integers - integers.round()) <= _FRACTIONAL
        return bool(np.isfinite(point).all() and is_near.all())

    @contextmanager
    def _blamed(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            raise MasterError(f"the MIP solver {self.name} failed: {error}") from error
