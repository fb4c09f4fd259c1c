"""The traps of the solvers and libraries under the package."""

import os
import pickle
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pyomo.environ as pyo
import pytest

from tests.models import (
    best_variance,
    correlations,
    optimum,
    plain_model,
    small_model,
    solve,
    transformed,
)

NOISE = correlations(30, rows=30)
ROOT = Path(__file__).parents[2]


def run(code, **environment):
    """Return what a script prints in a new process."""
    prelude = "import os, signal, threading, pyomo.environ as pyo\nfrom tests.models import *\n"
    command = [sys.executable, "-c", prelude + code]
    return subprocess.check_output(
        command, cwd=ROOT, env={**os.environ, **environment}, text=True, timeout=200
    )


@pytest.mark.solver("gurobi_persistent")
def test_a_callback_on_a_solver_object_is_not_ignored():
    gurobi = pyo.SolverFactory("gurobi_persistent")
    gurobi.set_callback(lambda model, solver, where: None)
    with pytest.raises(ValueError, match="callback"):
        optimum(small_model(), mip_solver=gurobi)


def test_a_pickled_solver_keeps_its_options():
    solver = pyo.SolverFactory("spca.oa", cuts="duality", solver_options={"mip_rel_gap": 0})
    copy = pickle.loads(pickle.dumps(solver))
    assert (copy.config.cuts, copy.config.solver_options.value()) == (
        ("duality",),
        {"mip_rel_gap": 0},
    )


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("highs", {"mip_max_nodes": 1}),
        ("highs", {"objective_target": 1e9}),
        ("highs", {"mip_max_improving_sols": 1}),
        ("gurobi", {"NodeLimit": 1}),
        ("gurobi", {"WorkLimit": 0.001}),
        ("gurobi", {"SolutionLimit": 1}),
        ("gurobi", {"timelimit": 0.05}),
        ("gurobi_persistent_v2", {"SolutionLimit": 1}),
        ("cplex", {"mip_limits_nodes": 1}),
        ("cplex", {"mip_limits_solutions": 1}),
        ("xpress", {"maxnode": 1}),
        ("xpress", {"TIMELIMIT": 0.05}),
        ("scip", {"limits/nodes": 1}),
        ("scip", {"limits/solutions": 1}),
        ("cbc", {"seconds": 0.01}),
    ],
)
def test_a_native_limit_is_an_ordinary_stop(name, options, require_solver):
    require_solver(f"{name}_persistent" if name in ("gurobi", "cplex", "xpress", "scip") else name)
    m = plain_model(NOISE, 6)
    results = solve(m, mip_solver=name, cuts="duality", solver_options=options, time_limit=1)
    assert results.extra_info.status in ("feasible", "time_limit")
    assert results.problem.upper_bound >= optimum(plain_model(NOISE, 6)).expected


def test_a_native_cutoff_is_refused():
    with pytest.raises(ValueError, match="objective_bound"):
        solve(small_model(), solver_options={"objective_bound": 0})


@pytest.mark.parametrize("name", ["cplex", "gurobi", "xpress", "scip"])
def test_a_lazy_master_takes_a_continuous_model(name, require_solver):
    require_solver(f"{name}_persistent")
    m = transformed(small_model(), "spca.socp")
    assert optimum(m, mip_solver=name) == optimum(m, "spca.conic").expected


@pytest.mark.parametrize("name", ["highs", "gurobi", "scip"])
def test_solves_in_threads(name, require_solver):
    require_solver(name if name == "highs" else f"{name}_persistent")
    models = [plain_model(correlations(8, seed), 3) for seed in range(6)]
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda m: solve(m, mip_solver=name, cuts="duality"), models))
    for seed, m in enumerate(models):
        assert m.goal() == pytest.approx(best_variance(correlations(8, seed), 3))


@pytest.mark.solver("scip_persistent")
def test_the_log_passes_a_solver_that_captures_output():
    lines = run("solve(small_model(), mip_solver='scip', cuts='duality', tee=True)").splitlines()
    assert any(line.startswith("*") for line in lines)


@pytest.mark.solver("xpress_persistent")
def test_ctrl_c_stops_xpress_and_not_the_process():
    code = """
solve(small_model(), mip_solver="xpress", cuts="duality")
threading.Timer(1.5, os.kill, (os.getpid(), signal.SIGINT)).start()
m = plain_model(correlations(60, rows=60), 12)
print(solve(m, mip_solver="xpress", cuts="duality").extra_info.status)
"""
    assert run(code).split()[-1] == "interrupted"


def test_the_user_s_own_highs_and_a_forked_child_work_after_a_solve():
    code = """
def both(threads):
    solve(plain_model(correlations(), 3), cuts="duality", threads=2)
    m = pyo.ConcreteModel()
    m.x = pyo.Var(bounds=(0, 3), domain=pyo.Integers)
    m.goal = pyo.Objective(expr=-m.x)
    results = pyo.SolverFactory("highs").solve(m, options={"threads": threads})
    print(results.solver.termination_condition, flush=True)

solve(plain_model(correlations(), 3), cuts="duality", threads=2)
both(3) if os.fork() == 0 else (os.wait(), both(4))
"""
    assert run(code).split() == ["optimal", "optimal"]


def test_a_limit_on_the_address_space_counts_as_a_limit_on_memory():
    code = """
import resource, psutil
from pyomo_spca.core.common.memory import require_memory
resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + 2**28, -1))
try:
    require_memory(2**29, "this")
except MemoryError as error:
    print(error)
"""
    assert "the limit is the 0.3 GB" in run(code)


KERNEL = """
import numpy as np
from pyomo_spca.core.scan import _multiply_sparse as product
one = np.ones((1, 1))
product(np.arange(2), np.zeros(1, int), np.ones(1), one.copy(), one)
print(one[0, 0])
"""


def test_kernels_are_kept_outside_the_package(tmp_path):
    assert run(KERNEL, NUMBA_CACHE_DIR=str(tmp_path)) == "2.0\n"
    assert list(tmp_path.rglob("*.nbi"))
    assert not list((ROOT / "pyomo_spca").rglob("*.nbi"))


def test_with_nowhere_to_write_kernels_are_compiled_in_memory(tmp_path):
    (tmp_path / "file").touch()
    assert run(KERNEL, NUMBA_CACHE_DIR=str(tmp_path / "file")) == "2.0\n"


def test_an_edit_to_a_subroutine_changes_its_kernel_s_folder(tmp_path, monkeypatch):
    from pyomo_spca.core.common import compiled

    shutil.copytree(ROOT / "pyomo_spca", tmp_path / "pyomo_spca")
    before = compiled._fingerprint("pyomo_spca.core.tree.explore")
    with (tmp_path / "pyomo_spca/core/tree/top_sum.py").open("a") as file:
        file.write("# An edit.\n")
    monkeypatch.setattr(compiled, "_ROOT", tmp_path)
    monkeypatch.setattr(compiled, "_fingerprint", compiled._fingerprint.__wrapped__)
    assert compiled._fingerprint("pyomo_spca.core.tree.explore") != before
