"""Which of 40 assays should a laboratory license, before it knows which outbreak will come?

Licences are bought first. In each scenario, five of the licensed assays are then run. The measure
is the expected logarithm of their variance, so a poor scenario weighs more. The data are simulated.
"""

import numpy as np
import pyomo.environ as pyo

from pyomo_spca import SparsePCABlock

rng = np.random.default_rng(1)
assays, chance = range(40), dict(enumerate([0.3, 0.25, 0.2, 0.1, 0.1, 0.05]))
price = rng.integers(2, 8, len(assays)).tolist()
samples = {
    scenario: rng.normal(size=(300, 1)) * rng.exponential(0.6, 40) + rng.normal(size=(300, 40))
    for scenario in chance
}

m = pyo.ConcreteModel()
m.licensed = pyo.Var(assays, domain=pyo.Binary)
m.pc = SparsePCABlock(list(chance), data=samples, k=5)
m.needs = pyo.Constraint(
    list(chance), assays, rule=lambda m, s, i: m.pc[s].selected[i] <= m.licensed[i]
)
m.limit = pyo.Param(initialize=0, mutable=True)
m.budget = pyo.Constraint(expr=sum(price[i] * m.licensed[i] for i in assays) <= m.limit)
m.goal = pyo.Objective(
    expr=sum(chance[s] * pyo.log(m.pc[s].variance) for s in chance), sense=pyo.maximize
)

print("budget  licences  variance in each scenario")
for limit in (40, 60, 80):
    m.limit = limit
    pyo.assert_optimal_termination(pyo.SolverFactory("spca.oa").solve(m))
    count = round(sum(licence.value for licence in m.licensed.values()))
    print(f"{limit:6}{count:10}  {np.round([m.pc[s].variance.value for s in chance], 1)}")
