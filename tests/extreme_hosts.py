"""Seeded models with the numbers that modellers type, whose optima have a closed form.

    host = ExtremeHost(seed)
    host.check(pyo.SolverFactory("spca.oa").solve(host.model))

Each family adds rows to one block, and says by a formula what they cost on any support. None of
this shares code with the package, or uses a solver.
"""

import math

import numpy as np
import pyomo.environ as pyo
from pyomo.repn import generate_standard_repn

from pyomo_spca import SparsePCABlock
from tests.random_hosts import supports


class ExtremeHost:
    """Maximises `weight` times the variance, less the families' costs, in some currency."""

    def __init__(self, seed, features=6):
        self.rng = rng = np.random.default_rng(seed)
        self.p, self.k = features, int(rng.integers(2, 4))
        data = rng.normal(size=(3 * features, features)) + rng.normal(size=(3 * features, 1))
        #: The size of an ordinary feature's variance.
        self.unit = float(rng.choice([1, 1, 1e-4, 1e-8, 1e6]))
        self.sigma = np.corrcoef(data, rowvar=False) * self.unit
        self.model = m = pyo.ConcreteModel()
        m.rows, m.x = pyo.ConstraintList(), pyo.VarList()
        #: Each takes a support and its variance, and returns a cost, or inf if that is infeasible.
        self.costs, self.spent = [], 0
        #: Variances at which some cost jumps or bends.
        self.breaks = []
        chosen = rng.choice(FAMILIES, rng.integers(1, 4), replace=False).tolist()
        self.families = [family.__name__ for family in chosen]
        if spread_variances in chosen:
            units = np.append(10.0 ** rng.choice([3, 4.5, 6]), np.ones(features - 1))
            self.sigma *= np.outer(units, units)
        m.pc = SparsePCABlock(sigma=self.sigma, k=self.k)
        self.z, self.variance = list(m.pc.selected.values()), m.pc.variance
        for family in chosen:
            self.costs.append(family(self))
        self.currency = float(rng.choice([1, 1, 1e-3, 1e6]) * rng.choice([1, -1]))
        gain = self.currency * (self.variance / self.unit - self.spent)
        m.goal = pyo.Objective(expr=gain, sense=pyo.maximize if self.currency > 0 else pyo.minimize)

    def big(self):
        return float(10 ** self.rng.choice([3, 6, 6, 9, 9]))

    def amount(self):
        """Return a continuous variable from 0 up, with one of the usual ways to say "no bound"."""
        variable = self.model.x.add()
        variable.bounds = 0, [None, None, 1e20, 1e30, 1e15][self.rng.integers(5)]
        return variable

    def binary(self):
        variable = self.model.x.add()
        variable.domain = pyo.Binary
        return variable

    def load(self, size=1.0):
        """Return weights on the features, and their sum over the selection."""
        weights = size * self.rng.integers(1, 10, self.p)
        return weights, sum(float(w) * z for w, z in zip(weights, self.z, strict=True))

    def row(self, expression):
        self.model.rows.add(expression)

    def optimum(self):
        best = -math.inf
        for support in supports(self.p, self.k):
            block = self.sigma[np.ix_(support, support)] / self.unit
            vectors = np.linalg.eigh(block)[1][:, [0, -1]]
            least, most = np.einsum("ij,ik,kj->j", vectors, block, vectors)
            for v in (least, most, *(b for b in self.breaks if least <= b <= most)):
                best = max(best, v - sum(cost(support, v) for cost in self.costs))
        return best

    def check(self, results, may_stay_open=False):
        """Assert that the status, the bound and the loaded point are all true."""
        status, optimum = results.extra_info.status, self.optimum()
        if status == "infeasible":
            assert optimum == -math.inf, f"called infeasible, but {optimum} is attained"
            return
        assert status == "optimal" or may_stay_open, f"{status}, but the optimum is {optimum}"
        ends = results.problem.lower_bound, results.problem.upper_bound
        bound, rounding = ends[self.currency > 0] / self.currency, 1e-7 * (1 + abs(optimum))
        assert optimum == -math.inf or bound >= optimum - rounding, f"{bound} is below {optimum}"
        if self.variance.value is not None:
            self.check_point()
            value = pyo.value(self.model.goal) / self.currency
            assert value <= optimum + 10 * rounding, f"{value} is above {optimum}"
            assert status != "optimal" or optimum - value <= 1e-4 * abs(value) + rounding

    def check_point(self):
        for variable in self.model.component_data_objects(pyo.Var):
            assert variable.lb is None or variable.lb <= variable.value
            assert variable.is_continuous() or variable.value in (0, 1)
        for row in self.model.rows.values():
            form = generate_standard_repn(row.body)
            pairs = list(zip(form.linear_coefs, form.linear_vars, strict=True))
            slack = sum(abs(a * v.value) * (2e-8 if v.is_continuous() else 4e-15) for a, v in pairs)
            assert min(row.lslack(), row.uslack()) >= -slack, f"{row.expr} is broken"
        x = np.array([entry.value for entry in self.model.pc.loading.values()])
        assert not x[[z.value == 0 for z in self.z]].any()
        assert math.isclose(x @ self.sigma @ x, self.variance.value, rel_tol=1e-7)


def fixed_charges(host):
    """Two plants each serve half of the features, and cost a fee if they make anything."""
    parts, fee, size = (
        np.array_split(range(host.p), 2),
        host.rng.random(2),
        host.rng.choice([1e-3, 1, 50]),
    )
    for part, charge in zip(parts, fee.tolist(), strict=True):
        made, is_open, needed = (
            host.amount(),
            host.binary(),
            float(size) * sum(host.z[i] for i in part),
        )
        host.row(made == needed if host.rng.random() < 0.5 else made >= needed)
        host.row(made <= host.big() * is_open)
        host.spent += charge * is_open
    return lambda s, v: sum(f for f, part in zip(fee, parts, strict=True) if set(part) & set(s))


def suppliers(host):
    """Each supplier has a fee and a price."""
    weights, demand = host.load(size := float(host.rng.choice([0.01, 1, 10])))
    fees, prices = 0.5 * host.rng.random(3), 0.05 * host.rng.random(3) / size
    bought = [host.amount() for _ in fees]
    for amount, fee, price in zip(bought, fees.tolist(), prices.tolist(), strict=True):
        host.row(amount <= host.big() * (is_used := host.binary()))
        host.spent += fee * is_used + price * amount
    surplus = host.amount() if host.rng.random() < 0.5 else 0
    host.row(sum(bought) - surplus == demand)
    return lambda s, v: (fees + prices * weights[s].sum()).min()


def either_or(host):
    """Either the variance stays below a cap, or the load stays below a limit."""
    (weights, load), is_capped = host.load(), host.binary()
    cap, limit, m = float(host.rng.uniform(1, 2)), int(host.rng.integers(4, 12)), host.big()
    ceiling = np.abs(host.sigma).sum()
    host.row(host.variance <= cap * host.unit + max(m, ceiling) * (1 - is_capped))
    host.row(load <= limit + m * is_capped)
    host.breaks.append(cap)
    return lambda s, v: 0 if v <= cap or weights[s].sum() <= limit else math.inf


def product(host):
    """A licence, at a fee, earns half of the variance again."""
    earned, has_licence, fee = host.amount(), host.binary(), float(host.rng.uniform(0.5, 1.2))
    m = max(host.big(), np.abs(host.sigma).sum())
    host.row(earned <= m * has_licence)
    host.row(earned <= host.variance)
    host.row(earned >= host.variance - m * (1 - has_licence))
    host.spent += fee * has_licence - 0.5 * earned / host.unit
    return lambda s, v: min(0, fee - 0.5 * v)


def soft_budget(host):
    """A budget, perhaps in dollars, that may be passed at a great price."""
    (weights, load), over = host.load(size := float(host.rng.choice([1, 1e5]))), host.amount()
    budget, penalty = size * int(host.rng.integers(0, 14)), host.big()
    host.row(load - over <= budget)
    host.spent += penalty * over
    return lambda s, v: penalty * max(0, weights[s].sum() - budget)


def soft_cap(host):
    """A cap on the variance that may be passed at a great price."""
    over, cap, penalty = host.amount(), float(host.rng.uniform(0.8, 2.2)), host.big()
    host.row(host.variance / host.unit - over <= cap)
    host.spent += penalty * over
    host.breaks.append(cap)
    return lambda s, v: penalty * max(0, v - cap)


def semi_continuous(host):
    """An order covers the load of two features, and is zero or at least a lot."""
    order, is_placed, lot = host.amount(), host.binary(), float(host.rng.choice([0.5, 3, 40]))
    host.row(order >= host.z[1] + 2 * host.z[2])
    host.row(order >= lot * is_placed)
    host.row(order <= host.big() * is_placed)
    host.spent += 0.2 / lot * order
    return lambda s, v: 0.2 / lot * max(need, lot) if (need := (1 in s) + 2 * (2 in s)) else 0


def mixed_magnitudes(host):
    """One budget in which some features cost millions and others cents."""
    weights = host.rng.integers(1, 10, host.p) * host.rng.choice([0.25, 1, host.big()], host.p)
    limit = float(weights[host.rng.choice(host.p, 2, replace=False)].sum())
    host.row(sum(float(w) * z for w, z in zip(weights, host.z, strict=True)) <= limit)
    return lambda s, v: 0 if weights[s].sum() <= limit else math.inf


def spread_variances(host):
    """Feature 0 is in large units. It is fixed out, ruled out or priced out."""
    way, floor = host.rng.integers(3), float(host.rng.uniform(0.5, 2))
    price = float(4 * np.abs(host.sigma).sum() / host.unit)
    if way == 0:
        host.z[0].fix(0)
    elif way == 1:
        host.row(2 * host.z[0] <= host.z[1] + host.z[2])
        host.row(sum(host.z[:3]) <= 2)
    else:
        host.spent += price * host.z[0]
    host.row(host.variance >= floor * host.unit)
    host.breaks.append(floor)
    return lambda s, v: math.inf if v < floor or (0 in s and way < 2) else price * (0 in s)


FAMILIES = [
    *(fixed_charges, suppliers, either_or, product, soft_budget, soft_cap, semi_continuous),
    *(mixed_magnitudes, spread_variances),
]
