"""Cover the ranges of the blocks' variances with slices, and search each with one tree.

The tree compares a support's eigenvalue with the least variance of its box, and checks the
rows with the greatest. So when variance is traded against a cost, it also yields leaves that
are no good: their cost would be justified by the top of the range, but their eigenvalue only
reaches the bottom. Each such leaf shows where to cut the range. Above the cut its eigenvalue
is too small, and the tree goes on there. Below it its cost is too high, and that part waits
as a new slice.

Wherever the cuts fall, the slices cover the box, so validity does not depend on them.
"""

from __future__ import annotations

import heapq
import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pyomo_spca.core.common.arrays import Bools, Floats
from pyomo_spca.core.common.clock import Clock
from pyomo_spca.core.host.sides import VarianceSide
from pyomo_spca.core.tree.parallel import Forest
from pyomo_spca.core.tree.propagation import propagate
from pyomo_spca.core.tree.tree import Space

#: Where to cut, from the leaf's variance (0) to the variance that it would need (1).
#: Higher cuts are cheaper to refute, but leave more slices.
_CUT = 0.5
_MAX_BISECTIONS = 30
#: The widths of slices, as fractions of the variance. They grow while slices are cheap.
_FIRST_WIDTH, _LEAST_WIDTH = 0.05, 0.01
_CHEAP_SLICE = 5_000_000
_WORK_PER_SLICE, _WORK_PER_PROPAGATION = 100_000, 20_000


class Slice(NamedTuple):
    """A range on each side."""

    floors: Floats
    ceilings: Floats


class Slices:
    """One search for a point of the host whose objective reaches a rising level."""

    def __init__(
        self, space: Space, forest: Forest, sides: Sequence[VarianceSide], is_traded: Bools
    ) -> None:
        """Slices are of use on the sides that the host trades against something else."""
        self._space, self._forest, self._is_traded = space, forest, is_traded
        self._sides = [(side.column, side.sign) for side in sides]
        #: A heap of the slices not yet begun, each under its negated bound.
        self._waiting: list[tuple[float, int, Slice]] = []
        self._order = itertools.count()
        self._current: Slice | None = None

    @property
    def is_closed(self) -> bool:
        """Whether every slice has been searched."""
        return self._current is None and not self._waiting

    @property
    def bound(self) -> float:
        """No point of the box that has not been a leaf exceeds this."""
        current = -math.inf if self._current is None else self._bound_of(self._current)
        return max(self.level, current, -self._waiting[0][0] if self._waiting else -math.inf)

    def start(self, lower: Floats, upper: Floats) -> None:
        """Begin a new search of a box, whose last column is the objective."""
        self._lower, self._upper, self.level = lower.copy(), upper.copy(), -math.inf
        self._current, self._waiting, self._width = None, [], _FIRST_WIDTH
        self._forest.work += 3 * _WORK_PER_SLICE
        self._queue(self._ranges(lower, upper))

    def raise_level(self, level: float) -> None:
        """Look only for points whose objective is at least `level`."""
        if level > self.level:
            self.level = self._lower[-1] = level
            self._forest.restrict(len(self._lower) - 1, lower=level)

    def confine(self, lower: Floats, upper: Floats) -> None:
        """Take over bounds on the variances that were proven elsewhere."""
        for column, _ in self._sides:
            self._lower[column] = max(self._lower[column], lower[column])
            self._upper[column] = min(self._upper[column], upper[column])
            self._forest.restrict(column, lower[column], upper[column])

    def next_leaf(self, work: float, clock: Clock) -> Floats | None:
        """As `Forest.next_leaf`, going on from slice to slice."""
        stop = self._forest.work + work
        while not self.is_closed and self._forest.work < stop and not clock.expired:
            if self._current is None:
                self._begin(heapq.heappop(self._waiting)[2])
            elif (leaf := self._forest.next_leaf(stop - self._forest.work)) is not None:
                return leaf
            elif self._forest.is_closed:
                self._queue_remainder(self._current)
                self._current = None
                is_cheap = self._forest.work - self._work_at_begin < _CHEAP_SLICE
                self._width = max(self._width * (1.5 if is_cheap else 0.5), _LEAST_WIDTH)
        return None

    def leaf_box(self, leaf: Floats, limits: Floats) -> tuple[Floats, Floats]:
        """Return the box of a leaf's selection, with each side held to its limit."""
        assert self._current is not None
        floors, ceilings = self._current
        lower, upper = self._box(Slice(floors - math.inf, np.minimum(ceilings, limits)))
        selections = self._space.arrays.column
        lower[selections] = upper[selections] = leaf[selections]
        return lower, upper

    def cut_at(self, leaf: Floats, reached: Floats) -> bool:
        """Cut the slice, given what a leaf reaches on each side.

        Say whether that helps, which takes rows that show why the leaf falls short.
        """
        assert self._current is not None

        def falls_short(extra: float) -> bool:
            return not self._tighten(*self.leaf_box(leaf, reached + extra))

        if not falls_short(0.0):
            return False
        headroom = self._current.ceilings - reached
        low, high = 0.0, float(headroom.max())
        if high <= 0 or falls_short(high):
            return True  # The level has risen past it.
        for _ in range(_MAX_BISECTIONS):
            if high - low <= 0.1 * low:
                break
            middle = 0.5 * (low + high)
            low, high = (middle, high) if falls_short(middle) else (low, middle)
        if low == 0:
            return False
        side = int(headroom.argmax())
        self._floors[side] = max(self._floors[side], reached[side] + _CUT * low)
        self._restrict_to_floor(side)
        return True

    def _restrict_to_floor(self, side: int) -> None:
        (column, sign), floor = self._sides[side], self._floors[side]
        self._forest.restrict(column, *((floor, math.inf) if sign > 0 else (-math.inf, -floor)))

    def _begin(self, piece: Slice) -> None:
        self._forest.work += _WORK_PER_SLICE
        lower, upper = self._box(piece)
        if self._tighten(lower, upper):
            self._current = self._ranges(lower, upper)
            self._floors = self._current.floors.copy()
            self._forest.start(lower, upper)
            self._work_at_begin = self._forest.work
            self._narrow(self._current)

    def _narrow(self, piece: Slice) -> None:
        """Cut off the top of a wide slice, whose bounds would be weak, and take it first."""
        floors, ceilings = piece
        widths = np.where(self._is_traded, ceilings - floors, 0.0)
        side = int(widths.argmax())
        width = self._width * max(abs(ceilings[side]), 0.1 * widths[side])
        if widths[side] > 1.5 * width:
            self._floors[side] = ceilings[side] - width
            self._restrict_to_floor(side)

    def _queue_remainder(self, piece: Slice) -> None:
        """Queue what the cuts took from a slice: below the first cut, else the second, ..."""
        floors = piece.floors.copy()
        for side in np.flatnonzero(self._floors > floors):
            ceilings = piece.ceilings.copy()
            ceilings[side] = self._floors[side]
            self._queue(Slice(floors.copy(), ceilings))
            floors[side] = self._floors[side]

    def _queue(self, piece: Slice) -> None:
        if (bound := self._bound_of(piece)) > -math.inf:
            heapq.heappush(self._waiting, (-bound, next(self._order), piece))

    def _bound_of(self, piece: Slice) -> float:
        lower, upper = self._box(piece)
        return float(upper[-1]) if self._tighten(lower, upper) else -math.inf

    def _tighten(self, lower: Floats, upper: Floats) -> bool:
        """Propagate the rows through a box, and say whether anything is left of it."""
        self._forest.work += _WORK_PER_PROPAGATION + 4 * len(self._space.rows.column)
        return bool((lower <= upper).all()) and propagate(self._space.rows, lower, upper) > 0

    def _box(self, piece: Slice) -> tuple[Floats, Floats]:
        lower, upper = self._lower.copy(), self._upper.copy()
        for (column, sign), floor, ceiling in zip(self._sides, *piece, strict=True):
            least, most = (floor, ceiling) if sign > 0 else (-ceiling, -floor)
            lower[column], upper[column] = max(lower[column], least), min(upper[column], most)
        return lower, upper

    def _ranges(self, lower: Floats, upper: Floats) -> Slice:
        ends = np.array([[sign * lower[at], sign * upper[at]] for at, sign in self._sides])
        return Slice(ends.min(1), ends.max(1))
