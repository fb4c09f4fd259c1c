"""Solve the independent parts of a model one by one."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from pyomo_spca.core.common.arrays import Ints
from pyomo_spca.core.common.certificate import Tolerance
from pyomo_spca.core.common.options import Settings
from pyomo_spca.core.engine import Engine
from pyomo_spca.core.host.completion import Host
from pyomo_spca.core.host.progress import ModelProgress
from pyomo_spca.core.host.structure import independent_parts, part_of
from pyomo_spca.core.loadings.host import new_host
from pyomo_spca.core.methods.scheduler import FIRST_ROUND, WORK_PER_SECOND, Method, Scheduler
from pyomo_spca.core.outer.choice import Cuts

#: A part's gap is this fraction of the whole's, as values of both signs may cancel.
_TIGHTER = 0.5
_HOST_TURN, _HOST_SHARE = 3 * WORK_PER_SECOND, 4.0


def engine_by_parts(host: Host, settings: Settings, cuts: Cuts) -> Engine | Parts:
    """Return what solves a model, whole or in its parts."""
    model, new_engine = host.model, partial(Engine, settings=settings, cuts=cuts)
    is_one = host.progress.is_settled or (len(model.blocks) == 1 and model.is_in_block.all())
    if is_one or not host.allows_reductions or len(columns := independent_parts(model)) == 1:
        return new_engine(host)
    return Parts(host, columns, new_engine)


class Parts:
    """A resumable solve, like `Engine`."""

    def __init__(
        self, host: Host, columns: list[Ints], new_engine: Callable[[Host], Engine]
    ) -> None:
        self._progress, gaps, parts = host.progress, host.progress.tolerance, list[_Part]()
        parts += [_Part(host, own, parts, new_engine) for own in columns]
        for part in parts:
            part.start(Tolerance(_TIGHTER * gaps.rel_gap, gaps.abs_gap / len(parts)))
        self._scheduler = Scheduler(host.progress, parts)
        self._count, self._rough = len(parts), list(parts)

    def run(self, work: float = math.inf) -> float:
        """Do about so much work, and return how much it was: none if all parts are spent."""
        progress, spent = self._progress, self._scheduler.run(work)
        # Where the values cancel, the gaps must be narrower. The quickest parts go first.
        while spent < work and self._rough and progress.point is not None and not progress.finished:
            self._rough.remove(part := min(self._rough, key=lambda part: part.work))
            part.start(
                Tolerance(0.0, progress.tolerance.allowance(progress.value) / self._count / 2)
            )
            spent += self._scheduler.run(work - spent)
        return spent


class _Part(Method):
    """One part's own solve. The sums of all parts' values and bounds are the whole model's."""

    def __init__(
        self, whole: Host, columns: Ints, parts: list[_Part], new_engine: Callable[[Host], Engine]
    ) -> None:
        self._whole, self._columns = whole, columns
        self._parts, self._new_engine = parts, new_engine
        self._model = part_of(whole.model, columns)
        self.name = "search" if self._model.blocks else "master"
        self._point = None if whole.progress.point is None else whole.progress.point[columns]
        self._bound, self.work = math.inf, 0.0

    def start(self, tolerance: Tolerance) -> None:
        """Begin a solve to this gap, from what is known."""
        whole = self._whole.progress
        self._progress = progress = ModelProgress(self._model, tolerance, whole.clock)
        progress.count_with(whole)
        progress.offer(self._point, "warm start")
        progress.prove(self._bound, "earlier solve")
        host = new_host(progress, self._whole.new_master)
        if progress.bound == math.inf:
            progress.prove(host.relax(progress.lower, progress.upper).bound, "linear relaxation")
        self._engine, self._is_spent = self._new_engine(host), False
        self._pass_on(progress.proved_by)
        progress.listeners.append(lambda source, _: self._pass_on(source))

    def share(self, elapsed: float) -> float:
        # A host alone goes to the MIP solver, which would lose its tree at the end of a turn.
        self.least_turn = 0.0 if self._model.blocks else max(_HOST_TURN, 8 * self.work)
        if self._progress.finished or self._is_spent:
            return 0.0
        return 1.0 if self._model.blocks else _HOST_SHARE

    def run(self, work: float) -> float:
        spent = self._engine.run(work)
        self._is_spent, self.work = not spent, self.work + spent
        return spent + FIRST_ROUND / 10

    def _pass_on(self, source: str) -> None:
        own, whole, is_new = (
            self._progress,
            self._whole.progress,
            self._progress.point is not self._point,
        )
        if is_new or own.bound < self._bound:
            self._point, self._bound = own.point, own.bound
            if is_new and all(part._point is not None for part in self._parts):
                point = np.empty(len(whole.lower))
                for part in self._parts:
                    point[part._columns] = part._point
                whole.offer(point, source)
            bounds = [part._bound for part in self._parts]
            whole.prove_of_better(
                -math.inf if -math.inf in bounds else whole.model.offset + sum(bounds), source
            )
        whole.report(source)
