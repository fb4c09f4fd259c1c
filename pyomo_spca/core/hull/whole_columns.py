"""The mixed-integer program that picks one known support for each block.

On the restricted master's columns it is a heuristic. It is exact on a list of every support whose
reduced cost is within the gap, as no better point can use another.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import scipy.sparse as sp

from pyomo_spca.core.common.arrays import Ints
from pyomo_spca.core.common.certificate import Tolerance
from pyomo_spca.core.common.progress import Progress
from pyomo_spca.core.host.mixed_integer import MixedIntegerProgram
from pyomo_spca.core.host.model import LinearModel
from pyomo_spca.core.host.scaling import normalised_rows
from pyomo_spca.core.hull.generation import SOURCE, Box, ColumnGeneration, Prices
from pyomo_spca.core.methods.scheduler import FIRST_ROUND
from pyomo_spca.core.methods.steps import Steps
from pyomo_spca.core.pricing.search import PricedTree

#: A list is given up once it holds this many supports, over all blocks.
_MAX_LISTED = 30_000


def list_supports(
    generation: ColumnGeneration,
    box: Box,
    prices: Sequence[Prices],
    floors: Sequence[float],
    work: float,
) -> Steps[Ints | None]:
    """Return the origins of all supports that reach their block's floor, unless too many."""
    places: list[Ints] = []
    for block, price, floor in zip(generation.blocks, prices, floors, strict=True):
        if price.leader < len(places):
            places.append(places[price.leader])
            continue
        pool, batches, count = block.pools[price.sign], list[Ints](), sum(map(len, places))
        idle = Progress[Any](Tolerance(0, 0), generation.host.progress.clock, math.inf, "")
        tree = PricedTree(pool.problem, price.costs, block.box(*box), idle, batches.append)
        tree.restart()
        while not tree.is_closed:
            before = tree.work
            tree.advance(floor, FIRST_ROUND)
            yield tree.work - before
            work -= tree.work - before
            if work < 0 or count + sum(map(len, batches)) > _MAX_LISTED:
                return None
        places.append(np.unique(pool.add(np.vstack([pool.supports[:0], *batches]))))
    origins = [
        np.column_stack(np.broadcast_arrays(i, p.sign, at))
        for i, (p, at) in enumerate(zip(prices, places, strict=True))
    ]
    return np.vstack(origins)


def solve_whole(generation: ColumnGeneration, box: Box, origins: Ints, seconds: float) -> float:
    """Offer the best point on some columns, and return a bound on the points that use them."""
    master, host, blocks = generation.master, generation.host, generation.blocks
    base, count = master.base, len(blocks)
    lower, upper = (np.where(master.links.is_selection, 0.0, ends) for ends in box)
    # Blocks that enter every row alike need only be counted, which leaves no symmetry.
    leaders = np.array([_first_alike(generation, index, box) for index in range(count)])
    counts = np.bincount(leaders, minlength=count)
    origins = np.unique(np.column_stack([leaders[origins[:, 0]], origins[:, 1:]]), axis=0)
    variances = [block.columns.variance for block in blocks]
    lower[variances], upper[variances] = counts * lower[variances], counts * upper[variances]
    _, entries, objective = master.columns_of(origins)
    model = LinearModel(
        sp.hstack([base.rows, entries], format="csr"),
        np.append(base.row_lower[:-count], counts),
        np.append(base.row_upper[:-count], counts),
        np.append(lower, np.zeros(len(origins))),
        np.append(upper, counts[origins[:, 0]]),
        np.append(base.is_integer, np.ones(len(origins), bool)),
        np.append(base.objective, objective),
        base.offset,
    )
    rows, units = normalised_rows(model.rows)
    model = replace(
        model, rows=rows, row_lower=model.row_lower / units, row_upper=model.row_upper / units
    )
    progress = host.progress
    program = MixedIntegerProgram(
        model, progress.tolerance, progress.clock, host.new_master, own_nodes=1
    )
    found = program.solve(model.lower, model.upper, progress.level, seconds)
    if found.point is not None:
        chosen = origins.repeat(found.point[len(lower) :].astype(int), axis=0)
        supports = [np.empty(0, np.int64)] * count
        for index, (leader, sign, place) in zip(
            np.argsort(leaders, kind="stable"), chosen, strict=True
        ):
            support = blocks[leader].pools[sign].supports[place]
            supports[index] = support[support >= 0]
        progress.offer(host.complete_at(supports, found.point[: len(lower)]).point, SOURCE)
    return found.bound


def _first_alike(generation: ColumnGeneration, index: int, box: Box) -> int:
    block, rows = generation.blocks[index], generation.master.links.rows
    own, first = block.columns, generation.blocks[block.orbit].columns
    (sign,) = block.pools
    is_free = -sign * box[sign < 0][own.variance] >= own.extent and not rows[:, [own.variance]].nnz
    is_alike = all((ends[own.columns] == ends[first.columns]).all() for ends in box)
    return (
        block.orbit
        if is_free and is_alike and not (rows[:, own.selected] != rows[:, first.selected]).nnz
        else index
    )
