"""The master that works with any Pyomo MIP solver. Known solvers refine it."""

from __future__ import annotations

import logging
import math
import numbers
import re
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any, ClassVar

import numpy as np

from pyomo_spca.core.common.arrays import Floats
from pyomo_spca.core.common.clock import Clock, OutOfTimeError
from pyomo_spca.core.common.errors import MasterError
from pyomo_spca.core.host.master import Cut, MasterResult, MasterStatus, Separate
from pyomo_spca.core.host.model import LinearModel
from pyomo_spca.core.host.presolve import implied_box
from pyomo_spca.solvers.backends.interfaces import CAPTURE_LOCK, Interface, Reply

#: Termination conditions, under their names in all three generations of interface. Any other
#: ending proves nothing.
_ENDINGS: dict[MasterStatus, set[str]] = {
    "optimal": {"optimal", "globallyOptimal", "convergenceCriteriaSatisfied"},
    "infeasible": {"infeasible", "provenInfeasible"},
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
logger = logging.getLogger("pyomo_spca")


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
    #: Its other names for the time limit, in lower case and without underscores.
    time_limit_aliases: ClassVar[tuple[str, ...]] = ()
    #: Native options that we set unless the user does.
    defaults: dict[str, Any] = {}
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
        self._options = self._respelt({**interface.own_options(), **options})
        self._threads, self.clock, self._has_integers = threads, clock, True
        #: Whether it is inside a solve that calls back.
        self.is_solving = False

    @property
    def is_lazy(self) -> bool:
        return self.lazy_options is not None and self.interface.is_persistent and self._has_integers

    def load(self, model: LinearModel) -> None:
        self._model, self._has_integers = model, bool(model.is_integer.any())
        with self._blamed():
            self.interface.load(model)

    def add_cuts(self, cuts: Sequence[Cut]) -> None:
        with self._blamed():
            self.interface.add_cuts(cuts)

    def set_bounds(self, lower: Floats, upper: Floats) -> None:
        with self._blamed():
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
                self.is_solving = True
                with self._lazy_cuts(callback):
                    reply = self._run({**options, **(self.lazy_options or {})}, None)
                self.is_solving = False
        if callback is not None and callback.has_stopped:
            if not isinstance(callback.error, KeyboardInterrupt | OutOfTimeError | None):
                raise callback.error
            is_ctrl_c = isinstance(callback.error, KeyboardInterrupt)
            reply.ending, reply.points = "interrupted" if is_ctrl_c else "other", []
        limit = min(seconds, options.get(self.option_names.get("time_limit", ""), math.inf))
        return self._checked(reply, timed_out=time.perf_counter() - start >= 0.99 * limit)

    def _run(self, options: dict[str, Any], seconds: float | None) -> Reply:
        """Solve once. Subclasses add what their interfaces leave out of the reply."""
        return self.interface.solve(options, seconds)

    @contextmanager
    def _lazy_cuts(self, callback: Callback) -> Iterator[None]:
        """Have the solver use `callback` for the duration."""
        raise NotImplementedError

    def _respelt(self, options: dict[str, Any]) -> dict[str, Any]:
        """Return the user's options, with those that we also set under our spelling."""
        ours = {name.lower().replace("_", ""): name for name in self.option_names.values()}
        ours |= dict.fromkeys(self.time_limit_aliases, self.option_names.get("time_limit", ""))
        for name in options:
            if re.search("cutoff|objective_bound|^limits/objective", name, re.IGNORECASE):
                raise ValueError(
                    f"{self.name} would prune by the option {name} and not say so, which voids its "
                    "bound. Write a constraint on your objective in its place."
                )
        return {
            ours.get(name.lower().replace("_", ""), name): entry for name, entry in options.items()
        }

    def _native_options(self, seconds: float, rel_gap: float, abs_gap: float) -> dict[str, Any]:
        names = self.option_names
        settings = {"rel_gap": rel_gap, "abs_gap": abs_gap, "threads": self._threads}
        ours = {names[key]: v for key, v in settings.items() if key in names and v is not None}
        options = {**self.defaults, **ours, **self._options}
        if "time_limit" in names:
            limit = abs(float(options.get(names["time_limit"], _FOREVER))) or _FOREVER
            options[names["time_limit"]] = max(min(seconds, limit), 1e-3)
        return options

    def _checked(self, reply: Reply, timed_out: bool) -> MasterResult:
        """Return the part of a reply that can be relied on."""
        status = next((s for s, endings in _ENDINGS.items() if reply.ending in endings), None)
        if reply.ending == "infeasibleOrUnbounded" and self._is_bounded:
            status = "infeasible"
        # A solver that runs out of time in presolve may call the problem infeasible.
        if timed_out and status in (None, "infeasible"):
            return MasterResult("stopped", math.inf, [], reply.nodes)
        if status is None:
            logger.info("The MIP solver %s ended with the status %r.", self.name, reply.ending)
            status, reply.lower_bound = "stopped", None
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

    @property
    def _is_bounded(self) -> bool:
        model = self._model
        lower, upper = implied_box(model, model.lower, model.upper)
        return bool(
            np.isfinite(np.where(model.objective > 0, upper, lower)[model.objective != 0]).all()
        )

    def _is_whole(self, point: Floats) -> bool:
        integers = point[self._model.is_integer]
        is_near = np.abs(integers - integers.round()) <= _FRACTIONAL
        return bool(np.isfinite(point).all() and is_near.all())

    @contextmanager
    def _blamed(self) -> Iterator[None]:
        try:
            with CAPTURE_LOCK if self.interface.captures_output else nullcontext():
                yield
        except Exception as error:
            raise MasterError(f"the MIP solver {self.name} failed: {error}") from error
