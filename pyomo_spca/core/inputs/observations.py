"""Weighted observations, and their centring. Sparse data stays sparse."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pyomo_spca.core.common.arrays import Floats
from pyomo_spca.core.common.memory import require_memory
from pyomo_spca.core.inputs.tables import not_finite, precision, read_labels, read_table

#: A column is constant if its values lie within this many steps of their precision: what sums in
#: double precision leave, and what storing them in single precision does.
_DOUBLE_STEPS, _SINGLE_STEPS = 64, 4
#: What pandas and polars call a column whose heading is empty.
_UNNAMED = ("Unnamed: 0", "")


@dataclass(frozen=True)
class Observations:
    """Finite values, one observation to a row, as a NumPy array or a CSR array."""

    values: Any
    labels: Sequence[Hashable]
    #: How many times each row counts.
    weights: Floats
    eps: Floats | float

    def reweighted(self, weights: Floats) -> Observations:
        """Return the same rows under other weights."""
        return replace(self, weights=weights)

    def centred(self, standardize: bool) -> tuple[Any, Floats, tuple[Floats, Floats]]:
        """Return A and M with Σ = AA' - MM', and each column's mean and divisor."""
        values, weights = self.values, self.weights
        if not weights.all():
            values, weights = values[np.flatnonzero(weights)], weights[weights > 0]
        steps = _DOUBLE_STEPS * np.finfo(float).eps + _SINGLE_STEPS * np.asarray(self.eps)
        centre = _centre_dense if isinstance(values, np.ndarray) else _centre_sparse
        factor, correction, mean, deviation = centre(
            values, weights, steps + np.zeros(len(self.labels))
        )
        scale = np.where(standardize & (deviation > 0), deviation, 1.0)
        multiples = 1 / (scale * np.sqrt(weights.sum() - 1))
        if isinstance(factor, np.ndarray):
            factor *= multiples[:, None]
        else:
            factor.data *= np.repeat(multiples, np.diff(factor.indptr))
        return factor, correction * multiples[:, None], (mean, scale)


def read_observations(
    data: Any, features: Any = None, weights: Any = None, unused: Collection[Hashable] = ()
) -> Observations:
    """Check the data and their weights."""
    values, labels, eps, index = read_rows(data, features, unused)
    if values.shape[0] < 2 or values.shape[1] < 1:
        raise ValueError(
            f"data needs at least two rows and one column, but its shape is {values.shape}"
        )
    if isinstance(values, np.ndarray):
        require_memory(2 * values.nbytes, "centring data")
        if labels[0] in _UNNAMED and labels[0] not in unused and (np.diff(values[:, 0]) == 1).all():
            raise ValueError(
                f"column {labels[0]!r} of data numbers its rows. Drop it, or read the file with "
                "index_col=0"
            )
    return Observations(values, labels, _read_weights(weights, values.shape[0], index), eps)


def read_rows(
    data: Any, features: Any, unused: Collection[Hashable]
) -> tuple[Any, Sequence[Hashable], Floats | float, Any]:
    """Return finite values, their columns' labels and precision, and any pandas index."""
    if not hasattr(data, "tocsr"):
        (table := read_table(data, "data", features, unused)).require_finite()
        return table.values, table.labels, table.eps, table.row_labels
    # Imported here, so that importing the package does not load SciPy.
    import scipy.sparse as sp

    if data.ndim != 2 or data.dtype.kind not in "biuf":
        raise ValueError(f"data must be a table of real numbers, not {data!r}")
    labels = read_labels(None, features, data.shape[1], "data")
    values = sp.csr_array(data, dtype=np.float64, copy=True)
    values.sum_duplicates()
    for at in np.flatnonzero(~np.isfinite(values.data)):
        if (label := labels[values.indices[at]]) not in unused:
            row = int(np.searchsorted(values.indptr, at, side="right")) - 1
            raise not_finite("data", values.data[at], row, label)
        values.data[at] = 0
    return values, labels, precision(data.dtype), None


def reciprocal(values: Floats) -> Floats:
    """Return 1 / values, with 0 for 0: a constant column keeps its zero variance."""
    return np.divide(1.0, values, out=np.zeros(len(values)), where=values > 0)


def _read_weights(weights: Any, count: int, index: Any) -> Floats:
    if weights is None:
        return np.ones(count)
    if index is not None and hasattr(weights, "iloc") and not weights.index.equals(index):
        raise ValueError(
            "weights and data have different indexes. Align them, or pass weights.to_numpy()"
        )
    counts = np.array(weights, dtype=np.float64)
    if counts.shape != (count,):
        raise ValueError(
            f"weights needs one number for each of {count} rows, but its shape is {counts.shape}"
        )
    if not (is_valid := np.isfinite(counts) & (counts >= 0)).all():
        at = int(is_valid.argmin())
        raise ValueError(
            f"weights must be finite and not negative, but that of row {at} is {counts[at]}"
        )
    if counts.sum() <= 1 + 1e-9:
        raise ValueError(
            "weights count how often each row occurs, so they must sum to more than 1, and cannot "
            "all be zero. Multiply shares by the number of rows"
        )
    return counts


def _centre_dense(
    values: Floats, weights: Floats, rounding: Floats
) -> tuple[Any, Floats, Floats, Floats]:
    """Return A and M with AA' - MM' the sums of products, and the means and standard deviations."""
    # Subtracting the first row removes a large mean without error.
    factor: Floats = np.subtract(values.T, values[0][:, None], order="C")
    spread = np.maximum(factor.max(axis=1), -factor.min(axis=1))
    is_constant = spread <= rounding * np.abs(values[0])
    factor[is_constant] = 0
    shift = factor @ weights / weights.sum()
    factor -= shift[:, None]
    if (weights != 1).any():
        factor *= np.sqrt(weights)
    squares = np.einsum("ij,ij->i", factor, factor)
    deviation = np.sqrt(squares)
    # Squares of very large or very small data leave the range of a float.
    for j in np.flatnonzero(~is_constant & ~((squares > 1e-200) & (squares < 1e200))):
        deviation[j] = spread[j] * np.linalg.norm(factor[j] / spread[j])
    return (
        factor,
        np.empty((len(factor), 0)),
        values[0] + shift,
        deviation / np.sqrt(weights.sum() - 1),
    )


def _centre_sparse(
    values: Any, weights: Floats, rounding: Floats
) -> tuple[Any, Floats, Floats, Floats]:
    import scipy.sparse as sp

    factor, total = sp.csr_array(values.T, copy=True), weights.sum()
    mean = factor @ weights / total
    # AA' - MM' cancels badly when a mean dwarfs the spread, which only a mostly full column
    # allows. Those columns are centred outright.
    full = (factor != 0) @ weights > total / 2
    dense = factor[full].toarray().T
    factor.data *= np.sqrt(weights)[factor.indices]
    if full.any():
        centred = _centre_dense(dense, weights, rounding[full])[0]
        stacked = sp.vstack([factor[~full], sp.csr_array(centred)], format="csr")
        factor = sp.csr_array(stacked[np.argsort(np.argsort(full, kind="stable"))])
    offsets = np.where(full, 0.0, mean * np.sqrt(total))
    deviation = np.sqrt((factor.power(2).sum(axis=1) - offsets**2).clip(min=0) / (total - 1))
    return factor, offsets[:, None], mean, deviation
