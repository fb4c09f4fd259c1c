"""Large-neighbourhood search: small sets of features that may hold a better point.

The tree is quick on a few features, and its bounds only bite once the level is high. So a
search of such sets, with every other feature left out, is the heuristic for all host models.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator

import numpy as np

from pyomo_spca.core.common.arrays import Floats, Ints
from pyomo_spca.core.embedded.search import HostSpace, HostTree
from pyomo_spca.core.host.progress import ModelProgress
from pyomo_spca.core.host.sides import VarianceSide
from pyomo_spca.core.methods.scheduler import Method
from pyomo_spca.core.support.eigenvalue import leading_eigenpair
from pyomo_spca.core.support.local_search import LocalSearch, pair_gain

#: How many features a neighbourhood holds for each one that may be selected.
_NARROW, _WIDE = 3, 6
#: How many of the incumbent's features a random neighbourhood frees, over all blocks.
_SHAKEN = 10
_WORK_PER_BOX = 30_000_000
#: Its share falls from the most to the least once it has worked this long without a gain.
_MOST_SHARE, _LEAST_SHARE, _PATIENCE = 0.6, 0.05, 30_000_000
_NONE: Ints = np.empty(0, np.int64)
#: The columns to hold at 1, and the features that each block may use.
_Neighbourhood = tuple[Ints, list[Ints]]


class NeighbourhoodSearch(Method):
    """Searches an endless series of boxes, which starts afresh around each new incumbent."""

    def __init__(self, shared: HostSpace, proof: HostTree) -> None:
        self._shared, self._proof, self._progress = shared, proof, shared.host.progress
        sides = {side.column: side for side in reversed(shared.host.searched_sides)}
        self._blocks = [
            _BlockNeighbourhoods(sides[b.variance], shared) for b in shared.host.model.blocks
        ]
        self._random = np.random.default_rng(0)
        self._value, self._series = -math.inf, self._afresh()
        self._tree, self._box_stop, self._work_at_gain = HostTree(shared), -1.0, 0.0
        # On wide data, one node of the proof at a low level costs more than many boxes.
        self._patience = _PATIENCE + sum(len(block.columns) ** 2 for block in self._blocks) * 5

    def share(self, elapsed: float) -> float:
        idle = (self._tree.work - self._work_at_gain) / self._patience
        return 0.0 if self._proof.is_closed else max(_LEAST_SHARE, _MOST_SHARE / (1 + idle * idle))

    def run(self, work: float) -> float:
        tree, start = self._tree, self._tree.work
        while tree.work < start + work and not self._progress.finished:
            if tree.is_closed or tree.work >= self._box_stop:
                tree.restart(self._next_box())
                self._box_stop = tree.work + _WORK_PER_BOX
            tree.advance(-math.inf, min(start + work, self._box_stop) - tree.work)
        return tree.work - start

    def _next_box(self) -> tuple[Floats, Floats]:
        if self._progress.value > self._value:
            self._value, self._series = self._progress.value, self._around_incumbent()
            self._work_at_gain = self._tree.work
        (kept, allowed), (lower, upper) = next(self._series), self._shared.box()
        for block, features in zip(self._blocks, allowed, strict=True):
            excluded = np.delete(block.columns, features)
            upper[excluded] = lower[excluded]
        lower[kept] = 1
        return lower, upper

    def _afresh(self) -> Iterator[_Neighbourhood]:
        while True:
            yield _NONE, [b.around(b.next_centre(), _NARROW, self._progress) for b in self._blocks]

    def _around_incumbent(self) -> Iterator[_Neighbourhood]:
        progress, blocks = self._progress, self._blocks
        assert progress.point is not None
        held = [block.block.support(progress.point) for block in blocks]
        columns = [block.columns[support] for block, support in zip(blocks, held, strict=True)]

        def around_all(breadth: int) -> list[Ints]:
            return [b.around(s, breadth, progress) for b, s in zip(blocks, held, strict=True)]

        def holding_all_but(index: int, features: Ints) -> _Neighbourhood:
            others = np.concatenate([_NONE, *columns[:index], *columns[index + 1 :]])
            return others, [*held[:index], features, *held[index + 1 :]]

        wide = around_all(_WIDE)
        if len(blocks) > 1:
            yield from (holding_all_but(index, features) for index, features in enumerate(wide))
        yield _NONE, around_all(_NARROW)
        yield _NONE, wide
        for index, block in itertools.cycle(enumerate(blocks)):
            elsewhere = block.around(block.next_centre(), _NARROW, progress)
            yield holding_all_but(index, np.union1d(elsewhere, held[index]))
            yield self._random.permutation(np.concatenate(columns))[_SHAKEN:], wide


class _BlockNeighbourhoods:
    """The neighbourhoods of one block."""

    def __init__(self, side: VarianceSide, shared: HostSpace) -> None:
        self.block = block = side.block
        self.columns, self._group = block.selected, shared.groups.group[block.selected]
        self._matrix = side.function.bounding_matrices()[0]
        self._local = LocalSearch(self._matrix, block.k, shared.settings.clock)
        self._seeds = self._local.seeds()
        self._visits = np.zeros(block.matrix.size, np.int64)

    def next_centre(self) -> Ints:
        """Return a support around the most promising of the features least looked at."""
        seed = self._seeds[self._visits[self._seeds].argmin()]
        centre = self._local.grow(seed)
        self._visits[centre] += 1
        return centre

    def around(self, centre: Ints, breadth: int, progress: ModelProgress) -> Ints:
        """Return the features that would add most to a support, and the best of each group."""
        rows = self._matrix.rows(centre)
        value, vector = leading_eigenpair(rows[:, centre])
        scores = pair_gain(value, vector @ rows, self._matrix.diagonal)
        scores[centre] = np.inf
        scores[progress.upper[self.columns] == 0] = -np.inf
        order, k = np.argsort(-scores, kind="stable"), self.block.k
        _, leaders = np.unique(self._group[order], return_index=True)
        return order[np.union1d(np.arange(min(breadth * k, len(order))), np.sort(leaders)[:k])]
