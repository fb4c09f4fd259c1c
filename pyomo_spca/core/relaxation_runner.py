"""Run the semidefinite bound beside a search, and pass on what it finds."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from pyomo_spca.core.anytime import Ladder
from pyomo_spca.core.certificate import Clock
from pyomo_spca.core.matrix import DenseMatrix
from pyomo_spca.core.problem import Problem
from pyomo_spca.core.relaxation.branching import RelaxedTree
from pyomo_spca.core.relaxation.semidefinite import MAX_ACTIVE_FEATURES, SemidefiniteBound
from pyomo_spca.core.search.tree import WORK_PER_SECOND
from pyomo_spca.core.side_matrix import SideMatrix
from pyomo_spca.core.support import extreme_component

if TYPE_CHECKING:
    from pyomo_spca.core.plain import PlainSearch

SOURCE = "semidefinite"
#: With more features, a node takes seconds.
_MAX_BRANCHED = 500
_SECONDS_TO_LEAD = 3.0
_WORK_PER_CHECK = 25_000_000
_MIN_ITERATIONS = 200
_GAIN_PER_SECOND = 1e-3


class RelaxationRunner:
    """Bounds λmax of one side matrix. Forced features are relaxed away."""

    def __init__(self, search: PlainSearch, side: SideMatrix) -> None:
        self._search, self._side = search, side
        self._features = np.arange(side.matrix.size)
        self._relaxation: SemidefiniteBound | None = None
        #: Work granted and not yet spent. A step can cost more than one call grants.
        self._credit = 0.0
        self._clock = Clock()

    def run(self, work: float, clock: Clock) -> float:
        """Take as many steps as the work allows, and return how much of it was of use."""
        search = self._search
        relaxation = self._relaxation = self._relaxation or self._create()
        if relaxation is None or relaxation.converged:
            return 0.0
        self._credit += work
        iterations = relaxation.iterations
        relaxation.value = max(relaxation.value, search.value)
        while self._credit >= relaxation.work_per_step:
            if relaxation.converged or search.finished or clock.expired:
                break
            relaxation.step()
            self._credit -= relaxation.work_per_step
            search.tighten(relaxation.bound, SOURCE)
        if relaxation.iterations > iterations:
            scores = np.zeros(self._side.matrix.size)
            scores[self._features] = relaxation.scores
            search.offer_scores(scores)
        return work

    def branch(self, work: float, clock: Clock) -> float:
        """Once the root's bound has slowed and leads, branch on it. Return the work used."""
        search, problem = self._search, self._search.problem
        # Elsewhere, a support with a large eigenvalue may still have a small value.
        is_ordinary = type(problem) is Problem and not (problem.nonnegative or len(problem.forced))
        if search.proved_by != SOURCE or not is_ordinary or problem.allowed.sum() > _MAX_BRANCHED:
            return 0.0
        if self._relaxation is None or not self._relaxation.has_slowed(0.1):
            return 0.0
        self._clock = clock
        return work - self._ladder.run(work)

    @property
    def bound(self) -> float:
        """The best bound of the solve."""
        return self._search.bound

    @property
    def level(self) -> float:
        """The level whose refutation ends the solve."""
        return self._search.level

    def restart(self, tree: RelaxedTree) -> None:
        """Put the root in a tree."""
        tree.start()

    def refute(self, tree: RelaxedTree, level: float, work: float) -> bool:
        """Continue a search for supports above `level`, and say whether it has ended."""
        search, stop = self._search, tree.work + work
        while not (tree.is_closed or tree.work >= stop or search.finished or self._clock.expired):
            if (support := tree.step(max(level, search.level))) is not None:
                search.offer(np.flatnonzero(search.problem.allowed)[support])
        if tree.is_closed:
            search.tighten(max(level, search.level), SOURCE)
        return tree.is_closed

    @cached_property
    def _ladder(self) -> Ladder[RelaxedTree]:
        problem = self._search.problem
        entries = problem.sign * problem.matrix.submatrix(np.flatnonzero(problem.allowed))
        return Ladder(
            self, RelaxedTree(entries, problem.support_size), first_step=0.04, proves=True
        )

    def run_to_the_end(self, clock: Clock) -> None:
        """Step until the solve is finished, or the latter half of the work gained little."""
        search, bounds = self._search, []
        while not (search.finished or clock.expired) and self.run(_WORK_PER_CHECK, clock):
            assert self._relaxation is not None
            bounds.append(bound := search.bound)
            # The dearer the work so far, the more that doubling it must gain.
            seconds = len(bounds) * _WORK_PER_CHECK / WORK_PER_SECOND
            enough = 0.1 * (bound - search.value) + _GAIN_PER_SECOND * seconds * abs(search.value)
            has_had_time = search.proved_by == SOURCE or seconds >= _SECONDS_TO_LEAD
            is_under_way = has_had_time and self._relaxation.iterations >= _MIN_ITERATIONS
            if is_under_way and bounds[len(bounds) // 2] - bound < enough:
                return

    def _create(self) -> SemidefiniteBound | None:
        problem, incumbent = self._search.problem, self._search.incumbent
        matrix, sign = self._side.matrix, self._side.sign
        allowed = np.flatnonzero(problem.allowed)
        if incumbent is None or (sign < 0 and len(allowed) > MAX_ACTIVE_FEATURES):
            return None
        if (sign < 0 or len(problem.excluded)) and len(allowed) <= MAX_ACTIVE_FEATURES:
            self._features = allowed
            matrix = DenseMatrix(sign * matrix.submatrix(allowed), range(len(allowed)))
        support = np.searchsorted(self._features, incumbent.support)
        start = extreme_component(matrix, support, 1, problem.nonnegative, level=np.inf)
        return SemidefiniteBound(matrix, problem.support_size, start, problem.nonnegative)
