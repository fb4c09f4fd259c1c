"""Blocks inside large models. `CASES` builds each row of reference/hosts.csv."""

import numpy as np
import pyomo.environ as pyo
from matrices import cost, load_sigma, spectra

from pyomo_spca import SparsePCABlock


def spending(block):
    return pyo.quicksum(cost(i) * block.selected[i] for i in block.features)


def blocks(sigmas, k):
    m = pyo.ConcreteModel()
    m.pc = SparsePCABlock(range(len(sigmas)), sigma=dict(enumerate(sigmas)), k=k)
    m.rows = pyo.ConstraintList()
    return m, list(m.pc.values())


def maximise(m, expression):
    m.goal = pyo.Objective(expr=expression, sense=pyo.maximize)
    return m


# Hosts that are hard in themselves. A weight of None leaves the block out.


def plants(sigma, k, sites, customers, weight, linked=True, seed=1):
    """Capacitated facility location. Feature i can be measured only at site i mod `sites`."""
    rng = np.random.default_rng(seed)
    at, homes = rng.random((sites, 2)), rng.random((customers, 2))
    demand, capacity = rng.integers(5, 35, customers), rng.uniform(10, 160, sites)
    capacity *= 4 * demand.sum() / capacity.sum()
    rent = rng.uniform(0, 90, sites) + rng.uniform(100, 110, sites) * np.sqrt(capacity)
    haul = 10 * np.linalg.norm(at[:, None] - homes, axis=2) * demand
    m = pyo.ConcreteModel()
    m.open = pyo.Var(range(sites), domain=pyo.Binary)
    m.share = pyo.Var(range(sites), range(customers), bounds=(0, 1))
    m.rows = pyo.ConstraintList()
    for c in range(customers):
        m.rows.add(sum(m.share[s, c] for s in m.open) == 1)
    for s in m.open:
        load = sum(int(demand[c]) * m.share[s, c] for c in range(customers))
        m.rows.add(load <= capacity[s] * m.open[s])
    for s, c in m.share:
        m.rows.add(m.share[s, c] <= m.open[s])
    total = sum(rent[s] * m.open[s] for s in m.open) + sum(haul[i] * m.share[i] for i in m.share)
    return _with_block(m, total, sigma, k, weight, list(m.open.values()) if linked else [])


def network(sigma, k, nodes, trips, weight, seed=0):
    """Fixed-charge network design. Feature i can be measured only on link i mod their number."""
    rng = np.random.default_rng(seed)
    at = rng.random((nodes, 2))
    length = np.linalg.norm(at[:, None] - at, axis=2)
    near = np.argsort(length, axis=1)[:, 1:6].tolist()
    links = sorted({(min(a, b), max(a, b)) for a in range(nodes) for b in near[a]})
    arcs = links + [(b, a) for a, b in links]
    m = pyo.ConcreteModel()
    m.built = pyo.Var(links, domain=pyo.Binary)
    m.flow = pyo.Var(range(trips), arcs, bounds=(0, 1))
    m.rows = pyo.ConstraintList()
    for t in range(trips):
        start, end = rng.choice(nodes, 2, replace=False)
        for n in range(nodes):
            net = sum(m.flow[t, a, b] - m.flow[t, b, a] for a, b in arcs if a == n)
            m.rows.add(net == int(n == start) - int(n == end))
        for a, b in links:
            m.rows.add(m.flow[t, a, b] + m.flow[t, b, a] <= m.built[a, b])
    total = sum(10 * length[link] * m.built[link] for link in links)
    total += sum(length[a, b] * m.flow[t, a, b] for t, a, b in m.flow)
    return _with_block(m, total, sigma, k, weight, list(m.built.values()))


def inventory(sigma, k, products, weeks, weight, seed=0):
    """A production plan, all continuous. Measuring feature i takes hours in week i mod `weeks`."""
    rng = np.random.default_rng(seed)
    demand = rng.uniform(0, 10, (products, weeks)).tolist()
    price, storage = rng.uniform(1, 2, (products, weeks)).tolist(), rng.uniform(0.1, 0.3, products)
    hours = rng.uniform(0.5, 2, len(sigma)) * products
    m = pyo.ConcreteModel()
    m.pc = SparsePCABlock(sigma=sigma, k=k)
    m.make = pyo.Var(range(products), range(weeks), domain=pyo.NonNegativeReals)
    m.stock = pyo.Var(range(products), range(weeks), domain=pyo.NonNegativeReals)
    m.rows = pyo.ConstraintList()
    for p, t in m.make:
        carried = m.stock[p, t - 1] if t else 5
        m.rows.add(carried + m.make[p, t] - m.stock[p, t] == demand[p][t])
    for t in range(weeks):
        measuring = sum(hours[i] * m.pc.selected[i] for i in range(t, len(sigma), weeks))
        m.rows.add(sum(m.make[p, t] for p in range(products)) + measuring <= 6 * products)
    total = sum(price[p][t] * m.make[p, t] + storage[p] * m.stock[p, t] for p, t in m.make)
    m.goal = pyo.Objective(expr=total - weight * m.pc.variance)
    return m


def _with_block(m, total, sigma, k, weight, needs):
    if weight is not None:
        m.pc = SparsePCABlock(sigma=sigma, k=k)
        for i in m.pc.features if needs else ():
            m.rows.add(m.pc.selected[i] <= needs[i % len(needs)])
        total -= weight * m.pc.variance
    m.goal = pyo.Objective(expr=total)
    return m


# Many blocks.


def separate(sigmas, k):
    """Each block has a budget of its own, so nothing links them."""
    m, pcs = blocks(sigmas, k)
    for pc in pcs:
        m.rows.add(spending(pc) <= 3 * k)
    return maximise(m, sum(pc.variance for pc in pcs))


def one_budget(sigmas, k):
    """All blocks draw on one budget."""
    m, pcs = blocks(sigmas, k)
    m.rows.add(sum(map(spending, pcs)) <= 3 * k * len(pcs))
    return maximise(m, sum(pc.variance for pc in pcs))


def periods(sigmas, k, fee=0.1):
    """One block for each period, and a fee for each feature that is switched on."""
    m, pcs = blocks(sigmas, k)
    m.switch = pyo.Var(range(1, len(pcs)), pcs[0].features, bounds=(0, 1))
    for t, i in m.switch:
        m.rows.add(m.switch[t, i] >= pcs[t].selected[i] - pcs[t - 1].selected[i])
    return maximise(m, sum(pc.variance for pc in pcs) - fee * sum(m.switch.values()))


def scenarios(sigmas, k, bought=None):
    """The mean variance of one support, or of each scenario's k among `bought` features."""
    m, pcs = blocks(sigmas, k)
    m.buy = pyo.Var(pcs[0].features, domain=pyo.Binary)
    for pc in pcs:
        for i, buy in m.buy.items():
            m.rows.add(pc.selected[i] <= buy if bought else pc.selected[i] == buy)
    if bought:
        m.rows.add(sum(m.buy.values()) <= bought)
    return maximise(m, sum(pc.variance for pc in pcs) / len(pcs))


def disjoint(sigma, k, count):
    """Blocks on one matrix that share no feature."""
    m, pcs = blocks([sigma] * count, k)
    for i in pcs[0].features:
        m.rows.add(sum(pc.selected[i] for pc in pcs) <= 1)
    return maximise(m, sum(pc.variance for pc in pcs))


# Nonlinear hosts.


def rising_cost(sigma, k):
    """A convex quadratic cost."""
    m, (pc,) = blocks([sigma], k)
    return maximise(m, pc.variance - 0.001 * spending(pc) ** 2)


def deviation(sigma, k):
    """The standard deviation, less a cost."""
    m, (pc,) = blocks([sigma], k)
    return maximise(m, pyo.sqrt(pc.variance) - 0.012 * spending(pc))


def fair_shares(sigmas, k):
    """The sum of the logarithms of the variances, under one budget."""
    m = one_budget(sigmas, k)
    m.goal.expr = sum(pyo.log(pc.variance) for pc in m.pc.values())
    return m


def crosstalk(sigma, k):
    """A price on each selected pair of features that are one or two places apart."""
    m, (pc,) = blocks([sigma], k)
    z = pc.selected
    pairs = sum(z[i] * z[i + d] for d in (1, 2) for i in range(len(sigma) - d))
    return maximise(m, pc.variance - 0.15 * pairs)


def _on(name, model, *arguments, **options):
    return lambda **changes: model(load_sigma(name), *arguments, **(options | changes))


def _on_spectra(count, p, model, *arguments):
    return lambda: model(spectra(count, p), *arguments)


CASES = {
    "plants-unlinked": _on("communities", plants, 10, 30, 100, weight=500, linked=False),
    "plants-small": _on("communities", plants, 10, 20, 40, weight=200),
    "plants-light": _on("communities", plants, 10, 30, 100, weight=50),
    "plants-heavy": _on("communities", plants, 10, 30, 100, weight=500),
    "plants-wide": _on("arrhythmia", plants, 10, 30, 100, weight=200),
    "plants-large": _on("communities", plants, 10, 50, 400, weight=500),
    "network": _on("communities", network, 5, 25, 25, weight=3),
    "network-k10": _on("arrhythmia", network, 10, 25, 25, weight=2),
    "separate-10": _on_spectra(10, 100, separate, 5),
    "separate-50": _on_spectra(50, 100, separate, 5),
    "one-budget-4": _on_spectra(4, 100, one_budget, 5),
    "one-budget-20": _on_spectra(20, 100, one_budget, 10),
    "periods-tiny": _on_spectra(6, 12, periods, 3),
    "periods-6": _on_spectra(6, 100, periods, 5),
    "periods-12": _on_spectra(12, 100, periods, 10),
    "scenarios-10-k5": _on_spectra(10, 100, scenarios, 5),
    "scenarios-10": _on_spectra(10, 100, scenarios, 10),
    "scenarios-30": _on_spectra(30, 60, scenarios, 5),
    "recourse-10": _on_spectra(10, 100, scenarios, 5, 15),
    "disjoint-communities-4": _on("communities", disjoint, 10, 4),
    "disjoint-arrhythmia-5": _on("arrhythmia", disjoint, 10, 5),
    "disjoint-arrhythmia-k20": _on("arrhythmia", disjoint, 20, 2),
    "disjoint-eisen2-k20": _on("eisen2", disjoint, 20, 2),
    "disjoint-snp500-4": _on("snp500", disjoint, 10, 4),
    "rising-cost": _on("arrhythmia", rising_cost, 10),
    "deviation": _on("arrhythmia", deviation, 10),
    "fair-shares": _on_spectra(4, 100, fair_shares, 5),
    "crosstalk": _on("communities", crosstalk, 10),
}
