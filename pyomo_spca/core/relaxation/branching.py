"""Branch on top of the semidefinite bound, where the main tree's bounds are too weak to help.

As in the main tree, fixed features F are eliminated at a level τ: a support F + T exceeds τ
exactly when the Schur complement B does on T. So a node is a smaller problem of the same kind,
and it is closed once the semidefinite bound of B is at most τ.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from pyomo_spca.core.arrays import Floats, Ints
from pyomo_spca.core.certificate import Clock
from pyomo_spca.core.heuristics import first_component
from pyomo_spca.core.matrix import DenseMatrix
from pyomo_spca.core.relaxation.semidefinite import SemidefiniteBound

_WORK_PER_NODE = 1_000_000
#: A node is split once its bound, falling at its latest rate, would need this many more tries.
_PATIENCE = 4


class RelaxedTree:
    """A resumable depth-first search for k features whose λmax exceeds a rising level."""

    def __init__(self, entries: Floats, k: int) -> None:
        self._entries, self._k = entries, k
        #: The fixed features and the candidates of each open node.
        self._open: list[tuple[Ints, Ints]] = []
        self._steps: Iterator[Ints | None] | None = None
        self.work = 0

    @property
    def is_closed(self) -> bool:
        """Whether no node is left."""
        return not self._open

    def start(self) -> None:
        """Begin a new search."""
        features = np.arange(len(self._entries))
        self._open, self._steps = [(features[:0], features)], None

    def step(self, level: float) -> Ints | None:
        """Do a little work. Return a support that reaches the level, if one is met.

        Its node stays open, so the caller must then raise the level above that support.
        """
        self._steps = self._steps or self._visit(level)
        try:
            return next(self._steps)
        except StopIteration:
            self._steps = None
            return None

    def _visit(self, level: float) -> Iterator[Ints | None]:
        fixed, candidates = self._open[-1]
        picks = min(self._k - len(fixed), len(candidates))
        self.work += _WORK_PER_NODE
        pivots, vectors = np.linalg.eigh(self._entries[np.ix_(fixed, fixed)])
        if (pivots >= level).any():
            yield fixed
            return
        pull = (vectors / np.sqrt(level - pivots)).T @ self._entries[np.ix_(fixed, candidates)]
        schur = self._entries[np.ix_(candidates, candidates)] + pull.T @ pull
        if picks:
            matrix = DenseMatrix(schur, range(len(candidates)))
            start = first_component(matrix, picks, Clock())
            if start.variance >= level:
                yield np.union1d(fixed, candidates[start.support])
                return
            relaxation = SemidefiniteBound(matrix, picks, start)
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
            self.work += relaxation.work_per_iteration * (relaxation.iterations - done)
            yield None
