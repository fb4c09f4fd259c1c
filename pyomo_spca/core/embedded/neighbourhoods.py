"""Small sets of features that are likely to hold a better point than the incumbent.

The tree is quick on a few features, and its bounds only bite once the level is high. So a
search of such sets, with every other feature left out, is the heuristic for all host models.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator

import numpy as np

from pyomo_spca.core.arrays import Ints
from pyomo_spca.core.heuristics import LocalSearch, pair_gain
from pyomo_spca.core.host import Host
from pyomo_spca.core.progress import Progress
from pyomo_spca.core.reach import Reach
from pyomo_spca.core.side_matrix import SideMatrix
from pyomo_spca.core.support import leading_eigenpair

#: How many features a neighbourhood holds for each one that may be selected.
_NARROW, _WIDE = 3, 6
#: How many of the incumbent's features a shake frees, over all blocks.
_SHAKEN = 10
_NONE: Ints = np.empty(0, np.int64)
#: The columns to hold at 1, and the features that each block may use.
_Neighbourhood = tuple[Ints, list[Ints]]


class Neighbourhoods:
    """An endless series of boxes, which starts afresh around each new incumbent."""

    def __init__(self, progress: Progress, host: Host, group: Ints) -> None:
        self._progress = progress
        self._blocks = [_BlockNeighbourhoods(reach, group) for reach in host.reaches]
        self._random = np.random.default_rng(0)
        self._value, self._series = -math.inf, self._afresh()

    def next_fixings(self) -> tuple[Ints, Ints]:
        """Return the columns of the selections to hold at 1, and those to hold at 0."""
        if self._progress.value > self._value:
            self._value, self._series = self._progress.value, self._around_incumbent()
        kept, allowed = next(self._series)
        is_excluded = np.zeros(len(self._progress.lower), bool)
        for block, features in zip(self._blocks, allowed, strict=True):
            is_excluded[np.delete(block.columns, features)] = True
        return kept, np.flatnonzero(is_excluded & (self._progress.lower == 0))

    def _afresh(self) -> Iterator[_Neighbourhood]:
        while True:
            yield _NONE, [b.around(b.next_centre(), _NARROW, self._progress) for b in self._blocks]

    def _around_incumbent(self) -> Iterator[_Neighbourhood]:
        progress, blocks = self._progress, self._blocks
        assert progress.point is not None
        held = [block.reach.support(progress.point) for block in blocks]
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

    def __init__(self, reach: Reach, group: Ints) -> None:
        block = reach.block
        self.reach, self.columns, self._group = reach, block.selected, group[block.selected]
        self._side = SideMatrix(block.matrix, (reach.sides or (1,))[0], block.nonnegative)
        everything = np.ones(block.matrix.size, bool)
        self._local = LocalSearch(self._side, block.k, np.empty(0, np.int64), everything)
        self._seeds = self._local.seeds()
        self._visits = np.zeros(block.matrix.size, np.int64)

    def next_centre(self) -> Ints:
        """Return a support around the most promising of the features least looked at."""
        seed = self._seeds[self._visits[self._seeds].argmin()]
        centre = self._local.grow(seed)
        self._visits[centre] += 1
        return centre

    def around(self, centre: Ints, breadth: int, progress: Progress) -> Ints:
        """Return the features that would add most to a support, and the best of each group."""
        rows = self._side.rows(centre)
        value, vector = leading_eigenpair(rows[:, centre])
        scores = pair_gain(value, vector @ rows, self._side.diagonal)
        scores[centre] = np.inf
        scores[progress.upper[self.columns] == 0] = -np.inf
        order, k = np.argsort(-scores, kind="stable"), self.reach.block.k
        _, leaders = np.unique(self._group[order], return_index=True)
        return order[np.union1d(np.arange(min(breadth * k, len(order))), np.sort(leaders)[:k])]
