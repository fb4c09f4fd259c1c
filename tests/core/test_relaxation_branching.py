"""The tree on the semidefinite bound closes exactly when no support reaches its level."""

import numpy as np
import pyomo.environ as pyo
import pytest

from pyomo_spca import sparse_pca
from pyomo_spca.core.bounds import branching
from pyomo_spca.core.bounds.branching import RelaxedTree
from pyomo_spca.core.common.certificate import Tolerance
from pyomo_spca.core.common.clock import Clock
from pyomo_spca.core.common.progress import Progress
from pyomo_spca.core.methods import scheduler
from pyomo_spca.core.plain.tree_search import PlainTree
from pyomo_spca.core.support.eigenvalue import leading_component
from tests.models import best_variance, correlations, plain_model, solve
from tests.random_hosts import random_matrix


def first_leaf(sigma, k, level):
    tree = RelaxedTree(Progress(Tolerance(0, 0), Clock(np.inf), np.inf, "test"), sigma, k, None)
    tree.restart()
    return tree.next_leaf(level, np.inf)


def check_levels(seed):
    rng = np.random.default_rng(seed)
    sigma = random_matrix(rng, 9) if seed % 2 else correlations(11, seed, rows=40)
    k = int(rng.integers(1, 8))
    best = best_variance(sigma, k)
    assert first_leaf(sigma, k, best + 1e-4) is None
    support = first_leaf(sigma, k, best - 1e-7)
    assert len(support) <= k
    assert np.linalg.eigvalsh(sigma[np.ix_(support, support)])[-1] >= best - 2e-7


@pytest.fixture
def poor_starts(monkeypatch):
    """Keep local search from finding the leaf before the bounds are put to the test."""

    def first_features(matrix, k, clock):
        return leading_component(matrix, np.arange(k))

    monkeypatch.setattr(branching, "first_component", first_features)


@pytest.mark.usefixtures("poor_starts")
@pytest.mark.parametrize("seed", range(16))
def test_it_closes_above_the_optimum_and_not_below(seed):
    check_levels(seed)


@pytest.fixture
def tree_starts(monkeypatch):
    """Return a function that switches the main tree off, and lists the relaxed tree's starts."""

    def idle(tree, work):
        tree._forest.work += work

    def switch():
        starts, start = [], RelaxedTree.restart
        monkeypatch.setattr(PlainTree, "next_leaf", lambda tree, level, work: idle(tree, work))
        monkeypatch.setattr(scheduler, "proof_share", lambda clock: 0.0)
        monkeypatch.setattr(RelaxedTree, "restart", lambda tree: starts.append(start(tree)))
        return starts

    return switch


def test_a_solve_s_bound_falls_below_the_root_s_and_stays_valid(tree_starts):
    sigma = correlations(40, rows=100)
    best = sparse_pca(sigma=sigma, k=10).variance
    starts = tree_starts()
    result = sparse_pca(sigma=sigma, k=10, rel_gap=0.01)
    assert starts
    assert best <= result.bound <= 1.01 * best


def test_it_serves_the_lower_side_with_features_fixed_out(tree_starts):
    sigma = correlations(40, rows=100)
    padded = np.pad(sigma, (2, 0), constant_values=1)
    best = sparse_pca(sigma=sigma, k=10).variance
    starts = tree_starts()
    m = plain_model(-padded, 10, pyo.minimize)
    m.pc.selected[0].fix(0)
    m.pc.selected[1].fix(0)
    results = solve(m, rel_gap=0.01)
    assert starts
    assert -m.goal() <= best * 1.0001
    assert best <= -results.problem.lower_bound <= 1.01 * best
