"""CPLEX. Its persistent interface takes lazy cuts."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any

import numpy as np

from pyomo_spca.solvers.backends.generic import Callback, GenericMaster
from pyomo_spca.solvers.backends.interfaces import Reply


class CplexMaster(GenericMaster):
    """Solves one tree."""

    option_names = {
        "time_limit": "timelimit",
        "rel_gap": "mip_tolerances_mipgap",
        "abs_gap": "mip_tolerances_absmipgap",
        "threads": "threads",
    }
    # It switches off the unsound reductions by itself.
    lazy_options = {}

    def _run(self, options: dict[str, Any], seconds: float | None) -> Reply:
        reply = super()._run(options, seconds)
        if self.is_lazy:
            solution = self.interface.native_model().solution
            status, codes = solution.get_status(), solution.status
            reply.nodes = solution.progress.get_num_nodes_processed()
            # Pyomo calls these endings errors, and drops their bound.
            if "limit" in codes[status]:
                reply.ending, reply.lower_bound = "other", solution.MIP.get_best_objective()
                if solution.is_primal_feasible():
                    reply.points = [
                        np.array(solution.get_values(self.interface.native_variables()))
                    ]
            elif status in (codes.MIP_abort_feasible, codes.MIP_abort_infeasible):
                reply.ending = "interrupted"
        return reply

    @contextmanager
    def _lazy_cuts(self, callback: Callback) -> Iterator[None]:
        from cplex.callbacks import Context

        model = self.interface.native_model()
        indices = model.variables.get_indices(self.interface.native_variables())

        def invoke(context: Any) -> None:
            if not context.is_candidate_point():
                return
            if cuts := callback.cuts(context.get_candidate_point(indices), context.abort):
                context.reject_candidate(
                    [[[indices[j] for j in c.columns], c.coefficients.tolist()] for c in cuts],
                    "L" * len(cuts),
                    [float(cut.upper) for cut in cuts],
                )

        # It would remark on the callback at every solve.
        model.set_warning_stream(None)
        model.set_log_stream(None)
        model.set_callback(SimpleNamespace(invoke=invoke), Context.id.candidate)
        try:
            yield
        finally:
            model.set_callback(None, 0)
