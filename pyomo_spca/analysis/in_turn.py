"""Solve for components one after the other, and share the time limit between them by need."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from pyomo_spca.analysis.deflation import Deflation
from pyomo_spca.analysis.solving import finish, new_search, result_of
from pyomo_spca.core.common.options import Settings
from pyomo_spca.core.plain.problem import Problem
from pyomo_spca.core.support.orthogonal import Exhausted, Orthogonal
from pyomo_spca.result import Mode, SparsePCAResult

if TYPE_CHECKING:
    from pyomo_spca.core.plain.search import PlainSearch

#: A loading this small is what rounding leaves of a zero.
_ZERO_LOADING = 1e-14
#: A quick pass over all components takes at most this part of the time limit.
_QUICK_PASS = 0.25
#: The time kept for a component that was easy in that pass, beside 1 for a hard one.
_EASY = 0.1


def solve_in_turn(
    problems: Sequence[Problem], mode: Mode, settings: Settings
) -> tuple[list[SparsePCAResult], str]:
    """Return the components found, and what prevents the next if they are not all.

    `problems` are those that the components would have alone.
    """
    count = len(problems)
    searches: dict[bytes, PlainSearch] = {}
    found, obstacle = _pass(problems, mode, settings, [count / _QUICK_PASS] * count, searches)
    needs = [_EASY if result.status == "optimal" else 1.0 for result in found]
    needs += [1.0] * (count - len(found))
    if max(needs) == _EASY or settings.clock.expired:
        return found, obstacle
    parts = [sum(needs[j:]) / needs[j] for j in range(count)]
    return _pass(problems, mode, settings, parts, searches)


def _pass(
    problems: Sequence[Problem],
    mode: Mode,
    settings: Settings,
    parts: Sequence[float],
    searches: dict[bytes, PlainSearch],
) -> tuple[list[SparsePCAResult], str]:
    """Give each component one of so many parts of the time left.

    `searches` keeps each search, which goes on where it was if the earlier loadings are the same.
    """
    deflation, found = Deflation(problems[0].matrix, mode), list[SparsePCAResult]()
    for alone, part in zip(problems, parts, strict=True):
        if (search := searches.get(key := deflation.loadings.tobytes())) is None:
            problem = deflation.constrain(alone)
            if not problem.support_size:
                return found, "no feature is left for the next. Lower k or n_components."
            search = searches[key] = new_search(problem, settings)
            if isinstance(problem.function, Orthogonal | Exhausted):
                search.heuristic.offer(deflation.fresh_support(problem))
            # The scan of wide data is lost if it is cut short, and the later components need it.
            search.run(0.0)
        search.progress.clock.renew(part)
        finish(search, settings, f"component {len(found) + 1} of {len(problems)}")
        if search.progress.point is None:
            claim = (
                "there are none"
                if search.progress.is_settled
                else "none was found in the time given"
            )
            return found, (
                f"the next needs loadings on at most {alone.k} features that are orthogonal to "
                f"the earlier ones, and {claim}. Raise its k, or lower n_components."
            )
        found.append(on_original(result_of(search), alone))
        deflation.add(found[-1].loadings)
    return found, ""


def on_original(result: SparsePCAResult, alone: Problem) -> SparsePCAResult:
    """Refer a component to the matrix before deflation, without the features it leaves unused."""
    loadings = np.where(np.abs(result.loadings) > _ZERO_LOADING, result.loadings, 0.0)
    support = np.union1d(np.flatnonzero(loadings), alone.forced)
    return replace(
        result,
        support=[result.features[i] for i in support],
        loadings=loadings,
        total_variance=float(alone.matrix.diagonal.sum()),
        centring=alone.matrix.centring,
    )
