"""The face that our solvers show through `pyomo.environ.SolverFactory` and `pyomo solve`."""

from __future__ import annotations

from typing import Any

from pyomo.common.collections import Bunch
from pyomo.contrib.solver.common.base import LegacySolverWrapper
from pyomo.contrib.solver.common.util import NoOptimalSolutionError
from pyomo.core.base import SymbolMap
from pyomo.core.base.label import NumericLabeler
from pyomo.opt import OptSolver, SolutionStatus, SolverStatus, TerminationCondition

#: Keywords that tools pass to every legacy solver, and that change nothing here.
_IGNORED = ("keepfiles", "report_timing", "warmstart", "file_determinism")
#: Keywords that we accept only when they ask for nothing.
_UNSUPPORTED = ("logfile", "solnfile", "solver_io", "suffixes")


class LegacyInterface(LegacySolverWrapper):
    """Unlike Pyomo's own wrapper, it takes every option per call, and keeps none of them.

    As with other legacy solvers, a solve without a solution returns its status and loads
    nothing.
    """

    def solve(self, model: Any, **options: Any) -> Any:
        """Solve `model`, and return a `pyomo.opt.SolverResults`."""
        for name in _IGNORED:
            options.pop(name, None)
        for name in _UNSUPPORTED:
            if options.pop(name, None):
                raise ValueError(f"{self.name} does not support {name}=")
        if isinstance(options.get("options"), str):
            options["options"] = OptSolver._options_string_to_dict(options["options"])
        config = self._configure(options)
        results = self._results(model, config)
        info = results.extra_info.value()
        if self._is_strict(options) and info["status"] != "optimal":
            raise NoOptimalSolutionError(f"{self.name} ended with the status {info['status']!r}")

        legacy, solution = self._map_results(model, results)
        has_solution = results.solution_loader.get_number_of_solutions() > 0
        if info["status"] == "feasible":
            legacy.solver.status = SolverStatus.ok if has_solution else SolverStatus.warning
            ending = TerminationCondition["feasible" if has_solution else "noSolution"]
            legacy.solver.termination_condition = ending
        if has_solution and info["status"] in ("feasible", "interrupted"):
            solution.status = SolutionStatus.feasible
        legacy.solver.name = self.name
        legacy.solver.wallclock_time = results.timing_info.wall_time
        for name, entry in info.items():
            if name != "status" and isinstance(entry, int | float | str):
                setattr(legacy.solver, name, entry)
        # Kept out of the fields that `results.write` prints, which must be plain values.
        legacy.__dict__["extra_info"] = Bunch(**info)
        legacy.__dict__["timing_info"] = Bunch(**results.timing_info.value())
        legacy._smap_id = None
        if has_solution:
            _deliver(model, results.solution_loader, legacy, solution, config.load_solutions)
        return legacy

    def set_options(self, options: Any) -> None:
        """Take lasting options from a mapping, or from text such as "mip_solver=glpk"."""
        if isinstance(options, str):
            options = OptSolver._options_string_to_dict(options)
        for name, entry in options.items():
            if entry is not None:
                self.options["time_limit" if name == "timelimit" else name] = entry

    def _is_strict(self, options: dict[str, Any]) -> bool:
        """Say whether the user, rather than a default, asks for an exception."""
        name = "raise_exception_on_nonoptimal_result"
        chosen = {entry.name(): entry.value() for entry in self.config.user_values()}
        return bool(options.get(name, chosen.get(name, False)))


def _deliver(model: Any, loader: Any, legacy: Any, solution: Any, load: bool) -> None:
    """Put the solution into the model, or into the results for `model.solutions.load_from`."""
    symbols = SymbolMap(NumericLabeler("x"))
    if not load:
        for variable, value in loader.get_vars().items():
            solution.variable[symbols.getSymbol(variable)] = {"Value": value}
        legacy.solution.insert(solution)
        legacy._smap_id, legacy._smap = id(symbols), symbols
        return
    loader.load_vars()
    if hasattr(model, "solutions"):
        # `pyomo solve` reports the model's values only if a solution is on record.
        model.solutions.clear(clear_symbol_maps=False)
        model.solutions.add_symbol_map(symbols)
        model.solutions.add_solution(solution, id(symbols))
