"""Summaries, tables and plots."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

from pyomo_spca import sparse_components, sparse_pca, sparse_pca_path
from pyomo_spca.plot import plot_convergence, plot_loadings, plot_path
from tests.models import correlations, plain_model, solve

LABELS = ["cost, net", "a b", "x[1]", r"$\oops{ per $", "café"]
SIGMA = pd.DataFrame(correlations(5), LABELS, LABELS)


@pytest.fixture(autouse=True)
def _offscreen():
    plt.switch_backend("agg")
    yield
    plt.close("all")


def test_a_summary_and_a_frame_keep_the_labels():
    result = sparse_pca(sigma=SIGMA, k=5)
    assert str(result).startswith("Sparse component on 5 of 5 features: optimal")
    assert all(label in str(result) for label in LABELS)
    assert list(result.to_frame().loading[LABELS]) == list(result.loadings)


def test_several_components_say_what_is_certified():
    result = sparse_components(sigma=SIGMA, k=[3, 2], mode="disjoint")
    assert "Each component is proven optimal on the features that the earlier" in str(result)
    assert "not proven jointly optimal" in str(result)
    np.testing.assert_array_equal(result.to_frame().loc[LABELS].T, result.loadings)
    assert list(result.summary_frame().support) == result.supports


def test_loadings_are_drawn_with_plain_labels():
    result = sparse_pca(sigma=SIGMA, k=5)
    ax = plot_loadings(result)
    ax.figure.canvas.draw()
    drawn = zip(ax.get_yticklabels(), ax.patches, strict=True)
    widths = {label.get_text(): bar.get_width() for label, bar in drawn}
    assert widths == dict(zip(LABELS, result.loadings, strict=True))


def test_the_path_is_drawn_with_its_bound():
    path = sparse_pca_path(sigma=SIGMA, k_max=4)
    variance, bound = plot_path(path).lines
    assert list(variance.get_ydata()) == list(path.to_frame().variance)
    assert list(bound.get_ydata()) == list(path.to_frame().bound)


def test_convergence_ends_at_the_result():
    best = sparse_pca(sigma=SIGMA, k=3)
    for result in (best, solve(plain_model(SIGMA, 3), cuts="duality")):
        ends = [line.get_ydata()[-1] for line in plot_convergence(result).lines]
        assert ends == pytest.approx([best.variance] * 2, rel=1e-4)
