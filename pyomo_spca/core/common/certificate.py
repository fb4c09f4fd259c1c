"""When a solve is finished, and what it may then claim. Everything here maximises."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Literal, TypeAlias

from pyomo_spca.core.common.clock import Clock

Status: TypeAlias = Literal["optimal", "infeasible", "time_limit", "interrupted", "feasible"]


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
    #: A part of a model has its relative gap measured on its own value plus this.
    offset: float = 0.0

    def allowance(self, value: float) -> float:
        """Return how far above `value` a bound may lie."""
        return max(self.rel_gap * abs(value + self.offset), self.abs_gap)

    def level(self, value: float) -> float:
        """Return the level to refute: if nothing reaches it, `value` is optimal."""
        if not math.isfinite(value):
            return value
        # With a gap above 100%, the level would fall as a negative value rose.
        return value + 0.99 * min(
            self.allowance(value), max(abs(value + self.offset), self.abs_gap)
        )

    def closes(self, value: float, bound: float) -> bool:
        """Say whether `bound` proves `value` optimal."""
        return math.isfinite(value) and bound - value <= self.allowance(value)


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
