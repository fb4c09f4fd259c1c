"""Decide which cuts a master needs. The coefficients are in `coefficients.py`."""

from __future__ import annotations

import math

import numpy as np

from pyomo_spca.core.common.arrays import Floats, Ints
from pyomo_spca.core.common.tolerances import EIGENVALUE_ERROR, MASTER_MARGIN
from pyomo_spca.core.host.master import Cut
from pyomo_spca.core.host.progress import ModelProgress
from pyomo_spca.core.host.sides import VarianceSide
from pyomo_spca.core.outer.coefficients import CutCoefficients
from pyomo_spca.core.outer.cuts import is_violated

#: The coefficients that the Gershgorin rows may take before a point calls for them.
_EAGER_DISC_ENTRIES = 100_000


class _SideSeparator:
    """What the separators for one side of a block's variance, θ, have in common."""

    def __init__(self, side: VarianceSide, progress: ModelProgress) -> None:
        self.side, self._progress, self._column = side, progress, side.column
        self.terms = CutCoefficients(side, progress.clock)

    def ceiling(self) -> float:
        """Return the best known upper bound on θ."""
        return self._progress.ceiling(self._column, self.side.sign)

    def _lower_ceiling(self, ceiling: float, source: str) -> None:
        ceiling += EIGENVALUE_ERROR * abs(ceiling)
        self._progress.cap(self._column, self.side.sign, ceiling, source)


class SupportSeparator(_SideSeparator):
    """Cuts that are tight at a support, and so make the outer approximation exact.

    With `duality`, a feature outside the support adds what duality allows. Without, it lifts
    the limit altogether, which is valid because f never grows as a support shrinks.
    """

    def __init__(self, side: VarianceSide, progress: ModelProgress, duality: bool) -> None:
        super().__init__(side, progress)
        self._duality = duality

    def initial_cuts(self) -> list[Cut]:
        """Return the cut of the empty support: λmax <= trace, once A is made semidefinite."""
        if not self._duality or math.isinf(self.terms.spectrum[0]):
            return []
        least, most = self.terms.spectrum
        slopes = self.terms.diagonal_slopes()
        self._lower_ceiling(min(most, least + np.sort(slopes)[-self.side.block.k :].sum()), "cuts")
        return [self.terms.cut(least, slopes, self.ceiling(), "duality")]

    def separate(self, point: Floats) -> list[Cut]:
        """Return a cut at the point's support, and one at a superset that still brings no gain.

        The second cut speaks for all the supports inside that superset.
        """
        support = self.side.block.support(point)
        if not 1 <= len(support) <= self.side.block.k:
            return []
        cut = self._cut(support)
        if not is_violated(cut, point):
            return []
        level = self.gainless_level(point)
        # Any other function would take too long to evaluate on a large support.
        if not self._duality or math.isinf(level) or not self.side.function.is_eigenvalue:
            return [cut]
        superset = self.terms.superset(support, level - 1e-5 * abs(level))
        return [cut, self._cut(superset)] if len(superset) > len(support) else [cut]

    def _cut(self, support: Ints) -> Cut:
        value = self.side.limit(support)
        if self._duality:
            slopes = self.terms.duality_slopes(support, value)
        else:
            slopes = np.full(len(self.terms.diagonal), math.inf)
            slopes[support] = 0
        kind = "duality" if self._duality else "support"
        return self.terms.cut(value, slopes, self.ceiling(), kind)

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


class GershgorinSeparator(_SideSeparator):
    """θ lies in the Gershgorin disc of some selected feature i, which a binary s_i picks.

    The columns of s start at `first_column`.
    """

    def __init__(self, side: VarianceSide, progress: ModelProgress, first_column: int) -> None:
        super().__init__(side, progress)
        self._picks = first_column + np.arange(len(side.block.selected))

    def initial_cuts(self) -> list[Cut]:
        """Return Σ s = 1, s <= z, θ <= G's, and the rows of the largest discs."""
        limits, picks = self.terms.disc_limits, self._picks
        self._lower_ceiling(float(limits.max()), "gershgorin")
        ones, link = np.ones(len(picks)), np.array([1.0, -1.0])
        rows = [Cut(picks, ones, 1.0, "structure"), Cut(picks, -ones, -1.0, "structure")]
        pairs = np.column_stack([picks, self.side.block.selected])
        rows += [Cut(pair, link, 0.0, "structure") for pair in pairs]
        limits = limits.clip(-self.side.block.extent, self.ceiling())
        shortfalls = np.floor((self.ceiling() - limits) / MASTER_MARGIN) * MASTER_MARGIN
        columns = np.append(picks[shortfalls > 0], self._column)
        coefficients = np.append(shortfalls[shortfalls > 0], self.side.sign)
        rows.append(Cut(columns, coefficients, self.ceiling() + MASTER_MARGIN, "gershgorin"))
        largest = np.argsort(-self.terms.disc_limits, kind="stable")[
            : _EAGER_DISC_ENTRIES // len(picks)
        ]
        return rows + [self._disc(feature) for feature in largest]

    def separate(self, point: Floats) -> list[Cut]:
        """Return the row of the disc that the point picks, if the point violates it."""
        cut = self._disc(int(np.argmax(point[self._picks])))
        return [cut] if is_violated(cut, point) else []

    def _disc(self, feature: int) -> Cut:
        """Return θ <= A_ii + Σ_j |A_ij| z_j + M (1 - s_i), where M reaches the ceiling."""
        terms, ceiling = self.terms, self.ceiling()
        row = terms.cut(terms.diagonal[feature], terms.disc_slopes(feature), ceiling, "gershgorin")
        big_m = max(ceiling + MASTER_MARGIN - row.upper, 1.0)
        columns = np.append(row.columns, self._picks[feature])
        return Cut(columns, np.append(row.coefficients, big_m), row.upper + big_m, row.kind)
