"""The semidefinite bound against enumeration."""

from itertools import combinations

import numpy as np
import pytest

from pyomo_spca.core.bounds.eigenspace import prove_eigenvalue_bound
from pyomo_spca.core.bounds.semidefinite import SemidefiniteBound, dominating_matrix
from pyomo_spca.core.common.clock import Clock
from pyomo_spca.core.inputs.matrices import read_matrix
from pyomo_spca.core.matrix import FactoredMatrix
from pyomo_spca.core.support.eigenvalue import Eigenvalue
from pyomo_spca.core.support.nonnegative import Nonnegative

NO_LIMIT = Clock(np.inf)


def extreme_component(matrix, support, nonnegative=False):
    return (Nonnegative if nonnegative else Eigenvalue)(matrix).extreme(support, NO_LIMIT)


def random_sigma(seed, size):
    """Return in turn a covariance, an indefinite, a negative and a badly scaled matrix."""
    rng = np.random.default_rng(seed)
    data = rng.standard_normal((size + 2, size))
    sigma = data.T @ data
    units = 10 ** rng.uniform(-2, 2, size)
    return [sigma, data[:size] + data[:size].T, -sigma, sigma * np.outer(units, units)][seed % 4]


def best_component(matrix, k, nonnegative=False):
    supports = map(np.array, combinations(range(matrix.size), k))
    components = (extreme_component(matrix, s, nonnegative) for s in supports)
    return max(components, key=lambda component: component.variance)


def bounds_of(relaxation, steps):
    bounds = []
    while not relaxation.converged and len(bounds) < steps:
        relaxation.step()
        bounds.append(relaxation.bound)
    return bounds


@pytest.mark.parametrize("nonnegative", [False, True])
@pytest.mark.parametrize("seed", range(24))
def test_every_bound_covers_the_optimum_and_the_last_is_near_it(seed, nonnegative):
    matrix, k = read_matrix(sigma=random_sigma(seed, 7)), 1 + seed % 7
    poor_start = extreme_component(matrix, np.arange(k), nonnegative)
    bounds = bounds_of(SemidefiniteBound(matrix, k, poor_start, NO_LIMIT, nonnegative), 25)
    optimum = best_component(matrix, k, nonnegative).variance
    assert bounds == sorted(bounds, reverse=True)
    assert optimum <= bounds[-1] <= optimum + 0.05 * matrix.magnitude


@pytest.mark.parametrize("seed", range(40))
def test_any_multipliers_give_a_valid_bound(seed):
    rng, k, nonnegative = np.random.default_rng(seed), 2 + seed % 4, seed % 3 == 0
    sigma = random_sigma(seed, 6)
    pairs, weights = sigma * rng.uniform(0, 2), np.abs(sigma) * rng.uniform(-0.2, 1, (6, 6))
    dominant = dominating_matrix(sigma, pairs, weights, k, 0.0, nonnegative)
    optimum = best_component(read_matrix(sigma=sigma), k, nonnegative).variance
    assert np.linalg.eigvalsh(dominant)[-1] >= optimum


@pytest.mark.parametrize("seed", range(24))
def test_features_outside_the_active_set_are_covered(seed):
    matrix, k = read_matrix(sigma=random_sigma(seed, 9)), 2 + seed % 3
    start = extreme_component(matrix, np.arange(k))
    relaxation = SemidefiniteBound(matrix, k, start, NO_LIMIT, max_active=3 + seed % 5)
    assert best_component(matrix, k).variance <= bounds_of(relaxation, 12)[-1] < np.inf


def test_a_planted_factor_in_wide_data_is_found_and_proven_from_few_features():
    rng = np.random.default_rng(0)
    data = rng.standard_normal((600, 200))
    data[100:130] += 1.5 * rng.standard_normal(200)
    matrix = FactoredMatrix(data / np.sqrt(200), np.empty((600, 0)), range(600))
    start = extreme_component(matrix, np.arange(100, 120))
    relaxation = SemidefiniteBound(matrix, 20, start, NO_LIMIT, max_active=60)
    bound = bounds_of(relaxation, 40)[-1]
    value = extreme_component(matrix, np.argsort(relaxation.scores)[-20:]).variance
    assert start.variance < value <= bound < 1.002 * value
    assert relaxation.scores[100:130].sum() == pytest.approx(1, abs=0.01)


def test_a_better_block_with_no_link_to_the_start_is_found():
    sigma = np.eye(120)
    sigma[:5, :5] += 1
    sigma[100:105, 100:105] += 2
    matrix = read_matrix(sigma=sigma)
    relaxation = SemidefiniteBound(matrix, 5, extreme_component(matrix, np.arange(5)), NO_LIMIT)
    assert 11 <= bounds_of(relaxation, 30)[-1] < 11.01
    assert sorted(np.argsort(relaxation.scores)[-5:]) == list(range(100, 105))


@pytest.mark.parametrize(("unit", "shift"), [(1e-12, 0), (1e12, 0), (1, 1e6)])
def test_the_bound_follows_a_change_of_units_or_a_shift(unit, shift):
    sigma, bounds = random_sigma(0, 9), []
    for entries in (sigma, unit * sigma + shift * np.eye(9)):
        matrix = read_matrix(sigma=entries)
        bounds.append(
            bounds_of(SemidefiniteBound(matrix, 4, best_component(matrix, 4), NO_LIMIT), 3)[-1]
        )
    assert (bounds[1] - shift) / unit == pytest.approx(bounds[0], rel=1e-4)


@pytest.mark.parametrize("sigma", [np.zeros((4, 4)), np.eye(4), np.ones((4, 4))])
def test_degenerate_matrices_converge(sigma):
    matrix = read_matrix(sigma=sigma)
    start = best_component(matrix, 2)
    relaxation = SemidefiniteBound(matrix, 2, start, NO_LIMIT)
    assert start.variance <= bounds_of(relaxation, 100)[-1] < start.variance + 1e-4
    assert relaxation.converged


def test_only_a_true_level_is_proven():
    attempts = list(prove_eigenvalue_bound(np.ones((3, 3)), [2.9, 3 - 1e-9, 3.1, 4.0]))
    assert attempts == [np.inf, np.inf, pytest.approx(3.1)]
    assert list(prove_eigenvalue_bound(np.full((3, 3), np.nan), [1.0])) == [np.inf]
