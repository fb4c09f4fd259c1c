"""MIP solvers behind one small interface. No solver's name is tested outside this package."""

from pyomo_spca.solvers.masters.choice import choose_master
from pyomo_spca.solvers.masters.master import Master, MasterError, MasterResult

__all__ = ["Master", "MasterError", "MasterResult", "choose_master"]
