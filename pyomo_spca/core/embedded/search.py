"""Solve a host model by the tree search, with the host's rows inside its bounds."""

from __future__ import annotations

import math
from functools import cached_property

import numpy as np

from pyomo_spca.core.anytime import Ladder, bisect_levels, is_late, proof_share
from pyomo_spca.core.arrays import Floats
from pyomo_spca.core.embedded.groups import Groups
from pyomo_spca.core.embedded.host_rows import HostRows
from pyomo_spca.core.embedded.neighbourhoods import Neighbourhoods
from pyomo_spca.core.embedded.surrogates import Surrogates
from pyomo_spca.core.embedded.walk import Axis, Walk
from pyomo_spca.core.host import Host
from pyomo_spca.core.progress import Progress
from pyomo_spca.core.search.forest import Workers
from pyomo_spca.core.search.propagation import propagate
from pyomo_spca.core.search.tree import WORK_PER_SECOND, Side, Space, Tree
from pyomo_spca.core.side_matrix import side_matrices

SOURCE = "search"
_WORK_PER_WITNESS = 400_000
_WORK_PER_ENTRY = 10
_MAX_SURROGATES = 200
_WORK_PER_PROBE = 30_000_000
_FIRST_ROUND, _LONGEST_ROUND = WORK_PER_SECOND // 32, WORK_PER_SECOND // 2
#: The heuristic's work beside the proof's: the least, and while the incumbent is rising.
_PROBE_SHARES = 0.05, 0.5


class EmbeddedSearch:
    """A resumable solve. The tree proposes selections, and `Host` makes the best of each."""

    def __init__(self, progress: Progress, host: Host, workers: Workers) -> None:
        self._progress, self._host, self._workers = progress, host, workers
        self._rows = HostRows(progress.model)
        groups = Groups(self._rows, progress.model.blocks)
        # A block whose variance is of no interest still needs its selection decided.
        self._reaches = [(reach, sign) for reach in host.reaches for sign in reach.sides or (1,)]
        pushed = [(reach.block.variance, sign) for reach, sign in self._reaches]
        self._axes = [Axis(*axis, self._rows.is_traded(*axis)) for axis in pushed]
        sides = []
        for reach, sign in self._reaches:
            block, k = reach.block, groups.most_selected[host.reaches.index(reach)]
            block.matrix.largest_magnitudes(k - 1, progress.clock)
            for matrix in side_matrices(block.matrix, sign, block.nonnegative):
                sides.append(Side(matrix, k, block.selected, block.variance, sign * block.unit))
        self._space = Space(sides, self._rows.compile(groups.covered), (groups.group, groups.limit))
        self._surrogates = Surrogates(self._rows)
        self._proof = self.new_walk()
        self._prober, self._probe_stop = self.new_walk(), -1
        self._neighbourhoods = Neighbourhoods(progress, host, groups.group)
        #: The best that a witness might still reach: `Host` solves its programs to a gap.
        self._witness_bound = -math.inf
        #: The witnesses that taught nothing, and only cost time.
        self._futile_witnesses = 0
        #: On wide data, one node at a low level costs more than many probes.
        self._work_per_root = _WORK_PER_ENTRY * sum(len(side.selected) ** 2 for side in sides)
        self._round_work, self._probe_share = _FIRST_ROUND, _PROBE_SHARES[1]

    @property
    def bound(self) -> float:
        """The best bound on the objective."""
        return self._progress.bound

    @property
    def level(self) -> float:
        """The level whose refutation ends the solve."""
        return self._progress.level

    @property
    def is_exhausted(self) -> bool:
        """Whether nothing is left to search."""
        return self._proof.is_closed

    @property
    def is_productive(self) -> bool:
        """Whether eigenvalue bounds do the pruning. Other proofs suit a MIP solver better."""
        tree = self._proof.forest
        return tree.spectral_closings >= 0.05 * tree.nodes + 20 * self._futile_witnesses - 10

    def run_round(self) -> None:
        """Give the heuristic, the proof and, in a long solve, the ladder a turn each."""
        progress, work = self._progress, self._round_work
        value = progress.value
        self._probe(self._probe_share * max(work, self._work_per_root))
        ladder_work = 0.0
        is_long = work == _LONGEST_ROUND or is_late(progress.clock)
        if is_long and progress.point is not None:
            ladder_work = (1 - proof_share(progress.clock)) * work
            ladder_work -= self._ladder.run(ladder_work)
        self.refute(self._proof, -math.inf, work - ladder_work)
        self._round_work = min(2 * work, _LONGEST_ROUND)
        least, most = _PROBE_SHARES
        self._probe_share = most if progress.value > value else max(least, self._probe_share / 3)

    def run_without_branching(self) -> None:
        """Run the heuristic, then bisect for the lowest level that the root alone refutes."""
        progress, tree = self._progress, Tree(self._space)
        self._probe(_LONGEST_ROUND / 2)

        def refutes(level: float) -> bool:
            node = self._space.root(*self._box())
            node.lower[-1] = level
            return tree.closes_without_branching(node, progress.clock)

        if progress.point is not None:
            progress.prove(bisect_levels(self.level, self.bound, refutes, progress.clock), "root")

    def _probe(self, work: float) -> None:
        """Look for better points among a few features at a time."""
        progress, walk = self._progress, self._prober
        stop = walk.work + work
        while walk.work < stop and not progress.finished:
            if walk.is_closed or walk.work >= self._probe_stop:
                lower, upper = self._box()
                kept, excluded = self._neighbourhoods.next_fixings()
                lower[kept], upper[excluded] = 1, 0
                walk.start(lower, upper)
                walk.charge(_WORK_PER_WITNESS)
                self._probe_stop = walk.work + _WORK_PER_PROBE
            self._advance(walk, -math.inf, min(stop, self._probe_stop) - walk.work)

    def restart(self, walk: Walk) -> None:
        """Put the whole model in a walk."""
        walk.start(*self._box())

    def refute(self, walk: Walk, level: float, work: float) -> bool:
        """Continue a search for points above `level`, and say whether it has ended."""
        self._advance(walk, level, work)
        self._progress.prove(max(walk.bound, self._witness_bound), SOURCE)
        return walk.is_closed

    def _advance(self, walk: Walk, level: float, work: float) -> None:
        progress, stop, nodes = self._progress, walk.work + work, walk.forest.nodes
        walk.confine(*self._box())
        try:
            while not progress.finished:
                walk.raise_level(max(level, self.level))
                witness = walk.next_witness(stop - walk.work, progress.clock)
                if witness is None:
                    break
                self._settle(walk, witness)
                walk.forest.dismiss_witness()
        finally:
            progress.nodes[SOURCE] += walk.forest.nodes - nodes
        progress.report(SOURCE, False)

    def _settle(self, walk: Walk, witness: Floats) -> None:
        """Make the best of a selection, and keep the walk from proposing others like it."""
        progress, supports = self._progress, self._host.supports(witness)
        completion = self._host.complete(supports, cutoff=progress.value)
        self._witness_bound = max(self._witness_bound, completion.bound)
        improved = progress.offer(completion.point, SOURCE)
        walk.charge(_WORK_PER_WITNESS)
        walk.raise_level(self.level)
        reached = np.array([r.limit(r.support(witness), sign) for r, sign in self._reaches])
        if walk.cut_at(witness, reached):
            return
        if self._add_surrogate(*walk.witness_box(witness, reached)):
            walk.cut_at(witness, reached)
        else:
            self._futile_witnesses += walk is self._proof and not improved

    def _add_surrogate(self, lower: Floats, upper: Floats) -> bool:
        """Add a row that excludes a box, and say whether there was one."""
        if self._progress.cuts["benders"] == _MAX_SURROGATES:
            return False
        for row in self._surrogates.rows_at(lower, upper, self._progress.clock):
            extended = self._rows.with_row(self._space.rows, *row)
            if propagate(extended, lower.copy(), upper.copy()) < 0:
                self._space.rows = extended
                self._progress.cuts["benders"] += 1
                return True
        return False

    def _box(self) -> tuple[Floats, Floats]:
        return self._rows.box(self._progress.lower, self._progress.upper)

    def new_walk(self) -> Walk:
        """Return a search of the whole model."""
        walk = Walk(self._space, self._axes, self._workers)
        self.restart(walk)
        return walk

    @cached_property
    def _ladder(self) -> Ladder[Walk]:
        return Ladder(self, self.new_walk())
