"""Share a solve between its methods."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any

from pyomo_spca.core.common.clock import Clock
from pyomo_spca.core.common.progress import Progress

#: Work is counted in steps of about a nanosecond. Schedules use it in place of time, so that
#: the same call gives the same answer however busy the machine is.
WORK_PER_SECOND = 10**9
#: Most proofs end within the first round. Each later one is as long as all before it.
FIRST_ROUND, LONGEST_ROUND = WORK_PER_SECOND // 100, WORK_PER_SECOND // 2
#: The largest part of a time limit that one round takes, so that every method gets turns.
_ROUND_OF_LIMIT = 0.1


class Method(ABC):
    """One way to improve the incumbent or the bound. It works in turns, and can be resumed."""

    #: Its name in the log and in the results.
    name = "search"
    #: A method that loses its work when it is stopped waits until it has earned this much.
    least_turn = 0.0

    @abstractmethod
    def share(self, elapsed: float) -> float:
        """Return its weight among the methods, once the solve has done `elapsed` work.

        The proof's is about 1. Zero means that it has nothing to do now.
        """

    @abstractmethod
    def run(self, work: float) -> float:
        """Do about so much work, and return how much it was."""


class Scheduler:
    """Deals each round's work out by shares. A method that overruns pays it back by waiting."""

    def __init__(self, progress: Progress[Any], methods: Iterable[Method]) -> None:
        self._progress = progress
        self._credit = dict.fromkeys(methods, 0.0)
        self.elapsed = 0.0

    def run(self, work: float = math.inf) -> float:
        """Return the work done: `work`, or less if the solve is finished or no method can go on."""
        progress, start = self._progress, self.elapsed
        while not progress.finished and (left := start + work - self.elapsed) > 0:
            shares = {m: share for m in self._credit if (share := m.share(self.elapsed)) > 0}
            if not shares:
                break
            longest = _ROUND_OF_LIMIT * progress.clock.time_limit * WORK_PER_SECOND
            length = max(min(self.elapsed, LONGEST_ROUND, longest, left), FIRST_ROUND)
            for method, share in shares.items():
                self._credit[method] += length * share / sum(shares.values())
                if method.least_turn and len(shares) == 1:
                    self._turn(method, max(left, method.least_turn))
                elif self._credit[method] > method.least_turn and not progress.finished:
                    self._turn(method, self._credit[method])
        return self.elapsed - start

    def _turn(self, method: Method, work: float) -> None:
        with self._progress.timing(method.name):
            spent = method.run(work)
        self._credit[method] = min(self._credit[method] - spent, 0.0)
        self.elapsed += spent
        self._progress.report(method.name)


def proof_share(clock: Clock) -> float:
    """Return the fraction of a long solve that goes to the proof, and not to open bounds."""
    # A generous time limit must not slow a proof down. Open bounds fall with the logarithm
    # of the work, so they lose little by starting late.
    return 0.15 if _is_late(clock) else 0.9


def bound_share(clock: Clock, elapsed: float) -> float:
    """Return the fraction for methods that only narrow a gap. A short solve pays for none."""
    return 1 - proof_share(clock) if elapsed >= LONGEST_ROUND or _is_late(clock) else 0.0


def _is_late(clock: Clock) -> bool:
    return clock.elapsed >= 0.2 * clock.time_limit
