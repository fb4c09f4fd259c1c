"""Gershgorin's theorem: λmax lies in the disc of some selected feature, which is the anchor."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from pyomo_spca.core.common.arrays import Ints
from pyomo_spca.core.outer.family import Cut, CutFamily, Side


class Gershgorin(CutFamily):
    """f(T) <= A_ii + Σ |A_ij| over the other j in T, for some i in T."""

    has_anchors = True

    def initial_cuts(self, side: Side) -> Iterator[Cut]:
        """Yield the most that each disc can reach on k features."""
        for feature, limit in enumerate(side.diagonal + side.strongest_links.sum(axis=1)):
            yield Cut(limit, anchor=feature)

    def cuts_at(self, side: Side, support: Ints) -> Iterator[Cut]:
        for feature, slopes in zip(support, np.abs(side.rows(support)), strict=True):
            slopes[feature] = 0
            yield Cut(side.diagonal[feature], slopes, anchor=feature)
