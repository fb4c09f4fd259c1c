"""Local search for the most λmax(A on S) - c(S), by adding, dropping and swapping features.

With x the leading eigenvector on S, each move is valued on the plane of the newcomer and what is
left of x. That value is attained, so every move taken is a gain.
"""

import math

from pyomo_spca.core.common.arrays import Floats, Ints
from pyomo_spca.core.common.compiled import kernel, subroutine

_MAX_MOVES, _MAX_ASCENTS = 60, 25
#: The rows of the workspace.
_VECTOR, _RESIDUAL, _IMAGE, _GAINS, _CLOSED = range(5)
WORKSPACE_ROWS = 5


@kernel
def descend(
    entries: Floats,
    diagonal: Floats,
    costs: Floats,
    is_forced: Floats,
    rows: Floats,
    limits: Floats,
    supports: Ints,
    values: Floats,
    space: Floats,
    slack: Floats,
) -> None:
    """Improve each support in place, and write its λmax, which may fall a little short.

    Supports are padded with -1, and a single feature is first grown to the full size. An excluded
    feature costs inf. No move worsens one of the rows Rz <= limits that it leaves broken; `rows`
    is R', and `slack` has room for one entry for each.
    """
    size, k = len(diagonal), supports.shape[1]
    x, image, gains, closed = space[_VECTOR], space[_IMAGE], space[_GAINS], space[_CLOSED]
    for start in range(len(supports)):
        support, count = supports[start], 0
        for j in range(size):
            closed[j] = costs[j]
        for r in range(len(limits)):
            slack[r] = limits[r]
        while count < k and support[count] >= 0:
            closed[support[count]] = math.inf
            for r in range(len(limits)):
                slack[r] -= rows[support[count], r]
            x[count] = (
                entries[support[0], support[count]] if count else abs(diagonal[support[0]]) + 1e-150
            )
            count += 1
        is_growing, value = count == 1, 0.0
        for move in range(_MAX_MOVES + k + 1):
            value = _ascend(entries, support, count, space)
            for j in range(size):
                image[j] = 0.0
            for at in range(count):
                row, weight = entries[support[at]], x[at]
                for j in range(size):
                    image[j] += weight * row[j]
            is_growing = is_growing and count < k
            best, out, newcomer = -math.inf if is_growing else 1e-10 * abs(value), -1, -1
            # The place `count` stands for dropping nothing.
            for at in range(count if is_growing else 0, count + (count < k)):
                i, own, refund = support[at if at < count else 0], x[at] if at < count else 0.0, 0.0
                if at < count:
                    if is_forced[i]:
                        continue
                    refund = costs[i]
                rest = max(1.0 - own * own, 1e-12)
                without, scale, row = (
                    value - own * own * (value - diagonal[i]) / rest,
                    1.0 / rest,
                    entries[i],
                )
                gain = without - value + refund
                if at < count and count > 1 and gain > best and _is_allowed(rows, slack, i, -1):
                    best, out, newcomer = gain, at, -1
                for j in range(size):
                    half, coupling = 0.5 * (without - diagonal[j]), image[j] - own * row[j]
                    gains[j] = (
                        gain
                        + math.sqrt(half * half + coupling * coupling * scale)
                        - half
                        - closed[j]
                    )
                if at < count == 1:
                    for j in range(size):
                        gains[j] = diagonal[j] - value + refund - closed[j]
                for j in range(size):
                    if gains[j] > best and _is_allowed(rows, slack, i if at < count else -1, j):
                        best, out, newcomer = gains[j], at, j
            if out < 0 and is_growing:
                is_growing = False
                continue
            if out < 0 or move == _MAX_MOVES + k:
                break
            if out < count:
                i, count = support[out], count - 1
                closed[i], support[out], x[out], support[count] = (
                    costs[i],
                    support[count],
                    x[count],
                    -1,
                )
                for r in range(len(limits)):
                    slack[r] += rows[i, r]
            if newcomer >= 0:
                support[count], closed[newcomer] = newcomer, math.inf
                x[count] = math.copysign(1.0 / math.sqrt(count + 1), image[newcomer])
                count += 1
                for r in range(len(limits)):
                    slack[r] -= rows[newcomer, r]
        values[start] = value


@subroutine
def _is_allowed(rows: Floats, slack: Floats, out: int, newcomer: int) -> bool:
    for r in range(len(slack)):
        change = (rows[newcomer, r] if newcomer >= 0 else 0.0) - (rows[out, r] if out >= 0 else 0.0)
        if change > 0 and change > slack[r]:
            return False
    return True


@subroutine
def _ascend(entries: Floats, support: Ints, count: int, space: Floats) -> float:
    """Move the vector towards the leading eigenvector by exact line searches. Return its value."""
    x, residual, value = space[_VECTOR], space[_RESIDUAL], 0.0
    for step in range(_MAX_ASCENTS + 1):
        norm = 1e-300
        for a in range(count):
            norm += x[a] * x[a]
        norm, value, squares, curvature = 1.0 / math.sqrt(norm), 0.0, 0.0, 0.0
        for a in range(count):
            x[a] *= norm
        for a in range(count):
            row, total = entries[support[a]], 0.0
            for b in range(count):
                total += row[support[b]] * x[b]
            residual[a] = total
            value += total * x[a]
        for a in range(count):
            residual[a] -= value * x[a]
            squares += residual[a] * residual[a]
        if squares <= 1e-9 * value * value or step == _MAX_ASCENTS:
            break
        for a in range(count):
            row, total = entries[support[a]], 0.0
            for b in range(count):
                total += row[support[b]] * residual[b]
            curvature += total * residual[a]
        half = 0.5 * (value - curvature / squares)
        length = (math.sqrt(half * half + squares) - half) / squares
        for a in range(count):
            x[a] += length * residual[a]
    return value
