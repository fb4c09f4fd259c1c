"""Which ten assets, held long, move most together, with at most so many from one sector?

The returns are simulated from a market factor and one factor for each sector.
"""

import numpy as np
import pandas as pd
import pyomo.environ as pyo

from pyomo_spca import SparsePCABlock

rng = np.random.default_rng(0)
sectors = ["energy", "banks", "health", "software", "retail", "utilities"]
sector_of = {f"{sector} {number}": sector for sector in sectors for number in range(1, 21)}
market = rng.normal(size=750)
factor = {sector: (1.2 - 0.15 * i) * rng.normal(size=750) for i, sector in enumerate(sectors)}
returns = pd.DataFrame(
    {
        asset: rng.uniform(0.4, 1.2) * market + factor[sector] + rng.normal(size=750)
        for asset, sector in sector_of.items()
    }
)

m = pyo.ConcreteModel()
m.pc = SparsePCABlock(data=returns, standardize=True, k=10, nonnegative=True)
m.held = pyo.Expression(
    sectors, rule=lambda m, s: sum(m.pc.selected[a] for a in m.pc.features if sector_of[a] == s)
)
m.most = pyo.Param(initialize=10, mutable=True)
m.spread = pyo.Constraint(sectors, rule=lambda m, s: m.held[s] <= m.most)
m.goal = pyo.Objective(expr=m.pc.variance, sense=pyo.maximize)

table = []
for most in (10, 5, 3, 2):
    m.most = most
    pyo.assert_optimal_termination(pyo.SolverFactory("spca.oa").solve(m))
    counts = {sector: round(pyo.value(m.held[sector])) for sector in sectors}
    table.append({"limit": most, "variance": round(m.pc.variance.value, 3), **counts})
print(pd.DataFrame(table).to_string(index=False))
