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
from pyomo_spca.core.hull.method import Hull
from pyomo_spca.core.hull.one_support import OneSupport
from pyomo_spca.core.hull.rows import HullRows
from pyomo_spca.core.hull.trials import SupportTrials
from pyomo_spca.core.joint.search import joint_search
from pyomo_spca.core.loadings.by_block import block_by_block
from pyomo_spca.core.loadings.host import new_host
from pyomo_spca.core.loadings.search import LoadingSearch
from pyomo_spca.core.methods.ladder import Ladder
from pyomo_spca.core.methods.proof import Proof
from pyomo_spca.core.methods.scheduler import FIRST_ROUND, WORK_PER_SECOND, Method, Scheduler
from pyomo_spca.core.outer.choice import DEFAULT_CUTS, Cuts
from pyomo_spca.core.outer.cone_separator import ConeSeparator
from pyomo_spca.core.outer.loop import OuterApproximation
from pyomo_spca.core.tree.tree import bound_by_root

#: The part of the gap that the variances must be able to explain, for the search to suit it.
_VARIANCE_SHARE = 0.25
#: The work on good points in a solve that does not branch.
_HEURISTIC_WORK = WORK_PER_SECOND // 4
#: With more blocks, the tree bounds each as if all the others were at their best, to no avail.
_MAX_BLOCKS_IN_TREE = 4
#: The tree settles most small models within this much work, and wide ones within so many nodes.
_HULL_DELAY, _NODES_BEFORE_HULL = WORK_PER_SECOND // 8, 10
_LEADING_SHARE, _LESSER_SHARE = 8.0, 0.15
#: The most that a heavy host gets alone: a part of the time left, and seconds.
_HOST_ALONE_PART, _HOST_ALONE_SECONDS = 0.9, 600.0


class Engine:
    """A resumable solve of a model. `cuts` is the option of spca.oa."""

    def __init__(
        self,
        host: Host,
        settings: Settings,
        cuts: Cuts,
        cones: ConeSeparator | None = None,
    ) -> None:
        self.host, self._settings = host, settings
        self._has_search = "search" in cuts and cones is None
        has_hull = "hull" in cuts and cones is None and bool(host.sides) and not host.is_plain
        self._hull = HullRows(host, settings) if has_hull and host.allows_reductions else None
        self.loop = OuterApproximation(host, cuts, cones, self._hull)

    def run(self, work: float = math.inf) -> float:
        """Do about so much work, and return how much it was: none if all methods are spent."""
        return self._scheduler.run(work)

    @cached_property
    def _scheduler(self) -> Scheduler:
        """Do what comes first, and return the scheduler of the rest."""
        host, progress, loop = self.host, self.host.progress, self.loop
        own: list[Method] = []
        if self._has_search and LoadingSearch.applies(host):
            own.append(LoadingSearch(host, self._settings))
        if not (self._has_search and host.sides):
            loop.leads = lambda: not own
            return Scheduler(progress, [*own, loop])
        limits = _variance_limits(host, self._settings)
        with progress.timing("search"):
            for limit in limits:
                # Even with no time left, this gives a support.
                if not progress.is_settled:
                    limit.run(FIRST_ROUND)
        if progress.finished or host.is_plain:
            return Scheduler(progress, limits if host.is_plain else [])
        methods: list[Method] = [*limits, loop]
        if own and not host.is_other_integer.any():
            loop.leads = lambda: False
            return Scheduler(progress, [*own, *methods])
        joint, is_whole = joint_search(host, self._settings)
        if is_whole:
            # The others matter only once it has found no frame, or given up.
            loop.leads = lambda: not joint[0].share(0.0)
            return Scheduler(progress, [*joint, *methods])
        methods += own + joint
        methods += block_by_block(host, lambda one: Engine(one, self._settings, DEFAULT_CUTS).run)
        is_shared = OneSupport.applies(host)
        methods += [OneSupport(host, self._settings)] if is_shared else []
        tree, is_whole = None, False
        if self._hull is None or len(host.model.blocks) <= _MAX_BLOCKS_IN_TREE:
            shared = HostSpace(host, self._settings)
            tree, is_whole = HostTree(shared), shared.is_whole
            ladder = Ladder(progress, partial(HostTree, shared))
            methods = [nearby := NeighbourhoodSearch(shared, tree), ladder, Proof(tree), *methods]
            if (work := _work_per_node(host)) > FIRST_ROUND:
                with progress.timing(nearby.name):
                    nearby.run(work)
        suits = _Suitability(host, tree, is_whole)
        loop.leads = suits.master
        if self._hull is None:
            return Scheduler(progress, methods)
        methods += [SupportTrials(self._hull)] if SupportTrials.applies(self._hull) else []
        scheduler = Scheduler(progress, [Hull(self._hull, suits.hull_share), *methods])
        if host.is_heavy:
            scheduler.run(_HULL_DELAY)
            loop.solve_host_alone(
                min(_HOST_ALONE_PART * progress.clock.remaining, _HOST_ALONE_SECONDS)
            )
            loop.leads = suits.master_of_heavy_host
        return scheduler


def solve_without_branching(host: Host, settings: Settings) -> None:
    """Find the best point that the heuristics can, and the best bound that the root gives."""
    progress = host.progress
    with progress.timing("search"):
        for limit in _variance_limits(host, settings):
            if not progress.is_settled:
                limit.search.run_without_branching(relax=True)
        if LoadingSearch.applies(host):
            LoadingSearch(host, settings).run_without_branching()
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
    host = new_host(first, host.new_master)
    Engine(host, settings, DEFAULT_CUTS).run()
    progress.offer(first.point, "search")
    if first.status == "infeasible":
        progress.prove(-math.inf, first.proved_by)


def _work_per_node(host: Host) -> float:
    """Return about what a node of the tree costs at a low level. It cannot be cut short."""
    return 2.0 * sum(block.matrix.size**2 for block in host.model.blocks)


def _variance_limits(host: Host, settings: Settings) -> list[VarianceLimit]:
    supports: dict[int, Ints] = {}
    sides = [] if host.progress.is_settled else host.sides
    return [VarianceLimit(host, side, settings, supports) for side in sides]


class _Suitability:
    """Tells which method suits a model, from its structure and from how the solve has gone."""

    def __init__(self, host: Host, tree: HostTree | None, is_whole: bool) -> None:
        """`is_whole` says whether the tree sees all of the host."""
        self._host, self._tree, self._is_whole = host, tree, is_whole
        self._is_lazy = host.new_master().is_lazy

    def master(self) -> bool:
        """Say whether the gap is about the host's integers, and not about eigenvalues."""
        progress, tree = self._host.progress, self._tree
        if (
            tree is None
            or len(self._host.model.blocks) > 1
            and progress.proved_by in ("hull", "one support")
        ):
            return progress.proved_by == "master"
        if tree.work <= FIRST_ROUND or not self._is_whole:
            return False
        if not tree.is_productive:
            return not self._host.is_relaxation  # Its futile leaves would be the master's too.
        best, worst = self._linear_bounds
        return progress.point is not None and best - worst < _VARIANCE_SHARE * (
            best - progress.value
        )

    def master_of_heavy_host(self) -> bool:
        """Say whether the MIP solver does better than our own tree with lazy rows."""
        return self._is_lazy

    def hull_share(self, elapsed: float, is_ahead: bool) -> float:
        """Return the share of column generation and its tree."""
        host, blocks = self._host, len(self._host.model.blocks)
        if self._tree is not None and elapsed < _HULL_DELAY + _NODES_BEFORE_HULL * _work_per_node(
            host
        ):
            return 0.0
        if host.is_heavy:
            return _LESSER_SHARE if self._is_lazy else _LEADING_SHARE
        leads = is_ahead or elapsed < 10 * _HULL_DELAY
        return _LEADING_SHARE if leads and (blocks > 1 or not self._is_whole) else _LESSER_SHARE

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
