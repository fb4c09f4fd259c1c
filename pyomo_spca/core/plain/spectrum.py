"""The bound that ignores k: an extreme eigenvalue of the whole matrix."""

from __future__ import annotations

from pyomo_spca.core.common.progress import Progress
from pyomo_spca.core.methods.scheduler import FIRST_ROUND, Method
from pyomo_spca.core.plain.problem import Problem
from pyomo_spca.core.support.base import Component


class Spectrum(Method):
    """The least variance of a singular matrix is often its λmin, with many ties."""

    name = "spectrum"

    def __init__(self, problem: Problem, progress: Progress[Component]) -> None:
        self._function, self._progress = problem.function, progress
        self._is_due = self._function.sign < 0

    def share(self, elapsed: float) -> float:
        return float(self._is_due and elapsed >= FIRST_ROUND)

    def run(self, work: float) -> float:
        self._is_due = False
        self._progress.prove(-self._function.matrix.spectrum_bounds[0], self.name)
        return 0.0
