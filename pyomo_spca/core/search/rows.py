"""Linear rows in the form that the kernels read."""

from __future__ import annotations

import numpy as np

from pyomo_spca.core.search.layout import Rows


def cardinality_rows(size: int, k: int) -> Rows:
    """Return the rows that select exactly k of the first `size` columns; one more follows."""
    features = np.arange(size)
    return Rows(
        start=np.array([0, size, 2 * size]),
        column=np.concatenate([features, features]),
        coefficient=np.repeat([1.0, -1.0], size),
        limit=np.array([k, -k], float),
        grain=np.zeros(2),
        knapsacks=features[:0],
        is_integer=np.arange(size + 1) < size,
        opener=np.full(size + 1, -1),
    )
