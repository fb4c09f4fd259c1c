"""When a solve is finished, and what it may then claim. Everything here maximises."""

from __future__ import annotations

import math
import numbers
import time
from dataclasses import dataclass
from typing import Literal, TypeAlias

Status: TypeAlias = Literal["optimal", "infeasible", "time_limit", "interrupted", "feasible"]

DEFAULT_REL_GAP = 1e-4
#: The fraction of an objective's scale below which a difference is rounding.
ROUNDING = 1e-9


def relative_gap(value: float, bound: float) -> float:
    """Return |bound - value| / |value|."""
    if bound == value:
        return 0.0
    return abs(bound - value) / abs(value) if value and math.isfinite(value) else math.inf


@dataclass(frozen=True)
class Tolerance:
    """How near a bound must come to a value to prove it optimal. Either gap suffices."""

    rel_gap: float
    abs_gap: float

    @classmethod
    def create(cls, rel_gap: float | None, abs_gap: float | None, scale: float) -> Tolerance:
        """Check a user's gaps, and fill in the defaults for an objective of size `scale`."""
        return cls(
            DEFAULT_REL_GAP if rel_gap is None else _read_limit(rel_gap, "rel_gap"),
            max(ROUNDING * scale, 0.0 if abs_gap is None else _read_limit(abs_gap, "abs_gap")),
        )

    def allowance(self, value: float) -> float:
        """Return how far above `value` a bound may lie."""
        return max(self.rel_gap * abs(value), self.abs_gap)

    def level(self, value: float) -> float:
        """Return the level to refute: if nothing reaches it, `value` is optimal."""
        if not math.isfinite(value):
            return value
        # With a gap above 100%, the level would fall as a negative value rose.
        return value + 0.99 * max(min(self.rel_gap, 1.0) * abs(value), self.abs_gap)

    def closes(self, value: float, bound: float) -> bool:
        """Say whether `bound` proves `value` optimal."""
        return math.isfinite(value) and bound - value <= self.allowance(value)


class OutOfTimeError(Exception):
    """The clock ran out during set-up that is useless unless whole."""


class Clock:
    """The time limit of one solve, and whether the user has interrupted it."""

    def __init__(self, time_limit: float | None = None) -> None:
        self._start = time.perf_counter()
        self.time_limit = math.inf if time_limit is None else _read_limit(time_limit, "time_limit")
        #: Set by whoever catches KeyboardInterrupt.
        self.interrupted = False

    @property
    def elapsed(self) -> float:
        """Seconds since the solve began."""
        return time.perf_counter() - self._start

    @property
    def remaining(self) -> float:
        """Seconds left, which may be infinite."""
        return 0.0 if self.interrupted else max(0.0, self.time_limit - self.elapsed)

    @property
    def expired(self) -> bool:
        """Whether the solve must stop now."""
        return self.remaining == 0.0


def derive_status(value: float, bound: float, tolerance: Tolerance, clock: Clock) -> Status:
    """Return the status that a recomputed value and a valid bound justify.

    The value is -inf while no feasible point is known, and the bound is -inf once none
    can exist. Every solver takes its status from here.
    """
    if tolerance.closes(value, bound):
        return "optimal"
    if bound == -math.inf:
        return "infeasible"
    if clock.interrupted:
        return "interrupted"
    return "time_limit" if clock.expired else "feasible"


def _read_limit(limit: object, name: str) -> float:
    if isinstance(limit, bool) or not isinstance(limit, numbers.Real):
        raise TypeError(f"{name} must be a number, not {limit!r}")
    if not float(limit) >= 0:
        raise ValueError(f"{name} must be zero or more, not {limit!r}")
    return float(limit)
