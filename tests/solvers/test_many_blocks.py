"""Three to six blocks, by each method, against enumeration of all their supports together."""

import numpy as np
import pyomo.environ as pyo
import pytest

from pyomo_spca import SparsePCABlock
from pyomo_spca.core import engine
from pyomo_spca.core.embedded import projection
from pyomo_spca.core.host.completion import Host
from pyomo_spca.core.hull import trials
from pyomo_spca.core.outer.loop import OuterApproximation
from tests.models import solve
from tests.random_hosts import random_matrix, supports, variance_range

LINKS = ["budget", "disjoint", "switches", "equal", "sites", "target", "own"]


def linked_blocks(seed):
    """Return a model, and its optimum. Each block has an axis, and the sites have the last."""
    rng = np.random.default_rng(seed)
    count = int(rng.integers(3, 7))
    p, k = {3: (6, 3), 4: (5, 2), 5: (4, 2), 6: (4, 2)}[count]
    links = {LINKS[seed % len(LINKS)], *rng.choice(LINKS, rng.integers(2))}
    are_alike, signs = rng.random() < 0.3, rng.choice([1, 1, 1, -1], count)
    prices = (
        np.ones(count)
        if are_alike
        else rng.uniform(0.5, 2, count) * signs ** ("equal" not in links)
    )
    sigmas = [random_matrix(rng, p) for _ in range(count)]
    sigmas = sigmas[:1] * count if are_alike else sigmas
    m = pyo.ConcreteModel()
    m.pc = SparsePCABlock(range(count), sigma=dict(enumerate(sigmas)), k=k)
    m.rows, pcs, every = pyo.ConstraintList(), list(m.pc.values()), supports(p, k)

    def along(axis, table):
        return np.moveaxis(np.reshape(table, [-1] + [1] * count), 0, axis)

    z = [[along(b, [float(i in s) for s in every]) for i in range(p)] for b in range(count)]
    ends = [np.array([variance_range(sigma, s) for s in every]) for sigma in sigmas]
    best = [along(b, ends[b][:, int(prices[b] > 0)]) for b in range(count)]
    goal = sum(price * pc.variance for price, pc in zip(prices, pcs, strict=True))
    value, allowed = sum(price * v for price, v in zip(prices, best, strict=True)), np.True_

    def add(row, *more):
        """Add row(selections, ...) <= 0 to the model, and apply it to the table."""
        nonlocal allowed
        m.rows.add(row([list(pc.selected.values()) for pc in pcs], *more[:1]) <= 0)
        allowed = allowed & (row(z, *more[1:]) <= 1e-9)

    costs = rng.integers(1, 6, p).tolist()
    if "budget" in links:
        add(
            lambda s: (
                sum(c * one for own in s for c, one in zip(costs, own, strict=True)) - 4 * count
            )
        )
    for b in range(count) if "own" in links else ():
        add(lambda s, b=b: sum(c * one for c, one in zip(costs, s[b], strict=True)) - 5)
    for i in range(p) if "disjoint" in links else ():
        add(lambda s, i=i: sum(own[i] for own in s) - (count + 1) // 2)
    pairs = [(b, i) for b in range(count) for i in range(p)]
    for b, i in pairs if "equal" in links else ():
        add(lambda s, b=b, i=i: s[b][i] - s[b - 1][i])
    if "switches" in links:
        m.switch = pyo.Var(pairs[p:], domain=pyo.NonNegativeReals)
        for b, i in m.switch:
            m.rows.add(m.switch[b, i] >= pcs[b].selected[i] - pcs[b - 1].selected[i])
            goal, value = goal - 0.2 * m.switch[b, i], value - 0.2 * (z[b][i] > z[b - 1][i])
    if "sites" in links:
        m.open = pyo.Var(range(3), domain=pyo.Binary)
        is_open = [along(count, [n >> site & 1 for n in range(8)]) for site in range(3)]
        for b, i in pairs:
            add(lambda s, site, b=b, i=i: s[b][i] - site, m.open[i % 3], is_open[i % 3])
        rents = rng.uniform(0, 1.5, 3).tolist()
        goal -= sum(rent * site for rent, site in zip(rents, m.open.values(), strict=True))
        value = value - sum(rent * site for rent, site in zip(rents, is_open, strict=True))
    if "target" in links:
        weights = np.sign(prices) * rng.uniform(0, 1, count)
        reached = sum(w * v for w, v in zip(weights, best, strict=True))
        target, fee = float(np.quantile(reached, 0.9)) - 1e-7, 0.3
        m.rows.add(sum(w * pc.variance for w, pc in zip(weights, pcs, strict=True)) >= target)
        goal -= fee * sum(costs[i] * pcs[b].selected[i] for b, i in pairs)
        value = value - fee * sum(costs[i] * z[b][i] for b, i in pairs)
        allowed = allowed & (reached >= target)
    m.goal = pyo.Objective(expr=goal, sense=pyo.maximize)
    return m, np.where(allowed, value, -np.inf).max()


def check(seed, **options):
    m, best = linked_blocks(seed)
    results = solve(m, time_limit=60, **options)
    assert results.extra_info.status == ("optimal" if best > -np.inf else "infeasible"), seed
    if best > -np.inf:
        assert m.goal() == pytest.approx(best, rel=1.01e-4, abs=1e-8), seed
        assert results.problem.upper_bound >= best - 1e-9, seed
    return results.extra_info


@pytest.fixture
def hull_alone(monkeypatch):
    monkeypatch.setattr(engine, "_MAX_BLOCKS_IN_TREE", 0)
    monkeypatch.setattr(OuterApproximation, "share", lambda self, elapsed: 0.0)


@pytest.mark.parametrize("seed", range(28))
def test_the_defaults(seed):
    check(seed)


@pytest.mark.parametrize("threads", [1, 2])
def test_column_generation_and_its_tree_alone(threads, hull_alone):
    provers = [
        check(seed, threads=threads).proved_by for seed in range(28 * threads, 28 * threads + 28)
    ]
    assert provers.count("hull") >= 14
    assert "one support" in provers


def test_a_heavy_host_s_tree(hull_alone, monkeypatch):
    monkeypatch.setattr(Host, "is_heavy", True)
    monkeypatch.setattr(OuterApproximation, "solve_host_alone", lambda self, seconds: None)
    assert sum(check(seed).proved_by == "hull" for seed in range(4, 100, 7)) >= 7


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("seed", range(3))
def test_trials_of_supports_find_a_heavy_host_s_optimum(seed, sign, monkeypatch):
    def with_every_support(hull, weight):
        padded = [(-1,) * (3 - len(s)) + tuple(s) for s in every]
        hull.generation.blocks[0].pools[sign].add(np.array(padded))
        return trials.SupportTrials(hull)

    monkeypatch.setattr(Host, "is_heavy", True)
    monkeypatch.setattr(trials, "_DELAY", 0)
    monkeypatch.setattr(engine, "Hull", with_every_support)
    monkeypatch.setattr(engine, "_MAX_BLOCKS_IN_TREE", 0)
    monkeypatch.setattr(OuterApproximation, "solve_host_alone", lambda self, seconds: None)
    monkeypatch.setattr(OuterApproximation, "share", lambda self, elapsed: 0.0)
    rng, every = np.random.default_rng(seed), supports(8, 3)
    sigma, rents = random_matrix(rng, 8), rng.uniform(0, 1.5, 4).tolist()
    m = pyo.ConcreteModel()
    m.pc, m.open = SparsePCABlock(sigma=sigma, k=3), pyo.Var(range(4), domain=pyo.Binary)
    m.needs = pyo.Constraint(range(8), rule=lambda m, i: m.pc.selected[i] <= m.open[i % 4])
    rent = sum(rents[site] * m.open[site] for site in m.open)
    m.goal = pyo.Objective(expr=sign * m.pc.variance - rent, sense=pyo.maximize)
    solve(m)
    best = max(
        sign * variance_range(sigma, s)[sign > 0] - sum(rents[j] for j in {i % 4 for i in s})
        for s in every
    )
    assert pyo.value(m.goal) == pytest.approx(best, rel=2e-4)


def test_a_tree_that_sees_only_the_rows_near_its_blocks(monkeypatch):
    monkeypatch.setattr(projection, "_ENTRIES_PER_COLUMN", 0)
    monkeypatch.setattr(projection, "_LEAST_ENTRIES", 30)
    for seed in (*range(2, 40, 7), *range(4, 40, 7)):
        check(seed)


@pytest.mark.parametrize("is_heavy", [False, True])
@pytest.mark.parametrize("name", ["highs", "glpk", "cbc", "gurobi", "cplex", "xpress", "scip"])
def test_hull_rows_on_every_master(name, is_heavy, require_solver, monkeypatch):
    require_solver(name if name in ("highs", "glpk", "cbc") else f"{name}_persistent")
    monkeypatch.setattr(Host, "is_heavy", is_heavy)
    seeds = range(4, 25, 7) if is_heavy else range(7)
    infos = [check(seed, mip_solver=name, cuts=("duality", "hull")) for seed in seeds]
    assert sum(info.cuts_by_kind.get("hull", 0) for info in infos) >= 5
