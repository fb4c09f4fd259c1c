"""Xpress. Its persistent interfaces take lazy cuts."""

from __future__ import annotations

import select
import signal
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

from pyomo_spca.core.common.clock import Clock
from pyomo_spca.solvers.backends.generic import Callback, GenericMaster
from pyomo_spca.solvers.backends.interfaces import NewInterface, Reply

#: The kind of candidate that is the solution of a node's LP. Only there can rows be added.
_NODE_SOLUTION = 0


class XpressMaster(GenericMaster):
    """Solves one tree."""

    option_names = {
        "time_limit": "timelimit",
        "rel_gap": "miprelstop",
        "abs_gap": "mipabsstop",
        "threads": "threads",
    }
    time_limit_aliases = ("maxtime", "soltimelimit")
    # By default it prunes nodes a little better than its incumbent, and its bound omits them.
    defaults = {"miprelcutoff": 0.0, "mipaddcutoff": 0.0}
    # Under presolve a cut would have to pass `presolveRow`, which can crash the process.
    lazy_options = {"mipdualreductions": 0, "presolve": 0, "symmetry": 0, "miprestart": 0}

    def _run(self, options: dict[str, Any], seconds: float | None) -> Reply:
        with self._watched(options["timelimit"]) if self.interface.is_persistent else nullcontext():
            reply = super()._run(options, seconds)
        if self.interface.is_persistent:
            import xpress

            problem = self._native()[0]
            attributes = problem.attributes
            reply.nodes = attributes.nodes
            if attributes.solvestatus == xpress.SolveStatus.STOPPED:
                by_user = self.clock.interrupted or attributes.stopstatus == xpress.StopType.CTRLC
                reply.ending = "interrupted" if by_user else "other"
                reply.lower_bound = attributes.bestbound
                problem.postSolve()  # Until then it refuses new rows.
        return reply

    @contextmanager
    def _watched(self, seconds: float) -> Iterator[None]:
        """Stop on time and on Ctrl-C. Xpress removes Python's handler, and overruns its limit."""
        problem, turn, is_hooked = self._native()[0], Clock(seconds), False

        def poll(node: Any, _: Any) -> None:
            nonlocal is_hooked
            if not is_hooked and threading.current_thread() is threading.main_thread():
                is_hooked = True
                signal.signal(signal.SIGINT, signal.getsignal(signal.SIGINT))
            if was_pressed():
                self.clock.interrupt()
            if turn.expired or self.clock.interrupted:
                node.interrupt()

        problem.addCheckTimeCallback(poll, None)
        try:
            with self.clock.catching_ctrl_c(), _ctrl_c_for_any_thread() as was_pressed:
                yield
        finally:
            problem.removeCheckTimeCallback(poll, None)

    @contextmanager
    def _lazy_cuts(self, callback: Callback) -> Iterator[None]:
        problem, variables = self._native()
        indices = [variable.index for variable in variables]

        def on_candidate(node: Any, _: Any, kind: int, cutoff: float) -> tuple[bool, float]:
            point = node.getCallbackSolution()
            cuts = callback.cuts([point[index] for index in indices], node.interrupt)
            if kind != _NODE_SOLUTION:
                return bool(cuts), cutoff
            # Rejecting here would drop the whole node. A new row has it solved again.
            for cut in cuts:
                columns, weights = [indices[j] for j in cut.columns], cut.coefficients.tolist()
                node.addCuts([0], ["L"], [float(cut.upper)], [0, len(columns)], columns, weights)
            return False, cutoff

        problem.addPreIntsolCallback(on_candidate, None)
        try:
            yield
        finally:
            problem.removePreIntsolCallback(on_candidate, None)

    def _native(self) -> tuple[Any, list[Any]]:
        interface, solver = self.interface, self.interface.solver
        if isinstance(interface, NewInterface):
            variables = [solver.get_xpress_var(v) for v in interface.problem.variables]
            return solver.get_xpress_problem(), variables
        return interface.native_model(), interface.native_variables()


@contextmanager
def _ctrl_c_for_any_thread() -> Iterator[Callable[[], bool]]:
    """Yield a test for Ctrl-C. Python's handler waits for the main thread, which Xpress holds."""
    if threading.current_thread() is not threading.main_thread():
        yield bool
        return
    reader, writer = socket.socketpair()
    with reader, writer:
        writer.setblocking(False)
        previous = signal.set_wakeup_fd(writer.fileno())
        try:
            yield (
                lambda: (
                    bool(select.select([reader], [], [], 0)[0]) and signal.SIGINT in reader.recv(64)
                )
            )
        finally:
            signal.set_wakeup_fd(previous)
