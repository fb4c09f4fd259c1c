"""From the option `mip_solver` to a master."""

from __future__ import annotations

import shutil
from typing import Any

import pyomo.environ as pyo

from pyomo_spca.solvers.masters.cbc import CbcMaster
from pyomo_spca.solvers.masters.cplex import CplexMaster
from pyomo_spca.solvers.masters.glpk import GlpkMaster
from pyomo_spca.solvers.masters.gurobi import GurobiMaster
from pyomo_spca.solvers.masters.highs import HighsArrays, HighsMaster
from pyomo_spca.solvers.masters.interfaces import Interface, interface_for
from pyomo_spca.solvers.masters.master import Master, MasterError
from pyomo_spca.solvers.masters.scip import ScipMaster
from pyomo_spca.solvers.masters.xpress import XpressMaster

#: Each solver that we know, by the word in its interfaces' modules, and how to get it.
_FAMILIES: dict[str, tuple[type[Master], str]] = {
    "highs": (HighsMaster, "pip install highspy"),
    "glpk": (GlpkMaster, "conda install -c conda-forge glpk, or apt install glpk-utils"),
    "cbc": (CbcMaster, "conda install -c conda-forge coin-or-cbc, or apt install coinor-cbc"),
    "gurobi": (GurobiMaster, "pip install gurobipy"),
    "cplex": (CplexMaster, "pip install cplex"),
    "xpress": (XpressMaster, "pip install xpress"),
    "scip": (ScipMaster, "pip install pyscipopt"),
}
_NOT_MIP_SOLVERS = ("ipopt", "pyomo_spca.solvers")


def choose_master(mip_solver: Any, config: Any) -> Master:
    """Return the master for a solver's name or object. Nothing is built yet.

    It takes `solver_options` and `threads` from `config`.
    """
    if isinstance(mip_solver, str):
        name, interface = mip_solver, _interface_by_name(mip_solver)
    elif callable(getattr(mip_solver, "solve", None)) and not isinstance(mip_solver, type):
        name = getattr(mip_solver, "name", None) or type(mip_solver).__name__
        interface = interface_for(mip_solver)
    else:
        raise TypeError(f"mip_solver must be a solver's name or a solver, not {mip_solver!r}")
    modules = [kind.__module__.lower() for kind in type(interface.solver).__mro__]
    origins = " ".join(module for module in modules if module.startswith("pyomo"))
    if any(word in origins for word in _NOT_MIP_SOLVERS):
        raise MasterError(
            f"{name} is not a solver for mixed-integer linear programs, so it cannot be the "
            "mip_solver. Leave the option out to use highs."
        )
    origins += " highs" if isinstance(interface, HighsArrays) else ""
    family = next((entry for word, entry in _FAMILIES.items() if word in origins), None)
    master, remedy = family or (Master, "see its documentation")
    if not interface.is_available():
        raise MasterError(
            f"the MIP solver {name} is not available. To get it: {remedy}. "
            "Or leave mip_solver out to use highs."
        )
    return master(interface, name, config.solver_options.value(), config.threads or None)


def _interface_by_name(name: str) -> Interface:
    if name == "highs":
        return HighsArrays(None)
    # A bare vendor's name means its best interface, if the Python bindings are there.
    if name in _FAMILIES and f"{name}_persistent" in pyo.SolverFactory:
        interface = interface_for(pyo.SolverFactory(f"{name}_persistent"))
        if interface.is_available():
            return interface
    # Pyomo takes any other executable's name for an AMPL solver.
    if name.partition(":")[0] not in pyo.SolverFactory and not shutil.which(name):
        raise MasterError(
            f"Pyomo knows no solver named {name!r}. Choose one of {', '.join(_FAMILIES)}; "
            "highs is installed with this package."
        )
    return interface_for(pyo.SolverFactory(name))
