"""Solve a host model by the tree, with the host's rows inside its bounds."""

from __future__ import annotations

import math

import numpy as np

from pyomo_spca.core.common.arrays import Floats
from pyomo_spca.core.common.clock import Clock
from pyomo_spca.core.common.options import Settings
from pyomo_spca.core.embedded.benders import BendersRows
from pyomo_spca.core.embedded.groups import Groups
from pyomo_spca.core.embedded.kernel_rows import KernelRows
from pyomo_spca.core.embedded.projection import near_model
from pyomo_spca.core.embedded.slices import Slices
from pyomo_spca.core.host.completion import Host
from pyomo_spca.core.methods.proof import LevelSearch
from pyomo_spca.core.tree.parallel import Forest
from pyomo_spca.core.tree.propagation import propagate
from pyomo_spca.core.tree.tree import Condition, Space

SOURCE = "search"
WORK_PER_LEAF = 200_000
_MAX_BENDERS_ROWS = 200
_FIRST_SECONDS_PER_LEAF = 0.2
#: The tree suits a model while eigenvalue bounds close this fraction of its nodes. A leaf
#: that teaches nothing counts against it like this many closings, and it starts with some.
_SPECTRAL_FRACTION, _CLOSINGS_PER_FUTILE_LEAF, _CLOSINGS_IN_ADVANCE = 0.05, 20, 10


class HostSpace:
    """What all the trees of one host model share."""

    def __init__(self, host: Host, settings: Settings) -> None:
        near, self._columns = near_model(host)
        #: Whether the tree sees the whole model.
        self.is_whole = near is host.model
        self.host, self.settings, self.rows = host, settings, KernelRows(near)
        self.groups = groups = Groups(self.rows, host.model.blocks)
        self.is_traded = np.array(
            [self.rows.is_traded(s.column, s.sign) for s in host.searched_sides]
        )
        conditions = [
            Condition(
                matrix,
                groups.most_selected[side.column],
                side.block.selected,
                side.column,
                side.sign * side.block.unit,
            )
            for side in host.searched_sides
            for matrix in side.function.bounding_matrices()
        ]
        rows = self.rows.compile(groups.covered)
        self.space = Space(conditions, rows, settings.clock, (groups.group, groups.limit))
        self._benders = BendersRows(self.rows, settings.clock)

    def box(self) -> tuple[Floats, Floats]:
        """Return the bounds of the kernels' columns."""
        return self.rows.box(
            self.host.progress.lower[self._columns], self.host.progress.upper[self._columns]
        )

    def exclude(self, lower: Floats, upper: Floats) -> bool:
        """Add a Benders row that excludes a box, and say whether there was one."""
        cuts = self.host.progress.cuts
        for row in (
            self._benders.rows_at(lower, upper) if cuts["benders"] < _MAX_BENDERS_ROWS else ()
        ):
            extended = self.rows.with_row(self.space.rows, *row)
            if propagate(extended, lower.copy(), upper.copy()) < 0:
                self.space.rows = extended
                cuts["benders"] += 1
                return True
        return False


class HostTree(LevelSearch[Floats]):
    """The tree proposes selections, and `Host` makes the best of each."""

    def __init__(self, shared: HostSpace) -> None:
        super().__init__(shared.host.progress)
        self._shared, self._host = shared, shared.host
        self._forest = Forest(shared.space, shared.settings, self.progress.nodes)
        self._slices = Slices(
            shared.space, self._forest, self._host.searched_sides, shared.is_traded
        )
        #: The best that a leaf might still reach: `Host` solves its programs to a gap.
        self._leaf_bound = -math.inf
        self._futile_leaves, self._seconds_per_leaf = 0, _FIRST_SECONDS_PER_LEAF

    @property
    def work(self) -> float:
        return self._forest.work

    @property
    def is_closed(self) -> bool:
        return self._slices.is_closed

    @property
    def is_productive(self) -> bool:
        """Whether eigenvalue bounds do the pruning. Other proofs suit a MIP solver better."""
        due = (
            _SPECTRAL_FRACTION * self._forest.nodes
            + _CLOSINGS_PER_FUTILE_LEAF * self._futile_leaves
        )
        return self._forest.spectral_closings + _CLOSINGS_IN_ADVANCE >= due

    def restart(self, box: tuple[Floats, Floats] | None = None) -> None:
        """Put the whole model in the tree, or else a part of it, which then proves nothing."""
        self._slices.start(*(box or self._shared.box()))

    def bound(self, level: float) -> float:
        return max(self._slices.bound, self._leaf_bound)

    def next_leaf(self, level: float, work: float) -> Floats | None:
        self._slices.confine(*self._shared.box())
        self._slices.raise_level(level)
        return self._slices.next_leaf(work, self.progress.clock)

    def settle(self, leaf: Floats, level: float) -> None:
        """Make the best of a selection, and keep the tree from proposing others like it."""
        host, slices, before = self._host, self._slices, self._host.work
        turn = Clock(self._seconds_per_leaf)
        completion = host.complete(host.supports(leaf), seconds=turn.time_limit)
        improved = host.progress.offer(completion.point, SOURCE)
        self._forest.work += WORK_PER_LEAF + host.work - before
        if completion.bound > host.progress.level and (turn.expired or host.progress.clock.expired):
            # The leaf comes back in a later turn, with more time.
            self._seconds_per_leaf *= 2
            return
        self._leaf_bound = max(self._leaf_bound, completion.bound)
        slices.raise_level(host.progress.level)
        if completion.point is not None and completion.bound == -math.inf:
            self._forest.dismiss_leaf()  # It has joined a pool, so no row should exclude its like.
            return
        reached = np.array([side.limit(side.block.support(leaf)) for side in host.searched_sides])
        if not slices.cut_at(leaf, reached):
            if self._shared.exclude(*slices.leaf_box(leaf, reached)):
                slices.cut_at(leaf, reached)
            else:
                self._futile_leaves += not improved
        self._forest.dismiss_leaf()
