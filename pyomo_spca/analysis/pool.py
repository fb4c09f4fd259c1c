"""The option `solutions` of sparse_pca."""

from __future__ import annotations

from dataclasses import replace

from pyomo_spca.analysis.solving import finish, new_search, result_of
from pyomo_spca.core.common.log import logged
from pyomo_spca.core.common.options import Settings
from pyomo_spca.core.plain.problem import Problem
from pyomo_spca.result import SparsePCAResult


def best_supports(problem: Problem, count: int, settings: Settings) -> SparsePCAResult:
    """Return the best result. The bound of each of its solutions holds from that place on."""
    # Imported here, so that importing the package does not load numba.
    from pyomo_spca.core.plain.pool import fill_pool, new_pool

    # The best support comes first, as its search has bounds that the pool's lacks.
    search = new_search(problem, settings, parts=2)
    finish(search, settings, "sparse_pca")
    pool = new_pool(search, count, settings)
    with logged(pool, f"sparse_pca, the last of {count} solutions", settings):
        fill_pool(pool, problem, settings)
    labels = problem.matrix.labels
    shared = replace(result_of(search), status=pool.status, seconds=settings.clock.elapsed)
    solutions = tuple(
        replace(
            shared,
            support=[labels[i] for i in member.point.support],
            loadings=member.point.loadings(labels),
            variance=member.value,
            bound=max(pool.bound_of(member), pool.outside_bound),
            history=(),
        )
        for member in pool.members
    )
    return replace(solutions[0], history=shared.history, solutions=solutions)
