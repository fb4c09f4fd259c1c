"""Special ordered sets, as rows with binaries."""

from __future__ import annotations

from typing import Any

from pyomo_spca.reader.affine import BoundedBuilder


def read_ordered_set(rows: BoundedBuilder, constraint: Any) -> None:
    """Let only `level` neighbouring members be nonzero. A binary picks each such window."""
    rows.source, level = constraint, constraint.level
    members = sorted(constraint.get_items(), key=lambda member: member[1])
    columns = rows.builder.columns((variable for variable, _ in members), constraint)
    if len(columns) <= level:
        return
    windows = [rows.builder.new_column(0, 1, True) for _ in range(len(columns) - level + 1)]
    rows.require(dict.fromkeys(windows, 1.0), 1, 1)
    for place, column in enumerate(columns):
        covering = windows[max(place - level + 1, 0) : place + 1]
        for side, end in zip((-1, 1), rows.finite_bounds(column), strict=True):
            if side * end > 0:
                rows.require({column: side, **dict.fromkeys(covering, -side * end)})
