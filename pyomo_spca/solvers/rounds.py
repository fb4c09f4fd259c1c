"""Solve a model of which only some rows are known: convex terms, and lazy constraints.

Each round solves the rows so far as a model of their own, so its bound holds whatever reductions
it uses. Its points count once the refiners have passed them. They add the rows that those break.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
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
            session = Session(
                self._reader.reading(), self._settings, self._new_master, self._tolerance
            )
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

    def _solve(self, session: Session, patience: float) -> None:
        own, whole, unit = session.progress, self.progress, session.reading.units.objective
        own.count_with(whole)
        own.seconds = whole.seconds
        own.listeners.append(lambda source, _: self._pass_on(session, source))
        own.prove_of_better(whole.bound / unit, whole.proved_by)
        own.offer(seen := self._known_point(session.reading), "earlier round")
        run, done = self._start(session), 0.0
        while True:
            done += (spent := run(max(done / 2, FIRST_ROUND)))
            self._pass_on(session, own.proved_by)
            if own.point is not None and own.point is not seen:
                self._examine(session, seen := own.point)
            is_outdated = own.value * unit > whole.level and self._has_new_rows(session)
            if not spent or own.finished or whole.finished or (is_outdated and done >= patience):
                return

    def _pass_on(self, session: Session, source: str) -> None:
        own, whole = session.progress, self.progress
        whole.prove_of_better(own.bound * session.reading.units.objective, own.proved_by)
        whole.report(source)

    def _examine(self, session: Session, point: Floats | None) -> None:
        for refiner in self._refiners:
            point = None if point is None else refiner.examine(session, point)
        reading, whole = session.reading, self.progress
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

    def _known_point(self, reading: Reading) -> Floats | None:
        if self.progress.point is None:
            return None
        earlier, point = self.progress.point
        if len(point) != len(reading.model.lower):
            return None
        point = point * earlier.units.columns / reading.units.columns
        is_inside = not len(broken_rows(reading.model, point)) and not len(
            broken_columns(reading.model, point)
        )
        return point if is_inside else None

    def _has_new_rows(self, session: Session) -> bool:
        return len(self._reader.builder.sources) > len(session.reading.source.row_lower)
