"""The cut family "hull": rows θ <= V + c'z on the convex hull of a block's points (z, θ)."""

from __future__ import annotations

import math
from functools import cached_property
from typing import Any

import numpy as np

from pyomo_spca.core.common.arrays import Bools, Floats
from pyomo_spca.core.common.options import Settings
from pyomo_spca.core.common.tolerances import INPUT_INTEGRALITY
from pyomo_spca.core.host.completion import Host
from pyomo_spca.core.host.master import Cut
from pyomo_spca.core.host.presolve import implied_box
from pyomo_spca.core.hull.availability import AvailabilityRows
from pyomo_spca.core.hull.blocks import hull_row
from pyomo_spca.core.hull.generation import SOURCE, Box, ColumnGeneration, Relaxed
from pyomo_spca.core.methods.scheduler import WORK_PER_SECOND
from pyomo_spca.core.methods.steps import Steps
from pyomo_spca.core.outer.cuts import is_violated

#: Parts of a gap: to which columns are generated, and which the pricings may leave.
ACCURACY, SLACK = 0.2, 0.4
PRICING_WORK = WORK_PER_SECOND // 4
#: The first rows for a master are this accurate, as a fraction of the objective.
_FIRST_ACCURACY = 0.003
_ITERATIONS, _ATTEMPTS = 40, 4


class HullRows:
    """Generates and certifies columns for the methods that need them, and is a `Separator`."""

    def __init__(self, host: Host, settings: Settings) -> None:
        self.host, self._progress, self._settings = host, host.progress, settings
        #: Those proven so far, which hold for the whole model.
        self.rows: list[Cut] = []
        self.work = 0.0
        self._has_first_rows = False

    @cached_property
    def generation(self) -> ColumnGeneration:
        """Built when it is first needed."""
        return ColumnGeneration(self.host, self._settings)

    @cached_property
    def start(self) -> Floats:
        """The multipliers to start from. The root's replace them."""
        return self.generation.first_multipliers(self.box())

    def box(self) -> Box:
        """Return the bounds that every better point obeys."""
        return self._progress.lower.copy(), self._progress.upper.copy()

    @property
    def level(self) -> float:
        """The value to refute. With no incumbent, one below that of any feasible point."""
        return self._floor if self._progress.point is None else self._progress.level

    @cached_property
    def _floor(self) -> float:
        model = self.host.model
        lower, upper = implied_box(model, model.lower, model.upper, by_cost=True)
        worst = np.where(model.objective > 0, lower, np.where(model.objective < 0, upper, 0))
        return model.value(worst) - 0.01 * float(np.abs(model.objective) @ np.abs(worst)) - 1

    def allowance(self) -> float:
        """Return the gap that proves optimality, or about what it will be."""
        progress = self._progress
        return progress.tolerance.allowance(
            progress.bound if progress.point is None else progress.value
        )

    def initial_cuts(self) -> list[Cut]:
        """Return the rows so far, after one round at the root if there has been none."""
        self.finish(self.first_rows())
        return list(self.rows)

    def separate(self, point: Floats) -> list[Cut]:
        """Return rows for the values that a point gives the host's own integers."""
        cuts = [row for row in self.rows if is_violated(row, point)]
        if cuts or not self.host.is_other_integer.any():
            return cuts
        point, count = point[: len(self.host.model.lower)], len(self.rows)
        if not self.separate_by_availability(point) and self.host.is_heavy:
            box, is_fixed = self.box(), self.host.is_other_integer
            box[0][is_fixed] = box[1][is_fixed] = point[is_fixed].round()
            self.finish(self.settle(box, self.start, self.allowance(), None))
        return [row for row in self.rows[count:] if is_violated(row, point)]

    def separate_by_availability(self, point: Floats) -> bool:
        """Offer the best supports that a point's integers allow, and add rows that it breaks."""
        progress, count = self._progress, len(self.rows)
        limits = [separator.available(point) for separator in self._by_availability]
        if all(available.min() > 0.5 for available in limits):
            return False
        before = self.host.work + sum(separator.work for separator in self._by_availability)
        best = {
            id(s.block): s.best_support(u)
            for s, u in zip(self._by_availability, limits, strict=True)
        }
        if len(supports := [s for s in best.values() if s is not None]) == len(best):
            progress.offer(self.host.complete_at(supports, point).point, SOURCE)
        surplus = self.host.model.value(point) - progress.level
        for separator, available in zip(self._by_availability, limits, strict=True):
            column, sign = separator.block.columns.variance, separator.sign
            price = sign * self.host.model.objective[column]
            needed = sign * point[column] - surplus / price if price > 0 else -math.inf
            if surplus > 0 and (row := separator.separate(point, available, needed)):
                self.rows.append(row)
        self.work += (
            self.host.work
            + sum(s.work for s in self._by_availability)
            - before
            + self.generation.spent()
        )
        return len(self.rows) > count

    def generate_for(self, point: Floats) -> None:
        """Add to the pools the best supports that a point's integers allow."""
        for separator in self._by_availability:
            separator.best_support(separator.available(point))

    def first_rows(self) -> Steps[None]:
        """Prove one rough row for each block, near the root's best multipliers."""
        if not (self._has_first_rows or self.rows):
            self._has_first_rows = True
            accuracy = max(_FIRST_ACCURACY * abs(self._progress.bound), self.allowance())
            box = self.box()
            relaxed = yield from self.generation.converge(
                box, self.start, accuracy / 2, iterations=_ITERATIONS
            )
            self.round(relaxed)
            self.start = relaxed.multipliers
            yield from self.certify(box, self.start, accuracy, PRICING_WORK, math.inf, is_root=True)

    def certify(
        self,
        box: Box,
        multipliers: Floats,
        slack: float,
        work: float,
        give_up: float,
        is_root: bool = False,
    ) -> Steps[tuple[float, list[float]]]:
        """Certify, and keep each block's row if no branching has restricted its features."""
        generation, model = self.generation, self.host.model
        bound, values = yield from generation.certify(
            box, multipliers, slack, work, give_up, is_root
        )
        if is_root:
            self._progress.prove_of_better(bound, SOURCE)
        prices = generation.prices(box, multipliers)[1]
        for block, price, value in zip(generation.blocks, prices, values, strict=True):
            is_global = np.array_equal(block.box(*box), block.box(model.lower, model.upper))
            if (
                is_global
                and math.isfinite(value)
                and (row := hull_row(block.columns, price.sign, price.costs, value))
            ):
                self.rows.append(row)
        return bound, values

    def settle(
        self, box: Box, start: Floats, accuracy: float, cutoff: float | None
    ) -> Steps[tuple[Relaxed, float]]:
        """Generate columns within a box, and return a bound on it.

        With a `cutoff`, the bound is proven only if it can come down to that, and no further.
        """
        for _ in range(_ATTEMPTS):
            enough = -math.inf if cutoff is None else cutoff - 10 * accuracy
            relaxed = yield from self.generation.converge(
                box, start, ACCURACY * accuracy, enough, _ITERATIONS
            )
            self.round(relaxed)
            target = relaxed.estimate + SLACK * accuracy if cutoff is None else self.level
            if relaxed.estimate > target:
                return relaxed, math.inf
            slack = (
                0.9 * (target - relaxed.estimate) if math.isfinite(relaxed.estimate) else accuracy
            )
            bound, _ = yield from self.certify(
                box, relaxed.multipliers, slack, PRICING_WORK, target
            )
            if bound <= target:
                break
            start = relaxed.multipliers
        return relaxed, bound

    def round(self, relaxed: Relaxed) -> None:
        """Offer each block's heaviest support, if the host's own integers are whole."""
        host, master, mixture = self.host, self.generation.master, relaxed.mixture
        is_promising = mixture is not None and mixture.value > self._progress.value
        if (
            mixture
            and is_promising
            and not (is_fractional(mixture.point) & host.is_other_integer).any()
        ):
            supports = [master.support(column) for column in master.heaviest(mixture)]
            self._progress.offer(host.complete_at(supports, mixture.point).point, SOURCE)

    def finish(self, steps: Steps[Any]) -> None:
        """Run some steps to their end, or to that of the solve."""
        for work in steps:
            self.work += work
            if self._progress.finished:
                return

    @cached_property
    def _by_availability(self) -> list[AvailabilityRows]:
        links, blocks = self.generation.master.links, self.generation.blocks
        return [AvailabilityRows(links, block, sign) for block in blocks for sign in block.pools]


def is_fractional(point: Floats) -> Bools:
    """Say which entries are not whole."""
    is_apart: Bools = np.abs(point - point.round()) > INPUT_INTEGRALITY
    return is_apart
