"""The pool of a model's solve, whose selections are the values of some binary columns."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from pyomo_spca.core.common.arrays import Floats, Ints
from pyomo_spca.core.common.certificate import Tolerance
from pyomo_spca.core.common.clock import Clock
from pyomo_spca.core.common.pool import Pool
from pyomo_spca.core.host.highs import Solution
from pyomo_spca.core.host.model import LinearModel
from pyomo_spca.core.host.progress import ModelProgress


def selection_key(point: Floats, columns: Ints) -> bytes:
    """Return a name for a point's selection."""
    return np.packbits(point[columns] > 0.5).tobytes()


class ModelPool(Pool[Floats], ModelProgress):
    """To the methods of its solve, a closed member looks like an infeasible selection."""

    def __init__(
        self, size: int, columns: Ints, model: LinearModel, tolerance: Tolerance, clock: Clock
    ) -> None:
        self.columns = columns
        super().__init__(size, lambda point: selection_key(point, columns), model, tolerance, clock)

    def completed(self, selection: Floats, found: Solution) -> Solution:
        self.offer(found.point, "completion")
        is_closed = self.close(self.key(selection), found.bound)
        return replace(found, bound=-np.inf) if is_closed else found
