"""The restricted master: the host's LP, with each block a mixture of its known supports.

A column stands for a support S at one end of its range of variances. It takes the place of the
selections in every linking row. Each block has two more rows: its weights sum to 1, and its
variance is their mean. Multipliers are vectors over the linking rows, then those variance rows.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from pyomo_spca.core.common.arrays import Floats, Ints
from pyomo_spca.core.common.clock import Clock
from pyomo_spca.core.common.tolerances import INPUT_INTEGRALITY
from pyomo_spca.core.host.highs import Program, Solution
from pyomo_spca.core.host.model import LinearModel
from pyomo_spca.core.host.scaling import TYPICAL_SIZE
from pyomo_spca.core.hull.blocks import PricedBlock


class Mixture(NamedTuple):
    """A solution of the restricted master."""

    #: In the model's columns.
    point: Floats
    value: float
    multipliers: Floats
    #: The multiplier of each block's sum of weights: the profit that a new column must beat.
    thresholds: Floats
    weights: Floats
    #: Whether it breaks a row, because the multipliers are held in their trust region.
    is_elastic: bool


class RestrictedMaster:
    """Grows by columns, and is solved within changing boxes."""

    def __init__(self, links: LinearModel, blocks: Sequence[PricedBlock], clock: Clock) -> None:
        self.links, self.blocks, count = links, blocks, len(blocks)
        self._by_column, height = links.rows.tocsc(), links.rows.shape[0]
        variances = [block.columns.variance for block in blocks]
        own = sp.csr_array(
            (np.ones(count), variances, np.arange(count + 1)), (count, len(links.lower))
        )
        sides = np.array([[sign in block.pools for block in blocks] for sign in (-1, 1)])
        #: The rows that multipliers are on.
        self.priced = replace(
            links,
            rows=sp.vstack([links.rows, own], format="csr"),
            row_lower=np.append(links.row_lower, np.where(sides[0], 0, -np.inf)),
            row_upper=np.append(links.row_upper, np.where(sides[1], 0, np.inf)),
        )
        # Rows that hold a block may be broken at a price, which bounds their multipliers.
        leverage = np.zeros(height + count)
        sizes = np.abs(self.priced.rows.data) * links.is_selection[self.priced.rows.indices]
        np.maximum.at(leverage, self.priced.row_of_entry, sizes)
        leverage[height:] = TYPICAL_SIZE
        self._elastic = np.flatnonzero(leverage)
        self._leverage = leverage[self._elastic]
        rows = sp.vstack(
            [self.priced.rows @ sp.diags_array(1.0 * ~links.is_selection), own * 0], format="csr"
        )
        rows.eliminate_zeros()
        limits = (
            np.append(self.priced.row_lower, np.ones(count)),
            np.append(self.priced.row_upper, np.ones(count)),
        )
        self.base = replace(links, rows=rows, row_lower=limits[0], row_upper=limits[1], blocks=())
        self.base = replace(self.base, objective=links.objective * ~links.is_selection)
        self.program = Program(self.base, clock)
        slack = sp.eye_array(rows.shape[0], format="csc")[:, self._elastic]
        self.program.add_columns(
            sp.hstack([-slack, slack], format="csc"), np.zeros(2 * len(self._elastic))
        )
        #: For each column: its block, its side, and its place in that side's pool.
        self.origins = np.empty((0, 3), np.int64)
        self._added: set[tuple[int, int, int]] = set()
        self._selections = sp.csr_array((0, len(links.lower)))
        self._waiting: list[tuple[int, int, int]] = []

    def add(self, block: int, sign: int, places: Ints) -> int:
        """Add supports of a pool as columns, and return how many were new."""
        new = [key for place in places.tolist() if (key := (block, sign, place)) not in self._added]
        self._added.update(new)
        self._waiting += new
        return len(new)

    def solve(
        self, lower: Floats, upper: Floats, centre: Floats, radius: float
    ) -> Mixture | Solution:
        """Solve with multipliers near `centre`, which move a feature's price by up to `radius`."""
        self._add_waiting()
        width, is_selection = len(lower), self.links.is_selection
        reach, near = radius / self._leverage, centre[self._elastic]
        self.program.set_objective(
            np.concatenate([self.base.objective, -near - reach, near - reach])
        )
        # A support fits if it has all the features fixed in, and none fixed out.
        due = np.array([lower[block.columns.selected].sum() for block in self.blocks])
        fits = self._selections @ np.where(upper > 0, lower, -width) == due[self.origins[:, 0]]
        extra = np.append(np.full(2 * len(near), np.inf), np.where(fits, np.inf, 0))
        found = self.program.solve(
            np.append(np.where(is_selection, 0, lower), np.zeros(len(extra))),
            np.append(np.where(is_selection, 0, upper), extra),
        )
        if found.point is None or found.duals is None:
            return found
        slack, weights = np.split(found.point[width:], [2 * len(near)])
        point = found.point[:width] + weights @ self._selections
        multipliers, thresholds = np.split(found.duals, [-len(self.blocks)])
        is_elastic = bool((slack > INPUT_INTEGRALITY * np.tile(self._leverage, 2)).any())
        return Mixture(point, found.bound, multipliers, thresholds, weights, is_elastic)

    def heaviest(self, mixture: Mixture) -> Ints:
        """Return the column that has the most weight in each block."""
        owners = self.origins[: len(mixture.weights), 0]
        order = np.lexsort((-mixture.weights, owners))
        return order[np.searchsorted(owners[order], np.arange(len(self.blocks)))]

    def support(self, column: int) -> Ints:
        """Return the features of a column."""
        block, sign, place = self.origins[column].tolist()
        support = self.blocks[block].pools[sign].supports[place]
        return support[support >= 0]

    def columns_of(self, origins: Ints) -> tuple[sp.csr_array, sp.csc_array, Floats]:
        """Return the selections that some columns make, their entries and their objective."""
        count, features, variances = (
            len(self.blocks),
            [np.empty((2, 0), np.int64)],
            np.empty(len(origins)),
        )
        for index, sign in np.unique(origins[:, :2], axis=0).tolist():
            at, block = (
                np.flatnonzero((origins[:, :2] == (index, sign)).all(axis=1)),
                self.blocks[index],
            )
            supports = block.pools[sign].supports[origins[at, 2]]
            which, place = np.nonzero(supports >= 0)
            features.append(np.array([at[which], block.columns.selected[supports[which, place]]]))
            variances[at] = sign * block.pools[sign].values[origins[at, 2]] / block.columns.unit
        pairs = np.hstack(features)
        selections = sp.csr_array(
            (np.ones(pairs.shape[1]), tuple(pairs)), (len(origins), len(self.links.lower))
        )
        rows, columns = (
            np.append(origins[:, 0], count + origins[:, 0]),
            np.tile(np.arange(len(origins)), 2),
        )
        weights = np.append(-variances, np.ones(len(origins)))
        own = sp.csc_array((weights, (rows, columns)), (2 * count, len(origins)))
        entries = sp.vstack([self._by_column @ selections.T, own], format="csc")
        entries.eliminate_zeros()
        return selections, entries, selections @ self.links.objective

    def _add_waiting(self) -> None:
        if self._waiting:
            origins, self._waiting = np.array(self._waiting), []
            selections, entries, objective = self.columns_of(origins)
            self.program.add_columns(entries, objective)
            self.program.work += 1_000_000
            self.origins = np.vstack([self.origins, origins])
            self._selections = sp.vstack([self._selections, selections], format="csr")
