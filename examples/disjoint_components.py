"""Two components with no feature in common: chosen together, or one after the other?"""

import pyomo.environ as pyo
from sklearn.datasets import load_breast_cancer

from pyomo_spca import SparsePCABlock, sparse_components

cells = load_breast_cancer(as_frame=True).data

m = pyo.ConcreteModel()
m.k = pyo.Param(initialize=1, mutable=True)
m.pc = SparsePCABlock([1, 2], data=cells, standardize=True, k=m.k)
m.apart = pyo.Constraint(
    m.pc[1].features, rule=lambda m, i: m.pc[1].selected[i] + m.pc[2].selected[i] <= 1
)
m.goal = pyo.Objective(expr=m.pc[1].variance + m.pc[2].variance, sense=pyo.maximize)

print("Summed variance\n k   together   one after the other")
for k in (3, 4, 5, 8):
    m.k = k
    pyo.assert_optimal_termination(pyo.SolverFactory("spca.oa").solve(m))
    in_turn = sparse_components(data=cells, standardize=True, k=[k, k], mode="disjoint")
    print(f"{k:2}{pyo.value(m.goal):11.3f}{in_turn.variances.sum():22.3f}")
