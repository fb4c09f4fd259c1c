"""Cut off the points that a master would propose next, without paying for its solves.

A master that has lost its best point usually answers with one that differs in one feature. The
cuts so far tell which of those it would believe in, so they can be dealt with in the same round.
"""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from pyomo_spca.core.common.arrays import Bools, Floats, Ints
from pyomo_spca.core.common.tolerances import INPUT_INTEGRALITY
from pyomo_spca.core.host.master import Cut
from pyomo_spca.core.host.progress import ModelProgress
from pyomo_spca.core.host.sides import VarianceSide
from pyomo_spca.core.outer.separators import FamilySeparator

#: The size of the largest array that a step may build.
_MAX_ENTRIES = 2**21
_CUTS_PER_PASS = 32


class SwapWalk:
    """Walks over the supports of one block, on one side of its variance θ, by single swaps."""

    def __init__(
        self, separator: FamilySeparator, progress: ModelProgress, has_discs: bool
    ) -> None:
        self.separator, self._progress, self._has_discs = separator, progress, has_discs
        self._side: VarianceSide = separator.side
        model, selected = progress.model, self._side.block.selected
        # Rows that hold other columns too may be repaired through those, so they rule nothing out.
        is_plain = model.magnitudes @ ~model.is_selection == 0
        self._rows = model.rows[is_plain]
        self._row_limits = model.row_lower[is_plain], model.row_upper[is_plain]
        self._by_feature = self._rows[:, selected].tocsc()
        #: Cut c is θ <= constants[c] + slopes[c] @ z. The newest overwrite the oldest.
        self._constants = np.zeros(max(1, _MAX_ENTRIES // max(len(selected), 512)))
        self._slopes = np.zeros((len(self._constants), len(selected)))
        self._count = 0

    def remember(self, cut: Cut) -> None:
        """Take note of a cut from the separator."""
        dense = np.zeros(len(self._progress.lower))
        dense[cut.columns] = cut.coefficients
        slot = self._count % len(self._constants)
        self._constants[slot], self._slopes[slot] = cut.upper, -dense[self._side.block.selected]
        self._count += 1

    def points(self, start: Floats) -> Iterator[Floats]:
        """Yield points that the cuts so far would let beat the incumbent, depth first.

        The caller is expected to cut each one off before it asks for the next.
        """
        selected = self._side.block.selected
        path, seen = [start[: len(self._progress.lower)]], set()
        while path and not self._progress.finished:
            point = self._best_swap(path[-1])
            if point is None or (key := np.packbits(point[selected] > 0.5).tobytes()) in seen:
                path.pop()
                continue
            seen.add(key)
            path.append(point)
            yield point

    def _best_swap(self, point: Floats) -> Floats | None:
        progress, side = self._progress, self._side
        selected, column = side.block.selected, side.block.variance
        is_in = point[selected] > 0.5
        support = np.flatnonzero(is_in)
        is_movable = progress.lower[selected] < progress.upper[selected]
        limits = self._disc_limits(support)
        limits[~is_movable[support]] = limits[:, is_in | ~is_movable] = -math.inf
        levels = self._levels(point, support)
        at, into = np.nonzero(limits > levels)
        out, limits, levels = support[at], limits[at, into], levels[at, into]
        for first in range(0, min(self._count, len(self._constants)), _CUTS_PER_PASS):
            cuts = slice(first, min(first + _CUTS_PER_PASS, self._count))
            slopes = self._slopes[cuts]
            here = self._constants[cuts] + slopes[:, support].sum(axis=1)
            swapped = here[:, None] - slopes[:, out] + slopes[:, into]
            limits = np.minimum(limits, swapped.min(axis=0, initial=math.inf))
            is_open = limits > levels
            out, into, limits, levels = (part[is_open] for part in (out, into, limits, levels))
        best = np.argsort(levels - limits, kind="stable")[: _MAX_ENTRIES // self._rows.shape[0]]
        best = best[self._obeys_rows(point, out[best], into[best])][:1]
        if not len(best):
            return None
        neighbour = point.copy()
        neighbour[selected[out[best]]], neighbour[selected[into[best]]] = 0, 1
        neighbour[column] = side.sign * limits[best[0]]
        return neighbour

    def _levels(self, point: Floats, support: Ints) -> Floats:
        """For each feature to leave and each to enter, return the θ that would be a gain."""
        progress, side = self._progress, self._side
        prices = progress.model.objective[side.block.selected]
        savings = prices - prices[support, None]
        price = side.sign * progress.model.objective[side.block.variance]
        level = self.separator.gainless_level(point)
        level = level + 1e-4 * abs(level) if math.isfinite(level) else -side.block.extent
        if price > 0:
            levels: Floats = level - savings / price
            return levels
        return np.where(progress.model.value(point) + savings > progress.level, level, math.inf)

    def _disc_limits(self, support: Ints) -> Floats:
        """For each feature to leave and each to enter, return the most θ before the cuts."""
        side, ceiling = self._side, self.separator.ceiling()
        diagonal = self.separator.diagonal
        size = len(diagonal)
        if not self._has_discs or len(support) ** 2 * size > _MAX_ENTRIES:
            return np.full((len(support), size), ceiling)
        links = np.abs(side.block.matrix.rows(support)) / side.block.unit
        links[np.arange(len(support)), support] = 0
        inner = links[:, support]
        # The disc of feature l once feature i has left, which is no disc if l is i.
        kept = (diagonal[support] + inner.sum(axis=1))[:, None] - inner
        np.fill_diagonal(kept, -math.inf)
        old = (kept[:, :, None] + links[:, None, :]).max(axis=0, initial=-math.inf)
        limits: Floats = np.maximum(old, diagonal + links.sum(axis=0) - links)
        return np.minimum(limits, ceiling)

    def _obeys_rows(self, point: Floats, out: Ints, into: Ints) -> Bools:
        changes = (self._by_feature[:, into] - self._by_feature[:, out]).toarray().T
        activities = self._rows @ point.round() + changes
        lower, upper = self._row_limits
        obeys: Bools = (
            np.maximum(lower - activities, activities - upper).max(axis=1) <= INPUT_INTEGRALITY
        )
        return obeys
