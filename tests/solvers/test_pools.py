"""solutions=n and lazy_constraints= agree with enumeration, on every kind of model."""

import itertools
import math
from dataclasses import replace

import numpy as np
import pyomo.environ as pyo
import pytest
from pyomo.contrib.solver.common.util import IncompatibleModelError
from pyomo.gdp import Disjunction

from pyomo_spca import SparsePCABlock, sparse_pca
from tests.models import (
    best_variance,
    correlations,
    loadings,
    plain_model,
    snapshot,
    solve,
    transformed,
)
from tests.random_hosts import random_host, random_matrix, supports, variance_range

SIGMA = correlations(6)
NO_SEARCH = ["duality", "gershgorin"]
MASTERS = ["glpk", "cbc", *(f"{v}_persistent" for v in ("scip", "gurobi", "cplex", "xpress"))]


def support_of(block):
    return [i for i, choice in block.selected.items() if choice.value > 0.5]


def ranked(sigma, k, worth=lambda support, least, most: most):
    return sorted(worth(s, *variance_range(sigma, s)) for s in supports(len(sigma), k))[::-1]


def pool_values(model, count, **options):
    """Return the objectives of a proven pool, whose selections must be distinct."""
    results, seen = solve(model, solutions=count, **options), set()
    pyo.assert_optimal_termination(results)
    assert model.goal() == pytest.approx(results.extra_info.solutions[0].objective, 1e-5)
    for solution in results.extra_info.solutions:
        solution.load()
        assert model.goal() == pytest.approx(solution.objective, 1e-5)
        seen.add(tuple(tuple(support_of(block)) for block in model.pc.values()))
    assert len(seen) == len(results.extra_info.solutions)
    return [solution.objective for solution in results.extra_info.solutions]


def optimum_by_selection(host):
    """Return the optimum of each feasible selection, the best first."""
    values = []
    for chosen in itertools.product(*(supports(len(b.sigma), b.k) for b in host.blocks)):
        columns = list(host.columns)
        for block, support in zip(host.blocks, chosen, strict=True):
            for i, j in enumerate(block.selected):
                old, z = columns[j], float(i in support)
                columns[j] = replace(old, lower=max(old.lower, z), upper=min(old.upper, z))
        if all(column.lower <= column.upper for column in columns):
            values.append(replace(host, columns=columns).optimum)
    return sorted((value for value in values if value > -math.inf), reverse=True)


def check_pool(seed, **options):
    host, count = random_host(seed, features=5, k=3), [2, 5, 40][seed % 3]
    if host.optimum == math.inf:
        return
    model, expected = host.build(), optimum_by_selection(host)
    results = solve(model, solutions=count, **options)
    assert results.extra_info.status == ("optimal" if expected else "infeasible")
    solutions = results.extra_info.solutions
    found = [solution.objective / host.weight for solution in solutions]
    assert found == pytest.approx(expected[:count], rel=1e-4, abs=1e-7)
    others = max(expected[count:], default=-math.inf)
    assert results.extra_info.bound_on_others / host.weight >= others - 1e-7
    for solution in solutions:
        solution.load()
        host.check_point(model)


@pytest.mark.parametrize("seed", range(30))
def test_a_pool_equals_enumeration_on_random_hosts(seed):
    check_pool(seed, **({"cuts": NO_SEARCH} if seed % 4 == 0 else {}))


@pytest.mark.parametrize("seed", range(20))
def test_the_function_s_pool_equals_enumeration(seed):
    rng = np.random.default_rng(seed)
    sigma, k, nonnegative = random_matrix(rng, 7), int(rng.integers(1, 5)), seed % 4 == 0
    forced, excluded = ([0], [1]) if seed % 3 == 0 else ([], [])
    allowed = [s for s in supports(7, k) if set(forced) <= set(s) and not set(excluded) & set(s)]
    values = sorted(variance_range(sigma, s, nonnegative)[1] for s in allowed)[::-1]
    result = sparse_pca(
        sigma=sigma, k=k, nonnegative=nonnegative, forced=forced, excluded=excluded,
        solutions=12, rel_gap=0,
    )  # fmt: skip
    assert result.status == "optimal"
    assert [s.variance for s in result.solutions] == pytest.approx(values[:12], abs=1e-8)
    assert len({tuple(s.support) for s in result.solutions}) == len(values[:12])
    for solution in result.solutions:
        assert solution.support in allowed
        assert solution.loadings @ sigma @ solution.loadings == pytest.approx(solution.variance)


def test_a_pool_keeps_symmetric_copies_and_independent_parts():
    m = pyo.ConcreteModel()
    m.pc = SparsePCABlock([1, 2], sigma=SIGMA, k=2)
    m.goal = pyo.Objective(expr=sum(m.pc[:].variance), sense=pyo.maximize)
    values = {tuple(s): variance_range(SIGMA, s)[1] for s in supports(6, 2)}
    pairs = sorted(itertools.product(values, repeat=2), key=lambda p: -sum(map(values.get, p)))
    assert pool_values(m, 9) == pytest.approx([values[a] + values[b] for a, b in pairs[:9]])
    m.apart = pyo.Constraint(range(6), rule=lambda m, i: sum(m.pc[:].selected[i]) <= 1)
    disjoint = [values[a] + values[b] for a, b in pairs if not set(a) & set(b)]
    assert pool_values(m, 9) == pytest.approx(disjoint[:9])


def test_a_pool_under_convex_terms_rows_on_loadings_and_cones():
    m = plain_model(SIGMA, 3)
    m.goal.expr -= 0.01 * sum(i * m.pc.selected[i] for i in range(6)) ** 2
    m.goal.expr += pyo.log(m.pc.variance + 20)
    expected = ranked(SIGMA, 3, lambda s, _, v: v - 0.01 * sum(s) ** 2 + math.log(v + 20))
    assert pool_values(m, 8) == pytest.approx(expected[:8], 1e-4)

    def neutral(support, *_):
        centring = np.eye(len(support)) - 1 / len(support)
        return np.linalg.eigvalsh(centring @ SIGMA[np.ix_(support, support)] @ centring)[-1]

    m = plain_model(SIGMA, 3)
    m.neutral = pyo.Constraint(expr=sum(m.pc.loading.values()) == 0)
    assert pool_values(m, 12) == pytest.approx(ranked(SIGMA, 3, neutral)[:12], 1e-4)
    # On two features, the minors are the whole cone.
    m = transformed(plain_model(SIGMA, 2), "spca.socp", integer=True)
    assert pool_values(m, 3) == pytest.approx(ranked(SIGMA, 2)[:3], 1e-4)


def test_a_pool_that_runs_out_of_time_says_so():
    sigma = correlations(150, rows=300)
    info = solve(plain_model(sigma, 30), solutions=5, time_limit=0.3).extra_info
    result = sparse_pca(sigma=sigma, k=30, solutions=5, time_limit=0.3)
    assert info.status == result.status == "time_limit"
    assert info.bound_on_others >= result.variance
    assert result.solutions[-1].bound >= info.solutions[0].objective


def test_pyomo_s_own_enumeration_finds_the_selections():
    from pyomo.contrib.alternative_solutions import enumerate_binary_solutions

    found = enumerate_binary_solutions(plain_model(SIGMA, 2), num_solutions=4, solver="spca.oa")
    assert [s.objective_value for s in found] == pytest.approx(ranked(SIGMA, 2)[:4])


def check_lazy_rows(seed, **options):
    """Hide a host's rows, and hand each over only when a candidate breaks it."""
    host = random_host(seed)
    if replace(host, rows=[]).optimum == math.inf:
        return
    model = host.build()
    model.rows.deactivate()
    before = snapshot(model)

    def broken(m):
        return [row.expr for row in m.rows.values() if row.slack() < 0]

    host.check(model, solve(model, lazy_constraints=broken, **options))
    assert snapshot(model) == before


@pytest.mark.parametrize("seed", range(40))
def test_lazy_rows_equal_enumeration_on_random_hosts(seed):
    check_lazy_rows(seed, **({"cuts": NO_SEARCH} if seed % 4 == 0 else {}))


def no_neighbours(m):
    z = m.pc.selected
    return (z[i] + z[i + 1] <= 1 for i in range(5) if z[i].value + z[i + 1].value > 1.5)


def is_spread(support):
    return not (np.diff(support) == 1).any()


@pytest.mark.parametrize("name", MASTERS)
def test_every_master_honours_lazy_rows_and_pools(name, require_solver):
    options = {"mip_solver": require_solver(name), "cuts": NO_SEARCH}
    found = pool_values(plain_model(SIGMA, 3), 4, lazy_constraints=no_neighbours, **options)
    assert found == pytest.approx(ranked(SIGMA, 3, lambda s, _, v: v * is_spread(s))[:4])


def test_lazy_rows_may_hold_loadings_and_the_variables_of_a_model_with_disjunctions():
    def neutral(m):
        total = sum(m.pc.loading.values())
        return total == 0 if abs(total()) > 1e-9 else None

    m = plain_model(SIGMA, 2)
    pyo.assert_optimal_termination(solve(m, lazy_constraints=neutral))
    assert (m.goal(), loadings(m.pc).sum()) == pytest.approx((1 - SIGMA.min(), 0), abs=1e-4)
    m = plain_model(SIGMA, 3)
    m.either = Disjunction(expr=[[m.pc.selected[0] == 1], [m.pc.selected[1] == 1]])
    solve(m, lazy_constraints=no_neighbours)
    assert m.goal() == pytest.approx(best_variance(SIGMA, 3, lambda s: is_spread(s) and s[0] < 2))


@pytest.mark.parametrize(
    ("function", "error", "message"),
    [
        (lambda m: m.pc.variance**2 <= 1, IncompatibleModelError, "not linear"),
        (lambda m: [m.pc.variance.value <= 1], TypeError, "not on their values"),
        (lambda m: m.clone().pc.variance <= 1, ValueError, "another model"),
        (lambda m: m.cuts.add(m.pc.variance <= 1) and None, ValueError, "must return"),
        (lambda m: 1 / 0, ZeroDivisionError, "division"),
        (3, ValueError, "must be a function"),
    ],
)
def test_a_faulty_function_is_named_and_leaves_no_candidate_behind(function, error, message):
    m = plain_model(SIGMA, 2)
    m.cuts = pyo.ConstraintList()
    with pytest.raises(error, match=message):
        solve(m, lazy_constraints=function)
    assert m.pc.variance.value is None
