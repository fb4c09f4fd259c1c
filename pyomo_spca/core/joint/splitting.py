"""A tree for g(S), the sum of the r largest eigenvalues of a semidefinite Σ on S.

Write Σ = A'A, G = Σ_{i in F} a_i a_i' for the fixed features, and h for the sum of the r largest
eigenvalues. As h is convex and homogeneous, m more features T have

    g(F + T) <= Σ_{j in T} h(G / m + a_j a_j').

In the eigenvectors of Σ on F, each term is h of an arrow matrix, whose eigenvalues are bracketed
by bisection. A node takes its worst candidate first, and leaves it the better ones to go with.
"""

import math
from typing import NamedTuple

import numpy as np

from pyomo_spca.core.common.arrays import Floats, Ints
from pyomo_spca.core.common.compiled import kernel, subroutine

_LEAVES = 512
_BISECTIONS, _LAST_BISECTIONS, _SWEEPS, _SMALL = 9, 24, 12, 1e-4


class Path(NamedTuple):
    """The nodes from the root down. The first index is the number of fixed features."""

    #: Candidates by rising term, their terms, how many there are, and which is next.
    candidates: Ints
    terms: Floats
    size: Ints
    place: Ints
    #: Bounds on the falling eigenvalues of Σ on F, and each candidate's links to their vectors.
    eigenvalues: Floats
    links: Floats
    #: The depth, the nodes and the work so far.
    state: Ints
    #: Scratch: two square matrices, five rows by candidate, and a ranking.
    squares: Floats
    rows: Floats
    ranking: Ints
    leaves: Ints

    @classmethod
    def of(cls, size: int, k: int) -> "Path":
        """Return the buffers for so many features."""
        whole = np.int64
        return cls(
            np.zeros((k + 1, size), whole), np.zeros((k + 1, size)), np.zeros(k + 1, whole),
            np.zeros(k + 1, whole), np.zeros((k + 1, k + 1)), np.zeros((k + 1, k, size)),
            np.zeros(3, whole), np.zeros((2, k, k)), np.zeros((5 + k, size)), np.zeros(size, whole),
            np.zeros((_LEAVES, k), whole),
        )  # fmt: skip


@kernel
def explore(sigma: Floats, r: int, forced: int, level: float, path: Path, stop: int) -> int:
    """Go on until the work is `stop`, the depth is -1 or the leaves are full. Count the leaves.

    The first candidates are forced.
    """
    k, state, found = len(path.size) - 1, path.state, 0
    while state[0] >= 0 and state[2] < stop and found < len(path.leaves):
        depth = state[0]
        at, count, terms = path.place[depth], path.size[depth], path.terms[depth]
        picks, path.place[depth] = k - depth, at + 1
        if at > count - picks or (depth < forced and at > 0):
            state[0] -= 1
            continue
        room = terms[at] - level
        for j in range(count - picks + 1, count):
            room += terms[j]
        if room <= 0:
            continue
        if picks == 1:
            for above in range(k):
                path.leaves[found, above] = path.candidates[above, path.place[above] - 1]
            found += 1
            continue
        # A companion may fall short of the least of the best ones by `room`.
        first = at + 1
        while terms[first] + room < terms[count - picks + 1]:
            first += 1
        _fix(sigma, depth, at, first, path)
        _rank(sigma, r, depth + 1, depth + 1 < forced, path)
        state[0] += 1
        state[1] += 1
        state[2] += 150 + (depth + 1) * (5 * (depth + 1) ** 2 + (count - first) * (4 * r + 2))
    return found


@subroutine
def _fix(sigma: Floats, depth: int, at: int, first: int, path: Path) -> None:
    """Write the child that fixes a candidate, and keeps those from `first` on, all unranked."""
    feature, size, count = path.candidates[depth, at], depth + 1, path.size[depth] - first
    arrow, turn, old = path.squares[0], path.squares[1], path.links[depth]
    for i in range(size):
        for j in range(size):
            arrow[i, j], turn[i, j] = 0.0, 1.0 * (i == j)
    for i in range(depth):
        arrow[i, i], arrow[i, depth], arrow[depth, i] = (
            path.eigenvalues[depth, i],
            old[i, at],
            old[i, at],
        )
    arrow[depth, depth] = sigma[feature, feature]
    error, newest = _diagonalise(arrow, turn, size), path.rows[0]
    for j in range(count):
        path.candidates[size, j] = path.candidates[depth, first + j]
        newest[j] = sigma[feature, path.candidates[size, j]]
    for i in range(size):
        rank = 0
        for j in range(size):
            rank += arrow[j, j] > arrow[i, i] or (arrow[j, j] == arrow[i, i] and j < i)
        path.eigenvalues[size, rank], links, weight = (
            arrow[i, i] + error,
            path.rows[5 + rank],
            turn[i, depth],
        )
        for j in range(count):
            links[j] = weight * newest[j]
        for q in range(depth):
            weight, source = turn[i, q], old[q, first:]
            for j in range(count):
                links[j] += weight * source[j]
    path.size[size], path.place[size] = count, 0


@subroutine
def _diagonalise(matrix: Floats, turn: Floats, size: int) -> float:
    """Apply Jacobi's rotations, also to the rows of `turn`. Return a bound on what is left."""
    small = 0.0
    for i in range(size):
        small += _SMALL * matrix[i, i]
    for _ in range(_SWEEPS):
        is_done = True
        for q in range(size - 1, 0, -1):
            for p in range(q):
                entry = matrix[p, q]
                if abs(entry) <= small:
                    continue
                half, is_done = (matrix[q, q] - matrix[p, p]) / 2, False
                tangent = entry / (
                    half + math.copysign(math.sqrt(half * half + entry * entry), half)
                )
                cosine = 1 / math.sqrt(1 + tangent * tangent)
                sine, low, high = (
                    tangent * cosine,
                    matrix[p, p] - tangent * entry,
                    matrix[q, q] + tangent * entry,
                )
                for j in range(size):
                    a, b = matrix[p, j], matrix[q, j]
                    matrix[p, j] = matrix[j, p] = cosine * a - sine * b
                    matrix[q, j] = matrix[j, q] = sine * a + cosine * b
                    a, b = turn[p, j], turn[q, j]
                    turn[p, j], turn[q, j] = cosine * a - sine * b, sine * a + cosine * b
                matrix[p, p], matrix[q, q], matrix[p, q], matrix[q, p] = low, high, 0.0, 0.0
        if is_done:
            break
    left = 0.0
    for q in range(size):
        for p in range(q):
            left += 2 * matrix[p, q] ** 2
    return math.sqrt(left)


@subroutine
def _rank(sigma: Floats, r: int, depth: int, is_forced: bool, path: Path) -> None:
    """Compute the candidates' terms, and store them in rising order."""
    count, picks, values = path.size[depth], len(path.size) - 1 - depth, path.eigenvalues[depth]
    own, low, width, secular, totals = (
        path.rows[0],
        path.rows[1],
        path.rows[2],
        path.rows[3],
        path.rows[4],
    )
    # Everything is multiplied by m, so that the arrow has the eigenvalues of Σ on F for its shaft.
    for j in range(count):
        own[j], totals[j] = picks * sigma[path.candidates[depth, j], path.candidates[depth, j]], 0.0
    if depth < r:
        trace = 0.0
        for i in range(depth):
            trace += values[i]
        for j in range(count):
            totals[j] = own[j] + trace
    for root in range(r if depth >= r else 0):
        gap = values[root - 1] - values[root] if root else math.inf
        for j in range(count):
            low[j], width[j] = values[root], min(own[j], gap)
        for _ in range(_BISECTIONS if picks > 1 else _LAST_BISECTIONS):
            for j in range(count):
                width[j] *= 0.5
                secular[j] = 0.0
            for i in range(depth):
                links, value = path.rows[5 + i], values[i]
                for j in range(count):
                    secular[j] += links[j] * links[j] / (low[j] + width[j] - value)
            for j in range(count):
                # A NaN, from a bracket of no width, counts as below the root.
                is_above = low[j] + width[j] - own[j] > picks * secular[j]
                low[j] += 0.0 if is_above else width[j]
        for j in range(count):
            totals[j] += low[j] + width[j]

    ranking = path.ranking
    for j in range(count):
        at = j
        while at > 0 and not is_forced and totals[ranking[at - 1]] > totals[j]:
            ranking[at] = ranking[at - 1]
            at -= 1
        ranking[at], own[j] = j, path.candidates[depth, j]
    for j in range(count):
        path.candidates[depth, j] = int(own[ranking[j]])
        path.terms[depth, j] = 1e300 if is_forced else totals[ranking[j]] / picks
        for i in range(depth):
            path.links[depth, i, j] = path.rows[5 + i, ranking[j]]
