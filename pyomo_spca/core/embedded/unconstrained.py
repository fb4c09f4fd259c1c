"""Search one side of one block without the host's rows.

That gives a limit on the block's variance and a support to try. Where the host adds
nothing to the block, it is the whole solve.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from weakref import WeakKeyDictionary

import numpy as np

from pyomo_spca.core.arrays import Ints
from pyomo_spca.core.certificate import ROUNDING, Tolerance
from pyomo_spca.core.host import FEASIBILITY, Host
from pyomo_spca.core.matrix import Matrix
from pyomo_spca.core.plain import PlainSearch
from pyomo_spca.core.problem import Problem
from pyomo_spca.core.progress import Progress
from pyomo_spca.core.reach import Reach
from pyomo_spca.core.search.forest import Workers

#: The bounds that earlier solves proved, by matrix and by (sign, nonnegative, k). They owe
#: nothing to a host, and a matrix never changes, so they hold whatever else has changed.
_KNOWN_BOUNDS: WeakKeyDictionary[Matrix, dict[tuple[int, bool, int], float]] = WeakKeyDictionary()


class UnconstrainedSearch:
    """A `PlainSearch` that reports to the progress of a model."""

    def __init__(
        self,
        progress: Progress,
        host: Host,
        reach: Reach,
        sign: int,
        workers: Workers,
        on_support: Callable[[Reach, Ints], None],
    ) -> None:
        """`on_support` receives each new incumbent. The fixed selections must allow one."""
        self._progress, self._reach, self._on_support = progress, reach, on_support
        model, block = progress.model, reach.block
        forced = np.flatnonzero(model.lower[block.selected] > 0)
        excluded = np.flatnonzero(model.upper[block.selected] < 1)
        problem = Problem(block.matrix, block.k, sign, block.nonnegative, forced, excluded)
        #: The objective's gain from a unit of sign * variance.
        self._price = float(sign * model.objective[block.variance] / block.unit)
        own = Tolerance(progress.tolerance.rel_gap, ROUNDING * problem.scale)
        level_for = self._model_level if host.is_plain else own.level
        self._search = PlainSearch(problem, level_for, workers, self._pass_on)
        self._value, self._nodes = -math.inf, 0

    @property
    def finished(self) -> bool:
        """Whether the limit on the variance is as low as it can be."""
        return self._search.finished

    def run_round(self) -> None:
        """Continue the search."""
        search, problem = self._search, self._search.problem
        known = _KNOWN_BOUNDS.setdefault(problem.matrix, {})
        for (sign, nonnegative, k), bound in list(known.items()):
            if sign == problem.sign and nonnegative <= problem.nonnegative and k >= problem.k:
                search.tighten(bound, "earlier solve")
        search.solve(self._progress.clock, rounds=search.rounds + 1)
        self._pass_on(search)
        if not (len(problem.forced) or len(problem.excluded)):
            known[problem.sign, problem.nonnegative, problem.k] = search.bound

    def run_without_branching(self) -> None:
        """Do what local search and the relaxations can."""
        self._search.solve_without_branching(self._progress.clock, relax=True)
        self._pass_on(self._search)

    def _model_level(self, value: float) -> float:
        tolerance, offset = self._progress.tolerance, self._progress.model.offset
        return (tolerance.level(self._price * value + offset) - offset) / self._price

    def _pass_on(self, search: PlainSearch) -> None:
        progress, block = self._progress, self._reach.block
        progress.nodes["search"] += search.nodes - self._nodes
        self._nodes = search.nodes
        if search.incumbent and search.value > self._value:
            self._value = search.value
            self._on_support(self._reach, search.incumbent.support)
        most = search.bound / block.unit
        # A target that the best support misses by rounding alone is met.
        column_range = progress.model.lower[block.variance], progress.model.upper[block.variance]
        target = column_range[0] if search.problem.sign > 0 else -column_range[1]
        most = target if most < target <= most + FEASIBILITY else most
        lower, upper = (-math.inf, most) if search.problem.sign > 0 else (-most, math.inf)
        progress.tighten(block.variance, lower, upper, search.proved_by)
        progress.report("search", False)
