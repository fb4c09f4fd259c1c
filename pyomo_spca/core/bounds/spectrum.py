"""Bounds on all the eigenvalues of Σ on some features, from the smaller of its two forms."""

from __future__ import annotations

from typing import Any

import numpy as np

from pyomo_spca.core.common.arrays import Floats, Ints
from pyomo_spca.core.common.memory import require_memory
from pyomo_spca.core.matrix import FactoredMatrix, Matrix

_EPS = float(np.finfo(float).eps)


def spectrum_work(matrix: Matrix, count: int) -> float:
    """Return roughly the nanoseconds that `eigenvalue_limits` takes on so many features."""
    if not isinstance(matrix, FactoredMatrix):
        return count**3 / 10
    size, other = sorted((count, matrix.factor.shape[1] + matrix.correction.shape[1]))
    return size**3 / (3 if matrix.correction.size else 10) + size**2 * other / 30


def eigenvalue_limits(matrix: Matrix, features: Ints) -> tuple[float, Floats]:
    """Return a lower bound on λmin, and upper bounds on the eigenvalues in rising order.

    Zeros may be left out of those.
    """
    if not isinstance(matrix, FactoredMatrix):
        values, error = _eigenvalues(matrix.submatrix(features))
        return float(values[0] - error), values + error
    factor, correction = matrix.factor[features], matrix.correction[features]
    observations = factor.shape[1]
    # Each entry of a product is off by a few eps for each term, times the norms of its factors.
    trace = float((factor * factor).sum() + np.square(correction).sum())
    rounding = (max(factor.shape) + correction.shape[1]) * _EPS * trace
    require_memory(40 * min(factor.shape) ** 2, "the eigenvalues of the matrix")
    if len(features) <= observations + correction.shape[1]:
        values, error = _eigenvalues(matrix.submatrix(features))
        return float(values[0] - error - rounding), values + error + rounding
    gram: Any = factor.T @ factor
    gram = gram.toarray() if matrix.is_sparse else gram
    if not correction.size:
        values, error = _eigenvalues(gram)
        return 0.0, values + error + rounding
    # Σ = CJC' for C = [A M] and a diagonal J of signs. It has the eigenvalues of RJR', where
    # R'R = C'C. An error e in C'C moves its square root by at most sqrt(e).
    mixed = factor.T @ correction
    squares, vectors = np.linalg.eigh(
        np.block([[gram, mixed], [mixed.T, correction.T @ correction]])
    )
    root = vectors * np.sqrt(squares.clip(min=0))
    plus, minus = root[:observations], root[observations:]
    values, error = _eigenvalues(plus.T @ plus - minus.T @ minus)
    error += 3 * np.sqrt((rounding + 16 * len(squares) * _EPS * trace) * squares[-1])
    return float(min(values[0], 0) - error), values + error


def _eigenvalues(array: Floats) -> tuple[Floats, float]:
    """Return the eigenvalues, and the most that any is off."""
    values: Any = np.linalg.eigvalsh(array)
    return values, 8 * len(values) * _EPS * float(np.abs(values).max())
