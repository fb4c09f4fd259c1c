"""Big Ms, penalties, dollars and loose bounds, as modellers type them."""

import numpy as np
import pyomo.environ as pyo
import pytest
import scipy.sparse as sp
from scipy.optimize import linprog

from pyomo_spca.core.common.certificate import Tolerance
from pyomo_spca.core.common.clock import Clock
from pyomo_spca.core.host.certified import CertifiedProgram
from pyomo_spca.core.host.feasibility import broken_rows
from pyomo_spca.core.host.highs import Solution
from pyomo_spca.core.host.model import LinearModel
from tests.extreme_hosts import ExtremeHost
from tests.models import (
    SMALL,
    correlations,
    optimum,
    plain_model,
    small_model,
    solve,
)
from tests.random_hosts import supports

NO_SEARCH = ("duality", "gershgorin")


def soft_budget(seed, p, k, penalty, unit):
    rng = np.random.default_rng(seed)
    m = small_model(k, data=rng.normal(size=(p, p)), standardize=True)
    spent = sum(
        int(c) * unit * z
        for c, z in zip(rng.integers(1, 10, p), m.pc.selected.values(), strict=True)
    )
    m.over = pyo.Var(bounds=(0, None if penalty else 0))
    m.rows.add(spent - m.over <= 4 * k * unit)
    m.goal.expr -= penalty * m.over
    return m


def test_a_large_penalty_acts_as_a_hard_budget():
    assert optimum(soft_budget(2, 40, 10, 1e6, 1)) == 2.693


@pytest.mark.parametrize("mip_solver", ["gurobi", "xpress"])
def test_a_large_penalty_on_other_masters(mip_solver, require_solver):
    require_solver(f"{mip_solver}_persistent")
    assert optimum(soft_budget(0, 60, 12, 1e6, 1e5), mip_solver=mip_solver) == 2.6746


def test_a_big_m_row_holds():
    m = small_model()
    m.amount, m.open = pyo.Var(bounds=(0, None)), pyo.Var(domain=pyo.Binary)
    m.rows.add(m.amount == 0.5 * (m.pc.selected[0] + m.pc.selected[2]))
    m.rows.add(m.amount <= 1e9 * m.open)
    m.goal.expr -= m.open
    assert optimum(m) == 2.5


def test_a_feature_in_large_units_leaves_rows_on_the_variance_in_force():
    m = small_model(1, sigma=np.diag([1e12, 1, 2]))
    m.pc.selected[0].fix(0)
    m.rows.add(m.pc.variance >= 2)
    m.goal.expr = -m.pc.selected[1] - 5 * m.pc.selected[2]
    assert optimum(m) == -5


def test_a_large_bound_does_not_make_a_model_infeasible():
    m = small_model(sigma=1e-8 * SMALL)
    m.y = pyo.Var(bounds=(0, 1e10))
    m.rows.add(m.y >= m.pc.variance)
    m.goal.expr += m.y
    assert optimum(m) == 1e10


@pytest.mark.parametrize("loose", [1e15, 1e20])
def test_a_loose_bound_does_not_relax_the_cones(loose):
    def solved(upper):
        m = small_model(3, data=np.random.default_rng(0).normal(size=(16, 8)), standardize=True)
        m.y = pyo.Var(bounds=(0, upper))
        m.rows.add(m.y >= m.pc.selected[0])
        m.goal.expr -= 0.01 * m.y
        pyo.TransformationFactory("spca.socp").apply_to(m)
        return optimum(m, "spca.conic")

    assert solved(loose) == solved(None).expected


@pytest.mark.parametrize("first", range(0, 300, 75))
def test_extreme_hosts_equal_their_closed_forms(first):
    for seed in range(first, first + 75):
        host = ExtremeHost(seed)
        host.check(solve(host.model))


@pytest.mark.parametrize("name", ["highs", "glpk", "cbc", "gurobi", "cplex", "xpress", "scip"])
def test_every_master_is_right_on_extreme_hosts_without_the_search(name, require_solver):
    require_solver(name if name in ("highs", "glpk", "cbc") else f"{name}_persistent")
    for seed in (*range(20), 124, 191, 206, 216, 253):
        host = ExtremeHost(seed)
        host.check(solve(host.model, mip_solver=name, cuts=NO_SEARCH))


@pytest.mark.parametrize("cuts", ["search", NO_SEARCH])
def test_a_big_m_leaves_the_digits_of_a_tiny_limit(cuts):
    m = small_model(sigma=1e-8 * SMALL)
    m.on = pyo.Var(domain=pyo.Binary)
    m.rows.add(m.pc.variance <= 2.87654321e-8 + 1e9 * (1 - m.on))
    m.goal.expr = 1e8 * m.pc.variance + m.on
    assert optimum(m, cuts=cuts) == 3.87654321
    assert m.pc.variance.value == pytest.approx(2.87654321e-8, rel=1e-9, abs=0)


def test_the_least_variance_beside_a_feature_in_large_units():
    units = np.array([1e6, 1, 1, 1, 1, 1])
    sigma = correlations(6) * np.outer(units, units)
    best = max(np.linalg.eigvalsh(np.linalg.inv(sigma[np.ix_(s, s)]))[-1] for s in supports(6, 3))
    assert optimum(plain_model(sigma, 3, pyo.minimize)) == 1 / best


@pytest.mark.parametrize(("big", "message"), [(1e30, "stands for infinity"), (1e18, "smaller M")])
def test_an_m_out_of_range_is_refused_by_name(big, message):
    m = small_model()
    m.amount, m.spare, m.open = pyo.Var(), pyo.Var(bounds=(0, None)), pyo.Var(domain=pyo.Binary)
    m.rows.add(m.amount - m.spare == m.pc.selected[0])
    m.link = pyo.Constraint(expr=m.amount <= big * m.open)
    m.goal.expr -= m.open
    with pytest.raises(ValueError, match=f"link .*{message}"):
        solve(m)


def test_a_point_that_fails_the_last_check_is_not_loaded(monkeypatch):
    m = small_model()
    m.amount = pyo.Var()
    m.link = pyo.Constraint(expr=m.amount == 2 * m.pc.selected[0])
    monkeypatch.setattr(
        "pyomo_spca.core.host.mixed_integer.CertifiedProgram._checked",
        lambda self, lower, upper, point, *_: Solution(point * (1 + 1e-6 * np.isinf(upper)), 0.0),
    )
    with pytest.raises(RuntimeError, match="breaks link"):
        solve(m)
    assert m.amount.value is None


@pytest.mark.parametrize("seed", range(30))
def test_a_badly_scaled_linear_program_is_solved_like_its_well_scaled_twin(seed):
    rng = np.random.default_rng(seed)
    rows, limits, prices = rng.normal(size=(8, 6)), rng.normal(1, size=8), rng.normal(size=6)
    twin = linprog(-prices, rows, limits, bounds=(-2, 2))
    by_row, by_column = 10 ** rng.uniform(-9, 9, 8), 10 ** rng.uniform(-9, 9, 6)
    scaled = sp.csr_array(rows * by_row[:, None] / by_column)
    box, is_integer = (-2 * by_column, 2 * by_column), np.zeros(6, bool)
    model = LinearModel(
        scaled, np.full(8, -np.inf), limits * by_row, *box, is_integer, prices / by_column, 0.0
    )
    found = CertifiedProgram(model, Tolerance(1e-7, 0), Clock(np.inf)).solve(*box)
    if twin.status == 2:
        assert found.bound == -np.inf
    else:
        assert (model.value(found.point), found.bound) == pytest.approx((-twin.fun, -twin.fun))
        assert not len(broken_rows(model, found.point))
