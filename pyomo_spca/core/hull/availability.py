"""Hull rows for a host whose own variables decide which features a block may use.

Given the host's variables, the rows leave each selection an upper bound u_i. The row θ <= V + c'z
that is lowest there has the least V + c'u over c >= 0. That is a small LP over the known supports,
which does not hold the host, and so is far quicker than column generation.
"""

from __future__ import annotations

import math
from functools import cached_property

import numpy as np
import scipy.sparse as sp

from pyomo_spca.core.common.arrays import Bools, Floats, Ints
from pyomo_spca.core.common.tolerances import INPUT_INTEGRALITY
from pyomo_spca.core.host.highs import Program
from pyomo_spca.core.host.master import Cut
from pyomo_spca.core.host.model import LinearModel
from pyomo_spca.core.hull.blocks import PricedBlock, hull_row
from pyomo_spca.core.methods.scheduler import WORK_PER_SECOND
from pyomo_spca.core.outer.cuts import is_violated
from pyomo_spca.core.pricing.search import Pricing

#: The LP aims this far inside the box, so that of all lowest rows it takes a strong one.
_INSIDE = 0.004
_DEAREST = 2.0
_MAX_ROUNDS, _ROWS_PER_ROUND, _MAX_LP_ROWS = 25, 12, 500
#: At the least costs many supports tie, and the proof is dear. Those of the features that are not
#: available are raised in these steps until it is cheap: a factor, and a part of the range of f.
_INFLATIONS = ((1.15, 0.0), (1.6, 0.001), (3.0, 0.003), (1.0, 1.0))
_PROOF_WORK, _LAST_PROOF_WORK, _WORK_PER_ROUND = WORK_PER_SECOND // 25, WORK_PER_SECOND, 1_000_000
#: The least and the most gap that a proof leaves, as fractions of θ.
_SLACKS = 2e-5, 0.02


class AvailabilityRows:
    """Separates one side of one block."""

    def __init__(self, links: LinearModel, block: PricedBlock, sign: int) -> None:
        self.block, self.sign, self._pool, self._links = block, sign, block.pools[sign], links
        self._program: Program | None = None
        self._listed: set[int] = set()
        self._box = block.box(links.lower, links.upper)
        self.work = 0.0

    def available(self, point: Floats) -> Floats:
        """Return the most that each selection can be, with the host's variables as at a point."""
        model, (row, column, weight, limit) = self._links, self._links.one_sided
        others = np.where(model.is_selection[column], np.minimum(weight, 0), weight * point[column])
        left, most = limit - np.bincount(row, others, len(limit)), model.upper.copy()
        limits = (weight > 0) & model.is_selection[column]
        np.minimum.at(most, column[limits], left[row[limits]] / weight[limits])
        return np.clip(most[self.block.columns.selected], *self._box)

    def best_support(self, available: Floats) -> Ints | None:
        """Return the best support found among the features that are wholly available."""
        pool, box = self._pool, (self._box[0], np.floor(available + INPUT_INTEGRALITY))
        if not box[1].any() or (box[0] > box[1]).any():
            return None
        pool.search(np.zeros(len(available)), box, is_thorough=True)
        profits = pool.profits(np.zeros(len(available)), box)
        support = (
            pool.supports[profits.argmax()] if profits.max(initial=-np.inf) > -np.inf else None
        )
        return None if support is None else support[support >= 0]

    def separate(self, point: Floats, available: Floats, needed: float) -> Cut | None:
        """Return a row that the point violates, if any. It need not take θ below `needed`."""
        columns, pool = self.block.columns, self._pool
        claimed = self.sign * point[columns.variance] * columns.unit
        costs, value = self._lowest_row(available, claimed)
        if (reached := value + costs @ available) >= claimed:
            return None
        slack = np.clip(
            0.9 * (needed * columns.unit - reached), *np.multiply(_SLACKS, abs(claimed))
        )
        reach = pool.problem.ceiling + pool.problem.k * columns.matrix.magnitude
        for factor, least in _INFLATIONS:
            raised = np.where(
                available > INPUT_INTEGRALITY,
                costs,
                np.minimum(factor * costs + least * reach, reach),
            )
            pricing = Pricing(pool.problem, raised, self._box, float(slack))
            pool.seed(pricing)
            self.work += (
                pricing.run(_PROOF_WORK if least < 1 else _LAST_PROOF_WORK) + _WORK_PER_ROUND
            )
            pool.take(pricing)
            if pricing.progress.is_settled:
                break
        row = hull_row(columns, self.sign, raised, pricing.progress.bound)
        return row if row and is_violated(row, point) else None

    def _lowest_row(self, available: Floats, give_up: float) -> tuple[Floats, float]:
        """Return c and V, as local search sees them."""
        pool, size, scale = self._pool, len(available), abs(self._pool.problem.ceiling) or 1.0
        if self._program is None or len(self._listed) > _MAX_LP_ROWS:
            zeros = np.zeros(size + 1)
            empty = LinearModel(
                sp.csr_array((0, size + 1)),
                zeros[:0],
                zeros[:0],
                zeros,
                zeros,
                zeros > 0,
                zeros,
                0.0,
            )
            self._program, self._listed = Program(empty, pool.problem.settings.clock), set()
        aim = np.append(available * (1 - 2 * _INSIDE) + _INSIDE, 1.0)
        self._program.set_objective(-aim)
        # A feature that the host cannot take away gets no cost.
        most = np.append(np.where(self._is_linked, _DEAREST, 0.0), np.inf)
        least, costs, value = np.append(np.zeros(size), -_DEAREST), np.zeros(size), math.inf
        for _ in range(_MAX_ROUNDS):
            found = self._program.solve(least, most).point
            if found is None:
                break
            costs, limit = scale * found[:-1], scale * found[-1]
            if limit + costs @ available >= give_up:
                return costs, math.inf
            pool.search(costs, self._box, is_thorough=False)
            profits = pool.profits(costs, self._box)
            value, order = (
                float(profits.max(initial=-np.inf)),
                np.argsort(-profits)[:_ROWS_PER_ROUND],
            )
            self.work += _WORK_PER_ROUND
            order = order[profits[order] > limit + _SLACKS[0] * scale / 2]
            if not len(order):
                break
            self._listed.update(order.tolist())
            entries = np.column_stack([pool.supports[order], np.full(len(order), size)])
            counts = np.append(0, (entries >= 0).sum(axis=1).cumsum())
            rows = sp.csr_array(
                (np.ones(counts[-1]), entries[entries >= 0], counts), (len(order), size + 1)
            )
            self._program.add_rows(rows, pool.values[order] / scale, np.full(len(order), np.inf))
        return costs, value

    @cached_property
    def _is_linked(self) -> Bools:
        used = np.bincount(self._links.rows.indices, minlength=len(self._links.lower))
        return used[self.block.columns.selected] > 0
