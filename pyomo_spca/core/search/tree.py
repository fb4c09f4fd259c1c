"""A resumable depth-first search for selections that reach given levels."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from pyomo_spca.core.arrays import Floats, Ints
from pyomo_spca.core.certificate import Clock
from pyomo_spca.core.search import layout
from pyomo_spca.core.search.explore import explore
from pyomo_spca.core.search.layout import DEPTH, SIDE, SWEEP, WANTED, WORK, Rows, Sides, Stack
from pyomo_spca.core.search.store import RowStore
from pyomo_spca.core.side_matrix import SideMatrix

#: Work is counted in steps of about a nanosecond. Schedules use it in place of time, so
#: that the same input gives the same answer on any machine.
WORK_PER_SECOND = 10**9
#: How long a kernel runs before Python looks at the clock and at Ctrl-C.
_WORK_PER_CALL = WORK_PER_SECOND // 50


@dataclass(frozen=True)
class Side:
    """The condition λmax(matrix on the selected features) >= gain * x[variance]."""

    matrix: SideMatrix
    k: int
    #: The column of each feature's selection.
    selected: Ints
    variance: int
    gain: float = 1.0


class Node(NamedTuple):
    """A box of column bounds, with the weights that its bound should start from."""

    lower: Floats
    upper: Floats
    weights: Floats


class Space:
    """What every tree of one problem shares: the sides and the linear rows."""

    def __init__(
        self, sides: Sequence[Side], rows: Rows, groups: tuple[Ints, Ints] | None = None
    ) -> None:
        """`groups` gives each column's group, or -1, and each group's limit."""
        self.sides, self.rows = sides, rows
        self.max_k = max(side.k for side in sides)
        first = np.cumsum([0] + [len(side.selected) for side in sides])
        columns = np.concatenate([side.selected for side in sides])
        row_norm = np.zeros((self.max_k, first[-1]))
        for side, start, stop in zip(sides, first, first[1:], strict=False):
            squares = np.square(side.matrix.matrix.largest_magnitudes(side.k - 1))
            row_norm[: side.k - 1, start:stop] = np.sqrt(squares.cumsum(axis=1)).T
        self.arrays = Sides(
            first,
            np.array([side.k for side in sides]),
            np.array([side.variance for side in sides]),
            np.array([side.gain for side in sides]),
            columns,
            np.concatenate([side.matrix.diagonal for side in sides]),
            row_norm,
            columns if groups is None else groups[0][columns],
            columns[:0] if groups is None else groups[1],
        )

    def root(self, lower: Floats, upper: Floats) -> Node:
        """Return the node for a box about which nothing is known yet."""
        return Node(lower, upper, np.full(len(self.arrays.column), -1.0))

    def new_store(self) -> RowStore:
        """Return rows for one tree to use."""
        return self._first_store if self._first_store.is_complete else self._store()

    @cached_property
    def _first_store(self) -> RowStore:
        return self._store()

    def _store(self) -> RowStore:
        return RowStore([side.matrix for side in self.sides], self.max_k)


class Tree:
    """Finds, one at a time, every selection in some boxes that may meet all sides and rows."""

    def __init__(self, space: Space) -> None:
        self.space = space
        self._store = space.new_store()
        columns, features = len(space.rows.is_integer), len(space.arrays.column)
        widest = max(len(side.selected) for side in space.sides)
        # Each level of the stack selects one more feature, or sets one more opener.
        height = int(space.arrays.k.sum()) + len(np.unique(space.rows.opener)) + 2
        lower, upper = np.empty((2, height, columns))
        self._stack = Stack(lower, upper, np.empty((height, features)))
        self._scratch = layout.new_scratch(widest, space.max_k)
        self._limits = layout.new_limits(widest, columns, len(space.arrays.group_limit))
        self._state = self._scratch.state

    @property
    def is_closed(self) -> bool:
        """Whether no node is left."""
        return bool(self._state[DEPTH] == 0)

    @property
    def nodes(self) -> int:
        """The nodes visited since the tree was created."""
        return int(self._state[layout.NODES])

    @property
    def spectral_closings(self) -> int:
        """The nodes that an eigenvalue bound closed, as opposed to the rows alone."""
        return int(self._state[layout.SPECTRAL_CLOSINGS])

    @property
    def work(self) -> int:
        """The work done since the tree was created."""
        return int(self._state[WORK])

    def load(self, nodes: Sequence[Node]) -> None:
        """Replace the open nodes by one node, or by a run of those from `open_nodes`."""
        for depth, node in enumerate(nodes):
            for array, row in zip(self._stack, node, strict=True):
                array[depth] = row
        self._state[DEPTH] = len(nodes)
        self._state[SIDE] = self._state[SWEEP] = -1

    def open_nodes(self) -> list[Node]:
        """Return copies of the open nodes, shallowest first."""
        stacked = (array[: self._state[DEPTH]].copy() for array in self._stack)
        return [Node(*rows) for rows in zip(*stacked, strict=True)]

    def restrict(self, column: int, lower: float = -np.inf, upper: float = np.inf) -> None:
        """Tighten one column's bounds in every open node."""
        depth = self._state[DEPTH]
        lowers, uppers = self._stack.lower[:depth, column], self._stack.upper[:depth, column]
        # A node in progress goes on at its old level, which only asks more of it.
        np.maximum(lowers, lower, out=lowers)
        np.minimum(uppers, upper, out=uppers)

    def closes_without_branching(self, node: Node, clock: Clock) -> bool:
        """Say whether bounding and dropping close a node. Its weights are improved in place."""
        self.load([node])
        while self._state[DEPTH] == 1 and not clock.expired:
            if self.next_witness(0, clock) is not None:
                return False
        node.weights[:] = self._stack.weights[0]
        return self.is_closed

    def next_witness(self, work: float, clock: Clock) -> Floats | None:
        """Return the lower bounds of the next leaf that nothing excludes.

        Return None once the tree is closed, `work` is spent or the clock has run out.
        """
        stop = self.work + int(min(work, 2**62))
        while not clock.expired:
            outcome = explore(
                *(self.space.rows, self.space.arrays, self._store.arrays),
                *(self._stack, self._scratch, self._limits),
                min(stop, self.work + _WORK_PER_CALL),
                self.work + 2 * _WORK_PER_CALL,
            )
            if outcome == layout.WITNESS:
                witness: Floats = self._stack.lower[self._state[DEPTH]].copy()
                return witness
            if outcome == layout.NEEDS_ROWS:
                side, count = int(self._state[SIDE]), int(self._state[WANTED])
                loaded = self._store.fetch(side, count)
                self._state[WORK] += 8 * loaded * len(self.space.sides[side].selected)
            elif self.is_closed or (self.work > stop and self._state[SIDE] < 0):
                break
        return None
