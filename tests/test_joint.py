"""Components chosen together, against enumeration with an independent solve of each leaf."""

from itertools import combinations, combinations_with_replacement, product

import numpy as np
import pyomo.environ as pyo
import pytest
from scipy.linalg import null_space
from scipy.optimize import minimize_scalar
from sklearn.datasets import load_wine

from pyomo_spca import SparsePCABlock, sparse_components
from pyomo_spca.analysis.solving import read_problem
from pyomo_spca.core.common.options import Settings
from pyomo_spca.core.host.completion import Host
from pyomo_spca.core.host.progress import ModelProgress
from pyomo_spca.core.inputs.matrices import read_matrix
from pyomo_spca.core.joint.blocks import JointBlocks
from pyomo_spca.core.joint.heuristic import FrameSearch
from pyomo_spca.core.joint.model import components_model
from pyomo_spca.core.joint.screen import descend
from pyomo_spca.core.joint.shared import SharedSearch
from pyomo_spca.core.loadings import by_block
from pyomo_spca.estimator import OptimalSparsePCA


def random_sigma(seed, p):
    """One strong factor, so that the best supports overlap. Some seeds are indefinite or skewed."""
    rng = np.random.default_rng(seed)
    factors = rng.normal(size=(p - 1, p)) + rng.normal(size=(p - 1, 1)) * rng.uniform(0, 2, p)
    factors *= 10 ** rng.uniform(-1, 1, p) if seed % 4 == 1 else 1
    return factors.T @ factors / p - (seed % 4 == 3) * np.eye(p)


def leading(sigma, support, count=1):
    return np.linalg.eigvalsh(sigma[np.ix_(support, support)])[-count:].sum()


def best_pair(sigma, one, other, weights=(1, 1)):
    """Return the optimum on two supports that share at most two features, or are equal.

    With two in common, x and y point along u and its normal there, so one angle settles it.
    """
    common, p = sorted(set(one) & set(other)), len(sigma)
    if not common:
        return weights[0] * leading(sigma, one) + weights[1] * leading(sigma, other)
    if one == other and len(one) > 1:
        return np.linalg.eigvalsh(sigma[np.ix_(one, one)])[-2:] @ sorted(weights)

    def worth(support, normals):
        basis = np.eye(p)[:, support] @ null_space(normals[:, support])
        return np.linalg.eigvalsh(basis.T @ sigma @ basis)[-1] if basis.size else -np.inf

    unit, none = np.eye(p)[common], np.zeros((1, p))
    ends = (unit, none), (none, unit)
    best = max(weights[0] * worth(one, a) + weights[1] * worth(other, b) for a, b in ends)
    if len(common) == 1:
        return best

    def loss(angle):
        u, v = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]]) @ unit
        return -weights[0] * worth(one, u[None]) - weights[1] * worth(other, v[None])

    start = min(np.linspace(0, np.pi, 24, endpoint=False), key=loss)
    return max(best, -minimize_scalar(loss, bounds=(start - 0.14, start + 0.14)).fun)


def best_of_pairs(sigma, pairs, weights=(1, 1), cost=lambda a, b: 0):
    def at_most(pair):
        return weights @ np.array([leading(sigma, s) for s in pair]) - cost(*pair)

    best = -np.inf
    for pair in sorted(pairs, key=at_most, reverse=True):
        if at_most(pair) > best:
            best = max(best, best_pair(sigma, *map(list, pair), weights) - cost(*pair))
    return best


def check(result, sigma, best, k):
    x, slack = result.loadings, 1.01e-4 * abs(best) + 2e-6 * np.abs(sigma).max()
    assert result.status == "optimal"
    assert best - slack <= result.total <= best + slack / 100
    assert result.bound >= best - slack / 100
    assert result.total == pytest.approx(np.trace(x @ sigma @ x.T))
    assert np.abs(x @ x.T - np.eye(len(x))).max() <= 1e-9
    assert np.count_nonzero(x, axis=1).max() <= k
    assert result.total_bound >= result.adjusted_total


def together(sigma, k, count, mode="orthogonal", **options):
    return sparse_components(sigma=sigma, k=k, n_components=count, mode=mode, joint=True, **options)


@pytest.fixture
def without_restarts(monkeypatch):
    """Leave the finding of the optimum to the bounds, so that an invalid one shows."""
    monkeypatch.setattr(FrameSearch, "prune", lambda self: iter([1e6]))
    monkeypatch.setattr(FrameSearch, "_neighbours", lambda self, frame: frame)
    monkeypatch.setattr(SharedSearch, "_follow", lambda self, supports: iter([1e6]))
    monkeypatch.setattr("pyomo_spca.core.joint.shared._STARTS", 2)
    monkeypatch.setattr("pyomo_spca.core.joint.shared._ROUNDS", 1)


@pytest.mark.parametrize("seed", range(12))
def test_two_orthogonal_components_match_enumeration(seed, without_restarts):
    sigma = random_sigma(seed, 6)
    best = best_of_pairs(sigma, combinations_with_replacement(combinations(range(6), 3), 2))
    check(result := together(sigma, 3, 2), sigma, best, 3)
    in_turn = sparse_components(sigma=sigma, k=3, n_components=2, mode="orthogonal")
    assert result.total >= in_turn.total - 1e-9 * abs(best)


@pytest.mark.parametrize("seed", range(4))
def test_the_screen_bounds_every_pair_of_supports(seed):
    sigma, settings = random_sigma(seed, 5), Settings.read()
    problem = read_problem(read_matrix(sigma=sigma), 3, False, None, None)
    model = components_model([problem] * 2, "orthogonal")
    host = Host(ModelProgress(model, settings.tolerance(0), settings.clock), None)
    pairs = np.array(list(combinations_with_replacement(combinations(range(5), 3), 2)))
    best = np.array([best_pair(sigma, *pair) for pair in pairs.tolist()])
    factors = np.random.default_rng(seed).normal(size=(5, 3))[pairs]
    bounds = descend(JointBlocks(host, settings), pairs, factors, best.max(), 100)[0]
    assert (bounds >= best - 1e-9).all()
    assert bounds.max() <= 1.05 * best.max()


def test_the_best_supports_may_overlap():
    sigma = random_sigma(5, 6)
    result, apart = together(sigma, 3, 2), together(sigma, 3, 2, "disjoint")
    assert len(set(result.supports[0]) & set(result.supports[1])) >= 2
    assert result.total > apart.bound


@pytest.mark.parametrize("seed", range(6))
def test_three_orthogonal_components_of_two_features_match_enumeration(seed, without_restarts):
    # Two such supports are disjoint or equal, unless a loading on them is zero.
    sigma, sets = random_sigma(seed, 7), [s for n in (1, 2) for s in combinations(range(7), n)]
    best = max(
        sum(leading(sigma, s, count) for s, count in zip(supports, counts, strict=True))
        for counts in [(1, 1, 1), (2, 1)]
        for supports in product(sets, repeat=len(counts))
        if len(supports[0]) >= counts[0] and len(set().union(*supports)) == sum(map(len, supports))
    )
    check(together(sigma, 2, 3), sigma, best, 2)


@pytest.mark.parametrize("seed", range(4))
def test_components_with_options_of_their_own(seed):
    sigma = random_sigma(seed, 6)
    pairs = product(combinations(range(1, 6), 3), [s for s in combinations(range(6), 2) if 2 in s])
    result = together(sigma, [3, 2], 2, forced={1: [2]}, excluded={0: [0]})
    check(result, sigma, best_of_pairs(sigma, pairs), 3)
    assert 2 in result.supports[1]


@pytest.mark.parametrize("seed", range(4))
def test_disjoint_components_match_enumeration(seed):
    sigma, sets = random_sigma(seed, 7), [s for n in (1, 2, 3) for s in combinations(range(7), n)]
    worth = {s: leading(sigma, s) for s in sets}
    apart = [(a, b) for a, b in combinations(sets, 2) if not set(a) & set(b)]
    best = max(
        worth[a] + worth[b] + worth[c] for a, b in apart for c in sets if not set(c) & {*a, *b}
    )
    check(together(sigma, 3, 3, "disjoint"), sigma, best, 3)


@pytest.mark.parametrize("splits", [True, False])
@pytest.mark.parametrize("seed", range(12))
def test_one_support_matches_enumeration(seed, splits, without_restarts, monkeypatch):
    monkeypatch.setattr("pyomo_spca.core.joint.shared_trees._MAX_SPLIT_FEATURES", 99 * splits)
    sigma, count, k, forced = random_sigma(seed, 11), 2 + seed % 2, 3 + seed % 3, [4, 7][: seed % 5]
    supports = [s for s in combinations(range(1, 11), k) if set(forced) <= set(s)]
    result = together(sigma, k, count, "shared", forced=forced, excluded=[0])
    check(result, sigma, max(leading(sigma, s, count) for s in supports), k)
    assert result.supports == [result.supports[0]] * count


@pytest.mark.parametrize("mode", ["orthogonal", "disjoint", "shared"])
@pytest.mark.parametrize("sigma", [np.zeros((4, 4)), np.eye(4), np.ones((4, 4))])
def test_matrices_with_ties(sigma, mode):
    best = sigma[0, 0] * (4 if sigma[0, 1] and mode != "shared" else 2)
    check(together(sigma, 2, 2, mode), sigma, best, 2)


@pytest.mark.parametrize("mode", ["orthogonal", "disjoint", "shared"])
def test_no_time_still_gives_components_and_a_bound(mode):
    sigma = random_sigma(2, 12)
    result = together(sigma, 4, 2, mode, time_limit=0)
    assert result.total <= together(sigma, 4, 2, mode).bound
    assert together(sigma, 4, 2, mode).total <= result.bound < np.inf
    assert "jointly optimal" in str(result)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"mode": "adjusted"}, "joint=True needs"),
        ({"mode": "shared", "k": [2, 3]}, "one k"),
        ({"mode": "shared", "k": 1}, "Raise k"),
        ({"mode": "shared", "nonnegative": True}, "disjoint"),
        ({"k": 1, "forced": [0]}, "there are none"),
    ],
)
def test_impossible_requests_name_the_cause(options, message):
    with pytest.raises(ValueError, match=message):
        together(random_sigma(0, 5), **{"k": 2, "count": 2, **options})


@pytest.mark.parametrize("mode", ["orthogonal", "disjoint", "shared"])
def test_the_estimator_chooses_components_together(mode):
    data = np.random.default_rng(0).normal(size=(30, 7)).cumsum(axis=1)
    fitted = OptimalSparsePCA(2, k=3, mode=mode, joint=True).fit(data)
    assert fitted.objective_.sum() == pytest.approx(
        together(np.cov(data.T), 3, 2, mode).total, 1e-4
    )
    assert fitted.transform(data).var(axis=0, ddof=1) == pytest.approx(fitted.objective_)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("host", ["none", "weights", "budget", "fees", "equal", "equal budget"])
def test_blocks_with_orthogonality_rows(host, seed):
    sigma, prices = random_sigma(seed, 5), np.random.default_rng(seed).integers(1, 5, 5).tolist()
    weights = np.array([3, 1] if host == "weights" else [1, 1])
    m = pyo.ConcreteModel()
    m.a, m.b = SparsePCABlock(sigma=sigma, k=3), SparsePCABlock(sigma=sigma.copy(), k=3)
    m.rows = pyo.ConstraintList()
    m.rows.add(sum(2.5 * m.b.loading[i] * m.a.loading[i] for i in reversed(range(5))) == 0)
    spent = sum(price * (m.a.selected[i] + m.b.selected[i]) for i, price in enumerate(prices))
    fee, limit = 0.1 * (host == "fees"), 11 if "budget" in host else 99
    if "budget" in host:
        m.rows.add(spent <= limit)
    for i in range(5 * ("equal" in host)):
        m.rows.add(m.a.selected[i] == m.b.selected[i])
    goal = weights[0] * m.a.variance + weights[1] * m.b.variance - fee * spent
    m.goal = pyo.Objective(expr=goal, sense=pyo.maximize)

    def price(a, b):
        return sum(prices[i] for i in a + b)

    sets = [s for n in (1, 2, 3) for s in combinations(range(5), n)]
    pairs = [
        (a, b)
        for a in sets
        for b in sets
        if price(a, b) <= limit and (a == b or "equal" not in host)
    ]
    best = best_of_pairs(sigma, pairs, weights, lambda a, b: fee * price(a, b))
    results = pyo.SolverFactory("spca.oa").solve(m, time_limit=60)
    pyo.assert_optimal_termination(results)
    assert pyo.value(m.goal) == pytest.approx(best, rel=1.1e-4, abs=1e-5)
    assert results.problem.upper_bound >= best - 1e-6 * abs(best)
    assert abs(sum(m.a.loading[i].value * m.b.loading[i].value for i in range(5))) <= 1e-9


@pytest.mark.parametrize(("least", "most"), [(1.6, None), (None, 1.7)])
def test_one_support_honours_bounds_on_the_variances(least, most):
    sigma = np.corrcoef(load_wine().data[:, :8].T)
    m = orthogonal_pair(sigma, 3)
    for i in range(8):
        m.rows.add(m.a.selected[i] == m.b.selected[i])
    m.b.variance.bounds, m.a.variance.bounds = (least, most), (None, most)
    spectra = [np.linalg.eigvalsh(sigma[np.ix_(s, s)]) for s in combinations(range(8), 3)]
    # A turn within the leading plane shares its total in any way between the two eigenvalues.
    best = max(min(e[1:].sum(), 2 * (most or 9)) for e in spectra if e[2] >= (least or 0))
    pyo.assert_optimal_termination(pyo.SolverFactory("spca.oa").solve(m, time_limit=60))
    assert pyo.value(m.goal) == pytest.approx(best, rel=1.1e-4)


def test_a_second_orthogonality_row_on_some_of_the_features():
    sigma = random_sigma(0, 4)
    m = orthogonal_pair(sigma, 2)
    for i in range(3):
        m.rows.add(m.a.loading[i] * m.b.loading[i] == 0)
    m.goal.expr += m.b.variance
    # Together, the rows leave each feature to one block.
    halves = [(s, tuple(set(range(4)) - set(s))) for s in combinations(range(4), 2)]
    best = max(leading(sigma, a) + 2 * leading(sigma, b) for a, b in halves)
    pyo.assert_optimal_termination(pyo.SolverFactory("spca.oa").solve(m, time_limit=60))
    assert pyo.value(m.goal) == pytest.approx(best, rel=1.1e-4)


def orthogonal_pair(sigma, k):
    m = pyo.ConcreteModel()
    m.a, m.b = SparsePCABlock(sigma=sigma, k=k), SparsePCABlock(sigma=sigma, k=k)
    m.rows = pyo.ConstraintList()
    m.rows.add(sum(m.a.loading[i] * m.b.loading[i] for i in m.a.features) == 0)
    m.goal = pyo.Objective(expr=m.a.variance + m.b.variance, sense=pyo.maximize)
    return m


def test_a_fixed_loading_beside_an_orthogonality_row():
    sigma, values = random_sigma(1, 4), []
    for fix in (lambda m: m.a.loading[0].fix(0.6), lambda m: m.rows.add(m.a.loading[0] == 0.6)):
        fix(m := orthogonal_pair(sigma, 2))
        pyo.assert_optimal_termination(pyo.SolverFactory("spca.oa").solve(m, time_limit=60))
        assert m.a.loading[0].value == pytest.approx(0.6)
        values.append(pyo.value(m.goal))
    assert values[0] == pytest.approx(values[1], rel=2e-4)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("link", ["orthogonal", "disjoint", "budget"])
def test_neutral_blocks_taken_one_at_a_time(link, seed, monkeypatch):
    monkeypatch.setattr(by_block, "_DELAY", 0)
    sigma = random_sigma(seed, 6)
    m = orthogonal_pair(sigma, 2)
    if link != "orthogonal":
        m.rows[1].deactivate()
    for block in m.a, m.b:
        m.rows.add(sum(block.loading.values()) == 0)
    for i in range(6 * (link == "disjoint")):
        m.rows.add(m.a.selected[i] + m.b.selected[i] <= 1)
    limit = 9 if link == "budget" else 99
    m.rows.add(sum(i * (m.a.selected[i] + m.b.selected[i]) for i in range(6)) <= limit)
    # A neutral pair has the loadings ±(1, -1)/√2, so two are orthogonal only if they are disjoint.
    pairs = combinations(range(6), 2)
    worth = {(i, j): (sigma[i, i] + sigma[j, j]) / 2 - sigma[i, j] for i, j in pairs}
    best = max(
        worth[a] + worth[b]
        for a in worth
        for b in worth
        if sum(a + b) <= limit and (link == "budget" or not set(a) & set(b))
    )
    results = pyo.SolverFactory("spca.oa").solve(m, time_limit=60)
    pyo.assert_optimal_termination(results)
    assert pyo.value(m.goal) == pytest.approx(best, rel=1.1e-4)
    assert results.problem.upper_bound >= best * (1 - 1e-6)


@pytest.mark.parametrize("seed", range(4))
def test_the_trace_of_wide_data_bounds_one_support(seed):
    data = np.random.default_rng(seed).normal(size=(4, 9))
    sigma = np.cov(data.T)
    best = max(leading(sigma, s, 2) for s in combinations(range(9), 4))
    result = sparse_components(data=data, k=4, n_components=2, mode="shared", joint=True)
    assert result.total == pytest.approx(best, rel=1.1e-4)
    assert result.bound >= best * (1 - 1e-9)
