"""What a solve knows so far. The search and the outer approximation both add to it."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Callable

import numpy as np

from pyomo_spca.core.arrays import Floats
from pyomo_spca.core.certificate import Clock, Status, Tolerance, derive_status
from pyomo_spca.core.linear_model import LinearModel

#: How far a solver's tolerances can move a bound, as a fraction of the objective's terms.
_TRUSTED = 1e-6
_TRUSTED_ABSOLUTE = 1e-3


class InvalidBoundError(RuntimeError):
    """A bound, or a verdict of infeasibility, contradicts a point known to be feasible."""


class Progress:
    """The incumbent and the best bound of a maximisation, and which part supplied each."""

    def __init__(self, model: LinearModel, tolerance: Tolerance, clock: Clock) -> None:
        self.model, self.tolerance, self.clock = model, tolerance, clock
        self.point: Floats | None = None
        self.value = -math.inf
        self.found_by: str | None = None
        #: Column bounds that every point better than the incumbent obeys.
        self.lower, self.upper = model.lower.copy(), model.upper.copy()
        self.bound = -math.inf if _has_impossible_row(model) else self._box_bound()
        self.proved_by = "variable bounds"
        #: Nodes by part, cuts by kind and seconds by part.
        self.nodes: Counter[str] = Counter()
        self.cuts: Counter[str] = Counter()
        self.seconds: defaultdict[str, float] = defaultdict(float)
        #: Seconds, value and bound after each improvement.
        self.history: list[tuple[float, float, float]] = []
        #: Called with a part's name when it has worked, and whether it improved the incumbent.
        self.report: Callable[[str, bool], None] = lambda source, improved: None

    @property
    def level(self) -> float:
        """The objective value to refute: if nothing reaches it, the incumbent is optimal."""
        return self.tolerance.level(self.value)

    @property
    def status(self) -> Status:
        """The status that the incumbent and the bound justify."""
        return derive_status(self.value, self.bound, self.tolerance, self.clock)

    @property
    def is_settled(self) -> bool:
        """Whether the model is solved, or proven infeasible."""
        return self.status in ("optimal", "infeasible")

    @property
    def finished(self) -> bool:
        """Whether the model is settled, or the solve is out of time."""
        return self.status != "feasible"

    def objective(self, point: Floats) -> float:
        """Return the objective's value at a point."""
        return float(self.model.objective @ point) + self.model.offset

    def offer(self, point: Floats | None, source: str) -> bool:
        """Take a feasible point as the incumbent if it is better, and say whether it was."""
        if point is None or (value := self.objective(point)) <= self.value:
            return False
        self.check(self.bound, point, self.proved_by)
        self.point, self.value, self.found_by = point, value, source
        self.bound = max(self.bound, value)
        self._record(source, True)
        return True

    def prove(self, bound: float, source: str) -> None:
        """Record that no point better than the incumbent exceeds `bound`."""
        bound = max(bound, self.value)
        if bound < self.bound:
            self.bound, self.proved_by = bound, source
            self._record(source, False)

    def tighten(self, column: int, lower: float, upper: float, source: str) -> None:
        """Record bounds on a column that every point better than the incumbent obeys."""
        self.lower[column] = max(self.lower[column], lower)
        self.upper[column] = min(self.upper[column], upper)
        self.prove(self._box_bound(), source)

    def check(self, bound: float, point: Floats, source: str) -> None:
        """Raise InvalidBoundError if `bound` lies below the value of a feasible point."""
        slack = _TRUSTED * float(np.abs(self.model.objective) @ np.abs(point)) + _TRUSTED_ABSOLUTE
        value = self.objective(point)
        if bound < value - slack - 1e-14 * abs(value):
            claim = "the model infeasible" if bound == -math.inf else "a bound that is too tight"
            raise InvalidBoundError(
                f"{source} reported {claim}: a known feasible point contradicts it, so no "
                "certificate can be given. Try another mip_solver, or tighter tolerances."
            )

    def _box_bound(self) -> float:
        if (self.lower > self.upper).any():
            return -math.inf
        prices = self.model.objective
        return self.objective(np.where(prices > 0, self.upper, np.where(prices < 0, self.lower, 0)))

    def _record(self, source: str, improved: bool) -> None:
        self.history.append((self.clock.elapsed, self.value, self.bound))
        self.report(source, improved)


def _has_impossible_row(model: LinearModel) -> bool:
    lower, upper = model.row_lower, model.row_upper
    is_empty = np.diff(model.rows.indptr) == 0
    unreachable = (lower == math.inf) | (upper == -math.inf)
    return bool(((lower > upper) | unreachable | is_empty & ((lower > 0) | (upper < 0))).any())
