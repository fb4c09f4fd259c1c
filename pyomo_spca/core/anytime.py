"""Bounds that keep falling while a proof of optimality is out of reach."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Generic, Protocol, TypeVar

from pyomo_spca.core.certificate import Clock

#: Each rung should cost this many times the last, which wastes the least overall.
_COST_GROWTH = 2.5


def is_late(clock: Clock) -> bool:
    """Say whether so much of the time limit is gone that open bounds come before the proof."""
    return clock.elapsed >= 0.2 * clock.time_limit


def proof_share(clock: Clock) -> float:
    """Return the fraction of a long solve that goes to the proof, and not to open bounds."""
    # A generous time limit must not slow a proof down. Open bounds fall with the logarithm
    # of the work, so they lose little by starting late.
    return 0.15 if is_late(clock) else 0.9


def bisect_levels(
    level: float, bound: float, refutes: Callable[[float], bool], clock: Clock
) -> float:
    """Return about the lowest level from `level` up that a quick test refutes, or else `bound`."""
    floor = low = level
    while bound - low > max(0.02 * (bound - floor), 1e-9 * abs(bound)) and not clock.expired:
        low, bound = (low, level) if refutes(level) else (level, bound)
        level = 0.5 * (low + bound)
    return bound


class Attempt(Protocol):
    """The state of one search for a point above a level."""

    @property
    def work(self) -> int: ...


State = TypeVar("State", bound=Attempt)
State_contra = TypeVar("State_contra", bound=Attempt, contravariant=True)


class Refuter(Protocol[State_contra]):
    """A solve whose `bound` falls to each level that it refutes."""

    @property
    def bound(self) -> float: ...

    @property
    def level(self) -> float: ...

    def restart(self, attempt: State_contra, /) -> None: ...

    def refute(self, attempt: State_contra, level: float, work: float, /) -> bool: ...


class Ladder(Generic[State]):
    """Refutes ever lower levels. The tree's size grows about exponentially on the way down."""

    def __init__(
        self, search: Refuter[State], attempt: State, first_step: float = 0.25, proves: bool = False
    ) -> None:
        """`first_step` is the fraction of the gap that the first rung takes.

        Unless it `proves`, the ladder leaves the last level to a proof that runs beside it.
        """
        self._proves = proves
        self._search, self._attempt, self._first_step = search, attempt, first_step
        self._level = self._step = math.inf
        self._work_at_start, self._last_cost = 0, math.inf

    def run(self, work: float) -> float:
        """Climb down, and return the work left over once only the proof itself remains."""
        search, attempt = self._search, self._attempt
        stop = attempt.work + work
        while attempt.work < stop:
            if self._level >= search.bound:
                gap = search.bound - search.level
                if math.isinf(self._step):
                    self._step = self._first_step * gap
                if self._step < gap:
                    self._step = min(self._step, 0.5 * gap)
                elif gap <= 0 or not self._proves:
                    return stop - attempt.work
                self._level = max(search.bound - self._step, search.level)
                self._work_at_start = attempt.work
                search.restart(attempt)
            if not search.refute(attempt, self._level, stop - attempt.work):
                break
            cost = max(attempt.work - self._work_at_start, 1)
            growth = math.log(max(cost / self._last_cost, 1.01))
            self._step *= min(max(math.log(_COST_GROWTH) / growth, 0.3), 1.5)
            self._level, self._last_cost = math.inf, cost
        return 0.0
