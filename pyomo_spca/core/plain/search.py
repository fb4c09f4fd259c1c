"""Solve the plain problem: local search first, then the tree, with falling bounds beside it."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property

import numpy as np

from pyomo_spca.core.common.certificate import Tolerance
from pyomo_spca.core.common.options import Settings
from pyomo_spca.core.common.progress import Progress
from pyomo_spca.core.matrix import FactoredMatrix
from pyomo_spca.core.methods.ladder import Ladder
from pyomo_spca.core.methods.proof import Proof
from pyomo_spca.core.methods.scheduler import WORK_PER_SECOND, Scheduler
from pyomo_spca.core.plain.heuristic import MultiStart
from pyomo_spca.core.plain.problem import Problem
from pyomo_spca.core.plain.relaxed_search import RelaxedLadder, RelaxedProof
from pyomo_spca.core.plain.semidefinite import Semidefinite
from pyomo_spca.core.plain.spectrum import Spectrum
from pyomo_spca.core.plain.tree_search import PlainTree, plain_box, plain_space
from pyomo_spca.core.support.base import Component
from pyomo_spca.core.tree.parallel import Forest
from pyomo_spca.core.tree.tree import Space, bound_by_root

#: The work on local search in a solve that does not branch.
_LOCAL_WORK = WORK_PER_SECOND // 20
#: With this many features, the scan of wide data is long enough to be worth a Ctrl-C.
_LONG_SCAN = 15_000
#: A scan that should take more than this part of the time left may not end, so a bound comes first.
_SCAN_OF_LIMIT = 0.1
_WORK_PER_KEPT_ENTRY = 200


class PlainSearch:
    """A resumable solve of one `Problem`. Values and bounds are of sign * variance."""

    def __init__(self, problem: Problem, tolerance: Tolerance, settings: Settings) -> None:
        self.problem, self._settings = problem, settings
        self._matrices = problem.function.bounding_matrices()
        bound = problem.support_size * problem.matrix.magnitude
        self.progress = Progress[Component](tolerance, settings.clock, bound, "largest entry")
        self.heuristic = MultiStart(problem, self.progress, self._matrices[0])
        self._spectrum = Spectrum(problem, self.progress, self._matrices[0])
        self._has_begun = False

    def run(self, work: float = math.inf) -> float:
        """Go on until finished, or for about so much work. Return the work done."""
        problem, progress, done = self.problem, self.progress, 0.0
        with self._ending_with_a_support():
            self._begin()
            done = 0.0 if progress.finished else self._scheduler.run(work)
        if not (len(problem.forced) or len(problem.excluded)):
            problem.function.known_bounds[problem.k] = progress.bound
        return done

    def run_without_branching(self, relax: bool = False) -> None:
        """Run local search, and bound by the root alone and, if `relax`, by the relaxation."""
        with self._ending_with_a_support():
            self._begin()
            self.heuristic.run(_LOCAL_WORK)
            bound_by_root(self._space, *plain_box(self.problem), self.progress)
            if relax and not self.progress.finished:
                # The relaxation may use up a time limit. Otherwise it is nearly always tighter.
                if self.progress.clock.time_limit < math.inf:
                    self._spectrum.run()
                self._semidefinite.run_to_the_end()
                self._spectrum.run()

    @contextmanager
    def _ending_with_a_support(self) -> Iterator[None]:
        """End quietly on Ctrl-C or a time-out, and with a support to show."""
        progress = self.progress
        with progress.clock.running():
            yield
        if progress.point is None and not progress.is_settled:
            diagonal = np.where(self.problem.allowed, self._matrices[0].diagonal, -np.inf)
            self.heuristic.offer(self.heuristic.local.grow(int(diagonal.argmax())))

    def _begin(self) -> None:
        """Find Gershgorin's bound, and a first incumbent."""
        if self._has_begun:
            return
        problem, progress, local = self.problem, self.progress, self.heuristic.local
        for k, bound in list(problem.function.known_bounds.items()):
            if k >= problem.k:
                progress.prove(bound, "earlier solve")
        matrix, clock = problem.matrix, progress.clock
        if isinstance(matrix, FactoredMatrix) and problem.function.sign < 0:
            progress.prove(-matrix.spectrum_bounds[0], Spectrum.name)  # This one costs nothing.
        may_be_cut_short = matrix.size >= _LONG_SCAN or clock.time_limit < math.inf
        if isinstance(matrix, FactoredMatrix) and matrix.scan_work and may_be_cut_short:
            self.heuristic.guess()
            heaps = _WORK_PER_KEPT_ENTRY * matrix.size * problem.support_size
            if matrix.scan_work + heaps > _SCAN_OF_LIMIT * WORK_PER_SECOND * clock.remaining:
                self._spectrum.run()
        for bounding in self._matrices:
            links = bounding.matrix.largest_magnitudes(problem.support_size - 1, progress.clock)
            discs = bounding.diagonal + links.sum(axis=1)
            progress.prove(float(discs[problem.allowed].max()), "gershgorin")
        self.heuristic.improve(local.grow(local.seeds()[0]), swaps=False)
        self._has_begun = True

    def _new_tree(self) -> PlainTree:
        forest = Forest(self._space, self._settings, self.progress.nodes)
        return PlainTree(self.problem, self.progress, forest, self.heuristic)

    @cached_property
    def _space(self) -> Space:
        return plain_space(self.problem, self._matrices, self.progress.clock)

    @cached_property
    def _semidefinite(self) -> Semidefinite:
        return Semidefinite(self.problem, self.progress, self._matrices[0], self.heuristic)

    @cached_property
    def _scheduler(self) -> Scheduler:
        relaxed = RelaxedProof(self.problem, self.progress, self._space, self.heuristic)
        methods = [
            self._spectrum,
            self.heuristic,
            self._semidefinite,
            RelaxedLadder(self.progress, relaxed, self._semidefinite),
            Ladder(self.progress, self._new_tree),
            Proof(self._new_tree()),
            relaxed,
        ]
        return Scheduler(self.progress, methods)
