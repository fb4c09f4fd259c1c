"""The limits that a support puts on a block's variance column, and which of them matter."""

from __future__ import annotations

from functools import lru_cache

import numpy as np

from pyomo_spca.core.arrays import Floats, Ints
from pyomo_spca.core.certificate import Clock
from pyomo_spca.core.linear_model import BlockColumns, LinearModel
from pyomo_spca.core.support import extreme_component

_SUPPORTS_KEPT = 2**16


class Reach:
    """Evaluates supports of one block, in the units of its variance column.

    A `sign` of 1 stands for the upper side of the variance, and -1 for the lower side. With
    nonnegative loadings, an evaluation can raise OutOfTimeError.
    """

    def __init__(self, model: LinearModel, block: BlockColumns, clock: Clock) -> None:
        self.block, self._clock = block, clock
        #: The sides that the model pushes against. On any other side the variance can be
        #: moved back into range at no cost.
        self.sides = tuple(sign for sign in (1, -1) if _is_pushed(model, block, sign))
        self._extreme = lru_cache(_SUPPORTS_KEPT)(self._evaluate)

    def support(self, point: Floats) -> Ints:
        """Return the features that a point selects."""
        return np.flatnonzero(point[self.block.selected] > 0.5)

    def limit(self, support: Ints, sign: int) -> float:
        """Return the most that sign * variance can be on a support."""
        return self._extreme(np.asarray(support, np.int64).tobytes(), sign)[0]

    def weights(self, support: Ints, sign: int) -> Floats:
        """Return the loadings on a support that attain `limit`."""
        return self._extreme(np.asarray(support, np.int64).tobytes(), sign)[1]

    def _evaluate(self, support: bytes, sign: int) -> tuple[float, Floats]:
        block = self.block
        features = np.frombuffer(support, np.int64)
        component = extreme_component(block.matrix, features, sign, block.nonnegative, self._clock)
        return sign * component.variance / block.unit, component.weights


def _is_pushed(model: LinearModel, block: BlockColumns, sign: int) -> bool:
    """Say whether the objective, a row or a domain gains from a larger sign * variance."""
    column = block.variance
    floor = model.lower[column] if sign > 0 else -model.upper[column]
    if model.is_integer[column]:
        return True
    if sign * model.objective[column] > 0 or floor > -block.k * block.matrix.magnitude / block.unit:
        return True
    entries = np.flatnonzero(model.rows.indices == column)
    rows = np.searchsorted(model.rows.indptr, entries, side="right") - 1
    is_rising = sign * model.rows.data[entries] > 0
    return bool(
        np.isfinite(np.where(is_rising, model.row_lower[rows], model.row_upper[rows])).any()
    )
