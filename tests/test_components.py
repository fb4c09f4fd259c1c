"""Several components, nonnegative loadings and the choice of k, against enumeration."""

import itertools

import numpy as np
import pytest
import scipy.linalg
import scipy.sparse as sp

from pyomo_spca import NoFurtherComponentError, choose_k, sparse_components, sparse_pca
from pyomo_spca.core.inputs import matrices
from tests.models import best_variance, correlations
from tests.random_hosts import random_matrix, supports

MODES = ["adjusted", "deflation", "orthogonal", "disjoint"]


def best_given(sigma, k, earlier, mode, nonnegative):
    if mode == "adjusted":
        for x in earlier:
            if x @ sigma @ x > 1e-12:
                sigma = sigma - np.outer(sigma @ x, sigma @ x) / (x @ sigma @ x)
        return best_variance(sigma, k, nonnegative=nonnegative)
    if mode == "deflation":
        for x in earlier:
            projection = np.eye(len(x)) - np.outer(x, x)
            sigma = projection @ sigma @ projection
        return best_variance(sigma, k, nonnegative=nonnegative)
    if mode == "disjoint" or nonnegative or not len(earlier):
        return best_variance(sigma, k, lambda s: not earlier[:, s].any(), nonnegative)
    best = -np.inf
    for support in supports(len(sigma), k):
        _, values, directions = np.linalg.svd(earlier[:, support])
        basis = directions[(values > 1e-11).sum() :]
        part = basis @ sigma[np.ix_(support, support)] @ basis.T
        best = max(best, np.linalg.eigvalsh(part).max(initial=-np.inf))
    return best


def check_components(seed, mode, nonnegative):
    rng = np.random.default_rng(seed)
    sigma, sizes = random_matrix(rng, 8), rng.integers(1, 4, 3)
    result = sparse_components(sigma=sigma, k=sizes, mode=mode, nonnegative=nonnegative, rel_gap=0)
    x = result.loadings
    assert result.status == "optimal"
    for j, component in enumerate(result):
        best = best_given(sigma, sizes[j], x[:j], mode, nonnegative)
        assert component.variance == pytest.approx(best, abs=1e-8)
        assert component.bound >= best - 1e-12
    assert (np.count_nonzero(x, axis=1) <= sizes).all()
    assert not nonnegative or x.min() >= 0
    assert mode in ("adjusted", "deflation") or np.abs(x @ x.T - np.eye(3)).max() <= 1e-9


@pytest.mark.parametrize("nonnegative", [False, True])
@pytest.mark.parametrize("mode", MODES)
def test_each_component_is_the_best_given_the_earlier_ones(mode, nonnegative):
    for seed in range(20):
        check_components(seed, mode, nonnegative)


@pytest.mark.parametrize("layout", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("mode", MODES)
def test_wide_data_gives_the_components_of_its_covariance(mode, layout, monkeypatch):
    monkeypatch.setattr(matrices, "MAX_EXPANDED_FEATURES", 0)
    rng = np.random.default_rng(0)
    data = rng.normal(2, size=(8, 14)) * (rng.random((8, 14)) < 0.5)
    wide = sparse_components(data=layout(data), k=[4, 4, 3], mode=mode)
    dense = sparse_components(sigma=np.cov(data.T), k=[4, 4, 3], mode=mode)
    np.testing.assert_allclose(wide.loadings, dense.loadings, atol=1e-8)
    np.testing.assert_allclose(wide.adjusted_variances, dense.adjusted_variances)


def adjusted(sigma, loadings):
    scores = scipy.linalg.sqrtm(sigma).real @ loadings.T
    return np.linalg.qr(scores)[1].diagonal() ** 2


@pytest.mark.parametrize("seed", range(5))
def test_adjusted_variance_is_that_of_a_qr_and_no_pair_beats_its_bound(seed):
    sigma, rng = correlations(5, seed), np.random.default_rng(seed)
    result = sparse_components(sigma=sigma, k=[3, 2])
    np.testing.assert_allclose(result.adjusted_variances, adjusted(sigma, result.loadings))
    assert result.adjusted_variances == pytest.approx([c.variance for c in result])
    assert result.total_bound <= np.linalg.eigvalsh(sigma)[-2:].sum() + 1e-9
    for pair in itertools.product(supports(5, 3)[-10:], supports(5, 2)[-10:]):
        x = np.zeros((2, 5))
        for row, support in zip(x, pair, strict=True):
            vector = np.linalg.eigh(sigma[np.ix_(support, support)])[1][:, -1]
            row[support] = vector + 0.05 * rng.normal(size=len(support))
        x /= np.linalg.norm(x, axis=1, keepdims=True)
        assert adjusted(sigma, x).sum() <= result.total_bound


def test_a_component_that_adds_nothing_counts_for_nothing():
    result = sparse_components(sigma=np.ones((3, 3)), k=[1, 1], mode="deflation")
    assert result.adjusted_variances == pytest.approx([1, 0])


def test_forced_and_excluded_features_by_component():
    options = {"forced": {1: [0]}, "excluded": [6], "mode": "disjoint"}
    first, second = sparse_components(sigma=correlations(), k=[3, 3], **options).supports
    assert sorted(first + second) == [0, 1, 2, 3, 4, 5]
    assert 0 in second


def test_running_out_of_features_keeps_the_components_found():
    with pytest.raises(NoFurtherComponentError, match="only 2 of 3") as caught:
        sparse_components(sigma=correlations(), k=4, n_components=3, mode="disjoint")
    assert len(caught.value.found) == 2


def test_nonnegative_loadings_equal_enumeration():
    rng = np.random.default_rng(0)
    for _ in range(40):
        sigma, k = random_matrix(rng, 7), int(rng.integers(1, 8))
        result = sparse_pca(sigma=sigma, k=k, nonnegative=True, rel_gap=0)
        assert result.variance == pytest.approx(best_variance(sigma, k, nonnegative=True), abs=1e-8)
        assert result.loadings.min() >= 0


@pytest.mark.parametrize("seed", range(5))
def test_cross_validation_finds_a_planted_k_and_little_in_noise(seed):
    rng = np.random.default_rng(seed)
    data = rng.normal(size=(300, 20))
    assert choose_k(data=data, k_max=8).k <= 3
    data[:, 3:8] += rng.normal(size=(300, 1))
    assert choose_k(data=data, k_max=8).k == 5
