"""Turn what users pass into a validated matrix and cardinality, or say what is wrong."""

from __future__ import annotations

import numbers
from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from decimal import Decimal
from typing import Any

import numpy as np

from pyomo_spca.core.common.arrays import Floats, Ints
from pyomo_spca.core.common.memory import require_memory
from pyomo_spca.core.common.options import read_flag
from pyomo_spca.core.matrix import DenseMatrix, FactoredMatrix, Matrix

#: Data with more features than this, and than rows, is never expanded to p x p.
MAX_EXPANDED_FEATURES = 1024
#: Wide enough for float32 arithmetic and for six printed digits. The quadratic form sees
#: only the symmetric part, so averaging the two triangles changes no variance.
_SYMMETRY_TOLERANCE = 1e-5
#: Squares of the entries must neither overflow nor vanish.
_MAGNITUDE_RANGE = (1e-100, 1e100)


def read_features(matrix: Matrix, labels: Iterable[Hashable] | None, name: str) -> Ints:
    """Return the sorted positions of the features that the option `name` lists by label."""
    if labels is None:
        return np.empty(0, np.int64)
    if isinstance(labels, str) or not isinstance(labels, Iterable):
        labels = [labels]
    position = {label: i for i, label in enumerate(matrix.labels)}
    found = set()
    for label in labels:
        if isinstance(label, bool | np.bool_) or label not in position:
            raise ValueError(f"{name} lists {label!r}, which is not the label of a feature")
        found.add(position[label])
    return np.array(sorted(found), np.int64)


def read_matrix(*, sigma: Any = None, data: Any = None, standardize: bool = False) -> Matrix:
    """Return Σ from the matrix itself or from observations, one to a row."""
    if (sigma is None) == (data is None):
        raise TypeError("give exactly one of sigma= (a symmetric matrix) and data= (observations)")
    standardize = read_flag(standardize, "standardize")
    matrix = _read_data(data, standardize) if sigma is None else _read_sigma(sigma, standardize)
    smallest, largest = _MAGNITUDE_RANGE
    if matrix.magnitude != 0 and not smallest <= matrix.magnitude <= largest:
        raise ValueError(
            f"the largest entry of the matrix is {matrix.magnitude:.3g}, outside the supported "
            f"range {smallest:g} to {largest:g}: change the units"
        )
    return matrix


def _read_sigma(sigma: Any, standardize: bool) -> Matrix:
    if hasattr(sigma, "toarray"):
        require_memory(16 * sigma.shape[0] * sigma.shape[1], "sigma, made dense,")
        sigma = sigma.toarray()
    values, labels = _read_table(sigma, "sigma")
    if values.shape[0] != values.shape[1]:
        raise ValueError(
            f"sigma must be square, but its shape is {values.shape}; pass observations as data="
        )
    if hasattr(sigma, "columns"):
        _check_row_labels(list(sigma.index), labels)
    require_memory(values.nbytes, "a copy of sigma")
    entries = np.add(values, values.T, order="C")
    entries *= 0.5
    magnitude = float(max(entries.max(), -entries.min()))
    if not np.isfinite(magnitude):
        _check_finite(values, "sigma", sigma, labels)
    if not np.array_equal(entries, values):
        _check_symmetry(values, entries, magnitude, labels)
    if not standardize:
        return DenseMatrix(entries, labels, magnitude)
    variances = entries.diagonal()
    if variances.min() < 0:
        label = labels[int(variances.argmin())]
        raise ValueError(f"cannot standardize sigma: the variance of {label!r} is negative")
    weights = _reciprocal(np.sqrt(variances))
    return DenseMatrix(entries * np.outer(weights, weights), labels)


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


def _read_data(data: Any, standardize: bool) -> Matrix:
    if hasattr(data, "tocsr"):
        factor, correction = _centre_sparse(data, standardize)
        labels: Sequence[Hashable] = range(data.shape[1])
        expand = len(labels) <= MAX_EXPANDED_FEATURES
    else:
        values, labels = _read_table(data, "data")
        _check_observations(values.shape)
        require_memory(2 * values.nbytes, "centring data")
        _check_finite(values, "data", data, labels)
        factor, correction = _centre_dense(values, standardize), np.empty((len(labels), 0))
        expand = len(labels) <= max(MAX_EXPANDED_FEATURES, len(values))
    matrix = FactoredMatrix(factor, correction, labels)
    if not expand:
        return matrix
    entries = matrix.rows(slice(None))
    return DenseMatrix(0.5 * (entries + entries.T), labels)


def _check_observations(shape: tuple[int, ...]) -> None:
    if len(shape) != 2 or shape[0] < 2 or shape[1] < 1:
        raise ValueError(f"data needs at least two rows and one column, but its shape is {shape}")


def _centre_dense(values: Floats, standardize: bool) -> Floats:
    # Subtracting the first row removes a large mean without error, and makes a constant
    # column exactly zero.
    factor: Floats = np.subtract(values.T, values[0][:, None], order="C")
    factor -= factor.mean(axis=1, keepdims=True)
    if standardize:
        # In two steps, so that the squares of very large or very small data stay in range.
        factor *= _reciprocal(np.maximum(factor.max(axis=1), -factor.min(axis=1)))[:, None]
        factor *= _reciprocal(np.sqrt(np.einsum("ij,ij->i", factor, factor)))[:, None]
    else:
        factor /= np.sqrt(len(values) - 1)
    return factor


def _centre_sparse(data: Any, standardize: bool) -> tuple[Any, Floats]:
    import scipy.sparse as sp

    _check_observations(data.shape)
    if data.dtype.kind not in "biuf":
        raise ValueError(f"data must hold real numbers, not {data.dtype}")
    n = data.shape[0]
    factor = sp.csr_array(data.T, dtype=np.float64, copy=True)
    factor.sum_duplicates()
    if not np.isfinite(factor.data).all():
        cells = factor.tocoo()
        at = int(np.argmin(np.isfinite(cells.data)))
        raise _not_finite("data", cells.data[at], int(cells.col[at]), int(cells.row[at]))
    # AA' - MM' cancels badly when a mean dwarfs the spread, which only a mostly full column
    # allows. Those columns are centred outright, at no more than twice their storage.
    full = np.diff(factor.indptr) > n / 2
    if full.any():
        centred = _centre_dense(factor[full].toarray().T, False) * np.sqrt(n - 1)
        stacked = sp.vstack([factor[~full], sp.csr_array(centred)], format="csr")
        factor = sp.csr_array(stacked[np.argsort(np.argsort(full, kind="stable"))])
    offsets = factor.sum(axis=1) / np.sqrt(n)
    if standardize:
        weights = _reciprocal(np.sqrt(factor.power(2).sum(axis=1) - offsets**2))
    else:
        weights = np.full(len(offsets), 1 / np.sqrt(n - 1))
    factor.data *= np.repeat(weights, np.diff(factor.indptr))
    return factor, (offsets * weights)[:, None]


def _reciprocal(values: Floats) -> Floats:
    """Return 1 / values, with 0 for 0: a constant column keeps its zero variance."""
    return np.divide(1.0, values, out=np.zeros(len(values)), where=values > 0)


def _read_table(table: Any, name: str) -> tuple[Floats, Sequence[Hashable]]:
    """Return a two-dimensional table as floats, with NaN where missing, and its column labels."""
    if hasattr(table, "columns") and hasattr(table, "iloc"):
        return _read_frame(table, name)
    try:
        array = np.asarray(table)
    except ValueError as error:
        raise ValueError(f"{name} must be a table whose rows have one length") from error
    if array.ndim != 2 or array.size == 0:
        raise ValueError(
            f"{name} must be a two-dimensional table with entries, but its shape is {array.shape}"
        )
    if array.dtype.kind in "biuf":
        values = array.astype(np.float64, copy=False)
    else:
        cells = np.asarray(table, dtype=object)
        values = np.column_stack([_read_column(c, name, j) for j, c in enumerate(cells.T)])
    if isinstance(table, np.ma.MaskedArray):
        values = np.where(np.ma.getmaskarray(table), np.nan, values)
    return values, range(array.shape[1])


def _read_frame(frame: Any, name: str) -> tuple[Floats, Sequence[Hashable]]:
    labels = tuple(frame.columns)
    if frame.size == 0:
        raise ValueError(f"{name} is empty: its shape is {frame.shape}")
    if len(set(labels)) < len(labels):
        label, count = Counter(labels).most_common(1)[0]
        raise ValueError(f"{name} has duplicate labels: {label!r} names {count} columns")
    for j, dtype in enumerate(frame.dtypes):
        if dtype.kind not in "biuf":
            _read_column(frame.iloc[:, j].dropna().to_numpy(dtype=object), name, labels[j])
    return frame.to_numpy(dtype=np.float64, na_value=np.nan), labels


def _read_column(cells: Any, name: str, label: Hashable) -> Floats:
    for cell in cells:
        is_number = isinstance(cell, numbers.Real | Decimal | np.bool_)
        if cell is not None and not is_number:
            kind = "text" if isinstance(cell, str | bytes) else "a value that is no real number"
            raise ValueError(f"column {label!r} of {name} holds {kind}: {cell!r}")
    return np.array(cells, dtype=np.float64)


def _check_finite(values: Floats, name: str, table: Any, labels: Sequence[Hashable]) -> None:
    finite = np.isfinite(values)
    if not finite.all():
        i, j = map(int, np.unravel_index(finite.argmin(), finite.shape))
        row = list(table.index)[i] if hasattr(table, "iloc") else i
        raise _not_finite(name, values[i, j], row, labels[j])


def _not_finite(name: str, value: float, row: Hashable, column: Hashable) -> ValueError:
    kind = "a missing value (NaN)" if np.isnan(value) else "an infinite value"
    return ValueError(f"{name} has {kind} in column {column!r}, row {row!r}")
