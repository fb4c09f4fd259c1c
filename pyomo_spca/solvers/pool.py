"""The option solutions: the n best distinct selections of a model."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
from pyomo.common.collections import ComponentMap
from pyomo.contrib.solver.common.util import IncompatibleModelError

from pyomo_spca.core.common.arrays import Floats, Ints
from pyomo_spca.core.common.pool import Pool
from pyomo_spca.core.host.pool import ModelPool, selection_key
from pyomo_spca.reader.reading import Reading
from pyomo_spca.solvers.base import load_values
from pyomo_spca.solvers.rounds import Rounds
from pyomo_spca.solvers.session import Session


@dataclass(frozen=True, eq=False)
class PooledSolution:
    """One entry of `results.extra_info.solutions`."""

    #: None if the model has no objective.
    objective: float | None
    #: The value of each variable.
    values: ComponentMap = field(repr=False)

    def load(self) -> None:
        """Put the values into the model's variables."""
        load_values(self.values)


class PoolRounds(Rounds):
    """Each round ranks the selections of its own rows. Those that the refiners pass are pooled."""

    progress: Pool[tuple[Reading, Floats]]

    def __init__(self, size: int, *arguments: Any) -> None:
        """The other arguments are those of `Rounds`."""
        super().__init__(*arguments)
        first = self.progress
        self.progress = Pool(size, self._key, first.tolerance, first.clock, math.inf, "")

    def _new_session(self, reading: Reading) -> Session:
        # A column keeps its place from round to round.
        self._columns = _selection_columns(reading)
        new_pool: Callable[..., ModelPool] = partial(ModelPool, self.progress.size, self._columns)
        return Session(reading, self._settings, self._new_master, self._tolerance, new_pool)

    def _key(self, found: tuple[Reading, Floats]) -> bytes:
        return selection_key(found[1], self._columns)

    def _warm_start(self, session: Session) -> None:
        for member in self.progress.members:
            session.progress.offer(self._carried(member.point, session.reading), "earlier round")

    def _candidates(self, session: Session) -> list[Floats]:
        return [member.point for member in _pool_of(session).members]

    def _open_bound(self, session: Session) -> float:
        own, unit = _pool_of(session), session.reading.units.objective
        closed = [member for member in own.members if math.isfinite(member.bound)]
        unmatched = [m.bound for m in closed if not self.progress.close(m.key, m.bound * unit)]
        return max([own.outside_bound, *unmatched]) * unit

    def _is_outdated(self, session: Session) -> bool:
        return self._has_new_rows(session)


def _pool_of(session: Session) -> ModelPool:
    assert isinstance(session.progress, ModelPool)
    return session.progress


def _selection_columns(reading: Reading) -> Ints:
    written = (choice for block in reading.transformed for choice in block.selected.values())
    parts = [reading.columns(written), *(block.selected for block in reading.model.blocks)]
    columns = np.concatenate(parts)
    if not (is_binary := reading.model.is_integer[columns]).any():
        raise IncompatibleModelError(
            "solutions= ranks selections, but the model has no block whose `selected` is binary"
        )
    binaries: Ints = columns[is_binary]
    return binaries
