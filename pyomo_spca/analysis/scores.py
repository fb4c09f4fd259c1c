"""Centre and scale observations as the fitted data was, without making sparse data dense."""

from __future__ import annotations

from typing import Any

import numpy as np

from pyomo_spca.core.common.arrays import Floats


def centre_and_scale(data: Any, standardize: bool) -> tuple[Floats, Floats]:
    """Return each column's mean, and what to divide it by. A constant column is divided by 1."""
    rows, columns = data.shape
    mean = np.asarray(data.sum(axis=0)).ravel() / rows
    if not standardize:
        return mean, np.ones(columns)
    spread = data.max(axis=0) - data.min(axis=0)
    varies = (spread.toarray().ravel() if _is_sparse(spread) else spread) > 0
    return mean, np.where(varies, np.sqrt(sums_of_squares(data, mean) / (rows - 1)), 1.0)


def sums_of_squares(data: Any, centre: Floats) -> Floats:
    """Return each column's sum of squared distances from its entry of `centre`."""
    if not _is_sparse(data):
        squares: Floats = np.square(data - centre).sum(axis=0)
        return squares
    cells = data.tocoo(copy=True)
    cells.sum_duplicates()
    stored = np.bincount(cells.col, np.square(cells.data - centre[cells.col]), len(centre))
    zeros = data.shape[0] - np.bincount(cells.col, minlength=len(centre))
    return stored + zeros * centre**2


def scores(data: Any, mean: Floats, scale: Floats, loadings: Floats) -> Floats:
    """Return one column for each row of `loadings`. Only the selected features are read."""
    used = np.flatnonzero(loadings.any(axis=0))
    columns = data[:, used].toarray() if _is_sparse(data) else data[:, used]
    projected: Floats = (columns - mean[used]) @ (loadings[:, used] / scale[used]).T
    return projected


def _is_sparse(data: Any) -> bool:
    return not isinstance(data, np.ndarray)
