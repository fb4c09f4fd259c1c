"""Stabilised column generation, and the bounds that its multipliers prove.

Multipliers y on the linking rows leave each block a price ω on its variance and a cost c on each
feature. If V >= the most ω f(S) - c(S), then ω θ <= V + c'z is a valid row, and the Lagrangian of
the host plus each block's V bounds the model. Local search estimates V while the multipliers
settle. The tree then proves it once.

The restricted master's multipliers jump between extremes, as its LP is degenerate. So they are held
in a trust region around the best so far, and supports are priced between the two.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np

from pyomo_spca.core.common.arrays import Floats, Ints
from pyomo_spca.core.common.options import Settings
from pyomo_spca.core.common.tolerances import WIDEST_SPREAD
from pyomo_spca.core.host.completion import Host
from pyomo_spca.core.host.duality import lagrangian_bound, reduced_costs, usable
from pyomo_spca.core.host.highs import Program
from pyomo_spca.core.host.scaling import TYPICAL_SIZE
from pyomo_spca.core.hull.blocks import decompose
from pyomo_spca.core.hull.master import Mixture, RestrictedMaster
from pyomo_spca.core.methods.scheduler import WORK_PER_SECOND
from pyomo_spca.core.methods.steps import Steps
from pyomo_spca.core.pricing.search import Pricing

SOURCE = "hull"
Box: TypeAlias = tuple[Floats, Floats]

#: How far supports are priced from the restricted master's multipliers, towards the best.
_SMOOTHING = 0.6
_COLUMNS_PER_BLOCK = 6
_LEAST_PRICE = 1e-6
#: The trust region's first radius, as a fraction of a block's value for each feature.
_FIRST_RADIUS, _GROWTH, _SHRINKAGE = 0.1, 1.5, 0.9
_WORK_PER_ITERATION = 500_000
_PRICING_TURN = WORK_PER_SECOND // 20


class Prices(NamedTuple):
    """One block's term in a Lagrangian: weight * (the most f - costs'z), plus `excess`."""

    sign: int
    weight: float
    costs: Floats
    excess: float
    #: The first block that has the same term.
    leader: int


@dataclass
class Relaxed:
    """Where column generation ended within a box."""

    multipliers: Floats
    #: The Lagrangian there, as local search sees it. The true one is no less.
    estimate: float
    mixture: Mixture | None


class ColumnGeneration:
    """Finds multipliers within any box of a model, and certifies them."""

    def __init__(self, host: Host, settings: Settings) -> None:
        self.host, self._settings = host, settings
        self.blocks, links = decompose(host, settings)
        self.master = RestrictedMaster(links, self.blocks, settings.clock)
        self._pools = list(
            {id(p): p for block in self.blocks for p in block.pools.values()}.values()
        )
        self._own_work, self._reported = 0.0, 0.0
        for pool in self._pools:
            known = pool.problem.function.known_bounds
            pool.problem.ceiling = min(
                [pool.problem.ceiling, *(known[k] for k in list(known) if k >= pool.problem.k)]
            )
        #: About what one feature is worth in the objective.
        self.scale = 1.0

    def spent(self) -> float:
        """Return the work done since the last call."""
        total = self._own_work + self.master.program.work + sum(pool.work for pool in self._pools)
        spent, self._reported = total - self._reported, total
        return spent

    def first_multipliers(self, box: Box) -> Floats:
        """Return those of the LP relaxation, in which the variances are only bounded."""
        priced, count = self.master.priced, len(self.blocks)
        found = Program(self.master.links, self._settings.clock).solve(*box)
        y = np.append(
            np.zeros(len(priced.row_lower) - count) if found.duals is None else found.duals,
            np.zeros(count),
        )
        y[-count:] = reduced_costs(priced, priced.objective, y)[
            [b.columns.variance for b in self.blocks]
        ]
        worth = [
            abs(w) * b.columns.extent / b.columns.k**2
            for w, b in zip(y[-count:], self.blocks, strict=True)
        ]
        self.scale = (
            max(*worth, np.abs(priced.objective[priced.is_selection]).max() / 10) or TYPICAL_SIZE
        )
        return usable(priced, y)

    def converge(
        self,
        box: Box,
        start: Floats,
        accuracy: float,
        cutoff: float = -math.inf,
        iterations: int = 10**6,
    ) -> Steps[Relaxed]:
        """Generate columns until the Lagrangian is within `accuracy` of the restricted master.

        It also ends once the Lagrangian is at most `cutoff`.
        """
        centre, radius, mixture = start, _FIRST_RADIUS * self.scale, None
        self._search(box, centre, is_thorough=False)
        smoothing, is_checked = _SMOOTHING, False
        for _ in range(iterations):
            best = self._estimate(box, centre, add=mixture is None)
            found = self.master.solve(*box, centre, radius)
            self._own_work += _WORK_PER_ITERATION
            yield self.spent()
            if not isinstance(found, Mixture):
                return Relaxed(centre, best, None)
            mixture = found
            is_close = best - mixture.value <= accuracy
            if best <= cutoff or (is_close and not mixture.is_elastic):
                if is_checked:
                    break
                self._search(box, centre, is_thorough=True)
                is_checked = True
                self._estimate(box, centre, add=True)
                continue
            is_checked = False
            trial = smoothing * centre + (1 - smoothing) * mixture.multipliers
            self._search(box, trial, is_thorough=False)
            added = self._add_improving(box, mixture)
            if self._estimate(box, trial, add=True) < self._estimate(box, centre):
                centre = trial
                radius *= _GROWTH if mixture.is_elastic else 1.0
            else:
                radius *= _SHRINKAGE
            if is_close:
                radius *= 4
            if radius > WIDEST_SPREAD * self.scale:
                break
            smoothing = _SMOOTHING if added else 0.0
        return Relaxed(centre, self._estimate(box, centre), mixture)

    def certify(
        self,
        box: Box,
        multipliers: Floats,
        slack: float,
        work: float,
        give_up: float,
        is_root: bool,
    ) -> Steps[tuple[float, list[float]]]:
        """Return a valid bound within a box, and each block's proven V in the units of Σ.

        The pricings may leave `slack` between them, and take `work` each. They stop once the
        supports that they find raise the Lagrangian above `give_up`. At the root, the bound is
        the model's, and is recorded as it falls.
        """
        host_part, prices = self.prices(box, multipliers)
        pricings: list[Pricing] = []
        for block, price in zip(self.blocks, prices, strict=True):
            if price.leader < len(pricings):
                pricings.append(pricings[price.leader])
                continue
            pool, own = block.pools[price.sign], block.box(*box)
            pricings.append(
                Pricing(pool.problem, price.costs, own, slack / len(prices) / price.weight)
            )
            pool.seed(pricings[-1])

        def total(ends: Iterable[float]) -> float:
            return host_part + sum(
                p.weight * end + p.excess for p, end in zip(prices, ends, strict=True)
            )

        def proven() -> float:
            bounds = [pricing.progress.bound for pricing in pricings]
            return -math.inf if -math.inf in bounds else total(bounds)

        waiting, done = list({id(pricing): pricing for pricing in pricings}.values()), 0.0
        with ThreadPoolExecutor(self._settings.threads) as threads:
            each = threads.map if self._settings.threads > 1 else map
            while waiting and done < work and total(p.progress.value for p in pricings) <= give_up:
                spent = sum(each(lambda pricing: pricing.run(_PRICING_TURN), waiting))
                if is_root:
                    self.host.progress.prove_of_better(proven(), SOURCE)
                yield spent + 2 * _WORK_PER_ITERATION * len(waiting)
                waiting, done = (
                    [p for p in waiting if not p.progress.finished],
                    done + _PRICING_TURN,
                )
        for block, price, pricing in zip(self.blocks, prices, pricings, strict=True):
            block.pools[price.sign].take(pricing)
            self.host.progress.nodes["search"] += pricing.progress.nodes.pop("search", 0)
        return proven(), [pricing.progress.bound for pricing in pricings]

    def prices(self, box: Box, multipliers: Floats) -> tuple[float, list[Prices]]:
        """Return the host's part of the Lagrangian, and what each block's is."""
        priced, count = self.master.priced, len(self.blocks)
        y = usable(priced, multipliers)
        lower, upper = (np.where(priced.is_selection, 0.0, ends) for ends in box)
        host_part = lagrangian_bound(priced, lower, upper, y, np.zeros(len(lower)))
        costs, twins = -reduced_costs(priced, priced.objective, y), defaultdict(list)
        for index, block in enumerate(self.blocks):
            ends = (ends[block.columns.columns].tobytes() for ends in box)
            twins[(block.orbit, *ends)].append(index)
        prices: dict[int, Prices] = {}
        for members in twins.values():
            # Swapping blocks turns multipliers into others that are as good, and so is their mean.
            block, price = self.blocks[members[0]], float(y[-count:][members].mean())
            mean = np.mean([costs[self.blocks[i].columns.selected] for i in members], axis=0)
            sign, columns = (
                next(iter(block.pools)) if not price else 1 if price > 0 else -1,
                block.columns,
            )
            # A variance without a price gets a tiny one, at the cost of what that could be worth.
            weight = max(abs(price), _LEAST_PRICE * self.scale / (columns.extent or 1.0))
            excess = (weight - abs(price)) * columns.extent
            term = Prices(
                sign, weight / columns.unit, mean * columns.unit / weight, excess, members[0]
            )
            prices |= dict.fromkeys(members, term)
        return host_part, [prices[index] for index in range(count)]

    def _search(self, box: Box, multipliers: Floats, is_thorough: bool) -> None:
        for index, (block, price) in enumerate(
            zip(self.blocks, self.prices(box, multipliers)[1], strict=True)
        ):
            if price.leader == index:
                block.pools[price.sign].search(price.costs, block.box(*box), is_thorough)

    def _estimate(self, box: Box, multipliers: Floats, add: bool = False) -> float:
        """Return the Lagrangian over the known supports. With `add`, the best become columns."""
        total, prices = self.prices(box, multipliers)
        for index, (block, price) in enumerate(zip(self.blocks, prices, strict=True)):
            profits = block.pools[price.sign].profits(price.costs, block.box(*box))
            total += price.weight * profits.max(initial=-np.inf) + price.excess
            if add:
                self.master.add(index, price.sign, _best(profits, -np.inf))
        return total

    def _add_improving(self, box: Box, mixture: Mixture) -> int:
        """Add the known supports that would raise the restricted master most."""
        priced, added = self.master.priced, 0
        costs = -reduced_costs(priced, priced.objective, mixture.multipliers)
        for index, block in enumerate(self.blocks):
            columns, price = block.columns, mixture.multipliers[index - len(self.blocks)]
            for sign, pool in block.pools.items():
                if sign * price >= 0:
                    weight = max(abs(price), _LEAST_PRICE) / columns.unit
                    profits = weight * pool.profits(
                        costs[columns.selected] / weight, block.box(*box)
                    )
                    added += self.master.add(index, sign, _best(profits, mixture.thresholds[index]))
        return added


def _best(profits: Floats, threshold: float) -> Ints:
    best = np.argsort(-profits)[:_COLUMNS_PER_BLOCK]
    return best[profits[best] > threshold]
