"""Outer approximation: a MIP solver proposes points, and cuts remove those that are wrong."""

from __future__ import annotations

import hashlib
import itertools
import math
import time
from collections.abc import Callable, Iterable
from dataclasses import replace

import numpy as np

from pyomo_spca.core.common.arrays import Floats
from pyomo_spca.core.common.clock import Clock
from pyomo_spca.core.common.tolerances import MASTER_MARGIN
from pyomo_spca.core.host.completion import Host
from pyomo_spca.core.host.conditioning import Conditioned
from pyomo_spca.core.host.master import Cut, MasterResult
from pyomo_spca.core.host.model import LinearModel
from pyomo_spca.core.host.sides import VarianceSide
from pyomo_spca.core.methods.scheduler import WORK_PER_SECOND, Method
from pyomo_spca.core.outer.anchors import AnchorSeparator
from pyomo_spca.core.outer.choice import Cuts, families_in
from pyomo_spca.core.outer.cone_separator import ConeSeparator
from pyomo_spca.core.outer.cuts import Separator, exclusion_cut, is_violated
from pyomo_spca.core.outer.duality import Duality, Support
from pyomo_spca.core.outer.gershgorin import Gershgorin
from pyomo_spca.core.outer.separators import FamilySeparator
from pyomo_spca.core.outer.swap_cuts import SwapWalk

#: The loop's name in logs and results.
SOURCE = "master"
#: A round cuts off this many more neighbours than the last, as the solves grow dearer.
_NEIGHBOUR_STEP = 20
#: The most neighbours in a round, and the most coefficients in their cuts.
_MAX_NEIGHBOURS, _MAX_ENTRIES = 400, 50_000


#: A master that is stopped starts its tree afresh. So each turn is at least this long, and this
#: many times as long as those before it together, while it trails the search and while it leads.
_FIRST_TURN = 0.3 * WORK_PER_SECOND
_TRAILING_GROWTH, _LEADING_GROWTH = 1.0, 16.0
_TRAILING_SHARE, _LEADING_SHARE = 0.08, 20.0
_PART_KEPT, _SECONDS_KEPT = 0.05, 1.0


class OuterApproximation(Method):
    """Solves the master again and again. Nothing is built before its first turn."""

    name = SOURCE

    def __init__(
        self,
        host: Host,
        cuts: Cuts,
        cones: ConeSeparator | None = None,
        hull: Separator | None = None,
    ) -> None:
        self._progress = progress = host.progress
        self._host, self._spent = host, 0.0
        #: Says whether the model suits a MIP solver better than the search beside it.
        self.leads: Callable[[], bool] = lambda: True
        self._families, self._cones, self._hull = families_in(cuts), cones, hull
        #: On a heavy host, hull rows alone describe the blocks for as long as they suffice, and the
        #: master has only the host's own integers to branch on.
        self._is_relaxed = hull is not None and host.is_heavy
        self._separators: list[Separator] | None = None
        self._anchored: list[AnchorSeparator] = []
        self._walks: dict[Separator, SwapWalk] = {}
        self._width = len(progress.model.lower)
        self._rows: dict[bytes, Cut] = {}
        self._counted: set[bytes] = set()
        self._completed: set[bytes] = set()
        #: The combinations of supports that the master no longer covers, and their best bound.
        self._excluded: set[bytes] = set()
        self._excluded_bound = self._cutoff_value = -math.inf
        #: Master solves so far.
        self._rounds = 0
        #: Whether more time would be of no use, although the gap is open.
        self.is_stalled = False

    def share(self, elapsed: float) -> float:
        leads = self.leads()
        growth = _LEADING_GROWTH if leads else _TRAILING_GROWTH
        self.least_turn = max(_FIRST_TURN, growth * self._spent)
        return 0.0 if self.is_stalled else _LEADING_SHARE if leads else _TRAILING_SHARE

    def run(self, work: float) -> float:
        progress, start = self._progress, time.perf_counter()
        if self._separators is None:
            self._set_up()
        # The first rows may take long, and must leave the master its turn.
        self._add_hull_rows()
        turn = Clock(work / WORK_PER_SECOND)
        while not (progress.finished or self.is_stalled or turn.expired):
            self._add_hull_rows()
            self._round(min(turn.remaining, self._seconds_to_solve))
        self._spent += (spent := (time.perf_counter() - start) * WORK_PER_SECOND)
        return spent

    def _add_hull_rows(self) -> None:
        if self._hull and not self._progress.finished:
            self._add_rows(self._hull.initial_cuts())

    @property
    def _seconds_to_solve(self) -> float:
        """The time left, less what it takes to complete the points of a master that is stopped."""
        clock = self._progress.clock
        kept = 0.0 if self._master.is_lazy else min(_PART_KEPT * clock.time_limit, _SECONDS_KEPT)
        return clock.remaining - (kept if clock.remaining > 2 * kept else 0.0)

    def solve_host_alone(self, seconds: float) -> None:
        """Solve once with the variances only bounded, and make the best of the points found."""
        with self._progress.timing(self.name):
            self._set_up()
            if not self._progress.finished:
                self._round(min(seconds, self._progress.clock.remaining), is_lazy=False)

    def _set_up(self) -> None:
        self._separators = [self._cones] if self._cones else []
        self._separators += [self._hull] if self._hull else []
        self._master, self._extra_columns, self._anchored = self._host.new_master(), 0, []
        for side in [] if self._is_relaxed else self._host.sides:
            self._separators += self._side_separators(side)
        cuts = [
            cut
            for s in self._separators
            if s is not self._hull
            for cut in self._noted(s, s.initial_cuts())
        ]
        if not self._progress.finished:
            self._load()
            self._add_rows(cuts)

    def _side_separators(self, side: VarianceSide) -> list[Separator]:
        progress, families, separators = self._progress, self._families, list[Separator]()
        for family in (family for family in families if family.has_anchors):
            first_column = self._width + self._extra_columns
            self._anchored.append(
                AnchorSeparator(family, side, progress, first_column, self._master.is_lazy)
            )
            separators.append(self._anchored[-1])
            self._extra_columns += side.block.matrix.size
        # One family must be tight at each support, and that one also cuts off the neighbours.
        exact = next((family for family in families if type(family) is Duality), Support())
        separators.append(separator := FamilySeparator(exact, side, progress))
        if not self._master.is_lazy:
            has_discs = any(type(family) is Gershgorin for family in families)
            self._walks[separator] = SwapWalk(separator, progress, has_discs)
        others = (family for family in families if not family.has_anchors and family is not exact)
        return separators + [FamilySeparator(family, side, progress) for family in others]

    def _load(self) -> None:
        """Give a new master the relaxation that suits the incumbent, and the cuts so far."""
        progress = self._progress
        self._conditioned = Conditioned(progress.model, progress.tolerance, progress.point)
        self._master = self._host.new_master()
        model = self._conditioned.model
        if self._is_relaxed:
            model = replace(model, is_integer=self._host.is_other_integer)
        self._master.load(_with_binaries(model, self._extra_columns))
        self._master.add_cuts(list(self._rows.values()))

    def _round(self, seconds: float, is_lazy: bool = True) -> None:
        """Solve the master once, take its bound, and cut off the points that it found."""
        progress, tolerance = self._progress, self._progress.tolerance
        margins = np.zeros(self._width)
        margins[[block.variance for block in progress.model.blocks]] = MASTER_MARGIN
        margins[progress.model.is_integer] = 0
        if self._conditioned.is_outdated(progress.point):
            self._load()
        self._master.set_bounds(
            *self._conditioned.bounds(progress.lower - margins, progress.upper + margins)
        )
        if progress.value > self._cutoff_value:
            self._cutoff_value = progress.value
            self._add_rows(self._cutoff())
        allowance = tolerance.allowance(0.0 if progress.point is None else progress.value)
        start = time.perf_counter()
        result = self._master.solve(
            min(seconds, progress.clock.remaining),
            *self._conditioned.gaps(allowance),
            self._separate_lazily if is_lazy else None,
        )
        had_time_left = time.perf_counter() - start < 0.9 * seconds - 0.5
        self._rounds += 1
        progress.counts["rounds"] += 1
        progress.nodes[SOURCE] += result.nodes
        if result.status == "interrupted":
            progress.clock.interrupt()
        cuts = [
            cut for point in result.points if not progress.finished for cut in self._examine(point)
        ]
        self._take_bound(result)
        progress.report(SOURCE)
        renewed = [row for s in self._anchored if not progress.finished for row in s.renew()]
        if cuts:
            cuts += self._cut_neighbours(result.points[0])
        cuts += renewed
        if (
            progress.finished
            or self._add_rows(cuts)
            or self._conditioned.is_outdated(progress.point)
        ):
            return
        # No new cut, and the gap is open: tolerances, or a master that gives no tight bound.
        if self._is_relaxed and result.status == "optimal":
            self._is_relaxed = False
            self._set_up()
        elif result.status == "optimal" and result.points:
            self.is_stalled = not self._add_rows(self._exclude(result.points[0]))
        else:
            self.is_stalled = result.status != "stopped" or had_time_left

    def _take_bound(self, result: MasterResult) -> None:
        progress, known = self._progress, self._progress.point
        bound = max(self._conditioned.bound(result.bound), self._excluded_bound)
        # Only an incumbent that the master could have chosen can expose a wrong bound.
        is_covered = (
            known is not None and self._master_allows(known) and not self._host.is_relaxation
        )
        (progress.prove if is_covered else progress.prove_of_better)(bound, SOURCE)

    def _master_allows(self, point: Floats) -> bool:
        progress = self._progress
        is_inside = (progress.lower <= point).all() and (point <= progress.upper).all()
        return bool(is_inside) and _key(self._host.supports(point)) not in self._excluded

    def _examine(self, point: Floats) -> list[Cut]:
        """Make what feasible point we can of a master's point, and return the cuts it violates."""
        if not self._is_relaxed:
            self._complete(point)
        return [cut for s in self._separators or () for cut in self._noted(s, s.separate(point))]

    def _cut_neighbours(self, start: Floats) -> list[Cut]:
        """Return cuts for the points near a master's that it would propose next."""
        cuts = []
        count = min(_NEIGHBOUR_STEP * self._rounds, _MAX_NEIGHBOURS, _MAX_ENTRIES // self._width)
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
        supports, point = self._host.supports(point), point[: self._width]
        if (
            key := _key([*supports, point[self._host.is_other_integer].round() + 0.0])
        ) not in self._completed:
            self._completed.add(key)
            self._progress.offer(self._host.complete_at(supports, point).point, SOURCE)

    def _separate_lazily(self, point: Floats) -> list[Cut] | None:
        """Return the cuts for a candidate inside the master's tree, or None if we are done."""
        progress = self._progress
        cuts = self._examine(point)
        if progress.finished or self._conditioned.is_outdated(progress.point):
            return None
        # The master learns of our incumbent through this row alone.
        cuts += [cut for cut in self._cutoff() if is_violated(cut, point)]
        claimed = self._conditioned.bound(self._conditioned.model.value(point[: self._width]))
        if claimed <= (progress.value + progress.level) / 2:
            # The master's own gap is the other half. So to accept the candidate keeps its bound
            # below the level, and spares it the rest of this node.
            return []
        if not cuts and self._host.model.blocks and not self._is_relaxed:
            cuts = [cut for cut in self._exclude(point) if is_violated(cut, point)]
        self._count(cuts)
        progress.report(SOURCE)
        return cuts

    def _cutoff(self) -> list[Cut]:
        point = self._progress.point
        return [] if point is None else self._conditioned.cutoff(point)

    def _exclude(self, point: Floats) -> list[Cut]:
        """Settle the point's supports exactly, and return the row that takes them away."""
        progress, supports = self._progress, self._host.supports(point)
        if self._cones:
            return []
        if _key(supports) not in self._excluded:
            completion = self._host.complete(supports)
            progress.offer(completion.point, SOURCE)
            self._excluded_bound = max(self._excluded_bound, completion.bound)
            self._excluded.add(_key(supports))
        if not supports:
            progress.prove_of_better(self._excluded_bound, SOURCE)
            return []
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
