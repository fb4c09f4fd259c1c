"""Rebalance a long and short basket of six assets, so that it captures the most co-movement.

It is neutral, each position is capped, and trades pay a fee.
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

today = {
    f"{name} {n}": sign / 6**0.5
    for name, sign in [("health", 1), ("retail", -1)]
    for n in range(1, 4)
}

m = pyo.ConcreteModel()
m.pc = SparsePCABlock(data=returns, standardize=True, k=6)
assets, x = m.pc.features, m.pc.loading
x.setlb(-0.45)
x.setub(0.45)
m.neutral = pyo.Constraint(expr=sum(x.values()) == 0)
m.trade = pyo.Var(assets, domain=pyo.NonNegativeReals)
m.bought = pyo.Constraint(assets, rule=lambda m, a: m.trade[a] >= x[a] - today.get(a, 0))
m.sold = pyo.Constraint(assets, rule=lambda m, a: m.trade[a] >= today.get(a, 0) - x[a])
m.fee = pyo.Param(initialize=0.0, mutable=True)
m.goal = pyo.Objective(expr=m.pc.variance - m.fee * sum(m.trade.values()), sense=pyo.maximize)

baskets = {}
for fee in (0.05, 0.2, 0.5):
    m.fee = fee
    pyo.assert_optimal_termination(pyo.SolverFactory("spca.oa").solve(m))
    held = {a: x[a].value for a in assets if m.pc.selected[a].value}
    turnover = pyo.value(sum(m.trade.values()))
    baskets[f"fee {fee}"] = {"variance": m.pc.variance.value, "turnover": turnover, **held}
print(pd.DataFrame(baskets).fillna(0).round(3))
