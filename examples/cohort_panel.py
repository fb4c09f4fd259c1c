"""Which four measurements vary together in every cohort, and not only in the pooled data?

The cohorts are the three cultivars of the wine data. Each gets its own loadings on one panel.
"""

import pandas as pd
import pyomo.environ as pyo
from sklearn.datasets import load_wine

from pyomo_spca import SparsePCABlock, sparse_pca

wine, cultivar = load_wine(return_X_y=True, as_frame=True)
cohorts = dict(list(wine.groupby(cultivar.map("cultivar {}".format))))

m = pyo.ConcreteModel()
m.pc = SparsePCABlock(list(cohorts), data=cohorts, standardize=True, k=4)
m.panel = pyo.Var(list(wine.columns), within=pyo.Binary)
m.shared = pyo.Constraint(
    list(cohorts), list(wine.columns), rule=lambda m, c, i: m.pc[c].selected[i] == m.panel[i]
)
m.worst = pyo.Var()
m.below = pyo.Constraint(list(cohorts), rule=lambda m, c: m.worst <= m.pc[c].variance)
m.goal = pyo.Objective(expr=m.worst, sense=pyo.maximize)
pyo.assert_optimal_termination(pyo.SolverFactory("spca.oa").solve(m))

panels = {
    "best in the worst cohort": [i for i in m.panel if m.panel[i].value == 1],
    "best in the pooled data": sparse_pca(data=wine, standardize=True, k=4).support,
}
table = {}
for title, panel in panels.items():
    print(f"{title}: {', '.join(panel)}")
    table[title] = {
        name: sparse_pca(data=rows[panel], standardize=True, k=4).variance
        for name, rows in cohorts.items()
    }
print(f"\nVariance in each cohort\n{pd.DataFrame(table).round(3)}")
