"""The bound that ignores k: an extreme eigenvalue of the whole matrix."""

from __future__ import annotations

import numpy as np

from pyomo_spca.core.bounds.spectrum import eigenvalue_limits, spectrum_work
from pyomo_spca.core.common.progress import Progress
from pyomo_spca.core.methods.scheduler import FIRST_ROUND, WORK_PER_SECOND, Method, bound_share
from pyomo_spca.core.plain.problem import Problem
from pyomo_spca.core.support.base import BoundingMatrix, Component

_POWER_STEPS = 3


class Spectrum(Method):
    """The best quick bound at a large k, and often the least variance of a singular matrix."""

    name = "spectrum"

    def __init__(
        self, problem: Problem, progress: Progress[Component], bounding: BoundingMatrix
    ) -> None:
        self._problem, self._progress = problem, progress
        self._matrix, self._sign = bounding.matrix, bounding.sign
        self._work = spectrum_work(self._matrix, self._matrix.size - len(problem.excluded))
        self._is_done = False

    def share(self, elapsed: float) -> float:
        # A solve that ends soon does not pay for it, and none pays more than its own length.
        is_due = elapsed >= max(FIRST_ROUND, self._work) or bound_share(self._progress.clock, 0)
        return float(bool(is_due) and self._can_run)

    def run(self, work: float = 0.0) -> float:
        """Prove the bound, unless that has been done or there is no time for it."""
        if not self._can_run:
            return 0.0
        self._is_done, known = True, self._matrix.derived
        key = Spectrum, self._problem.excluded.tobytes()
        if key not in known:
            if self._sign > 0 and self._largest_from_below() >= self._progress.bound:
                return 0.0
            try:
                least, values = eigenvalue_limits(
                    self._matrix, np.flatnonzero(self._problem.allowed)
                )
            except MemoryError:
                return 0.0  # The other bounds need less.
            known[key] = {-1: -least, 1: float(values[-1])}
        self._progress.prove(known[key][self._sign], self.name)
        return 0.0

    @property
    def _can_run(self) -> bool:
        is_needed = not (self._is_done or self._progress.is_settled)
        return is_needed and self._work < WORK_PER_SECOND * self._progress.clock.remaining

    def _largest_from_below(self) -> float:
        """Take a few power steps, which at a small k show that λmax would not help."""
        if (point := self._progress.point) is None:
            return -np.inf
        image, allowed = np.zeros(self._matrix.size), self._problem.allowed
        image[point.support] = point.weights
        for _ in range(_POWER_STEPS):
            vector = image / (np.linalg.norm(image) or 1.0)
            image = self._matrix.times(vector) * allowed
        return float(vector @ image)
