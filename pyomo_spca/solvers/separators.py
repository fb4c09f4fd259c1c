"""Decide which cuts a master needs. The coefficients are in `core.cuts`."""

from __future__ import annotations

import math
from typing import Protocol

import numpy as np

from pyomo_spca.core.arrays import Floats, Ints
from pyomo_spca.core.cuts import MARGIN, Cut, VarianceSide
from pyomo_spca.core.progress import Progress
from pyomo_spca.core.reach import Reach

#: The fraction of a cut's size by which a point must violate it. Solvers let less pass.
_VIOLATION = 4e-6
#: The coefficients that the Gershgorin rows may take before a point calls for them.
_EAGER_DISC_ENTRIES = 100_000


class Separator(Protocol):
    """Describes a set that is not linear, by cuts."""

    def initial_cuts(self) -> list[Cut]:
        """Return the cuts worth having before the first solve."""

    def separate(self, point: Floats) -> list[Cut]:
        """Return valid cuts, the first of them violated, or none if the point is near the set."""


def is_violated(cut: Cut, point: Floats) -> bool:
    """Say whether a solver that had the cut would surely have refused the point."""
    size = max(1.0, abs(cut.upper), float(np.abs(cut.coefficients * point[cut.columns]).max()))
    return cut.excess(point) > _VIOLATION * size


class _SideSeparator:
    """What the separators for one side of a block's variance, θ, have in common."""

    def __init__(self, reach: Reach, side: VarianceSide, progress: Progress) -> None:
        self._reach, self.side, self._progress = reach, side, progress
        self._column = side.block.variance

    def ceiling(self) -> float:
        """Return the best known upper bound on θ."""
        progress, column = self._progress, self._column
        return float(progress.upper[column] if self.side.sign > 0 else -progress.lower[column])

    def _lower_ceiling(self, ceiling: float, source: str) -> None:
        ceiling += 1e-12 * abs(ceiling)
        lower, upper = (-math.inf, ceiling) if self.side.sign > 0 else (-ceiling, math.inf)
        self._progress.tighten(self._column, lower, upper, source)


class SupportSeparator(_SideSeparator):
    """Cuts that are tight at a support, and so make the outer approximation exact.

    With `duality`, a feature outside the support adds what duality allows. Without, it lifts
    the limit altogether, which is valid because f never grows as a support shrinks.
    """

    def __init__(self, reach: Reach, side: VarianceSide, progress: Progress, duality: bool) -> None:
        super().__init__(reach, side, progress)
        self._duality = duality

    def initial_cuts(self) -> list[Cut]:
        """Return the cut of the empty support: λmax <= trace, once A is made semidefinite."""
        if not self._duality or math.isinf(self.side.spectrum[0]):
            return []
        least, most = self.side.spectrum
        slopes = self.side.diagonal_slopes()
        self._lower_ceiling(min(most, least + np.sort(slopes)[-self.side.block.k :].sum()), "cuts")
        return [self.side.cut(least, slopes, self.ceiling(), "duality")]

    def separate(self, point: Floats) -> list[Cut]:
        """Return a cut at the point's support, and one at a superset that is still harmless.

        The second cut speaks for all the supports inside that superset.
        """
        support = self._reach.support(point)
        if not 1 <= len(support) <= self.side.block.k:
            return []
        cut = self._cut(support)
        if not is_violated(cut, point):
            return []
        level = self.harmless_level(point)
        # Nonnegative loadings on a large support would take too long to evaluate.
        if not self._duality or math.isinf(level) or self.side.block.nonnegative:
            return [cut]
        superset = self.side.superset(support, level - 1e-5 * abs(level))
        return [cut, self._cut(superset)] if len(superset) > len(support) else [cut]

    def _cut(self, support: Ints) -> Cut:
        value = self._reach.limit(support, self.side.sign)
        if self._duality:
            slopes = self.side.duality_slopes(support, value)
        else:
            slopes = np.full(len(self.side.diagonal), math.inf)
            slopes[support] = 0
        kind = "duality" if self._duality else "support"
        return self.side.cut(value, slopes, self.ceiling(), kind)

    def may_improve(self, point: Floats) -> bool:
        """Guess whether the point's support is worth completing to a feasible point."""
        limit = self._reach.limit(self._reach.support(point), self.side.sign)
        return limit > self.harmless_level(point)

    def harmless_level(self, point: Floats) -> float:
        """Estimate the θ below which the point's selection cannot beat the incumbent."""
        progress, sign = self._progress, self.side.sign
        if progress.point is None:
            return -math.inf
        theta, price = sign * point[self._column], sign * progress.model.objective[self._column]
        if price <= 0:
            return float(min(theta, sign * progress.point[self._column]))
        surplus = progress.objective(point[: len(progress.point)]) - progress.value
        return float(theta - surplus / price)


class GershgorinSeparator(_SideSeparator):
    """θ lies in the Gershgorin disc of some selected feature i, which a binary s_i picks.

    The columns of s start at `first_column`.
    """

    def __init__(
        self, reach: Reach, side: VarianceSide, progress: Progress, first_column: int
    ) -> None:
        super().__init__(reach, side, progress)
        self._picks = first_column + np.arange(len(side.diagonal))

    def initial_cuts(self) -> list[Cut]:
        """Return Σ s = 1, s <= z, θ <= G's, and the rows of the largest discs."""
        limits, picks = self.side.disc_limits, self._picks
        self._lower_ceiling(float(limits.max()), "gershgorin")
        ones, link = np.ones(len(picks)), np.array([1.0, -1.0])
        rows = [Cut(picks, ones, 1.0, "structure"), Cut(picks, -ones, -1.0, "structure")]
        pairs = np.column_stack([picks, self.side.block.selected])
        rows += [Cut(pair, link, 0.0, "structure") for pair in pairs]
        shortfalls = np.floor((self.ceiling() - limits) / MARGIN) * MARGIN
        columns = np.append(picks[shortfalls > 0], self._column)
        coefficients = np.append(shortfalls[shortfalls > 0], self.side.sign)
        rows.append(Cut(columns, coefficients, self.ceiling() + MARGIN, "gershgorin"))
        largest = np.argsort(-limits, kind="stable")[: _EAGER_DISC_ENTRIES // len(picks)]
        return rows + [self._disc(feature) for feature in largest]

    def separate(self, point: Floats) -> list[Cut]:
        """Return the row of the disc that the point picks, if the point violates it."""
        cut = self._disc(int(np.argmax(point[self._picks])))
        return [cut] if is_violated(cut, point) else []

    def _disc(self, feature: int) -> Cut:
        """Return θ <= A_ii + Σ_j |A_ij| z_j + M (1 - s_i), where M reaches the ceiling."""
        side, ceiling = self.side, self.ceiling()
        row = side.cut(side.diagonal[feature], side.disc_slopes(feature), ceiling, "gershgorin")
        big_m = max(ceiling + MARGIN - row.upper, 1.0)
        columns = np.append(row.columns, self._picks[feature])
        return Cut(columns, np.append(row.coefficients, big_m), row.upper + big_m, row.kind)
