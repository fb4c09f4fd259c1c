"""Run the core's search for the one-call interfaces, and turn it into their results."""

from __future__ import annotations

import itertools
import math
from collections.abc import Hashable, Iterable
from dataclasses import replace
from typing import TYPE_CHECKING

from pyomo_spca.core.common.log import logged
from pyomo_spca.core.common.options import Settings, read_flag
from pyomo_spca.core.common.tolerances import LEAST_GAP
from pyomo_spca.core.inputs.tables import read_features
from pyomo_spca.core.matrix import Matrix
from pyomo_spca.core.methods.scheduler import FIRST_ROUND
from pyomo_spca.core.plain.problem import Problem
from pyomo_spca.core.support.eigenvalue import Eigenvalue
from pyomo_spca.core.support.nonnegative import Nonnegative
from pyomo_spca.result import Checkpoint, SparsePCAResult

if TYPE_CHECKING:
    from pyomo_spca.core.plain.search import PlainSearch


def read_problem(
    matrix: Matrix,
    k: int,
    nonnegative: bool,
    forced: Iterable[Hashable] | None,
    excluded: Iterable[Hashable] | None,
) -> Problem:
    """Return the problem, or say why its forced and excluded features leave no support."""
    forced_in = read_features(matrix.labels, forced, "forced")
    left_out = read_features(matrix.labels, excluded, "excluded")
    if both := set(forced_in) & set(left_out):
        raise ValueError(f"feature {matrix.labels[min(both)]!r} is both forced and excluded")
    if len(forced_in) > k:
        raise ValueError(f"{len(forced_in)} features are forced, but k is {k}")
    if len(left_out) == matrix.size:
        raise ValueError("every feature is excluded")
    function = Nonnegative if read_flag(nonnegative, "nonnegative") else Eigenvalue
    return Problem(function.of(matrix), k, forced_in, left_out)


def new_search(problem: Problem, settings: Settings, parts: float = 1) -> PlainSearch:
    """Return a search that has one of so many equal parts of the time left."""
    # Imported here, so that importing the package does not load numba.
    from pyomo_spca.core.plain.search import PlainSearch

    settings = replace(settings, clock=settings.clock.share(parts))
    return PlainSearch(problem, settings.tolerance(LEAST_GAP * problem.scale), settings)


def finish(search: PlainSearch, settings: Settings, title: str) -> None:
    """Run a search to its end, with its log."""
    with logged(search.progress, f"{title}, k = {search.problem.k}", settings):
        search.run()


def result_of(search: PlainSearch) -> SparsePCAResult:
    """Return the incumbent and its certificate. There must be an incumbent."""
    progress, matrix = search.progress, search.problem.matrix
    assert progress.point is not None
    end = progress.clock.elapsed, progress.value, progress.bound
    return SparsePCAResult(
        support=[matrix.labels[i] for i in progress.point.support],
        loadings=progress.point.loadings(matrix.labels),
        variance=progress.value,
        bound=progress.bound,
        status=progress.status,
        k=search.problem.k,
        features=matrix.labels,
        total_variance=float(matrix.diagonal.sum()),
        nodes=progress.nodes.total(),
        seconds=end[0],
        centring=matrix.centring,
        history=tuple(Checkpoint(*at) for at in (*progress.history, end) if at[1] > -math.inf),
    )


def solve_path(problem: Problem, settings: Settings) -> list[SparsePCAResult]:
    """Solve the problem for each k up to its own, sharing what the solves learn."""
    sizes = range(1, problem.support_size + 1)
    searches = [new_search(replace(problem, k=k), settings) for k in sizes]
    # The largest k goes first, so that the matrix is scanned once for all.
    searches[-1].run(FIRST_ROUND)
    searches[0].run(FIRST_ROUND)
    for smaller, larger in itertools.pairwise(searches):
        if not settings.clock.expired:
            larger.run(FIRST_ROUND)
        if smaller.progress.point and not larger.progress.finished:
            larger.heuristic.improve(smaller.progress.point.support, swaps=False)
    still_open = [search for search in searches if not search.progress.is_settled]
    for done, search in enumerate(still_open):
        search.progress.clock.renew(len(still_open) - done)
        if not settings.clock.expired:
            finish(search, settings, "sparse_pca_path")
    # A component serves every larger k, and a bound every smaller one.
    for less, more in itertools.pairwise(search.progress for search in searches):
        if less.point:
            more.accept(less.point, less.value, "smaller k")
    for more, less in itertools.pairwise(search.progress for search in reversed(searches)):
        less.prove(more.bound, more.proved_by)
    results = [result_of(search) for search in searches]
    return results + [replace(results[-1], k=k) for k in range(len(results) + 1, problem.k + 1)]
