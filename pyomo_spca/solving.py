"""Run the core's search for the one-call interfaces, and turn it into their results."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from pyomo_spca.core.arrays import Ints
from pyomo_spca.core.certificate import Clock, Tolerance, derive_status, relative_gap
from pyomo_spca.core.inputs import read_cardinality, read_features
from pyomo_spca.core.matrix import Matrix
from pyomo_spca.core.problem import Problem
from pyomo_spca.result import Checkpoint, SparsePCAResult

if TYPE_CHECKING:
    from pyomo_spca.core.plain import PlainSearch

_SECONDS_BETWEEN_LINES = 1.0


@dataclass(frozen=True)
class Settings:
    """The options that say how to solve, as `sparse_pca` documents them."""

    clock: Clock
    rel_gap: float | None = None
    abs_gap: float | None = None
    threads: int | None = None
    n_jobs: int | None = None
    tee: bool = False


def read_problem(
    matrix: Matrix,
    k: int,
    nonnegative: bool,
    forced: Iterable[Hashable] | None,
    excluded: Iterable[Hashable] | None,
) -> Problem:
    """Return the problem, or say why its forced and excluded features leave no support."""
    forced_in = read_features(matrix, forced, "forced")
    left_out = read_features(matrix, excluded, "excluded")
    if both := set(forced_in) & set(left_out):
        raise ValueError(f"feature {matrix.labels[min(both)]!r} is both forced and excluded")
    if len(forced_in) > k:
        raise ValueError(f"{len(forced_in)} features are forced, but k is {k}")
    if len(left_out) == matrix.size:
        raise ValueError("every feature is excluded")
    return Problem(matrix, k, nonnegative=bool(nonnegative), forced=forced_in, excluded=left_out)


class Solve:
    """One problem's search, with its history."""

    def __init__(self, problem: Problem, settings: Settings) -> None:
        # Imported here, so that importing the package does not load numba.
        from pyomo_spca.core.plain import PlainSearch
        from pyomo_spca.core.search.forest import Workers

        self._settings = settings
        self._tolerance = Tolerance.create(settings.rel_gap, settings.abs_gap, problem.scale)
        self._history: list[Checkpoint] = []
        self._last_line = -math.inf
        threads = 1 if settings.threads is None else read_cardinality(settings.threads, "threads")
        self.search = PlainSearch(
            problem, self._tolerance.level, Workers(threads, settings.n_jobs), self._record
        )

    def result(self) -> SparsePCAResult:
        """Return the incumbent and its certificate. There must be an incumbent."""
        search, clock, matrix = self.search, self._settings.clock, self.search.problem.matrix
        assert search.incumbent is not None
        status = derive_status(search.value, search.bound, self._tolerance, clock)
        if self._settings.tee:
            self._print(search, status)
        return SparsePCAResult(
            support=[matrix.labels[i] for i in search.incumbent.support],
            loadings=search.incumbent.loadings(matrix.size),
            variance=search.value,
            bound=search.bound,
            # A path may hand a k less than the whole time limit.
            status="time_limit" if status == "feasible" else status,
            k=search.problem.k,
            features=matrix.labels,
            total_variance=float(matrix.diagonal.sum()),
            nodes=search.nodes,
            seconds=clock.elapsed,
            history=(*self._history, Checkpoint(clock.elapsed, search.value, search.bound)),
        )

    def _record(self, search: PlainSearch) -> None:
        if search.incumbent is None:
            return
        now = Checkpoint(self._settings.clock.elapsed, search.value, search.bound)
        if not self._history or now[1:] != self._history[-1][1:]:
            self._history.append(now)
        if self._settings.tee and now.seconds >= self._last_line + _SECONDS_BETWEEN_LINES:
            self._print(search, search.proved_by)

    def _print(self, search: PlainSearch, remark: str) -> None:
        self._last_line = self._settings.clock.elapsed
        print(
            f"{self._last_line:8.2f} s  k {search.problem.k}  variance {search.value:<12.7g}"
            f"bound {search.bound:<12.7g}gap {relative_gap(search.value, search.bound):<9.3%}"
            f"nodes {search.nodes:<10}{remark}",
            flush=True,
        )


def solve_problem(problem: Problem, settings: Settings) -> SparsePCAResult:
    """Solve a problem that is known to have a feasible support."""
    solve = Solve(problem, settings)
    solve.search.solve(settings.clock)
    return solve.result()


def solve_path(problem: Problem, settings: Settings) -> list[SparsePCAResult]:
    """Solve the problem for each k up to its own, sharing what the solves learn."""
    clock = settings.clock
    solves = [Solve(replace(problem, k=k), settings) for k in range(1, problem.support_size + 1)]
    searches = [solve.search for solve in solves]
    # The largest k goes first, so that the matrix is scanned once for all.
    searches[-1].solve(clock, rounds=1)
    starts: list[Ints] = []
    for search in searches:
        search.solve(clock, rounds=1)
        if not search.finished:
            search.solve(clock, starts, rounds=1)
        starts = [search.incumbent.support] if search.incumbent else []
    still_open = [search for search in searches if not search.finished]
    for done, search in enumerate(still_open):
        share = Clock(clock.remaining / (len(still_open) - done))
        search.solve(share)
        clock.interrupted |= share.interrupted
    _pass_along(searches)
    results = [solve.result() for solve in solves]
    return results + [replace(results[-1], k=k) for k in range(len(results) + 1, problem.k + 1)]


def _pass_along(searches: Sequence[PlainSearch]) -> None:
    """A support serves every larger k, and a bound every smaller one."""
    for smaller, larger in zip(searches, searches[1:], strict=False):
        if smaller.incumbent and smaller.value > larger.value:
            larger.offer(smaller.incumbent.support)
    for larger, smaller in zip(searches[::-1], searches[-2::-1], strict=False):
        smaller.tighten(larger.bound, larger.proved_by)
