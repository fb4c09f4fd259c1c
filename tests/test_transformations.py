"""Exact forms equal enumeration, and relaxations lie above it in order of strength."""

import math
from types import SimpleNamespace

import numpy as np
import psutil
import pyomo.environ as pyo
import pytest
from pyomo.contrib.solver.common.util import IncompatibleModelError

from pyomo_spca import SparsePCABlock
from tests.models import (
    best_variance,
    correlations,
    loadings,
    plain_model,
    snapshot,
    solve,
    transformed,
)
from tests.random_hosts import random_host, random_matrix

SIGMA = correlations(6)
NAMES = ["spca.misdo", "spca.socp", "spca.miqcp"]


def relaxed_bound(sigma, k, name, nonnegative=False, **options):
    m = transformed(plain_model(sigma, k, nonnegative=nonnegative), name, **options)
    results = solve(m, "spca.oa" if options.get("integer") else "spca.conic")
    pyo.assert_optimal_termination(results)
    return results.problem.upper_bound


@pytest.mark.parametrize("seed", range(20))
def test_relaxations_lie_above_the_optimum_in_order_of_strength(seed):
    rng = np.random.default_rng(seed)
    sigma, k, nonnegative = random_matrix(rng, 6), int(rng.integers(1, 6)), seed % 4 == 0
    best = best_variance(sigma, k, nonnegative=nonnegative)
    strengths = ("basic", "standard", "strong")
    bounds = [relaxed_bound(sigma, k, "spca.socp", nonnegative, strength=s) for s in strengths]
    semidefinite = relaxed_bound(sigma, k, "spca.misdo", nonnegative, integer=False)
    integer = relaxed_bound(sigma, k, "spca.socp", nonnegative, integer=True)
    assert min(*bounds, semidefinite, integer) >= best - 1e-12
    assert max(*np.diff(bounds), semidefinite - bounds[0]) <= 1e-6
    assert integer <= bounds[1] + 2e-4 * abs(integer) + 1e-5


def check_misdo(seed):
    host = random_host(seed, features=5, nonnegative=0)
    m = transformed(host.build(), "spca.misdo")
    for pc in m.pc.values() if seed % 2 else ():
        pc.misdo.at_least_one = sum(pc.selected.values()) >= 1  # An edit: now the rows are read.
    results = solve(m)
    status = results.extra_info.status
    if not math.isfinite(host.optimum):
        assert status == ("unbounded" if host.optimum > 0 else "infeasible")
        return
    assert status == "optimal"
    assert results.extra_info.rank_one
    ends = results.problem.lower_bound / host.weight, results.problem.upper_bound / host.weight
    assert max(ends) >= host.optimum - 1e-7
    assert max(ends) - min(ends) <= 1e-4 * max(abs(min(ends)), 1)
    host.check_point(m)
    for pc in m.pc.values():
        x = loadings(pc)
        assert pc.lifted[0, 1].value == pytest.approx(x[0] * x[1])


@pytest.mark.parametrize("seed", range(40))
def test_misdo_equals_enumeration_on_random_hosts(seed):
    check_misdo(seed)


def test_rows_on_lifted_are_honoured_and_a_higher_rank_is_reported(caplog):
    m = transformed(plain_model(np.diag([3.0, 2, 1]), 2), "spca.misdo")
    m.share = pyo.Constraint(expr=m.pc.lifted[0, 0] == 0.25)
    m.pc.lifted[1, 0].setlb(math.sqrt(0.25 * 0.75) - 1e-9)
    assert solve(m).extra_info.rank_one
    assert loadings(m.pc) == pytest.approx([0.5, math.sqrt(0.75), 0], abs=1e-5)
    m.pc.lifted[1, 0].setlb(-0.5)
    m.pc.lifted[1, 0].fix(0)
    assert not solve(m).extra_info.rank_one
    assert m.pc.variance.value == pytest.approx(2.25, abs=1e-6)
    assert m.pc.loading[0].value is None
    assert "pc.lifted is not of rank one" in caplog.text


def test_a_deactivated_row_is_left_out():
    m = transformed(plain_model(SIGMA, 2), "spca.misdo")
    m.pc.misdo.at_most_k.deactivate()
    solve(m)
    assert m.pc.variance.value == pytest.approx(best_variance(SIGMA, 6))


@pytest.mark.parametrize("strength", ["basic", "standard", "strong"])
@pytest.mark.parametrize(
    "name", ["ipopt", *(f"{v}_direct" for v in ("gurobi", "cplex", "xpress", "scip"))]
)
def test_stock_solvers_take_the_cones(name, strength, require_solver):
    sigma = SIGMA[:5, :5]
    m = transformed(plain_model(sigma, 2), "spca.socp", strength=strength)
    # Told so, Gurobi refuses what it does not see as convex.
    options = {"NonConvex": 0} if name == "gurobi_direct" else {}
    pyo.assert_optimal_termination(solve(m, require_solver(name), options=options))
    assert m.goal() == pytest.approx(relaxed_bound(sigma, 2, "spca.socp", strength=strength), 1e-3)


@pytest.mark.parametrize("name", ["scip_direct", "gurobi_direct"])
def test_miqcp_is_exact_and_takes_rows_on_loadings(name, require_solver):
    for nonnegative in (False, True):
        m = transformed(plain_model(SIGMA, 3, nonnegative=nonnegative), "spca.miqcp")
        solve(m, require_solver(name))
        assert m.goal() == pytest.approx(best_variance(SIGMA, 3, nonnegative=nonnegative), 1e-4)
    m = plain_model(SIGMA, 2)
    m.neutral = pyo.Constraint(expr=sum(m.pc.loading.values()) == 0)
    solve(transformed(m, "spca.miqcp"), name)
    assert m.goal() == pytest.approx(1 - SIGMA.min(), 1e-4)


@pytest.mark.parametrize("name", NAMES)
def test_targets_copies_and_reversal(name):
    m = pyo.ConcreteModel()
    m.pc = SparsePCABlock([1, 2], sigma=SIGMA, k=2)
    before, transformation = snapshot(m), pyo.TransformationFactory(name)
    copy = transformation.create_using(m, targets=[m.pc[2]])
    assert [pc.formulation for pc in copy.pc.values()] == [None, name]
    assert snapshot(m) == before
    token = transformation.apply_to(m)
    once = snapshot(m)
    transformation.apply_to(m)
    assert snapshot(m) == once != before
    transformation.apply_to(m, reverse=token)
    assert snapshot(m) == before


def test_a_transformed_and_a_plain_block_are_solved_together():
    m = pyo.ConcreteModel()
    m.pc = SparsePCABlock([1, 2], sigma=SIGMA, k=2)
    m.apart = pyo.Constraint(range(6), rule=lambda m, i: sum(m.pc[:].selected[i]) <= 1)
    m.goal = pyo.Objective(expr=sum(m.pc[:].variance), sense=pyo.maximize)
    best = solve(m).problem.lower_bound
    pyo.assert_optimal_termination(solve(transformed(m, "spca.misdo", targets=m.pc[1])))
    assert m.goal() == pytest.approx(best)


def test_what_cannot_be_honoured_is_refused():
    m = plain_model(SIGMA, 2)
    m.sign = pyo.Constraint(expr=m.pc.loading[0] >= 0)
    for name in NAMES[:2]:
        with pytest.raises(IncompatibleModelError, match="sign uses pc.loading.*spca.miqcp"):
            transformed(m, name)
    with pytest.raises(IncompatibleModelError, match="cannot be proven.*global solver"):
        solve(transformed(m, "spca.miqcp"))
    with pytest.raises(IncompatibleModelError, match="already transformed"):
        transformed(m, "spca.socp")
    with pytest.raises(IncompatibleModelError, match="nonnegative"):
        transformed(plain_model(SIGMA, 2, nonnegative=True), "spca.misdo")


@pytest.mark.parametrize("name", NAMES)
def test_a_block_too_large_to_write_out_is_refused(name, monkeypatch):
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=10**8))
    with pytest.raises(MemoryError, match="limit is the 0.1 GB.*spca.relax_round"):
        transformed(plain_model(np.eye(1000), 2), name)
