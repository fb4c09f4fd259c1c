"""One step of Douglas-Rachford splitting, for the relaxation stated in `semidefinite.py`.

It alternates between two sets, each with a cheap projection:

1. X ⪰ 0, and for each row, W_ij <= W_ii and Σ_{j≠i} W_ij <= (k - 1) W_ii.
2. X_ij² <= W_ij W_ji with W >= 0 for each pair, W_ii = X_ii, and tr X = k.

The trace is k, so that the entries are of order one. The caller projects on X ⪰ 0. Nothing here
needs to be exact, and so all of it runs in single precision: the multipliers are made feasible
before they are used.

W is stored transposed, so that one vector serves sixteen rows. The matrices are padded to whole
vectors with features that have no links and a low variance.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from pyomo_spca.core.common.arrays import Floats, Singles
from pyomo_spca.core.common.compiled import kernel, subroutine
from pyomo_spca.core.common.vectors import (
    WIDTH,
    aligned_zeros,
    if_above,
    load,
    padded,
    root,
    spread,
    store,
    transpose_tile,
)

_OVER_RELAXATION = 1.7
_NEWTON_STEPS = 8
# The rows of `Iterates.by_row`. Only the cutoffs last from step to step.
_CUTOFF, _MOVE, _OWN, _CAP, _TARGET, _LIFTED = range(6)


class Iterates(NamedTuple):
    """The state of the splitting, and its working space."""

    #: The iterates of X and of W'.
    lifted: Singles
    weights: Singles
    #: The step times the objective C.
    gradient: Singles
    #: A step takes the projection of `lifted` from here, and leaves the multipliers of X.
    projected: Singles
    #: W' reflected through the rows' limits, and the multipliers of W' in the pair cones.
    reflected: Singles
    weight_duals: Singles
    by_row: Singles
    strip: Singles


def new_iterates(objective: Floats, step: float) -> Iterates:
    """Return the first iterates for maximising <C, X>, where C is `objective`, of order one."""
    size, full = len(objective), padded(len(objective))
    memory = aligned_zeros(6 * full + 2 * WIDTH, full)
    square, rest = memory[: 6 * full].reshape(6, full, full), memory[6 * full :]
    iterates = Iterates(*square, rest[:WIDTH], rest[WIDTH:])  # type: ignore[call-arg]
    for array in (iterates.gradient, iterates.lifted):
        np.fill_diagonal(array[size:, size:], -step)
    np.multiply(objective, step, out=iterates.gradient[:size, :size], casting="same_kind")
    return iterates


def multipliers(iterates: Iterates, size: int, step: float) -> tuple[Floats, Floats]:
    """Return the multipliers R of X and A of W in the pair cones, in the units of C."""
    return (
        np.divide(iterates.projected[:size, :size], step, dtype=float),
        np.divide(iterates.weight_duals[:size, :size].T, step, dtype=float, order="C"),
    )


@kernel
def reflect(iterates: Iterates, k: int, floor: float, least: float) -> float:
    """Reflect through the first set, project on the second, and move by the difference.

    `floor` is what every unused place among a row's k - 1 earns, times the step. No X_ij may be
    below `least`. Return the multiplier of the trace, which tends to the step times the optimum.
    """
    lifted, weights, by_row = iterates.lifted, iterates.weights, iterates.by_row
    size = len(lifted)
    for first in range(0, size, WIDTH):
        _reflect_rows(weights, first, k, floor, by_row, iterates.reflected)
    # Project on W_ii = X_ii and tr X = k, in the norm that gives W_ii the weight k.
    excess = -float(k)
    for i in range(size):
        by_row[_LIFTED, i] = lifted[i, i] - _OVER_RELAXATION * iterates.projected[i, i]
        target = 2 * iterates.projected[i, i] - lifted[i, i] + iterates.gradient[i, i]
        by_row[_TARGET, i] = (target + k * (2 * by_row[_CAP, i] - by_row[_OWN, i])) / (1 + k)
        excess += by_row[_TARGET, i]
    _advance_pairs(iterates, least)
    for i in range(size):
        common = by_row[_TARGET, i] - excess / size
        lifted[i, i] = by_row[_LIFTED, i] + _OVER_RELAXATION * common
        weights[i, i] = by_row[_OWN, i] + _OVER_RELAXATION * (common - by_row[_CAP, i])
    return excess / size * (1 + k)


@subroutine
def _reflect_rows(
    weights: Singles, first: int, k: int, floor: float, by_row: Singles, out: Singles
) -> None:
    """Reflect sixteen rows w through W_j <= d and Σ W_j <= (k - 1) d, where d is the diagonal.

    The projection is W_j = min(w_j - price, d). Once the entries above the cutoff
    price + d are known, the price and d solve two linear equations: this is Newton's method.
    """
    size = len(weights)
    for i in range(first, first + WIDTH):
        by_row[_OWN, i] = weights[i, i]
    own, cutoff = load(by_row, _OWN, first), load(by_row, _CUTOFF, first)
    price = cap = own
    for _ in range(_NEWTON_STEPS):
        total = spread(0) - own
        above, count = if_above(own, cutoff, total, 0), if_above(own, cutoff, -1, 0)
        for j in range(0, size, 2):
            a, b = load(weights, j, first), load(weights, j + 1, first)
            total += a + b
            above += if_above(a, cutoff, a, 0) + if_above(b, cutoff, b, 0)
            count += if_above(a, cutoff, 1, 0) + if_above(b, cutoff, 1, 0)
        pull, stiffness, short = k * own + above, k + count, k - 1 - count
        determinant = stiffness * (size - 1 - count) + short * short
        price = ((total - above) * stiffness - short * pull) / (determinant + 1e-9)
        # The determinant is zero only if k = p, where the sum has no limit of its own.
        price = if_above(determinant, 0, if_above(price, floor, price, floor), floor)
        cap = (pull + short * price) / stiffness
        store(by_row, _CUTOFF, first, price + cap)
        store(by_row, _MOVE, first, price + cap - cutoff)
        cutoff, has_moved = price + cap, False
        for i in range(first, first + WIDTH):
            has_moved |= abs(by_row[_MOVE, i]) > 1e-4 * abs(by_row[_CUTOFF, i])
        if not has_moved:
            break
    store(by_row, _CAP, first, cap)
    for j in range(size):
        entry = load(weights, j, first)
        store(out, j, first, if_above(entry, cutoff, 2 * cutoff - entry, entry) - 2 * price)


@subroutine
def _advance_pairs(iterates: Iterates, least: float) -> None:
    """Project each [[W_ij, X_ij], [X_ij, W_ji]] on the semidefinite cone, and move the iterate."""
    lifted, weights, gradient, projected, reflected, weight_duals, _, strip = iterates
    size = len(lifted)
    for first in range(0, size, WIDTH):
        for j in range(0, size, WIDTH):
            transpose_tile(reflected, j, first, strip, 0)
        for i in range(first, first + WIDTH):
            for j in range(0, size, WIDTH):
                own, other = load(reflected, i, j), load(strip, i - first, j)
                x, old_x, old_weight = (
                    load(projected, i, j),
                    load(lifted, i, j),
                    load(weights, i, j),
                )
                target = x + x - old_x + load(gradient, i, j)
                off = if_above(target, least, target, least)
                mean, skew = 0.5 * (own + other), 0.5 * (own - other)
                # The eigenvalues are mean ± radius. Both are clipped at zero.
                radius = root(skew * skew + off * off + 1e-30)
                share = 0.5 + 0.5 * mean / radius
                share = if_above(share, 1, 1, if_above(share, 0, share, 0))
                weight = if_above(mean, radius, mean, share * radius) + share * skew
                store(lifted, i, j, old_x + _OVER_RELAXATION * (share * off - x))
                move = weight - 0.5 * (own + old_weight)
                store(weights, i, j, old_weight + _OVER_RELAXATION * move)
                store(projected, i, j, target - share * off)
                store(weight_duals, i, j, weight - own)
