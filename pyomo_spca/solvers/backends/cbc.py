"""CBC, through its executable."""

from __future__ import annotations

from typing import Any

from pyomo_spca.solvers.backends.generic import GenericMaster
from pyomo_spca.solvers.backends.interfaces import Reply

#: A bound that is read from the log may have as few as six digits, rounded either way.
_PRINTED = 1e-5


class CbcMaster(GenericMaster):
    """Solves again after each round of cuts. It gets no gap, as a gap stop loses the bound."""

    option_names = {"time_limit": "sec", "threads": "threads"}
    time_limit_aliases = ("seconds", "timelimit")
    # By default it measures processor time, and skips improvements below 1e-5.
    defaults = {"timeMode": "elapsed", "increment": 1e-7}

    def _run(self, options: dict[str, Any], seconds: float | None) -> Reply:
        reply = super()._run(options, seconds)
        has_gap = any(name.lower().startswith(("ratio", "allow")) for name in options)
        if reply.ending == "intermediateNonInteger":
            reply.points = []
        if reply.lower_bound is not None and (has_gap or reply.ending != "optimal"):
            reply.lower_bound -= _PRINTED * abs(reply.lower_bound)
        return reply
