"""One solve of a model with blocks, from its first bound to what the user is told."""

from __future__ import annotations

import math
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any

import numpy as np

from pyomo_spca.core.common.arrays import Floats
from pyomo_spca.core.common.certificate import Tolerance
from pyomo_spca.core.common.clock import Clock
from pyomo_spca.core.common.log import logged
from pyomo_spca.core.common.options import Settings
from pyomo_spca.core.common.progress import Progress
from pyomo_spca.core.conic.lifted_host import LiftedHost
from pyomo_spca.core.host.master import Master
from pyomo_spca.core.host.model import LinearModel
from pyomo_spca.core.host.progress import ModelProgress
from pyomo_spca.core.loadings.host import new_host
from pyomo_spca.reader.reading import Reading
from pyomo_spca.result import Checkpoint
from pyomo_spca.solvers.base import Outcome


class Session:
    """Holds the `host` and its `progress`, which the methods of a solve work on.

    If the model is unbounded provided that it is feasible, they have no objective: all that is
    left is to find a point.
    """

    def __init__(
        self,
        reading: Reading,
        settings: Settings,
        new_master: Callable[[], Master],
        tolerance: Callable[[Reading], Tolerance] | None = None,
        new_progress: Callable[[LinearModel, Tolerance, Clock], ModelProgress] = ModelProgress,
    ) -> None:
        """`tolerance` replaces the gaps of the settings."""
        self.reading, self._settings, self._new_master = reading, settings, new_master
        self._tolerance = tolerance(reading) if tolerance else reading.tolerance(settings)
        self.has_ray, self._new_progress = False, new_progress
        self._start(reading.model)

    @property
    def found(self) -> tuple[Reading, Floats] | None:
        """The point to report, if there is one."""
        point = self.progress.point
        return None if point is None or self.has_ray else (self.reading, point)

    def bound_by_linear_relaxation(self) -> None:
        """Make the bound finite, where the columns' bounds leave it infinite."""
        progress = self.progress
        if progress.bound < math.inf:
            return
        # The blocks' columns are bounded, so a ray of the relaxation is a ray of the model.
        relaxation = self.host.relax(progress.lower, progress.upper)
        if relaxation.has_ray:
            self.drop_objective()
        elif relaxation.bound == math.inf and not progress.clock.expired:
            raise RuntimeError(
                "HiGHS failed on the model's linear relaxation: check its coefficients"
            )
        else:
            progress.prove(relaxation.bound + progress.tolerance.abs_gap / 2, "linear relaxation")

    def drop_objective(self) -> None:
        """Record that the objective grows along a ray."""
        model, self.has_ray = self.host.model, True
        self._start(replace(model, objective=np.zeros(len(model.objective)), offset=0.0))

    def running(self, title: str) -> AbstractContextManager[None]:
        """Keep the log, and end quietly on Ctrl-C or a time-out."""
        return logged(self.progress, title, self._settings, self.reading.user_objective)

    def outcome(self) -> Outcome:
        """Return what has been found and proven, and by which method."""
        reading, progress = self.reading, self.progress
        outcome = outcome_of(
            progress, reading.user_objective, reading.has_objective and not self.has_ray
        )
        if self.has_ray:
            outcome.bound = reading.user_objective(math.copysign(math.inf, progress.bound + 1))
            outcome.status = "unbounded" if progress.status == "optimal" else progress.status
            outcome.info["history"] = ()
        elif progress.point is not None:
            outcome.values = reading.checked_values(progress.point)
        return outcome

    def _start(self, model: LinearModel) -> None:
        self.progress = self._new_progress(model, self._tolerance, self._settings.clock)
        is_lifted = any(block.lifted.size for block in model.blocks)
        self.host = (LiftedHost if is_lifted else new_host)(self.progress, self._new_master)


def outcome_of(
    progress: Progress[Any], to_user: Callable[[float], float], has_objective: bool
) -> Outcome:
    """Return all that a solve reports but the variables' values."""
    outcome = Outcome(progress.status, times=dict(progress.seconds))
    if has_objective:
        outcome.bound = to_user(progress.bound)
        outcome.value = None if progress.point is None else to_user(progress.value)
    outcome.info.update(
        nodes=progress.nodes.total(),
        cuts=progress.cuts.total(),
        nodes_by_part=dict(progress.nodes),
        cuts_by_kind=dict(progress.cuts),
        found_by=progress.found_by,
        proved_by=progress.proved_by,
        history=tuple(Checkpoint(at, *map(to_user, ends)) for at, *ends in progress.history),
    )
    return outcome
