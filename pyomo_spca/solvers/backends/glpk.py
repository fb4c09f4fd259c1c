"""GLPK, through its executable."""

from __future__ import annotations

import re
from typing import Any

from pyomo_spca.solvers.backends.generic import GenericMaster
from pyomo_spca.solvers.backends.interfaces import Reply

_BOUND_IN_LOG = re.compile(r"^\+.*>= +([-+]?\d\.\d+e[-+]\d+)", re.MULTILINE)
#: The log prints ten digits.
_PRINTED = 1e-9


class GlpkMaster(GenericMaster):
    """Solves again after each round of cuts."""

    option_names = {"time_limit": "tmlim"}
    # Its MIP presolver ignores a row that tightens one bound by 1e-3 or less, and can give a wrong
    # bound where the variances lie far apart.
    defaults = {"nointopt": ""}

    def _run(self, options: dict[str, Any], seconds: float | None) -> Reply:
        reply = super()._run({**options, "tmlim": max(1, round(options["tmlim"]))}, seconds)
        log = self.interface.solver._log
        if re.search(r"(PROBLEM|LP) HAS NO (PRIMAL |INTEGER )?FEASIBLE SOLUTION", log):
            reply.ending = "infeasible"
        elif reply.ending != "optimal":
            # Pyomo reports a bound only for a finished solve.
            bounds = [float(bound) for bound in _BOUND_IN_LOG.findall(log)]
            reply.lower_bound = bounds[-1] - _PRINTED * abs(bounds[-1]) if bounds else None
        return reply
