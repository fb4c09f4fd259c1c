"""The interface to a family of cuts."""

from __future__ import annotations

from typing import Protocol

import numpy as np

from pyomo_spca.core.common.arrays import Floats, Ints
from pyomo_spca.core.host.master import Cut
from pyomo_spca.core.host.model import BlockColumns

#: The fraction of a cut's size by which a point must violate it. Solvers let less pass.
_VIOLATION = 4e-6


class Separator(Protocol):
    """Describes a set that is not linear, by cuts."""

    def initial_cuts(self) -> list[Cut]:
        """Return the cuts worth having before the first solve."""

    def separate(self, point: Floats) -> list[Cut]:
        """Return valid cuts, the first of them violated, or none if the point is near the set."""


def is_violated(cut: Cut, point: Floats) -> bool:
    """Say whether a solver that had the cut would surely have refused the point."""
    size = max(1.0, abs(cut.upper), float(np.abs(cut.coefficients * point[cut.columns]).max()))
    return cut.excess(point) > _VIOLATION * size


def exclusion_cut(blocks: tuple[BlockColumns, ...], supports: list[Ints]) -> Cut:
    """Return the row that forbids one combination of supports, and no other."""
    columns, coefficients = [], []
    # Blocks may share their selection, and a row must not name a column twice.
    pairs = {pair[0].selected[0]: pair for pair in zip(blocks, supports, strict=True)}.values()
    for block, support in pairs:
        signs = np.full(len(block.selected), -1.0)
        signs[support] = 1
        # A full support cannot be extended, so the other features need no term.
        used = support if len(support) == block.k else slice(None)
        columns.append(block.selected[used])
        coefficients.append(signs[used])
    size = sum(len(support) for _, support in pairs)
    return Cut(np.concatenate(columns), np.concatenate(coefficients), size - 1.0, "exclusion")
