"""Turn a family's cuts into the rows that a master needs.

Write θ for sign * variance in the units of its column, and z for the selection.
"""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from pyomo_spca.core.common.arrays import Floats, Ints
from pyomo_spca.core.common.errors import InvalidBoundError
from pyomo_spca.core.common.tolerances import (
    CONTRADICTION,
    EIGENVALUE_ERROR,
    LEAST_COEFFICIENT,
    MASTER_MARGIN,
    WIDEST_SPREAD,
)
from pyomo_spca.core.host.master import Cut as Row
from pyomo_spca.core.host.progress import ModelProgress
from pyomo_spca.core.host.sides import VarianceSide
from pyomo_spca.core.outer.cuts import is_violated
from pyomo_spca.core.outer.family import Cut, CutFamily, Side, cuts_of

_MAX_ADDED_FEATURES = 48


class SideSeparator:
    """One family on one side of one block."""

    def __init__(self, family: CutFamily, side: VarianceSide, progress: ModelProgress) -> None:
        self.side, self._progress, self._column = side, progress, side.column
        self._family, self._view = family, Side(side.function, side.block.k, progress.clock)
        #: The diagonal of sign * Σ, in the units of θ.
        self.diagonal = self._view.diagonal / side.block.unit

    def ceiling(self) -> float:
        """Return the best known upper bound on θ."""
        return self._progress.ceiling(self._column, self.side.sign)

    def _cuts(self, support: Ints | None = None) -> list[Cut]:
        """Return the family's cuts in the units of θ."""
        unit, cuts = self.side.block.unit, cuts_of(self._family, self._view, support)
        return [
            replace(c, constant=c.constant / unit, slopes=_divided(c.slopes, unit)) for c in cuts
        ]

    def _lower_ceiling(self, ceiling: float) -> None:
        ceiling += EIGENVALUE_ERROR * abs(ceiling)
        self._progress.cap(self._column, self.side.sign, ceiling, self._family.name)

    def _most(self, cut: Cut) -> float:
        """Return the most that a cut allows on k features."""
        return cut.constant + float(np.sort(cut.slopes)[-self.side.block.k :].clip(min=0).sum())

    def _refute(self, limit: float, support: Ints) -> None:
        """Raise if a family's limit on a support is below what that is worth."""
        value, block = self.side.limit(support), self.side.block
        if limit < value - CONTRADICTION * max(block.extent, abs(value)):
            raise InvalidBoundError(
                f"the cut family {self._family.name} allows {limit * block.unit:.8g} on the "
                f"features at {support.tolist()}, which reach {value * block.unit:.8g}. Test it "
                "with pyomo_spca.extend.check_cuts."
            )

    def _row(self, cut: Cut) -> Row:
        """Return θ <= constant + slopes'z, tightened with the known θ <= ceiling."""
        block, ceiling = self.side.block, self.ceiling()
        # Raising a term keeps a cut valid. One that is fixed out may be in much larger units.
        falls = cut.slopes.clip(-4 * block.extent, 0)
        constant = max(cut.constant, -block.extent)
        constant = min(constant, ceiling - falls.sum())
        room = max(ceiling - constant - falls.sum(), 0)
        slopes = (falls + cut.slopes.clip(0, room)) * self._progress.upper[block.selected]
        is_kept = np.abs(slopes) > max(MASTER_MARGIN, room / WIDEST_SPREAD)
        constant += MASTER_MARGIN + block.k * float(slopes[~is_kept].max(initial=0))
        return Row(
            np.append(block.selected[is_kept], block.variance),
            np.append(-slopes[is_kept], self.side.sign),
            constant,
            self._family.name,
        )


class FamilySeparator(SideSeparator):
    """For cuts that hold at every support."""

    def initial_cuts(self) -> list[Row]:
        """Return the family's first rows. A constant one only lowers the ceiling."""
        cuts = self._cuts()
        self._lower_ceiling(min(map(self._most, cuts), default=math.inf))
        self._initial = cuts
        return [self._row(cut) for cut in cuts if cut.slopes.any()]

    def separate(self, point: Floats) -> list[Row]:
        """Return the rows at the point's support, and at a superset that still brings no gain.

        The latter speak for all the supports inside that superset.
        """
        support = self.side.block.support(point)
        if not 1 <= len(support) <= self.side.block.k:
            return []
        cuts = self._cuts(support)
        self._refute(min((c.at(support) for c in cuts + self._initial), default=math.inf), support)
        rows = [row for row in map(self._row, cuts) if is_violated(row, point)]
        # Any other function would take too long to evaluate on a large support.
        if not (rows and self._family.takes_supersets and self.side.function.is_eigenvalue):
            return rows
        if math.isinf(level := self.gainless_level(point)):
            return rows
        superset = self._superset(support, level - 1e-5 * abs(level))
        return rows + [
            *map(self._row, self._cuts(superset) if len(superset) > len(support) else ())
        ]

    def may_improve(self, point: Floats) -> bool:
        """Guess whether the point's support is worth completing to a feasible point."""
        limit = self.side.limit(self.side.block.support(point))
        return limit > self.gainless_level(point)

    def gainless_level(self, point: Floats) -> float:
        """Estimate the θ below which the point's selection cannot beat the incumbent."""
        progress, sign = self._progress, self.side.sign
        if progress.point is None:
            return -math.inf
        theta, price = sign * point[self._column], sign * progress.model.objective[self._column]
        if price <= 0:
            return float(min(theta, sign * progress.point[self._column]))
        surplus = progress.model.value(point[: len(progress.point)]) - progress.value
        return float(theta - surplus / price)

    def _superset(self, support: Ints, level: float) -> Ints:
        """Add features to a support for as long as λmax(A) on it stays below `level`.

        That is so while level * I - A has a Cholesky factor, whose pivots pick the features.
        """
        pivots, block = level - self.diagonal, self.side.block
        is_out = self._progress.upper[block.selected] == 0
        is_out[support] = False
        pivots[is_out] = -math.inf
        factor = np.zeros((min(len(pivots), len(support) + _MAX_ADDED_FEATURES), len(pivots)))
        chosen = []
        for step in range(len(factor)):
            feature = int(support[step] if step < len(support) else np.argmax(pivots))
            if pivots[feature] <= LEAST_COEFFICIENT:
                break
            row = (
                self._view.rows([feature])[0] / block.unit + factor[:step, feature] @ factor[:step]
            )
            factor[step] = -row / math.sqrt(pivots[feature])
            pivots -= np.square(factor[step])
            pivots[feature] = -math.inf
            chosen.append(feature)
        return np.union1d(support, np.array(chosen, np.int64))


def _divided(slopes: Floats, unit: float) -> Floats:
    """One number for all features stays one number in memory."""
    is_repeated = slopes.strides == (0,)
    return np.broadcast_to(slopes[0] / unit, slopes.shape) if is_repeated else slopes / unit
