"""One model with a budget, through every formulation and every solver that is installed."""

# Needs: glpk ipopt scip_direct gurobi_direct

import time

import pyomo.environ as pyo
from sklearn.datasets import load_wine

from pyomo_spca import SparsePCABlock

wine = load_wine(as_frame=True).data.iloc[:, 4:]
cost = {name: 1 + i % 3 for i, name in enumerate(wine.columns)}

m = pyo.ConcreteModel()
m.pc = SparsePCABlock(data=wine, standardize=True, k=4)
m.budget = pyo.Constraint(expr=sum(cost[i] * m.pc.selected[i] for i in m.pc.features) <= 7)
m.goal = pyo.Objective(expr=m.pc.variance, sense=pyo.maximize)

# What the objective is, the transformation and its options, and the solver and its options.
ROUTES = [
    ("exact", None, {}, "spca.oa", {}),
    ("exact", None, {}, "spca.oa", {"mip_solver": "glpk", "cuts": "duality,gershgorin"}),
    ("exact", "spca.misdo", {}, "spca.oa", {}),
    ("exact", "spca.misdo", {}, "spca.oa", {"mip_solver": "glpk"}),
    ("exact", "spca.miqcp", {}, "scip_direct", {}),
    ("exact", "spca.miqcp", {}, "gurobi_direct", {}),
    ("relaxed", "spca.misdo", {"integer": False}, "spca.conic", {}),
    ("relaxed", "spca.socp", {"strength": "basic"}, "spca.conic", {}),
    ("relaxed", "spca.socp", {}, "spca.conic", {}),
    ("relaxed", "spca.socp", {}, "ipopt", {}),
    ("relaxed", "spca.socp", {}, "gurobi_direct", {}),
    ("relaxed", "spca.socp", {"strength": "strong"}, "spca.conic", {}),
    ("relaxed", "spca.socp", {"integer": True}, "spca.oa", {}),
    ("rounded", None, {}, "spca.relax_round", {}),
    ("rounded", None, {}, "spca.relax_round", {"relaxation_solver": "ipopt"}),
]


def describe(name, options):
    return " ".join([name or "none", *(f"{key}={value}" for key, value in options.items())])


print(f"{'':9}{'transformation':28}{'solver':50}{'objective':>10}{'seconds':>9}")
for kind, transformation, transformation_options, solver, solver_options in ROUTES:
    row = f"{kind:9}{describe(transformation, transformation_options):28}"
    row += f"{describe(solver, solver_options):50}"
    needed = [solver, *(name for key, name in solver_options.items() if key.endswith("_solver"))]
    if not all(pyo.SolverFactory(name).available(False) for name in needed):
        print(row, "not installed")
        continue
    copy, start = m.clone(), time.perf_counter()
    if transformation:
        pyo.TransformationFactory(transformation).apply_to(copy, **transformation_options)
    pyo.SolverFactory(solver).solve(copy, **solver_options)
    print(f"{row}{pyo.value(copy.goal):10.5f}{time.perf_counter() - start:9.2f}")
