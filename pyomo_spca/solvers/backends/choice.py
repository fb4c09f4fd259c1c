"""From the option `mip_solver` to a master."""

from __future__ import annotations

import shutil
from collections.abc import Callable
from typing import Any
from weakref import WeakSet

import pyomo.environ as pyo

from pyomo_spca.core.common.clock import Clock
from pyomo_spca.core.common.errors import MasterError
from pyomo_spca.core.host.master import Master
from pyomo_spca.solvers.backends.cbc import CbcMaster
from pyomo_spca.solvers.backends.cplex import CplexMaster
from pyomo_spca.solvers.backends.generic import GenericMaster
from pyomo_spca.solvers.backends.glpk import GlpkMaster
from pyomo_spca.solvers.backends.gurobi import GurobiMaster
from pyomo_spca.solvers.backends.highs import HighsArrays, HighsMaster
from pyomo_spca.solvers.backends.interfaces import CAPTURE_LOCK, Interface, interface_for
from pyomo_spca.solvers.backends.scip import ScipMaster
from pyomo_spca.solvers.backends.xpress import XpressMaster

#: Each solver that we know, by the word in its interfaces' modules, and how to get it.
_FAMILIES: dict[str, tuple[type[GenericMaster] | None, str]] = {
    "highs": (HighsMaster, "pip install highspy"),
    "glpk": (GlpkMaster, "conda install -c conda-forge glpk, or apt install glpk-utils"),
    "cbc": (CbcMaster, "conda install -c conda-forge coin-or-cbc, or apt install coinor-cbc"),
    "gurobi": (GurobiMaster, "pip install gurobipy"),
    "cplex": (CplexMaster, "pip install cplex"),
    "xpress": (XpressMaster, "pip install xpress"),
    "scip": (ScipMaster, "pip install pyscipopt"),
    "ipopt": (None, "conda install -c conda-forge ipopt"),
    "pyomo_spca.solvers.base": (None, ""),
}


def master_factory(
    mip_solver: Any, options: dict[str, Any], threads: int | None, clock: Clock
) -> Callable[[], Master]:
    """Check a solver's name or object, and return what makes masters of it."""
    name, interface, origins = find_solver(mip_solver, "mip_solver", clock)
    master = _family(origins)[0]
    if master is None:
        raise MasterError(
            f"{name} is not a solver for mixed-integer linear programs, so it cannot be the "
            "mip_solver. Leave the option out to use highs."
        )
    require_available(name, interface, origins)
    if getattr(interface.solver, "_callback_func", None) or getattr(
        interface.solver, "_callback", None
    ):
        raise ValueError(
            f"the solver object {name} has a callback. It would see our private model and not "
            "yours, so it cannot be honoured. Remove it, and use lazy_constraints= for lazy rows."
        )
    master(interface, name, options, None, clock)  # Refuses bad options now.
    made: WeakSet[GenericMaster] = WeakSet()

    def new_master() -> Master:
        # Pyomo cannot run a solver from inside another's callback.
        if any(other.is_solving for other in made):
            return HighsMaster(HighsArrays(clock), "highs", {}, None, clock)
        # The outer approximation keeps its model loaded, so each master has its own solver.
        made.add(new := master(interface.spare(), name, options, threads or None, clock))
        return new

    return new_master


def find_solver(solver: Any, option: str, clock: Clock) -> tuple[str, Interface, str]:
    """Return a solver's name, its driver, and the modules that tell its family."""
    if isinstance(solver, str):
        if solver == "highs" and option == "mip_solver":
            return solver, HighsArrays(clock), solver
        with CAPTURE_LOCK:
            name, interface = solver, _interface_by_name(solver)
    elif callable(getattr(solver, "solve", None)) and not isinstance(solver, type):
        name = getattr(solver, "name", None) or type(solver).__name__
        interface = interface_for(solver)
    else:
        raise TypeError(f"{option} must be a solver's name or a solver, not {solver!r}")
    modules = [kind.__module__.lower() for kind in type(interface.solver).__mro__]
    return name, interface, " ".join(module for module in modules if module.startswith("pyomo"))


def require_available(name: str, interface: Interface, origins: str) -> None:
    """Refuse a solver that is not installed, and say how to get it."""
    if not interface.is_available():
        raise MasterError(
            f"the solver {name} is not available. To get it: {_family(origins)[1]}. "
            "Or leave the option out: the default solvers come with this package."
        )


def _family(origins: str) -> tuple[type[GenericMaster] | None, str]:
    known = (entry for word, entry in _FAMILIES.items() if word in origins)
    return next(known, (GenericMaster, "see its documentation"))


def _interface_by_name(name: str) -> Interface:
    # A bare vendor's name means its best interface, if the Python bindings are there.
    if name in _FAMILIES and f"{name}_persistent" in pyo.SolverFactory:
        interface = interface_for(pyo.SolverFactory(f"{name}_persistent"))
        if interface.is_available():
            return interface
    # Pyomo takes any other executable's name for an AMPL solver.
    if name.partition(":")[0] not in pyo.SolverFactory and not shutil.which(name):
        raise MasterError(
            f"Pyomo knows no solver named {name!r}. MIP solvers include highs, which comes with "
            "this package, glpk, cbc, scip, gurobi, cplex and xpress."
        )
    return interface_for(pyo.SolverFactory(name))
