"""Which six of 60 gauges should be read each quarter, if moving a crew costs money?

The readings are simulated: the strongest pattern drifts along a river from quarter to quarter.
"""

import numpy as np
import pyomo.environ as pyo

from pyomo_spca import SparsePCABlock

rng = np.random.default_rng(0)
quarters, gauges = range(8), range(60)
readings = {}
for quarter in quarters:
    pattern = np.exp(-(((np.array(gauges) - 12 - 2.5 * quarter) / 9) ** 2))
    readings[quarter] = rng.normal(size=(200, 1)) * pattern + 0.5 * rng.normal(size=(200, 60))

m = pyo.ConcreteModel()
m.pc = SparsePCABlock(quarters, data=readings, k=6)
m.started = pyo.Var(quarters[1:], gauges, domain=pyo.NonNegativeReals)
m.start = pyo.Constraint(
    quarters[1:],
    gauges,
    rule=lambda m, t, i: m.started[t, i] >= m.pc[t].selected[i] - m.pc[t - 1].selected[i],
)
m.fee = pyo.Param(initialize=0, mutable=True)
m.seen = pyo.Expression(expr=sum(m.pc[t].variance for t in quarters))
m.goal = pyo.Objective(expr=m.seen - m.fee * sum(m.started.values()), sense=pyo.maximize)

print("  fee  moves  variance  first gauge read in each quarter")
for fee in (0.01, 0.1, 0.3):
    m.fee = fee
    pyo.assert_optimal_termination(pyo.SolverFactory("spca.oa").solve(m))
    moves = round(sum(start.value for start in m.started.values()))
    first = [min(i for i in gauges if m.pc[t].selected[i].value) for t in quarters]
    print(f"{fee:5}{moves:7}{m.seen():10.2f}  {first}")
