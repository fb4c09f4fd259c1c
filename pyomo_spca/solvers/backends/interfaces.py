"""How to drive each of Pyomo's generations of solver interface, whatever the solver."""

from __future__ import annotations

import math
import subprocess
import threading
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from pyomo.common.collections import ComponentMap
from pyomo.contrib.appsi import base as appsi
from pyomo.contrib.solver.common.base import LegacySolverWrapper, PersistentSolverBase, SolverBase
from pyomo.solvers.plugins.solvers.persistent_solver import PersistentSolver

from pyomo_spca.core.common.arrays import Floats
from pyomo_spca.core.host.master import Cut
from pyomo_spca.core.host.model import LinearModel
from pyomo_spca.solvers.backends.pyomo_copy import PyomoCopy

#: Held while Pyomo may redirect the process's output, which threads cannot share.
CAPTURE_LOCK = threading.RLock()


@dataclass
class Reply:
    """What an interface said about one solve of a minimisation, not yet checked."""

    #: The name of the termination condition.
    ending: str
    lower_bound: float | None = None
    points: list[Floats] = field(default_factory=list)
    nodes: int = 0


class Interface:
    """A solver from `pyomo.environ.SolverFactory` that is given the whole model each time."""

    is_persistent = False
    #: Whether Pyomo redirects the process's output while it runs.
    captures_output = True

    def __init__(self, solver: Any) -> None:
        self.solver, self._original = solver, solver

    def spare(self) -> Interface:
        """Return a driver that shares no loaded model with this one, and has the same options."""
        if not self.is_persistent:
            return type(self)(self.solver)
        # Gurobi takes the options of a licence only when it makes its environment.
        has_licence = getattr(self.solver, "_manage_env", False)
        keywords = {"manage_env": True, "options": self.own_options()} if has_licence else {}
        with CAPTURE_LOCK:
            driver = type(self)(type(self.solver)(**keywords))
        if hasattr(self.solver, "config"):
            driver.solver.config = self.solver.config()
        driver._original = self.solver
        return driver

    def is_available(self) -> bool:
        """Say whether the solver can be found."""
        with CAPTURE_LOCK:
            return self._is_found()

    def _is_found(self) -> bool:
        return bool(self.solver.available(exception_flag=False))

    def own_options(self) -> dict[str, Any]:
        """Return a copy of the native options that the solver object carries."""
        return dict(getattr(self._original, "options", {}))

    def load(self, model: LinearModel) -> None:
        """Take the model that later calls are about."""
        self.adopt(PyomoCopy(model))

    def adopt(self, problem: PyomoCopy) -> None:
        """Take a model that is already written in Pyomo."""
        self.problem = problem
        if self.is_persistent:
            self.solver.set_instance(self.problem.model)

    def add_cuts(self, cuts: Sequence[Cut]) -> None:
        """Add rows for all later solves."""
        self.problem.add_cuts(cuts)

    def set_bounds(self, lower: Floats, upper: Floats) -> None:
        """Replace the bounds of the leading columns."""
        self.problem.set_bounds(lower, upper)

    def solve(self, options: dict[str, Any], seconds: float | None) -> Reply:
        """Solve with native options, and with Pyomo's own time limit if one is given."""
        keywords: dict[str, Any] = {"load_solutions": False}
        if options:
            keywords["options"] = options
        if seconds is not None:
            keywords["timelimit"] = math.ceil(seconds)
        try:
            results = self.solver.solve(self.problem.model, **keywords)
        except subprocess.TimeoutExpired:
            return Reply("maxTimeLimit")
        reply = Reply(str(results.solver.termination_condition), results.problem.lower_bound)
        nodes = results.solver.statistics.branch_and_bound.number_of_created_subproblems
        reply.nodes = int(nodes) if str(nodes).isdigit() else 0
        if len(results.solution) and results.solution(0).variable:
            entries, names = results.solution(0).variable, results._smap.byObject
            found = (entries.get(names.get(id(v))) for v in self.problem.variables)
            reply.points.append(np.array([entry["Value"] if entry else 0.0 for entry in found]))
        return reply

    def native_model(self) -> Any:
        """Return the solver's own model, where the interface keeps one."""
        return self.solver._solver_model

    def native_variables(self) -> list[Any]:
        """Return the solver's own handle for each column."""
        handles = self.solver._pyomo_var_to_solver_var_map
        is_keyed_by_variable = isinstance(handles, ComponentMap)
        return [handles[v if is_keyed_by_variable else id(v)] for v in self.problem.variables]

    def _point(self, values: Any) -> Floats:
        return np.array([values[variable] for variable in self.problem.variables], float)


class OldPersistentInterface(Interface):
    """A solver that silently ignores each change of which it is not told."""

    is_persistent = True

    def add_cuts(self, cuts: Sequence[Cut]) -> None:
        for row in self.problem.add_cuts(cuts):
            self.solver.add_constraint(row)

    def set_bounds(self, lower: Floats, upper: Floats) -> None:
        for variable in self.problem.set_bounds(lower, upper):
            self.solver.update_var(variable)


class NewInterface(Interface):
    """A solver from `pyomo.contrib.solver`. If persistent, it finds changes by itself."""

    def __init__(self, solver: Any) -> None:
        super().__init__(solver)
        self.is_persistent = isinstance(solver, PersistentSolverBase)
        # The legacy wrapper would keep our options, and hide the solution pool.
        is_wrapped = isinstance(solver, LegacySolverWrapper)
        self._unwrapped: Any = super(LegacySolverWrapper, solver) if is_wrapped else solver

    def _is_found(self) -> bool:
        return bool(self._unwrapped.available())

    def own_options(self) -> dict[str, Any]:
        return dict(self._original.config.solver_options.value())

    def solve(self, options: dict[str, Any], seconds: float | None) -> Reply:
        results = self._unwrapped.solve(
            self.problem.model,
            load_solutions=False,
            raise_exception_on_nonoptimal_result=False,
            solver_options=options,
            **({} if seconds is None else {"time_limit": seconds}),
        )
        reply = Reply(results.termination_condition.name, results.objective_bound)
        if results.solution_status.name in ("optimal", "feasible"):
            loader = results.solution_loader
            for solution in loader.get_solution_ids():
                values = loader.solution(solution).get_vars(self.problem.variables)
                reply.points.append(self._point(values))
        return reply


class AppsiInterface(Interface):
    """An APPSI solver. It finds changes by itself, and takes options only as attributes."""

    def __init__(self, solver: Any) -> None:
        super().__init__(solver)
        self.is_persistent = isinstance(solver, appsi.PersistentBase)
        is_wrapped = isinstance(solver, appsi.LegacySolverInterface)
        self._unwrapped: Any = super(appsi.LegacySolverInterface, solver) if is_wrapped else solver

    def _is_found(self) -> bool:
        return bool(self._unwrapped.available())

    def own_options(self) -> dict[str, Any]:
        return dict(getattr(self._original, "_solver_options", {}))

    def solve(self, options: dict[str, Any], seconds: float | None) -> Reply:
        solver = self.solver
        config, own_options = solver.config, getattr(solver, "_solver_options", {})
        solver.config, solver._solver_options = config(), options
        try:
            solver.config.load_solution = False
            if seconds is not None:
                solver.config.time_limit = seconds
            results = self._unwrapped.solve(self.problem.model)
        finally:
            solver.config, solver._solver_options = config, own_options
        reply = Reply(results.termination_condition.name, results.best_objective_bound)
        if results.best_feasible_objective is not None:
            values = results.solution_loader.get_primals(self.problem.variables)
            reply.points.append(self._point(values))
        return reply


def interface_for(solver: Any) -> Interface:
    """Return the driver for a solver object."""
    if isinstance(solver, SolverBase):
        return NewInterface(solver)
    if isinstance(solver, appsi.Solver):
        return AppsiInterface(solver)
    if isinstance(solver, PersistentSolver):
        return OldPersistentInterface(solver)
    return Interface(solver)
