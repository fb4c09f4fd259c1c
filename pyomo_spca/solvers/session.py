"""One solve of a model with blocks, from its first bound to what the user is told."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from pyomo_spca.core.certificate import Clock, OutOfTimeError
from pyomo_spca.core.host import Host
from pyomo_spca.core.progress import Progress
from pyomo_spca.solvers.base import Outcome, write_line
from pyomo_spca.solvers.log import ProgressTable
from pyomo_spca.solvers.reading import Reading


class Session:
    """Holds the `progress` that the parts of a solve work on.

    If the model is unbounded provided that it is feasible, `progress` has no objective: all
    that is left is to find a point.
    """

    def __init__(self, reading: Reading, config: Any, clock: Clock) -> None:
        self._reading, self._config, self._clock = reading, config, clock
        model, tolerance = reading.model, reading.tolerance(config.rel_gap, config.abs_gap)
        self.progress, self.host = Progress(model, tolerance, clock), Host(model, clock, tolerance)
        self._has_ray = False
        if self.progress.bound < math.inf:
            return
        # The blocks' columns are bounded, so a ray of the relaxation is a ray of the model.
        relaxation = self.host.relax(model.lower, model.upper)
        if relaxation.status == "stopped" and not clock.expired:
            raise RuntimeError(
                "HiGHS failed on the model's linear relaxation: check its coefficients"
            )
        if relaxation.status != "unbounded":
            self.progress.prove(relaxation.value + tolerance.abs_gap / 2, "linear relaxation")
            return
        self._has_ray = True
        model = replace(model, objective=np.zeros(len(model.objective)), offset=0.0)
        self.progress, self.host = Progress(model, tolerance, clock), Host(model, clock, tolerance)

    @contextmanager
    def running(self, title: str) -> Iterator[None]:
        """Keep the log, and end quietly on Ctrl-C or a time-out."""
        table, write = None, partial(write_line, self._config)
        if self._config.tee:
            write(title)
            table = ProgressTable(self.progress, self._reading.user_objective, write)
            self.progress.report = table.report
        try:
            yield
        except OutOfTimeError:
            pass
        except KeyboardInterrupt:
            self._clock.interrupted = True
        if table is not None:
            table.close()

    def outcome(self) -> Outcome:
        """Return what has been found and proven, and by which part."""
        reading, progress, to_user = self._reading, self.progress, self._reading.user_objective
        status, history = progress.status, progress.history
        if self._has_ray:
            bound, history = to_user(-math.inf if status == "infeasible" else math.inf), []
            outcome = Outcome("unbounded" if status == "optimal" else status, bound=bound)
        else:
            outcome = reading.outcome(status, progress.point, progress.value, progress.bound)
        outcome.times.update(progress.seconds)
        outcome.info.update(
            nodes=progress.nodes.total(),
            cuts=progress.cuts.total(),
            nodes_by_part=dict(progress.nodes),
            cuts_by_kind=dict(progress.cuts),
            found_by=progress.found_by,
            proved_by=progress.proved_by,
            history=tuple((at, to_user(value), to_user(bound)) for at, value, bound in history),
        )
        return outcome
