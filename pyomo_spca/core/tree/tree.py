"""A resumable depth-first search for selections that reach given levels."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from pyomo_spca.core.common.arrays import Floats, Ints
from pyomo_spca.core.common.clock import Clock
from pyomo_spca.core.common.progress import Progress
from pyomo_spca.core.methods.scheduler import WORK_PER_SECOND
from pyomo_spca.core.support.base import BoundingMatrix
from pyomo_spca.core.tree.buffers import (
    EXCESS_PER_PICK,
    LEAF,
    NEEDS_ROWS,
    Conditions,
    Rows,
    Stack,
    new_limits,
    new_scratch,
)
from pyomo_spca.core.tree.explore import explore
from pyomo_spca.core.tree.store import RowStore

#: How long a kernel runs before Python looks at the clock and at Ctrl-C.
_WORK_PER_CALL = WORK_PER_SECOND // 50
#: The fraction of the gap to which the root's bound is found.
_BISECTION = 0.02
_DIVE = 6


@dataclass(frozen=True)
class Condition:
    """The condition λmax(matrix on the selected features) >= gain * x[variance]."""

    matrix: BoundingMatrix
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
    """What every tree of one problem shares: the conditions and the linear rows."""

    def __init__(
        self,
        conditions: Sequence[Condition],
        rows: Rows,
        clock: Clock,
        groups: tuple[Ints, Ints] | None = None,
    ) -> None:
        """`groups` gives each column's group, or -1, and each group's limit."""
        self.conditions, self.rows = conditions, rows
        #: If positive, leaves come so many at a time, as the supports of the first condition.
        self.batch = 0
        self.max_k = max(condition.k for condition in conditions)
        first = np.cumsum([0] + [len(condition.selected) for condition in conditions])
        columns = np.concatenate([condition.selected for condition in conditions])
        row_norm = np.zeros((self.max_k, first[-1]))
        for condition, start, stop in zip(conditions, first, first[1:], strict=False):
            squares = np.square(condition.matrix.matrix.largest_magnitudes(condition.k - 1, clock))
            row_norm[: condition.k - 1, start:stop] = np.sqrt(squares.cumsum(axis=1)).T
        self.arrays = Conditions(
            first,
            np.array([condition.k for condition in conditions]),
            np.array([condition.variance for condition in conditions]),
            np.array([condition.gain for condition in conditions]),
            columns,
            np.concatenate([condition.matrix.diagonal for condition in conditions]),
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
        return RowStore([condition.matrix for condition in self.conditions], self.max_k)


class Tree:
    """Finds, one at a time, every selection in some boxes that may meet all conditions and rows."""

    def __init__(self, space: Space, clock: Clock) -> None:
        self.space, self._clock = space, clock
        self._store = space.new_store()
        columns, features = len(space.rows.is_integer), len(space.arrays.column)
        widest = max(len(condition.selected) for condition in space.conditions)
        # Each level of the stack selects one more feature, or sets one more opener.
        height = int(space.arrays.k.sum()) + len(np.unique(space.rows.opener)) + 2
        lower, upper = np.empty((2, height, columns))
        leaves = np.empty((space.batch, space.conditions[0].k), np.int64)
        self._stack = Stack(lower, upper, np.empty((height, features)), leaves)
        self._scratch = new_scratch(widest, space.max_k)
        self._limits = new_limits(widest, columns, len(space.arrays.group_limit))
        self._state = self._scratch.state[0]

    @property
    def is_closed(self) -> bool:
        """Whether no node is left."""
        return bool(self._state["depth"] == 0)

    @property
    def nodes(self) -> int:
        """The nodes visited since the tree was created."""
        return int(self._state["nodes"])

    @property
    def spectral_closings(self) -> int:
        """The nodes that an eigenvalue bound closed, as opposed to the rows alone."""
        return int(self._state["spectral_closings"])

    @property
    def work(self) -> int:
        """The work done since the tree was created."""
        return int(self._state["work"])

    def load(self, nodes: Sequence[Node]) -> None:
        """Replace the open nodes by one node, or by a run of those from `open_nodes`."""
        for depth, node in enumerate(nodes):
            for array, row in zip(self._stack, node, strict=False):
                array[depth] = row
        self._state["depth"] = len(nodes)
        self._state["condition"] = self._state["sweep"] = -1

    def open_nodes(self) -> list[Node]:
        """Return copies of the open nodes, shallowest first."""
        stacked = (array[: self._state["depth"]].copy() for array in self._stack[:3])
        return [Node(*rows) for rows in zip(*stacked, strict=True)]

    def restrict(self, column: int, lower: float = -np.inf, upper: float = np.inf) -> None:
        """Tighten one column's bounds in every open node."""
        depth = self._state["depth"]
        lowers, uppers = self._stack.lower[:depth, column], self._stack.upper[:depth, column]
        # A node in progress goes on at its old level, which only asks more of it.
        np.maximum(lowers, lower, out=lowers)
        np.minimum(uppers, upper, out=uppers)

    def expand(self, node: Node) -> tuple[Floats | None, list[Node]]:
        """Bound one node, and return the leaf that it is or the nodes that replace it.

        Those are none if it is closed, and itself if the clock has run out. Otherwise the first
        drops the feature branched on, and the second selects it.
        """
        self.load([node])
        while self._state["depth"] == 1 and not self._clock.expired:
            if (leaf := self.next_leaf(0)) is not None:
                return leaf, []
        return None, self.open_nodes()

    def closes_without_branching(self, node: Node) -> bool:
        """Say whether bounding and dropping close a node. Its weights are improved in place."""
        if self.expand(node)[0] is not None:
            return False
        node.weights[:] = self._stack.weights[0]
        return self.is_closed

    def shortfall(self, node: Node) -> float:
        """Estimate how many picks too many a node has for its bound to close it.

        The weights of the root alone are too rough for that, so it is the most on a short dive.
        """
        most = 0
        for _ in range(_DIVE):
            if len(children := self.expand(node)[1]) < 2:
                break
            most, node = max(most, int(self._state["branch_rank"])), children[1]
        return most / EXCESS_PER_PICK

    def next_leaf(self, work: float) -> Any:
        """Return the lower bounds of the next leaf that nothing excludes, or a batch of supports.

        Return None once the tree is closed, `work` is spent or the clock has run out.
        """
        stop = self.work + int(min(work, 2**62))
        while not self._clock.expired:
            outcome = explore(
                *(self.space.rows, self.space.arrays, self._store.arrays),
                *(self._stack, self._scratch, self._limits),
                min(stop, self.work + _WORK_PER_CALL),
                self.work + 2 * _WORK_PER_CALL,
            )
            if outcome == LEAF and self.space.batch:
                break
            if outcome == LEAF:
                leaf: Floats = self._stack.lower[self._state["depth"]].copy()
                return leaf
            if outcome == NEEDS_ROWS:
                condition, count = int(self._state["condition"]), int(self._state["wanted"])
                loaded = self._store.fetch(condition, count)
                self._state["work"] += 8 * loaded * len(self.space.conditions[condition].selected)
            elif self.is_closed or (self.work > stop and self._state["condition"] < 0):
                break
        count, self._state["leaves"] = int(self._state["leaves"]), 0
        return self._stack.leaves[:count].copy() if count else None


def bound_by_root(space: Space, lower: Floats, upper: Floats, progress: Progress[Any]) -> None:
    """Prove about the lowest level that needs no branching. The last column is the objective."""
    tree, node = Tree(space, progress.clock), space.root(lower, upper)
    level = low = floor = progress.level
    while math.isfinite(level) and not progress.finished:
        node.lower[-1] = level
        if tree.closes_without_branching(node):
            progress.prove(level, "root")
        else:
            low = level
        if progress.bound - low <= _BISECTION * (progress.bound - floor):
            return
        level = 0.5 * (low + progress.bound)
