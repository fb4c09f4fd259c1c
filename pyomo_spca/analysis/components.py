"""Several sparse components: each the best given the earlier ones, or the best set."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeAlias, get_args

import numpy as np

from pyomo_spca.analysis.explained import score_variances, total_bound
from pyomo_spca.analysis.in_turn import solve_in_turn
from pyomo_spca.analysis.solving import new_search, read_problem
from pyomo_spca.core.common.options import Settings, read_cardinality, read_flag, with_named_options
from pyomo_spca.core.inputs.matrices import read_matrix
from pyomo_spca.core.inputs.tables import listed_labels
from pyomo_spca.core.matrix import Matrix
from pyomo_spca.core.methods.scheduler import FIRST_ROUND
from pyomo_spca.core.plain.problem import Problem
from pyomo_spca.result import JointComponentsResult, Mode, SparseComponentsResult, SparsePCAResult

Labels: TypeAlias = Iterable[Hashable] | Mapping[int, Iterable[Hashable]] | None


class NoFurtherComponentError(ValueError):
    """The earlier components leave no room for the next one.

    Attributes
    ----------
    found : SparseComponentsResult
        The earlier components.
    """

    found: SparseComponentsResult


@with_named_options
def sparse_components(
    *,
    sigma: Any = None,
    data: Any = None,
    k: int | Iterable[int],
    n_components: int | None = None,
    mode: Mode = "adjusted",
    joint: bool = False,
    standardize: bool = False,
    features: Iterable[Hashable] | None = None,
    weights: Any = None,
    nonnegative: bool = False,
    forced: Labels = None,
    excluded: Labels = None,
    time_limit: float | None = None,
    rel_gap: float | None = None,
    abs_gap: float | None = None,
    threads: int | None = None,
    n_jobs: int | None = None,
    tee: bool = False,
) -> SparseComponentsResult:
    """Find several sparse components, in turn or together, with a certificate.

    In turn, each is proven optimal given the earlier ones, and the set as a whole is not.
    The options not listed here are those of :func:`sparse_pca`, and hold for each component.

    Parameters
    ----------
    k
        The most features in a component: one number for all, or one for each.
    n_components
        How many components to find. The default is one for each k given.
    mode
        What a component must respect of the earlier ones.

        - ``"adjusted"``: it has the most variance that their scores do not explain, each loading
          x in turn replacing Σ by Σ - Σxx'Σ / x'Σx.
        - ``"deflation"``: it maximises variance once they are projected out, each loading x
          in turn replacing Σ by (I - xx') Σ (I - xx').
        - ``"orthogonal"``: its loadings are orthogonal to theirs. Nonnegative loadings are
          orthogonal only when they are disjoint, so that case is solved as the next mode.
        - ``"disjoint"``: it uses none of their features.
        - ``"shared"``: all are orthogonal, on one support of k features. This is always joint.
    joint
        Choose orthogonal or disjoint components together, for the greatest sum of variances.
        The result is a :class:`JointComponentsResult`. A proof can take long: set `time_limit`.
    forced, excluded
        Labels that hold for every component, or a dict from a component's position to its
        own labels, such as ``{0: ["age"], 2: ["height"]}``.
    time_limit
        Seconds for the whole call. The components that a quick pass leaves open share it.

    Raises
    ------
    NoFurtherComponentError
        If no feature is left for a disjoint component, or no support for an orthogonal one.

    Examples
    --------
    >>> sigma = [[2, 0, 1, 0], [0, 2, 0, 0.5], [1, 0, 2, 0], [0, 0.5, 0, 2]]
    >>> result = sparse_components(sigma=sigma, k=2, n_components=2, mode="orthogonal")
    >>> result.supports, round(result.adjusted_total, 6), result.status
    ([[0, 2], [1, 3]], 5.5, 'optimal')
    """
    settings = Settings.read(time_limit, rel_gap, abs_gap, threads, n_jobs, tee)
    excluded, unused = read_exclusions(excluded)
    matrix = read_matrix(
        sigma=sigma,
        data=data,
        standardize=standardize,
        features=features,
        weights=weights,
        unused=unused,
    )
    return solve_components(
        matrix, k, n_components, mode, joint, nonnegative, forced, excluded, settings
    )


def solve_components(
    matrix: Matrix,
    k: int | Iterable[int],
    n_components: int | None,
    mode: Mode,
    joint: bool,
    nonnegative: bool,
    forced: Labels,
    excluded: Labels,
    settings: Settings,
) -> SparseComponentsResult:
    """Do the work of `sparse_components` on a matrix that has been read."""
    if mode not in get_args(Mode):
        raise ValueError(
            f"mode must be one of {', '.join(map(repr, get_args(Mode)))}, not {mode!r}"
        )
    sizes = _read_sizes(k, n_components, matrix.size)
    each_forced = _per_component(forced, len(sizes), "forced")
    each_excluded = _per_component(excluded, len(sizes), "excluded")
    problems = [
        read_problem(matrix, size, nonnegative, forced_in, left_out)
        for size, forced_in, left_out in zip(sizes, each_forced, each_excluded, strict=True)
    ]
    rule = "disjoint" if nonnegative and mode == "orthogonal" else mode
    if rule == "disjoint":
        problems = _reserve_forced(problems)
    if read_flag(joint, "joint") or mode == "shared":
        return _solve_together(problems, mode, rule, settings)

    found, obstacle = solve_in_turn(problems, rule, settings)
    if obstacle:
        error = NoFurtherComponentError(
            f"only {len(found)} of {len(problems)} components could be found: {obstacle}"
        )
        error.found = _assess(found, problems[: len(found)], mode, settings)
        raise error
    return _assess(found, problems, mode, settings)


def _solve_together(
    problems: Sequence[Problem], mode: Mode, rule: Mode, settings: Settings
) -> JointComponentsResult:
    # Imported here, so that importing the package loads neither SciPy nor numba.
    from pyomo_spca.analysis.joint import solve_jointly

    first, count = problems[0], len(problems)
    if rule in ("adjusted", "deflation"):
        raise ValueError(
            f'joint=True needs mode="orthogonal", "disjoint" or "shared", not {mode!r}'
        )
    if rule == "shared":
        _check_shared(problems)
    for position, problem in enumerate(problems):
        if not problem.support_size:
            raise ValueError(
                f"every feature is excluded from component {position} or forced elsewhere"
            )
    found, bound = solve_jointly(problems, rule, settings)
    variances, adjusted = score_variances(first.matrix, np.array([c.loadings for c in found]))
    # An adjusted variance is at most the plain one, unless that is negative.
    below_zero = count * max(
        -max(first.matrix.spectrum_bounds[0], first.matrix.variance_range[0]), 0
    )
    adjusted_bound = max(bound + below_zero, float(adjusted.sum()))
    seconds = settings.clock.elapsed
    return JointComponentsResult(
        tuple(found), mode, variances, adjusted, adjusted_bound, seconds, bound
    )


def _check_shared(problems: Sequence[Problem]) -> None:
    first = problems[0]
    if len({(p.k, p.forced.tobytes(), p.excluded.tobytes()) for p in problems}) > 1:
        raise ValueError(
            'mode="shared" has one support, so give one k, forced and excluded for all'
        )
    if first.support_size < len(problems):
        raise ValueError(
            f"{len(problems)} orthogonal components need as many features, but the shared support "
            f"has {first.support_size}. Raise k, or lower n_components."
        )
    if first.function.is_nonnegative:
        raise ValueError(
            'nonnegative loadings are orthogonal only if disjoint: use mode="disjoint"'
        )


def read_exclusions(excluded: Labels) -> tuple[Labels, list[Hashable]]:
    """Return the option in a form that can be read again, and what it excludes from all."""
    if isinstance(excluded, Mapping):
        return excluded, []
    return (listed := listed_labels(excluded, "excluded")), listed


def _read_sizes(k: Any, n_components: int | None, features: int) -> list[int]:
    is_several = isinstance(k, Iterable) and not isinstance(k, str) and getattr(k, "ndim", 1) > 0
    if isinstance(k, Mapping | set | frozenset):
        raise TypeError(f"k must be a number, or a list with one for each component, not {k!r}")
    sizes = [read_cardinality(size) for size in (k if is_several else [k])]
    if not sizes:
        raise ValueError("k is empty: give a number, or one for each component")
    count = len(sizes) if n_components is None else read_cardinality(n_components, "n_components")
    if is_several and count != len(sizes):
        raise ValueError(f"n_components is {count}, but k lists {len(sizes)} sizes")
    if count > features:
        raise ValueError(f"n_components={count} is more than n_features={features}")
    return sizes if is_several else sizes * count


def _per_component(labels: Any, count: int, name: str) -> list[Any]:
    if not isinstance(labels, Mapping):
        # An iterator can be read only once.
        is_collection = isinstance(labels, Iterable) and not isinstance(labels, str)
        return [list(labels) if is_collection else labels] * count
    for position in labels:
        if position not in range(count):
            raise ValueError(
                f"{name} has the key {position!r}, but its keys must be the positions of "
                f"components, from 0 to {count - 1}"
            )
    return [labels.get(position) for position in range(count)]


def _reserve_forced(problems: list[Problem]) -> list[Problem]:
    """Keep each forced feature out of the other components."""
    features, counts = np.unique(np.concatenate([p.forced for p in problems]), return_counts=True)
    if (counts > 1).any():
        label = problems[0].matrix.labels[features[counts.argmax()]]
        raise ValueError(
            f"feature {label!r} is forced into several components, which may share no feature. "
            f"Force it into one, as in forced={{0: [{label!r}]}}"
        )
    reserved = [
        replace(p, excluded=np.setdiff1d(np.union1d(p.excluded, features), p.forced))
        for p in problems
    ]
    if not reserved[0].support_size:
        raise ValueError("every feature is excluded from the first component or forced elsewhere")
    return reserved


def _assess(
    found: Sequence[SparsePCAResult], problems: Sequence[Problem], mode: Mode, settings: Settings
) -> SparseComponentsResult:
    """Add what the components explain together, and the most that any could."""
    matrix, clock = problems[0].matrix, settings.clock
    loadings = np.array([component.loadings for component in found])
    variances, adjusted = score_variances(matrix, loadings)
    bound = total_bound(
        matrix,
        np.flatnonzero(np.any([problem.allowed for problem in problems], axis=0)),
        _bounds_when_alone(problems, found[0].bound, settings),
        sum(problem.support_size for problem in problems),
        loadings,
        clock,
    )
    # The bound can only have been short by rounding.
    bound = max(bound, float(adjusted.sum()))
    return SparseComponentsResult(tuple(found), mode, variances, adjusted, bound, clock.elapsed)


def _bounds_when_alone(
    problems: Sequence[Problem], first_bound: float, settings: Settings
) -> list[float]:
    """Bound each component's variance. One unlike the first is given a brief search."""
    keys = [(p.k, p.forced.tobytes(), p.excluded.tobytes()) for p in problems]
    bounds = {keys[0]: first_bound}
    for key, problem in zip(keys, problems, strict=True):
        if key not in bounds:
            search = new_search(problem, settings)
            search.run(FIRST_ROUND)
            if not search.progress.finished:
                search.run_without_branching()
            bounds[key] = search.progress.bound
    return [bounds[key] for key in keys]
