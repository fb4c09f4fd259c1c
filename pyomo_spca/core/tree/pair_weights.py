"""Tighten the row sums of a large cluster by a weight for each pair.

The leader's inequality of `spectral_bound.py` also holds for any A >= 0 with A_ij A_ji = N_ij²,
since 2 N_ij x_i x_j <= A_ij x_i² + A_ji x_j². In a cluster, N is a rank-one matrix gg' plus noise.
Each row picks those marginal candidates whose noise favours it, so the bound gains from noise that
no one support can have. Here the heavier feature of each pair sees an entry nearer to g_i g_j, and
the lighter one sees more of the noise. That costs it little: it picks the heavier ones in any case,
and their noise averages out.

The profile g only affects the bound's strength. But if gg' is below N throughout, even slightly,
the weights of a tight cluster turn upside down and the tree branches on its worst features.
"""

import math

from pyomo_spca.core.common.arrays import Floats
from pyomo_spca.core.common.compiled import subroutine
from pyomo_spca.core.tree.buffers import Scratch
from pyomo_spca.core.tree.top_sum import top_sum

#: The part of an entry's noise that is moved, and about half the most that the entry changes by.
_MOVED, _MAX_CHANGE = 0.4, 0.04
# It gains only where there are many picks, more candidates to choose from, and marginal picks of
# some weight, and where the node is near to closing. Elsewhere it would loosen the bound.
_MIN_PICKS, _MIN_CHOICE, _MIN_MARGINAL_SQUARE, _MAX_GROWTH = 8, 1.5, 0.3, 1.05


@subroutine
def fit_profile(m: int, growth: float, scratch: Scratch) -> None:
    """Take g from the weights, scaled so that the best row sums of gg' are `growth` times those.

    It is zero for a coarse row, whose sum is bounded through N itself.
    """
    weight, terms, size = scratch.weight, scratch.terms, scratch.state[0].candidates
    unit = 0.0
    if m >= _MIN_PICKS and size >= _MIN_CHOICE * m and growth < _MAX_GROWTH:
        for j in range(size):
            terms[j] = weight[j] * weight[j]
        squares, marginal = top_sum(terms, size, m, 0.7, 0.0, 0.0)
        unit = math.sqrt(growth / squares) if marginal > _MIN_MARGINAL_SQUARE else 0.0
    for j in range(size):
        scratch.profile[j] = unit * weight[j] if scratch.flags[j] else 0.0


@subroutine
def weigh_pairs(row: Floats, own: float, profile: Floats, size: int) -> None:
    """Turn a row of N into that of A. The other row of each pair gets the reciprocal factor."""
    for j in range(size):
        other = profile[j]
        total, limit = own * other + row[j], _MAX_CHANGE * (own * other + row[j])
        move = _MOVED * (own * other - row[j])
        move = limit if move > limit else -limit if move < -limit else move
        move = move if own > other else -move if own < other else 0.0
        row[j] *= (total + move) / (total - move) if other > 0 else 1.0
