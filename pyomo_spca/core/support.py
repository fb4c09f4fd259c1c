"""The variances that one support can reach, and the loadings that reach them."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from pyomo_spca.core.arrays import Floats, Ints
from pyomo_spca.core.certificate import Clock
from pyomo_spca.core.matrix import Matrix
from pyomo_spca.core.nonnegative import leading_nonnegative


@dataclass(frozen=True)
class Component:
    """A unit loading vector, stored by its entries on a support, and its variance."""

    support: Ints
    weights: Floats
    variance: float

    def loadings(self, size: int) -> Floats:
        """Return the full vector, with its entry of largest magnitude positive."""
        magnitudes = np.abs(self.weights)
        # Near-ties go to the first feature, so that rounding cannot flip the sign.
        leader = np.argmax(magnitudes >= magnitudes.max() * (1 - 1e-9))
        loadings = np.zeros(size)
        loadings[self.support] = 0.0 + self.weights * np.sign(self.weights[leader])
        return loadings


def extreme_component(
    matrix: Matrix,
    support: Ints,
    sign: int = 1,
    nonnegative: bool = False,
    clock: Clock | None = None,
    level: float = -np.inf,
) -> Component:
    """Return the component of most (`sign` = 1) or least (-1) variance on a support.

    Only nonnegative loadings take a search, which raises OutOfTimeError if the clock runs out.
    It may settle for less than the best if sign * variance cannot exceed `level`.
    """
    block = sign * matrix.submatrix(support)
    value, weights = (
        leading_nonnegative(block, level, clock) if nonnegative else leading_eigenpair(block)
    )
    return Component(support, weights, sign * value)


def component_with_variance(
    matrix: Matrix,
    support: Ints,
    variance: float,
    nonnegative: bool = False,
    clock: Clock | None = None,
) -> Component:
    """Return the component on a support whose variance is nearest to the one asked for."""
    rounding = 1e-12 * matrix.magnitude
    most = extreme_component(matrix, support, 1, nonnegative, clock)
    if variance >= most.variance - rounding:
        return most
    least = extreme_component(matrix, support, -1, nonnegative, clock)
    if variance <= least.variance + rounding:
        return least
    # x = least + t * most has the variance when a t² + 2bt + c = 0, with a > 0 > c. The
    # positive root keeps nonnegative loadings nonnegative.
    block = matrix.submatrix(support)
    a, c = most.variance - variance, least.variance - variance
    b = least.weights @ block @ most.weights - variance * (least.weights @ most.weights)
    root = np.sqrt(b * b - a * c)
    weights = least.weights + (-c / (b + root) if b > 0 else (root - b) / a) * most.weights
    weights /= np.linalg.norm(weights)
    return Component(support, weights, float(weights @ block @ weights))


def leading_eigenpair(block: Floats) -> tuple[float, Floats]:
    """Return the largest eigenvalue of a symmetric array, and a unit eigenvector for it."""
    values, vectors = np.linalg.eigh(block)
    return float(values[-1]), vectors[:, -1]
