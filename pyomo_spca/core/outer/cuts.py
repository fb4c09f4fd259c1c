"""A linear cut, and the interface to a family of them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import scipy.sparse as sp

from pyomo_spca.core.common.arrays import Floats, Ints
from pyomo_spca.core.host.model import BlockColumns

#: The fraction of a cut's size by which a point must violate it. Solvers let less pass.
_VIOLATION = 4e-6


@dataclass(frozen=True)
class Cut:
    """The inequality coefficients @ x[columns] <= upper."""

    columns: Ints
    coefficients: Floats
    upper: float
    kind: str

    def excess(self, point: Floats) -> float:
        """Return by how much a point violates the cut."""
        return float(self.coefficients @ point[self.columns]) - self.upper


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
    for block, support in zip(blocks, supports, strict=True):
        signs = np.full(len(block.selected), -1.0)
        signs[support] = 1
        # A full support cannot be extended, so the other features need no term.
        used = support if len(support) == block.k else slice(None)
        columns.append(block.selected[used])
        coefficients.append(signs[used])
    size = sum(map(len, supports))
    return Cut(np.concatenate(columns), np.concatenate(coefficients), size - 1.0, "exclusion")


def as_rows(cuts: Sequence[Cut], width: int) -> tuple[sp.csr_array, Floats]:
    """Return A and b of the cuts Ax <= b. There must be one."""
    entries = (
        np.concatenate([c.coefficients for c in cuts]),
        np.concatenate([c.columns for c in cuts]),
    )
    starts = np.cumsum([0, *(len(cut.columns) for cut in cuts)])
    return sp.csr_array((*entries, starts), (len(cuts), width)), np.array([c.upper for c in cuts])
