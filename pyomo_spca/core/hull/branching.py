"""Branch where the hull's bound does not close.

On a heavy host, a node first solves the host's LP under the hull rows so far, and branches on the
host's own integers: one tree with lazy rows, which HiGHS does not offer. Every other node generates
columns, and is certified only if it can be closed.
"""

from __future__ import annotations

import heapq
import itertools
import math
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

from pyomo_spca.core.common.arrays import Floats
from pyomo_spca.core.common.tolerances import INPUT_INTEGRALITY
from pyomo_spca.core.host.certified import CertifiedProgram
from pyomo_spca.core.host.duality import reduced_costs, usable
from pyomo_spca.core.host.master import as_rows
from pyomo_spca.core.host.presolve import implied_box
from pyomo_spca.core.hull.generation import SOURCE, Box
from pyomo_spca.core.hull.rows import PRICING_WORK, HullRows, is_fractional
from pyomo_spca.core.methods.steps import Steps

#: The search goes on into a child while its bound lies in this upper part of the gap.
_PLUNGE = 0.5
#: An open node is certified again once its estimate lies this part of the gap below its bound.
_STALE = 0.25
#: Nodes between searches near the incumbent, and the nodes of one.
_NEIGHBOURHOOD_INTERVAL, _NEIGHBOURHOOD_NODES = 120, 40
_WORK_PER_NODE = 500_000

Change: TypeAlias = tuple[int, float, float]


@dataclass(order=True)
class Node:
    """The root's box with some columns' bounds tightened. The last was branched on."""

    #: Minus the parent's estimate of its bound.
    priority: float
    bound: float = field(compare=False)
    changes: tuple[Change, ...] = field(compare=False)
    multipliers: Floats = field(compare=False)
    #: How far that branching moved its column, and the parent's basis in the host's LP.
    step: float = field(compare=False, default=0.0)
    basis: Any = field(compare=False, default=None)


class HullTree:
    """A best-first search that plunges."""

    def __init__(self, hull: HullRows) -> None:
        self._hull, self._host, self._progress = hull, hull.host, hull.host.progress
        #: By direction and column: the losses of the bound for a unit step, summed and counted.
        self._losses = np.zeros((2, 2, len(self._host.model.lower)))
        self._rows_given, self._last_point = 0, self._progress.point

    def search(self, root: Node, limit: float = math.inf) -> Steps[None]:
        """Prove bounds from the model's root, or look for points in `limit` nodes of a part."""
        progress, nodes, closed = self._progress, list[Node](), -math.inf
        node: Node | None = root
        for count in itertools.count(1):
            if not (node or nodes) or count > limit:
                return
            children, bound = yield from self._visit(node or heapq.heappop(nodes))
            progress.nodes[SOURCE] += 1
            closed, best = max(closed, bound), -nodes[0].priority if nodes else -math.inf
            is_near = children and -children[0].priority >= best - _PLUNGE * (best - progress.value)
            node = children.pop() if children and (is_near or not nodes) else None
            for child in children:
                heapq.heappush(nodes, child)
            if math.isinf(limit):
                bounds = (other.bound for other in (*nodes, node) if other)
                bound = max(closed, max(bounds, default=closed))
                is_void = progress.point is None and bound <= self._hull.level
                progress.prove_of_better(-math.inf if is_void else bound, SOURCE)
                if count % _NEIGHBOURHOOD_INTERVAL == 0:
                    yield from self._search_near_incumbent(root)

    def box(self, changes: Iterable[Change], propagate: bool = True) -> Box:
        """Return a node's box, with what the rows then imply for the integers."""
        model, (lower, upper) = self._host.model, self._hull.box()
        for column, least, most in changes:
            lower[column], upper[column] = max(lower[column], least), min(upper[column], most)
        if propagate and (lower <= upper).all():
            for ends, implied in zip((lower, upper), implied_box(model, lower, upper), strict=True):
                ends[model.is_integer] = implied[model.is_integer]
        return lower, upper

    def _search_near_incumbent(self, root: Node) -> Steps[None]:
        """Fix the host's integers on which the incumbent agrees with the last LP (RINS)."""
        incumbent, point = self._progress.point, self._last_point
        if self._host.is_heavy and incumbent is not None and point is not None:
            agreed = np.flatnonzero(self._host.is_other_integer & (np.abs(point - incumbent) < 0.1))
            changes = tuple(
                (column, incumbent[column], incumbent[column]) for column in agreed.tolist()
            )
            yield from self.search(replace(root, changes=changes), _NEIGHBOURHOOD_NODES)

    def _visit(self, node: Node) -> Steps[tuple[list[Node], float]]:
        """Return a node's children, or else its bound."""
        if self._host.is_heavy and node.bound > self._hull.level:
            before = self._program.work + self._hull.work
            children = self._visit_by_rows(node)
            yield self._program.work + self._hull.work - before + _WORK_PER_NODE
            if children:
                return children, -math.inf
        if node.bound <= self._hull.level:
            return [], node.bound
        return (yield from self._visit_by_columns(node))

    def _visit_by_rows(self, node: Node) -> list[Node]:
        """Lower a node's bound, and split it if one of the host's own integers is fractional."""
        hull, program, progress = self._hull, self._program, self._progress
        box, is_integer = self.box(node.changes, propagate=False), self._host.is_other_integer
        program.start_from(node.basis)
        for attempt in itertools.count():
            if len(hull.rows) > self._rows_given:
                program.add_rows(*as_rows(hull.rows[self._rows_given :], len(box[0])))
                self._rows_given = len(hull.rows)
            found = program.solve(*box, exact=False, cutoff=hull.level)
            if not attempt:
                self._learn(node, found.bound)
            node.bound = min(node.bound, found.bound)
            if found.point is None or found.duals is None or node.bound <= hull.level:
                return []
            self._last_point = point = found.point
            if (is_fractional(point) & is_integer).any():
                duals = usable(program.model, found.duals)
                break
            if progress.finished or not hull.separate_by_availability(point):
                return []
        # Moving an integer off its bound would cost more than the gap.
        costs = reduced_costs(program.model, program.model.objective, duals)
        is_fixed = is_integer & (box[0] < box[1]) & (found.bound - np.abs(costs) < progress.value)
        ends = np.where(costs > 0, box[1], box[0])
        is_fixed &= np.isfinite(ends) & (ends == point)
        node.changes += tuple(
            (column, ends[column], ends[column]) for column in np.flatnonzero(is_fixed).tolist()
        )
        node.basis = program.basis()
        return self._split(node, found.bound, point, box)

    def _visit_by_columns(self, node: Node) -> Steps[tuple[list[Node], float]]:
        hull, host, progress, box = self._hull, self._host, self._progress, self.box(node.changes)
        if (box[0] > box[1]).any():
            return [], -math.inf
        if not (host.model.is_selection & (box[0] < box[1])).any():
            before, found = host.work, host.complete(host.supports(box[0]))
            progress.offer(found.point, SOURCE)
            yield host.work - before + _WORK_PER_NODE
            return [], min(node.bound, found.bound)
        relaxed, bound = yield from hull.settle(box, node.multipliers, hull.allowance(), hull.level)
        if not host.is_heavy:
            self._learn(node, relaxed.estimate)
        node.bound, node.multipliers = min(node.bound, bound), relaxed.multipliers
        if relaxed.mixture is None or relaxed.mixture.is_elastic:
            node.bound = min(node.bound, host.relax(*box).bound)
        stale = _STALE * (progress.bound - progress.value)
        if node.bound > hull.level and node.bound - relaxed.estimate > stale:
            bound, _ = yield from hull.certify(
                box, relaxed.multipliers, stale / 2, PRICING_WORK, math.inf
            )
            node.bound = min(node.bound, bound)
        if node.bound <= hull.level:
            return [], node.bound
        point = np.clip(0.5, *box) if relaxed.mixture is None else relaxed.mixture.point
        return self._split(node, min(relaxed.estimate, node.bound), point, box), -math.inf

    def _split(self, node: Node, estimate: float, point: Floats, box: Box) -> list[Node]:
        """Branch by pseudocosts, on the host's own integers first. The upper child is last."""
        is_open = self._host.model.is_integer & (box[0] < box[1])
        is_apart, is_choice = (
            is_open & is_fractional(point),
            is_open & self._host.model.is_selection,
        )
        choices = (
            is_apart & self._host.is_other_integer,
            is_apart,
            is_choice & (point > 0.5),
            is_choice,
        )
        sums, counts = self._losses
        mean = (sums.sum(axis=1, keepdims=True) + 1e-9) / (counts.sum(axis=1, keepdims=True) + 1)
        down, up = np.where(counts > 0, sums / np.maximum(counts, 1), 2 * mean) + 1e-3 * mean
        scores = down * (point % 1) * up * (1 - point % 1)
        column = int(
            np.argmax(np.where(next(choice for choice in choices if choice.any()), scores, -1))
        )
        split = float(
            np.clip(np.floor(point[column] + INPUT_INTEGRALITY), box[0][column], box[1][column] - 1)
        )
        below = tuple((twin, -math.inf, split) for twin in self._twins(column, box))
        sides = (
            (below, point[column] - split),
            (((column, split + 1, math.inf),), split + 1 - point[column]),
        )
        return [
            replace(node, priority=-estimate, changes=node.changes + own, step=max(step, 0.01))
            for own, step in sides
        ]

    def _learn(self, node: Node, estimate: float) -> None:
        if node.step and math.isfinite(loss := -node.priority - estimate):
            column, least, _ = node.changes[-1]
            self._losses[:, int(least > -math.inf), column] += max(loss, 0) / node.step, 1

    def _twins(self, column: int, box: Box) -> list[int]:
        """Return the selections that swapping blocks within a box turns a column into, and it last.

        If any of them is 1, then a swap makes this one so. So the lower child sets them all to 0.
        """
        blocks = self._hull.generation.blocks
        for block in blocks:
            for feature in np.flatnonzero(block.columns.selected == column):
                own = [ends[block.columns.columns] for ends in box]
                twins = (
                    other.columns
                    for other in blocks
                    if other is not block and other.orbit == block.orbit
                )
                alike = (
                    twin
                    for twin in twins
                    if np.array_equal(own, [ends[twin.columns] for ends in box])
                )
                return [*(int(twin.selected[feature]) for twin in alike), column]
        return [column]

    @cached_property
    def _program(self) -> CertifiedProgram:
        return CertifiedProgram(self._host.model, self._progress.tolerance, self._progress.clock)
