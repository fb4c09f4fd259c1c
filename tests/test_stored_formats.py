"""What users pickled with a released version opens and works.

The files in `stored/` are format 1. They were written at commit 27cf332 from `DATA`, standardised,
at k = 3. Never write them again: add files for a new format beside them.
"""

import gzip
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pyomo.environ as pyo
import pytest

from tests.models import best_variance, solve, transformed

DATA = np.random.default_rng(0).normal(size=(12, 7))
SIGMA = np.corrcoef(DATA, rowvar=False)
BEST = best_variance(SIGMA, 3)


def stored(name):
    path = Path(__file__).parent / "stored" / f"{name}.pickle.gz"
    return pickle.loads(gzip.decompress(path.read_bytes()))


@pytest.mark.parametrize("name", ["model", "model_with_rows_declared_first"])
def test_a_model(name):
    m = stored(name)
    pyo.assert_optimal_termination(solve(m))
    assert m.goal() == pytest.approx(BEST)
    m = transformed(pickle.loads(pickle.dumps(m.clone())), "spca.misdo")
    m.pc.k = 2
    solve(m)
    assert m.goal() == pytest.approx(best_variance(SIGMA, 2))


def test_a_solved_model_keeps_its_values():
    assert stored("model").goal() == pytest.approx(BEST)


def test_an_indexed_model_with_nonnegative_loadings_and_sparse_data():
    m = stored("indexed_model")
    solve(m)
    assert m.goal() == pytest.approx(BEST + best_variance(SIGMA, 3, nonnegative=True))


def test_an_abstract_model():
    m = stored("abstract_model").create_instance({None: {"k": {None: 3}}})
    m.goal = pyo.Objective(expr=m.pc.variance, sense=pyo.maximize)
    solve(m)
    assert m.goal() == pytest.approx(BEST)


@pytest.mark.parametrize(
    ("name", "solver"), [("misdo", "spca.oa"), ("socp", "spca.conic"), ("miqcp", "scip_direct")]
)
def test_a_transformed_model_is_solved_and_reversed(name, solver, require_solver):
    m, token = stored(name)
    pyo.assert_optimal_termination(solve(m, require_solver(solver)))
    assert m.goal() == pytest.approx(BEST, rel=0.1 if name == "socp" else 1e-4)
    solve(transformed(m, f"spca.{name}", reverse=token))
    assert m.goal() == pytest.approx(BEST)


def test_the_results_of_a_solver():
    results = stored("oa_legacy_results")
    assert results.problem.lower_bound == pytest.approx(BEST)
    assert results.extra_info.history[-1][1] == pytest.approx(BEST)


@pytest.mark.parametrize("name", ["result", "path", "components", "k_choice"])
def test_a_result_prints_and_gives_its_table(name):
    result = stored(name)
    assert "optimal" in str(result)
    assert len(result.to_frame()) >= 3


def test_results_keep_their_figures():
    for result in (stored("result"), stored("path")[2], stored("components")[0]):
        assert result.loadings @ SIGMA @ result.loadings == pytest.approx(BEST)
        assert result.history[-1].variance == result.variance == pytest.approx(BEST)
    assert stored("components").mode == "deflation"


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
def test_a_fitted_estimator_scores_and_is_fitted_again():
    estimator, frame = stored("estimator"), pd.DataFrame(DATA, columns=list("abcdefg"))
    scores = estimator.transform(frame)
    assert scores[:, 0].var(ddof=1) == pytest.approx(BEST)
    assert estimator.fit_transform(frame) == pytest.approx(scores)
