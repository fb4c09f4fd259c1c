"""Rows for a family whose cuts hold at some selected feature i, which a binary s_i picks.

Their big Ms make a weak relaxation. But a point that beats the incumbent has a least θ, the floor,
and that gives rows with no M. It also rules out each anchor that cannot reach the floor, and each
feature that no other anchor can reach it with.
"""

from __future__ import annotations

import math
from collections import defaultdict

import numpy as np
import scipy.sparse as sp

from pyomo_spca.core.common.arrays import Bools, Floats, Ints
from pyomo_spca.core.common.tolerances import MASTER_MARGIN, SUM_ERROR, WIDEST_SPREAD
from pyomo_spca.core.host.master import Cut as Row
from pyomo_spca.core.host.presolve import implied_box
from pyomo_spca.core.host.progress import ModelProgress
from pyomo_spca.core.host.sides import VarianceSide
from pyomo_spca.core.outer.cuts import is_violated
from pyomo_spca.core.outer.family import Cut, CutFamily
from pyomo_spca.core.outer.separators import SideSeparator

#: The coefficients that the anchors' rows may take before a point calls for them.
_EAGER_ENTRIES = 100_000
#: Before there is an incumbent, only so many anchors get rows. Most others will be ruled out.
_FIRST_ANCHORS = 16
#: The rows for the floor are renewed once it has risen by this part of its distance to the ceiling.
_RENEWAL = 0.2


class AnchorSeparator(SideSeparator):
    """The columns of s start at `first_column`."""

    def __init__(
        self,
        family: CutFamily,
        side: VarianceSide,
        progress: ModelProgress,
        first_column: int,
        is_lazy: bool = False,
    ) -> None:
        """A lazy master may never end a solve before the last, so it gets all its rows at once."""
        super().__init__(family, side, progress)
        self._picks = first_column + np.arange(len(side.block.selected))
        #: The most that θ can be under each anchor.
        self._limits = np.full(len(self._picks), math.inf)
        #: The cuts that are not constant, by anchor: the initial ones, and those on it alone.
        self._known: defaultdict[int | None, list[Cut]] = defaultdict(list)
        self._first_count = _EAGER_ENTRIES // len(self._picks) if is_lazy else _FIRST_ANCHORS
        self._asked: set[int] = set()
        self._floor, self._has_rest = -math.inf, False

    def initial_cuts(self) -> list[Row]:
        """Return Σ s = 1, s <= z, θ <= limits's, and the rows of the most promising anchors."""
        picks, block = self._picks, self.side.block
        self._learn(self._cuts())
        rows = [self._switched(cut) for cut in self._leading_cuts(self._first_count)]
        self._lower_ceiling(float(self._limits.max()))
        ones, link = np.ones(len(picks)), np.array([1.0, -1.0])
        rows += [Row(picks, ones, 1.0, "structure"), Row(picks, -ones, -1.0, "structure")]
        rows += [Row(pair, link, 0.0, "structure") for pair in np.c_[picks, block.selected]]
        limits = self._limits.clip(-block.extent, self.ceiling())
        shortfalls = np.floor((self.ceiling() - limits) / MASTER_MARGIN) * MASTER_MARGIN
        columns = np.append(picks[shortfalls > 0], self._column)
        coefficients = np.append(shortfalls[shortfalls > 0], self.side.sign)
        return [
            *rows,
            Row(columns, coefficients, self.ceiling() + MASTER_MARGIN, self._family.name),
        ]

    def separate(self, point: Floats) -> list[Row]:
        """Return the violated rows of the anchor that the point picks."""
        support, anchor = self.side.block.support(point), int(np.argmax(point[self._picks]))
        if not 1 <= len(support) <= self.side.block.k:
            return []
        cuts, limits = self._cuts(support) + self._known[anchor], self._limits.copy()
        for cut in cuts:
            limits[cut.anchor] = min(limits[cut.anchor], cut.at(support))
        self._refute(limits[support].max(), support)
        rows = (self._switched(cut) for cut in cuts if cut.anchor == anchor)
        return [row for row in rows if is_violated(row, point)]

    def renew(self) -> list[Row]:
        """After a solve, return the rows that the floor now calls for, and fix features out."""
        floor, count = self._current_floor(), _EAGER_ENTRIES // len(self._picks)
        is_live = self._limits >= floor
        has_risen = floor - self._floor > _RENEWAL * (self.ceiling() - floor)
        if self._has_rest and not has_risen:
            return []
        self._has_rest, self._floor = True, floor
        cuts = self._leading_cuts(min(count, int(is_live.sum())))
        if floor <= -self.side.block.extent:
            return [*map(self._switched, cuts)]
        is_live = self._limits >= floor
        dead = self._picks[~is_live]
        rows = [Row(dead, np.ones(len(dead)), 0.0, "structure")] if len(dead) else []
        if is_live.sum() <= count:
            rows += self._company_rows(np.flatnonzero(is_live), floor)
        cuts = [cut for cut in cuts if is_live[cut.anchor]]
        return rows + [row for c in cuts for row in (self._switched(c), *self._reaching(c, floor))]

    def _current_floor(self) -> float:
        """Return the least θ of a point that is as good as the incumbent, less a margin."""
        progress, model = self._progress, self._progress.model
        if progress.point is not None:
            terms = model.objective * progress.point
            least = terms.sum() - SUM_ERROR * np.abs(terms).sum()
            model = model.with_rows(sp.csr_array(-model.objective[None]), np.array([-least]))
        lower, upper = implied_box(model, progress.lower, progress.upper)
        floor = lower[self._column] if self.side.sign > 0 else -upper[self._column]
        return float(min(floor, self.ceiling())) - 10 * MASTER_MARGIN

    def _learn(self, cuts: list[Cut]) -> None:
        for cut in cuts:
            assert cut.anchor is not None
            is_constant = cut.slopes.strides == (0,) and not cut.slopes[0]
            most = cut.constant if is_constant else self._reach(cut)[cut.anchor]
            self._limits[cut.anchor] = min(self._limits[cut.anchor], most)
            if not is_constant:
                self._known[cut.anchor].append(cut)

    def _leading_cuts(self, count: int) -> list[Cut]:
        """Return the cuts of so many anchors, those with the highest limits."""
        anchors = np.argsort(-self._limits, kind="stable")[:count].tolist()
        for anchor in (anchor for anchor in anchors if anchor not in self._asked):
            self._learn(self._cuts(np.array([anchor])))
            self._asked.add(anchor)
        return [cut for anchor in anchors for cut in self._known[anchor]]

    def _reach(self, cut: Cut) -> Floats:
        """For each feature, return the most that a cut allows with it and the anchor selected."""
        slopes, others = cut.slopes.clip(min=0), self.side.block.k - 1
        base, slopes[cut.anchor] = cut.constant + slopes[cut.anchor], 0
        largest = -np.sort(-slopes)[:others]
        if not others:
            return np.where(np.arange(len(slopes)) == cut.anchor, base, -math.inf)
        reach: Floats = base + largest[:-1].sum() + np.minimum(slopes, largest[-1])
        reach[cut.anchor] = base + largest.sum()
        return reach

    def _company_rows(self, anchors: Ints, floor: float) -> list[Row]:
        """Return z_j <= Σ s_i, over the anchors i that can reach the floor together with j."""
        allows: Bools = np.ones((len(anchors), len(self._picks)), bool)
        for own, anchor in zip(allows, anchors.tolist(), strict=True):
            for cut in self._known[anchor]:
                own &= self._reach(cut) >= floor
        rows = []
        for column, hosts in zip(self.side.block.selected, allows.T, strict=True):
            if not hosts.any():
                self._progress.cap(column, 1, 0.0, self._family.name)
            elif not hosts.all():
                columns = np.append(column, self._picks[anchors[hosts]])
                rows.append(Row(columns, np.append(1.0, -np.ones(hosts.sum())), 0.0, "structure"))
        return rows

    def _reaching(self, cut: Cut, floor: float) -> list[Row]:
        """Return slopes'z >= (floor - constant) s_i, if that asks anything."""
        block, need = self.side.block, floor - max(cut.constant, -self.side.block.extent)
        if need <= 1:
            return []
        slopes = cut.slopes.clip(need / WIDEST_SPREAD, need)
        is_kept = self._progress.upper[block.selected] > 0
        columns = np.append(block.selected[is_kept], self._picks[cut.anchor])
        return [Row(columns, np.append(-slopes[is_kept], need), 0.0, "structure")]

    def _switched(self, cut: Cut) -> Row:
        """Return θ <= constant + slopes'z + M (1 - s_i), where M reaches the ceiling."""
        row = self._row(cut)
        falls = row.coefficients[:-1].clip(min=0).sum()
        big_m = max(self.ceiling() + MASTER_MARGIN - row.upper + falls, 1.0)
        columns = np.append(row.columns, self._picks[cut.anchor])
        return Row(columns, np.append(row.coefficients, big_m), row.upper + big_m, row.kind)
