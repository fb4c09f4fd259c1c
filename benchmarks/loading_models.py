"""Rows and objective terms on `loading`. `build` makes a row of reference/loadings.csv."""

from itertools import combinations

import numpy as np
import pyomo.environ as pyo
from matrices import cost, load_sigma

from pyomo_spca import SparsePCABlock


def neutral(m, sigma, k):
    """The loadings sum to zero: a basket that is as long as it is short."""
    m.rows.add(sum(m.pc.loading.values()) == 0)


def hedged(m, sigma, k):
    """Neutral, and with no exposure to a factor."""
    neutral(m, sigma, k)
    m.rows.add(sum(cost(i) * x for i, x in m.pc.loading.items()) == 0)


def sectors(m, sigma, k):
    """Neutral within each of five runs of features."""
    for sector in range(5):
        m.rows.add(sum(x for i, x in m.pc.loading.items() if 5 * i // len(sigma) == sector) == 0)


def signs(m, sigma, k):
    """A third of the features may only be long, and a third only short."""
    for i, x in m.pc.loading.items():
        x.bounds = [(0, 1), (-1, 0), (-1, 1)][i % 3]


def caps(m, sigma, k):
    """Each feature has a limit of its own, from 0.68 to 1.4 equal shares."""
    for i, x in m.pc.loading.items():
        limit = (0.6 + 0.08 * cost(i)) / k**0.5
        x.bounds = (-limit, limit)


def floors(m, sigma, k):
    """Long only, and a selected feature has at least 0.57 to 1.2 equal shares."""
    for i, x in m.pc.loading.items():
        m.rows.add(x >= (0.5 + 0.07 * cost(i)) / k**0.5 * m.pc.selected[i])


def tracking(m, sigma, k):
    """A reward for agreeing with the basket that is held today."""
    held = held_today(sigma, k)
    m.goal.expr += _unit(sigma, k) * sum(held[i] * m.pc.loading[i] for i in np.flatnonzero(held))


def turnover(m, sigma, k):
    """A fee on every change from the basket that is held today."""
    held = held_today(sigma, k)
    m.trade = pyo.Var(m.pc.features, domain=pyo.NonNegativeReals)
    for i, x in m.pc.loading.items():
        m.rows.add(m.trade[i] >= x - held[i])
        m.rows.add(m.trade[i] >= held[i] - x)
    m.goal.expr -= 0.2 * _unit(sigma, k) * sum(m.trade.values())


def mandate(m, sigma, k):
    """Neutral, with caps at 1.2 equal shares and a budget on the selection."""
    neutral(m, sigma, k)
    for x in m.pc.loading.values():
        x.bounds = (-1.2 / k**0.5, 1.2 / k**0.5)
    m.rows.add(sum(cost(i) * z for i, z in m.pc.selected.items()) <= 4 * k)


def held_today(sigma, k):
    """Return the leading eigenvector on feature 20 and the k - 1 features most like it."""
    support = np.argsort(-np.abs(sigma[20]), kind="stable")[:k]
    vector, held = np.linalg.eigh(sigma[np.ix_(support, support)])[1][:, -1], np.zeros(len(sigma))
    held[support] = vector * np.sign(vector[np.abs(vector).argmax()])
    return held


def _unit(sigma, k):
    return 0.4 * k * float(np.median(sigma.diagonal()))


MODELS = {
    model.__name__: model
    for model in (neutral, hedged, sectors, signs, caps, floors, tracking, turnover, mandate)
}


def build(model, instance, k):
    sigma = load_sigma(instance) if isinstance(instance, str) else instance
    m = pyo.ConcreteModel()
    m.pc = SparsePCABlock(sigma=sigma, k=k)
    m.rows = pyo.ConstraintList()
    m.goal = pyo.Objective(expr=m.pc.variance, sense=pyo.maximize)
    MODELS[model](m, sigma, k)
    return m


def neutral_baskets(instance, k, count, link):
    """Several neutral baskets, which are "orthogonal" or "disjoint"."""
    sigma = load_sigma(instance)
    m, features = pyo.ConcreteModel(), range(len(sigma))
    m.pc = SparsePCABlock(range(count), sigma=sigma, k=k)
    m.rows, blocks = pyo.ConstraintList(), list(m.pc.values())
    for block in blocks:
        m.rows.add(sum(block.loading.values()) == 0)
    if link == "orthogonal":
        for a, b in combinations(blocks, 2):
            m.rows.add(sum(a.loading[i] * b.loading[i] for i in features) == 0)
    else:
        for i in features:
            m.rows.add(sum(block.selected[i] for block in blocks) <= 1)
    m.goal = pyo.Objective(expr=sum(block.variance for block in blocks), sense=pyo.maximize)
    return m
