"""Cuts that are tight at a support S, and so make the outer approximation exact."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from pyomo_spca.core.common.arrays import Floats, Ints
from pyomo_spca.core.outer.family import Cut, CutFamily, Side


class Support(CutFamily):
    """f(T) <= f(S) for T inside S, because f never grows as a support shrinks."""

    def cuts_at(self, side: Side, support: Ints) -> Iterator[Cut]:
        slopes = np.full(side.size, math.inf)
        slopes[support] = 0
        yield Cut(side.value(support), slopes)


class Duality(CutFamily):
    """f(T) <= f(S) + Σ μ_j over j in T but not in S, with μ from one of two dual solutions."""

    takes_supersets = True

    def initial_cuts(self, side: Side) -> Iterator[Cut]:
        """Yield λmax(A), and the cut of the empty support: λmax <= trace, once A is shifted."""
        least, most = side.spectrum
        if math.isfinite(most):
            yield Cut(most)
        if math.isfinite(least):
            yield Cut(least, _diagonal_slopes(side))

    def cuts_at(self, side: Side, support: Ints) -> Iterator[Cut]:
        value, choices = side.value(support), [_diagonal_slopes(side)]
        if side.is_dense:
            choices.append(_coupling_slopes(side, support, value))
        for slopes in choices:
            slopes[support] = 0
        yield Cut(value, min(choices, key=np.sum))


def _diagonal_slopes(side: Side) -> Floats:
    """A + cI is positive semidefinite for c = -λmin(A), and the largest eigenvalue of such a
    matrix is subadditive over its diagonal blocks. So μ_j = A_jj + c.
    """
    return side.diagonal - side.spectrum[0]


def _coupling_slopes(side: Side, support: Ints, value: float) -> Floats:
    """Bound what a feature j outside S adds to x'Ax through its own row of A.

    Its terms are (A_jj - value) x_j², 2 A_jl x_j x_l for l in S, and its half of those with
    other outsiders. At most k - 1 of the l are active, and |x_j| ‖x without j‖ <= 1/2.
    """
    links = np.hstack([side.rows(support).T, side.strongest_links / 2])
    # The squares are taken near 1, as Σ's units may be extreme.
    unit = np.abs(links).max() or 1.0
    squares = np.sort(np.square(links / unit), axis=1)[:, len(support) :]
    slopes: Floats = np.maximum(side.diagonal - value, 0) + unit * np.sqrt(squares.sum(axis=1))
    return slopes
