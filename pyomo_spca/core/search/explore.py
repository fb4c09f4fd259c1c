"""The depth-first loop over nodes."""

from pyomo_spca.core.compiled import kernel
from pyomo_spca.core.search.bound import (
    coarse_sums,
    conclude_sweep,
    eliminate,
    exact_sums,
    start_sweeps,
)
from pyomo_spca.core.search.layout import (
    BRANCH,
    BRANCH_RANK,
    CANDIDATES,
    CLOSED,
    DEPTH,
    EXCESS,
    FIXED,
    NEEDS_ROWS,
    NODES,
    OPEN,
    PAUSED,
    PICK,
    REACHED,
    REDUCED,
    SIDE,
    SPECTRAL_CLOSINGS,
    SWEEP,
    WITNESS,
    WORK,
    Limits,
    Rows,
    Scratch,
    Sides,
    Stack,
    Store,
)
from pyomo_spca.core.search.limits import gather_limits
from pyomo_spca.core.search.propagation import propagate


@kernel
def explore(
    rows: Rows,
    sides: Sides,
    store: Store,
    stack: Stack,
    scratch: Scratch,
    limits: Limits,
    soft_work: int,
    max_work: int,
) -> int:
    """Work on the deepest open node until the tree is closed or Python is needed.

    It pauses between nodes after `soft_work`, and inside one after `max_work`. A call takes
    up where the last one stopped. A witness is left just above the top of the stack.
    """
    state = scratch.state
    while state[DEPTH] > 0:
        top = state[DEPTH] - 1
        lower, upper, weights = stack.lower[top], stack.upper[top], stack.weights[top]
        if state[SIDE] < 0:
            if state[WORK] > soft_work:
                return PAUSED
            passes = propagate(rows, lower, upper)
            state[NODES] += 1
            state[WORK] += 2 * abs(passes) * len(rows.column) + 300
            if passes < 0:
                state[DEPTH] -= 1
                continue
            state[SIDE], state[BRANCH] = 0, -1

        side, outcome = state[SIDE], OPEN
        is_new = state[SWEEP] < 0
        if is_new:
            gain = sides.gain[side]
            level = gain * (lower if gain > 0 else upper)[sides.variance[side]]
            outcome = eliminate(side, level, lower, upper, sides, store, scratch)
        picks = sides.k[side] - state[FIXED]
        picks = picks if picks < state[CANDIDATES] else state[CANDIDATES]
        if is_new and state[SWEEP] == 0:
            start_sweeps(weights, scratch)
            gather_limits(rows, sides, lower, upper, picks, scratch, limits)
        while state[SWEEP] >= 0:
            if is_new:
                coarse_sums(picks - 1, sides, scratch)
            outcome = exact_sums(sides.first[side], picks - 1, max_work, store, scratch, limits)
            if outcome != OPEN:
                return outcome
            outcome = conclude_sweep(picks - 1, upper, weights, sides, scratch)
            is_new = True
        if outcome == NEEDS_ROWS:
            return outcome
        if outcome == CLOSED or outcome == REDUCED:  # noqa: SIM109 (numba needs the plain form)
            state[SIDE] = -1
            state[DEPTH] -= outcome == CLOSED
            state[SPECTRAL_CLOSINGS] += outcome == CLOSED
            continue

        # Branch on the side that is nearest to closing, and last on one at its level.
        rank = state[EXCESS] + (outcome == REACHED)
        if state[PICK] >= 0 and (state[BRANCH] < 0 or rank < state[BRANCH_RANK]):
            state[BRANCH], state[BRANCH_RANK] = sides.column[scratch.feature[state[PICK]]], rank
        state[SIDE] += 1
        if state[SIDE] < len(sides.k):
            continue
        state[SIDE] = -1
        column = state[BRANCH]
        if column < 0:
            state[DEPTH] -= 1
            return WITNESS
        if lower[column] == upper[column]:
            continue  # A later side dropped it.
        opener = rows.opener[column]
        if opener >= 0 and lower[opener] < upper[opener]:
            column = opener
        for j in range(len(lower)):
            stack.lower[top + 1, j] = lower[j]
            stack.upper[top + 1, j] = upper[j]
        for j in range(len(weights)):
            stack.weights[top + 1, j] = weights[j]
        stack.lower[top + 1, column], upper[column] = 1.0, 0.0
        state[DEPTH] += 1
    return CLOSED
