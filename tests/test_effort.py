"""Speed is guarded by counts of nodes, which no machine's load changes.

Each limit is about one and a half times the count that was measured when it was set. Where
the processor's rounding changes a count, it is the largest over perturbations of Σ by 1e-15.
"""

import numpy as np
import pyomo.environ as pyo
import pytest

from pyomo_spca import sparse_pca
from tests.models import correlations, plain_model, solve


def clusters(p, seed=0):
    """Return the correlations of features that load on eight factors."""
    rng = np.random.default_rng(seed)
    loadings = rng.random((8, p)) * (np.arange(p) % 8 == np.arange(8)[:, None])
    data = 2 * rng.normal(size=(150, 8)) @ loadings + rng.normal(size=(150, p))
    return np.corrcoef(data, rowvar=False)


def one_cluster(noise):
    rng = np.random.default_rng(0)
    data = rng.normal(size=(100, 1)) + noise * rng.normal(size=(100, 120))
    return np.corrcoef(data, rowvar=False)


def spent(m):
    return sum((1 + 7 * i % 10) * z for i, z in m.pc.selected.items())


def quota(m):
    for group in range(10):
        m.rows.add(sum(m.pc.selected[12 * group + i] for i in range(12)) <= 1)


def budget(m):
    m.rows.add(spent(m) <= 30)


def price(m):
    m.goal.expr -= 0.06 * spent(m)


def sites(m):
    m.open = pyo.Var(range(11), domain=pyo.Binary)
    for i, z in m.pc.selected.items():
        m.rows.add(z <= m.open[i % 11])
    m.goal.expr -= 0.3 * sum(m.open.values())


def hubs(m):
    m.flow = pyo.Var(m.pc.features, range(4), bounds=(0, None))
    for i, z in m.pc.selected.items():
        m.rows.add(sum(m.flow[i, :]) == (1 + 7 * i % 10) * z)
    for hub in range(4):
        m.rows.add(sum(m.flow[:, hub]) <= 10)
    m.goal.expr -= sum(0.01 * (1 + (i + hub) % 4) * flow for (i, hub), flow in m.flow.items())


def host_model(add_rows):
    m = plain_model(clusters(120), 10)
    m.rows = pyo.ConstraintList()
    add_rows(m)
    return m


@pytest.mark.parametrize(
    ("sigma", "k", "options", "limit"),
    [
        (clusters(400), 20, {}, 44),
        (correlations(60, rows=100), 7, {}, 670),
        (correlations(60, rows=100), 7, {"nonnegative": True}, 750),
        (correlations(100, rows=100), 12, {}, 4_000),
        (one_cluster(0.6), 20, {}, 330),
        (one_cluster(0.03), 20, {"rel_gap": 1e-7}, 1_400),
    ],
)
def test_plain_solves(sigma, k, options, limit):
    result = sparse_pca(sigma=sigma, k=k, **options)
    assert result.status == "optimal"
    assert result.nodes <= limit


def test_the_least_variance_of_correlated_features():
    info = solve(plain_model(clusters(60), 8, pyo.minimize)).extra_info
    assert info.status == "optimal"
    assert info.nodes_by_part["search"] <= 8_600


@pytest.mark.parametrize(
    ("add_rows", "limit"),
    [(quota, 310), (budget, 590), (price, 1_700), (sites, 42_000), (hubs, 2_700)],
)
def test_embedded_solves(add_rows, limit):
    info = solve(host_model(add_rows)).extra_info
    assert (info.status, info.proved_by) == ("optimal", "search")
    assert info.nodes_by_part["search"] <= limit
