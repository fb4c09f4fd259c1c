"""Decide whether any support below a node can reach a level τ.

A node has fixed features F, candidates C and r picks left.

1. If τI - Σ_FF is positive definite, then λmax(Σ on F + T) > τ exactly when λmax(B_TT) > τ,
   for the Schur complement B = Σ_CC + W'W, where W = chol(τI - Σ_FF)^-1 Σ_FC.
2. If every B_jj < τ, that needs λmax(N_TT) > 1, for N_ij = |B_ij| / sqrt((τ - B_ii)(τ - B_jj))
   with a zero diagonal.
3. Take any weights u > 0 and the Perron vector x of N_TT. The feature i of T with the largest
   x_i / u_i, the leader, has Σ_{j in T} N_ij u_j > u_i.

So a candidate cannot lead if the best row sum that r - 1 picks allow is at most its weight.
With no possible leader the node is closed, and a candidate that no possible leader can
afford to pick is dropped. Sweeps of the power method improve the weights, but each sweep's
conclusions stand on that sweep's weights alone.
"""

import math

import numpy as np

from pyomo_spca.core.common.arrays import Floats
from pyomo_spca.core.common.compiled import subroutine
from pyomo_spca.core.common.tolerances import SUM_ERROR
from pyomo_spca.core.tree.buffers import (
    CLOSED,
    EXCESS_PER_PICK,
    NEEDS_ROWS,
    OPEN,
    PADDING,
    PAUSED,
    REACHED,
    REDUCED,
    Conditions,
    Limits,
    Scratch,
    Store,
)
from pyomo_spca.core.tree.pair_weights import fit_profile, weigh_pairs
from pyomo_spca.core.tree.row_pricing import limited_sum
from pyomo_spca.core.tree.top_sum import top_sum

# A candidate's flags.
_EXACT = 1  # Its row sum comes from its entries, not from the coarse bound.
_SUMMED = 2  # Its row sum is known for this sweep's weights.
_LEADS = 4  # It may be the leader.
_IMPORTANT = 8  # It is a possible leader, or among the picks of one.
_AFFORDABLE = 16  # Some possible leader can pick it.
_DROPPED = 32

_MAX_SWEEPS = 12
_SMALLEST_WEIGHT = 1e-9
_FAR_FROM_CLOSING = 2**50


@subroutine
def eliminate(
    condition: int,
    level: float,
    lower: Floats,
    upper: Floats,
    conditions: Conditions,
    store: Store,
    scratch: Scratch,
) -> int:
    """List the node's candidates and eliminate its fixed features (step 1)."""
    state, feature = scratch.state[0], scratch.feature
    first, last = conditions.first[condition], conditions.first[condition + 1]
    size = last * 0  # With a literal 0, numba would compile `_schur_row` a second time.
    for f in range(first, last):
        feature[size] = f
        size += lower[conditions.column[f]] < upper[conditions.column[f]]
    width, missing = size, False
    for f in range(first, last):
        if lower[conditions.column[f]] > 0.5:
            feature[width] = store.wanted[width - size] = f
            missing |= store.start[f] < 0
            width += 1
    fixed = width - size
    state.candidates, state.fixed, state.pick = size, fixed, -1
    state.excess = _FAR_FROM_CLOSING
    state.work += 2 * (last - first) + fixed * width * (fixed + 8) // 12 + 8 * size
    if fixed > conditions.k[condition]:
        return CLOSED
    if missing:
        state.wanted = fixed
        return NEEDS_ROWS

    coupling, scale = scratch.coupling, scratch.scale
    for j in range(size):
        coupling[j] = 0.0
    # A support that misses the level by rounding alone reaches it.
    level -= SUM_ERROR * abs(level)
    outcome = OPEN
    for done in range(fixed):
        row = scratch.eliminated[done * width : (done + 1) * width]
        _schur_row(size + done, done, first, width, store, scratch, row)
        pivot = (
            level - row[size + done] - SUM_ERROR * abs(conditions.diagonal[feature[size + done]])
        )
        if not pivot > 0.0:
            outcome = REACHED
            break
        factor = 1.0 / math.sqrt(pivot)
        for j in range(width):
            row[j] *= factor
        for j in range(size):
            coupling[j] += row[j] * row[j]

    tightest = math.inf
    for j in range(size):
        own = conditions.diagonal[feature[j]]
        slack = level - own - SUM_ERROR * abs(own) - coupling[j]
        if slack < tightest:
            tightest, state.pick = slack, j
        scale[j] = slack
    if outcome == REACHED:
        return REACHED
    picks = conditions.k[condition] - fixed
    if picks <= 0 or size == 0 or (tightest > 0.0 and (picks == 1 or size == 1)):
        return CLOSED
    if tightest > 0.0:
        for j in range(size):
            scale[j] = 1.0 / math.sqrt(scale[j])
            coupling[j] = math.sqrt(coupling[j])
        state.sweep = 0
    return OPEN


@subroutine
def _schur_row(
    i: int, rank: int, first: int, size: int, store: Store, scratch: Scratch, row: Floats
) -> None:
    """Write row i of Σ + W'W, for the first `rank` rows of W."""
    feature, eliminated = scratch.feature, scratch.eliminated
    width = scratch.state[0].candidates + scratch.state[0].fixed
    offset = store.start[feature[i]] - first
    for j in range(size):
        # An unsigned index spares the test for a negative one.
        row[j] = store.entries[np.uint64(offset + feature[j])]
    # Four rows of W to a pass, as loading and storing `row` would take most of the time.
    for four in range(rank // 4):
        a = eliminated[4 * four * width :]
        b, c, d = a[width:], a[2 * width :], a[3 * width :]
        a_i, b_i, c_i, d_i = a[i], b[i], c[i], d[i]
        for j in range(size):
            row[j] += a_i * a[j] + b_i * b[j] + c_i * c[j] + d_i * d[j]
    for step in range(rank - rank % 4, rank):
        other = eliminated[step * width :]
        factor = other[i]
        for j in range(size):
            row[j] += factor * other[j]


@subroutine
def start_sweeps(m: int, weights: Floats, scratch: Scratch) -> None:
    """Take over the parent's weights."""
    size = scratch.state[0].candidates
    largest = _SMALLEST_WEIGHT
    for j in range(size):
        inherited = weights[scratch.feature[j]]
        scratch.flags[j] = _EXACT if inherited > 0 else 0
        scratch.row_sum[j] = abs(inherited)
        scratch.threshold[j] = 0.0
        scratch.cache_start[j] = -1
        largest = abs(inherited) if abs(inherited) > largest else largest
    for j in range(size):
        scratch.weight[j] = scratch.row_sum[j] = scratch.row_sum[j] / largest
    fit_profile(m, largest if largest > 1.0 else 1.0, scratch)
    scratch.state[0].cached = 0


@subroutine
def coarse_sums(m: int, conditions: Conditions, scratch: Scratch) -> None:
    """Give the rows that need no entries a weight that their row sum cannot exceed.

    With v = u * scale, and by Cauchy-Schwarz on each part of B, row i sums to at most
    scale_i (row_norm_i ‖v‖ + coupling_i Σ coupling_j v_j), both taken over the m largest. Weights
    only fall here, so a row that has passed stays passed. The others become exact.
    """
    flags, weight, scale, coupling = scratch.flags, scratch.weight, scratch.scale, scratch.coupling
    terms, size = scratch.terms, scratch.state[0].candidates
    coarse = 0
    for j in range(size):
        if flags[j] == 0:
            weight[j] = 1.0
            coarse += 1
    if coarse == 0:
        return
    row_norm = conditions.row_norm[m - 1]
    norm_guess = total_guess = 0.0
    for _ in range(2):
        for j in range(size):
            terms[j] = weight[j] * scale[j] * weight[j] * scale[j]
        norm, norm_guess = top_sum(terms, size, m, norm_guess, 0.0, 1e-6)
        for j in range(size):
            terms[j] = weight[j] * scale[j] * coupling[j]
        total_coupling, total_guess = top_sum(terms, size, m, total_guess, 0.0, 1e-6)
        for j in range(size):
            if flags[j] & (_EXACT | _DROPPED) == 0:
                total = (
                    row_norm[scratch.feature[j]] * math.sqrt(norm) + coupling[j] * total_coupling
                )
                total = total * scale[j] + _SMALLEST_WEIGHT
                if total < weight[j]:
                    weight[j], flags[j] = total, _SUMMED
    for j in range(size):
        if flags[j] == 0:
            weight[j], flags[j] = scratch.row_sum[j], _EXACT
    scratch.state[0].work += 16 * size


@subroutine
def exact_sums(
    first: int, m: int, max_work: int, store: Store, scratch: Scratch, limits: Limits
) -> int:
    """Sum the exact rows that this sweep has not yet summed (step 3). It can be resumed."""
    state, flags, weight, scale = scratch.state[0], scratch.flags, scratch.weight, scratch.scale
    terms, size = scratch.terms, state.candidates
    state.wanted = 0
    threshold_per_weight = 0.8 / m
    # Zeros change no sum, and let vectorised loops end without a remainder.
    padded = (size + PADDING - 1) // PADDING * PADDING
    for j in range(size, padded):
        terms[j] = 0.0
    for i in range(size):
        if flags[i] & (_EXACT | _SUMMED) != _EXACT:
            continue
        if state.work > max_work:
            return PAUSED
        is_cached = scratch.cache_start[i] >= 0
        row = scratch.cache[scratch.cache_start[i] if is_cached else state.cached :]
        if not is_cached:
            if store.start[scratch.feature[i]] < 0:
                store.wanted[state.wanted] = scratch.feature[i]
                state.wanted += 1
                continue
            _schur_row(i, state.fixed, first, size, store, scratch, row)
            factor = scale[i]
            for j in range(size):
                row[j] = abs(row[j]) * factor * scale[j]
            row[i] = 0.0
            if scratch.profile[i] > 0:
                weigh_pairs(row, scratch.profile[i], scratch.profile, size)
            state.work += size * (state.fixed + 8) // 8
            if state.cached + 2 * size <= len(scratch.cache):
                scratch.cache_start[i] = state.cached
                state.cached += size

        for j in range(size):
            terms[j] = row[j] * weight[j]
        guess = (scratch.threshold[i] or threshold_per_weight) * weight[i]
        if state.grouped or state.knapsacks:
            total, threshold = limited_sum(i, m, guess, weight[i], scratch, limits)
        else:
            total, threshold = top_sum(terms, padded, m, guess, weight[i], 0.03)
        state.work += size + 60
        scratch.row_sum[i] = total if total > _SMALLEST_WEIGHT else _SMALLEST_WEIGHT
        scratch.threshold[i] = threshold_per_weight = threshold / weight[i]
        flags[i] |= _SUMMED
        if not total <= weight[i]:
            flags[i] |= _LEADS | _IMPORTANT | _AFFORDABLE
            cheapest = threshold - (total - weight[i])
            for j in range(size):
                affordable, picked = not terms[j] < cheapest, terms[j] > threshold
                flags[j] |= _AFFORDABLE * affordable | _IMPORTANT * picked
    return NEEDS_ROWS if state.wanted else OPEN


@subroutine
def conclude_sweep(
    m: int, upper: Floats, weights: Floats, conditions: Conditions, scratch: Scratch
) -> int:
    """Close the node, or drop candidates and update the weights.

    The sweep counter is left at -1 unless another sweep is worth its cost.
    """
    state, flags, weight, row_sum = scratch.state[0], scratch.flags, scratch.weight, scratch.row_sum
    terms, size = scratch.terms, state.candidates
    sweep, state.sweep = state.sweep, -1
    leaders = left = dropped = promoted = 0
    growth = mass = 0.0
    for j in range(size):
        leaders += flags[j] & _LEADS != 0
        if flags[j] & _IMPORTANT and flags[j] & _EXACT:
            emphasis = weight[j] * weight[j] * weight[j]
            growth += emphasis * row_sum[j]
            mass += emphasis * weight[j]
    if leaders == 0:
        return CLOSED
    # An estimate of the Perron root. Above 1, no weights will close the node.
    growth /= mass
    state.excess = int(EXCESS_PER_PICK * m * (growth - 1.0)) if growth < 1e3 else _FAR_FROM_CLOSING

    largest = 0.0
    for j in range(size):
        if flags[j] & _DROPPED or not flags[j] & _AFFORDABLE:
            dropped += not flags[j] & _DROPPED
            upper[conditions.column[scratch.feature[j]]] = weight[j] = terms[j] = 0.0
            flags[j] = _DROPPED
            continue
        left += 1
        if flags[j] & _EXACT:
            # The shift stands in for N's missing diagonal, and stops the weights oscillating.
            terms[j] = (row_sum[j] / growth + weight[j] / m) * m / (m + 1)
        else:
            terms[j] = weight[j]
            promoted += flags[j] & _IMPORTANT != 0
        if terms[j] > largest and flags[j] & _EXACT:
            largest, state.pick = terms[j], j

    # A candidate can be dropped only if it cannot lead: its weight must exceed its row sum. So the
    # weights below the m + 1 largest are raised towards those. Raising them also adds to the
    # other rows' sums, so it is done most where there are many candidates to drop.
    _, marginal = top_sum(terms, size, m + 1, 0.7 * largest, 0.0, 0.01)
    headroom = growth if growth > 1.0 else 1.0
    told = headroom if headroom < 2.0 else 2.0  # The children read it off their weights.
    lift = 0.1 * left / (left + 3 * m)
    for j in range(size):
        if flags[j] != _DROPPED:
            value = terms[j]
            if value < marginal:
                value = value * headroom + lift * (marginal - value)
                value = value if value < marginal else marginal
            value = value / largest if value < largest else 1.0
            weight[j] = row_sum[j] = value = value if value > _SMALLEST_WEIGHT else _SMALLEST_WEIGHT
            weights[scratch.feature[j]] = told * (value if flags[j] & _IMPORTANT else -value)
            flags[j] = _EXACT if flags[j] & (_EXACT | _IMPORTANT) else 0
    state.work += 8 * size + 200
    if 3 * left < 2 * size:
        return REDUCED
    is_unsettled = sweep == 0 and (promoted > 0 or growth < 1 + 1 / m)
    hopeful = growth < 1.0 or 10 * dropped > size or is_unsettled
    if hopeful and sweep + 1 < _MAX_SWEEPS:
        state.sweep = sweep + 1
    return OPEN
