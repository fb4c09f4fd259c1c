"""Does the best support find more of a planted signal than a rounded relaxation does?

This is the experiment of Bertsimas, Cory-Wright and Pauphilet (JMLR, 2022), with our choice of
noise and signal strength. Pass --fine for more values of k, and more time for each.
"""

import sys

import matplotlib.pyplot as plt
import numpy as np
import pyomo.environ as pyo

from pyomo_spca import SparsePCABlock

P, ROWS, STRENGTH = 150, 150, 2
is_fine = "--fine" in sys.argv
sizes, seconds = (range(10, P, 10), 5) if is_fine else (range(25, P, 25), 0.5)

signal = np.concatenate([np.ones(50), 1 / np.arange(1, 51), np.zeros(50)])
noise = np.random.default_rng(0).uniform(size=(ROWS, P))
sigma = noise.T @ noise / ROWS + STRENGTH * np.outer(signal, signal) / (signal @ signal)

METHODS = {
    "exact": ("spca.oa", {"time_limit": seconds}),
    "relax and round": ("spca.relax_round", {"strength": "standard"}),
}
ax = plt.subplots(figsize=(4.8, 4.4), layout="constrained")[1]
for (method, (solver, options)), style in zip(METHODS.items(), ("o-", "x--"), strict=True):
    print(f"{method}\n    k   true positives  false positives       gap")
    rates = [(0, 0)]
    for k in sizes:
        m = pyo.ConcreteModel()
        m.pc = SparsePCABlock(sigma=sigma, k=k)
        m.goal = pyo.Objective(expr=m.pc.variance, sense=pyo.maximize)
        gap = pyo.SolverFactory(solver).solve(m, **options).extra_info.gap
        selected = np.array([z.value for z in m.pc.selected.values()])
        rates.append((selected[signal == 0].mean(), selected[signal > 0].mean()))
        print(f"{k:5}{rates[-1][1]:17.0%}{rates[-1][0]:17.0%}{gap:10.3%}")
    false, true = np.array([*rates, (1, 1)]).T
    area = np.trapezoid(true, false)
    print(f"  area under the curve: {area:.3f}")
    ax.plot(false, true, style, label=f"{method} (AUC {area:.3f})", clip_on=False)
ax.set(xlabel="false positive rate", ylabel="true positive rate", xlim=(0, 1), ylim=(0, 1))
ax.legend(frameon=False, loc="lower right")
ax.figure.savefig("recovery.png")
print("The plot is in recovery.png.")
