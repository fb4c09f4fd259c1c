"""Make a point of a relaxation obey the convex terms, by Kelley's cutting planes."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
import scipy.sparse as sp

from pyomo_spca.core.common.arrays import Floats
from pyomo_spca.core.host.certified import CertifiedProgram
from pyomo_spca.core.host.master import Cut, as_rows
from pyomo_spca.core.host.scaling import normalised_rows
from pyomo_spca.reader.affine import CONSTANT, Affine, columns_of
from pyomo_spca.reader.epigraph import Epigraph
from pyomo_spca.reader.reading import Reading
from pyomo_spca.solvers.session import Session

_MAX_SOLVES = 60
#: Planes only ever near the lowest point of a curve. From this part of its distance, it is tried.
_NEAR_TURN = 1e-3
#: A point that costs this part of the gap to repair is as good as the best.
_PART_OF_GAP = 0.01


class Tangents:
    """A `Refiner`. The tangents that it finds stay in the model."""

    def __init__(self, terms: Sequence[Epigraph]) -> None:
        self._terms = terms

    def examine(self, session: Session, point: Floats) -> Floats | None:
        """Return about the best feasible point that has the same integers, if one is found."""
        reading, host, progress = session.reading, session.host, session.progress
        model, units = reading.model, reading.units.columns
        program, box = (
            CertifiedProgram(model, progress.tolerance, progress.clock),
            host.box_around(point),
        )
        if reading.is_conic:
            box = point, point  # The cones would not survive a move.
        best, farthest = None, np.zeros(len(self._terms))
        turns = np.array([term.curve.turn for term in self._terms])
        arguments = np.array([term.u for term in self._terms])
        for _ in range(_MAX_SOLVES):
            candidates = [best, self._repaired(reading, point)]
            distance = np.abs(point[arguments] * units[arguments] - turns)
            farthest = np.maximum(farthest, distance)
            if (is_near := (distance > 0) & (distance < _NEAR_TURN * farthest)).any():
                lower, upper, at = box[0].copy(), box[1].copy(), arguments[is_near]
                lower[at] = upper[at] = np.clip(turns[is_near] / units[at], lower[at], upper[at])
                candidates.append(self._repaired(reading, program.solve(lower, upper).point))
            best = max((x for x in candidates if x is not None), key=model.value, default=None)
            value = -math.inf if best is None else model.value(best)
            if best is not None and model.value(
                point
            ) - value <= _PART_OF_GAP * progress.tolerance.allowance(value):
                break
            rows = self._separate(point * units)
            if not rows or progress.clock.expired:
                break
            program.add_rows(*_scaled(rows, units))
            if (found := program.solve(*box).point) is None:
                break
            point = found
        return best

    def widen(self) -> bool:
        """Add tangents further out, which may bound a ray, and say whether there were any."""
        return any([term.widen() for term in self._terms])  # noqa: C419 (each must run)

    def _separate(self, point: Floats) -> list[Affine]:
        return [row for term in self._terms for row in term.separate(point)]

    def _repaired(self, reading: Reading, point: Floats | None) -> Floats | None:
        """Return the point with each term at its true value, if it is still feasible."""
        if point is None:
            return None
        point = point * reading.units.columns
        for term in self._terms:
            term.tighten(point)
            if not math.isfinite(point[term.t]):
                return None
        point = point / reading.units.columns
        return point if reading.fault(point) is None else None


def _scaled(rows: Sequence[Affine], units: Floats) -> tuple[sp.csr_array, Floats]:
    """Return rows affine <= 0 in the user's units as Ax <= b in ours."""
    cuts = []
    for row in rows:
        columns = np.array(columns_of(row))
        weights = np.array([row[column] for column in columns]) * units[columns]
        cuts.append(Cut(columns, weights, -row.get(CONSTANT, 0.0), "tangent"))
    matrix, limits = as_rows(cuts, len(units))
    matrix, divisors = normalised_rows(matrix)
    return matrix, limits / divisors
