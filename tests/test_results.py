"""Summaries, tables and plots."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

from pyomo_spca import choose_k, sparse_components, sparse_pca, sparse_pca_path
from pyomo_spca.plot import plot_convergence, plot_k_choice, plot_loadings, plot_path, plot_scores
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


def test_many_components_are_drawn_as_a_heat_map_that_names_every_feature():
    result = sparse_components(sigma=correlations(30, rows=100), k=3, n_components=8)
    names = [int(text.get_text()) for text in plot_loadings(result).texts]
    assert [sorted(names[3 * j : 3 * j + 3]) for j in range(8)] == result.supports


def test_scores_are_drawn_by_group_and_the_choice_of_k_is_marked():
    data = np.random.default_rng(0).normal(size=(40, 6))
    result = sparse_components(data=data, k=[2, 2])
    ax = plot_scores(result, data, LABELS[3:] * 20)
    ax.figure.canvas.draw()
    np.testing.assert_allclose(ax.collections[1].get_offsets(), result.transform(data)[1::2])
    choice = choose_k(data=data, k_max=4)
    assert plot_k_choice(choice).lines[-1].get_xdata()[0] == choice.k
