"""Extend the semidefinite bound from some of the features to all, for data too wide for it.

In the notation of `semidefinite.py`, take R_ij = Σ_ij on each pair with an inactive feature
j, which uncouples j from the rest. If i is inactive too, A_ij = A_ji = |Σ_ij|. If i is
active, A_ij = floor and A_ji = Σ_ij² / floor, which costs row i nothing as long as all of
its other entries count as at least the floor.
"""

from __future__ import annotations

import math
from collections.abc import Generator
from dataclasses import dataclass

import numpy as np

from pyomo_spca.core.common.arrays import Floats, Ints
from pyomo_spca.core.common.clock import Clock
from pyomo_spca.core.matrix import Matrix
from pyomo_spca.core.support.base import Component

_FEWEST = 200
#: A floor below this fraction of the incumbent's typical entry hardly loosens the bound.
_HARMLESS = 0.5


@dataclass(frozen=True)
class ActiveSet:
    """The features in the relaxation proper, and what covers the others."""

    features: Ints
    floor: float = 0.0
    #: The largest diagonal entry of the dominating matrix among the inactive features.
    outside_bound: float = -math.inf


def choose_active_set(
    matrix: Matrix, k: int, start: Component, most: int, clock: Clock
) -> Generator[None, None, ActiveSet]:
    """Keep as few of the largest Gershgorin discs as will do. Yield between pieces of work."""
    size = max(_FEWEST, 4 * k)
    if matrix.size <= min(2 * size, most):
        return ActiveSet(np.arange(matrix.size))
    largest = matrix.largest_magnitudes(k - 1, clock)
    discs = matrix.diagonal + largest.sum(axis=1)
    discs[start.support] = math.inf
    order = np.argsort(-discs, kind="stable")
    while (size := min(size, most)) < matrix.size:
        active, inactive = np.sort(order[:size]), order[size:]
        typical = float(matrix.diagonal[active].mean())
        floor, outside = yield from _balance(
            largest[inactive], matrix.diagonal[inactive], typical, start.variance
        )
        if size == most or (k - 1) * floor <= _HARMLESS * (start.variance - typical):
            return ActiveSet(active, floor, outside)
        size *= 2
    return ActiveSet(np.arange(matrix.size))


def _balance(
    largest: Floats, diagonal: Floats, typical: float, value: float
) -> Generator[None, None, tuple[float, float]]:
    """Return a floor, and the bound that it gives the inactive rows with these entries."""

    def cover(floor: float) -> float:
        radii = (largest * np.maximum(1, largest / floor)).sum(axis=1)
        return float((diagonal + radii).max())

    # A higher floor lowers the inactive rows and raises the active ones: bisect for the balance.
    low, high = 0.0, float(largest.max())
    if high == 0:
        return 0.0, float(diagonal.max())
    for _ in range(14):
        floor = (low + high) / 2
        if cover(floor) <= max(value, typical + largest.shape[1] * floor):
            high = floor
        else:
            low = floor
        if largest.size > 2**18:
            yield
    return high, cover(high)
