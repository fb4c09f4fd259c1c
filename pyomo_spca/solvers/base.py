"""What the solver plugins share: their options, their results and their registration."""

from __future__ import annotations

import datetime
import math
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Literal

from pyomo.common.collections import ComponentMap
from pyomo.contrib.solver.common.base import Availability, SolverBase
from pyomo.contrib.solver.common.config import BranchAndBoundConfig
from pyomo.contrib.solver.common.factory import SolverFactory
from pyomo.contrib.solver.common.results import Results, SolutionStatus, TerminationCondition
from pyomo.contrib.solver.common.solution_loader import SolutionLoader
from pyomo.contrib.solver.common.util import (
    NoFeasibleSolutionError,
    NoOptimalSolutionError,
    NoSolutionError,
)
from pyomo.core.staleflag import StaleFlagManager

from pyomo_spca.core.common.certificate import Status, relative_gap
from pyomo_spca.core.common.options import Settings, refuse_unknown
from pyomo_spca.solvers.legacy import LegacyInterface
from pyomo_spca.version import __version__

_SHARED_OPTIONS = ("time_limit", "rel_gap", "abs_gap", "threads")
_TERMINATIONS = {
    "optimal": TerminationCondition.convergenceCriteriaSatisfied,
    "infeasible": TerminationCondition.provenInfeasible,
    "unbounded": TerminationCondition.unbounded,
    "time_limit": TerminationCondition.maxTimeLimit,
    "interrupted": TerminationCondition.interrupted,
    "feasible": TerminationCondition.iterationLimit,
}


@dataclass
class Outcome:
    """What a solve found, in the user's units and sense."""

    status: Status | Literal["unbounded"]
    value: float | None = None
    bound: float | None = None
    #: The value of each variable, or None if there is no point to load.
    values: ComponentMap | None = None
    #: Goes to `results.extra_info`, beside the status and the gap.
    info: dict[str, Any] = field(default_factory=dict)
    #: Seconds by activity. Goes to `results.timing_info`.
    times: dict[str, float] = field(default_factory=dict)


class SPCASolver(SolverBase):
    """A solver plugin. Subclasses extend `CONFIG`, write `_solve` and use `register`."""

    CONFIG = BranchAndBoundConfig()

    def __init__(self, **options: Any) -> None:
        super().__init__(**self._known(options))

    def __reduce__(self) -> tuple[Any, ...]:
        # Pyomo's configuration cannot be pickled, so the options that the user set stand for it.
        options = {entry.name(): entry.value() for entry in self.config.user_values()}
        options = {name: entry for name, entry in options.items() if name in self.CONFIG}
        options["solver_options"] = self.config.solver_options.value()
        return partial(type(self), **{**options, "tee": bool(self.config.tee)}), ()

    def available(self) -> Availability:
        """Say that the plugin can run. The solvers under it are checked by `solve`."""
        return Availability.FullLicense

    def version(self) -> tuple[int, ...]:
        """Return the version of pyomo_spca."""
        return tuple(int(part) for part in __version__.split(".")[:3])

    def solve(self, model: Any, **options: Any) -> Results:
        """Solve `model`. The options override the constructor's, for this call alone."""
        config = self._configure(options)
        results = self._results(model, config)
        status = results.extra_info.status
        if config.raise_exception_on_nonoptimal_result and status != "optimal":
            raise NoOptimalSolutionError(
                f"{self.name} ended with the status {status!r}. To get the results, pass "
                "raise_exception_on_nonoptimal_result=False and load_solutions=False."
            )
        if config.load_solutions:
            if results.solution_status == SolutionStatus.noSolution:
                raise NoFeasibleSolutionError(
                    f"{self.name} ended with the status {status!r} and no solution to load. "
                    "To get the results, pass load_solutions=False."
                )
            results.solution_loader.load_vars()
        return results

    def _solve(self, model: Any, config: Any, settings: Settings) -> Outcome:
        """Solve `model` without changing it."""
        raise NotImplementedError

    def _known(self, options: Mapping[str, Any]) -> dict[str, Any]:
        modern = _modern_names(options)
        refuse_unknown(modern, [*self.CONFIG, "name"], self.name)
        return modern

    def _configure(self, options: Mapping[str, Any]) -> Any:
        options = self._known(options)
        native = {**self.config.solver_options.value(), **dict(options.pop("solver_options", {}))}
        # The pyomo command, and `solver.options`, have no other way to reach our own options.
        ours = {name: native.pop(name) for name in list(native) if name in self.config}
        config = self.config(value={**ours, **options}, preserve_implicit=True)
        # Assigning to the mapping would put back the constructor's entries.
        for name in list(config.solver_options):
            del config.solver_options[name]
        for name, setting in native.items():
            config.solver_options[name] = setting
        return config

    def _results(self, model: Any, config: Any) -> Results:
        results = Results()
        results.timing_info.start_timestamp = datetime.datetime.now(datetime.timezone.utc)
        settings = Settings.read(*(config[name] for name in _SHARED_OPTIONS))
        with ExitStack() as stack:
            if streams := [_beyond_capture(stream, stack) for stream in config.tee]:
                settings = replace(settings, write=partial(_write_line, streams))
            outcome = self._solve(model, config, settings)

        results.solver_name, results.solver_version = self.name, self.version()
        results.solver_config = config
        results.solution_loader = _Solution(model, outcome.values)
        results.termination_condition = _TERMINATIONS[outcome.status]
        results.objective_bound = outcome.bound
        gap = math.inf
        if outcome.values is not None:
            is_optimal = outcome.status == "optimal"
            results.solution_status = SolutionStatus["optimal" if is_optimal else "feasible"]
            results.incumbent_objective = outcome.value
            if outcome.value is not None and outcome.bound is not None:
                gap = relative_gap(outcome.value, outcome.bound)
            elif is_optimal:
                gap = 0.0
        for name, entry in {"status": outcome.status, "gap": gap, **outcome.info}.items():
            results.extra_info[name] = entry
        for name, seconds in outcome.times.items():
            results.timing_info[name] = seconds
        results.timing_info.wall_time = settings.clock.elapsed
        return results


def register(name: str, doc: str) -> Callable[[Any], Any]:
    """Return a class decorator that enters a solver in both of Pyomo's factories."""

    def decorate(solver: Any) -> Any:
        legacy = type(
            f"Legacy{solver.__name__}", (LegacyInterface, solver), {"__module__": __name__}
        )
        globals()[legacy.__name__] = legacy  # Where pickle looks for it.
        return SolverFactory.register(name, doc=doc)(solver, legacy)

    return decorate


def load_values(values: ComponentMap) -> None:
    """Put a solution into its variables, and mark all others as stale."""
    StaleFlagManager.mark_all_as_stale()
    for variable, value in values.items():
        variable.set_value(variable.value if variable.fixed else value, skip_validation=True)
    StaleFlagManager.mark_all_as_stale(delayed=True)


def _beyond_capture(stream: Any, stack: ExitStack) -> Any:
    """Return a copy of the process's own output, which Pyomo redirects while some solvers run."""
    if stream not in (sys.__stdout__, sys.__stderr__):
        return stream
    stream.flush()
    return stack.enter_context(os.fdopen(os.dup(stream.fileno()), "w", encoding=stream.encoding))


def _write_line(streams: Any, line: str) -> None:
    """Write a line of the log to wherever `tee` points."""
    for stream in streams:
        stream.write(line + "\n")
        stream.flush()


class _Solution(SolutionLoader):
    def __init__(self, model: Any, values: ComponentMap | None) -> None:
        self._pyomo_model = model
        self._values = values

    def get_number_of_solutions(self) -> int:
        return int(self._values is not None)

    def get_vars(self, vars_to_load: Sequence[Any] | None = None) -> ComponentMap:
        if self._values is None:
            raise NoSolutionError
        wanted = self._values if vars_to_load is None else vars_to_load
        return ComponentMap((v, self._values[v]) for v in wanted if v in self._values)

    def load_vars(self, vars_to_load: Sequence[Any] | None = None) -> None:
        load_values(self.get_vars(vars_to_load))

    def load_import_suffixes(self) -> None:
        """Leave suffixes alone: there are no duals to import."""


def _modern_names(options: Mapping[str, Any]) -> dict[str, Any]:
    """Return the options with the legacy names translated."""
    modern = dict(options)
    for old, new in (("timelimit", "time_limit"), ("options", "solver_options")):
        given = modern.pop(old, None)
        if given is not None:
            if modern.get(new) is not None:
                raise ValueError(f"{old} and {new} are one option: give only one of them")
            modern[new] = given
    if modern.get("solver_options") is None:
        modern.pop("solver_options", None)
    # Pyomo would take True for one second.
    Settings.read(*(modern.get(name) for name in _SHARED_OPTIONS))
    return modern
