"""Gurobi. Its persistent interfaces take lazy cuts."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from pyomo_spca.solvers.backends.generic import Callback, GenericMaster
from pyomo_spca.solvers.backends.interfaces import Reply


class GurobiMaster(GenericMaster):
    """Solves one tree."""

    option_names = {
        "time_limit": "TimeLimit",
        "rel_gap": "MIPGap",
        "abs_gap": "MIPGapAbs",
        "threads": "Threads",
    }
    lazy_options = {"LazyConstraints": 1}

    def _run(self, options: dict[str, Any], seconds: float | None) -> Reply:
        reply = super()._run(options, seconds)
        if self.interface.is_persistent:
            from gurobipy import GRB

            model = self.interface.native_model()
            reply.nodes = int(model.NodeCount)
            if model.Status == GRB.INTERRUPTED:
                reply.ending = "interrupted"
            elif model.Status in (
                GRB.WORK_LIMIT,
                GRB.SOLUTION_LIMIT,
                GRB.NODE_LIMIT,
                GRB.USER_OBJ_LIMIT,
            ):
                # Pyomo calls some of these errors, and drops their point.
                reply.ending, reply.lower_bound = "other", model.ObjBound
                variables = self.interface.native_variables()
                reply.points = [np.array(model.getAttr("X", variables))] if model.SolCount else []
        return reply

    @contextmanager
    def _lazy_cuts(self, callback: Callback) -> Iterator[None]:
        from gurobipy import GRB, LinExpr

        solver, model = self.interface.solver, self.interface.native_model()
        variables = self.interface.native_variables()

        def on_event(_model: Any, _solver: Any, where: int) -> None:
            if where == GRB.Callback.MIPSOL:
                for cut in callback.cuts(model.cbGetSolution(variables), model.terminate):
                    body = LinExpr(cut.coefficients.tolist(), [variables[j] for j in cut.columns])
                    model.cbLazy(body <= cut.upper)

        solver.set_callback(on_event)
        try:
            yield
        finally:
            solver.set_callback(None)
