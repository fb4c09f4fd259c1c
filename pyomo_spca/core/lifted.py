"""Solve a model with rows on its lifted matrices, through relaxations that have plain blocks.

The tree or the master works on the relaxation. Only the selections that it cannot exclude get a
semidefinite program, and only those programs give points.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import zip_longest

from pyomo_spca.core.common.arrays import Floats, Ints
from pyomo_spca.core.common.options import Settings
from pyomo_spca.core.conic.lifted_host import LiftedHost
from pyomo_spca.core.conic.priced_rows import PricedRows
from pyomo_spca.core.engine import Engine
from pyomo_spca.core.host.completion import Host
from pyomo_spca.core.host.highs import Solution
from pyomo_spca.core.host.progress import ModelProgress
from pyomo_spca.core.methods.scheduler import FIRST_ROUND, WORK_PER_SECOND
from pyomo_spca.core.outer.choice import Cuts

#: A new incumbent has new multipliers. They are taken up after this much work, which doubles.
_FIRST_PATIENCE = WORK_PER_SECOND / 4


class LiftedEngine:
    """A resumable solve, like `Engine`."""

    def __init__(self, host: LiftedHost, settings: Settings, cuts: Cuts) -> None:
        self._host, self._settings, self._cuts = host, settings, cuts
        self._patience = _FIRST_PATIENCE
        self._relax()

    def _relax(self) -> None:
        self._value, self._done = self._host.progress.value, 0.0
        self._engine = Engine(_RelaxedHost(self._host), self._settings, self._cuts)

    def run(self, work: float = math.inf) -> float:
        """Do about so much work, and return how much it was: none if all methods are spent."""
        progress, total = self._host.progress, 0.0
        while total < work and not progress.finished:
            if self._done >= self._patience and progress.value > self._value:
                self._patience *= 2
                self._relax()
            spent = self._engine.run(min(work - total, max(self._done / 2, FIRST_ROUND)))
            if not spent:
                break
            total, self._done = total + spent, self._done + spent
        return total


class _RelaxedHost(Host):
    """Its incumbent is the image of the true one, and its bound is the true model's."""

    is_relaxation = True

    def __init__(self, true: LiftedHost) -> None:
        self._true, self._priced, whole = true, PricedRows(true), true.progress
        own = ModelProgress(self._priced.model, whole.tolerance, whole.clock)
        own.count_with(whole)
        own.seconds = whole.seconds
        own.prove(whole.bound, whole.proved_by)
        super().__init__(own, true.new_master)
        # The priced rows seem to push the lower sides too, where there is nothing to gain.
        pushed = [down.is_pushed for _, down in true.side_pairs]
        idle = [p[1] for p, is_pushed in zip_longest(self.side_pairs, pushed) if not is_pushed]
        self.sides = [side for side in self.sides if side not in idle]
        self.searched_sides = [
            side for up, down in self.side_pairs for side in ((up,) if down in idle else (up, down))
        ]
        self._follow()
        own.listeners.append(self._pass_on)
        self._pass_on(own.proved_by, False)

    @property
    def work(self) -> float:
        return super().work + self._true.work

    def complete(
        self,
        supports: Sequence[Ints],
        fixed: tuple[Ints, Floats] | None = None,
        seconds: float = math.inf,
    ) -> Solution:
        true, own = self._true, list(supports[: len(self._true.model.blocks)])
        bound = super().complete(self._priced.supports(own), fixed, seconds).bound
        if bound > self.progress.level:
            found = true.complete(own, seconds=seconds)
            true.progress.offer(found.point, "cones")
            true.progress.nodes["cones"] += 1
            self._follow()
            bound = min(bound, found.bound)
        return Solution(None, bound)

    def _follow(self) -> None:
        if (whole := self._true.progress).point is not None:
            self.progress.offer(self._priced.image(whole.point), "cones")

    def _pass_on(self, source: str, improved: bool) -> None:
        self._true.progress.prove_of_better(self.progress.bound, self.progress.proved_by)
        self._true.progress.report(source)
