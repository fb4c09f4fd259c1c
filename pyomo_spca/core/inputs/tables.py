"""Arrays and data frames as tables of floats, and features by their labels."""

from __future__ import annotations

import numbers
from collections import Counter
from collections.abc import Collection, Hashable, Iterable, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from pyomo_spca.core.common.arrays import Floats, Ints


@dataclass(frozen=True)
class Table:
    """Floats, with NaN where a value is missing."""

    name: str
    values: Floats
    labels: Sequence[Hashable]
    #: A pandas index, if there is one.
    row_labels: Any = None
    #: The precision in which the values came, for all columns or for each.
    eps: Floats | float = float(np.finfo(float).eps)

    def require_finite(self) -> None:
        """Refuse a missing or infinite value, and say where it is."""
        finite = np.isfinite(self.values)
        if not finite.all():
            i, j = map(int, np.unravel_index(finite.argmin(), finite.shape))
            row = i if self.row_labels is None else list(self.row_labels)[i]
            raise not_finite(self.name, self.values[i, j], row, self.labels[j])


def column_labels(table: Any) -> tuple[Hashable, ...] | None:
    """Return the labels of a data frame of any library, or None for anything else."""
    if hasattr(table, "iloc"):
        return tuple(table.columns) if table.ndim == 2 else None
    frame = nw.from_native(table, eager_only=True, pass_through=True)
    return tuple(frame.columns) if isinstance(frame, nw.DataFrame) else None


def read_table(
    table: Any, name: str, features: Any = None, unused: Collection[Hashable] = ()
) -> Table:
    """Read a table. An `unused` column that is not all finite numbers becomes zeros."""
    own = None if isinstance(table, np.ndarray) else column_labels(table)
    if own is None:
        table = _as_array(table, name)
    elif not (len(own) and table.shape[0]):
        raise ValueError(f"{name} is empty: its shape is {table.shape}")
    labels = read_labels(own, features, table.shape[1], name)
    if own is None:
        values, kinds, cells_of = table, [table.dtype], lambda j: table[:, j]
    elif hasattr(table, "iloc"):
        kinds = list(table.dtypes)
        is_numeric = all(kind.kind in "biuf" for kind in set(kinds))
        values = table.to_numpy(dtype=float, na_value=np.nan) if is_numeric else table

        def cells_of(j: int) -> Any:
            return table.iloc[:, j].to_numpy(dtype=object, na_value=None)
    else:
        frame = nw.from_native(table, eager_only=True)
        kinds = [np.dtype("f4" if kind == nw.Float32 else "f8") for kind in frame.schema.dtypes()]
        is_numeric = all(kind.is_float() or kind.is_integer() for kind in frame.schema.dtypes())
        values = frame.to_numpy() if is_numeric else table

        def cells_of(j: int) -> Any:
            return frame.get_column(frame.columns[j]).to_list()

    spare = set(unused)
    if not (isinstance(values, np.ndarray) and values.dtype.kind in "biuf"):
        columns = [
            _read_column(cells_of(j), name, label, label in spare) for j, label in enumerate(labels)
        ]
        values = np.column_stack(columns)
    values = np.ma.filled(values.astype(float, copy=False), np.nan)
    if spare and (broken := [j for j, label in enumerate(labels) if label in spare]):
        is_blanked = np.zeros(len(labels), bool)
        is_blanked[broken] = ~np.isfinite(values[:, broken]).all(axis=0)
        values = np.where(is_blanked, 0.0, values) if is_blanked.any() else values
    eps = np.array([precision(kind) for kind in kinds])
    return Table(
        name, np.asarray(values), labels, getattr(table, "index", None) if own else None, eps
    )


def read_labels(own: Any, features: Any, count: int, name: str) -> Sequence[Hashable]:
    """Return a table's own labels, or those of the option `features`, or else positions."""
    if features is None and own is None:
        return range(count)
    if isinstance(features, str | set | frozenset):
        raise TypeError(f"features must list one label for each column, in order, not {features!r}")
    labels = (
        own
        if features is None
        else tuple(features.tolist() if isinstance(features, np.ndarray) else features)
    )
    if len(labels) != count:
        raise ValueError(f"features has {len(labels)} labels, but {name} has {count} columns")
    if own is not None and own not in (labels, tuple(range(count))):
        raise ValueError(
            f"features differs from the labels of {name}: leave it out, or rename the columns"
        )
    if len(set(labels)) < count:
        label, times = Counter(labels).most_common(1)[0]
        raise ValueError(f"{name} has duplicate labels: {label!r} names {times} columns")
    return tuple(labels)


def listed_labels(labels: Any, name: str) -> list[Hashable]:
    """Return the labels that an option lists. One label may stand alone."""
    if labels is None:
        return []
    listed = (
        [labels] if isinstance(labels, str) or not isinstance(labels, Iterable) else list(labels)
    )
    is_zeros_and_ones = len(listed) > 2 and set(listed) <= {0, 1}
    if is_zeros_and_ones or any(isinstance(label, bool | np.bool_) for label in listed):
        raise ValueError(
            f"{name} takes the labels of features, and this looks like a mask. Pass "
            "frame.columns[mask], or np.flatnonzero(mask) for an array"
        )
    return listed


def read_features(known: Sequence[Hashable], labels: Any, name: str) -> Ints:
    """Return the sorted positions of the features that the option `name` lists by label."""
    listed = listed_labels(labels, name)
    position = {label: i for i, label in enumerate(known)} if listed else {}
    for label in listed:
        if label not in position:
            raise ValueError(f"{name} lists {label!r}, which is not the label of a feature")
    return np.array(sorted({position[label] for label in listed}), np.int64)


def precision(kind: Any) -> float:
    """Return the relative spacing of the floats that a dtype holds or is converted to."""
    is_single = kind.kind == "f" and getattr(kind, "itemsize", 8) <= 4
    return float(np.finfo(np.float32 if is_single else np.float64).eps)


def not_finite(name: str, value: float, row: Hashable, column: Hashable) -> ValueError:
    """Return the error for one bad cell."""
    kind = "a missing value (NaN)" if np.isnan(value) else "an infinite value"
    return ValueError(f"{name} has {kind} in column {column!r}, row {row!r}")


def _as_array(table: Any, name: str) -> Any:
    if not isinstance(table, Sequence) and (hasattr(table, "X") or not hasattr(table, "__array__")):
        hint = ", such as its .X, with its labels as features=" if hasattr(table, "X") else ""
        hint = ", after .collect()" if hasattr(table, "collect") else hint
        raise TypeError(f"{name} is a {type(table).__name__}. Pass an array or a data frame{hint}")
    try:
        array = table if isinstance(table, np.ma.MaskedArray) else np.asarray(table)
    except ValueError as error:
        raise ValueError(f"{name} must be a table whose rows have one length") from error
    if array.ndim != 2 or array.size == 0:
        raise ValueError(
            f"{name} must be a two-dimensional table with entries, but its shape is {array.shape}"
        )
    return array if array.dtype.kind in "biuf" else np.asarray(table, dtype=object)


def _read_column(cells: Any, name: str, label: Hashable, is_unused: bool) -> Floats:
    for cell in cells:
        if cell is not None and not isinstance(cell, numbers.Real | Decimal | np.bool_):
            if is_unused:
                return np.zeros(len(cells))
            kind = "text" if isinstance(cell, str | bytes) else "a value that is no real number"
            remedy = ". Drop it, or list it in excluded=" if name == "data" else ""
            raise ValueError(f"column {label!r} of {name} holds {kind}: {cell!r}{remedy}")
    return np.array(cells, dtype=np.float64)
