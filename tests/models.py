"""Small models and matrices that several test files use."""

import numpy as np
import pyomo.environ as pyo
import pytest

from pyomo_spca import SparsePCABlock
from tests.random_hosts import supports, variance_range


def correlations(p=7, seed=0, rows=12):
    return np.corrcoef(np.random.default_rng(seed).normal(size=(rows, p)), rowvar=False)


def plain_model(sigma, k, sense=pyo.maximize, **options):
    m = pyo.ConcreteModel()
    m.pc = SparsePCABlock(sigma=sigma, k=k, **options)
    m.goal = pyo.Objective(expr=m.pc.variance, sense=sense)
    return m


def best_variance(sigma, k, allows=lambda support: True, nonnegative=False):
    """Return the greatest variance among the supports allowed, by enumeration."""
    allowed = filter(allows, supports(len(sigma), k))
    return max(variance_range(sigma, support, nonnegative)[1] for support in allowed)


def solve(model, solver="spca.oa", **options):
    return pyo.SolverFactory(solver).solve(model, **options)


def transformed(model, name, **options):
    pyo.TransformationFactory(name).apply_to(model, **options)
    return model


def loadings(block):
    return np.array([entry.value for entry in block.loading.values()])


def snapshot(model):
    """Return all of a model but its variables' values."""
    rows = model.component_data_objects((pyo.Constraint, pyo.Objective))
    variables = model.component_data_objects(pyo.Var)
    return (
        [(row.name, row.active, str(row.expr)) for row in rows],
        [(v.name, v.bounds, v.fixed, str(v.domain)) for v in variables],
    )


#: The best pair is {0, 2}, with variance 3. Feature 1 has 2.5.
SMALL = np.array([[2, 0, 1], [0, 2.5, 0], [1, 0, 2]])


def small_model(k=2, **matrix):
    """Return a model that maximises the variance, with a list of `rows` to add to."""
    m = pyo.ConcreteModel()
    m.pc = SparsePCABlock(k=k, **(matrix or {"sigma": SMALL}))
    m.rows = pyo.ConstraintList()
    m.goal = pyo.Objective(expr=m.pc.variance, sense=pyo.maximize)
    return m


def optimum(m, solver="spca.oa", **options):
    """Solve, and return the objective for a comparison within the gap."""
    pyo.assert_optimal_termination(solve(m, solver, **options))
    return pytest.approx(pyo.value(next(m.component_data_objects(pyo.Objective))), rel=2e-4)
