"""A column that stands for a convex term, and is held above it by tangents."""

from __future__ import annotations

import bisect
import math
from typing import Any

from pyomo_spca.core.common.arrays import Floats
from pyomo_spca.core.common.tolerances import LEAST_GAP, SUM_ERROR
from pyomo_spca.reader.affine import CONSTANT, Affine, BoundedBuilder, combine, value_at
from pyomo_spca.reader.curves import Curve

#: Two tangents this near, relative to their places, say the same.
_SAME_PLACE = 1e-9
#: Beyond these sizes a row can be neither solved nor checked.
_LEAST_PLACE, _MOST_SIZE = 1e-24, 1e18


class Epigraph:
    """t >= g(u), or with a divisor v >= 0 the perspective t >= v g(u / v).

    Its tangent at the place r is t >= g'(r) u + (g(r) - r g'(r)) v, with v = 1 if there is none.
    """

    def __init__(
        self,
        rows: BoundedBuilder,
        curve: Curve,
        argument: Affine,
        ends: tuple[float, float],
        direction: int = 0,
        divisor: int = CONSTANT,
    ) -> None:
        """u lies within `ends`. It is at least (1), at most (-1) or exactly (0) `argument`."""
        self._rows, self.curve, self.argument, self._divisor = rows, curve, argument, divisor
        self.source: Any = rows.source
        self.u = rows.column_for(argument, direction, ends)
        least, most = 0.0, math.inf
        if divisor == CONSTANT:
            least = curve.value(min(max(curve.turn, ends[0]), ends[1]))
            most = max(curve.value(end) if abs(end) < math.inf else math.inf for end in ends)
        self.t = rows.new_column(least if least < math.inf else -math.inf, most)
        self._places: list[float] = []
        for place in curve.first_places(*(ends if divisor == CONSTANT else (-1.0, 1.0))):
            self._add_tangent(place)

    def tighten(self, point: Floats) -> None:
        """Give u and t the values that the other columns of a point call for."""
        lower, upper = self._rows.builder.lower, self._rows.builder.upper
        u = point[self.u] = min(
            max(value_at(self.argument, point)[0], lower[self.u]), upper[self.u]
        )
        v = 1.0 if self._divisor == CONSTANT else point[self._divisor]
        point[self.t] = v * self.curve.value(u / v) if v > 0 else math.inf if u else 0.0

    def place(self, point: Floats) -> float:
        """Return u / v at a point."""
        u, v = (
            float(point[self.u]),
            1.0 if self._divisor == CONSTANT else float(point[self._divisor]),
        )
        return u / v if v > 0 else math.copysign(math.inf, u) if u else 0.0

    def separate(self, point: Floats) -> list[Affine]:
        """Add tangents at and around a point that lies below the term, and return them."""
        place = self.place(point)
        v = 1.0 if self._divisor == CONSTANT else point[self._divisor]
        needed = v * self.curve.value(place) if v > 0 else abs(place)
        if point[self.t] >= needed - SUM_ERROR * abs(point[self.t]):
            return []
        place = self.curve.within_reach(place, self._places[0], self._places[-1])
        at = bisect.bisect(self._places, place)
        # The next point will lie between this one and a neighbour.
        around = [(place + other) / 2 for other in self._places[max(at - 1, 0) : at + 1]]
        first = self._add_tangent(place)
        return first + [row for other in around if first for row in self._add_tangent(other)]

    def widen(self) -> bool:
        """Add tangents beyond the outermost, where u is unbounded, and say whether it did."""
        ends = zip((-math.inf, math.inf), self._rows.bounds({self.u: 1.0}), strict=True)
        outermost = self._places[0], self._places[-1]
        places = [self.curve.within_reach(far, *outermost) for far, end in ends if end == far]
        return bool([row for place in places for row in self._add_tangent(place)])

    def resolution(self, point: Floats) -> float:
        """Return the change in the term that counts as rounding at a point."""
        if self._divisor != CONSTANT:
            return LEAST_GAP * float(point[self.t])
        u, step = point[self.u], 0.01 * value_at(self.argument, point)[1]
        changes = (abs(self.curve.value(u + move) - self.curve.value(u)) for move in (step, -step))
        return 1e3 * LEAST_GAP * min(changes)

    def _add_tangent(self, place: float) -> list[Affine]:
        at, curve = bisect.bisect(self._places, place), self.curve
        is_known = any(
            abs(place - other) <= _SAME_PLACE * abs(place) + _LEAST_PLACE
            or curve.slope(other) == curve.slope(place)
            for other in self._places[max(at - 1, 0) : at + 1]
        )
        if is_known or (self._places and not max(abs(place), abs(curve.value(place))) < _MOST_SIZE):
            return []
        self._places.insert(at, place)
        slope = curve.slope(place)
        row = combine(
            (slope, {self.u: 1.0}),
            (curve.value(place) - place * slope, {self._divisor: 1.0}),
            (-1, {self.t: 1.0}),
        )
        self._rows.source = self.source
        self._rows.require(row)
        return [row]
