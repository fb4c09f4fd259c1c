"""Seed a pool with the neighbours of its members, so that its search starts from a high level."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import TypeVar

import numpy as np

from pyomo_spca.core.common.arrays import Bools, Ints
from pyomo_spca.core.common.pool import Pool
from pyomo_spca.core.common.progress import Point
from pyomo_spca.core.support.base import SupportFunction
from pyomo_spca.core.support.eigenvalue import leading_eigenpair
from pyomo_spca.core.support.local_search import pair_gain

Neighbour = TypeVar("Neighbour", bound=Hashable)


def promising_swaps(
    function: SupportFunction, support: Ints, is_movable: Bools, count: int
) -> Iterator[tuple[int, ...]]:
    """Yield so many supports that differ from one by a single swap, the most promising first."""
    bounding = function.bounding_matrices()[0]
    rows = bounding.rows(support)
    value, weights = leading_eigenpair(rows[:, support])
    gains = pair_gain(value, weights @ rows, bounding.diagonal)
    newcomers = np.setdiff1d(np.flatnonzero(is_movable), support)
    leavers = np.flatnonzero(is_movable[support])
    promise = gains[newcomers] - abs(value) * np.square(weights[leavers, None])
    for at in np.argsort(-promise, axis=None, kind="stable")[:count]:
        out, into = divmod(at, len(newcomers))
        yield tuple(sorted([*np.delete(support, leavers[out]).tolist(), int(newcomers[into])]))


def fresh_neighbours(
    pool: Pool[Point], neighbours: Callable[[Point], Iterable[Neighbour]]
) -> Iterator[Neighbour | None]:
    """Yield each new neighbour of the best member not yet visited, or None while there is none."""
    visited, tried = set[bytes](), set[Neighbour]()
    while True:
        if (member := next((m for m in pool.members if m.key not in visited), None)) is None:
            yield None
            continue
        visited.add(member.key)
        for neighbour in neighbours(member.point):
            if neighbour not in tried:
                tried.add(neighbour)
                yield neighbour
