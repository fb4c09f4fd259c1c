"""Solve for all components at once: the greatest sum of their variances."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from pyomo_spca.analysis.in_turn import on_original, solve_in_turn
from pyomo_spca.core.common.arrays import Floats
from pyomo_spca.core.common.clock import Clock
from pyomo_spca.core.common.log import logged
from pyomo_spca.core.common.options import Settings
from pyomo_spca.core.common.tolerances import LEAST_LOADING_GAP
from pyomo_spca.core.engine import Engine
from pyomo_spca.core.host.completion import Host
from pyomo_spca.core.host.highs import own_thread_pool
from pyomo_spca.core.host.progress import ModelProgress
from pyomo_spca.core.joint.model import components_model
from pyomo_spca.core.loadings.host import new_host
from pyomo_spca.core.matrix import Matrix
from pyomo_spca.core.outer.choice import DEFAULT_CUTS
from pyomo_spca.core.plain.problem import Problem
from pyomo_spca.core.support.base import Component
from pyomo_spca.result import Checkpoint, Mode, SparsePCAResult
from pyomo_spca.solvers.backends.choice import master_factory

#: The components in turn get one of so many parts of the time.
_PARTS = 3


@own_thread_pool()
def solve_jointly(
    problems: Sequence[Problem], mode: Mode, settings: Settings
) -> tuple[list[SparsePCAResult], float]:
    """Return the components, and a bound on the sum of any components' variances."""
    model, scale = components_model(problems, mode), max(problem.scale for problem in problems)
    progress = ModelProgress(model, settings.tolerance(LEAST_LOADING_GAP * scale), settings.clock)
    host = new_host(progress, master_factory("highs", {}, settings.threads, settings.clock))
    with logged(progress, f"{len(problems)} {mode} components together", settings):
        _offer_first(host, problems, mode, settings)
        Engine(host, settings, DEFAULT_CUTS).run()
    if progress.point is None:
        claim = "there are none" if progress.is_settled else "none were found in the time given"
        raise ValueError(
            f"{len(problems)} {mode} components are needed on the features allowed, and {claim}. "
            "Raise k, or lower n_components."
        )
    found = [_result(host, index, problem, mode) for index, problem in enumerate(problems)]
    # Components with the same options come in order of their variance.
    places: dict[tuple[int, bytes, bytes], list[int]] = {}
    for index, problem in enumerate(problems):
        places.setdefault(
            (problem.k, problem.forced.tobytes(), problem.excluded.tobytes()), []
        ).append(index)
    for alike in places.values():
        ranked = sorted((found[index] for index in alike), key=lambda result: -result.variance)
        for index, result in zip(alike, ranked, strict=True):
            found[index] = result
    return found, progress.bound


def _offer_first(host: Host, problems: Sequence[Problem], mode: Mode, settings: Settings) -> None:
    """Offer the components in turn, or with one support, those of the first component's."""
    model, first = host.model, problems[0]
    brief = replace(settings, clock=settings.clock.share(_PARTS), write=None)
    if mode == "shared":
        lower, upper = (ends[model.blocks[0].selected] for ends in (model.lower, model.upper))
        order = np.lexsort((-first.matrix.diagonal, -lower - upper))
        supports = [support := np.sort(order[: first.support_size])] * len(problems)
        loadings = np.zeros((len(problems), first.matrix.size))
        vectors = np.linalg.eigh(first.matrix.submatrix(support))[1]
        loadings[:, support] = vectors.T[::-1][: len(problems)]
    else:
        found, obstacle = solve_in_turn(problems, mode, brief)
        if obstacle:
            return
        loadings = np.array([result.loadings for result in found])
        supports = [
            np.union1d(x.nonzero()[0], p.forced) for x, p in zip(loadings, problems, strict=True)
        ]
    point = np.zeros(len(model.lower))
    for block, support, x in zip(model.blocks, supports, loadings, strict=True):
        point[block.selected[support]], point[block.loading] = 1, x[: len(block.loading)]
        point[block.variance] = _variance(block.matrix, x) / block.unit
    host.progress.offer(point, "components in turn")


def _result(host: Host, index: int, problem: Problem, mode: Mode) -> SparsePCAResult:
    """Return one component. Its bound holds while the others stay as they are."""
    progress, block, matrix = host.progress, host.model.blocks[index], problem.matrix
    assert progress.point is not None
    support = block.support(progress.point)
    if len(block.loading):
        component = Component(support, progress.point[block.loading[support]], 0.0)
    else:
        component = problem.function.extreme(support, Clock(np.inf))
    loadings = component.loadings(matrix.labels)
    variance, end = (
        _variance(matrix, loadings),
        (progress.clock.elapsed, progress.value, progress.bound),
    )
    result = SparsePCAResult(
        support=[matrix.labels[i] for i in support],
        loadings=loadings,
        variance=variance,
        bound=variance + (progress.bound - progress.value),
        status=progress.status,
        k=problem.k,
        features=matrix.labels,
        total_variance=float(matrix.diagonal.sum()),
        nodes=progress.nodes.total(),
        seconds=end[0],
        centring=matrix.centring,
        history=tuple(Checkpoint(*at) for at in (*progress.history, end) if at[1] > -np.inf),
    )
    return result if mode == "shared" else on_original(result, problem)


def _variance(matrix: Matrix, loadings: Floats) -> float:
    support = np.flatnonzero(loadings)
    return float(loadings[support] @ matrix.submatrix(support) @ loadings[support])
