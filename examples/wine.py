"""Which five measurements of a wine carry the most variance, with and without a budget?"""

import pyomo.environ as pyo
from sklearn.datasets import load_wine

from pyomo_spca import SparsePCABlock

wine = load_wine(as_frame=True).data
# Made-up prices: the assays for phenols cost four times as much as the others.
phenols = {"total_phenols", "flavanoids", "nonflavanoid_phenols", "proanthocyanins"}
cost = {name: 4 if name in phenols else 1 for name in wine.columns}

m = pyo.ConcreteModel()
m.pc = SparsePCABlock(data=wine, standardize=True, k=5)
m.goal = pyo.Objective(expr=m.pc.variance, sense=pyo.maximize)


def solve_and_report(title):
    results = pyo.SolverFactory("spca.oa").solve(m)
    pyo.assert_optimal_termination(results)
    bound = results.problem.upper_bound
    print(f"{title}: variance {m.pc.variance.value:.4f}, and no choice exceeds {bound:.4f}")
    for name in m.pc.features:
        if m.pc.selected[name].value == 1:
            print(f"  {name:<30}{m.pc.loading[name].value:7.3f}   cost {cost[name]}")


solve_and_report("Any five")

m.budget = pyo.Constraint(expr=sum(cost[i] * m.pc.selected[i] for i in m.pc.features) <= 8)
solve_and_report("Within a budget of 8")
