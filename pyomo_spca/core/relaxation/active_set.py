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

from pyomo_spca.core.arrays import Floats, Ints
from pyomo_spca.core.matrix import Matrix
from pyomo_spca.core.memory import require_memory
from pyomo_spca.core.support import Component


@dataclass(frozen=True)
class ActiveSet:
    """The features in the relaxation proper, and what covers the others."""

    features: Ints
    floor: float = 0.0
    #: The largest diagonal entry of the dominating matrix among the inactive features.
    outside_bound: float = -math.inf


def largest_in_rows(array: Floats, count: int) -> Floats:
    """Return the `count` largest entries of each row, reordering the rows in place."""
    first = array.shape[1] - count
    array.partition(first, axis=1)
    return array[:, first:]


def choose_active_set(
    matrix: Matrix, k: int, start: Component, size: int
) -> Generator[None, None, ActiveSet]:
    """Keep the `size` features with the largest Gershgorin discs. Yield between pieces of work."""
    features = np.arange(matrix.size)
    if size == matrix.size:
        return ActiveSet(features)
    require_memory(32 * matrix.size * k, "the largest entries of each row")
    largest = np.empty((matrix.size, k - 1))
    for strip, rows in matrix.strips():
        magnitudes = np.abs(rows)
        np.fill_diagonal(magnitudes[:, strip], 0)
        largest[strip] = largest_in_rows(magnitudes, k - 1)
        yield
    discs = matrix.diagonal + largest.sum(axis=1)
    discs[start.support] = math.inf
    order = np.argsort(-discs, kind="stable")
    active, inactive = np.sort(order[:size]), order[size:]
    largest, diagonal = largest[inactive], matrix.diagonal[inactive]

    def cover(floor: float) -> float:
        radii = (largest * np.maximum(1, largest / floor)).sum(axis=1)
        return float((diagonal + radii).max())

    # A higher floor lowers the inactive rows and raises the active ones: bisect for the balance.
    low, high = 0.0, float(largest.max())
    if high == 0:
        return ActiveSet(active, 0.0, float(diagonal.max()))
    typical = float(matrix.diagonal[active].mean())
    for _ in range(14):
        floor = (low + high) / 2
        if cover(floor) <= max(start.variance, typical + (k - 1) * floor):
            high = floor
        else:
            low = floor
        if largest.size > 2**18:
            yield
    return ActiveSet(active, high, cover(high))
