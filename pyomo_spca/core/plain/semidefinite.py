"""Run the semidefinite bound beside a plain search."""

from __future__ import annotations

import numpy as np

from pyomo_spca.core.bounds.branching import MAX_CANDIDATES
from pyomo_spca.core.bounds.semidefinite import MAX_ACTIVE_FEATURES, SemidefiniteBound
from pyomo_spca.core.common.progress import Progress
from pyomo_spca.core.matrix import DenseMatrix
from pyomo_spca.core.methods.scheduler import WORK_PER_SECOND, Method, bound_share
from pyomo_spca.core.plain.heuristic import MultiStart
from pyomo_spca.core.plain.problem import Problem
from pyomo_spca.core.support.base import BoundingMatrix, Component

SOURCE = "semidefinite"
#: The relaxation's part of the work on open bounds, when it has the best bound and otherwise.
_LEADING_SHARE, _TRAILING_SHARE = 2.0, 0.4
#: It has slowed once the latter half of its work gained less than this fraction of the gap.
_SLOW = 0.1
_SECONDS_TO_LEAD = 3.0
_WORK_PER_CHECK = 25_000_000
_MIN_ITERATIONS = 200
_GAIN_PER_SECOND = 1e-3


class Semidefinite(Method):
    """Bounds λmax of one bounding matrix. Forced features are relaxed away."""

    name = SOURCE

    def __init__(
        self,
        problem: Problem,
        progress: Progress[Component],
        bounding: BoundingMatrix,
        heuristic: MultiStart,
    ) -> None:
        self._problem, self._progress = problem, progress
        self._bounding, self._heuristic = bounding, heuristic
        self._features = np.arange(problem.matrix.size)
        self._relaxation: SemidefiniteBound | None = None

    @property
    def can_branch(self) -> bool:
        """Whether further steps would gain less than branching on the relaxation."""
        has_slowed = self._relaxation is not None and self._relaxation.has_slowed(_SLOW)
        return has_slowed and len(self._features) <= MAX_CANDIDATES

    def share(self, elapsed: float) -> float:
        progress = self._progress
        leads = progress.proved_by == SOURCE
        # A node frees the signs of its fixed loadings, so it may be weaker than a nonnegative root.
        if not self._can_step or (leads and self.can_branch and not self._bounding.clipped):
            return 0.0
        share = _LEADING_SHARE if leads else _TRAILING_SHARE
        return share * bound_share(progress.clock, elapsed)

    def run(self, work: float) -> float:
        progress, spent = self._progress, 0.0
        relaxation = self._relaxation = self._relaxation or self._create()
        iterations, relaxation.value = relaxation.iterations, max(relaxation.value, progress.value)
        while spent < work and not (relaxation.converged or progress.finished):
            relaxation.step()
            spent += relaxation.work_per_step
            progress.prove(relaxation.bound, SOURCE)
        if relaxation.iterations > iterations:
            scores = np.zeros(self._problem.matrix.size)
            scores[self._features] = relaxation.scores
            self._heuristic.improve(self._heuristic.local.best_scoring(scores))
        return spent

    def run_to_the_end(self) -> None:
        """Step until the solve is finished, or the latter half of the work gained little."""
        progress, bounds, seconds = self._progress, [], 0.0
        while self._can_step and not progress.finished:
            seconds += self.run(_WORK_PER_CHECK) / WORK_PER_SECOND
            assert self._relaxation is not None
            bounds.append(bound := progress.bound)
            # The dearer the work so far, the more that doubling it must gain.
            enough = _SLOW * (bound - progress.value) + _GAIN_PER_SECOND * seconds * abs(
                progress.value
            )
            has_had_time = progress.proved_by == SOURCE or seconds >= _SECONDS_TO_LEAD
            is_under_way = has_had_time and self._relaxation.iterations >= _MIN_ITERATIONS
            if is_under_way and bounds[len(bounds) // 2] - bound < enough:
                return

    @property
    def _can_step(self) -> bool:
        if self._relaxation is not None:
            return not self._relaxation.converged
        size = self._problem.matrix.size - len(self._problem.excluded)
        fits = self._bounding.sign > 0 or size <= MAX_ACTIVE_FEATURES
        return fits and self._progress.point is not None

    def _create(self) -> SemidefiniteBound:
        problem, progress = self._problem, self._progress
        assert progress.point is not None
        matrix, sign, clipped = self._bounding.matrix, self._bounding.sign, self._bounding.clipped
        allowed = np.flatnonzero(problem.allowed)
        if (sign < 0 or len(problem.excluded)) and len(allowed) <= MAX_ACTIVE_FEATURES:
            self._features = allowed
            matrix = DenseMatrix(sign * matrix.submatrix(allowed), range(len(allowed)))
        support = np.searchsorted(self._features, progress.point.support)
        start = Component(support, progress.point.weights, progress.value)
        return SemidefiniteBound(matrix, problem.support_size, start, progress.clock, clipped)
