"""Searches that refute a level: they show that no point reaches it, or find those that do."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from typing import Any, Generic, TypeVar

from pyomo_spca.core.common.progress import Progress
from pyomo_spca.core.methods.scheduler import Method, proof_share

Leaf = TypeVar("Leaf")


class LevelSearch(ABC, Generic[Leaf]):
    """A resumable tree. It yields each leaf that its bounds cannot exclude, and settles it."""

    name = "search"

    def __init__(self, progress: Progress[Any]) -> None:
        self.progress = progress

    @property
    @abstractmethod
    def work(self) -> float:
        """The work done so far, on leaves too."""

    @property
    @abstractmethod
    def is_closed(self) -> bool:
        """Whether no node is left."""

    @abstractmethod
    def restart(self) -> None:
        """Put the whole problem in the tree."""

    @abstractmethod
    def next_leaf(self, level: float, work: float) -> Leaf | None:
        """Return a leaf that may reach a level that never falls. It comes back until settled."""

    @abstractmethod
    def settle(self, leaf: Leaf, level: float) -> None:
        """Offer the best point of a leaf."""

    def bound(self, level: float) -> float:
        """Return what the search has proven of the points that beat the incumbent."""
        return level if self.is_closed else math.inf

    def advance(self, level: float, work: float) -> None:
        """Look for points above `level`, and above the level of the incumbent."""
        progress, stop = self.progress, self.work + work
        while not progress.finished:
            level = max(level, progress.level)
            if (leaf := self.next_leaf(level, stop - self.work)) is None:
                return
            self.settle(leaf, level)
            if self.work >= stop:
                return

    def refute(self, level: float, work: float) -> bool:
        """Advance, record the bound, and say whether the search has ended."""
        self.advance(level, work)
        self.progress.prove_of_better(self.bound(max(level, self.progress.level)), self.name)
        return self.is_closed


class Proof(Method):
    """Refutes the incumbent's level, which ends the solve."""

    def __init__(self, search: LevelSearch[Any]) -> None:
        self._search = search
        search.restart()

    def share(self, elapsed: float) -> float:
        return 0.0 if self._search.is_closed else proof_share(self._search.progress.clock)

    def run(self, work: float) -> float:
        start = self._search.work
        self._search.refute(-math.inf, work)
        return self._search.work - start
