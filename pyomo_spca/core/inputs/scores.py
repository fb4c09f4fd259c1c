"""Scores: new observations, centred and scaled as the fitted ones were, times the loadings."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from pyomo_spca.core.common.arrays import Bools, Floats
from pyomo_spca.core.inputs.observations import read_rows
from pyomo_spca.core.inputs.tables import column_labels


def aligned_rows(data: Any, labels: Sequence[Hashable], needed: Bools) -> Any:
    """Return data with the fitted columns in their order. Only `needed` ones must be readable.

    A data frame's columns are found by label, and an array's by position.
    """
    own, wanted = column_labels(data), [labels[j] for j in np.flatnonzero(needed).tolist()]
    if own is None or (isinstance(labels, range) and set(own) != set(labels)):
        if (width := np.shape(data)[-1]) != len(labels):
            raise ValueError(f"data has {width} columns, but there are {len(labels)} features")
        return read_rows(data, None, {(own or range(width))[j] for j in np.flatnonzero(~needed)})[0]
    position = {label: j for j, label in enumerate(own)}
    for label in wanted:
        if label not in position:
            raise ValueError(f"data has no column {label!r}")
    values = read_rows(data, None, set(own) - set(wanted))[0]
    return values[:, [position.get(label, 0) for label in labels]]


def scores(rows: Any, mean: Floats, scale: Floats, loadings: Floats) -> Floats:
    """Return one column for each row of `loadings`. Only the selected features are read."""
    used = np.flatnonzero(loadings.any(axis=0))
    columns = rows[:, used] if isinstance(rows, np.ndarray) else rows[:, used].toarray()
    projected: Floats = (columns - mean[used]) @ (loadings[:, used] / scale[used]).T
    return projected


def sums_of_squares(rows: Any, centre: Floats) -> Floats:
    """Return each column's sum of squared distances from its entry of `centre`."""
    if isinstance(rows, np.ndarray):
        squares: Floats = np.square(rows - centre).sum(axis=0)
        return squares
    stored = np.bincount(rows.indices, np.square(rows.data - centre[rows.indices]), len(centre))
    zeros = rows.shape[0] - np.bincount(rows.indices, minlength=len(centre))
    return stored + zeros * centre**2
