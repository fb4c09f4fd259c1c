"""The two sides of a block's variance, and which of them a model pushes against."""

from __future__ import annotations

import numpy as np

from pyomo_spca.core.common.arrays import Ints
from pyomo_spca.core.common.clock import Clock
from pyomo_spca.core.common.tolerances import CANCELLATION
from pyomo_spca.core.host.model import BlockColumns, LinearModel


class VarianceSide:
    """θ = sign * variance, in the units of its column. A support limits θ from above.

    A `sign` of 1 stands for the upper side of the variance, and -1 for the lower side.
    """

    def __init__(self, model: LinearModel, block: BlockColumns, sign: int, clock: Clock) -> None:
        self.block, self.sign, self.column, self._clock = block, sign, block.variance, clock
        self.function = block.function.of(block.matrix, sign)
        #: Whether the objective, a row or a domain gains from a larger θ. If not, the variance
        #: can be moved back into range at no cost.
        self.is_pushed = _is_pushed(model, block, sign)

    def limit(self, support: Ints) -> float:
        """Return the most that θ can be on a support. It may raise OutOfTimeError."""
        found = self.function.extreme(np.asarray(support, np.int64), self._clock)
        # A singular support reaches exactly zero.
        terms = np.abs(self.block.matrix.diagonal[support]) @ np.square(found.weights)
        is_zero = abs(found.variance) <= CANCELLATION * terms
        return 0.0 if is_zero else self.sign * found.variance / self.block.unit


def _is_pushed(model: LinearModel, block: BlockColumns, sign: int) -> bool:
    column = block.variance
    floor = model.lower[column] if sign > 0 else -model.upper[column]
    if (
        model.is_integer[column]
        or sign * model.objective[column] > 0
        or floor > -block.extent * (1 - CANCELLATION)
    ):
        return True
    entries = np.flatnonzero(model.rows.indices == column)
    rows = np.searchsorted(model.rows.indptr, entries, side="right") - 1
    is_rising = sign * model.rows.data[entries] > 0
    return bool(
        np.isfinite(np.where(is_rising, model.row_lower[rows], model.row_upper[rows])).any()
    )
