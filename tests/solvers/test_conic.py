"""spca.conic on models of its own, and the validity of its bound."""

import math

import numpy as np
import pyomo.environ as pyo
import pytest
from pyomo.contrib.solver.common.util import IncompatibleModelError

from tests.models import correlations, plain_model, solve, transformed

SIGMA = correlations()


def plane(row):
    m = pyo.ConcreteModel()
    m.x, m.y, m.t = pyo.Var(), pyo.Var(), pyo.Var(bounds=(0, 2))
    m.u = pyo.Var(bounds=(0, 8))
    m.row = pyo.Constraint(rule=row)
    m.goal = pyo.Objective(expr=1 - m.x - m.y)
    return m


@pytest.mark.parametrize(
    ("row", "most"),
    [
        (lambda m: m.x**2 + m.y**2 <= 2, 2),
        (lambda m: 2 * m.t**2 >= m.x**2 + m.y**2, 4),
        (lambda m: m.x**2 + m.y**2 + 8 <= m.t * m.u, 4),
        (lambda m: (m.x - 1) ** 2 + m.y**2 <= m.u, 5),
        (lambda m: m.x**2 + m.x * m.y + m.y**2 <= 3, 2),
    ],
)
def test_each_way_to_write_a_cone(row, most):
    m = plane(row)
    results = solve(m, "spca.conic")
    pyo.assert_optimal_termination(results)
    assert m.goal() == pytest.approx(1 - most, abs=1e-6)
    assert results.problem.lower_bound == pytest.approx(1 - most, abs=1e-6)


@pytest.mark.parametrize(
    "row",
    [
        lambda m: m.x**2 + m.y**2 >= 1,
        lambda m: m.x**2 + m.y**2 == 1,
        lambda m: m.x**2 <= m.y**2,
        lambda m: m.x**2 <= m.t * m.u + 1,
        lambda m: m.x**2 + m.y <= m.t * m.u,
        lambda m: m.x**2 + 3 * m.x * m.y + m.y**2 <= 1,
        lambda m: pyo.exp(m.x) <= 1,
    ],
)
def test_a_row_that_is_no_cone_is_refused(row):
    with pytest.raises(IncompatibleModelError, match="row is neither linear nor a cone"):
        solve(plane(row), "spca.conic")


def test_statuses():
    assert solve(plane(lambda m: m.x**2 <= 1), "spca.conic").extra_info.status == "unbounded"
    m = transformed(plain_model(SIGMA, 3), "spca.socp")
    m.beyond = pyo.Constraint(expr=m.pc.variance >= 2.9)
    assert solve(m, "spca.conic").extra_info.status == "infeasible"


def test_integers_and_untransformed_blocks_are_refused():
    m = plain_model(SIGMA, 3)
    with pytest.raises(IncompatibleModelError, match="pc is not transformed"):
        solve(m, "spca.conic")
    with pytest.raises(IncompatibleModelError, match=r"pc.selected\[0\] is integer"):
        solve(transformed(m, "spca.misdo"), "spca.conic")


@pytest.mark.parametrize("name", ["spca.socp", "spca.misdo"])
@pytest.mark.parametrize("scale", [1e-12, 1, 1e12])
def test_the_bound_holds_however_early_the_solver_stops(name, scale):
    m = transformed(plain_model(scale * SIGMA, 3), name, integer=False)
    pyo.assert_optimal_termination(solve(m, "spca.conic"))
    optimum = m.goal()
    lifted = np.array([[m.pc.lifted[i, j].value for j in range(7)] for i in range(7)])
    assert scale * np.vdot(SIGMA, lifted) == pytest.approx(optimum, rel=1e-6, abs=0)
    for iterations in range(1, 9):
        results = solve(m, "spca.conic", solver_options={"max_iter": iterations})
        assert optimum * (1 - 1e-7) <= results.problem.upper_bound < math.inf
        assert iterations > 2 or results.extra_info.status != "optimal"


@pytest.mark.parametrize("links", range(6))
@pytest.mark.parametrize(("limit", "status"), [(1, "infeasible"), (2, "optimal")])
def test_a_row_is_checked_although_other_rows_fix_all_its_variables(links, limit, status):
    m = plane(lambda m: m.x**2 + m.y**2 <= 2)
    # With free columns, a linear program would give the bound, and check the row by the way.
    m.x.bounds = m.y.bounds = (-5, 5)
    m.chain = pyo.Var([0, 1], range(links + 1), bounds=(0, 1))
    m.chain[:, 0].fix(1)
    m.passes = pyo.Constraint(
        [0, 1], range(links), rule=lambda m, c, i: m.chain[c, i + 1] == m.chain[c, i]
    )
    m.ends = pyo.Constraint(expr=m.chain[0, links] + m.chain[1, links] <= limit)
    assert solve(m, "spca.conic").extra_info.status == status
