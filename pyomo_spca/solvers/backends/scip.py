"""SCIP. Its persistent interface takes lazy cuts, through a constraint handler."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from pyomo_spca.core.host.master import Cut
from pyomo_spca.core.host.model import LinearModel
from pyomo_spca.solvers.backends.generic import Callback, GenericMaster
from pyomo_spca.solvers.backends.interfaces import Reply

#: Below every built-in handler, so that we see only points that pass the linear rows.
_PRIORITY = -10_000_000


class ScipMaster(GenericMaster):
    """Solves one tree."""

    option_names = {
        "time_limit": "limits/time",
        "rel_gap": "limits/gap",
        "abs_gap": "limits/absgap",
        "threads": "lp/threads",
    }
    # Each of these reasons from the rows that it sees as if there were no others.
    lazy_options = {
        "misc/usesymmetry": 0,
        "misc/allowstrongdualreds": False,
        "misc/allowweakdualreds": False,
        "constraints/components/maxprerounds": 0,
        "constraints/components/propfreq": -1,
    }

    def load(self, model: LinearModel) -> None:
        super().load(model)
        if self.is_lazy:
            self._handler = _cut_handler(self.interface.native_variables())
            self.interface.native_model().includeConshdlr(
                self._handler,
                "spca",
                "outer approximation",
                enfopriority=_PRIORITY,
                chckpriority=_PRIORITY,
                needscons=False,
            )

    def _run(self, options: dict[str, Any], seconds: float | None) -> Reply:
        if self.interface.is_persistent:
            # Otherwise a solve with no change before it resumes, on the clock of the last.
            self.interface.native_model().freeTransform()
        reply = super()._run(options, seconds)
        if self.interface.is_persistent:
            model = self.interface.native_model()
            reply.nodes = model.getNTotalNodes()
            if model.getStatus() in ("sollimit", "bestsollimit", "restartlimit"):
                reply.ending, reply.lower_bound = "other", model.getDualbound()
        return reply

    @contextmanager
    def _lazy_cuts(self, callback: Callback) -> Iterator[None]:
        self._handler.callback = callback
        try:
            yield
        finally:
            self._handler.callback = None


def _cut_handler(variables: list[Any]) -> Any:
    from pyscipopt import SCIP_RESULT, Conshdlr, quicksum

    class CutHandler(Conshdlr):
        callback: Callback | None = None

        def cuts(self, solution: Any) -> list[Cut]:
            if self.callback is None:
                return []
            point = [self.model.getSolVal(solution, variable) for variable in variables]
            return self.callback.cuts(point, self.model.interruptSolve)

        def conscheck(self, _constraints: Any, solution: Any, *_: Any) -> dict[str, Any]:
            is_cut_off = bool(self.cuts(solution))
            return {"result": SCIP_RESULT.INFEASIBLE if is_cut_off else SCIP_RESULT.FEASIBLE}

        def consenfolp(self, *_: Any) -> dict[str, Any]:
            cuts = self.cuts(None)
            for cut in cuts:
                terms = zip(cut.coefficients.tolist(), cut.columns.tolist(), strict=True)
                self.model.addCons(quicksum(a * variables[j] for a, j in terms) <= cut.upper)
            return {"result": SCIP_RESULT.CONSADDED if cuts else SCIP_RESULT.FEASIBLE}

        consenfops = consenfolp

        def conslock(self, _constraint: Any, kind: int, positive: int, negative: int) -> None:
            # A cut to come may hold any variable, on either side. Without these locks,
            # presolve fixes variables that seem free and returns a wrong optimum.
            for variable in variables:
                self.model.addVarLocksType(variable, kind, positive + negative, positive + negative)

    return CutHandler()
