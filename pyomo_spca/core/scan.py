"""Each row's largest entries of Σ = AA' - MM', found without storing Σ.

Only the tiles on and above the diagonal are formed, in single precision. A tile's entries are
offered to a heap for their row and to one for their column.
"""

from typing import Any

import numpy as np

from pyomo_spca.core.common.arrays import Floats
from pyomo_spca.core.common.clock import Clock, OutOfTimeError
from pyomo_spca.core.common.compiled import kernel, subroutine

#: A dense tile fits the second-level cache. A sparse one's columns fit the registers.
_DENSE_TILE, _SPARSE_TILE = 512, 64
#: The entries that are tested at once for any that a heap would take.
_CHUNK = 32


def largest_products(
    factor: Any, correction: Floats, norms: Floats, count: int, clock: Clock
) -> Floats:
    """Return upper bounds on each row's `count` largest off-diagonal magnitudes, descending.

    `norms` are those of the rows of [A M].
    """
    size, unit = len(norms), float(norms.max()) or 1.0
    heaps, floors = np.zeros((size, count), np.float32), np.zeros(size, np.float32)
    offsets = (correction / unit).astype(np.float32)
    is_dense = isinstance(factor, np.ndarray)
    single = (factor * (1 / unit)).astype(np.float32)
    for tile, row, column in (_dense_tiles if is_dense else _sparse_tiles)(single):
        if (row or column) and clock.expired:
            raise OutOfTimeError
        if offsets.size:
            tile -= offsets[row : row + len(tile)] @ offsets[column : column + tile.shape[1]].T
        _offer_tile(tile, row, column, heaps, floors)
    # A dot product of n terms is off by at most (n + 2) eps / 2 times the norms of its factors,
    # and by far less than 1e-30 through underflow.
    terms = (factor.shape[1] if is_dense else np.diff(factor.indptr)) + offsets.shape[1] + 4
    errors = 0.6 * terms * float(np.finfo(np.float32).eps) * norms / unit + 1e-30
    largest: Floats = (np.sort(heaps, axis=1)[:, ::-1] + errors[:, None]) * unit**2
    return largest


def _dense_tiles(factor: Any) -> Any:
    for column in range(0, len(factor), _DENSE_TILE):
        right = factor[column : column + _DENSE_TILE].T
        for row in range(0, column + 1, _DENSE_TILE):
            yield factor[row : row + _DENSE_TILE] @ right, row, column


def _sparse_tiles(factor: Any) -> Any:
    size, starts = factor.shape[0], factor.indptr.astype(np.int64)
    places, right = (
        factor.indices.astype(np.uint32),
        np.zeros((factor.shape[1], _SPARSE_TILE), np.float32),
    )
    for column in range(0, size, _SPARSE_TILE):
        part = factor[column : column + _SPARSE_TILE].tocoo()
        right[part.col, part.row] = part.data
        tile = np.zeros((min(column + _SPARSE_TILE, size), _SPARSE_TILE), np.float32)
        _multiply_sparse(starts, places, factor.data, right, tile)
        right[part.col, part.row] = 0
        yield np.ascontiguousarray(tile[:, : size - column]), 0, column


@kernel
def _multiply_sparse(starts: Any, places: Any, entries: Any, right: Any, tile: Any) -> None:
    """Add the product of the leading rows of a CSR array with `right` to `tile`."""
    for i in range(len(tile)):
        out, at, stop = tile[i], starts[i], starts[i + 1]
        # Four entries to a pass, as loading and storing `out` would take most of the time.
        while at + 4 <= stop:
            a, b, c, d = (
                right[places[at]],
                right[places[at + 1]],
                right[places[at + 2]],
                right[places[at + 3]],
            )
            w, x, y, z = entries[at], entries[at + 1], entries[at + 2], entries[at + 3]
            for j in range(len(out)):
                out[j] += w * a[j] + x * b[j] + y * c[j] + z * d[j]
            at += 4
        for rest in range(at, stop):
            a, w = right[places[rest]], entries[rest]
            for j in range(len(out)):
                out[j] += w * a[j]


@kernel
def _offer_tile(tile: Any, row: int, column: int, heaps: Any, floors: Any) -> None:
    """Offer the entries above the diagonal. `floors` holds the least entry of each heap."""
    width = tile.shape[1]
    for i in range(len(tile)):
        own = row + i
        for start in range(max(own + 1 - column, 0), width, _CHUNK):
            entries, others = tile[i, start : start + _CHUNK], floors[column + start :]
            floor, is_taken = floors[own], False
            for j in range(len(entries)):
                is_taken |= (abs(entries[j]) > floor) | (abs(entries[j]) > others[j])
            for j in range(len(entries) if is_taken else 0):
                if abs(entries[j]) > floors[own]:
                    floors[own] = _replace_least(heaps[own], abs(entries[j]))
                if abs(entries[j]) > others[j]:
                    others[j] = _replace_least(heaps[column + start + j], abs(entries[j]))


@subroutine
def _replace_least(heap: Any, entry: float) -> Any:
    """Put an entry in a min-heap in place of its least, and return the new least."""
    at = 0
    while 2 * at + 1 < len(heap):
        child = 2 * at + 1
        child += child + 1 < len(heap) and heap[child + 1] < heap[child]
        if heap[child] >= entry:
            break
        heap[at], at = heap[child], child
    heap[at] = entry
    return heap[0]
