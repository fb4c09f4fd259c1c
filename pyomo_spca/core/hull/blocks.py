"""A model's blocks as subproblems: each keeps its own rows, and the other rows link them."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np

from pyomo_spca.core.common.arrays import Floats
from pyomo_spca.core.common.options import Settings
from pyomo_spca.core.common.tolerances import LEAST_COEFFICIENT, MASTER_MARGIN, WIDEST_SPREAD
from pyomo_spca.core.host.completion import Host
from pyomo_spca.core.host.master import Cut
from pyomo_spca.core.host.model import BlockColumns, LinearModel
from pyomo_spca.core.host.structure import find_orbits, row_owners
from pyomo_spca.core.hull.pool import Pool
from pyomo_spca.core.pricing.subproblem import Subproblem, own_model

#: A hull row whose slopes exceed the variance's range by more than this says little.
_STEEPEST = 1e3


@dataclass(frozen=True)
class PricedBlock:
    """One block, with a pool for each side of its variance that matters."""

    columns: BlockColumns
    pools: dict[int, Pool]
    #: The first block that this one can be swapped with, leaving the model as it is.
    orbit: int

    def box(self, lower: Floats, upper: Floats) -> tuple[Floats, Floats]:
        """Return the bounds of its selections."""
        return lower[self.columns.selected], upper[self.columns.selected]


def decompose(host: Host, settings: Settings) -> tuple[list[PricedBlock], LinearModel]:
    """Return the blocks, and the model with only the rows that link."""
    model, blocks = host.model, list[PricedBlock]()
    owners, orbits = row_owners(model), find_orbits(model)
    pools: dict[Hashable, Pool] = {}
    for index, block in enumerate(model.blocks):
        rows = model.with_only(owners == index)
        matrix = rows.rows[:, block.selected]
        contents = (matrix.data, matrix.indices, matrix.indptr, rows.row_lower, rows.row_upper)
        own = {}
        for side in (side for side in host.searched_sides if side.block is block):
            key = side.function, block.k, *(array.tobytes() for array in contents)
            if key not in pools:
                alone = own_model(side.function, block.k, matrix, rows.row_lower, rows.row_upper)
                pools[key] = Pool(Subproblem(side.function, alone, settings))
            own[side.sign] = pools[key]
        blocks.append(PricedBlock(block, own, orbits[index]))
    return blocks, model.with_only(owners < 0)


def hull_row(block: BlockColumns, sign: int, costs: Floats, value: float) -> Cut | None:
    """Return sign * θ <= V + c'z in the units of the columns, if a master can use it."""
    slopes, constant = costs / block.unit, value / block.unit
    least = constant + np.sort(slopes)[: block.k].clip(max=0).sum()
    if max(abs(constant), abs(least)) > _STEEPEST * block.extent:
        return None
    slopes = np.minimum(slopes, max(block.extent - least, 0))
    is_kept = np.abs(slopes) > max(LEAST_COEFFICIENT, np.abs(slopes).max() / WIDEST_SPREAD)
    constant += MASTER_MARGIN + block.k * slopes[~is_kept].max(initial=0)
    columns = np.append(block.selected[is_kept], block.variance)
    return Cut(columns, np.append(-slopes[is_kept], sign), float(constant), "hull")
