"""spca.oa as a Pyomo solver: its options, results, refusals and repeated solves."""

import importlib.metadata
import json
import logging
import shutil
import subprocess
import sys

import numpy as np
import pyomo.environ as pyo
import pytest
from pyomo.contrib.solver.common.factory import SolverFactory
from pyomo.contrib.solver.common.results import TerminationCondition
from pyomo.contrib.solver.common.util import IncompatibleModelError, NoOptimalSolutionError

from pyomo_spca.core.common.errors import MasterError
from tests.models import best_variance, correlations, plain_model, snapshot, solve

SIGMA = correlations(9)
BEST = best_variance(SIGMA, 3)


def test_results_from_both_factories_agree():
    new = SolverFactory("spca.oa").solve(plain_model(SIGMA, 3))
    legacy = solve(plain_model(SIGMA, 3))
    assert new.termination_condition == TerminationCondition.convergenceCriteriaSatisfied
    assert new.incumbent_objective == legacy.problem.lower_bound == pytest.approx(BEST)
    assert new.objective_bound == legacy.problem.upper_bound >= BEST
    for results in (new, legacy):
        assert results.extra_info.gap <= 1e-4
        assert results.extra_info.nodes == results.extra_info.nodes_by_part["search"] > 0
        assert results.extra_info.cuts == 0
        assert results.timing_info.search <= results.timing_info.wall_time


def test_a_solution_can_be_loaded_later():
    m = plain_model(SIGMA, 3)
    legacy = solve(m, load_solutions=False)
    new = SolverFactory("spca.oa").solve(m, load_solutions=False)
    assert m.pc.variance.value is None
    m.solutions.load_from(legacy)
    assert m.pc.variance.value == pytest.approx(BEST)
    m.pc.variance.value = None
    new.solution_loader.load_vars()
    assert m.pc.variance.value == pytest.approx(BEST)


@pytest.mark.parametrize("factory", [pyo.SolverFactory, SolverFactory])
def test_options_of_one_call_do_not_outlive_it(factory):
    solver = factory("spca.oa", cuts="duality")
    once = {"timelimit": 50, "rel_gap": 0.5, "options": {"cuts": "search"}}
    assert solver.solve(plain_model(SIGMA, 3), **once).extra_info.rounds == 0
    info = solver.solve(plain_model(SIGMA, 3)).extra_info
    assert info.rounds > 0
    assert info.gap <= 1e-4
    assert solver.config.time_limit is None


def test_infeasible_and_unbounded_models_get_their_status():
    m = plain_model(SIGMA, 3)
    m.free = pyo.Var()
    m.goal.expr += m.free
    assert solve(m).solver.termination_condition == "unbounded"
    m.too_many = pyo.Constraint(expr=sum(m.pc.selected.values()) >= 4)
    assert solve(m).solver.termination_condition == "infeasible"
    assert m.pc.variance.value is None
    with pytest.raises(NoOptimalSolutionError, match="infeasible"):
        SolverFactory("spca.oa").solve(m)


@pytest.mark.parametrize("solver", ["spca.oa", "spca.relax_round"])
@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            lambda m: m.rows.add(pyo.sin(m.pc.variance) >= 0),
            r"rows\[1\] needs the term.*spca.miqcp",
        ),
        (lambda m: m.rows.add(np.inf * m.pc.variance <= 3), "NaN or infinite"),
        (lambda m: m.pc.selected[0].fix(0.5), "not 0 or 1"),
        (lambda m: setattr(m.pc.selected[0], "domain", pyo.Reals), "no longer binary"),
        (lambda m: setattr(m, "second", pyo.Objective(expr=1)), "more than one objective"),
    ],
)
def test_a_model_that_would_be_misread_is_refused_untouched(change, message, solver):
    m = plain_model(SIGMA, 3)
    m.rows = pyo.ConstraintList()
    change(m)
    before = snapshot(m)
    with pytest.raises((IncompatibleModelError, ValueError), match=message):
        solve(m, solver)
    assert snapshot(m) == before


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"mip_solver": "gurobbi"}, "no solver named 'gurobbi'.*highs"),
        ({"mip_solver": "ipopt"}, "not a solver for mixed-integer"),
        ({"mip_solver": "spca.conic"}, "not a solver for mixed-integer"),
        ({"mip_solver": 3}, "must be a solver's name"),
        ({"cuts": ["dual"]}, "cuts may hold"),
        ({"time_limt": 1}, "time_limt"),
        ({"cuts": (), "solver_options": {"mip_gap": 0}}, "no option mip_gap"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises((MasterError, TypeError, ValueError), match=message):
        solve(plain_model(SIGMA, 3), **options)


def test_a_missing_solver_says_how_to_get_it():
    glpk = pyo.SolverFactory("glpk")
    glpk.available = lambda exception_flag: False
    with pytest.raises(MasterError, match="not available. To get it: conda install"):
        solve(plain_model(SIGMA, 3), mip_solver=glpk)


@pytest.mark.parametrize("cuts", ["search", "duality"])
def test_each_solve_of_a_sweep_equals_enumeration(cuts):
    m, costs = plain_model(SIGMA, 3), np.arange(9) % 4 + 1
    m.limit = pyo.Param(initialize=0, mutable=True)
    m.budget = pyo.Constraint(expr=costs @ list(m.pc.selected.values()) <= m.limit)
    solver = pyo.SolverFactory("spca.oa", cuts=cuts)
    steps = [(3, 9, None), (3, 4, None), (4, 9, 3), (5, 20, None), (2, 20, 7), (4, 7, None)]
    for k, limit, forced in steps:
        m.pc.k, m.limit = k, limit
        m.pc.selected.unfix()
        if forced:
            m.pc.selected[forced].fix(1)
        before = snapshot(m)
        pyo.assert_optimal_termination(solver.solve(m))
        assert snapshot(m) == before

        def allows(support, limit=limit, forced=forced):
            return costs[support].sum() <= limit and forced in (None, *support)

        assert m.pc.variance.value == pytest.approx(best_variance(SIGMA, k, allows))


def test_a_second_solve_reuses_the_first():
    m = plain_model(SIGMA, 3)
    solve(m)
    info = solve(m).extra_info
    assert (info.found_by, info.proved_by) == ("warm start", "earlier solve")


def test_the_least_variance_of_a_singular_matrix_closes_at_zero():
    m = plain_model(correlations(60, rows=5), 8, pyo.minimize)
    pyo.assert_optimal_termination(solve(m))
    assert m.pc.variance.value == pytest.approx(0, abs=1e-9)


def test_tee_prints_a_table_also_with_logging_on(capsys, caplog):
    with caplog.at_level(logging.INFO):
        solve(plain_model(SIGMA, 3), tee=True, cuts="duality")
    lines = capsys.readouterr().out.splitlines()
    assert lines[1].split() == ["seconds", "part", "incumbent", "bound", "gap", "nodes", "cuts"]
    assert lines[-1] == "optimal: incumbent from master, bound from master"


def test_the_pyomo_command_solves_a_model_file(tmp_path):
    if "pyomo_spca" not in importlib.metadata.entry_points(group="pyomo.command").names:
        pytest.skip("the package is not installed")
    (tmp_path / "model.py").write_text(
        "import pandas as pd, pyomo.environ as pyo, pyomo_spca\n"
        "model = pyo.ConcreteModel()\n"
        "sigma = pd.DataFrame([[2, 0, 1], [0, 2.5, 0], [1, 0, 2]], columns=['a b', 'c', 'd,e'])\n"
        "model.pc = pyomo_spca.SparsePCABlock(sigma=sigma, k=2)\n"
        "model.goal = pyo.Objective(expr=model.pc.variance, sense=pyo.maximize)\n"
    )
    command = [shutil.which("pyomo", path=sys.exec_prefix + "/bin"), "solve", "--solver=spca.oa"]
    command += ["--solver-options=cuts=duality", "--summary", "--save-results=out.json", "model.py"]
    subprocess.run(command, cwd=tmp_path, check=True, timeout=120)
    solution = json.loads((tmp_path / "out.json").read_text())["Solution"][1]
    assert solution["Objective"]["goal"]["Value"] == pytest.approx(3)
    assert solution["Variable"]["pc.selected['d,e']"]["Value"] == 1
