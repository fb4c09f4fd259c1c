"""HiGHS. It takes no lazy cuts, but it shows each point that it passes."""

from __future__ import annotations

import importlib.util
from collections import deque
from collections.abc import Sequence
from typing import Any

import numpy as np

from pyomo_spca.core.arrays import Floats
from pyomo_spca.core.cuts import Cut
from pyomo_spca.core.linear_model import LinearModel
from pyomo_spca.core.programs import new_highs, stopped_by_ctrl_c
from pyomo_spca.solvers.masters.interfaces import Interface, Reply
from pyomo_spca.solvers.masters.master import Master

_POINTS_KEPT = 200
#: HiGHS's model statuses, as termination conditions.
_ENDINGS = {
    "kOptimal": "optimal",
    "kInfeasible": "infeasible",
    "kUnboundedOrInfeasible": "infeasible",
    **dict.fromkeys(("kTimeLimit", "kIterationLimit", "kSolutionLimit"), "other"),
}


class HighsMaster(Master):
    """Solves again after each round of cuts."""

    option_names = {
        "time_limit": "time_limit",
        "rel_gap": "mip_rel_gap",
        "abs_gap": "mip_abs_gap",
        "threads": "threads",
    }
    defaults = {
        # It gains nothing on dense cuts, and can lose a point that meets a row exactly.
        "presolve": "off",
        # These spend half of each solve on finding points that the cuts would reject anyway.
        "mip_heuristic_run_rins": False,
        "mip_heuristic_run_rens": False,
        "mip_heuristic_run_feasibility_jump": False,
        "mip_heuristic_run_root_reduced_cost": False,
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
            with stopped_by_ctrl_c(highs) as ctrl_c:
                reply = super()._run(options, seconds)
        finally:
            highs.cbMipSolution.unsubscribe(keep)
        if ctrl_c.is_set():
            reply.ending = "interrupted"
        reply.points += passed
        reply.nodes = max(0, highs.getInfo().mip_node_count)
        return reply


class HighsArrays(Interface):
    """Hands arrays to highspy. Pyomo's interface takes longer over a dense cut than HiGHS does."""

    is_persistent = True

    def is_available(self) -> bool:
        return importlib.util.find_spec("highspy") is not None

    def load(self, model: LinearModel) -> None:
        self._highs = highs = new_highs(model.rows, model.is_integer)
        self._columns = np.arange(len(model.lower), dtype=np.int32)
        rows = np.arange(len(model.row_lower), dtype=np.int32)
        highs.changeRowsBounds(len(rows), rows, model.row_lower, model.row_upper)
        highs.changeColsCost(len(self._columns), self._columns, -model.objective)
        self.set_bounds(model.lower, model.upper)
        self._is_mip = model.is_integer.any()

    def add_cuts(self, cuts: Sequence[Cut]) -> None:
        if not cuts:
            return
        ends = np.cumsum([0, *(len(cut.columns) for cut in cuts)])
        self._highs.addRows(
            len(cuts),
            np.full(len(cuts), -np.inf),
            np.array([cut.upper for cut in cuts]),
            ends[-1],
            ends[:-1],
            np.concatenate([cut.columns for cut in cuts]),
            np.concatenate([cut.coefficients for cut in cuts]),
        )

    def set_bounds(self, lower: Floats, upper: Floats) -> None:
        self._highs.changeColsBounds(len(lower), self._columns[: len(lower)], lower, upper)

    def solve(self, options: dict[str, Any], seconds: float | None) -> Reply:
        highs = self._highs
        for name, setting in options.items():
            if highs.setOptionValue(name, setting).name == "kError":
                raise ValueError(f"it has no option {name} that takes {setting!r}")
        highs.run()
        status, found = highs.getModelStatus().name, highs.getSolution()
        reply = Reply(_ENDINGS.get(status, status))
        if self._is_mip or status == "kOptimal":
            info = highs.getInfo()
            reply.lower_bound = info.mip_dual_bound if self._is_mip else highs.getObjectiveValue()
            reply.points = [np.array(found.col_value)] if found.value_valid else []
        return reply

    def native_model(self) -> Any:
        return self._highs

    def native_variables(self) -> Any:
        return self._columns
