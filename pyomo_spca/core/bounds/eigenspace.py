"""The top of the spectrum of a large symmetric array, without a full eigendecomposition."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pyomo_spca.core.common.arrays import Floats


def refine_eigenpairs(
    array: NDArray[Any], vectors: NDArray[Any]
) -> tuple[NDArray[Any], NDArray[Any]]:
    """Return the Ritz pairs on the span of `vectors` and their images, largest first."""
    if 3 * vectors.shape[1] >= len(array):
        values, ritz = np.linalg.eigh(array)
        return values[::-1], ritz[:, ::-1]
    basis = np.linalg.qr(np.hstack([vectors, array @ vectors]))[0]
    values, ritz = np.linalg.eigh(basis.T @ (array @ basis))
    return values[::-1], basis @ ritz[:, ::-1]


def estimate_largest_eigenvalue(array: Floats, vectors: Floats) -> tuple[float, float]:
    """Return an estimate of λmax from below, and a guess at its error."""
    estimates = []
    for _ in range(4):
        values, ritz = refine_eigenpairs(array, vectors)
        vectors = ritz[:, : vectors.shape[1]]
        estimates.append(float(values[0]))
    return estimates[-1], 3 * (estimates[-1] - estimates[-2])


def cholesky_factor(array: Floats) -> Floats | None:
    """Return the lower factor, or None if the array is not positive definite."""
    try:
        factor: Any = np.linalg.cholesky(array)
    except np.linalg.LinAlgError:
        return None
    return factor if np.isfinite(factor.diagonal()).all() else None


def prove_eigenvalue_bound(array: Floats, levels: list[float]) -> Iterator[float]:
    """Try each level in turn as a bound on λmax. Yield inf for a failure, and stop at a proof.

    Only the lower triangle is read. A Cholesky factorisation of M that runs to completion
    is the exact one of M + E, with |E| <= (p + 1) eps tr(M) in the spectral norm.
    """
    size = len(array)
    shifted = -array
    for level in levels:
        np.fill_diagonal(shifted, level - array.diagonal())
        if cholesky_factor(shifted) is not None:
            yield level + float(2 * (size + 1) * np.finfo(float).eps * shifted.trace())
            return
        yield np.inf
