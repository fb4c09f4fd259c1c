"""What an analysis of real data needs: its tables, weights, labels, scores and notices."""

import datetime
import re
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp

from pyomo_spca import (
    SparsePCABlock,
    choose_k,
    sparse_components,
    sparse_pca,
    sparse_pca_path,
    support_stability,
)
from pyomo_spca.core.common import log
from pyomo_spca.core.common.clock import Clock
from pyomo_spca.core.inputs import matrices
from pyomo_spca.core.inputs.matrices import read_matrix
from tests.models import (
    SMALL,
    best_variance,
    correlations,
    optimum,
    small_model,
    solve,
)

DATA = np.random.default_rng(0).poisson(0.8, (30, 6)).astype(float)
FRAME = pd.DataFrame(DATA, columns=list("abcdef"))
WEIGHTS = np.random.default_rng(1).integers(0, 4, 30)


def test_a_column_that_is_constant_up_to_rounding():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(200, 2)) + rng.normal(size=(200, 1)), columns=["a", "b"])
    data["total"] = rng.dirichlet(np.ones(6), 200).sum(axis=1)
    data["percent"] = 100 * data["total"]
    assert sparse_pca(data=data, k=2, standardize=True).support == ["a", "b"]


def test_a_polars_frame():
    polars = pytest.importorskip("polars")
    frame = polars.DataFrame({"a": [1.0, 3, 2], "b": [0.2, 0.1, 0.4]})
    assert sparse_pca(data=frame, k=1).support == ["a"]
    days = polars.Series("day", [datetime.date(2020, month, 1) for month in (1, 2, 3)])
    with pytest.raises(ValueError, match="day"):
        sparse_pca(data=frame.with_columns(days), k=1)


def test_the_default_second_component_does_not_repeat_the_first():
    sigma = np.zeros((25, 25))
    sigma[:20, :20], sigma[20:, 20:] = 0.9, 0.8
    np.fill_diagonal(sigma, 1)
    result = sparse_components(sigma=sigma, k=5, n_components=2)
    assert result.adjusted_total == pytest.approx(4.6 + 4.2, rel=2e-4)


def test_a_pyarrow_table():
    arrow = pytest.importorskip("pyarrow")
    table = arrow.table(FRAME)
    assert sparse_pca(data=table, k=3).support == sparse_pca(data=FRAME, k=3).support
    assert (
        sparse_pca(sigma=arrow.table(dict(FRAME.cov())), k=3).support
        == sparse_pca(data=FRAME, k=3).support
    )
    with pytest.raises(ValueError, match="column 'name' of data holds text"):
        sparse_pca(data=table.append_column("name", [["x"] * 30]), k=1)


@pytest.mark.parametrize("layout", [np.float32, lambda x: sp.csr_array(np.float32(x))])
def test_single_precision_totals_are_constant(layout):
    shares = np.float32(np.random.default_rng(0).dirichlet(np.ones(6), 30))
    data = np.column_stack([DATA, shares.sum(axis=1)])
    assert sparse_pca(data=layout(data), k=1, standardize=True).total_variance == pytest.approx(6)


def test_the_sign_of_tied_loadings_follows_the_labels():
    sigma = pd.DataFrame([[1, -0.5], [-0.5, 1]], ["b", "a"], ["b", "a"])
    for table in (sigma, sigma.iloc[::-1, ::-1]):
        assert sparse_pca(sigma=table, k=2).to_frame().loading["a"] > 0


def test_a_share_above_the_total_comes_with_its_reason():
    sigma = [[1, 1.2], [1.2, 1]]
    results = (
        sparse_pca(sigma=sigma, k=2),
        sparse_pca_path(sigma=sigma, k_max=2),
        sparse_components(sigma=sigma, k=2),
    )
    assert all("not positive semidefinite" in str(result) for result in results)


@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize("layout", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("is_wide", [False, True])
def test_whole_weights_equal_repeated_rows(layout, standardize, is_wide, monkeypatch):
    repeated = sparse_components(
        data=DATA.repeat(WEIGHTS, axis=0), k=[3, 2], standardize=standardize
    )
    monkeypatch.setattr(matrices, "MAX_EXPANDED_FEATURES", 0 if is_wide else 1024)
    weighted = sparse_components(
        data=layout(DATA), weights=WEIGHTS, k=[3, 2], standardize=standardize
    )
    assert weighted.adjusted_variances == pytest.approx(repeated.adjusted_variances)
    assert weighted.transform(layout(DATA)) == pytest.approx(repeated.transform(DATA))


def test_a_block_takes_weights_and_labels():
    m = small_model(3, data=sp.csr_array(DATA), weights=WEIGHTS, features=list("uvwxyz"))
    assert list(m.pc.features) == list("uvwxyz")
    assert optimum(m) == best_variance(np.cov(DATA.T, fweights=WEIGHTS), 3)


def test_a_dict_of_one_triangle_is_the_whole_matrix():
    entries = {("a", "a"): 2, ("b", "b"): 2.5, ("c", "c"): 2, ("a", "c"): 1}
    assert sparse_pca(sigma=entries, k=2).support == ["a", "c"]
    assert optimum(small_model(sigma=entries)) == 3


def test_scores_find_their_columns_by_label_and_keep_the_index():
    result = sparse_pca(data=FRAME, k=3, standardize=True)
    scores = result.transform(FRAME)
    assert (scores.mean(), scores.var()) == pytest.approx((0, result.variance))
    others = FRAME[result.support[::-1]].assign(note="text").iloc[5:7]
    pd.testing.assert_series_equal(result.transform(others), scores.iloc[5:7])
    with pytest.raises(ValueError, match=f"no column '{result.support[0]}'"):
        result.transform(FRAME.drop(columns=result.support[0]))
    with pytest.raises(ValueError, match="means"):
        sparse_pca(sigma=SMALL, k=1).transform(SMALL)


@pytest.mark.parametrize("call", [sparse_pca, sparse_components, support_stability])
def test_an_excluded_column_may_hold_text_or_gaps(call):
    messy = FRAME.assign(name="x", gaps=np.where(DATA[:, 0] > 0, 1.0, np.nan))
    found, clean = call(data=messy, k=3, excluded=["name", "gaps"]), call(data=FRAME, k=3)
    pd.testing.assert_frame_equal(found.to_frame(), clean.to_frame())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sigma": FRAME.cov().reset_index()}, "index_col=0"),
        ({"data": FRAME.reset_index(names="Unnamed: 0")}, "index_col=0"),
        ({"sigma": np.tril(FRAME.cov())}, "only its lower triangle"),
        ({"sigma": FRAME.cov().where(np.triu(np.ones((6, 6), bool)))}, "only its upper triangle"),
        ({"data": FRAME, "excluded": FRAME.var() > 1}, "mask"),
        ({"data": DATA, "excluded": [0, 0, 1, 0, 0, 1]}, "mask"),
        ({"data": SimpleNamespace(X=DATA)}, r"its \.X"),
        ({"data": FRAME, "standardise": True}, "Did you mean standardize"),
        ({"data": FRAME, "alpha": 1}, "Did you mean k"),
        ({"data": DATA, "features": ["a"]}, "1 labels, but data has 6"),
        ({"data": FRAME, "features": list("fedcba")}, "differs from the labels"),
        ({"data": DATA, "weights": np.full(30, 1 / 30)}, "sum to more than 1"),
        ({"data": DATA, "weights": -WEIGHTS}, "not negative"),
        ({"data": FRAME, "weights": pd.Series(WEIGHTS)[::-1]}, "different indexes"),
        ({"sigma": SMALL, "weights": [1, 2, 3]}, "rows of data="),
    ],
)
def test_an_error_names_the_fix(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        sparse_pca(k=2, **options)


def test_a_block_and_a_solver_name_a_misspelt_option():
    with pytest.raises(TypeError, match="Did you mean standardize"):
        SparsePCABlock(data=DATA, k=2, standardise=True)
    with pytest.raises(TypeError, match="Did you mean mip_solver"):
        solve(small_model(), mipsolver="glpk")


def planted(size, features=50):
    rng = np.random.default_rng(0)
    data = rng.normal(size=(400, features))
    data[:, :size] += 2 * rng.normal(size=(400, 1))
    return data


def test_a_choice_of_k_at_the_edge_says_so_and_its_row_is_shown():
    assert "raise k_max" in str(choose_k(data=planted(8), k_max=4))
    choice = choose_k(data=planted(36), k_max=40)
    assert not choice.is_at_edge
    assert re.search(r"^36 .*<- chosen$", str(choice), re.MULTILINE)


def test_only_the_features_beyond_a_planted_factor_are_unstable():
    stability = support_stability(data=planted(4), k=6, resamples=30)
    assert stability.frequencies[:4].tolist() == [1] * 4
    assert stability.frequencies[4:].max() < 0.8
    assert stability.frequencies.sum() == pytest.approx(6)


def test_a_long_call_says_so_once(monkeypatch, caplog):
    monkeypatch.setattr(log, "_LONG_CALL", 0.0)
    sparse_components(sigma=correlations(40, rows=40), k=[6, 6])
    assert caplog.text.count("set time_limit") == 1
    sparse_pca(sigma=correlations(40, rows=40), k=6, time_limit=100)
    assert caplog.text.count("set time_limit") == 1


@pytest.mark.parametrize("layout", [np.asarray, sp.csr_array])
def test_with_no_time_for_the_scan_each_component_still_finds_its_signal(layout):
    rng = np.random.default_rng(0)
    data = rng.poisson(0.2, (1000, 1500)).astype(float)
    data[:200, :15] += 3
    data[200:400, 15:27] += 3
    result = sparse_components(data=layout(data), k=[15, 12], standardize=True, time_limit=0)
    assert result.supports == [list(range(15)), list(range(15, 27))]


@pytest.mark.parametrize("layout", [np.asarray, sp.csr_array])
def test_the_scan_bounds_each_row_s_largest_entries_also_after_deflation(layout):
    rng = np.random.default_rng(0)
    data = rng.poisson(0.3, (20, 1100)) * 10 ** rng.uniform(-1, 1, 1100)
    first, x = read_matrix(data=layout(data)), np.pad([0.6, 0.8], (3, 1095))
    for matrix in (
        first,
        first.regressed(x),
        first.deflated(x),
        first.deflated(x).penalised(9 * x[:, None]),
    ):
        entries = np.abs(matrix.rows(slice(None)))
        np.fill_diagonal(entries, 0)
        exact, found = (
            np.sort(entries, axis=1)[:, :-6:-1],
            matrix.largest_magnitudes(5, Clock(np.inf)),
        )
        assert (found >= exact - 1e-12).all()
        assert matrix is not first or np.allclose(found, exact, atol=1e-5 * matrix.magnitude)
