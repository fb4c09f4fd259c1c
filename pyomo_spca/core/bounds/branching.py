"""Branch on top of the semidefinite bound, where the main tree's bounds are too weak to help.

As in the main tree, fixed features F are eliminated at a level τ: a support F + T exceeds τ
exactly when the Schur complement B does on T. So a node is a smaller problem of the same kind,
and it is closed once the semidefinite bound of B is at most τ.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from pyomo_spca.core.bounds.semidefinite import SemidefiniteBound
from pyomo_spca.core.common.arrays import Floats, Ints
from pyomo_spca.core.common.progress import Progress
from pyomo_spca.core.matrix import DenseMatrix
from pyomo_spca.core.methods.proof import LevelSearch
from pyomo_spca.core.support.local_search import first_component

_WORK_PER_NODE = 1_000_000
#: A node is split once its bound, falling at its latest rate, would need this many more tries.
_PATIENCE = 4


class RelaxedTree(LevelSearch[Ints]):
    """A depth-first search for k features whose λmax reaches the level. They go to `offer`."""

    name = "semidefinite"

    def __init__(
        self, progress: Progress[Any], entries: Floats, k: int, offer: Callable[[Ints], Any]
    ) -> None:
        super().__init__(progress)
        self._entries, self._k, self._offer = entries, k, offer
        #: The fixed features and the candidates of each open node.
        self._open: list[tuple[Ints, Ints]] = []
        self._steps: Iterator[Ints | None] | None = None
        self._work = 0

    @property
    def work(self) -> float:
        return self._work

    @property
    def is_closed(self) -> bool:
        return not self._open

    def restart(self) -> None:
        features = np.arange(len(self._entries))
        self._open, self._steps = [(features[:0], features)], None

    def next_leaf(self, level: float, work: float) -> Ints | None:
        stop = self._work + work
        while self._open and self._work < stop and not self.progress.clock.expired:
            self._steps = self._steps or self._visit(level)
            try:
                if (support := next(self._steps)) is not None:
                    return support
            except StopIteration:
                self._steps = None
        return None

    def settle(self, leaf: Ints, level: float) -> None:
        # Its node stays open, and is visited again at the higher level that this brings.
        self._offer(leaf)

    def _visit(self, level: float) -> Iterator[Ints | None]:
        fixed, candidates = self._open[-1]
        picks = min(self._k - len(fixed), len(candidates))
        self._work += _WORK_PER_NODE
        pivots, vectors = np.linalg.eigh(self._entries[np.ix_(fixed, fixed)])
        if (pivots >= level).any():
            yield fixed
            return
        coupling = (vectors / np.sqrt(level - pivots)).T @ self._entries[np.ix_(fixed, candidates)]
        schur = self._entries[np.ix_(candidates, candidates)] + coupling.T @ coupling
        if picks:
            matrix = DenseMatrix(schur, range(len(candidates)))
            start = first_component(matrix, picks, self.progress.clock)
            if start.variance >= level:
                yield np.union1d(fixed, candidates[start.support])
                return
            relaxation = SemidefiniteBound(matrix, picks, start, self.progress.clock)
            yield from self._tighten(relaxation, level)
            if not relaxation.bound <= level:
                at = int(relaxation.scores.argmax())
                others = np.delete(candidates, at)
                self._open[-1:] = [(fixed, others), (np.append(fixed, candidates[at]), others)]
                return
        self._open.pop()

    def _tighten(self, relaxation: SemidefiniteBound, level: float) -> Iterator[None]:
        while not (relaxation.converged or relaxation.bound <= level):
            trend = relaxation.history[-2:]
            if len(trend) == 2 and trend[1] - level > _PATIENCE * (trend[0] - trend[1]):
                return
            done = relaxation.iterations
            relaxation.step()
            self._work += relaxation.work_per_iteration * (relaxation.iterations - done)
            yield None
