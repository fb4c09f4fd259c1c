"""Small sets of features that are likely to hold a better point than the incumbent.

The tree is quick on a few features, and its bounds only bite once the level is high. So a
search of such sets, with every other feature left out, is the heuristic for all host models.
"""

from __future__ import annotations

import math

import numpy as np

from pyomo_spca.core.arrays import Ints
from pyomo_spca.core.heuristics import LocalSearch, pair_gain
from pyomo_spca.core.host import Host
from pyomo_spca.core.progress import Progress
from pyomo_spca.core.reach import Reach
from pyomo_spca.core.side_matrix import SideMatrix
from pyomo_spca.core.support import leading_eigenpair

#: A neighbourhood holds this many features for each one that may be selected.
_BREADTHS = (3, 6)


class Neighbourhoods:
    """Looks around each new incumbent, and then around one promising feature after another."""

    def __init__(self, host: Host, group: Ints) -> None:
        self._blocks = [_BlockNeighbourhoods(reach, group) for reach in host.reaches]
        self._value, self._turn = -math.inf, 0

    def next_excluded(self, progress: Progress) -> Ints:
        """Return the columns of the selections that the next neighbourhood leaves out."""
        if progress.value > self._value:
            self._value, self._turn = progress.value, 0
        turn, self._turn = self._turn, self._turn + 1
        point = progress.point
        is_local = point is not None and turn < len(_BREADTHS)
        excluded = []
        for index, block in enumerate(self._blocks):
            held = np.empty(0, np.int64) if point is None else block.reach.support(point)
            moves = point is None or (not is_local and turn % len(self._blocks) == index)
            centre = block.next_centre() if moves else held
            is_out = np.ones(len(block.columns), bool)
            is_out[block.around(centre, _BREADTHS[turn if is_local else 0], progress)] = False
            is_out[held] = False
            excluded.append(block.columns[is_out & (progress.lower[block.columns] == 0)])
        return np.concatenate(excluded)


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
