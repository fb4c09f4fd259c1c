"""Input as people have it gives the clean answer, and bad input an error that names the cause."""

import io

import numpy as np
import pandas as pd
import psutil
import pyomo.environ as pyo
import pytest
import scipy.sparse as sp

from pyomo_spca import SparsePCABlock, sparse_pca
from pyomo_spca.core.inputs import matrices
from tests.models import best_variance, correlations, plain_model, solve

DATA = np.random.default_rng(0).integers(0, 9, (20, 6)).astype(float)
FRAME = pd.DataFrame(DATA, columns=list("abcdef"))
SIGMA = FRAME.cov()


def with_cell(frame, value):
    changed = frame.astype(object if isinstance(value, str) else float)
    changed.iloc[1, 2] = value
    return changed


BAD = [
    ({"data": with_cell(FRAME, np.nan)}, r"missing value \(NaN\) in column 'c', row 1"),
    ({"data": with_cell(FRAME, np.nan).astype("Float64")}, "missing value .* column 'c'"),
    ({"sigma": with_cell(SIGMA, np.inf)}, "infinite value in column 'c', row 'b'"),
    ({"data": sp.csr_array(with_cell(FRAME, np.inf).to_numpy())}, "column 2, row 1"),
    ({"data": np.ma.masked_equal(DATA, 3)}, "missing value"),
    ({"data": with_cell(FRAME, "n/a")}, "column 'c' of data holds text: 'n/a'"),
    ({"data": DATA * 1j}, "no real number"),
    ({"data": DATA[:1]}, "at least two rows"),
    ({"sigma": DATA}, "must be square.*data="),
    ({"sigma": [1, 2, 3]}, "two-dimensional"),
    ({"sigma": with_cell(SIGMA, 50.0)}, r"not symmetric: entry \('b', 'c'\)"),
    ({"sigma": SIGMA.iloc[::-1]}, "row and column labels of sigma disagree"),
    ({"data": FRAME.set_axis(list("abcdea"), axis=1)}, "duplicate labels: 'a'"),
    ({"sigma": SIGMA * 1e200}, "change the units"),
    ({"sigma": SIGMA, "data": FRAME}, "exactly one of"),
    ({}, "exactly one of"),
    ({"sigma": SIGMA, "k": 0}, "k must be at least 1"),
    ({"sigma": SIGMA, "k": 2.5}, "k must be a whole number"),
    ({"sigma": SIGMA, "k": "3"}, "k must be a whole number"),
]


@pytest.mark.parametrize(("options", "message"), BAD)
def test_bad_input_is_named_and_leaves_the_model_empty(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        sparse_pca(**{"k": 2, **options})
    m = pyo.ConcreteModel()
    with pytest.raises((TypeError, ValueError), match=message):
        m.pc = SparsePCABlock(**{"k": 2, **options})
    assert not list(m.component_objects())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"forced": ["z"]}, "forced lists 'z'"),
        ({"forced": ["a"], "excluded": "a"}, "both forced and excluded"),
        ({"forced": list("abc")}, "3 features are forced, but k is 2"),
        ({"excluded": list("abcdef")}, "every feature is excluded"),
        ({"time_limit": -1}, "time_limit must be zero or more"),
        ({"rel_gap": "1%"}, "rel_gap must be a number"),
        ({"threads": -1}, "threads must be at least 1"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        sparse_pca(data=FRAME, k=2, **options)


SAME = {
    "frame": {"data": FRAME},
    "lists": {"data": DATA.tolist()},
    "float32": {"data": DATA.astype(np.float32)},
    "integers": {"data": DATA.astype(np.uint8)},
    "nullable": {"data": FRAME.astype("Int64")},
    "objects": {"data": FRAME.astype(object)},
    "columns first": {"data": np.asfortranarray(DATA)},
    "large means": {"data": DATA + 1e12},
    "csr": {"data": sp.csr_array(DATA)},
    "csc, large means": {"data": sp.csc_matrix(DATA + 1e9)},
    "covariance": {"sigma": SIGMA},
    "sparse covariance": {"sigma": sp.coo_array(SIGMA.to_numpy())},
    "rounding": {"sigma": SIGMA + np.triu(np.full((6, 6), 1e-15))},
    "csv": {"sigma": pd.read_csv(io.StringIO(SIGMA.to_csv()), index_col=0)},
    "csv without row names": {"sigma": pd.read_csv(io.StringIO(SIGMA.to_csv(index=False)))},
}


@pytest.mark.parametrize("is_wide", [False, True])
@pytest.mark.parametrize("name", SAME)
def test_every_form_of_the_same_numbers_gives_one_answer(name, is_wide, monkeypatch):
    clean = sparse_pca(sigma=SIGMA.to_numpy(), k=3)
    monkeypatch.setattr(matrices, "MAX_EXPANDED_FEATURES", 0 if is_wide else 1024)
    result = sparse_pca(k=np.int64(3), **SAME[name])
    assert result.variance == pytest.approx(best_variance(SIGMA.to_numpy(), 3), rel=1e-10)
    np.testing.assert_allclose(result.loadings, clean.loadings, atol=1e-9)


@pytest.mark.parametrize("layout", [np.asarray, sp.csr_array])
def test_a_constant_column_has_no_variance_even_when_standardised(layout):
    data = np.column_stack([np.full(20, 0.1), DATA])
    result = sparse_pca(data=layout(data), k=7, standardize=True)
    assert result.total_variance == pytest.approx(6)
    assert result.loadings[0] == pytest.approx(0, abs=1e-12)


def test_wide_data_equals_its_covariance():
    data = np.random.default_rng(0).normal(1e6, size=(15, 1100))
    wide, dense = sparse_pca(data=data, k=3), sparse_pca(sigma=np.cov(data.T), k=3)
    assert wide.support == dense.support
    assert wide.variance == pytest.approx(dense.variance, rel=1e-9)


@pytest.mark.parametrize("scale", [1e-12, 1e12])
@pytest.mark.parametrize("cuts", ["search", "duality"])
def test_units_change_nothing(scale, cuts):
    sigma = correlations()
    m = plain_model(sigma * scale, 3)
    results = solve(m, cuts=cuts)
    assert results.extra_info.status == "optimal"
    assert m.pc.variance.value == pytest.approx(scale * best_variance(sigma, 3), rel=1e-9, abs=0)


@pytest.mark.parametrize("solver", ["spca.oa", "spca.relax_round"])
@pytest.mark.parametrize(
    ("sigma", "k", "variance"),
    [([[-2]], 1, -2), (np.zeros((3, 3)), 2, 0), (np.ones((4, 4)), 9, 4), ([[0, 1], [1, 0]], 1, 0)],
)
def test_degenerate_matrices_are_ordinary(sigma, k, variance, solver):
    assert sparse_pca(sigma=sigma, k=k).variance == pytest.approx(variance)
    m = plain_model(sigma, k)
    pyo.assert_optimal_termination(solve(m, solver))
    assert m.pc.variance.value == pytest.approx(variance)


def test_input_beyond_memory_is_refused_with_the_limit():
    size = int((psutil.virtual_memory().total / 4) ** 0.5)
    with pytest.raises(MemoryError, match="needs .* GB, and the limit is"):
        sparse_pca(sigma=sp.eye_array(size), k=2)
