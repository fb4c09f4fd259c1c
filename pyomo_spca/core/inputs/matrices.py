"""Σ from what users pass as `sigma` or as `data`."""

from __future__ import annotations

import itertools
import numbers
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from pyomo_spca.core.common.arrays import Floats
from pyomo_spca.core.common.memory import require_memory
from pyomo_spca.core.common.options import read_flag
from pyomo_spca.core.inputs.observations import Observations, read_observations, reciprocal
from pyomo_spca.core.inputs.tables import read_table
from pyomo_spca.core.matrix import DenseMatrix, FactoredMatrix, Matrix

#: Data with more features than this, and than rows, is never expanded to p x p.
MAX_EXPANDED_FEATURES = 1024
#: Wide enough for float32 arithmetic and for six printed digits. The quadratic form sees
#: only the symmetric part, so averaging the two triangles changes no variance.
_SYMMETRY_TOLERANCE = 1e-5
#: Squares of the entries must neither overflow nor vanish.
_MAGNITUDE_RANGE = (1e-100, 1e100)


def read_matrix(
    *,
    sigma: Any = None,
    data: Any = None,
    standardize: bool = False,
    features: Iterable[Hashable] | None = None,
    weights: Any = None,
    unused: Collection[Hashable] = (),
) -> Matrix:
    """Return Σ from the matrix itself or from observations, one to a row.

    A column of `data` whose label is in `unused` may hold anything. If it cannot be read as
    numbers, it counts as constant.
    """
    if (sigma is None) == (data is None):
        raise TypeError("give exactly one of sigma= (a symmetric matrix) and data= (observations)")
    if sigma is None:
        return covariance(read_observations(data, features, weights, unused), standardize)
    if weights is not None:
        raise TypeError("weights= is for the rows of data=, and a matrix sigma= has none")
    return _in_range(_read_sigma(sigma, features, read_flag(standardize, "standardize")))


def covariance(observations: Observations, standardize: bool) -> Matrix:
    """Return the covariances or correlations, as a factor if p x p would be larger."""
    factor, correction, centring = observations.centred(read_flag(standardize, "standardize"))
    matrix: Matrix = FactoredMatrix(factor, correction, observations.labels)
    rows = factor.shape[1] if isinstance(factor, np.ndarray) else 0
    if matrix.size <= max(MAX_EXPANDED_FEATURES, rows):
        entries = matrix.rows(slice(None))
        matrix = DenseMatrix(0.5 * (entries + entries.T), matrix.labels)
    matrix.centring = centring
    return _in_range(matrix)


def is_indexed_by_pairs(option: Any) -> bool:
    """Say whether an option is a dict or a Param of numbers by pairs of features."""
    if hasattr(option, "index_set"):
        return bool(option.dim() == 2)
    if not isinstance(option, Mapping) or hasattr(option, "toarray") or not option:
        return False
    pair, entry = next(iter(option.items()))
    return isinstance(pair, tuple) and len(pair) == 2 and isinstance(entry, numbers.Real)


def _in_range(matrix: Matrix) -> Matrix:
    smallest, largest = _MAGNITUDE_RANGE
    if matrix.magnitude != 0 and not smallest <= matrix.magnitude <= largest:
        raise ValueError(
            f"the largest entry of the matrix is {matrix.magnitude:.3g}, outside the supported "
            f"range {smallest:g} to {largest:g}: change the units"
        )
    return matrix


def _read_sigma(sigma: Any, features: Any, standardize: bool) -> Matrix:
    if hasattr(sigma, "toarray"):
        require_memory(16 * sigma.shape[0] * sigma.shape[1], "sigma, made dense,")
        sigma = sigma.toarray()
    elif isinstance(sigma, Mapping):
        sigma, features = _from_pairs(sigma, features)
    shape: Any = getattr(sigma, "shape", ())
    if len(shape) == 2 and shape[1] == shape[0] + 1:
        raise ValueError(
            f"sigma must be square, but its shape is {shape}. If its first column holds the "
            "rows' names, drop it, or read the file with index_col=0. Pass observations as data="
        )
    table = read_table(sigma, "sigma", features)
    values, labels = table.values, table.labels
    if values.shape[0] != values.shape[1]:
        raise ValueError(
            f"sigma must be square, but its shape is {values.shape}; pass observations as data="
        )
    if table.row_labels is not None:
        _check_row_labels(list(table.row_labels), labels)
    require_memory(values.nbytes, "a copy of sigma")
    entries = np.add(values, values.T, order="C")
    entries *= 0.5
    magnitude = float(max(entries.max(), -entries.min()))
    if not np.array_equal(entries, values) or not np.isfinite(magnitude):
        _refuse_triangle(values)
        table.require_finite()
        _check_symmetry(values, entries, magnitude, labels)
    if not standardize:
        return DenseMatrix(entries, labels, magnitude)
    variances = entries.diagonal()
    if variances.min() < 0:
        label = labels[int(variances.argmin())]
        raise ValueError(f"cannot standardize sigma: the variance of {label!r} is negative")
    weights = reciprocal(np.sqrt(variances))
    return DenseMatrix(entries * np.outer(weights, weights), labels)


def _from_pairs(entries: Mapping[Any, Any], features: Any) -> tuple[Floats, list[Hashable]]:
    """Return the table of entries by pair. One order of a pair stands for both."""
    if not is_indexed_by_pairs(entries):
        raise TypeError("a dict or Param as sigma must give a number for pairs of features")
    labels = list(dict.fromkeys(itertools.chain(*entries)) if features is None else features)
    position = {label: i for i, label in enumerate(labels)}
    require_memory(16 * len(labels) ** 2, "sigma, made dense,")
    values, is_given = np.zeros((len(labels),) * 2), np.zeros((len(labels),) * 2, bool)
    for pair, entry in entries.items():
        if not position.keys() >= set(pair):
            raise ValueError(f"sigma has an entry for {pair!r}, which is not a pair of features")
        at = position[pair[0]], position[pair[1]]
        values[at], is_given[at] = entry, True
    if not is_given.diagonal().all():
        label = labels[int(is_given.diagonal().argmin())]
        raise ValueError(f"sigma has no entry for ({label!r}, {label!r})")
    return np.where(is_given, values, values.T), labels


def _refuse_triangle(values: Floats) -> None:
    is_filled = np.nan_to_num(values) != 0
    above, below = np.triu(is_filled, 1), np.tril(is_filled, -1)
    if above.any() != below.any() and max(above.sum(), below.sum()) > 1:
        raise ValueError(
            f"sigma holds only its {'upper' if above.any() else 'lower'} triangle. Fill in the "
            "other, as with a = np.nan_to_num(a); a + a.T - np.diag(np.diag(a))"
        )


def _check_row_labels(row_labels: list[Hashable], labels: Sequence[Hashable]) -> None:
    if row_labels == list(range(len(labels))) and set(row_labels) != set(labels):
        return  # A table read without an index column has unnamed rows.
    for position, (row, column) in enumerate(zip(row_labels, labels, strict=True)):
        # A CSV round trip turns numeric column labels into text, but not the row labels.
        if row != column and str(row) != str(column):
            raise ValueError(
                f"the row and column labels of sigma disagree: at position {position} "
                f"the row is {row!r} and the column is {column!r}"
            )


def _check_symmetry(
    values: Floats, symmetric: Floats, magnitude: float, labels: Sequence[Hashable]
) -> None:
    difference = np.subtract(values, symmetric)
    if difference.max() <= 1e-14 * magnitude:
        return
    deviation = np.sqrt(np.abs(values.diagonal()))
    size = np.maximum(np.abs(symmetric), np.outer(deviation, deviation))
    excess = 2 * difference - _SYMMETRY_TOLERANCE * size
    i, j = np.unravel_index(excess.argmax(), excess.shape)
    if excess[i, j] > 2e-14 * magnitude:
        raise ValueError(
            f"sigma is not symmetric: entry ({labels[i]!r}, {labels[j]!r}) is {values[i, j]:.9g} "
            f"but ({labels[j]!r}, {labels[i]!r}) is {values[j, i]:.9g}"
        )
