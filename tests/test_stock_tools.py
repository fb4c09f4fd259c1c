"""Each of Pyomo's own tools gives the right model, or is refused by name."""

import pickle

import numpy as np
import pandas as pd
import pyomo.environ as pyo
import pytest
from pyomo.contrib.fbbt.fbbt import fbbt
from pyomo.contrib.solver.common.util import IncompatibleModelError
from pyomo.dae import ContinuousSet, DerivativeVar
from pyomo.gdp import Disjunction

from pyomo_spca.block import SparsePCABlock
from tests.models import (
    SMALL,
    optimum,
    small_model,
    solve,
    transformed,
)


@pytest.mark.parametrize("rename", [False, True])
def test_a_scaled_model(rename):
    m, scale = small_model(), pyo.TransformationFactory("core.scale_model")
    m.scaling_factor = pyo.Suffix(direction=pyo.Suffix.EXPORT)
    m.scaling_factor[m.pc.variance] = 0.1
    scaled = scale.create_using(m, rename=rename)
    assert optimum(scaled) == 3
    scale.propagate_solution(scaled, m)
    assert m.pc.variance.value == pytest.approx(3)


def test_aggregated_variables():
    m = small_model()
    m.rows.add(m.pc.selected[0] == m.pc.selected[1])
    pyo.TransformationFactory("contrib.aggregate_vars").apply_to(m)
    assert optimum(m) == 2.5


@pytest.mark.parametrize("transformation", ["gdp.bigm", "gdp.hull"])
def test_a_disjunction_on_the_variance(transformation):
    m = small_model()
    m.either = Disjunction(expr=[[m.pc.selected[0] == 0], [m.pc.variance <= 2.8]])
    pyo.TransformationFactory(transformation).apply_to(m)
    assert optimum(m) == 2.8


def test_a_discretised_model():
    m = small_model()
    m.time = ContinuousSet(bounds=(0, 1))
    m.level = pyo.Var(m.time)
    m.rate = DerivativeVar(m.level)
    pyo.TransformationFactory("dae.finite_difference").apply_to(m, nfe=3)
    assert optimum(m) == 3


def test_the_units_check():
    pytest.importorskip("pint")
    from pyomo.util.check_units import assert_units_consistent

    m = small_model()
    assert_units_consistent(m)
    assert optimum(m) == 3


def test_the_cone_relaxation_is_written_as_mps(tmp_path):
    m = small_model()
    pyo.TransformationFactory("spca.socp").apply_to(m)
    m.write(str(tmp_path / "model.mps"))
    assert "QCMATRIX" in (tmp_path / "model.mps").read_text()


def test_a_solver_is_pickled():
    solver = pickle.loads(pickle.dumps(pyo.SolverFactory("spca.oa")))
    pyo.assert_optimal_termination(solver.solve(small_model()))


def test_assigning_a_matrix_is_not_ignored():
    m = small_model()
    with pytest.raises(AttributeError, match="set_matrix"):
        m.pc.sigma = 10 * SMALL
    m.pc.set_matrix(sigma=10 * SMALL)
    assert optimum(m) == 30


def hosted():
    """Return a model whose optimum is 2.4, on feature 1. Without its block's meaning it is more."""
    m = small_model()
    z = m.pc.selected
    m.copy, m.used, m.count = (
        pyo.Var(),
        pyo.Var(domain=pyo.Binary),
        pyo.Var(domain=pyo.Integers, bounds=(0, 3)),
    )
    m.rows.add(m.copy == m.pc.variance)
    m.rows.add(m.used == z[0])
    m.rows.add(m.count >= z[1])
    m.rows.add(z[2] <= 1)
    m.goal.expr = m.copy - 0.7 * m.used - 0.1 * m.count
    return m


KEPT = [
    *(
        "core.expand_connectors",
        "core.logical_to_linear",
        "core.scale_model",
        "network.expand_arcs",
    ),
    *(
        "core.tighten_constraints_from_vars",
        "contrib.logical_to_disjunctive",
        "gdp.bigm",
        "gdp.hull",
    ),
    *(
        "gdp.binary_multiplication",
        "gdp.bound_pretransformation",
        "gdp.fix_disjuncts",
        "gdp.reclassify",
    ),
    *("contrib.compute_disj_var_bounds", "contrib.deactivate_trivial_constraints"),
    *("contrib.detect_fixed_vars", "contrib.init_vars_midpoint", "contrib.init_vars_zero"),
    *(
        "contrib.remove_zero_terms",
        "contrib.propagate_fixed_vars",
        "contrib.propagate_eq_var_bounds",
    ),
    *("contrib.propagate_zero_sum", "contrib.constraints_to_var_bounds", "contrib.aggregate_vars"),
    *(
        "contrib.integer_to_binary",
        "mpec.simple_nonlinear",
        "mpec.standard_form",
        "contrib.induced_linearity",
    ),
]


@pytest.mark.parametrize("name", KEPT)
def test_a_transformation_that_keeps_the_model_keeps_its_optimum(name):
    assert optimum(transformed(hosted(), name)) == 2.4


@pytest.mark.parametrize("name", ["core.scale_model", "contrib.aggregate_vars"])
@pytest.mark.parametrize("formulation", ["spca.misdo", "spca.socp", "spca.miqcp"])
def test_a_substitution_and_a_formulation_in_either_order(name, formulation):
    def prepared():
        m = hosted()
        m.scaling_factor = pyo.Suffix(direction=pyo.Suffix.EXPORT)
        m.scaling_factor[m.pc.variance] = 0.1
        return m

    with pytest.raises(IncompatibleModelError, match=f"{name}.*Apply {formulation} before"):
        transformed(transformed(prepared(), name), formulation)
    with pytest.raises(IncompatibleModelError, match=name):
        solve(transformed(transformed(prepared(), formulation), name))


@pytest.mark.parametrize("name", ["core.relax_integer_vars", "contrib.strip_var_bounds"])
def test_a_relaxed_selection_is_refused(name):
    with pytest.raises(IncompatibleModelError, match="no longer binary"):
        solve(transformed(hosted(), name))


def test_fixed_integers_fix_the_support():
    m = hosted()
    solve(m)
    m.pc.selected.set_values({0: 1, 1: 0, 2: 1})
    m.used.value = 1
    assert optimum(transformed(m, "core.fix_integer_vars")) == 2.2


def test_slack_variables_relax_the_rows_and_not_the_block():
    m = small_model()
    m.rows.add(m.pc.variance >= 5)
    transformed(m, "core.add_slack_variables")
    pyo.assert_optimal_termination(solve(m))
    assert m.pc.variance.value == pytest.approx(3)


def test_a_scaled_binary_is_refused():
    m = small_model()
    m.scaling_factor = pyo.Suffix(direction=pyo.Suffix.EXPORT)
    m.scaling_factor[m.pc.selected[0]] = 2
    with pytest.raises(
        IncompatibleModelError, match=r"core.scale_model has scaled .*selected\[0\]"
    ):
        solve(transformed(m, "core.scale_model"))


def test_bound_tightening():
    fbbt(m := hosted())
    assert optimum(m) == 2.4


def piecewise_model():
    m = small_model()
    m.worth = pyo.Var()
    points = [m.pc.variance.lb, 2.6, m.pc.variance.ub]
    m.curve = pyo.Piecewise(
        m.worth, m.pc.variance, pw_pts=points, f_rule=[0, 5, 4], pw_constr_type="EQ", pw_repn="INC"
    )
    m.goal.expr = m.worth
    return m


def test_a_piecewise_function_of_the_variance():
    assert optimum(piecewise_model()) == 5


def test_set_matrix_renews_our_bounds_and_keeps_the_user_s():
    m = small_model()
    m.pc.variance.setub(28)
    m.pc.set_matrix(sigma=10 * SMALL)
    assert m.pc.variance.bounds == pytest.approx((10, 28), rel=1e-4)
    assert optimum(m) == 28


def test_set_matrix_matches_features_by_label():
    frame = pd.DataFrame(SMALL, list("abc"), list("abc"))
    m = small_model(1, sigma=frame)
    m.pc.set_matrix(sigma=frame.loc[list("bca"), list("bca")])
    solve(m)
    assert m.pc.selected["b"].value == 1
    with pytest.raises(ValueError, match="no feature 'c'"):
        m.pc.set_matrix(sigma=frame.rename(index={"c": "d"}, columns={"c": "d"}))
    with pytest.raises(ValueError, match="3 features, not 2"):
        m.pc.set_matrix(sigma=np.eye(2))


def with_disjunction():
    m = small_model()
    m.either = Disjunction(expr=[[m.pc.selected[0] == 0], [m.pc.variance <= 2.8]])
    return m


@pytest.mark.parametrize(
    "create",
    [
        piecewise_model,
        lambda: transformed(with_disjunction(), "gdp.bigm"),
        lambda: transformed(with_disjunction(), "gdp.hull"),
        lambda: transformed(small_model(), "spca.socp"),
        lambda: transformed(hosted(), "contrib.aggregate_vars"),
        lambda: transformed(hosted(), "contrib.propagate_eq_var_bounds"),
    ],
)
def test_set_matrix_is_refused_once_the_old_bounds_may_be_copied(create):
    m = create()
    with pytest.raises(IncompatibleModelError, match="may have copied"):
        m.pc.set_matrix(sigma=10 * SMALL)


@pytest.mark.parametrize("name", ["data", "standardize", "nonnegative", "k"])
def test_assigning_an_option_of_an_indexed_block_is_refused(name):
    m = pyo.ConcreteModel()
    m.pc = SparsePCABlock([1, 2], sigma=SMALL, k=2)
    with pytest.raises(AttributeError, match="for each index"):
        setattr(m.pc, name, 1)


def test_a_matrix_from_a_data_file(tmp_path):
    m = pyo.AbstractModel()
    m.names = pyo.Set()
    m.sigma = pyo.Param(m.names, m.names, default=0)
    m.pc = SparsePCABlock(sigma=m.sigma, k=2)
    m.goal = pyo.Objective(rule=lambda m: m.pc.variance, sense=pyo.maximize)
    (path := tmp_path / "model.dat").write_text(
        "set names := x b a;\nparam sigma : a b x :=\n a 2 0 1\n b 0 2.5 0\n x 1 0 2;\n"
    )
    instance = m.create_instance(str(path))
    assert optimum(instance) == 3
    assert [(i, z.value) for i, z in instance.pc.selected.items()] == [("x", 1), ("b", 0), ("a", 1)]
