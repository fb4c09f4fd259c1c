"""spca.relax_round gives a feasible point and a valid bound, by each of its routes."""

import math

import numpy as np
import pyomo.environ as pyo
import pytest
from pyomo.contrib.solver.common.factory import SolverFactory
from pyomo.contrib.solver.common.util import IncompatibleModelError

from pyomo_spca.core.common.errors import MasterError
from pyomo_spca.solvers import relaxations
from tests.models import best_variance, correlations, plain_model, snapshot, solve, transformed
from tests.random_hosts import random_host, random_matrix

SIGMA = correlations(9)


def relax(sigma=SIGMA, k=4, **options):
    return solve(plain_model(sigma, k), "spca.relax_round", **options)


def check_random_host(seed, **options):
    host = random_host(seed)
    m = host.build()
    before = snapshot(m)
    results = solve(m, "spca.relax_round", **options)
    assert snapshot(m) == before
    if results.extra_info.status != "feasible":
        host.check(m, results)
        return
    host.check_point(m)
    ends = results.problem.lower_bound / host.weight, results.problem.upper_bound / host.weight
    assert min(ends) == pytest.approx(m.goal() / host.weight, abs=1e-7)
    assert host.optimum - 1e-7 <= max(ends) < math.inf


@pytest.mark.parametrize("route", ["default", "large", "cones", "cuts"])
def test_random_hosts_get_a_feasible_point_and_a_valid_bound(route, monkeypatch):
    if route == "large":
        monkeypatch.setattr(relaxations, "_SMALL", 0)
    options = {"cones": {"strength": "strong"}, "cuts": {"eigenvector_cuts": 2}}.get(route, {})
    for seed in range(40):
        check_random_host(seed, **options)


@pytest.mark.parametrize("strength", ["standard", "strong"])
@pytest.mark.parametrize("seed", range(12))
def test_the_method_on_arrays_brackets_the_cone_program(seed, strength, monkeypatch):
    monkeypatch.setattr(relaxations, "_SMALL", 0)
    rng = np.random.default_rng(seed)
    sigma, k = random_matrix(rng, 8), int(rng.integers(2, 8))
    m = transformed(plain_model(sigma, k), "spca.socp", strength=strength)
    optimum = solve(m, "spca.conic").problem.upper_bound
    results = relax(sigma, k, strength=strength)
    assert results.extra_info.relaxed_objective <= optimum + 1e-7
    assert results.problem.upper_bound == pytest.approx(
        optimum, abs=0.002 if strength == "standard" else 0.04
    )
    assert results.problem.upper_bound >= optimum - 1e-6


@pytest.mark.parametrize("name", ["ipopt", "gurobi_direct"])
def test_a_named_solver_agrees_with_clarabel(name, require_solver):
    ours, theirs = (relax(relaxation_solver=s) for s in ("spca.conic", require_solver(name)))
    assert theirs.extra_info.relaxed_objective == pytest.approx(ours.problem.upper_bound, 1e-3)
    assert theirs.problem.upper_bound == ours.problem.upper_bound
    assert theirs.problem.lower_bound == pytest.approx(ours.problem.lower_bound)


def test_eigenvector_cuts_and_the_defaults_narrow_the_gap():
    none, five, default = relax(eigenvector_cuts=0), relax(eigenvector_cuts=5), relax()
    bounds = [results.problem.upper_bound for results in (none, five, default)]
    assert bounds[0] > bounds[1] > bounds[2] >= best_variance(SIGMA, 4)
    assert five.extra_info.cuts == 5
    assert five.extra_info.relaxation == "standard cone relaxation, 5 eigenvector cuts"
    assert default.extra_info.relaxation == "root bound, semidefinite bound"


def test_an_open_gap_is_loaded_as_feasible_by_the_new_factory():
    m = plain_model(SIGMA, 4)
    results = SolverFactory("spca.relax_round").solve(m, strength="basic")
    assert results.solution_status.name == "feasible"
    assert results.incumbent_objective == pytest.approx(m.goal())
    assert results.extra_info.gap > 0.01


@pytest.mark.solver("glpk")
def test_the_mip_solver_rounds_under_host_rows():
    m = plain_model(SIGMA, 4)
    m.few = pyo.Constraint(expr=sum(m.pc.selected.values()) <= 2)
    results = solve(m, "spca.relax_round", strength="strong", mip_solver="glpk")
    assert results.extra_info.found_by == "rounding"
    assert sum(z.value for z in m.pc.selected.values()) == 2


@pytest.mark.parametrize("options", [{}, {"strength": "standard"}, {"eigenvector_cuts": 1}])
def test_no_time_gives_no_false_claim(options):
    results = relax(time_limit=0, **options)
    assert results.solver.termination_condition == "maxTimeLimit"
    assert results.problem.upper_bound >= best_variance(SIGMA, 4)


def test_refusals():
    with pytest.raises(MasterError, match="must take quadratic rows"):
        relax(relaxation_solver="highs")
    with pytest.raises(MasterError, match="no solver named 'ipotp'"):
        relax(relaxation_solver="ipotp")
    with pytest.raises(IncompatibleModelError, match="pc is transformed"):
        solve(transformed(plain_model(SIGMA, 4), "spca.socp"), "spca.relax_round")
