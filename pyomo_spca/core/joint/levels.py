"""Refute ever lower levels, down to the incumbent's."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from pyomo_spca.core.common.progress import Progress
from pyomo_spca.core.joint.blocks import SOURCE
from pyomo_spca.core.methods.scheduler import FIRST_ROUND
from pyomo_spca.core.methods.steps import Steps

#: Each level should cost a few times the last, and a step may change within these factors.
_COST_GROWTH, _STEP_CHANGES, _FIRST_STEP = 2.5, (0.3, 1.6), 0.15
#: The last step is taken from within so many gap tolerances, or once the cost has levelled off.
_NEAR, _LEVELLED = 1.0, 1.5


def descend_levels(
    progress: Progress[Any], refute: Callable[[float], Steps[float]], top: float
) -> Steps[None]:
    """`refute` returns a bound: the level, or more if it has failed. Levels start below `top`.

    Unlike a `Ladder`, it has no proof beside it, and so takes no last step that it may not finish.
    """
    last_cost, step, has_levelled = math.inf, _FIRST_STEP * (top - progress.level), False
    while not progress.is_settled:
        gap = (top := min(top, progress.bound)) - progress.level
        is_last = (
            not gap > _NEAR * (progress.level - progress.value) or has_levelled and step >= gap
        )
        step = gap if is_last else min(step, gap / 2)
        level = progress.level if is_last else top - step
        bound, cost = yield from _counted(refute(level))
        progress.prove_of_better(bound, SOURCE)
        if bound > max(level, progress.level) or is_last:
            return
        growth = math.log(max(cost / max(last_cost, FIRST_ROUND), 1.01))
        step *= float(np.clip(math.log(_COST_GROWTH) / growth, *_STEP_CHANGES))
        last_cost, has_levelled = cost, cost > FIRST_ROUND and growth < math.log(_LEVELLED)


def _counted(steps: Steps[float]) -> Steps[tuple[float, float]]:
    """Take some steps, and return their result with their work."""
    total = 1.0
    while True:
        try:
            work = next(steps)
        except StopIteration as stop:
            return stop.value, total
        total += work
        yield work
