"""One search, spread over threads or over joblib's workers."""

from __future__ import annotations

import logging
from collections import Counter, deque
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np

from pyomo_spca.core.common.arrays import Floats
from pyomo_spca.core.common.clock import Clock
from pyomo_spca.core.common.options import Settings
from pyomo_spca.core.methods.scheduler import WORK_PER_SECOND
from pyomo_spca.core.tree.tree import Node, Space, Tree

logger = logging.getLogger("pyomo_spca")

#: The lanes do not depend on the workers, so neither do the nodes visited and the answer.
_LANES = 32
#: A search this short stays in one lane.
_SERIAL_WORK = WORK_PER_SECOND // 4
_MAX_ROUND = 2 * WORK_PER_SECOND


class _Report(NamedTuple):
    """What became of one lane in one round."""

    lane: list[Node]
    leaf: Any
    work: int
    nodes: int
    spectral_closings: int


class Forest:
    """Searches like a `Tree`, but splits a long search into lanes that advance in rounds.

    A lane is a list of open nodes, and is replaced only by its own report. A round that
    fails therefore loses no node.
    """

    def __init__(self, space: Space, settings: Settings, counts: Counter[str]) -> None:
        """The nodes visited are also added to `counts`."""
        self._space, self._settings, self._clock = space, settings, settings.clock
        self._counts = counts
        self._trees = [Tree(space, self._clock)]
        #: None while the whole search is in the first tree.
        self._lanes: list[list[Node]] | None = None
        self._leaves: deque[Any] = deque()
        self._work_at_start = 0.0
        self.work = 0.0
        self.nodes = self.spectral_closings = 0

    @property
    def is_closed(self) -> bool:
        """Whether every node is closed and every leaf dismissed."""
        is_searched = self._trees[0].is_closed if self._lanes is None else not self._lanes
        return is_searched and not self._leaves

    def start(self, lower: Floats, upper: Floats) -> None:
        """Begin a new search of this box."""
        self._trees[0].load([self._space.root(lower, upper)])
        self._lanes, self._work_at_start = None, self.work
        self._leaves.clear()

    def restrict(self, column: int, lower: float = -np.inf, upper: float = np.inf) -> None:
        """Tighten one column's bounds in every open node."""
        if self._lanes is None:
            self._trees[0].restrict(column, lower, upper)
        for lane in self._lanes or ():
            for node in lane:
                node.lower[column] = max(node.lower[column], lower)
                node.upper[column] = min(node.upper[column], upper)

    def next_leaf(self, work: float) -> Any:
        """As `Tree.next_leaf`, but a round in progress is finished.

        A leaf comes back until it is dismissed, so a time-out cannot lose it.
        """
        stop = self.work + work
        while not (self._leaves or self.is_closed or self.work >= stop or self._clock.expired):
            serial_left = self._work_at_start + _SERIAL_WORK - self.work
            if self._lanes is not None:
                self._run_round(self._lanes, work)
            elif serial_left > 0:
                self._take(_advance(self._trees[0], min(serial_left, stop - self.work)))
            else:
                self._lanes = [self._trees[0].open_nodes()]
        return self._leaves[0] if self._leaves else None

    def dismiss_leaf(self) -> None:
        """Record that the last leaf has been dealt with."""
        self._leaves.popleft()

    def _take(self, report: _Report) -> None:
        self.work += report.work
        self.nodes += report.nodes
        self._counts["search"] += report.nodes
        self.spectral_closings += report.spectral_closings
        if report.leaf is not None:
            self._leaves.append(report.leaf)

    def _run_round(self, lanes: list[list[Node]], turn: float) -> None:
        # The shallowest node of the longest lane is the likeliest to hold much work.
        while len(lanes) < _LANES and len(longest := max(lanes, key=len)) > 1:
            lanes.append([longest.pop(0)])
        work = (
            min((self.work - self._work_at_start) / 8, max(turn, _SERIAL_WORK), _MAX_ROUND) / _LANES
        )
        if self._settings.n_jobs is None:
            reports = self._run_in_threads(lanes, work)
        else:
            reports = self._run_in_jobs(lanes, work)
        self._lanes = [report.lane for report in reports if report.lane]
        for report in reports:
            self._take(report)

    def _run_in_threads(self, lanes: list[list[Node]], work: float) -> list[_Report]:
        count = min(self._settings.threads, len(lanes))
        self._trees += [Tree(self._space, self._clock) for _ in range(len(self._trees), count)]
        if count == 1:
            return _advance_lanes(self._trees[0], lanes, work)
        with ThreadPoolExecutor(count) as pool:
            try:
                futures = [
                    pool.submit(_advance_lanes, tree, lanes[i::count], work)
                    for i, tree in enumerate(self._trees[:count])
                ]
                return _interleave([future.result() for future in futures])
            except KeyboardInterrupt:
                self._clock.interrupt()  # Leaving the pool waits for its threads.
                raise

    def _run_in_jobs(self, lanes: list[list[Node]], work: float) -> list[_Report]:
        import joblib

        count = min(joblib.effective_n_jobs(self._settings.n_jobs), len(lanes))
        job = joblib.delayed(_advance_remotely)
        try:
            # Memory-mapped arrays are read-only, and kernels would be compiled again for them.
            shares = joblib.Parallel(n_jobs=count, max_nbytes=None, batch_size=1)(
                job(self._space, lanes[i::count], work, self._clock.remaining) for i in range(count)
            )
        except Exception as error:
            logger.warning("A worker failed (%r), so its subtrees are searched here.", error)
            return self._run_in_threads(lanes, work)
        return _interleave(shares)


def _advance(tree: Tree, work: float) -> _Report:
    work_before, nodes, closings = tree.work, tree.nodes, tree.spectral_closings
    leaf = tree.next_leaf(work)
    return _Report(
        [], leaf, tree.work - work_before, tree.nodes - nodes, tree.spectral_closings - closings
    )


def _advance_lanes(tree: Tree, lanes: list[list[Node]], work: float) -> list[_Report]:
    reports = []
    for lane in lanes:
        tree.load(lane)
        reports.append(_advance(tree, work)._replace(lane=tree.open_nodes()))
    return reports


def _advance_remotely(
    space: Space, lanes: list[list[Node]], work: float, seconds: float
) -> list[_Report]:
    return _advance_lanes(Tree(space, Clock(seconds)), lanes, work)


def _interleave(shares: list[list[_Report]]) -> list[_Report]:
    """Undo the dealing of lanes to workers."""
    return [shares[i % len(shares)][i // len(shares)] for i in range(sum(map(len, shares)))]
