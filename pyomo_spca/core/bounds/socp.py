"""The standard and strong cone relaxations of the plain problem, in O(p) variables.

Signs are free in these relaxations, so let a_ij = |Σ_ij|, d_i = X_ii and
X_ij = C_ij sqrt(d_i d_j) with 0 <= C_ij <= 1, which is the 2x2 minor. With s_i = Σ_j X_ij:

- Σ_j X_ij² / d_i <= z_i gets the multiplier α_i.
- standard: Σ_i s_i <= k gets the multiplier ρ. Let r_i = ρ.
- strong: s_i² / (k d_i) <= z_i gets the multiplier β_i, and is replaced by its tangent
  r_i s_i - r_i² k d_i / (4 β_i) <= β_i z_i, which holds for every r_i.

The best z then earns the k largest α_i + β_i, and the best C_ij has a closed form. What is
left is concave and homogeneous in d, so its largest partial derivative at any d > 0 bounds
it on the simplex. Extragradient steps on the logarithms seek the saddle point. Every iterate
gives that upper bound and, once its C is shrunk to be feasible, a lower one.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from pyomo_spca.core.common.arrays import Floats
from pyomo_spca.core.common.memory import require_memory
from pyomo_spca.core.matrix import Matrix
from pyomo_spca.core.support.base import Component

_ENTRIES_PER_STRIP = 2**15
_ENTRIES_PER_STEP = 2**23
#: Evaluations between changes of the step length.
_WINDOW = 40
_MAX_EVALUATIONS = 4000
#: The bracket sought, as a fraction: at first, and after this many evaluations.
_ACCURACY, _LATE_ACCURACY, _LATE = 1e-4, 5e-4, 800
#: How far a logarithm may stray. A value that is near zero must be able to recover.
_LOG_RANGE = 20.0
# The rows of a point: log d; log μ, the price of Σ z <= k; log((α + β) / μ); log(β / α); and
# either ρ or the logarithm of the s_i / sqrt(d_i) at which the tangent is taken.
_DIAGONAL, _PRICE, _SURCHARGE, _SPLIT, _SLOPE = range(5)


class _RowSums(NamedTuple):
    """Sums over j ≠ i at the best C."""

    derivative: Floats
    squares: Floats  # Σ X_ij² / d_i
    absolute: Floats  # Σ X_ij
    objective: Floats  # Σ a_ij X_ij


class ConeBound:
    """A bracket on the value of a cone relaxation, which narrows as `step` is called."""

    def __init__(self, matrix: Matrix, k: int, start: Component, strong: bool) -> None:
        size = matrix.size
        require_memory(
            24 * size**2, f"the cone relaxation of {size} features", "Leave out strength=."
        )
        self._k, self._strong = min(k, size), strong
        self._links = np.abs(matrix.rows(slice(None)))
        np.fill_diagonal(self._links, 0)
        self._shift = float(matrix.diagonal.mean())
        self._scale = float(max(start.variance - self._shift, self._links.max())) or 1.0
        self._links /= self._scale
        self._diagonal = (matrix.diagonal - self._shift) / self._scale
        #: A valid bound on the relaxation, and so on the variance.
        self.bound = math.inf
        #: The value of the relaxation's best known point, and that point's z.
        self.relaxed_value = -math.inf
        self.selection = np.zeros(size)
        self.iterations = 0
        self._point = self._first_point(np.abs(start.loadings(matrix.labels)))
        self._length = 0.5
        self._widths: list[float] = []

    @property
    def is_narrow(self) -> bool:
        """Whether the bracket is as narrow as is worth waiting for."""
        accuracy = _ACCURACY if self.iterations < _LATE else _LATE_ACCURACY
        size = max(abs(self.relaxed_value), 1e-3 * self._scale)
        return self.iterations > 0 and self.bound - self.relaxed_value <= accuracy * size

    @property
    def converged(self) -> bool:
        """Whether more steps would be of no use."""
        return self.is_narrow or self.iterations >= _MAX_EVALUATIONS

    def step(self) -> None:
        """Do a fixed amount of work."""
        for _ in range(int(np.clip(_ENTRIES_PER_STEP // self._links.size // 2, 1, _WINDOW))):
            self._point = self._move(self._direction(self._move(self._direction(self._point))))
            if len(self._widths) == 2 * _WINDOW:
                # Too long a step circles the saddle point, and the brackets stop shrinking.
                earlier, later = np.mean(self._widths[:_WINDOW]), np.mean(self._widths[_WINDOW:])
                self._length *= 1.1 if later < earlier else 0.7
                self._length = float(np.clip(self._length, 0.02, 1.0))
                del self._widths[:_WINDOW]

    def _first_point(self, loading: Floats) -> Floats:
        squares = (self._links @ loading + loading / self._k) ** 2
        squares += 1e-3 * squares.max()
        point = np.zeros((5, len(loading)))
        point[_DIAGONAL] = np.log(squares / squares.sum())
        point[_PRICE] = np.log(0.2 / self._k)
        point[_SLOPE] = 0.0 if self._strong else 0.3 / self._k
        return point

    def _move(self, direction: Floats) -> Floats:
        point = self._point + self._length * direction
        point[_DIAGONAL] -= np.log(np.exp(point[_DIAGONAL]).sum())
        np.clip(point, -_LOG_RANGE, _LOG_RANGE, out=point)
        point[_PRICE] = np.maximum(point[_PRICE], np.log(1e-7 / self._k))
        point[_SPLIT] = np.clip(point[_SPLIT], -10, 10)
        for row in [_SURCHARGE] if self._strong else [_SURCHARGE, _SLOPE]:
            np.maximum(point[row], 0, out=point[row])
        return point

    def _direction(self, point: Floats) -> Floats:
        """Record the bracket at a point, and return the way towards the saddle point."""
        k, d = self._k, np.exp(point[_DIAGONAL])
        d /= d.sum()
        prices = np.exp(point[_PRICE] + point[_SURCHARGE])
        constant = np.sort(prices)[-k:].sum()
        share = 1 / (1 + np.exp(-point[_SPLIT])) if self._strong else np.zeros(len(d))
        alpha, beta = prices * (1 - share), prices * share
        if self._strong:
            slopes = 2 * beta * np.exp(point[_SLOPE]) / (k * np.sqrt(d))
            own = self._diagonal + slopes**2 * k / (4 * beta)
        else:
            slopes, own = point[_SLOPE], self._diagonal
            constant += k * slopes[0]
        sums = self._sum_rows(d, alpha, slopes)
        derivative = own - slopes - alpha + sums.derivative
        rounding = 1e-15 * len(d) * (np.abs(own) + slopes + alpha + np.abs(sums.derivative))
        self._record(float((derivative + rounding).max() + constant), d, sums)

        by_squares, totals = d + sums.squares, d + sums.absolute
        by_totals = totals**2 / (k * d)
        selection = share * by_totals + (1 - share) * by_squares
        direction = np.zeros_like(point)
        direction[_DIAGONAL] = 4 * np.clip(derivative - d @ derivative, -1, 1)
        direction[_PRICE] = np.log(np.minimum(selection, 1).sum() / k)
        direction[_SURCHARGE] = np.clip(np.log(selection), -1, 1)
        if self._strong:
            direction[_SPLIT] = np.clip(np.log(by_totals / by_squares), -1, 1)
            direction[_SLOPE] = np.clip(np.log(totals / np.sqrt(d)) - point[_SLOPE], -1, 1)
        else:
            direction[_SLOPE] = 0.5 * np.log(totals.sum() / k) / k
        return direction

    def _sum_rows(self, d: Floats, alpha: Floats, slopes: Floats) -> _RowSums:
        """Maximise 2 g C sqrt(d_i d_j) - C² (α_i d_j + α_j d_i), g = a_ij - (r_i + r_j) / 2."""
        size, roots, halves = len(d), np.sqrt(d), slopes / 2
        left, right = np.column_stack([alpha / roots, roots]), np.vstack([roots, alpha / roots])
        sums = np.empty((4, size))
        height = max(1, _ENTRIES_PER_STRIP // size)
        for first in range(0, size, height):
            strip = slice(first, first + height)
            gains = self._links[strip] - halves[strip, None]
            gains -= halves
            best = np.clip(gains / (left[strip] @ right), 0, 1)
            squared = best * best
            sums[:, strip] = (
                (gains * best) @ roots / roots[strip] - squared @ alpha,
                squared @ d,
                best @ roots * roots[strip],
                (self._links[strip] * best) @ roots * roots[strip],
            )
        return _RowSums(*sums)

    def _record(self, upper: float, d: Floats, sums: _RowSums) -> None:
        shrink, selection = self._shrink_to_feasible(d, sums)
        lower = float(d @ self._diagonal + shrink * sums.objective.sum())
        self.iterations += 1
        self._widths.append(upper - lower)
        bound = self._shift + self._scale * upper
        self.bound = min(self.bound, bound + 1e-14 * (abs(bound) + self._scale))
        if (value := self._shift + self._scale * lower) > self.relaxed_value:
            self.relaxed_value, self.selection = value, selection

    def _shrink_to_feasible(self, d: Floats, sums: _RowSums) -> tuple[float, Floats]:
        """Return the largest factor on C that leaves every row satisfied, and the z it needs."""
        k, s = self._k, sums.absolute
        # Each row reads a t² + 2bt <= c for the factor t.
        rows = [
            (sums.squares, 0 * d, 1 - d),
            (np.zeros(1), s.sum(keepdims=True) / 2, np.full(1, k - 1.0)),
        ]
        if self._strong:
            rows.append((s * s, s * d, d * (k - d)))
        shrink = min(
            float(((c + 1e-300) / (b + np.sqrt(b * b + a * c) + 1e-300)).min()) for a, b, c in rows
        )

        def needed(t: float) -> Floats:
            selection = d + t * t * sums.squares
            return np.maximum(selection, (d + t * s) ** 2 / (k * d)) if self._strong else selection

        # Σ z is convex in t and is 1 at t = 0, so the chord's crossing of k is feasible.
        shrink = min(shrink, 1.0)
        if (total := float(needed(shrink).sum())) > k:
            shrink *= (k - 1) / (total - 1)
        return shrink, needed(shrink)
