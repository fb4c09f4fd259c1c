"""The tree on the semidefinite bound loses no support that reaches its level."""

from collections import Counter

import numpy as np
import pyomo.environ as pyo
import pytest

from pyomo_spca import sparse_pca
from pyomo_spca.core.bounds import branching
from pyomo_spca.core.bounds.branching import RelaxedTree
from pyomo_spca.core.bounds.low_rank import iterate, new_basis
from pyomo_spca.core.bounds.node_relaxation import NodeRelaxation, scaled_links
from pyomo_spca.core.bounds.reflection import new_iterates
from pyomo_spca.core.common.clock import Clock
from pyomo_spca.core.inputs.matrices import read_matrix
from pyomo_spca.core.methods.proof import Proof
from pyomo_spca.core.plain import relaxed_search
from pyomo_spca.core.plain.problem import Problem
from pyomo_spca.core.plain.tree_search import plain_box, plain_space
from pyomo_spca.core.support.eigenvalue import Eigenvalue
from pyomo_spca.core.support.nonnegative import Nonnegative
from tests.core.test_search import all_values, random_matrix
from tests.models import correlations, plain_model, solve

NO_LIMIT = Clock(np.inf)


def awkward_matrix(rng, size):
    """Return an indefinite, singular or tied matrix. A third have variances that span 1e12."""
    units = 10 ** rng.uniform(-3, 3, size) if rng.random() < 1 / 3 else np.ones(size)
    return random_matrix(rng, size) * np.outer(units, units)


def leaves_above(problem, level):
    space = plain_space(problem, problem.function.bounding_matrices(), NO_LIMIT)
    tree, found = RelaxedTree(space, NO_LIMIT, Counter()), []
    tree.start(*plain_box(problem))
    tree.restrict(problem.matrix.size, level)
    while (leaf := tree.next_leaf(np.inf)) is not None:
        found.append(tuple(np.flatnonzero(leaf[:-1])))
        tree.dismiss_leaf()
    assert tree.is_closed
    return found


@pytest.mark.parametrize("seed", range(6))
def test_it_yields_exactly_the_supports_above_a_level(seed, monkeypatch):
    monkeypatch.setattr(branching, "_STORED_ENTRIES", 300 if seed % 2 else 10**6)
    rng = np.random.default_rng(seed)
    for _ in range(12):
        sigma, k, sign = awkward_matrix(rng, 12), int(rng.integers(3, 10)), rng.choice([-1, 1])
        supports, values = all_values(sign * sigma, k)
        rounding = 1e-11 * np.abs(sigma).max()
        level = np.sort(values)[-rng.integers(1, 6)] - 2 * rounding
        found = leaves_above(Problem(Eigenvalue(read_matrix(sigma=sigma), int(sign)), k), level)
        assert len(found) == len(set(found))
        assert set(found) >= set(map(tuple, supports[values > level + rounding]))
        assert set(found) <= set(map(tuple, supports[values > level - rounding]))


def test_a_node_closes_only_above_its_best_support_and_mostly_just_above():
    rng, closed = np.random.default_rng(0), []
    for _ in range(150):
        sigma, k, fixed = awkward_matrix(rng, 10), int(rng.integers(5, 9)), int(rng.integers(3))
        supports, values = all_values(sigma, k)
        best = values[(supports[:, :fixed] == np.arange(fixed)).all(axis=1)].max()
        scale = np.abs(sigma).max()
        for level in (best - 1e-13 * scale, best + 0.05 * scale):
            links = scaled_links(sigma.copy(), fixed, k, level)
            is_closed = links is not None and NodeRelaxation(
                links, np.arange(fixed, 10), k - fixed, False, None
            ).closes(NO_LIMIT)
            assert level > best or not is_closed
        closed.append(is_closed)
    assert np.mean(closed) > 0.8


@pytest.mark.parametrize("seed", range(12))
def test_it_keeps_the_best_nonnegative_support_with_a_forced_feature(seed):
    sigma = awkward_matrix(np.random.default_rng(seed), 9)
    function = Nonnegative(read_matrix(sigma=sigma))
    supports = [support for support in all_values(sigma, 5)[0] if support[0] == 0]
    values = [function.extreme(support, NO_LIMIT).variance for support in supports]
    level = max(values) - 1e-10 * np.abs(sigma).max()
    found = leaves_above(Problem(function, 5, forced=np.array([0])), level)
    assert tuple(supports[np.argmax(values)]) in found


def test_the_compiled_projection_is_near_the_exact_one():
    rng = np.random.default_rng(0)
    vectors = np.linalg.qr(rng.normal(size=(48, 48)))[0]
    values = np.concatenate([[5, 2, 1, 0.3], -rng.uniform(0.1, 1, 44)])
    iterates, basis = new_iterates(np.zeros((48, 48)), 1.0), new_basis(48, 32)
    for _ in range(10):
        iterates.lifted[:] = vectors * values @ vectors.T
        iterate(iterates, basis, 3, 0.9, -np.inf, 1)
    exact = vectors * values.clip(min=0) @ vectors.T
    assert basis.image @ basis.transposed == pytest.approx(exact, abs=0.01)


@pytest.fixture
def without_main_tree(monkeypatch):
    """Return a function that leaves all proofs to the relaxed tree."""

    def switch():
        monkeypatch.setattr(Proof, "share", lambda proof, elapsed: 0.0)
        monkeypatch.setattr(relaxed_search.RelaxedProof, "suits", lambda proof, elapsed: True)

    return switch


@pytest.mark.parametrize("only_the_ladder", [False, True])
def test_a_solve_s_bound_falls_below_the_root_s_and_stays_valid(
    only_the_ladder, without_main_tree, monkeypatch
):
    sigma = correlations(40, rows=100)
    best = sparse_pca(sigma=sigma, k=10).variance
    without_main_tree()
    if only_the_ladder:
        monkeypatch.setattr(relaxed_search, "_PROOF_SHARE", 0.0)
        monkeypatch.setattr("pyomo_spca.core.methods.scheduler._is_late", lambda clock: True)
    result = sparse_pca(sigma=sigma, k=10)
    assert result.status == "optimal"
    assert result.variance == pytest.approx(best, rel=1e-4)
    assert best <= result.bound


def test_it_serves_the_lower_side_with_features_fixed_out(without_main_tree):
    sigma = correlations(40, rows=100)
    padded = np.pad(sigma, (2, 0), constant_values=1)
    best = sparse_pca(sigma=sigma, k=10).variance
    without_main_tree()
    m = plain_model(-padded, 10, pyo.minimize)
    m.pc.selected[0].fix(0)
    m.pc.selected[1].fix(0)
    results = solve(m)
    assert results.extra_info.proved_by == "semidefinite"
    assert -m.goal() == pytest.approx(best, rel=1e-4)
    assert best <= -results.problem.lower_bound <= 1.0002 * best
