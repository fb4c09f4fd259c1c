"""HiGHS. It takes no lazy cuts, but it shows each point that it passes."""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from pyomo_spca.core.common.arrays import Floats
from pyomo_spca.core.common.clock import Clock
from pyomo_spca.core.host.highs import Program, stopped_by_ctrl_c
from pyomo_spca.core.host.master import Cut, as_rows
from pyomo_spca.core.host.model import LinearModel
from pyomo_spca.solvers.backends.generic import GenericMaster
from pyomo_spca.solvers.backends.interfaces import Interface, Reply

_POINTS_KEPT = 200
_MANY_ROWS = 50


class HighsMaster(GenericMaster):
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

    def load(self, model: LinearModel) -> None:
        super().load(model)
        # Where the cuts are the lesser part of the model, its own presolve and heuristics pay.
        if (
            model.magnitudes @ model.is_in_block == 0
        ).sum() > 3 * model.is_in_block.sum() + _MANY_ROWS:
            self.defaults = {}

    def _run(self, options: dict[str, Any], seconds: float | None) -> Reply:
        highs = self.interface.native_model()
        if "threads" in options:
            # Our LPs have fixed the size of this thread's pool, and another size would fail.
            highs.resetGlobalScheduler(True)
        columns = self.interface.native_variables()
        passed: deque[Floats] = deque(maxlen=_POINTS_KEPT)

        def keep(event: Any) -> None:
            passed.append(np.array(event.data_out.mip_solution)[columns])

        highs.cbMipSolution.subscribe(keep)
        try:
            with stopped_by_ctrl_c(highs, self.clock):
                reply = super()._run(options, seconds)
        finally:
            highs.cbMipSolution.unsubscribe(keep)
        if self.clock.interrupted:
            reply.ending = "interrupted"
        if (status := highs.getModelStatus().name) == "kObjectiveTarget" or status.endswith(
            "Limit"
        ):
            reply.ending = "other"
        reply.points += passed
        reply.nodes = max(0, highs.getInfo().mip_node_count)
        return reply


class HighsArrays(Interface):
    """Hands arrays to highspy. Pyomo's interface takes longer over a dense cut than HiGHS does."""

    is_persistent = True
    captures_output = False

    def __init__(self, clock: Clock) -> None:
        super().__init__(None)
        self._clock = clock

    def spare(self) -> Interface:
        return HighsArrays(self._clock)

    def is_available(self) -> bool:
        return True

    def load(self, model: LinearModel) -> None:
        self._program = Program(replace(model, offset=0.0), self._clock, integer=True)
        self._lower, self._upper = model.lower.copy(), model.upper.copy()

    def add_cuts(self, cuts: Sequence[Cut]) -> None:
        if cuts:
            rows, limits = as_rows(cuts, len(self._lower))
            self._program.add_rows(rows, np.full(len(cuts), -np.inf), limits)

    def set_bounds(self, lower: Floats, upper: Floats) -> None:
        self._lower[: len(lower)], self._upper[: len(upper)] = lower, upper

    def solve(self, options: dict[str, Any], seconds: float | None) -> Reply:
        self._program.set_options(options)
        found = self._program.solve(self._lower, self._upper, options["time_limit"])
        status = self._program.highs.getModelStatus().name
        ending = (
            "infeasible"
            if found.bound == -np.inf
            else "optimal"
            if status == "kOptimal"
            else "other"
        )
        return Reply(ending, -found.bound, [] if found.point is None else [found.point])

    def native_model(self) -> Any:
        return self._program.highs

    def native_variables(self) -> Any:
        return slice(None)
