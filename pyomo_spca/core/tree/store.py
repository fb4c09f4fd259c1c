"""Supply the kernels with matrix rows: all of them, or a cache of those in use."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from pyomo_spca.core.common.arrays import Floats, Ints
from pyomo_spca.core.common.memory import require_memory
from pyomo_spca.core.matrix import DenseMatrix
from pyomo_spca.core.support.base import BoundingMatrix
from pyomo_spca.core.tree.buffers import Store

_CACHE_ENTRIES = 2**24
_MIN_CACHED_ROWS = 256


class RowStore:
    """The rows of several conditions' matrices, in one array."""

    def __init__(self, matrices: Sequence[BoundingMatrix], max_k: int) -> None:
        self._matrices = matrices
        self._first = np.cumsum([0] + [condition.matrix.size for condition in matrices])
        self._width = max(condition.matrix.size for condition in matrices)
        wanted = np.empty(self._width, np.int64)
        #: Whether every row is always at hand, so that trees can share this store.
        self.is_complete = all(isinstance(condition.matrix, DenseMatrix) for condition in matrices)
        if self.is_complete:
            self.arrays = Store(*_all_rows(matrices), wanted)
            return
        # A node needs all its fixed features at once.
        slots = max(_CACHE_ENTRIES // self._width, _MIN_CACHED_ROWS, 2 * max_k)
        require_memory(8 * slots * self._width, "the search's cache of rows", "Lower k.")
        self._owner = np.full(slots, -1, np.int64)
        self._next_slot = 0
        self._batch = max(max_k, _MIN_CACHED_ROWS // 2)
        self.arrays = Store(
            np.empty(slots * self._width), np.full(self._first[-1], -1, np.int64), wanted
        )

    def fetch(self, condition: int, count: int) -> int:
        """Load the first of the `count` rows wanted, over the oldest. Return how many."""
        entries, start, wanted = self.arrays
        features = wanted[: min(count, self._batch)]
        # Held rows move too: otherwise loading one could evict another that is wanted.
        held = start[features]
        self._owner[held[held >= 0] // self._width] = -1
        slots = (self._next_slot + np.arange(len(features))) % len(self._owner)
        self._next_slot = int(slots[-1]) + 1
        evicted = self._owner[slots]
        start[evicted[evicted >= 0]] = -1
        rows = self._matrices[condition].rows(features - self._first[condition])
        entries.reshape(-1, self._width)[slots, : rows.shape[1]] = rows
        self._owner[slots], start[features] = features, slots * self._width
        return len(features)


def _all_rows(matrices: Sequence[BoundingMatrix]) -> tuple[Floats, Ints]:
    parts = {condition: condition.rows(slice(None)).ravel() for condition in matrices}
    offsets, total = {}, 0
    for condition, part in parts.items():
        offsets[condition], total = total, total + len(part)
    starts = [offsets[s] + s.matrix.size * np.arange(s.matrix.size) for s in matrices]
    entries = parts[matrices[0]] if len(parts) == 1 else np.concatenate(list(parts.values()))
    return entries, np.concatenate(starts)
