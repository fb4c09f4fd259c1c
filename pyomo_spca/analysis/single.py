"""Sparse PCA in one call, with no Pyomo model."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from typing import Any

from pyomo_spca.analysis.pool import best_supports
from pyomo_spca.analysis.solving import finish, new_search, read_problem, result_of, solve_path
from pyomo_spca.core.common.options import Settings, read_cardinality, with_named_options
from pyomo_spca.core.inputs.matrices import read_matrix
from pyomo_spca.core.inputs.tables import listed_labels
from pyomo_spca.result import SparsePCAPath, SparsePCAResult


@with_named_options
def sparse_pca(
    *,
    sigma: Any = None,
    data: Any = None,
    k: int,
    standardize: bool = False,
    features: Iterable[Hashable] | None = None,
    weights: Any = None,
    nonnegative: bool = False,
    forced: Iterable[Hashable] | None = None,
    excluded: Iterable[Hashable] | None = None,
    solutions: int | None = None,
    time_limit: float | None = None,
    rel_gap: float | None = None,
    abs_gap: float | None = None,
    threads: int | None = None,
    n_jobs: int | None = None,
    tee: bool = False,
) -> SparsePCAResult:
    """Find the unit vector x with at most k nonzeros that maximises x'Σx, and prove it.

    Parameters
    ----------
    sigma
        Any finite symmetric matrix: an array, a data frame whose columns label the features,
        or a dict by pairs of labels.
    data
        In place of `sigma`, observations in rows: an array, a data frame or a SciPy sparse
        matrix. Σ is their covariance, with divisor n - 1.
    k
        The most features to select.
    standardize
        Use the correlation matrix. A constant feature keeps a variance of zero.
    features
        Labels for the columns of an array or a sparse matrix.
    weights
        How many times each row of `data` counts. The divisor is then their sum less 1.
    nonnegative
        Allow no negative loading.
    forced, excluded
        The labels of features that must, and must not, be selected. A forced feature counts
        towards k, and its loading may still be zero. An excluded column of `data` may hold text
        or gaps, and then counts as constant.
    solutions
        Also find this many best supports, of any size up to k, as the result's `solutions`. The
        status is then optimal only if no other support beats the last by more than the gap.
    time_limit
        Seconds, set-up included. When they run out, or on Ctrl-C, the result holds the best
        support found and a valid bound.
    rel_gap, abs_gap
        The result is optimal once the bound is within either. The defaults are 1e-4, and
        1e-9 of the matrix's largest entry, which is also the least gap that is proven.
    threads
        How many cores a long search uses. The default is one.
    n_jobs
        Run a long search as this many joblib jobs, on the backend that is active.
    tee
        Print progress.

    Examples
    --------
    >>> result = sparse_pca(sigma=[[2, 0, 1], [0, 2.5, 0], [1, 0, 2]], k=2)
    >>> result.support, round(result.variance, 6), result.status
    ([0, 2], 3.0, 'optimal')
    """
    settings = Settings.read(time_limit, rel_gap, abs_gap, threads, n_jobs, tee)
    k = read_cardinality(k)
    count = None if solutions is None else read_cardinality(solutions, "solutions")
    excluded = listed_labels(excluded, "excluded")
    matrix = read_matrix(
        sigma=sigma,
        data=data,
        standardize=standardize,
        features=features,
        weights=weights,
        unused=excluded,
    )
    problem = read_problem(matrix, k, nonnegative, forced, excluded)
    if count is not None:
        return best_supports(problem, count, settings)
    search = new_search(problem, settings)
    finish(search, settings, "sparse_pca")
    return result_of(search)


@with_named_options
def sparse_pca_path(
    *,
    sigma: Any = None,
    data: Any = None,
    k_max: int,
    standardize: bool = False,
    features: Iterable[Hashable] | None = None,
    weights: Any = None,
    nonnegative: bool = False,
    excluded: Iterable[Hashable] | None = None,
    time_limit: float | None = None,
    rel_gap: float | None = None,
    abs_gap: float | None = None,
    threads: int | None = None,
    n_jobs: int | None = None,
    tee: bool = False,
) -> SparsePCAPath:
    """Return the results of `sparse_pca` for k = 1, ..., k_max, each with its certificate.

    The variance never falls along the path. `time_limit` covers all of it: a quick pass
    visits every k, and those that it leaves open share the time left.
    """
    settings = Settings.read(time_limit, rel_gap, abs_gap, threads, n_jobs, tee)
    k_max = read_cardinality(k_max, "k_max")
    excluded = listed_labels(excluded, "excluded")
    matrix = read_matrix(
        sigma=sigma,
        data=data,
        standardize=standardize,
        features=features,
        weights=weights,
        unused=excluded,
    )
    problem = read_problem(matrix, k_max, nonnegative, None, excluded)
    return SparsePCAPath(solve_path(problem, settings))
