"""Where should eight sensors go, if each site that hosts any must be paid for?

The readings are simulated: a smooth field, whose strength varies, plus noise.
"""

import matplotlib.pyplot as plt
import numpy as np
import pyomo.environ as pyo

from pyomo_spca import SparsePCABlock

rng = np.random.default_rng(3)
sites = rng.uniform(0, 10, (15, 2))
site_of = np.repeat(np.arange(len(sites)), 4)
places = sites[site_of] + rng.normal(scale=0.35, size=(len(site_of), 2))
rent = rng.integers(2, 10, len(sites))
distances = np.linalg.norm(places[:, None] - places, axis=2)
strength = 1 + places[:, 0] / 20
covariance = np.outer(strength, strength) * np.exp(-((distances / 3) ** 2))
readings = rng.multivariate_normal(np.zeros(len(places)), covariance, 500, method="eigh")
readings += 0.5 * rng.normal(size=readings.shape)

m = pyo.ConcreteModel()
m.pc = SparsePCABlock(data=readings, k=8)
m.open = pyo.Var(range(len(sites)), within=pyo.Binary)
m.hosted = pyo.Constraint(m.pc.features, rule=lambda m, i: m.pc.selected[i] <= m.open[site_of[i]])
m.spent = pyo.Expression(expr=sum(rent[s] * m.open[s] for s in m.open))
m.limit = pyo.Param(initialize=0, mutable=True)
m.budget = pyo.Constraint(expr=m.spent <= m.limit)
m.goal = pyo.Objective(expr=m.pc.variance, sense=pyo.maximize)

limits = (2, 5, 8)
figure, axes = plt.subplots(1, len(limits), figsize=(10, 3.8), layout="constrained")
print("budget  rent  variance  sites")
for limit, ax in zip(limits, axes, strict=True):
    m.limit = limit
    pyo.assert_optimal_termination(pyo.SolverFactory("spca.oa").solve(m))
    chosen = np.array([z.value == 1 for z in m.pc.selected.values()])
    used = np.unique(site_of[chosen])
    print(f"{limit:6}{rent[used].sum():6}{m.pc.variance.value:10.3f}  {used}")
    ax.scatter(*places.T, c=np.where(chosen, "C3", "lightgrey"), s=18)
    for place, price in zip(sites, rent, strict=True):
        ax.annotate(price, place, xytext=(6, 6), textcoords="offset points", fontsize=8)
    ax.set(title=f"budget {limit}: variance {m.pc.variance.value:.1f}", xticks=[], yticks=[])
figure.supxlabel("Red points get a sensor. Numbers are the sites' rents.", fontsize=10)
figure.savefig("sensor_placement.png")
print("The map is in sensor_placement.png.")
