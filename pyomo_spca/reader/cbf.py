"""A reading with cones as text in the Conic Benchmark Format.

All variables are free scalars, and each constraint is Ax + b in a cone. Numbers are in the user's
units.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import scipy.sparse as sp

from pyomo_spca.core.common.arrays import Floats
from pyomo_spca.core.conic.cones import Cones, pack
from pyomo_spca.core.host.model import LinearModel
from pyomo_spca.reader.cones import read_cones
from pyomo_spca.reader.reading import Reading

#: The format allows lines of 509 ASCII characters.
_LONGEST_NAME = 400


def cbf_lines(reading: Reading) -> Iterator[str]:
    """Yield the lines of the file."""
    model, cones = reading.source, read_cones(reading)
    in_cones = sp.csr_array(cones.matrix @ sp.diags_array(1 / reading.units.columns))
    split, width = int(cones.lengths.sum()), len(model.lower)
    kinds, rows, constants = _linear_rows(model)
    kinds += [("Q", length) for length in cones.lengths.tolist()]
    rows = sp.coo_array(sp.vstack([rows, in_cones[:split]]))
    constants = np.append(constants, cones.constant[:split])
    objective, offset = reading.sense * model.objective, reading.sense * model.offset

    for column, variable in enumerate(reading.variables):
        name = "(auxiliary)" if variable is None else ascii(variable.name)[1:-1]
        yield f"# {column}: {name[:_LONGEST_NAME]}"
    yield from ("", "VER", "1", "", "OBJSENSE", "MAX" if reading.sense > 0 else "MIN")
    yield from ("", "VAR", f"{width} 1", f"F {width}")
    yield from _section("INT", np.flatnonzero(model.is_integer))
    yield from _section("PSDCON", cones.orders)
    yield from ("", "CON", f"{len(constants)} {len(kinds)}", *(f"{k} {n}" for k, n in kinds))
    yield from _section("OBJACOORD", np.flatnonzero(objective), objective[objective != 0])
    yield from ("", "OBJBCOORD", repr(float(offset))) if offset else ()
    yield from _section(
        "ACOORD", *(part[rows.data != 0] for part in (rows.row, rows.col, rows.data))
    )
    yield from _section("BCOORD", np.flatnonzero(constants), constants[constants != 0])
    if cones.orders:
        yield from _semidefinite(cones, sp.coo_array(in_cones[split:]), cones.constant[split:])


def _linear_rows(model: LinearModel) -> tuple[list[tuple[str, int]], sp.csr_array, Floats]:
    """Return the cones' kinds and sizes, A and b. The format has bounds only as rows."""
    rows = sp.vstack([model.rows, sp.eye_array(len(model.lower))], format="csr")
    lower, upper = np.append(model.row_lower, model.lower), np.append(model.row_upper, model.upper)
    if (lower == np.inf).any() or (upper == -np.inf).any():
        raise ValueError("a row or a variable has a limit that is infinite on the wrong side")
    parts = [
        ("L=", lower == upper, lower),
        ("L+", (lower != upper) & np.isfinite(lower), lower),
        ("L-", (lower != upper) & np.isfinite(upper), upper),
    ]
    return (
        [(kind, int(holds.sum())) for kind, holds, _ in parts if holds.any()],
        rows[np.concatenate([np.flatnonzero(holds) for _, holds, _ in parts])],
        -np.concatenate([limits[holds] for _, holds, limits in parts]),
    )


def _semidefinite(cones: Cones, rows: sp.coo_array, constants: Floats) -> Iterator[str]:
    """Yield the lower triangles, without the scaling of `pack`."""
    owner = np.repeat(np.arange(len(cones.orders)), [n * (n + 1) // 2 for n in cones.orders])
    i, j = np.hstack([np.tril_indices(order) for order in cones.orders])
    scales, at = np.concatenate([pack(np.ones((n, n))) for n in cones.orders]), rows.row
    yield from _section("HCOORD", owner[at], rows.col, i[at], j[at], rows.data / scales[at])
    at = np.flatnonzero(constants)
    yield from _section("DCOORD", owner[at], i[at], j[at], constants[at] / scales[at])


def _section(keyword: str, *fields: Sequence[Any] | np.ndarray) -> Iterator[str]:
    """Yield a list with its length, unless it is empty."""
    if count := len(fields[0]):
        yield from ("", keyword, str(count))
        for entry in zip(*(np.asarray(field).tolist() for field in fields), strict=True):
            yield " ".join(map(repr, entry))
