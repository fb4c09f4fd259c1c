"""Outer approximation: a MIP solver proposes points, and cuts remove those that are wrong."""

from __future__ import annotations

import hashlib
import itertools
import math
import time
from collections.abc import Collection, Iterable
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from pyomo_spca.core.arrays import Floats
from pyomo_spca.core.certificate import OutOfTimeError
from pyomo_spca.core.cuts import MARGIN, Cut, VarianceSide, exclusion_cut
from pyomo_spca.core.host import Host
from pyomo_spca.core.linear_model import LinearModel
from pyomo_spca.core.progress import Progress
from pyomo_spca.solvers.masters import Master, MasterResult
from pyomo_spca.solvers.neighbours import SwapWalk
from pyomo_spca.solvers.separators import (
    GershgorinSeparator,
    Separator,
    SupportSeparator,
    is_violated,
)

if TYPE_CHECKING:
    from pyomo_spca.solvers.cone_cuts import ConeSeparator

#: The loop's name in logs and results.
SOURCE = "master"
#: Added to a master's bound: about the least difference that a MIP solver can tell.
_RESOLUTION = 5e-7
#: A round cuts off this many more neighbours than the last, as the solves grow dearer.
_NEIGHBOUR_STEP = 20
#: The most neighbours in a round, and the most coefficients in their cuts.
_MAX_NEIGHBOURS, _MAX_ENTRIES = 400, 50_000


class OuterApproximation:
    """A solve that can be run in slices of time. Nothing is built before the first.

    It reads and updates `progress`, so another method can work between the slices.
    """

    def __init__(
        self,
        progress: Progress,
        host: Host,
        master: Master,
        cuts: Collection[str],
        cones: ConeSeparator | None = None,
    ) -> None:
        self._progress, self._host, self._master = progress, host, master
        self._families, self._cones = cuts, cones
        self._separators: list[Separator] | None = None
        self._walks: dict[Separator, SwapWalk] = {}
        self._width = len(progress.model.lower)
        self._rows: set[bytes] = set()
        self._counted: set[bytes] = set()
        self._completed: set[bytes] = set()
        #: The combinations of supports that the master no longer covers, and their best bound.
        self._excluded: set[bytes] = set()
        self._excluded_bound = -math.inf
        #: Master solves so far.
        self.rounds = 0
        #: Whether more time would be of no use, although the gap is open.
        self.is_stalled = False

    def run(self, seconds: float = math.inf) -> None:
        """Work until the solve is finished or stalled, or for about `seconds`."""
        progress, start = self._progress, time.perf_counter()
        try:
            if self._separators is None and not progress.finished:
                self._set_up()
            deadline = time.perf_counter() + seconds
            while not (progress.finished or self.is_stalled):
                if (left := deadline - time.perf_counter()) <= 0:
                    break
                self._round(min(left, progress.clock.remaining))
        except OutOfTimeError:
            pass
        finally:
            progress.seconds[SOURCE] += time.perf_counter() - start

    def _set_up(self) -> None:
        progress, width = self._progress, self._width
        self._separators = [self._cones] if self._cones else []
        for reach in self._host.reaches:
            for sign in reach.sides:
                side = VarianceSide(reach.block, sign, progress.clock)
                if "gershgorin" in self._families:
                    self._separators.append(GershgorinSeparator(reach, side, progress, width))
                    width += reach.block.matrix.size
                separator = SupportSeparator(reach, side, progress, "duality" in self._families)
                self._separators.append(separator)
                if not self._master.is_lazy:
                    has_discs = "gershgorin" in self._families
                    self._walks[separator] = SwapWalk(separator, progress, has_discs)
        cuts = [cut for s in self._separators for cut in self._noted(s, s.initial_cuts())]
        if not progress.finished:
            self._master.load(_with_binaries(progress.model, width - self._width))
            self._add_rows(cuts)

    def _round(self, seconds: float) -> None:
        """Solve the master once, take its bound, and cut off the points that it found."""
        progress, tolerance = self._progress, self._progress.tolerance
        margins = np.zeros(self._width)
        margins[[block.variance for block in progress.model.blocks]] = MARGIN
        margins[progress.model.is_integer] = 0
        self._master.set_bounds(progress.lower - margins, progress.upper + margins)
        self._add_rows(self._cutoff())
        start = time.perf_counter()
        result = self._master.solve(
            min(seconds, progress.clock.remaining),
            rel_gap=tolerance.rel_gap / 2,
            abs_gap=tolerance.allowance(0.0 if progress.point is None else progress.value) / 4,
            separate=self._separate_lazily,
        )
        had_time_left = time.perf_counter() - start < 0.9 * seconds - 0.5
        self.rounds += 1
        progress.nodes[SOURCE] += result.nodes
        if result.status == "interrupted":
            progress.clock.interrupted = True
        cuts = [cut for point in result.points for cut in self._examine(point)]
        self._take_bound(result)
        progress.report(SOURCE, False)
        if cuts:
            cuts += self._cut_neighbours(result.points[0])
        if progress.finished or self._add_rows(cuts):
            return
        # No new cut, and the gap is open: tolerances, or a master that gives no tight bound.
        if result.status == "optimal" and result.points:
            self.is_stalled = not self._add_rows(self._exclude(result.points[0]))
        else:
            self.is_stalled = result.status != "stopped" or had_time_left

    def _take_bound(self, result: MasterResult) -> None:
        progress, known = self._progress, self._progress.point
        if known is not None and self._master_allows(known):
            progress.check(result.bound, known, f"the MIP solver {self._master.name}")
        progress.prove(max(result.bound + _RESOLUTION, self._excluded_bound), SOURCE)

    def _master_allows(self, point: Floats) -> bool:
        progress = self._progress
        is_inside = (progress.lower <= point).all() and (point <= progress.upper).all()
        return bool(is_inside) and _key(self._host.supports(point)) not in self._excluded

    def _examine(self, point: Floats) -> list[Cut]:
        """Make what feasible point we can of a master's point, and return the cuts it violates."""
        self._complete(point)
        return [cut for s in self._separators or () for cut in self._noted(s, s.separate(point))]

    def _cut_neighbours(self, start: Floats) -> list[Cut]:
        """Return cuts for the points near a master's that it would propose next."""
        cuts = []
        count = min(_NEIGHBOUR_STEP * self.rounds, _MAX_NEIGHBOURS, _MAX_ENTRIES // self._width)
        for walk in self._walks.values():
            for point in itertools.islice(walk.points(start), count):
                if walk.separator.may_improve(point):
                    self._complete(point)
                cuts += self._noted(walk.separator, walk.separator.separate(point))
        return cuts

    def _noted(self, separator: Separator, cuts: list[Cut]) -> list[Cut]:
        for cut in cuts if separator in self._walks else ():
            self._walks[separator].remember(cut)
        return cuts

    def _complete(self, point: Floats) -> None:
        """Offer the best point that has the same integers."""
        if self._cones:
            self._progress.offer(self._cones.complete(point), SOURCE)
            return
        supports, integers = self._host.supports(point), np.flatnonzero(self._host.is_other_integer)
        fixed = integers, point[integers].round() + 0.0
        if (key := _key([*supports, *fixed])) not in self._completed:
            self._completed.add(key)
            self._progress.offer(self._host.complete(supports, fixed).point, SOURCE)

    def _separate_lazily(self, point: Floats) -> list[Cut] | None:
        """Return the cuts for a candidate inside the master's tree, or None if we are done."""
        progress = self._progress
        cuts = self._examine(point)
        if progress.finished:
            return None
        # The master learns of our incumbent through this row alone.
        cuts += [cut for cut in self._cutoff() if is_violated(cut, point)]
        if not cuts and progress.objective(point[: self._width]) > progress.level:
            cuts = [cut for cut in self._exclude(point) if is_violated(cut, point)]
        self._count(cuts)
        progress.report(SOURCE, False)
        return cuts

    def _cutoff(self) -> list[Cut]:
        """Return the row that keeps the objective near or above the incumbent's.

        The incumbent itself stays well inside, so that it can expose a wrong bound.
        """
        progress, prices = self._progress, self._progress.model.objective
        columns = np.flatnonzero(prices)
        if progress.point is None or not len(columns):
            return []
        terms = prices * progress.point
        least = terms.sum() - 1e-4 * np.abs(terms).sum() - 1e-2
        unit = max(np.abs(prices).max() / 1024, np.abs(prices[columns]).min())
        return [Cut(columns, -prices[columns] / unit, float(-least / unit), "structure")]

    def _exclude(self, point: Floats) -> list[Cut]:
        """Settle the point's supports exactly, and return the row that takes them away."""
        progress, supports = self._progress, self._host.supports(point)
        if self._cones or not supports:
            return []
        if _key(supports) not in self._excluded:
            completion = self._host.complete(supports, cutoff=progress.value)
            progress.offer(completion.point, SOURCE)
            self._excluded_bound = max(self._excluded_bound, completion.bound)
            self._excluded.add(_key(supports))
        return [exclusion_cut(progress.model.blocks, supports)]

    def _add_rows(self, cuts: list[Cut]) -> bool:
        """Give the master those cuts that it lacks, and say whether there were any."""
        new = {key: cut for cut in cuts if (key := _cut_key(cut)) not in self._rows}
        self._rows.update(new)
        self._master.add_cuts(list(new.values()))
        self._count(new.values())
        return bool(new)

    def _count(self, cuts: Iterable[Cut]) -> None:
        for cut in cuts:
            if cut.kind != "structure" and (key := _cut_key(cut)) not in self._counted:
                self._counted.add(key)
                self._progress.cuts[cut.kind] += 1


def _with_binaries(model: LinearModel, count: int) -> LinearModel:
    """Return the model with more binary columns at its end."""
    rows = model.rows.copy()
    rows.resize((rows.shape[0], rows.shape[1] + count))
    return replace(
        model,
        rows=rows,
        lower=np.append(model.lower, np.zeros(count)),
        upper=np.append(model.upper, np.ones(count)),
        is_integer=np.append(model.is_integer, np.ones(count, bool)),
        objective=np.append(model.objective, np.zeros(count)),
    )


def _cut_key(cut: Cut) -> bytes:
    return _key([cut.columns, cut.coefficients, np.array([cut.upper])])


def _key(arrays: Iterable[np.ndarray]) -> bytes:
    """Return a short fingerprint, so that memory does not grow with the length of a cut."""
    digest = hashlib.blake2b(digest_size=16)
    for array in arrays:
        digest.update(len(array).to_bytes(8, "little") + array.tobytes())
    return digest.digest()
