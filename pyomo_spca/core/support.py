"""The variances that one support can reach, and the loadings that reach them."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from pyomo_spca.core.arrays import Floats, Ints
from pyomo_spca.core.matrix import Matrix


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
    matrix: Matrix, support: Ints, sign: int = 1, nonnegative: bool = False
) -> Component:
    """Return the component of most (`sign` = 1) or least (-1) variance on a support."""
    block = sign * matrix.submatrix(support)
    value, weights = _leading_nonnegative(block) if nonnegative else leading_eigenpair(block)
    return Component(support, weights, sign * value)


def component_with_variance(
    matrix: Matrix, support: Ints, variance: float, nonnegative: bool = False
) -> Component:
    """Return the component on a support whose variance is nearest to the one asked for."""
    rounding = 1e-12 * matrix.magnitude
    most = extreme_component(matrix, support, 1, nonnegative)
    if variance >= most.variance - rounding:
        return most
    least = extreme_component(matrix, support, -1, nonnegative)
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


def _leading_nonnegative(block: Floats) -> tuple[float, Floats]:
    """Maximise x'Bx over unit x >= 0, by branch and bound on the features set to zero.

    The maximiser is the leading eigenvector of the features that it uses. Zeroing the
    negative off-diagonal entries gives an upper bound, as does dropping x >= 0.
    """
    size = len(block)
    clipped = np.maximum(block, 0)
    np.fill_diagonal(clipped, block.diagonal())
    rounding = 1e-13 * np.abs(block).max()
    best_value, best = -np.inf, np.zeros(size)
    # Each node lists the features still in, of which the first `kept` stay in.
    nodes = [(np.arange(size), 0)]
    while nodes:
        features, kept = nodes.pop()
        window = np.ix_(features, features)
        face = block[window]
        relaxations = leading_eigenpair(face), leading_eigenpair(clipped[window])
        for _, vector in relaxations:
            value = float(np.abs(vector) @ face @ np.abs(vector))
            if value > best_value:
                best_value, best = value, np.zeros(size)
                best[features] = np.abs(vector)
        if min(bound for bound, _ in relaxations) <= best_value + rounding:
            continue
        # A feature with no positive link to the others cannot be in use beside them.
        if kept and (clipped[window] - np.diag(face.diagonal()))[:kept].max(axis=1).min() <= 0:
            continue
        # Dropping the weakest feature is tried first, and later children keep it.
        pull = (face - np.diag(face.diagonal())) @ np.abs(relaxations[1][1])
        features = np.concatenate([features[:kept], features[kept:][np.argsort(pull[kept:])]])
        nodes.extend((np.delete(features, at), at) for at in reversed(range(kept, len(features))))
    single = int(block.diagonal().argmax())
    if block[single, single] > best_value:
        return float(block[single, single]), np.eye(size)[single]
    return best_value, best
