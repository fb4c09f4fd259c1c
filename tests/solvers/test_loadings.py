"""Rows and terms on the loadings, against oracles that share no code with the package."""

from itertools import combinations

import numpy as np
import pyomo.environ as pyo
import pytest
from scipy.linalg import null_space

from pyomo_spca import SparsePCABlock
from pyomo_spca.core.loadings import leaf, search

P, K = 6, 3


def random_sigma(rng, p=P):
    factors = rng.normal(size=(p + 2, p)) + rng.normal(size=(p + 2, 1))
    return factors.T @ factors / p


def stationary_points(quadratic, linear, rows, sides):
    """Yield every stationary point of x'Qx + c'x on the unit sphere with Ax = b."""
    centre = np.linalg.lstsq(rows, sides)[0] if len(rows) else np.zeros(len(linear))
    basis = null_space(rows) if len(rows) else np.eye(len(linear))
    yield centre
    if (room := 1 - centre @ centre) <= 0 or not basis.shape[1]:
        return
    h, g = basis.T @ quadratic @ basis, basis.T @ (quadratic @ centre + linear / 2)
    steps, unit = list(np.linalg.eigh(h)[1].T), np.eye(len(g))
    for root in np.linalg.eigvals(np.block([[h, unit], [np.outer(g, g) / room, h]])).real:
        steps.append(np.linalg.lstsq(root * unit - h, g)[0])
    for step in steps:
        if length := np.linalg.norm(step):
            yield from (centre + sign * room**0.5 / length * basis @ step for sign in (1, -1))


def best_on_faces(quadratic, linear, fees, rows, sides, equalities):
    """Enumerate supports and active sets. The first rows are equalities, and the rest Ax <= b."""
    best, others = -np.inf, range(equalities, len(rows))
    for support in (list(s) for size in range(1, K + 1) for s in combinations(range(P), size)):
        q, c, a = quadratic[np.ix_(support, support)], linear[support], rows[:, support]
        live = [i for i in others if a[i].any()]
        for active in (s for size in range(len(support)) for s in combinations(live, size)):
            face = [*range(equalities), *active]
            for x in stationary_points(q, c, a[face], sides[face]):
                misses = a @ x - sides
                if max(abs(x @ x - 1), *misses, *-misses[:equalities]) < 1e-9:
                    best = max(best, x @ q @ x + c @ x - fees[support].sum())
    return best


def random_rows(rng, kind):
    """Return A, b and the number of equalities."""
    dense, unit = rng.normal(size=(3, P)), np.eye(P)
    caps = rng.uniform(0.5, 0.9, P)
    return {
        "neutral": (np.ones((1, P)), np.zeros(1), 1),
        "hedged": (dense[:2], np.zeros(2), 2),
        "exposure": (dense[:1], rng.uniform(-1, 1, 1), 1),
        "one-sided": (dense, rng.uniform(-0.6, 0.4, 3), 0),
        "signs": (unit * rng.choice([-1, 1], P), np.zeros(P), 0),
        "caps": (np.vstack([unit, -unit]), np.append(caps, rng.permutation(caps)), 0),
        "mandate": (np.vstack([np.ones(P), unit, -unit]), np.hstack([0, caps + 0.1, caps]), 1),
        "fully invested": (np.vstack([np.ones(P), -unit]), np.append(1.5, np.zeros(P)), 1),
    }[kind]


def dot(weights, variables):
    return sum(w * v for w, v in zip(weights, variables.values(), strict=True))


def new_model(sigma, k=K):
    m = pyo.ConcreteModel()
    m.pc = SparsePCABlock(sigma=sigma, k=k)
    m.rows = pyo.ConstraintList()
    m.goal = pyo.Objective(expr=m.pc.variance, sense=pyo.maximize)
    return m


def check(m, best, solver="spca.oa", **options):
    """Solve, and compare the bound, the value and the loaded point."""
    results = pyo.SolverFactory(solver).solve(m, time_limit=60, **options)
    if best == -np.inf:
        assert results.solver.termination_condition == "infeasible"
        return
    value, slack = pyo.value(m.goal), 2e-4 * abs(best) + 2e-5
    assert results.problem.upper_bound >= best - slack / 10
    assert value <= best + slack
    if solver == "spca.oa":
        assert results.solver.termination_condition == "optimal"
        assert value >= best - slack
    assert all(row.slack() >= -1e-8 for row in m.rows.values())
    for block in m.pc.values():
        x = np.array([entry.value for entry in block.loading.values()])
        assert x @ x == pytest.approx(1, abs=1e-8)
        assert x @ block.matrix.times(x) == pytest.approx(block.variance.value, rel=1e-7)
        assert not x[[z.value == 0 for z in block.selected.values()]].any()


KINDS = (
    *("neutral", "hedged", "exposure", "one-sided"),
    *("signs", "caps", "mandate", "fully invested"),
)


def linear_case(kind, seed):
    rng = np.random.default_rng([seed, KINDS.index(kind)])
    sigma, (rows, sides, equalities) = random_sigma(rng), random_rows(rng, kind)
    sign = -1 if seed % 4 == 3 else 1
    linear, fees = rng.normal(size=P) * (seed % 2), rng.uniform(0, 1.5, P) * (seed % 3 == 2)
    m = new_model(sigma)
    m.goal.expr = sign * m.pc.variance + dot(linear, m.pc.loading) - dot(fees, m.pc.selected)
    for i, (row, side) in enumerate(zip(rows, sides, strict=True)):
        body = dot(row, m.pc.loading)
        m.rows.add(body == side if i < equalities else body <= side)
    return m, best_on_faces(sign * sigma, linear, fees, rows, sides, equalities)


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("kind", KINDS)
def test_linear_rows_match_the_enumeration_of_faces(kind, seed):
    check(*linear_case(kind, seed))


@pytest.mark.parametrize("kind", KINDS)
def test_relax_round_gives_a_basket_and_a_valid_bound(kind):
    check(*linear_case(kind, 6), solver="spca.relax_round")


@pytest.mark.solver("glpk")
@pytest.mark.parametrize("kind", ["neutral", "one-sided"])
def test_a_master_solves_them_with_the_search_off(kind):
    check(*linear_case(kind, 1), mip_solver="glpk", cuts=("duality", "gershgorin"))


def test_the_optimum_may_be_a_local_maximiser_of_its_face():
    # The row cuts off the global maximiser (1, 0), and is slack at the local one (-1, 0).
    m = new_model(np.diag([3.0, 1.0]), 2)
    m.goal.expr += 0.5 * m.pc.loading[0]
    m.rows.add(m.pc.loading[0] <= 0.5)
    check(m, 2.5)
    assert m.pc.loading[0].value == pytest.approx(-1, abs=1e-3)


def test_floors_may_leave_fewer_than_k_features():
    m = new_model(np.eye(P) + 1)
    for i, x in m.pc.loading.items():
        m.rows.add(x >= 0.6 * m.pc.selected[i])
    check(m, 3)
    assert sum(z.value for z in m.pc.selected.values()) == 2


@pytest.mark.parametrize(("variance", "best"), [(2.0, -np.inf), (2.5, 2.5), (1.5, 1.5)])
def test_the_variances_of_a_support_may_have_holes(variance, best):
    # Both loadings are at least 0.2 in size, so the variance 2 + 2xy avoids (1.61, 2.39).
    m = new_model(np.eye(2) + 1, 2)
    m.is_long = pyo.Var(m.pc.features, domain=pyo.Binary)
    for i, x in m.pc.loading.items():
        m.rows.add((0.2, x + 1.2 * (1 - m.is_long[i]), 1.0))
    m.rows.add(m.pc.variance == variance)
    check(m, best)


def test_loadings_that_fit_no_support_are_infeasible():
    m = new_model(random_sigma(np.random.default_rng(0)))
    m.rows.add(sum(m.pc.loading.values()) >= K**0.5 + 0.01)
    check(m, -np.inf)


def write_by_hand(block, sigma, k):
    features = range(len(sigma))
    x = block.loading = pyo.Var(features, bounds=(-1, 1))
    z = block.selected = pyo.Var(features, domain=pyo.Binary)
    block.variance, block.rows = pyo.Var(bounds=(0, np.trace(sigma))), pyo.ConstraintList()
    block.rows.add(block.variance == sum(x[i] * dot(sigma[i], x) for i in features))
    block.rows.add(sum(x[i] ** 2 for i in features) == 1)
    block.rows.add(sum(z.values()) <= k)
    for i in features:
        block.rows.add(x[i] <= z[i])
        block.rows.add(-x[i] <= z[i])


def turnover(m, rng, a):
    m.trade = pyo.Var(a.loading.index_set(), domain=pyo.NonNegativeReals)
    for i, held in enumerate(rng.normal(size=5) / 2):
        m.rows.add(m.trade[i] >= a.loading[i] - held)
        m.rows.add(m.trade[i] >= held - a.loading[i])
    m.rows.add(sum(m.trade.values()) <= 2.6)
    return a.variance - rng.uniform(0, 2) * sum(m.trade.values())


def capped_risk(m, rng, a):
    m.rows.add(a.variance <= rng.uniform(0.8, 2))
    return dot(rng.normal(size=5), a.loading)


def lots(m, rng, a):
    m.lots = pyo.Var(domain=pyo.Integers, bounds=(-4, 4))
    m.rows.add(dot(rng.normal(size=5), a.loading) == 0.3 * m.lots)
    return a.variance + 0.2 * m.lots


def two_books(m, rng, a, b):
    m.rows.add(dot(rng.normal(size=5), a.loading) == dot(rng.normal(size=5), b.loading) + 0.5)
    m.rows.add(a.selected[0] + b.selected[0] <= 1)
    return a.variance - b.variance + a.loading[1]


@pytest.mark.solver("scip_direct")
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("host", [turnover, capped_risk, lots, two_books])
def test_hosts_match_a_global_solver_on_the_quadratic_form(host, seed):
    sigma, count = random_sigma(np.random.default_rng(seed), 5), host.__code__.co_argcount - 2
    ours, theirs = pyo.ConcreteModel(), pyo.ConcreteModel()
    ours.pc = SparsePCABlock(range(count), sigma=sigma, k=2)
    theirs.pc = pyo.Block(range(count), rule=lambda block, _: write_by_hand(block, sigma, 2))
    for m in ours, theirs:
        m.rows = pyo.ConstraintList()
        goal = host(m, np.random.default_rng(seed), *m.pc.values())
        m.goal = pyo.Objective(expr=goal, sense=pyo.maximize)
    pyo.assert_optimal_termination(pyo.SolverFactory("scip_direct").solve(theirs))
    check(ours, pyo.value(theirs.goal))


@pytest.mark.parametrize("seed", range(4))
def test_the_implied_rows_of_the_quadratic_form_hold_for_every_k(seed):
    sigma = random_sigma(np.random.default_rng(seed)) - seed * np.eye(P)
    m = new_model(sigma)
    pyo.TransformationFactory("spca.miqcp").apply_to(m)
    for support in (s for size in range(1, P + 1) for s in combinations(range(P), size)):
        m.pc.selected.set_values({i: int(i in support) for i in range(P)})
        for variance in np.linalg.eigvalsh(sigma[np.ix_(support, support)])[[0, -1]]:
            m.pc.variance.value = variance
            assert all(row.slack() >= 0 for row in m.pc.miqcp.implied.values())


def test_a_big_m_row_may_hold_zero_coefficients():
    m = new_model(np.eye(P) + 1)
    m.on = pyo.Var(domain=pyo.Binary)
    m.rows.add(dot(np.eye(P)[0], m.pc.loading) >= 0.8 - 1e6 * (1 - m.on))
    m.goal.expr += m.on
    check(m, 2 + (0.8 + 0.6 * 2**0.5) ** 2)


@pytest.mark.parametrize("pinned", [-0.3, 0.5])
@pytest.mark.parametrize("seed", range(3))
def test_a_helper_variable_beside_a_pinned_loading(seed, pinned):
    rng = np.random.default_rng(seed)
    m = new_model(sigma := random_sigma(rng))
    m.trade = pyo.Var(domain=pyo.NonNegativeReals)
    m.rows.add(m.trade >= m.pc.loading[0] - 0.1)
    m.rows.add(m.trade >= 0.1 - m.pc.loading[0])
    m.rows.add(m.pc.loading[0] == pinned)
    m.goal.expr -= 0.1 * m.trade
    best = best_on_faces(sigma, np.zeros(P), np.zeros(P), np.eye(P)[:1], np.array([pinned]), 1)
    check(m, best - 0.1 * abs(pinned - 0.1))


def test_a_support_too_large_for_its_relaxation_still_gets_a_point():
    sigma = random_sigma(np.random.default_rng(0), 160)
    m = new_model(sigma, 160)
    m.rows.add(sum(m.pc.loading.values()) == 0)
    for selected in m.pc.selected.values():
        selected.fix(1)
    basis = null_space(np.ones((1, 160)))
    best = np.linalg.eigvalsh(basis.T @ sigma @ basis)[-1]
    check(m, best)


@pytest.mark.parametrize("dollars", [1, 1e6])
@pytest.mark.parametrize("seed", range(3))
def test_equal_weights_with_turnover(seed, dollars):
    rng = np.random.default_rng(seed)
    m, held = new_model(sigma := random_sigma(rng), 4), rng.uniform(-0.3, 0.3, P)
    m.position, m.trade = pyo.Var(range(P)), pyo.Var(range(P), domain=pyo.NonNegativeReals)
    for i, x in m.pc.loading.items():
        m.rows.add(x == 0.5 * m.pc.selected[i])
        m.rows.add(m.position[i] == dollars * x)
        m.rows.add(m.trade[i] >= m.position[i] - dollars * held[i])
        m.rows.add(m.trade[i] >= dollars * held[i] - m.position[i])
    m.goal.expr -= 0.1 / dollars * sum(m.trade.values())
    baskets = (0.5 * np.isin(range(P), support) for support in combinations(range(P), 4))
    check(m, max(x @ sigma @ x - 0.1 * np.abs(x - held).sum() for x in baskets))


@pytest.mark.parametrize("dollars", [1, 1e9])
@pytest.mark.parametrize("kind", KINDS)
def test_the_route_of_large_baskets_matches_enumeration(kind, dollars, monkeypatch):
    monkeypatch.setattr(search, "_QUICKLY_TUNED", 0)
    monkeypatch.setattr(leaf, "_BRIEF_ORDER", 0)
    rng = np.random.default_rng(KINDS.index(kind))
    m = new_model(sigma := random_sigma(rng))
    rows, sides, equalities = random_rows(rng, kind)
    for index, (row, side) in enumerate(zip(rows, sides, strict=True)):
        total = dot(row, m.pc.loading)
        m.rows.add(total == side if index < equalities else total <= side)
    linear, fees = rng.normal(size=P), rng.uniform(0, 0.3, P)
    m.on = pyo.Var(domain=pyo.Binary)
    m.rows.add(m.pc.selected[0] <= 1e9 * m.on)
    m.goal.expr += dot(linear, m.pc.loading) - dot(fees, m.pc.selected) - 0.2 * m.on
    m.goal.expr *= dollars
    fees[0] += 0.2
    check(m, dollars * best_on_faces(sigma, linear, fees, rows, sides, equalities))
