"""The arrays that the search's kernels read and write, and the codes that they return."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from pyomo_spca.core.common.arrays import Bools, Floats, Ints

# What bounding a node, or exploring a tree, ends in.
CLOSED = 0  # No support below reaches the level.
OPEN = 1  # Undecided: branch.
REACHED = 2  # The fixed features alone reach the level.
REDUCED = 3  # So many candidates were dropped that the node is worth starting afresh.
NEEDS_ROWS = 4  # Rows of a matrix are not in the store.
PAUSED = 5  # The work allowed is spent.
LEAF = 6  # A whole selection that no bound or row excludes.

#: How many of the host's rows, besides groups, one node takes into its bound.
MAX_KNAPSACKS = 24
#: The entries that one turn of a vectorised loop takes.
PADDING = 16
#: The unit of a node's `excess`.
EXCESS_PER_PICK = 10**6


class Rows(NamedTuple):
    """Linear rows a'x <= limit, in compressed sparse row form."""

    start: Ints
    column: Ints
    coefficient: Floats
    limit: Floats
    #: A common divisor of each row's coefficients on selections, or 0.
    divisor: Floats
    #: The rows that are worth a multiplier inside the bound, most promising first.
    knapsacks: Ints
    #: By column.
    is_integer: Bools
    #: By column: an integer column that must be positive for this one to be 1, or -1.
    opener: Ints


class Conditions(NamedTuple):
    """Conditions λmax(matrix on the selected features) >= gain * x[variance].

    Arrays by feature hold all conditions end to end: c has those from first[c] to first[c + 1].
    """

    first: Ints
    k: Ints
    variance: Ints
    gain: Floats
    #: By feature: the column of its selection.
    column: Ints
    diagonal: Floats
    #: Entry (m - 1, f) bounds the norm of any m off-diagonal entries of feature f's row.
    row_norm: Floats
    #: By feature: its group, or -1. At most group_limit[g] features of group g are selected.
    group: Ints
    group_limit: Ints


class Store(NamedTuple):
    """The matrix rows at hand."""

    entries: Floats
    #: By feature: where its row begins in `entries`, or -1.
    start: Ints
    #: The features whose rows a kernel asks for.
    wanted: Ints


class Stack(NamedTuple):
    """The open nodes, deepest last. A node is a box of column bounds."""

    lower: Floats
    upper: Floats
    #: By feature: the bound's weights as the parent left them, negative if unimportant. The largest
    #: is the parent's estimate of the Perron root, kept between 1 and 2.
    weights: Floats
    #: Room for a batch of leaves: the first condition's features, padded with -1. With no room,
    #: each leaf goes to Python as a box.
    leaves: Ints


#: The counters of a tree, and of its node in progress.
_STATE = np.dtype(
    [
        (name, np.int64)
        for name in (
            *("depth", "nodes", "spectral_closings", "work"),
            "leaves",  # How many are in the batch.
            "wanted",  # How many rows the store must fetch.
            "condition",  # The condition being bounded, or -1 between nodes.
            *("branch", "branch_rank"),  # The best column to branch on so far, and its `excess`.
            *("candidates", "fixed"),  # How many features of each kind the condition has.
            "sweep",  # The power step in progress, or -1.
            "pick",  # The candidate that this condition would branch on.
            "excess",  # How far this condition is from closing the node.
            "cached",  # The entries of `Scratch.cache` in use.
            *("knapsacks", "grouped"),  # How many rows are priced, and whether a group binds.
        )
    ],
    align=True,
)


class Scratch(NamedTuple):
    """The node in progress. Most arrays are by candidate, and the fixed features follow."""

    #: One record of `_STATE`.
    state: Any
    feature: Ints
    #: W of the Schur complement B = Σ + W'W, one row for each eliminated feature.
    eliminated: Floats
    #: 1 / sqrt(level - B_jj).
    scale: Floats
    #: The norm of each column of W.
    coupling: Floats
    weight: Floats
    row_sum: Floats
    threshold: Floats
    #: g of `pair_weights.py`.
    profile: Floats
    flags: Ints
    terms: Floats
    #: Rows of N, and where each candidate's row begins in it, or -1.
    cache: Floats
    cache_start: Ints


class Limits(NamedTuple):
    """The host's rows as they limit the picks of the node in progress."""

    #: Knapsack rows by candidate, the slack left in each, and their multipliers.
    cost: Floats
    slack: Floats
    multiplier: Floats
    #: By column: its candidate's position, or -1.
    position: Ints
    group: Ints
    #: By group: how many more may be picked, and where its places begin in `place`.
    group_slack: Ints
    group_start: Ints
    place: Ints
    #: The terms less their prices, and those that their groups let stand.
    reduced: Floats
    admitted: Floats


def new_scratch(features: int, eliminations: int) -> Scratch:
    """Allocate for conditions of at most this many features. Untouched pages cost nothing."""
    feature, flags, cache_start = np.empty((3, features), np.int64)
    scale, coupling, weight, row_sum, threshold, profile, terms = np.empty((7, features + PADDING))
    state = np.zeros(1, _STATE)
    state["condition"] = state["sweep"] = -1
    cache = np.empty(min(features * features, 2**22) + features)
    eliminated = np.empty(eliminations * features)
    return Scratch(
        state, feature, eliminated, scale, coupling, weight, row_sum, threshold, profile, flags,
        terms, cache, cache_start,
    )  # fmt: skip


def new_limits(features: int, columns: int, groups: int) -> Limits:
    """Allocate for a model of this size."""
    slack, multiplier = np.zeros((2, MAX_KNAPSACKS))
    group, place = np.empty((2, features), np.int64)
    group_slack, group_start = np.empty((2, groups + 1), np.int64)
    reduced, admitted = np.empty((2, features))
    cost, position = np.empty((MAX_KNAPSACKS, features)), np.full(columns, -1, np.int64)
    return Limits(
        cost, slack, multiplier, position, group, group_slack, group_start, place, reduced, admitted
    )
