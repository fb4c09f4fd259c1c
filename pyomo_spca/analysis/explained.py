"""How much variance several components explain together, and the most that any could.

Write Σ = X'X, and let the scores Xv_1, Xv_2, ... have the QR factorisation QR. The adjusted
variance of component j is R_jj² = (q_j'Xv_j)²: what is left of its score's variance after
regression on the earlier scores (Zou, Hastie and Tibshirani, 2006).
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from pyomo_spca.core.bounds.spectrum import eigenvalue_limits, spectrum_work
from pyomo_spca.core.common.arrays import Floats, Ints
from pyomo_spca.core.common.clock import Clock
from pyomo_spca.core.common.tolerances import CANCELLATION
from pyomo_spca.core.matrix import FactoredMatrix, Matrix
from pyomo_spca.core.methods.scheduler import WORK_PER_SECOND

#: The most seconds that go to the eigenvalues.
_MAX_SECONDS = 1.6


def score_variances(matrix: Matrix, loadings: Floats) -> tuple[Floats, Floats]:
    """Return the plain and the adjusted variance of each row of `loadings`."""
    used = np.flatnonzero(loadings.any(axis=0))
    weights, block = loadings[:, used], matrix.submatrix(used)
    remainder = weights @ block @ weights.T
    plain, adjusted = remainder.diagonal().copy(), np.zeros(len(loadings))
    noise = CANCELLATION * (np.abs(weights) @ np.sqrt(np.abs(block.diagonal()))) ** 2
    # Cholesky's elimination, which passes over a component that adds nothing.
    for j in range(len(loadings)):
        if remainder[j, j] > noise[j]:
            adjusted[j] = remainder[j, j]
            remainder = remainder - np.outer(remainder[j], remainder[j] / adjusted[j])
    return plain, adjusted


def total_bound(
    matrix: Matrix,
    features: Ints,
    bounds: Sequence[float],
    nonzeros: int,
    loadings: Floats,
    clock: Clock,
) -> float:
    """Bound the adjusted total of any components on `features`, with `nonzeros` between them.

    It is the least of three sums.

    1. Of `bounds`, which holds for each component a bound on its variance when alone.
    2. Of the largest eigenvalues, since R_jj² <= ‖X'q_j‖² and Q is orthonormal.
    3. Of the `nonzeros` largest variances, since R_jj² <= Σ_i (q_j'X_i)² over v_j's support,
       and Σ_j (q_j'X_i)² <= Σ_ii.

    An indefinite Σ is covered by its positive part, which lies below Σ - λmin I.
    """
    separately = float(np.maximum(bounds, 0).sum())
    variances = np.sort(matrix.diagonal[features])[-nonzeros:]
    is_covariance = isinstance(matrix, FactoredMatrix)
    best = min(separately, float(variances.sum())) if is_covariance else separately
    if min(variances.sum(), _eigenvalue_sum_from_below(matrix, features, loadings)) >= best:
        return best
    seconds = spectrum_work(matrix, len(features)) / WORK_PER_SECOND
    if seconds > min(_MAX_SECONDS, clock.remaining + 0.01):
        return best
    least, eigenvalues = eigenvalue_limits(matrix, features)
    by_spectrum = np.maximum(eigenvalues[-len(bounds) :], 0).sum()
    by_diagonal = (variances + max(-least, 0)).sum()
    return float(min(best, by_spectrum, by_diagonal))


def _eigenvalue_sum_from_below(matrix: Matrix, features: Ints, loadings: Floats) -> float:
    """Take a few power steps, which usually show that the eigenvalues would not help."""
    basis, image = np.zeros(loadings.T.shape), loadings.T
    for _ in range(3):
        columns = np.linalg.qr(image[features])[0]
        basis[features, : columns.shape[1]] = columns
        image = matrix.times(basis)
    return float(np.vdot(basis, image))
