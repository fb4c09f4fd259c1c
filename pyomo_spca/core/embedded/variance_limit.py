"""Search one side of one block without the host's rows.

That gives a limit on the block's variance and a support to try. Where the host adds nothing to
the block, it is the whole solve.
"""

from __future__ import annotations

import numpy as np

from pyomo_spca.core.common.arrays import Ints
from pyomo_spca.core.common.certificate import Tolerance
from pyomo_spca.core.common.options import Settings
from pyomo_spca.core.common.tolerances import EIGENVALUE_ERROR, LEAST_GAP
from pyomo_spca.core.host.completion import SECONDS_TO_TRY, Host
from pyomo_spca.core.host.sides import VarianceSide
from pyomo_spca.core.methods.scheduler import Method, bound_share
from pyomo_spca.core.plain.problem import Problem
from pyomo_spca.core.plain.search import PlainSearch

#: Its part of the work on open bounds. At a large k, it may give the only useful one.
_SHARE = 0.4
#: The plain solve's gap is this much tighter, so that a change of units cannot reopen it.
_TIGHTER = 0.999


class VarianceLimit(Method):
    """A `PlainSearch` whose bound caps a column of the model."""

    def __init__(
        self, host: Host, side: VarianceSide, settings: Settings, supports: dict[int, Ints]
    ) -> None:
        """`supports` holds each block's best so far, by the column of its variance."""
        self._host, self._side, self._supports = host, side, supports
        model, block, gaps = host.model, side.block, host.progress.tolerance
        forced = np.flatnonzero(model.lower[block.selected] > 0)
        excluded = np.flatnonzero(model.upper[block.selected] < 1)
        problem = Problem(side.function, block.k, forced, excluded)
        tolerance = Tolerance(gaps.rel_gap, LEAST_GAP * problem.scale)
        if host.is_plain:
            price = float(side.sign * model.objective[side.column] / block.unit)
            abs_gap = _TIGHTER * gaps.abs_gap / price
            tolerance = Tolerance(_TIGHTER * gaps.rel_gap, abs_gap, model.offset / price)
        self.search = PlainSearch(problem, tolerance, settings)
        self.search.progress.nodes = host.progress.nodes
        self.search.progress.listeners.append(self._pass_on)

    def share(self, elapsed: float) -> float:
        if self.search.progress.finished:
            return 0.0
        clock = self._host.progress.clock
        return (
            1.0
            if self._host.is_plain
            else _SHARE * bound_share(clock, elapsed) / len(self._host.sides)
        )

    def run(self, work: float) -> float:
        return self.search.run(work)

    def _pass_on(self, source: str, improved: bool) -> None:
        host, side, own = self._host, self._side, self.search.progress
        if improved and own.point:
            self._supports[side.column] = own.point.support
            if len(self._supports) == len(host.model.blocks):
                supports = [self._supports[block.variance] for block in host.model.blocks]
                host.progress.offer(host.complete(supports, seconds=SECONDS_TO_TRY).point, source)
        most, target = own.bound / side.block.unit, -host.progress.ceiling(side.column, -side.sign)
        # A target that the best support misses by rounding alone is met.
        most = (
            target
            if most < target <= most + EIGENVALUE_ERROR * max(abs(most), side.block.extent)
            else most
        )
        host.progress.cap(side.column, side.sign, most, own.proved_by)
        host.progress.report(source)
