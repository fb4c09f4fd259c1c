"""Run the semidefinite bound beside a search, and pass on what it finds."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from pyomo_spca.core.certificate import Clock
from pyomo_spca.core.matrix import DenseMatrix
from pyomo_spca.core.relaxation.semidefinite import MAX_ACTIVE_FEATURES, SemidefiniteBound
from pyomo_spca.core.side_matrix import SideMatrix
from pyomo_spca.core.support import extreme_component

if TYPE_CHECKING:
    from pyomo_spca.core.plain import PlainSearch


class RelaxationRunner:
    """Bounds λmax of one side matrix. Forced features are relaxed away."""

    def __init__(self, search: PlainSearch, side: SideMatrix) -> None:
        self._search, self._side = search, side
        self._features = np.arange(side.matrix.size)
        self._relaxation: SemidefiniteBound | None = None
        #: Work granted and not yet spent. A step can cost more than one call grants.
        self._credit = 0.0

    def run(self, work: float, clock: Clock) -> float:
        """Take as many steps as the work allows, and return how much of it was of use."""
        search = self._search
        relaxation = self._relaxation = self._relaxation or self._create()
        if relaxation is None or relaxation.converged:
            return 0.0
        self._credit += work
        relaxation.value = max(relaxation.value, search.value)
        while self._credit >= relaxation.work_per_step:
            if relaxation.converged or search.finished or clock.expired:
                break
            relaxation.step()
            self._credit -= relaxation.work_per_step
            search.tighten(relaxation.bound, "relaxation")
        scores = np.zeros(self._side.matrix.size)
        scores[self._features] = relaxation.scores
        search.offer_scores(scores)
        return work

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
