"""Nine reference models around one or two blocks, and four hard hosts.

Feature i costs c_i = 1 + (7i mod 10).
"""

import numpy as np
import pyomo.environ as pyo
from host_models import spending
from matrices import cost, load_input, load_sigma

from pyomo_spca import SparsePCABlock, sparse_pca

#: The variance that the model "target" must reach in the reference suite, by instance and k.
TARGETS = {
    ("wine", 5): 3,
    ("communities", 5): 4,
    ("communities", 10): 7,
    ("arrhythmia", 5): 3.5,
    ("arrhythmia", 10): 6,
}


def one_block(sigma, k):
    m = pyo.ConcreteModel()
    m.pc = SparsePCABlock(sigma=sigma, k=k)
    return m


def maximise(m, expression):
    m.goal = pyo.Objective(expr=expression, sense=pyo.maximize)
    return m


def quota(sigma, k):
    """At most one feature from each of k runs of features."""
    m, group = one_block(sigma, k), np.arange(len(sigma)) * k // len(sigma)
    m.quota = pyo.Constraint(
        range(k), rule=lambda m, g: sum(m.pc.selected[i] for i in np.flatnonzero(group == g)) <= 1
    )
    return maximise(m, m.pc.variance)


def budget(sigma, k):
    """The features may cost 3k."""
    m = one_block(sigma, k)
    m.budget = pyo.Constraint(expr=spending(m.pc) <= 3 * k)
    return maximise(m, m.pc.variance)


def price(sigma, k):
    """Variance less 0.06 of the cost."""
    m = one_block(sigma, k)
    return maximise(m, m.pc.variance - 0.06 * spending(m.pc))


def target(sigma, k, variance):
    """The least cost that reaches a variance."""
    m = one_block(sigma, k)
    m.target = pyo.Constraint(expr=m.pc.variance >= variance)
    m.goal = pyo.Objective(expr=spending(m.pc))
    return m


def sites(sigma, k):
    """Feature i needs site i mod 12, and each open site costs 0.25."""
    m = one_block(sigma, k)
    m.open = pyo.Var(range(12), within=pyo.Binary)
    m.needs = pyo.Constraint(m.pc.features, rule=lambda m, i: m.pc.selected[i] <= m.open[i % 12])
    return maximise(m, m.pc.variance - 0.25 * sum(m.open.values()))


def conflict(sigma, k):
    """No two features whose entry exceeds 0.9 in magnitude."""
    m, pairs = one_block(sigma, k), np.argwhere(np.triu(np.abs(sigma) > 0.9, 1)).tolist()
    m.apart = pyo.ConstraintList()
    for i, j in pairs:
        m.apart.add(m.pc.selected[i] + m.pc.selected[j] <= 1)
    return maximise(m, m.pc.variance)


def hubs(sigma, k):
    """A selected feature sends c_i units, at a price, to four hubs that take k each."""
    m, hub = one_block(sigma, k), range(4)
    m.flow = pyo.Var(m.pc.features, hub, within=pyo.NonNegativeReals)
    m.sends = pyo.Constraint(
        m.pc.features,
        rule=lambda m, i: sum(m.flow[i, h] for h in hub) == cost(i) * m.pc.selected[i],
    )
    m.takes = pyo.Constraint(hub, rule=lambda m, h: sum(m.flow[i, h] for i in m.pc.features) <= k)
    shipping = pyo.quicksum(0.01 * (1 + (i + h) % 4) * m.flow[i, h] for i, h in m.flow)
    return maximise(m, m.pc.variance - shipping)


def disjoint(sigma, k):
    """The summed variance of two components that share no feature."""
    m = pyo.ConcreteModel()
    m.pc = SparsePCABlock([0, 1], sigma=sigma, k=k)
    m.apart = pyo.Constraint(
        m.pc[0].features, rule=lambda m, i: m.pc[0].selected[i] + m.pc[1].selected[i] <= 1
    )
    return maximise(m, m.pc[0].variance + m.pc[1].variance)


def robust(data, k):
    """The lesser variance of one support, on the even and on the odd observations."""
    m = pyo.ConcreteModel()
    m.pc = SparsePCABlock([0, 1], data={0: data[::2], 1: data[1::2]}, k=k, standardize=True)
    m.shared = pyo.Constraint(
        m.pc[0].features, rule=lambda m, i: m.pc[0].selected[i] == m.pc[1].selected[i]
    )
    m.worst = pyo.Var()
    m.below = pyo.Constraint([0, 1], rule=lambda m, c: m.worst <= m.pc[c].variance)
    return maximise(m, m.worst)


MODELS = {
    model.__name__: model
    for model in (quota, budget, price, target, sites, conflict, hubs, disjoint, robust)
}


def build(model, instance, k):
    """Return one of the nine models. A target not listed is 80% of the greatest variance."""
    if model == "robust":
        return robust(load_input(instance)["data"][:, :150], k)
    sigma = load_sigma(instance)
    if model == "target":
        variance = TARGETS.get((instance, k)) or 0.8 * sparse_pca(sigma=sigma, k=k).variance
        return target(sigma, k, variance)
    return MODELS[model](sigma, k)


def knapsacks(sigma, k):
    """Profits under three tight budgets, where the variance only breaks ties."""
    m, rng = one_block(sigma, k), np.random.default_rng(0)
    weights = rng.integers(10, 100, (3, len(sigma)))
    profits = weights.mean(axis=0) + rng.integers(0, 30, len(sigma))
    m.limit = pyo.Constraint(range(3), rule=lambda m, r: _dot(weights[r], m.pc) <= 40 * k)
    return maximise(m, _dot(profits, m.pc) + 0.01 * m.pc.variance)


def covering(sigma, k):
    """The cheapest 3k features or fewer that meet 6k random sets and an easy variance."""
    m, rng = one_block(sigma, 3 * k), np.random.default_rng(0)
    sets = rng.random((6 * k, len(sigma))) < 0.06
    sets[:, 0] |= ~sets.any(axis=1)
    m.meets = pyo.Constraint(range(len(sets)), rule=lambda m, r: _dot(sets[r], m.pc) >= 1)
    m.floor = pyo.Constraint(expr=m.pc.variance >= 2)
    m.goal = pyo.Objective(expr=spending(m.pc))
    return m


def facilities(sigma, k):
    """Each selected feature is assigned to one of four facilities, at a price."""
    m, facility = one_block(sigma, k), range(4)
    m.assign = pyo.Var(m.pc.features, facility, within=pyo.Binary)
    m.once = pyo.Constraint(
        m.pc.features, rule=lambda m, i: sum(m.assign[i, f] for f in facility) == m.pc.selected[i]
    )
    m.takes = pyo.Constraint(
        facility, rule=lambda m, f: sum(m.assign[i, f] for i in m.pc.features) <= k // 3
    )
    fees = pyo.quicksum(0.01 * cost(i) * (1 + (i + f) % 4) * m.assign[i, f] for i, f in m.assign)
    return maximise(m, m.pc.variance - fees)


def least_variance(sigma, k):
    """The least variance."""
    m = one_block(sigma, k)
    return maximise(m, -m.pc.variance)


def _dot(weights, block):
    return pyo.quicksum(float(w) * block.selected[i] for i, w in enumerate(weights) if w)


#: Models whose difficulty lies in the host, or on the lower side of the variance.
OTHER_MODELS = {m.__name__: m for m in (knapsacks, covering, facilities, least_variance)}
