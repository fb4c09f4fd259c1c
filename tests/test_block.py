"""The block in each place that Pyomo lets a block be."""

import pickle

import numpy as np
import pandas as pd
import pyomo.environ as pyo
import pytest
from pyomo.contrib.solver.common.util import IncompatibleModelError
from pyomo.gdp import Disjunct, Disjunction

from pyomo_spca import SparsePCABlock
from tests.models import best_variance, correlations, loadings, plain_model, solve, transformed

SIGMA = correlations()
LABELS = ["cost, net", "a b", "x[1]", "$ per $", "café", "a_b", "'q'"]


def test_a_solve_gives_the_leading_eigenvector_with_a_positive_leader():
    m = plain_model(SIGMA, 3)
    solve(m)
    x = loadings(m.pc)
    assert x @ SIGMA @ x == pytest.approx(best_variance(SIGMA, 3))
    assert x @ x == pytest.approx(1)
    assert x.max() == np.abs(x).max()
    assert [z.value for z in m.pc.selected.values()] == list(x != 0)


def test_options_by_index_in_a_nested_abstract_model():
    m = pyo.AbstractModel()
    m.parts = pyo.Set()
    m.k = pyo.Param(m.parts, mutable=True)

    def add_component(outer):
        model = outer.model()
        outer.pc = SparsePCABlock(model.parts, sigma=lambda _, i: i * SIGMA, k=model.k)

    m.outer = pyo.Block(rule=add_component)
    m.goal = pyo.Objective(rule=lambda m: -sum(pc.variance for pc in m.outer.pc.values()))
    with pytest.raises(IncompatibleModelError, match="create_instance"):
        solve(m)
    instance = m.create_instance({None: {"parts": {None: [1, 2]}, "k": {1: 2, 2: 4}}})
    for k in (4, 3):
        instance.k[2] = k
        solve(instance)
        assert -instance.goal() == pytest.approx(
            best_variance(SIGMA, 2) + 2 * best_variance(SIGMA, k)
        )


@pytest.mark.parametrize("copy", [pyo.ConcreteModel.clone, lambda m: pickle.loads(pickle.dumps(m))])
@pytest.mark.parametrize("formulation", [None, "spca.misdo"])
def test_a_copy_is_independent(copy, formulation):
    m = plain_model(SIGMA, 3)
    other = copy(transformed(m, formulation) if formulation else m)
    other.pc.k = 2
    solve(other)
    assert other.pc.variance.value == pytest.approx(best_variance(SIGMA, 2))
    assert (m.pc.variance.value, m.pc.k.value) == (None, 3)


def test_a_deactivated_block_is_left_out_and_a_sub_block_is_solved_alone():
    m = pyo.ConcreteModel()
    m.part = plain_model(SIGMA, 3)
    m.other = SparsePCABlock(sigma=SIGMA, k=2)
    m.other.selected.fix(1)
    pyo.assert_optimal_termination(solve(m.part))
    assert solve(m).extra_info.status == "infeasible"
    m.other.deactivate()
    pyo.assert_optimal_termination(solve(m))
    assert m.part.pc.variance.value == pytest.approx(best_variance(SIGMA, 3))


def test_a_bad_k_is_refused_when_it_is_set():
    with pytest.raises(ValueError, match="pc.k must be at least 1"):
        plain_model(SIGMA, 3).pc.k = 0


@pytest.mark.parametrize("formulation", [None, "spca.misdo"])
@pytest.mark.parametrize(
    "name",
    [
        *("highs", "appsi_highs", "glpk", "cbc", "ipopt", "scip_direct"),
        *("gurobi_direct", "gurobi_direct_v2", "cplex_direct", "xpress_direct_v2"),
    ],
)
def test_a_stock_solver_fails_loudly(name, formulation, require_solver):
    m = plain_model(SIGMA, 3)
    m.pc.variance.setub(100)
    if formulation:
        transformed(m, formulation)
    solver = pyo.SolverFactory(require_solver(name))
    with pytest.raises(Exception, match=r"semidefinite|needs_the_solver_|degree None"):
        solver.solve(m)


@pytest.mark.solver("glpk", "ipopt")
def test_labels_stay_text_in_results_and_in_solver_files():
    frame = pd.DataFrame(SIGMA, LABELS, LABELS)
    m = plain_model(frame, 3)
    m.no_cafe = pyo.Constraint(expr=m.pc.selected["café"] == 0)
    solve(m, mip_solver="glpk", cuts="duality", symbolic_solver_labels=True)
    best = best_variance(SIGMA, 3, lambda support: 4 not in support)
    assert list(m.pc.features) == LABELS
    assert m.pc.variance.value == pytest.approx(best)
    pyo.assert_optimal_termination(
        solve(transformed(m, "spca.socp"), "ipopt", symbolic_solver_labels=True)
    )
    assert m.pc.lifted["x[1]", "$ per $"].value is not None
    assert m.pc.variance.value >= best - 1e-6


@pytest.mark.parametrize("gdp", [None, "gdp.bigm", "gdp.hull"])
@pytest.mark.parametrize("step", ["spca.oa", "spca.misdo", "spca.socp", "spca.miqcp"])
def test_a_block_in_a_disjunct_is_refused(gdp, step):
    m = pyo.ConcreteModel()
    m.on, m.off = Disjunct(), Disjunct()
    m.on.pc = SparsePCABlock(sigma=SIGMA, k=2)
    m.either = Disjunction(expr=[m.on, m.off])
    if gdp:
        transformed(m, gdp, **({"bigM": 10} if gdp == "gdp.bigm" else {}))
    with pytest.raises(IncompatibleModelError, match="on.pc is inside the disjunct on"):
        (solve if step == "spca.oa" else transformed)(m, step)


def test_a_disjunction_over_a_block_s_variables_is_solved():
    m = plain_model(SIGMA, 3)
    z = m.pc.selected
    m.either = Disjunction(expr=[[z[0] == 1, z[1] == 1], [z[2] == 1, z[3] == 1]])
    solve(m)
    best = best_variance(SIGMA, 3, lambda s: {0, 1} <= set(s) or {2, 3} <= set(s))
    assert m.pc.variance.value == pytest.approx(best)
