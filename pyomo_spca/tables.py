"""One table, as printed text or as a DataFrame."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

if TYPE_CHECKING:
    import pandas as pd

#: Each column's cells, by its heading.
Columns: TypeAlias = dict[str, Any]

_MAX_PRINTED_ROWS = 30
_FORMATS = {"gap": ".3%", "share": ".1%", "loading": ".4f", "frequency": ".0%"}


def make_frame(name: str, labels: Sequence[Hashable], columns: Columns) -> pd.DataFrame:
    """Return the columns as a DataFrame, with `labels` as an index called `name`."""
    import pandas as pd

    return pd.DataFrame(columns, pd.Index(labels, name=name, tupleize_cols=False))


def format_table(name: str, labels: Sequence[Hashable], columns: Columns, focus: int = 0) -> str:
    """Return the columns as aligned text. Of a long table, the rows around `focus` are shown."""
    first = max(0, min(focus - _MAX_PRINTED_ROWS // 2, len(labels) - _MAX_PRINTED_ROWS))
    aligned, last = [], first + _MAX_PRINTED_ROWS
    for heading, cells in {name: list(map(str, labels)), **columns}.items():
        is_text = isinstance(cells[0], str)
        style = "" if is_text else _FORMATS.get(heading, ".6g")
        texts = [heading, *(format(cell, style) for cell in cells[first:last])]
        width = max(map(len, texts))
        aligned.append([text.ljust(width) if is_text else text.rjust(width) for text in texts])
    lines = ["  ".join(row).rstrip() for row in zip(*aligned, strict=True)]
    if first:
        lines.insert(1, f"... {first} rows")
    if len(labels) > last:
        lines.append(f"... and {len(labels) - last} more rows")
    return "\n".join(lines)
