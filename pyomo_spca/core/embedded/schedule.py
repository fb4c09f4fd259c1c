"""Share a solve's time between the searches and the MIP solver, by what each achieves."""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from functools import cached_property

from pyomo_spca.core.anytime import proof_share
from pyomo_spca.core.arrays import Ints
from pyomo_spca.core.embedded.search import SOURCE, EmbeddedSearch
from pyomo_spca.core.embedded.unconstrained import UnconstrainedSearch
from pyomo_spca.core.host import Host
from pyomo_spca.core.progress import Progress
from pyomo_spca.core.reach import Reach
from pyomo_spca.core.search.forest import Workers

#: The master's time for each second of the search's, while the search does well and badly.
_MASTER_SHARES = {True: 0.08, False: 20.0}
#: A master that is stopped starts its tree afresh. So each turn is at least this many times
#: as long as those before it together.
_TURN_GROWTH = {True: 1.0, False: 16.0}
_FIRST_TURN = 0.3
#: The part of the gap that the variances must be able to explain, for the search to suit it.
_VARIANCE_SHARE = 0.25


class Schedule:
    """Runs the parts in turn."""

    def __init__(self, progress: Progress, host: Host, threads: int) -> None:
        self._progress, self._host = progress, host
        self._workers = workers = Workers(threads)
        self._supports: dict[Reach, Ints] = {}
        if _selections_are_impossible(progress):
            progress.prove(-math.inf, "variable bounds")
        self._unconstrained = [
            UnconstrainedSearch(progress, host, reach, sign, workers, self._offer)
            for reach in host.reaches
            for sign in reach.sides
            if not progress.is_settled
        ]
        self._unconstrained_credit = 0.0

    def run_without_branching(self) -> None:
        """Find the best point that the heuristics can, and the best bound that the root gives."""
        for part in self._unconstrained:
            self._timed(part.run_without_branching)
        if not (self._progress.finished or self._host.is_plain):
            search = EmbeddedSearch(self._progress, self._host, self._workers)
            self._timed(search.run_without_branching)

    def run(self, run_master: Callable[[float], None]) -> None:
        """Work until the solve is finished, or the searches have nothing left to try.

        `run_master` continues the outer approximation for about so many seconds.
        """
        progress = self._progress
        for part in self._unconstrained:
            self._timed(part.run_round)
            while self._host.is_plain and not (part.finished or progress.finished):
                self._timed(part.run_round)
        if progress.finished:
            return
        search, spent = EmbeddedSearch(progress, self._host, self._workers), 0.0
        while not (progress.finished or search.is_exhausted):
            seconds = self._timed(search.run_round)
            self._limit_variances(0.4 * (1 - proof_share(progress.clock)) * seconds)
            if progress.finished:
                return
            suits = search.is_productive and self._variances_matter()
            turn = _MASTER_SHARES[suits] * progress.seconds[SOURCE] - spent
            if turn >= max(_FIRST_TURN, _TURN_GROWTH[suits] * spent):
                start = time.perf_counter()
                run_master(turn if spent else _FIRST_TURN)
                spent += time.perf_counter() - start

    def _variances_matter(self) -> bool:
        """Say whether the gap is about eigenvalues, and not about the host's own integers."""
        if self._progress.point is None:
            return True
        best, worst = self._linear_bounds
        return best - worst >= _VARIANCE_SHARE * (best - self._progress.value)

    @cached_property
    def _linear_bounds(self) -> tuple[float, float]:
        """The LP relaxation's value, and the same with variances that any support can reach."""
        progress, host = self._progress, self._host
        best = host.relax(progress.lower, progress.upper).value
        lower, upper = progress.lower.copy(), progress.upper.copy()
        for reach in host.reaches:
            column, diagonal = reach.block.variance, reach.block.matrix.diagonal / reach.block.unit
            if 1 in reach.sides:
                upper[column] = min(upper[column], diagonal.min())
            if -1 in reach.sides:
                lower[column] = max(lower[column], diagonal.max())
        return best, host.relax(lower, upper).value

    def _limit_variances(self, seconds: float) -> None:
        """Go on without the host's rows. At a large k, that may give the only useful bound."""
        self._unconstrained_credit += seconds
        still_open = [part for part in self._unconstrained if not part.finished]
        if self._unconstrained_credit >= 0.5 * len(still_open):
            self._unconstrained_credit -= sum(self._timed(part.run_round) for part in still_open)

    def _offer(self, reach: Reach, support: Ints) -> None:
        """Try the blocks' own best supports, in case the host accepts them."""
        self._supports[reach] = support
        if len(self._supports) == len(self._host.reaches):
            supports = [self._supports[reach] for reach in self._host.reaches]
            completion = self._host.complete(supports, cutoff=self._progress.value)
            self._progress.offer(completion.point, SOURCE)

    def _timed(self, step: Callable[[], None]) -> float:
        start = time.perf_counter()
        try:
            # Even with no time left, a first step gives a support.
            if not self._progress.is_settled:
                step()
        finally:
            seconds = time.perf_counter() - start
            self._progress.seconds[SOURCE] += seconds
        return seconds


def _selections_are_impossible(progress: Progress) -> bool:
    """Say whether some block has more than k features fixed in, or all of them fixed out."""
    lower, upper = progress.model.lower, progress.model.upper
    return any(
        lower[block.selected].sum() > block.k or not upper[block.selected].any()
        for block in progress.model.blocks
    )
