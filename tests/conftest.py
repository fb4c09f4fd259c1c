"""Tests name the solvers that they need, with the mark `solver` or the fixture `require_solver`.

A missing solver is a skip, and a failure if PYOMO_SPCA_REQUIRE_SOLVERS is set, as it is in CI.
A vendor's expired licence is always a skip.
"""

import functools
import os
import re

import pyomo.environ as pyo
import pytest

import pyomo_spca  # noqa: F401  (registers the solvers)

#: Interfaces that Pyomo 6.10 lacks.
_NEWEST_INTERFACES = ("xpress_persistent_v2", "xpress_direct_v2")
_ON_LOWEST_VERSIONS = (
    *("test_inputs.py", "test_block.py", "test_results.py", "test_stock_tools.py"),
    *("test_conic.py", "test_oa.py", "test_estimator.py", "test_analysis.py"),
)


@functools.cache
def _obstacle(name):
    """Return why a solver cannot solve a tiny model, or None if it can."""
    model = pyo.ConcreteModel()
    model.x = pyo.Var(bounds=(0, 2))
    model.row = pyo.Constraint(expr=model.x >= 1)
    model.cost = pyo.Objective(expr=model.x)
    try:
        solver = pyo.SolverFactory(name)
        # Solving, unlike `available`, says what is wrong with a licence.
        if hasattr(solver, "set_instance"):
            solver.set_instance(model)
        solver.solve(model)
    except Exception as error:
        return f"{name} is not available: {error}"
    return None


def _require_solver(name):
    if name in _NEWEST_INTERFACES and name not in pyo.SolverFactory:
        pytest.skip(f"this Pyomo has no {name}")
    if obstacle := _obstacle(name):
        is_expired = re.search("expire", obstacle, re.IGNORECASE)
        if os.environ.get("PYOMO_SPCA_REQUIRE_SOLVERS") and not is_expired:
            pytest.fail(obstacle, pytrace=False)
        pytest.skip(obstacle.splitlines()[0])
    return name


@pytest.fixture
def require_solver():
    """A function that takes a name for `pyo.SolverFactory`, and returns it if the solver runs."""
    return _require_solver


def pytest_configure(config):
    config.addinivalue_line("markers", "solver(*names): needs these Pyomo solvers")
    config.addinivalue_line("markers", "other_solver: may need a solver that pip does not bring")
    config.addinivalue_line("markers", "lowest_versions: also runs on the lowest versions allowed")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if item.get_closest_marker("solver") or "require_solver" in item.fixturenames:
            item.add_marker("other_solver")
        # The package is not installed there, so the pyomo command cannot find it.
        elif item.path.name in _ON_LOWEST_VERSIONS and "pyomo_command" not in item.name:
            item.add_marker("lowest_versions")


def pytest_runtest_setup(item):
    for mark in item.iter_markers("solver"):
        for name in mark.args:
            _require_solver(name)
