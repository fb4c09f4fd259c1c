"""Blocks that must all select the same features, searched as one."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from pyomo_spca.core.common.options import Settings
from pyomo_spca.core.host.certified import CertifiedProgram
from pyomo_spca.core.host.completion import Host
from pyomo_spca.core.host.structure import equal_selections, row_owners
from pyomo_spca.core.hull.pool import Pool
from pyomo_spca.core.methods.scheduler import LONGEST_ROUND, Method
from pyomo_spca.core.pricing.search import Pricing
from pyomo_spca.core.pricing.subproblem import Subproblem, own_model
from pyomo_spca.core.support.mean_eigenvalue import MeanEigenvalue

_MAX_ENTRIES = 2**25


class OneSupport(Method):
    """Bounds what the objective pays for their variances, and offers the best support."""

    def __init__(self, host: Host, settings: Settings) -> None:
        self._host, self._settings, model = host, settings, host.model
        self._prices = np.array(
            [model.objective[block.variance] / block.unit for block in model.blocks]
        )

    @staticmethod
    def applies(host: Host) -> bool:
        """Say whether the rows make the supports equal, and the objective rewards the variances."""
        model = host.model
        prices = model.objective[[block.variance for block in model.blocks]]
        fits = sum(block.matrix.size**2 for block in model.blocks) <= _MAX_ENTRIES
        return bool(
            fits and (prices >= 0).all() and (prices > 0).sum() > 1 and equal_selections(model)
        )

    def share(self, elapsed: float) -> float:
        if "_pricing" in vars(self) and self._pricing.progress.finished:
            return 0.0
        return (
            20.0
            if self._host.progress.proved_by == "one support" or elapsed < LONGEST_ROUND
            else 1.0
        )

    def run(self, work: float) -> float:
        host, own = self._host, self._pricing.progress
        before, spent = own.value, self._pricing.run(work)
        if own.value > before:
            self._offer(own.point)
        bound = self._rest + self._prices.sum() * self._function.mean(own.bound)
        host.progress.prove_of_better(bound if own.bound > -math.inf else -math.inf, "one support")
        return spent

    def _offer(self, support: Any) -> None:
        supports = [support[support >= 0]] * len(self._prices)
        self._host.progress.offer(self._host.complete(supports, seconds=1.0).point, "one support")

    @cached_property
    def _rest(self) -> float:
        """A bound on the rest of the objective."""
        model, progress = self._host.model, self._host.progress
        objective = model.objective.copy()
        objective[[block.variance for block in model.blocks]] = 0
        if not objective.any():
            return model.offset
        program = CertifiedProgram(
            replace(model, objective=objective), progress.tolerance, progress.clock
        )
        return program.solve(progress.lower, progress.upper, exact=False).bound

    @cached_property
    def _pricing(self) -> Pricing:
        model, progress = self._host.model, self._host.progress
        first, k = model.blocks[0], min(block.k for block in model.blocks)
        matrices = np.array([block.matrix.rows(slice(None)) for block in model.blocks])
        rows, costs = model.with_only(row_owners(model) == 0), np.zeros(len(first.selected))
        box = model.lower[first.selected], model.upper[first.selected]
        guide = np.arange(k)
        # The second function is tight near the best support that the first one leads to.
        for _ in range(2):
            self._function = function = MeanEigenvalue(
                matrices, self._prices / self._prices.sum(), k, guide
            )
            own = own_model(
                function, k, rows.rows[:, first.selected], rows.row_lower, rows.row_upper
            )
            pool = Pool(Subproblem(function, own, self._settings))
            pool.search(costs, box, is_thorough=True)
            guide = pool.supports[pool.values.argmax()].clip(min=0) if len(pool.values) else guide
        value = pool.values.max(initial=0.0)
        total, mean = self._prices.sum(), function.mean(value)
        allowance = 0.9 * progress.tolerance.allowance(self._rest + total * mean) / total
        pricing = Pricing(pool.problem, costs, box, function.value(mean + allowance) - value)
        pricing.progress.nodes = progress.nodes
        pricing.offer(pool.supports, pool.values)
        if pricing.progress.point is not None:
            self._offer(pricing.progress.point)
        return pricing
