"""OptimalSparsePCA among scikit-learn's tools."""

import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.datasets import load_wine
from sklearn.decomposition import PCA
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

from pyomo_spca.estimator import OptimalSparsePCA

WINE, KINDS = load_wine(return_X_y=True, as_frame=True)


@parametrize_with_checks([OptimalSparsePCA(), OptimalSparsePCA(k=2, standardize=True)])
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("mode", ["adjusted", "deflation", "orthogonal"])
def test_with_every_feature_it_is_pca(mode):
    ours, pca = OptimalSparsePCA(4, k=13, mode=mode).fit(WINE), PCA(4).fit(WINE)
    for name in ("components_", "explained_variance_", "explained_variance_ratio_", "mean_"):
        np.testing.assert_allclose(getattr(ours, name), getattr(pca, name), atol=1e-7)
    np.testing.assert_allclose(ours.transform(WINE), pca.transform(WINE), atol=1e-6)


def test_a_round_trip_at_full_rank_returns_the_data():
    model = OptimalSparsePCA(13, k=4, standardize=True).fit(WINE)
    np.testing.assert_allclose(model.inverse_transform(model.transform(WINE)), WINE)
    assert model.score(WINE) == pytest.approx(1)


@pytest.mark.parametrize("layout", [sp.csr_array, sp.csc_matrix])
def test_sparse_input_and_single_rows_get_the_same_scores(layout):
    data = WINE.to_numpy() * (np.random.default_rng(0).random(WINE.shape) < 0.4)
    dense = OptimalSparsePCA(2, k=3, standardize=True).fit_transform(data)
    model = OptimalSparsePCA(2, k=3, standardize=True).fit(layout(data))
    np.testing.assert_allclose(model.transform(layout(data)), dense, atol=1e-10)
    np.testing.assert_allclose(model.transform(data[5:6]), dense[5:6], atol=1e-10)


def test_names_options_and_certificates():
    options = {"forced": ["ash"], "excluded": ["flavanoids"], "nonnegative": True}
    model = OptimalSparsePCA(2, k=3, standardize=True, **options).set_output(transform="pandas")
    assert list(model.fit_transform(WINE).columns) == ["optimalsparsepca0", "optimalsparsepca1"]
    assert all("ash" in s and "flavanoids" not in s for s in model.result_.supports)
    assert model.components_.min() >= 0
    assert (model.objective_ <= model.bound_).all()
    assert (model.gap_ <= 1e-4).all()


def test_a_time_out_warns():
    data = np.random.default_rng(0).normal(size=(100, 100))
    with pytest.warns(ConvergenceWarning, match="time_limit"):
        OptimalSparsePCA(k=25, time_limit=0.05).fit(data)


def test_grid_search_on_two_workers():
    pipeline = make_pipeline(OptimalSparsePCA(2, standardize=True), LogisticRegression())
    search = GridSearchCV(pipeline, {"optimalsparsepca__k": [1, 6]}, n_jobs=2, error_score="raise")
    assert search.fit(WINE, KINDS).best_score_ > 0.9


def test_reordered_columns_are_scored_by_label_or_refused():
    numbered = WINE.set_axis(range(100, 113), axis=1)
    model = OptimalSparsePCA(2, k=3, standardize=True).fit(numbered)
    np.testing.assert_allclose(model.transform(numbered.iloc[:, ::-1]), model.transform(numbered))
    with pytest.raises(ValueError, match="same order"):
        model.fit(WINE).transform(WINE.iloc[:, ::-1])


def test_an_excluded_column_may_hold_text():
    named = WINE.assign(name="x")
    model = OptimalSparsePCA(2, k=3, excluded=["name"]).fit(named)
    clean = OptimalSparsePCA(2, k=3).fit(WINE)
    np.testing.assert_allclose(model.transform(named), clean.transform(WINE))
    assert model.score(named) == pytest.approx(clean.score(WINE))
