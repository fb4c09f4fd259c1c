"""A tree whose nodes also get the semidefinite bound, which sees the signs of the entries.

Such a node costs as much as a hundred of the main tree's, and on a matrix without structure it
replaces many thousands. The main tree still bounds each node first: it drops candidates, closes the
easy nodes, and recognises the leaves.
"""

from __future__ import annotations

from collections import Counter
from typing import Any

import numpy as np

from pyomo_spca.core.bounds.node_relaxation import NodeRelaxation, WarmStart, scaled_links
from pyomo_spca.core.common.arrays import Floats
from pyomo_spca.core.common.clock import Clock
from pyomo_spca.core.tree.tree import Node, Space, Tree

#: A node with more candidates, or fewer picks, is left to the main tree's bound.
MAX_CANDIDATES, _MIN_PICKS = 1100, 3
#: Beyond this many entries in all, the shallowest open nodes lose their warm starts.
_STORED_ENTRIES = 2**24
_WORK_PER_NODE = 40_000


class RelaxedTree:
    """Searches the space of a plain problem as a `Forest` does, on one core.

    The relaxation is that of the first condition.
    """

    def __init__(self, space: Space, clock: Clock, counts: Counter[str]) -> None:
        """The nodes visited are also added to `counts`."""
        self._space, self._clock, self._counts = space, clock, counts
        self._tree = Tree(space, clock)
        self._open: list[tuple[Node, WarmStart | None]] = []
        self._leaf: Floats | None = None
        self.work = 0.0

    @property
    def is_closed(self) -> bool:
        """Whether every node is closed and every leaf dismissed."""
        return not self._open and self._leaf is None

    def start(self, lower: Floats, upper: Floats) -> None:
        """Begin a new search of this box."""
        self._open, self._leaf = [(self._space.root(lower, upper), None)], None

    def restrict(self, column: int, lower: float) -> None:
        """Raise one column's lower bound in every open node."""
        for node, _ in self._open:
            node.lower[column] = max(node.lower[column], lower)

    def next_leaf(self, work: float) -> Any:
        """As `Forest.next_leaf`. A node in progress is finished."""
        stop = self.work + work
        while self._leaf is None and self._open and self.work < stop and not self._clock.expired:
            # The node is replaced in one step, so that Ctrl-C cannot lose it.
            self._open[-1:] = self._visit(*self._open[-1])
            self._forget_starts()
        return self._leaf

    def dismiss_leaf(self) -> None:
        """Record that the last leaf has been dealt with."""
        self._leaf = None

    def _visit(self, node: Node, start: WarmStart | None) -> list[tuple[Node, WarmStart | None]]:
        work_before = self._tree.work
        self._leaf, children = self._tree.expand(node)
        self.work += _WORK_PER_NODE + self._tree.work - work_before
        self._counts["search"] += 1
        if len(children) == 2:
            # The node as the main tree has reduced it.
            node = children[0]._replace(upper=children[1].upper)
            if (relaxation := self._relax(node, start)) is not None:
                is_closed = relaxation.closes(self._clock)
                self.work += relaxation.work
                if is_closed:
                    return []
                children, start = _split(node, relaxation.heaviest), relaxation.warm_start()
        return [(child, start) for child in children]

    def _relax(self, node: Node, start: WarmStart | None) -> NodeRelaxation | None:
        condition = self._space.conditions[0]
        lower, upper = node.lower[condition.selected], node.upper[condition.selected]
        fixed, candidates = np.flatnonzero(lower), np.flatnonzero(lower < upper)
        picks, bounding = min(condition.k - len(fixed), len(candidates)), condition.matrix
        if len(candidates) > MAX_CANDIDATES or picks < _MIN_PICKS:
            return None
        block = bounding.sign * bounding.matrix.submatrix(np.concatenate([fixed, candidates]))
        links = scaled_links(block, len(fixed), condition.k, node.lower[condition.variance])
        if links is None:
            return None
        # A matrix is clipped for nonnegative loadings, which the relaxation can use as they are.
        return NodeRelaxation(links, candidates, picks, bounding.clipped, start)

    def _forget_starts(self) -> None:
        stored = 0
        for at, (node, start) in reversed(list(enumerate(self._open))):
            stored += 0 if start is None else start.lifted.size
            if stored > _STORED_ENTRIES:
                self._open[at] = node, None


def _split(node: Node, feature: int) -> list[Node]:
    dropped, selected = (Node(node.lower.copy(), node.upper.copy(), node.weights) for _ in range(2))
    dropped.upper[feature], selected.lower[feature] = 0.0, 1.0
    return [dropped, selected]
