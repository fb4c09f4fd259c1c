"""A bound on the total that needs no tree, from one eigendecomposition.

If Y ⪰ 0 and Y ⪰ Σ - tI, then r orthonormal loadings on n features have a total of at most rt plus
the n largest Y_jj. Write Σ - tI = PP' - NN' by its eigenvectors. For every K, the hyperbolic turn
Z = P(I + K'K)^½ + NK gives such a Y = ZZ'. So K can be chosen freely, to lower the bound.
"""

from __future__ import annotations

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

from pyomo_spca.core.common.arrays import Floats
from pyomo_spca.core.common.tolerances import EIGENVALUE_ERROR
from pyomo_spca.core.joint.blocks import JointBlocks
from pyomo_spca.core.matrix import FactoredMatrix
from pyomo_spca.core.methods.scheduler import WORK_PER_SECOND
from pyomo_spca.core.methods.steps import Steps
from pyomo_spca.core.pricing.search import least_cost

SOURCE = "spectral bound"
_MAX_FEATURES, _MAX_RANK, _ITERATIONS, _WORK_PER_CUBED_SIZE = 3000, 40, 50, 0.3
#: The smoothing of the largest entries, as a part of their mean, in successive solves.
_SMOOTHINGS = 0.08, 0.02


def bound_by_trace(blocks: JointBlocks) -> None:
    """Prove the bound for Y = Σ - tI with t <= λmin(Σ), which wide data gets for nothing."""
    matrix = blocks.matrix
    if isinstance(matrix, FactoredMatrix):
        least = matrix.spectrum_bounds[0]
        _prove(blocks, least, matrix.diagonal[blocks.upper.any(axis=0)] - least)


def bound_by_spectrum(blocks: JointBlocks) -> Steps[None]:
    """Prove the bound for a few t, starting from the best one for K = 0."""
    progress, features = blocks.host.progress, np.flatnonzero(blocks.upper.any(axis=0))
    work = _WORK_PER_CUBED_SIZE * len(features) ** 3
    if len(features) > _MAX_FEATURES or 2 * work > progress.clock.remaining * WORK_PER_SECOND:
        return
    values, vectors = np.linalg.eigh(blocks.matrix.submatrix(features))
    size = min(_most_features(blocks), len(features))
    rounding = EIGENVALUE_ERROR * float(np.abs(values).max())

    def prove(rank: int, diagonal: Floats) -> float:
        return _prove(blocks, values[-rank - 1] + rounding, diagonal)

    prove(len(features) - 1, vectors**2 @ (values - values[0]))
    ranks = range(min(_MAX_RANK + 1, len(features)))
    rank = int(
        np.argmin([prove(q, vectors**2 @ (values - values[-q - 1]).clip(min=0)) for q in ranks])
    )
    yield work
    best = np.inf
    while 0 < rank < len(ranks) and size < len(features):
        columns = vectors * np.sqrt(np.abs(values - values[-rank - 1]))
        diagonal = yield from _least_diagonal(columns[:, -rank:], columns[:, :-rank].copy(), size)
        if (bound := prove(rank, diagonal)) > best:
            return
        # A turn makes a column cheaper, so the best rank is higher with it than without.
        best, rank = bound, rank + 1 + rank // 2


def _most_features(blocks: JointBlocks) -> int:
    return int(blocks.sizes.max() if blocks.is_shared else blocks.sizes.sum())


def _prove(blocks: JointBlocks, t: float, diagonal: Floats) -> float:
    """Record and return the bound for t and the diagonal of Y."""
    costs = sum(map(least_cost, blocks.costs, blocks.sizes, blocks.lower, blocks.upper))
    largest = np.sort(diagonal)[-_most_features(blocks) :].sum()
    total = blocks.weights.sum() * (t + EIGENVALUE_ERROR * diagonal.sum())
    bound = float(blocks.rest - costs + total + blocks.weights.max() * largest)
    blocks.host.progress.prove_of_better(bound, SOURCE)
    return bound


def _least_diagonal(above: Floats, below: Floats, size: int) -> Steps[Floats]:
    """Return the diagonal of the Y whose `size` largest entries have about the least sum."""
    start = np.sort(np.square(above).sum(axis=1))[-size:]
    unit, shape = float(start.sum()) or 1.0, (below.shape[1], above.shape[1])

    def turned(x: Floats) -> tuple[Floats, Floats, Floats, Floats]:
        turn = x[1:].reshape(shape)
        squares, basis = np.linalg.eigh(turn.T @ turn)
        roots = np.sqrt(1 + squares)
        return above @ (basis * roots @ basis.T) + below @ turn, turn, roots, basis

    def smoothed(x: Floats, smoothing: float) -> tuple[float, Floats]:
        """The sum of the n largest y_j is the least of nτ + Σ (y_j - τ)₊."""
        factor, turn, roots, basis = turned(x)
        excess = (size * np.square(factor).sum(axis=1) / unit - x[0]) / smoothing
        weights = expit(excess)
        slope = 2 * weights[:, None] * factor / unit
        by_root = basis.T @ (above.T @ slope) @ basis
        by_turn = below.T @ slope + turn @ (
            basis @ ((by_root + by_root.T) / np.add.outer(roots, roots)) @ basis.T
        )
        return x[0] + smoothing * np.logaddexp(0, excess).sum() / size, np.append(
            1 - weights.sum() / size, by_turn
        )

    x = np.append(size * start[0] / unit, np.zeros(shape))
    for smoothing in _SMOOTHINGS:
        options = {"maxfun": _ITERATIONS, "maxiter": _ITERATIONS}
        found = minimize(smoothed, x, (smoothing,), "L-BFGS-B", jac=True, options=options)
        x = found.x
        yield found.nfev * (300_000 + below.size * (1.5 + 0.2 * shape[1]))
    return np.asarray(np.square(turned(x)[0]).sum(axis=1))
