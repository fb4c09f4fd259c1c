"""The tree search and its bounds, against enumeration."""

import itertools

import numpy as np
import pytest
import scipy.sparse

from pyomo_spca import sparse_pca, sparse_pca_path
from pyomo_spca.core.common.clock import Clock
from pyomo_spca.core.inputs import matrices
from pyomo_spca.core.plain.problem import Problem
from pyomo_spca.core.plain.tree_search import plain_space
from pyomo_spca.core.support.base import BoundingMatrix
from pyomo_spca.core.support.eigenvalue import Eigenvalue
from pyomo_spca.core.tree import store
from pyomo_spca.core.tree.tree import Tree


def random_matrix(rng, size):
    """Return one of the kinds of matrix that stress different parts of the bound."""
    kind = rng.integers(7)
    data = rng.normal(size=(rng.integers(3, 30), size))
    if kind == 0:
        square = rng.normal(size=(size, size))
        return square + square.T
    if kind == 1:
        return np.cov(data * np.exp(rng.normal(size=size)), rowvar=False)
    if kind == 2:
        return np.corrcoef(data * 10 ** rng.uniform(-3, 0) + data[:, :1], rowvar=False)
    if kind == 3:
        return np.cov(data[:, rng.integers(size, size=size)] * (rng.random(size) > 0.2), rowvar=0)
    if kind == 4:
        square = rng.integers(-1, 2, (size, size))
        return (square + square.T).astype(float)
    return (1 if kind == 5 else -1) * np.corrcoef(data, rowvar=False)


def all_values(sigma, k):
    supports = np.array(list(itertools.combinations(range(len(sigma)), k)))
    return supports, np.linalg.eigvalsh(sigma[supports[:, :, None], supports[:, None, :]])[:, -1]


def leaves_above(matrix, k, level):
    size = matrix.size
    clock = Clock(np.inf)
    space = plain_space(Problem(Eigenvalue(matrix), int(k)), [BoundingMatrix(matrix)], clock)
    tree = Tree(space, clock)
    tree.load([space.root(np.append(np.zeros(size), level), np.append(np.ones(size), np.inf))])
    found = []
    while (leaf := tree.next_leaf(np.inf)) is not None:
        found.append(tuple(np.flatnonzero(leaf[:size])))
    return found


def check_finds_exactly_the_best_few(matrix, sigma, k, rng):
    supports, values = all_values(sigma, k)
    rounding = 1e-10 * (np.abs(sigma).max() or 1.0)
    level = np.sort(values)[-min(rng.integers(1, 20), len(values))] - 10 * rounding
    found = leaves_above(matrix, k, level)
    assert len(found) == len(set(found))
    assert set(found) >= set(map(tuple, supports[values > level + rounding]))
    assert set(found) <= set(map(tuple, supports[values > level - rounding]))


@pytest.mark.parametrize("seed", range(10))
def test_the_tree_yields_exactly_the_supports_above_a_level(seed):
    rng = np.random.default_rng(seed)
    for _ in range(30):
        size = rng.integers(2, 15)
        sigma = random_matrix(rng, size)
        matrix = matrices.read_matrix(sigma=sigma)
        check_finds_exactly_the_best_few(matrix, sigma, int(rng.integers(1, size + 1)), rng)


@pytest.mark.parametrize("seed", range(12))
def test_the_tree_is_as_exact_on_a_cluster_whose_pairs_are_weighted(seed):
    rng = np.random.default_rng(seed)
    data = rng.normal(size=(12, 1)) + 10 ** rng.uniform(-2, -0.3) * rng.normal(size=(12, 17))
    data[:, 0] = data[:, 1]
    data[:, -1] *= 1e-6 if seed % 2 else -1
    sigma = np.cov(data.T) - seed % 3 * np.eye(17)
    check_finds_exactly_the_best_few(matrices.read_matrix(sigma=sigma), sigma, 10, rng)


@pytest.mark.parametrize("layout", [np.asarray, scipy.sparse.csr_array])
def test_the_tree_is_as_exact_on_wide_data_with_a_tiny_cache(layout, monkeypatch):
    monkeypatch.setattr(matrices, "MAX_EXPANDED_FEATURES", 0)
    monkeypatch.setattr(store, "_CACHE_ENTRIES", 0)
    monkeypatch.setattr(store, "_MIN_CACHED_ROWS", 2)
    rng = np.random.default_rng(0)
    for _ in range(25):
        data = rng.normal(3, size=(8, 16)) * (rng.random((8, 16)) < rng.random(16))
        matrix = matrices.read_matrix(data=layout(data))
        check_finds_exactly_the_best_few(matrix, np.cov(data.T), int(rng.integers(1, 5)), rng)


@pytest.mark.parametrize("seed", range(5))
def test_sparse_pca_equals_enumeration(seed):
    rng = np.random.default_rng(seed)
    for _ in range(40):
        size = rng.integers(2, 14)
        sigma, k = random_matrix(rng, size) * 10.0 ** rng.integers(-12, 13), rng.integers(1, size)
        forced, excluded = np.split(rng.permutation(size)[: rng.integers(3)], [1])
        supports, values = all_values(sigma, k)
        obeys = np.isin(supports, forced).sum(1) == len(forced)
        best = values[obeys & ~np.isin(supports, excluded).any(1)].max()
        result = sparse_pca(sigma=sigma, k=k, forced=forced, excluded=excluded, rel_gap=0)
        scale = np.abs(sigma).max()
        assert result.status == "optimal"
        assert result.variance == pytest.approx(best, rel=0, abs=1e-9 * scale)
        assert result.bound >= best - 1e-13 * scale
        assert result.loadings @ sigma @ result.loadings == pytest.approx(best, abs=2e-9 * scale)
        assert set(np.flatnonzero(result.loadings)) | set(forced) <= set(result.support)
        assert len(result.support) <= k


def test_the_path_equals_enumeration_and_never_falls():
    rng = np.random.default_rng(0)
    for _ in range(15):
        sigma = random_matrix(rng, 10)
        path = sparse_pca_path(sigma=sigma, k_max=12)
        assert [result.k for result in path] == list(range(1, 13))
        assert (np.diff([result.variance for result in path]) >= -1e-14).all()
        for result in path:
            best = all_values(sigma, min(result.k, 10))[1].max()
            assert result.status == "optimal"
            assert result.variance - 1e-12 <= best <= result.bound + 1e-12
