"""The best nonnegative loadings on one support, against enumeration."""

import itertools

import numpy as np
import pytest

from pyomo_spca.core.common.clock import Clock, OutOfTimeError
from pyomo_spca.core.support import nonnegative
from pyomo_spca.core.support.nonnegative import leading_nonnegative

#: Minus Horn's matrix: the maximum is 0, but no sum of a semidefinite and a nonnegative matrix
#: proves it.
HORN = 2.0 * (np.roll(np.eye(5), 1, 0) + np.roll(np.eye(5), -1, 0)) - 1


def enumerated_maximum(block):
    best = -np.inf
    for size in range(1, len(block) + 1):
        faces = np.array(list(itertools.combinations(range(len(block)), size)))
        parts = block[faces[:, :, None], faces[:, None, :]]
        points = np.abs(np.linalg.eigh(parts)[1][:, :, -1])
        reached = np.einsum("fi,fij,fj->f", points, parts, points)
        best = max(best, reached.max())
    return best


def blocks(count):
    rng = np.random.default_rng(0)
    for case in range(count):
        size = rng.integers(2, 10)
        square, whole = rng.normal(size=(size, size)), rng.integers(-1, 2, (size, size))
        kinds = square + square.T, square @ square.T, -square @ square.T, 1.0 * (whole + whole.T)
        yield kinds[case % 4] * 10.0 ** rng.integers(-12, 13)


def check(block, level=-np.inf):
    value, point = leading_nonnegative(block, level, Clock(np.inf))
    best, rounding = enumerated_maximum(block), 1e-9 * np.abs(block).max()
    assert point.min() >= 0
    assert point @ point == pytest.approx(1)
    assert point @ block @ point == pytest.approx(value, rel=0, abs=rounding)
    assert value <= best + rounding
    assert value >= best - rounding or best <= level + rounding


def test_the_maximum_equals_enumeration():
    for block in [HORN, np.zeros((3, 3)), *blocks(200)]:
        check(block)


def test_branching_is_exact_without_the_relaxation_or_the_ascent(monkeypatch):
    monkeypatch.setattr(nonnegative, "_MAX_BOUNDS", 0)
    monkeypatch.setattr(nonnegative, "_MAX_ASCENT_STEPS", 0)
    for block in blocks(60):
        check(block)


def test_a_maximum_above_the_level_is_found_in_full():
    for block in blocks(80):
        check(block, enumerated_maximum(block) - 0.2 * np.abs(block).max())


def test_only_a_search_needs_time():
    with pytest.raises(OutOfTimeError):
        leading_nonnegative(HORN, -np.inf, Clock(0))
    value, point = leading_nonnegative(HORN, np.inf, Clock(0))
    assert point.min() >= 0
    assert value == pytest.approx(point @ HORN @ point)
