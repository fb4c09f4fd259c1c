"""The sum of the m largest terms, without sorting."""

from pyomo_spca.core.common.arrays import Floats
from pyomo_spca.core.common.compiled import subroutine


@subroutine
def top_sum(
    terms: Floats, size: int, m: int, guess: float, target: float, precision: float
) -> tuple[float, float]:
    """Return an upper bound on the sum of at most m of terms[:size], and its threshold t.

    Every t >= 0 gives the bound m t + Σ max(0, term - t), so the result is valid however
    early the search for t stops. It stops within `precision` times its distance from
    `target`. Each pass vectorises, which makes this several times faster than selection.
    """
    threshold = guess if guess > 0.0 else 0.0
    # The terms above the nearest thresholds known to be too low and too high.
    low_count, low_sum, high_count, high_sum = -1, 0.0, 0, 0.0
    passes, overshot = 0, False
    while True:
        count, total = 0, 0.0
        for j in range(size):
            above = terms[j] > threshold
            count += above
            total += terms[j] if above else 0.0
        bound = total + (m - count) * threshold
        passes += 1
        if count == m or (count < m and threshold == 0.0) or passes == 40:
            return bound, threshold
        if count > m:
            low_count, low_sum = count, total
        else:
            high_count, high_sum, overshot = count, total, True
        between = (low_sum - high_sum) / (low_count - high_count) if low_count > 0 else 0.0
        attained = high_sum + (m - high_count) * between
        if bound - attained <= precision * abs(bound - target) + 1e-14 * bound:
            return bound, threshold
        if low_count < 0:
            threshold *= 0.0 if passes == 4 else 1.0 - 0.11 * passes * (2.0 - count / m)
        elif not overshot and passes < 4:
            threshold += (between - threshold) * (1.0 - m / count) * passes
        else:
            threshold = between
