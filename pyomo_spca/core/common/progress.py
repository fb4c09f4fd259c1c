"""What a solve knows so far. Every method of it reads this, and adds to it."""

from __future__ import annotations

import math
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Generic, TypeVar

from pyomo_spca.core.common.certificate import Status, Tolerance, derive_status
from pyomo_spca.core.common.clock import Clock
from pyomo_spca.core.common.errors import InvalidBoundError
from pyomo_spca.core.common.tolerances import CONTRADICTION

Point = TypeVar("Point")


class Progress(Generic[Point]):
    """The incumbent and the best bound of a maximisation, and which method supplied each."""

    #: Whether more than one optimum is wanted, so that no reduction may keep only one.
    is_pool = False

    def __init__(self, tolerance: Tolerance, clock: Clock, bound: float, source: str) -> None:
        self.tolerance, self.clock = tolerance, clock
        self.point: Point | None = None
        self.value = -math.inf
        self.found_by: str | None = None
        self.bound, self.proved_by = bound, source
        #: Nodes by method, cuts by kind and seconds by method.
        self.nodes: Counter[str] = Counter()
        self.cuts: Counter[str] = Counter()
        self.seconds: defaultdict[str, float] = defaultdict(float)
        #: Other events by name, such as "rounds" of a master.
        self.counts: Counter[str] = Counter()
        #: Seconds, value and bound after each improvement.
        self.history: list[tuple[float, float, float]] = []
        #: Each is called with a method's name when it has worked, and whether it found a point.
        self.listeners: list[Callable[[str, bool], None]] = []
        self._least_bound = -math.inf

    @property
    def level(self) -> float:
        """The value to refute: if nothing reaches it, the incumbent is optimal."""
        return self.tolerance.level(self.value)

    @property
    def status(self) -> Status:
        """The status that the incumbent and the bound justify."""
        return derive_status(self.value, self.bound, self.tolerance, self.clock)

    @property
    def is_settled(self) -> bool:
        """Whether the problem is solved, or proven infeasible."""
        return self.bound == -math.inf or self.tolerance.closes(self.value, self.bound)

    @property
    def finished(self) -> bool:
        """Whether the problem is settled, or the solve is out of time."""
        return self.is_settled or self.clock.expired

    def accept(self, point: Point, value: float, source: str, terms: float = 0.0) -> bool:
        """Take a feasible point as the incumbent if it is better, and say whether it was.

        `terms` is the size of what its value was summed from, if that is more than the value.
        """
        if not value > self.value:
            return False
        self._least_bound = value - CONTRADICTION * max(terms, abs(value)) - self.tolerance.abs_gap
        self._check(self.bound, self.proved_by)
        self.point, self.value, self.found_by = point, value, source
        self.bound = max(self.bound, value)
        self._record(source, True)
        return True

    def prove(self, bound: float, source: str) -> None:
        """Record that no feasible point exceeds `bound`. The incumbent must agree."""
        self._check(bound, source)
        if (bound := max(bound, self.value)) < self.bound:
            self.bound, self.proved_by = bound, source
            self._record(source, False)

    def prove_of_better(self, bound: float, source: str) -> None:
        """Record a bound that holds only for the points that beat the incumbent."""
        self.prove(max(bound, self.value), source)

    def count_with(self, other: Progress[Any]) -> None:
        """Add this solve's counts to those of the one that it serves."""
        self.nodes, self.cuts, self.counts = other.nodes, other.cuts, other.counts

    def report(self, source: str, improved: bool = False) -> None:
        """Tell the listeners that a method has worked."""
        for listener in self.listeners:
            listener(source, improved)

    @contextmanager
    def timing(self, source: str) -> Iterator[None]:
        """Count the seconds inside as a method's."""
        start = time.perf_counter()
        try:
            yield
        finally:
            self.seconds[source] += time.perf_counter() - start

    def _check(self, bound: float, source: str) -> None:
        if bound < self._least_bound:
            claim = "the model infeasible" if bound == -math.inf else "a bound that is too tight"
            raise InvalidBoundError(
                f"the {source} reported {claim}: a known feasible point contradicts it, so no "
                "certificate can be given. If that is a MIP solver, try another."
            )

    def _record(self, source: str, improved: bool) -> None:
        self.history.append((self.clock.elapsed, self.value, self.bound))
        self.report(source, improved)
