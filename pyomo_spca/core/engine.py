"""Choose the methods that solve a model with blocks."""

from __future__ import annotations

import math
from functools import cached_property, partial

from pyomo_spca.core.common.arrays import Ints
from pyomo_spca.core.common.certificate import Tolerance
from pyomo_spca.core.common.options import Settings
from pyomo_spca.core.embedded.neighbourhoods import NeighbourhoodSearch
from pyomo_spca.core.embedded.search import HostSpace, HostTree
from pyomo_spca.core.embedded.variance_limit import VarianceLimit
from pyomo_spca.core.host.completion import Host
from pyomo_spca.core.host.progress import ModelProgress
from pyomo_spca.core.methods.ladder import Ladder
from pyomo_spca.core.methods.proof import Proof
from pyomo_spca.core.methods.scheduler import FIRST_ROUND, WORK_PER_SECOND, Method, Scheduler
from pyomo_spca.core.outer.loop import OuterApproximation
from pyomo_spca.core.tree.tree import bound_by_root

#: The part of the gap that the variances must be able to explain, for the search to suit it.
_VARIANCE_SHARE = 0.25
#: The work on good points in a solve that does not branch.
_HEURISTIC_WORK = WORK_PER_SECOND // 4


def solve_with_search(host: Host, settings: Settings, loop: OuterApproximation) -> None:
    """Run the searches and the master in turns, until the solve is finished or they are spent."""
    progress, limits = host.progress, _variance_limits(host, settings)
    with progress.timing("search"):
        for limit in limits:
            # Even with no time left, this gives a support.
            if not progress.is_settled:
                limit.run(math.inf if host.is_plain else FIRST_ROUND)
    methods: list[Method] = [*limits, loop]
    if limits and not progress.finished:
        shared = HostSpace(host, settings)
        tree = HostTree(shared)
        ladder = Ladder(progress, partial(HostTree, shared))
        methods = [NeighbourhoodSearch(shared, tree), ladder, Proof(tree), *methods]
        variances = _VarianceShare(host)
        loop.leads = lambda: (
            tree.work > FIRST_ROUND and not (tree.is_productive and variances.matter)
        )
    Scheduler(progress, methods).run()


def solve_without_branching(host: Host, settings: Settings) -> None:
    """Find the best point that the heuristics can, and the best bound that the root gives."""
    progress = host.progress
    with progress.timing("search"):
        for limit in _variance_limits(host, settings):
            if not progress.is_settled:
                limit.search.run_without_branching(relax=True)
        if host.sides and not (progress.finished or host.is_plain):
            shared = HostSpace(host, settings)
            (tree := HostTree(shared)).restart()
            NeighbourhoodSearch(shared, tree).run(_HEURISTIC_WORK)
            bound_by_root(shared.space, *shared.box(), progress)


def find_any_point(host: Host, settings: Settings) -> None:
    """Search until there is a feasible point, or proof that there is none."""
    progress = host.progress
    first = ModelProgress(host.model, Tolerance(0.0, 1e30), progress.clock)
    first.lower, first.upper = progress.lower.copy(), progress.upper.copy()
    first.prove(progress.bound, progress.proved_by)
    host = Host(first, host.new_master)
    solve_with_search(host, settings, OuterApproximation(host, ("duality", "gershgorin")))
    progress.offer(first.point, "search")
    if first.status == "infeasible":
        progress.prove(-math.inf, first.proved_by)


def _variance_limits(host: Host, settings: Settings) -> list[VarianceLimit]:
    supports: dict[int, Ints] = {}
    sides = [] if host.progress.is_settled else host.sides
    return [VarianceLimit(host, side, settings, supports) for side in sides]


class _VarianceShare:
    """Tells whether the gap is about eigenvalues, and not about the host's own integers."""

    def __init__(self, host: Host) -> None:
        self._host = host

    @property
    def matter(self) -> bool:
        progress = self._host.progress
        if progress.point is None:
            return True
        best, worst = self._linear_bounds
        return best - worst >= _VARIANCE_SHARE * (best - progress.value)

    @cached_property
    def _linear_bounds(self) -> tuple[float, float]:
        """The LP relaxation's value, and the same with variances that any support can reach."""
        host = self._host
        lower, upper = host.progress.lower.copy(), host.progress.upper.copy()
        best = host.relax(lower, upper).bound
        for side in host.sides:
            least = (side.sign * side.block.matrix.diagonal).min() / side.block.unit
            ceiling = min(least, host.progress.ceiling(side.column, side.sign))
            (upper if side.sign > 0 else lower)[side.column] = side.sign * ceiling
        return best, host.relax(lower, upper).bound
