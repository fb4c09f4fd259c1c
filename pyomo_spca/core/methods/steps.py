"""Methods that are written as generators, which pause by yielding the work that a step took."""

from __future__ import annotations

import time
from abc import abstractmethod
from collections.abc import Callable, Generator
from typing import Any, TypeAlias, TypeVar

from pyomo_spca.core.common.progress import Progress
from pyomo_spca.core.methods.scheduler import (
    FIRST_ROUND,
    LONGEST_ROUND,
    WORK_PER_SECOND,
    Method,
    Scheduler,
)

Result = TypeVar("Result")
Steps: TypeAlias = Generator[float, None, Result]


class Stepwise(Method):
    """Runs `steps` in turns."""

    def __init__(self, progress: Progress[Any]) -> None:
        self._is_finished, self._steps = lambda: progress.finished, self.steps()
        #: Whether its steps have come to their end.
        self.is_spent = False

    @abstractmethod
    def steps(self) -> Steps[None]:
        """Do all of the method's work."""

    def run(self, work: float) -> float:
        spent = 0.0
        while not self.is_spent and spent < work and not self._is_finished():
            step = next(self._steps, None)
            self.is_spent, spent = step is None, spent + (step or 0.0)
        return spent


def timed(compute: Callable[[], Result]) -> Steps[Result]:
    """Take one step that counts no work of its own."""
    start, result = time.perf_counter(), compute()
    yield (time.perf_counter() - start) * WORK_PER_SECOND
    return result


def scheduled(scheduler: Scheduler) -> Steps[None]:
    """Run some methods until they are spent."""
    while spent := scheduler.run(max(min(scheduler.elapsed / 4, LONGEST_ROUND), FIRST_ROUND)):
        yield spent
