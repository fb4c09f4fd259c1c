"""The search inside host models, against enumeration."""

import itertools
import math

import numpy as np
import pyomo.environ as pyo
import pytest

from pyomo_spca import SparsePCABlock
from pyomo_spca.core.common.options import Settings
from pyomo_spca.core.embedded.search import HostSpace, HostTree
from pyomo_spca.core.host.completion import Host
from pyomo_spca.core.host.progress import ModelProgress
from pyomo_spca.reader.linear import read_model
from pyomo_spca.solvers.backends.choice import master_factory
from tests.models import solve
from tests.random_hosts import random_host, random_matrix
from tests.test_effort import budget, host_model, hubs, quota, sites


def new_space(model):
    reading, settings = read_model(model), Settings.read()
    progress = ModelProgress(reading.model, reading.tolerance(settings), settings.clock)
    return reading, HostSpace(
        Host(progress, master_factory("highs", {}, None, settings.clock)), settings
    )


def check_the_proof_cannot_miss(model, optimum, margin):
    """Search just below the optimum, with no heuristic or MIP solver to find it first."""
    reading, shared = new_space(model)
    level = optimum / reading.user_objective(1.0) - margin / abs(reading.user_objective(1.0))
    tree = HostTree(shared)
    tree.restart()
    assert tree.refute(level, math.inf) or tree.progress.finished
    assert tree.progress.level >= level
    assert tree.progress.bound >= level


def check_random_host(seed):
    host = random_host(seed, features=9)
    model = host.build()
    host.check(model, pyo.SolverFactory("spca.oa").solve(model))
    if math.isfinite(host.optimum) and any(column.price for column in host.columns):
        check_the_proof_cannot_miss(
            host.build(), host.weight * host.optimum, 1e-6 * abs(host.weight)
        )


@pytest.mark.parametrize("first", range(0, 300, 50))
def test_random_hosts_equal_enumeration(first):
    for seed in range(first, first + 50):
        check_random_host(seed)


def random_rows(rng, p, k):
    """Yield coefficients a and limits b of rows a'z <= b, of the kinds that the bound reads."""
    for kind in rng.integers(6, size=rng.integers(1, 4)):
        if kind == 0:
            group = rng.integers(rng.integers(2, k + 2), size=p)
            yield from ((1.0 * (group == g), rng.integers(1, 3)) for g in np.unique(group))
        elif kind == 1:
            for _ in range(rng.integers(1, 3 * p)):
                yield np.isin(np.arange(p), rng.choice(p // 2, 2, replace=False)) * 1.0, 1
        elif kind == 2:
            unit = rng.choice([1, 0.1, 1 / 3])
            yield unit * rng.integers(1, 10, p), unit * rng.integers(2 * k, 5 * k)
        elif kind == 3:
            yield rng.normal(size=p), rng.normal()
        elif kind == 4:
            yield -1.0 * (rng.random(p) < 0.3), -rng.integers(1, 3)
        else:
            costs = rng.integers(-2, 4, p) * 1.0
            yield from ((costs, 2), (-costs, -2))


def check_structured_host(seed):
    """The supports are too many for a MIP each, so the host is one whose value is a formula."""
    rng = np.random.default_rng(seed)
    p, k = int(rng.integers(10, 16)), int(rng.integers(3, 7))
    sigma, sign = random_matrix(rng, p), rng.choice([1, 1, 1, -1])
    rows = [(a, b) for a, b in random_rows(rng, p, k) if a.any()]
    prices = rng.choice([0, 0, 0.05, 0.3]) * (rng.random(p) - 0.2)
    site, fee = rng.integers(4, size=p), rng.choice([0, 0, 0.2])
    load, fine = rng.integers(0, 5, p), rng.choice([0, 0, 0.1])

    optimum = -math.inf
    for size in range(1, k + 1):
        supports = np.array(list(itertools.combinations(range(p), size)))
        for a, b in rows:
            supports = supports[a[supports].sum(axis=1) <= b + 1e-9]
        values = np.linalg.eigvalsh(sign * sigma[supports[:, :, None], supports[:, None]])[:, -1]
        values -= prices[supports].sum(axis=1) + fine * (load[supports].sum(axis=1) - k).clip(0)
        values -= fee * sum((site[supports] == s).any(axis=1) for s in range(4))
        optimum = max(optimum, values.max(initial=-math.inf))

    m = pyo.ConcreteModel()
    m.pc = SparsePCABlock(sigma=sigma, k=k)
    m.open = pyo.Var(range(4), within=pyo.Binary, initialize=0)
    m.part = pyo.Var(range(p), within=pyo.NonNegativeReals)
    m.excess = pyo.Var(within=pyo.NonNegativeReals, initialize=0)
    m.rows = pyo.ConstraintList()
    z = list(m.pc.selected.values())
    for a, b in rows:
        m.rows.add(pyo.sum_product(a.tolist(), z, index=range(p)) <= float(b))
    for i in range(p):
        if fee:
            m.rows.add(z[i] <= m.open[int(site[i])])
        if fine:
            m.rows.add(m.part[i] >= int(load[i]) * z[i])
    if fine:
        m.rows.add(sum(m.part.values()) <= k + m.excess)
    costs = pyo.sum_product(prices.tolist(), z, index=range(p)) + float(fine) * m.excess
    costs += float(fee) * sum(m.open.values())
    m.goal = pyo.Objective(expr=int(sign) * m.pc.variance - costs, sense=pyo.maximize)

    if optimum > -math.inf:
        check_the_proof_cannot_miss(m, optimum, 1e-7)
    results = pyo.SolverFactory("spca.oa").solve(m, rel_gap=1e-7)
    if optimum == -math.inf:
        assert results.solver.termination_condition == "infeasible"
    else:
        pyo.assert_optimal_termination(results)
        assert results.problem.upper_bound >= optimum - 1e-9
        assert pyo.value(m.goal) == pytest.approx(optimum, abs=1e-6)


@pytest.mark.parametrize("first", range(0, 120, 30))
def test_groups_knapsacks_openers_and_benders_rows_lose_no_optimum(first):
    for seed in range(first, first + 30):
        check_structured_host(seed)


def test_quotas_become_groups():
    assert new_space(host_model(quota))[1].groups.limit.tolist() == [1] * 10


def test_a_budget_is_priced_and_its_costs_divisor_found():
    rows = new_space(host_model(budget))[1].space.rows
    (row,) = rows.knapsacks
    assert rows.limit[row] / rows.divisor[row] == pytest.approx(30)


def test_sites_are_openers():
    opener = new_space(host_model(sites))[1].space.rows.opener
    assert opener[:120].tolist() == [121 + i % 11 for i in range(120)]


def test_flows_are_priced_by_benders_rows():
    assert solve(host_model(hubs)).extra_info.cuts_by_kind["benders"] > 0
