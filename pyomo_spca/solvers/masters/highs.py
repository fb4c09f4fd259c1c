"""HiGHS. It takes no lazy cuts, but it shows each point that it passes."""

from __future__ import annotations

from collections import deque
from typing import Any

import numpy as np

from pyomo_spca.core.arrays import Floats
from pyomo_spca.solvers.masters.interfaces import Reply
from pyomo_spca.solvers.masters.master import Master

_POINTS_KEPT = 200


class HighsMaster(Master):
    """Solves again after each round of cuts."""

    option_names = {
        "time_limit": "time_limit",
        "rel_gap": "mip_rel_gap",
        "abs_gap": "mip_abs_gap",
        "threads": "threads",
    }

    def _run(self, options: dict[str, Any], seconds: float | None) -> Reply:
        highs = self.interface.native_model()
        if "threads" in options:
            # The first solve in a process fixes the thread count, and another count then fails.
            highs.resetGlobalScheduler(True)
        columns = self.interface.native_variables()
        passed: deque[Floats] = deque(maxlen=_POINTS_KEPT)

        def keep(event: Any) -> None:
            passed.append(np.array(event.data_out.mip_solution)[columns])

        highs.cbMipSolution.subscribe(keep)
        try:
            reply = super()._run(options, seconds)
        finally:
            highs.cbMipSolution.unsubscribe(keep)
        reply.points += passed
        reply.nodes = max(0, highs.getInfo().mip_node_count)
        return reply
