"""The depth-first loop over nodes."""

from pyomo_spca.core.common.compiled import kernel
from pyomo_spca.core.tree.buffers import (
    CLOSED,
    LEAF,
    NEEDS_ROWS,
    OPEN,
    PAUSED,
    REACHED,
    REDUCED,
    Conditions,
    Limits,
    Rows,
    Scratch,
    Stack,
    Store,
)
from pyomo_spca.core.tree.propagation import propagate
from pyomo_spca.core.tree.row_pricing import gather_limits
from pyomo_spca.core.tree.spectral_bound import (
    coarse_sums,
    conclude_sweep,
    eliminate,
    exact_sums,
    start_sweeps,
)


@kernel
def explore(
    rows: Rows,
    conditions: Conditions,
    store: Store,
    stack: Stack,
    scratch: Scratch,
    limits: Limits,
    soft_work: int,
    max_work: int,
) -> int:
    """Work on the deepest open node until the tree is closed or Python is needed.

    It pauses between nodes after `soft_work`, and inside one after `max_work`. A call takes
    up where the last one stopped. A leaf is left just above the top of the stack.
    """
    state = scratch.state[0]
    while state.depth > 0:
        top = state.depth - 1
        lower, upper, weights = stack.lower[top], stack.upper[top], stack.weights[top]
        if state.condition < 0:
            if state.work > soft_work:
                return PAUSED
            passes = propagate(rows, lower, upper)
            state.nodes += 1
            state.work += 2 * abs(passes) * len(rows.column) + 300
            if passes < 0:
                state.depth -= 1
                continue
            state.condition, state.branch = 0, -1

        condition, outcome = state.condition, OPEN
        is_new = state.sweep < 0
        if is_new:
            gain = conditions.gain[condition]
            level = gain * (lower if gain > 0 else upper)[conditions.variance[condition]]
            outcome = eliminate(condition, level, lower, upper, conditions, store, scratch)
        picks = conditions.k[condition] - state.fixed
        picks = picks if picks < state.candidates else state.candidates
        if is_new and state.sweep == 0:
            start_sweeps(picks - 1, weights, scratch)
            gather_limits(rows, conditions, lower, upper, picks, scratch, limits)
        while state.sweep >= 0:
            if is_new:
                coarse_sums(picks - 1, conditions, scratch)
            outcome = exact_sums(
                conditions.first[condition], picks - 1, max_work, store, scratch, limits
            )
            if outcome != OPEN:
                return outcome
            outcome = conclude_sweep(picks - 1, upper, weights, conditions, scratch)
            is_new = True
        if outcome == NEEDS_ROWS:
            return outcome
        if outcome == CLOSED or outcome == REDUCED:  # noqa: SIM109 (numba needs the plain form)
            state.condition = -1
            state.depth -= outcome == CLOSED
            state.spectral_closings += outcome == CLOSED
            continue

        # Branching on the condition that is nearest to closing ends the node soonest. One whose
        # fixed features have reached its level can never close, so it comes last.
        rank = state.excess + (outcome == REACHED)
        if state.pick >= 0 and (state.branch < 0 or rank < state.branch_rank):
            state.branch, state.branch_rank = conditions.column[scratch.feature[state.pick]], rank
        state.condition += 1
        if state.condition < len(conditions.k):
            continue
        state.condition = -1
        column = state.branch
        if column < 0:
            state.depth -= 1
            if len(stack.leaves):
                leaf, size = stack.leaves[state.leaves], 0
                for f in range(conditions.first[1]):
                    if lower[conditions.column[f]] > 0.5:
                        leaf[size] = f
                        size += 1
                for j in range(size, len(leaf)):
                    leaf[j] = -1
                state.leaves += 1
            if state.leaves == len(stack.leaves):
                return LEAF
            continue
        if lower[column] == upper[column]:
            continue  # A later condition dropped it.
        opener = rows.opener[column]
        if opener >= 0 and lower[opener] < upper[opener]:
            column = opener
        for j in range(len(lower)):
            stack.lower[top + 1, j] = lower[j]
            stack.upper[top + 1, j] = upper[j]
        for j in range(len(weights)):
            stack.weights[top + 1, j] = weights[j]
        stack.lower[top + 1, column], upper[column] = 1.0, 0.0
        state.depth += 1
    return CLOSED
