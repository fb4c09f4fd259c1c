"""The host's rows inside the bound: the best sum of terms that they let a node pick."""

import math

import numpy as np

from pyomo_spca.core.common.arrays import Floats
from pyomo_spca.core.common.compiled import subroutine
from pyomo_spca.core.common.tolerances import SUM_ERROR
from pyomo_spca.core.tree.buffers import MAX_KNAPSACKS, Conditions, Limits, Rows, Scratch
from pyomo_spca.core.tree.top_sum import top_sum

_MAX_TRIALS = 10
#: Larger multipliers would cancel away the digits that the bound relies on.
_MAX_MULTIPLIER = 100.0


@subroutine
def gather_limits(
    rows: Rows,
    conditions: Conditions,
    lower: Floats,
    upper: Floats,
    picks: int,
    scratch: Scratch,
    limits: Limits,
) -> None:
    """Restate the rows on the node's candidates, with every other column at its least."""
    state, feature = scratch.state[0], scratch.feature
    size = state.candidates
    groups = len(conditions.group_limit)
    state.grouped = state.knapsacks = 0
    if groups:
        for g in range(groups):
            limits.group_slack[g] = conditions.group_limit[g]
            limits.group_start[g + 1] = 0
        for j in range(size + state.fixed):
            g = limits.group[j] = conditions.group[feature[j]]
            if g >= 0 and j < size:
                limits.group_start[g + 1] += 1
            elif g >= 0:
                limits.group_slack[g] -= 1
        limits.group_start[0] = 0
        for g in range(groups):
            members = limits.group_start[g + 1]
            if limits.group_slack[g] < members:
                state.grouped = 1
            else:
                limits.group_slack[g] = members
            limits.group_start[g + 1] = limits.group_start[g] + limits.group_slack[g]
    if len(rows.knapsacks) == 0:
        return
    for j in range(size):
        limits.position[conditions.column[feature[j]]] = j
    for index in range(len(rows.knapsacks)):
        row = rows.knapsacks[index]
        slack, magnitude, positive, largest, touched = rows.limit[row], 0.0, 0.0, 0.0, False
        for at in range(rows.start[row], rows.start[row + 1]):
            a, column = rows.coefficient[at], rows.column[at]
            if limits.position[column] >= 0:
                touched = True
                positive += a if a > 0 else 0.0
                largest = a if a > largest else largest
            else:
                least = a * (lower[column] if a > 0 else upper[column])
                slack -= least
                magnitude += abs(least)
        slack += SUM_ERROR * (magnitude + abs(rows.limit[row]))
        state.work += 4 * (rows.start[row + 1] - rows.start[row])
        if not touched or slack >= positive or slack >= picks * largest:
            continue
        if rows.divisor[row] > 0:
            slack = rows.divisor[row] * (np.floor(slack / rows.divisor[row] + 1e-6) + 1e-6)
        cost = limits.cost[state.knapsacks]
        for j in range(size):
            cost[j] = 0.0
        for at in range(rows.start[row], rows.start[row + 1]):
            if limits.position[rows.column[at]] >= 0:
                cost[limits.position[rows.column[at]]] = rows.coefficient[at]
        limits.slack[state.knapsacks] = slack
        limits.multiplier[state.knapsacks] = 0.0
        state.knapsacks += 1
        if state.knapsacks == MAX_KNAPSACKS:
            break
    for j in range(size):
        limits.position[conditions.column[feature[j]]] = -1


@subroutine
def limited_sum(
    leader: int, m: int, guess: float, target: float, scratch: Scratch, limits: Limits
) -> tuple[float, float]:
    """Bound the sum of at most m terms that the rows allow beside the candidate `leader`.

    For any multipliers π >= 0 on the knapsack rows Az <= slack, the sum is at most
    π'(slack - A_leader) plus the best sum of the reduced terms, term_j - π'A_j, that the groups
    allow; and that best sum is greedy. The multipliers are improved one at a time, starting
    from those of the last row, which are kept per unit of `target`.

    Like `top_sum`, this returns the threshold t too. The terms are replaced by the reduced
    ones: picking j lowers the bound by at least t - term_j.
    """
    state, terms = scratch.state[0], scratch.terms
    reduced, admitted, multiplier = limits.reduced, limits.admitted, limits.multiplier
    size = state.candidates
    moving, best_at, best = -1, 0.0, math.inf
    # The bound is convex in the moving multiplier: these tangents lie on either condition of its
    # minimum, once their slopes are nonzero.
    low_at = low_bound = low_slope = high_at = high_bound = high_slope = 0.0
    settled, trial = 0, 0
    while True:
        bound = _price_terms(leader, target, scratch, limits)
        picked, guess = top_sum(admitted, size, m, guess, target - bound, 0.01)
        bound += picked
        trial += 1
        state.work += (3 + 2 * state.grouped) * size + 200
        if moving >= 0 and bound < best:
            best_at, best = multiplier[moving], bound
        if trial > _MAX_TRIALS or bound <= 0.5 * target:
            break

        choices = ~settled if moving < 0 else 1 << moving
        slope, chosen = _steepest_row(leader, choices, guess, scratch, limits)
        if moving < 0:
            if chosen < 0:
                break
            moving, best_at, best = chosen, multiplier[chosen], bound
            low_slope = high_slope = 0.0
        at = multiplier[moving]
        if slope < 0:
            low_at, low_bound, low_slope = at, bound, slope
        elif slope > 0:
            high_at, high_bound, high_slope = at, bound, slope
        done = slope == 0 or trial == _MAX_TRIALS
        if low_slope < 0 < high_slope:
            gap = (high_bound - low_bound) / target + low_slope * low_at - high_slope * high_at
            at = gap / (low_slope - high_slope)
            floor = low_bound + low_slope * (at - low_at) * target
            done |= best - floor <= 0.05 * abs(best - target) or not at >= 0
        elif high_slope > 0:
            at = 0.6 * at if trial < 3 else 0.0
        elif at > 0:
            at *= 1.6 * trial
        else:
            at = 0.2 * bound / (target * (abs(limits.slack[moving]) - slope))
        multiplier[moving] = best_at if done else at if at < _MAX_MULTIPLIER else _MAX_MULTIPLIER
        if done:
            settled |= 1 << moving
            moving = -1
    for j in range(size):
        terms[j] = reduced[j]
    return bound, guess


@subroutine
def _price_terms(leader: int, unit: float, scratch: Scratch, limits: Limits) -> float:
    """Write the reduced and the admitted terms, and return π'(slack - A_leader)."""
    reduced, size, total = limits.reduced, scratch.state[0].candidates, 0.0
    for j in range(size):
        reduced[j] = scratch.terms[j]
    for row in range(scratch.state[0].knapsacks):
        price, cost = limits.multiplier[row] * unit, limits.cost[row]
        if price > 0:
            total += price * (limits.slack[row] - cost[leader])
            for j in range(size):
                reduced[j] -= price * cost[j]
    reduced[leader] = 0.0
    for j in range(size):
        limits.admitted[j] = reduced[j]
    if scratch.state[0].grouped:
        _admit_by_group(leader, size, limits)
    return total


@subroutine
def _steepest_row(
    leader: int, choices: int, threshold: float, scratch: Scratch, limits: Limits
) -> tuple[float, int]:
    """Return the slope and the row, among the bits of `choices`, whose multiplier gains most.

    The slope along a multiplier is the slack that the picks leave in its row.
    """
    slope, steepest, chosen = 0.0, 0.0, -1
    for row in range(scratch.state[0].knapsacks):
        if choices >> row & 1:
            cost = limits.cost[row]
            used = squares = 0.0
            for j in range(scratch.state[0].candidates):
                used += cost[j] if limits.admitted[j] > threshold else 0.0
                squares += cost[j] * cost[j]
            left = limits.slack[row] - cost[leader] - used
            if (left < 0 or limits.multiplier[row] > 0) and left * left > steepest * squares:
                slope, steepest, chosen = left, left * left / squares, row
    return slope, chosen


@subroutine
def _admit_by_group(leader: int, size: int, limits: Limits) -> None:
    """Zero all terms of each group but the largest that it has slack for."""
    admitted, place, group_start = limits.admitted, limits.place, limits.group_start
    # The leader's own term is zero, so it marks a free place.
    for at in range(size):
        place[at] = leader
    for j in range(size):
        g = limits.group[j]
        if g < 0:
            continue
        first = group_start[g]
        at = first + limits.group_slack[g] - (g == limits.group[leader]) - 1
        if at < first or admitted[j] <= admitted[place[at]]:
            admitted[j] = 0.0
            continue
        admitted[place[at]] = 0.0
        while at > first and admitted[place[at - 1]] < admitted[j]:
            place[at] = place[at - 1]
            at -= 1
        place[at] = j
