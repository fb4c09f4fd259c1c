"""Solve a model of which only some rows are known: convex terms, and lazy constraints.

Each round solves the rows so far as a model of their own, so its bound holds whatever reductions
it uses. Its points count once the refiners have passed them. They add the rows that those break.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Protocol

import numpy as np

from pyomo_spca.core.common.arrays import Floats
from pyomo_spca.core.common.certificate import Tolerance
from pyomo_spca.core.common.options import Settings
from pyomo_spca.core.common.progress import Progress
from pyomo_spca.core.common.tolerances import LEAST_GAP, LEAST_GAP_OF_TERMS
from pyomo_spca.core.host.feasibility import broken_columns, broken_rows
from pyomo_spca.core.host.master import Master
from pyomo_spca.core.methods.scheduler import FIRST_ROUND, WORK_PER_SECOND
from pyomo_spca.reader.linear import Reader
from pyomo_spca.reader.reading import Reading
from pyomo_spca.solvers.session import Session

#: A round whose incumbent is cut off ends after this much work, which grows from round to round.
_FIRST_PATIENCE, _PATIENCE_GROWTH = WORK_PER_SECOND / 20, 1.3
_MAX_WIDENINGS = 8
#: A round's last incumbents are examined, as the lesser ones may pass, or bring rows too.
_EXAMINED = 4


class Refiner(Protocol):
    """Knows rows that a reading lacks."""

    def examine(self, session: Session, point: Floats) -> Floats | None:
        """Add the rows that a point breaks. Return it or another that breaks none, or None."""

    def widen(self) -> bool:
        """Add rows that may bound the objective, and say whether there were any."""


class Rounds:
    """Its `progress` maximises in the user's units. A point is a reading, with a point of it."""

    def __init__(
        self,
        reader: Reader,
        refiners: Sequence[Refiner],
        settings: Settings,
        new_master: Callable[[], Master],
        start: Callable[[Session], Callable[[float], float]],
    ) -> None:
        """`start` begins a round's solve. What it returns does some work, and says how much."""
        self._reader, self._refiners, self._start = reader, refiners, start
        self._settings, self._new_master = settings, new_master
        self.progress = Progress[tuple[Reading, Floats]](
            settings.tolerance(0.0), settings.clock, math.inf, ""
        )

    def run(self) -> None:
        """Go on until the gap is closed, the time is up, or a round adds no row."""
        patience, widenings = _FIRST_PATIENCE, 0
        while True:
            session = self._new_session(self._reader.reading())
            session.bound_by_linear_relaxation()
            if session.has_ray:
                widenings += 1
                if widenings > _MAX_WIDENINGS or not any(r.widen() for r in self._refiners):
                    raise ValueError(
                        "the objective is unbounded, or only convex terms or lazy constraints "
                        "bound it. Give bounds to the variables in those."
                    )
                continue
            self._solve(session, patience)
            patience *= _PATIENCE_GROWTH
            if self.progress.finished or not self._has_new_rows(session):
                return

    def _new_session(self, reading: Reading) -> Session:
        return Session(reading, self._settings, self._new_master, self._tolerance)

    def _solve(self, session: Session, patience: float) -> None:
        own, whole = session.progress, self.progress
        own.count_with(whole)
        own.seconds = whole.seconds
        self._incumbents: list[Floats] = []
        own.listeners.append(partial(self._listen, session))
        self._warm_start(session)
        # Holding the points keeps their ids apart.
        seen = {id(point): point for point in self._candidates(session)}
        run, done = self._start(session), 0.0
        while True:
            # After Ctrl-C, the round's points are still worth a look.
            spent = 0.0
            with whole.clock.running():
                spent = run(max(done / 2, FIRST_ROUND))
            for point in self._candidates(session):
                if id(point) not in seen:
                    self._examine(session, seen.setdefault(id(point), point))
            whole.prove_of_better(self._open_bound(session), own.proved_by)
            done += spent
            is_outdated = done >= patience and self._is_outdated(session)
            if not spent or own.finished or whole.finished or is_outdated:
                return

    def _listen(self, session: Session, source: str, improved: bool) -> None:
        if improved and session.progress.point is not None:
            self._incumbents = [session.progress.point, *self._incumbents[: _EXAMINED - 1]]
        self.progress.report(source)

    def _warm_start(self, session: Session) -> None:
        own, whole = session.progress, self.progress
        own.prove_of_better(whole.bound / session.reading.units.objective, whole.proved_by)
        if whole.point is not None:
            own.offer(self._carried(whole.point, session.reading), "earlier round")

    def _candidates(self, session: Session) -> list[Floats]:
        """Return the round's points that are worth examining, the best first."""
        return self._incumbents

    def _open_bound(self, session: Session) -> float:
        """Return what the round has proven, in the user's units."""
        return session.progress.bound * session.reading.units.objective

    def _is_outdated(self, session: Session) -> bool:
        """Say whether the round works on a point that new rows have cut off."""
        value = session.progress.value * session.reading.units.objective
        return value > self.progress.level and self._has_new_rows(session)

    def _examine(self, session: Session, point: Floats | None) -> None:
        reading, whole = session.reading, self.progress
        for refiner in self._refiners:
            if point is None or reading.model.value(point) * reading.units.objective <= whole.value:
                return
            point = refiner.examine(session, point)
        if (
            point is None
            or (value := reading.model.value(point) * reading.units.objective) <= whole.value
        ):
            return
        x, prices = point * reading.units.columns, np.abs(reading.source.objective)
        # The tangents say nothing of how large a convex term is where it matters.
        gaps = LEAST_GAP * reading.units.terms
        for term in self._reader.epigraphs:
            gaps[term.t] = prices[term.t] * term.resolution(x)
        least = gaps[gaps > 0].min() if gaps.any() else 0.0
        least *= reading.least_gap / LEAST_GAP
        terms = float(prices @ np.abs(x))
        whole.tolerance = self._settings.tolerance(max(least, LEAST_GAP_OF_TERMS * terms))
        whole.accept((reading, point), value, session.progress.found_by or "", terms)

    def _tolerance(self, reading: Reading) -> Tolerance:
        """Half of the gap is left for what the tangents miss."""
        own, whole = reading.tolerance(self._settings), self.progress
        abs_gap = (
            own.abs_gap
            if whole.point is None
            else whole.tolerance.abs_gap / reading.units.objective
        )
        return replace(own, rel_gap=own.rel_gap / 2, abs_gap=abs_gap / 2)

    def _carried(self, found: tuple[Reading, Floats], reading: Reading) -> Floats | None:
        """Return a point of an earlier round in the units of this one, if it fits."""
        earlier, point = found
        if len(point) != len(reading.model.lower):
            return None
        point = point * earlier.units.columns / reading.units.columns
        is_inside = not len(broken_rows(reading.model, point)) and not len(
            broken_columns(reading.model, point)
        )
        return point if is_inside else None

    def _has_new_rows(self, session: Session) -> bool:
        return len(self._reader.builder.sources) > len(session.reading.source.row_lower)
