"""Every master, with every choice of cuts, against enumeration."""

import pyomo.environ as pyo
import pytest
from pyomo.contrib.appsi.solvers import Highs
from pyomo.contrib.solver.common.factory import SolverFactory

from pyomo_spca.core.embedded.neighbourhoods import NeighbourhoodSearch
from pyomo_spca.core.methods.proof import Proof
from tests.models import best_variance, correlations, plain_model, solve, transformed
from tests.random_hosts import random_host

#: Each name, and the interface that must work for it.
MASTERS = {
    **{name: name for name in ("highs", "glpk", "cbc", "appsi_highs", "appsi_gurobi")},
    **{name: f"{name}_persistent" for name in ("gurobi", "cplex", "xpress", "scip")},
    **{name: name for name in ("gurobi_persistent_v2", "xpress_persistent_v2")},
    **{f"{name}_direct": f"{name}_direct" for name in ("gurobi", "cplex", "xpress", "scip")},
}
LAZY = ["gurobi", "cplex", "xpress", "scip", "gurobi_persistent_v2", "xpress_persistent_v2"]
CUTS = [(), ("duality",), ("gershgorin",), ("duality", "gershgorin")]


@pytest.mark.parametrize("cuts", CUTS, ids="+".join)
@pytest.mark.parametrize("name", MASTERS)
def test_random_hosts_equal_enumeration(name, cuts, require_solver):
    require_solver(MASTERS[name])
    first, called = 12 * CUTS.index(cuts), 0
    for seed in range(first, first + 12):
        host = random_host(seed)
        model = host.build()
        host.check(model, results := solve(model, mip_solver=name, cuts=cuts))
        called += results.extra_info.rounds > 0
    assert called >= 9


@pytest.mark.parametrize("name", ["highs", "glpk", "cbc", *LAZY])
def test_a_master_takes_over_from_the_search(name, require_solver, monkeypatch):
    require_solver(MASTERS[name])
    for method in (Proof, NeighbourhoodSearch):
        monkeypatch.setattr(method, "share", lambda self, elapsed: float(elapsed == 0))
        monkeypatch.setattr(method, "run", lambda self, work, run=method.run: run(self, 1e5) + 1)
    called = 0
    for seed in range(50, 70):
        host = random_host(seed)
        model = host.build()
        host.check(model, results := solve(model, mip_solver=name))
        called += results.extra_info.rounds > 0
    assert called >= 5


@pytest.mark.parametrize("name", MASTERS)
def test_without_the_search_the_master_does_the_work(name, require_solver):
    require_solver(MASTERS[name])
    sigma = correlations(10)
    m = plain_model(sigma, 4)
    info = solve(m, mip_solver=name, cuts=["duality", "gershgorin"]).extra_info
    assert m.pc.variance.value == pytest.approx(best_variance(sigma, 4))
    assert (info.status, info.found_by, info.proved_by) == ("optimal", "master", "master")
    assert "search" not in info.nodes_by_part
    assert info.cuts_by_kind["duality"] > 1
    assert info.rounds == 1 or name not in LAZY


@pytest.mark.parametrize("name", ["highs", "glpk", "cbc", *LAZY[:4]])
def test_the_semidefinite_form_is_exact(name, require_solver):
    require_solver(MASTERS[name])
    sigma = correlations(6)
    m = transformed(plain_model(sigma, 3), "spca.misdo")
    results = solve(m, mip_solver=name)
    pyo.assert_optimal_termination(results)
    assert m.pc.variance.value == pytest.approx(best_variance(sigma, 3))
    assert results.extra_info.rank_one


class UnknownToUs:
    """A solver of no known class or family, which passes its work to HiGHS."""

    def available(self, exception_flag=True):
        return True

    def solve(self, model, **options):
        return pyo.SolverFactory("appsi_highs").solve(model, **options)


@pytest.mark.parametrize(
    "create",
    [lambda: pyo.SolverFactory("highs"), lambda: SolverFactory("highs"), Highs, UnknownToUs],
)
def test_a_solver_object_serves_as_master(create):
    solver = create()
    for seed in range(8):
        host = random_host(seed)
        model = host.build()
        host.check(model, solve(model, mip_solver=solver, cuts="duality"))


@pytest.mark.solver("glpk")
def test_a_solver_object_keeps_its_options():
    solver = pyo.SolverFactory("glpk", options={"mipgap": 0.1})
    sigma = correlations()
    results = solve(plain_model(sigma, 3), mip_solver=solver, cuts="duality", time_limit=100)
    assert results.problem.upper_bound >= best_variance(sigma, 3)
    assert dict(solver.options) == {"mipgap": 0.1}


@pytest.mark.parametrize("name", ["highs", "glpk", "cbc", *LAZY])
def test_a_master_that_runs_out_of_time_leaves_a_valid_bound(name, require_solver):
    require_solver(MASTERS[name])
    sigma = correlations(40, rows=40)
    results = solve(plain_model(sigma, 8), mip_solver=name, cuts="duality", time_limit=0.5)
    assert results.solver.termination_condition == "maxTimeLimit"
    assert results.problem.upper_bound >= solve(plain_model(sigma, 8)).problem.lower_bound
