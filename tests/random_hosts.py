"""Seeded random linear models around sparse PCA blocks, and their optima by enumeration.

    host = random_host(seed)
    model = host.build()
    host.check(model, pyo.SolverFactory("spca.oa").solve(model))

The enumeration shares no code with the package and uses no solver. A host is drawn in good
units, and only its Pyomo model gets bad ones, so the enumeration stays accurate.
"""

import itertools
import math
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pyomo.environ as pyo

from pyomo_spca import SparsePCABlock

#: Stands for an infinite bound. An optimum that moves with it is unbounded.
_FAR = 1e8
#: By how much rows may fail: in points that a solver must find, and in those that it may.
_STRICT, _LOOSE = 1e-13, 1e-6


def random_matrix(rng, p):
    """Return a symmetric matrix whose largest entry is 1, of one of several awkward kinds."""
    data = rng.normal(size=(rng.integers(2, 3 * p + 1), p))
    data += rng.normal(size=(len(data), 1)) * rng.normal(size=p)
    kind = rng.choice(
        ["covariance", "correlation", "indefinite", "negative", "whole", "twins", "units", "ties"]
    )
    if kind == "twins":
        data[:, 0], data[:, -1] = data[:, p // 2], 0
    if kind == "units":
        data *= 10 ** rng.uniform(-1.5, 1.5, p)
    sigma = data.T @ data
    if kind == "correlation":
        sigma /= np.sqrt(np.outer(sigma.diagonal(), sigma.diagonal()))
    if kind == "negative":
        sigma = -sigma
    if kind in ("indefinite", "whole", "ties"):
        noise = rng.normal(size=(p, p))
        noise += noise.T
        near_ties = 1 + np.eye(p) + 1e-4 * noise
        sigma = {"indefinite": noise, "whole": noise.round(), "ties": near_ties}[kind]
    return sigma / (np.abs(sigma).max() or 1)


def supports(p, k):
    """Return every support of 1 to k features."""
    return [list(s) for size in range(1, k + 1) for s in itertools.combinations(range(p), size)]


def variance_range(sigma, support, nonnegative=False):
    """Return the least and the most variance on a support."""
    block = sigma[np.ix_(support, support)]
    if not nonnegative:
        return tuple(np.linalg.eigvalsh(block)[[0, -1]])
    # An extreme point is an eigenvector of one sign on the features that it uses.
    reached = []
    for part in supports(len(block), len(block)):
        values, vectors = np.linalg.eigh(block[np.ix_(part, part)])
        reached += list(values[(vectors >= -1e-12).all(axis=0) | (vectors <= 1e-12).all(axis=0)])
    return min(reached), max(reached)


@dataclass
class Column:
    lower: float
    upper: float
    is_integer: bool
    #: The value at a point that most rows are made to hold at.
    reference: float
    #: The Pyomo variable is this times the column.
    unit: float = 1.0
    price: float = 0.0


@dataclass
class Block:
    sigma: np.ndarray
    k: int
    nonnegative: bool
    selected: list
    variance: int


@dataclass
class RandomHost:
    """Maximise the columns' prices plus `offset`. The Pyomo objective is `weight` times that."""

    columns: list = field(default_factory=list)
    blocks: list = field(default_factory=list)
    #: Each row's lower side, coefficients by column, upper side and factor in the Pyomo model.
    rows: list = field(default_factory=list)
    offset: float = 0.0
    weight: float = 1.0

    def build(self):
        """Return a new Pyomo model, with blocks `pc[b]`, variables `x[j]` and objective `goal`."""
        m = pyo.ConcreteModel()
        m.pc = SparsePCABlock(
            range(len(self.blocks)),
            sigma={i: b.sigma * self.columns[b.variance].unit for i, b in enumerate(self.blocks)},
            k={i: b.k for i, b in enumerate(self.blocks)},
            nonnegative={i: b.nonnegative for i, b in enumerate(self.blocks)},
        )
        in_blocks = {j for b in self.blocks for j in (*b.selected, b.variance)}
        m.x = pyo.Var([j for j in range(len(self.columns)) if j not in in_blocks])
        variables = self._variables(m)
        for j, (column, variable) in enumerate(zip(self.columns, variables, strict=True)):
            if column.lower == column.upper:
                variable.fix(column.lower * column.unit)
            else:
                variable.bounds = column.lower * column.unit, column.upper * column.unit
            if column.is_integer and j not in in_blocks:
                variable.domain = pyo.Integers

        def total(terms, factor):
            return sum(float(factor * a / self.columns[j].unit) * variables[j] for j, a in terms)

        m.rows = pyo.ConstraintList()
        for lower, terms, upper, factor in self.rows:
            m.rows.add((factor * lower, total(terms.items(), factor), factor * upper))
        prices = [(j, column.price) for j, column in enumerate(self.columns) if column.price]
        m.goal = pyo.Objective(
            expr=total(prices, self.weight) + self.weight * self.offset,
            sense=pyo.maximize if self.weight > 0 else pyo.minimize,
        )
        return m

    @cached_property
    def optimum(self):
        """The maximum: -inf if the host is infeasible, and inf if it is unbounded."""
        best = self._enumerate(_STRICT, _FAR)
        is_unbounded = best > 100 and self._enumerate(_STRICT, 2 * _FAR) > best + 1
        return math.inf if is_unbounded else best

    def check(self, model, results, rel_gap=1e-4):
        """Assert that the legacy results of an exact solve, and the loaded values, are right."""
        status = str(results.solver.termination_condition)
        if self.optimum == math.inf:
            assert status == "unbounded"
            return
        if status == "infeasible":
            assert self.optimum == -math.inf, f"called infeasible, but {self.optimum} is attained"
            return
        assert status == "optimal", f"{status}, but the optimum is {self.optimum}"
        self.check_point(model)
        ends = results.problem.lower_bound, results.problem.upper_bound
        value, bound = sorted(end / self.weight for end in ends)
        rounding = 1e-8 * sum(abs(column.price) for column in self.columns) + 1e-12 * abs(value)
        assert abs(value - pyo.value(model.goal) / self.weight) <= rounding
        assert bound >= self.optimum - rounding, f"the bound {bound} is below {self.optimum}"
        assert bound - value <= rel_gap * abs(value) + rounding

    def check_point(self, model):
        """Assert that the model's values satisfy the rows and what the blocks mean."""
        values = [variable.value for variable in self._variables(model)]
        # A variable that the model never uses is left without a value.
        x = np.array(
            [
                c.reference if value is None else value / c.unit
                for value, c in zip(values, self.columns, strict=True)
            ]
        )
        for column, value in zip(self.columns, x, strict=True):
            assert column.lower - _LOOSE <= value <= column.upper + _LOOSE
            assert not column.is_integer or value == round(value)
        for lower, terms, upper, _ in self.rows:
            activity = math.fsum(a * x[j] for j, a in terms.items())
            assert lower - _LOOSE <= activity <= upper + _LOOSE, f"{terms} is {activity}"
        for block, pc in zip(self.blocks, model.pc.values(), strict=True):
            loading = np.array([entry.value for entry in pc.loading.values()])
            assert 1 <= x[block.selected].sum() <= block.k
            assert not loading[x[block.selected] == 0].any()
            assert not block.nonnegative or loading.min() >= 0
            assert abs(loading @ loading - 1) <= 1e-9
            assert abs(loading @ block.sigma @ loading - x[block.variance]) <= 1e-8

    def _variables(self, model):
        found = dict(model.x.items())
        for block, pc in zip(self.blocks, model.pc.values(), strict=True):
            found.update(zip(block.selected, pc.selected.values(), strict=True))
            found[block.variance] = pc.variance
        return [found[j] for j in range(len(self.columns))]

    def _assignments(self, far):
        """Return the columns' bounds under each choice of supports and whole numbers."""
        lower = np.array([[max(column.lower, -far) for column in self.columns]])
        upper = np.array([[min(column.upper, far) for column in self.columns]])
        choices = []
        for b in self.blocks:
            options = []
            for support in supports(len(b.sigma), b.k):
                least, most = variance_range(b.sigma, support, b.nonnegative)
                z = [i in support for i in range(len(b.sigma))]
                options.append([[*z, least - _STRICT], [*z, most + _STRICT]])
            choices.append(([*b.selected, b.variance], np.array(options)))
        selected = {j for block in self.blocks for j in block.selected}
        for j, column in enumerate(self.columns):
            if column.is_integer and j not in selected:
                whole = np.arange(column.lower, column.upper + 1)
                choices.append(([j], np.repeat(whole, 2).reshape(-1, 2, 1)))
        for where, options in choices:
            tiled = np.tile(options, (len(lower), 1, 1))
            lower, upper = (np.repeat(side, len(options), axis=0) for side in (lower, upper))
            lower[:, where] = np.maximum(lower[:, where], tiled[:, 0])
            upper[:, where] = np.minimum(upper[:, where], tiled[:, 1])
            is_possible = (lower <= upper).all(axis=1)
            lower, upper = lower[is_possible], upper[is_possible]
        return lower, upper

    def _enumerate(self, slack, far):
        """Try every vertex of the continuous columns' polytope, under every assignment."""
        lower, upper = self._assignments(far)
        is_real = np.array([not column.is_integer for column in self.columns])
        prices = np.array([column.price for column in self.columns])
        whole, width = np.where(is_real, 0, lower), is_real.sum()
        # The polytope is normals @ x <= limits, with one row of limits for each assignment.
        normals = [*np.eye(width), *-np.eye(width)]
        limits = [*upper[:, is_real].T, *-lower[:, is_real].T]
        for least, terms, most, _ in self.rows:
            row = np.array([terms.get(j, 0.0) for j in range(len(is_real))])
            for sign, side in ((1, most), (-1, least)):
                if math.isfinite(side):
                    normals.append(sign * row[is_real])
                    limits.append(sign * (side - whole @ row))
        normals, limits = np.array(normals), np.array(limits).T
        is_linked = normals.any(axis=1)
        is_kept = (limits[:, ~is_linked] >= -1e-9).all(axis=1)
        normals, limits, whole = normals[is_linked], limits[is_kept][:, is_linked], whole[is_kept]
        bases = np.array(list(itertools.combinations(range(len(normals)), int(width))))
        bases = bases[np.abs(np.linalg.det(normals[bases])) > 1e-9]
        inverses, best = np.linalg.inv(normals[bases]), -math.inf
        for limit, fixed in zip(limits, whole @ prices, strict=True):
            vertices = np.einsum("bij,bj->bi", inverses, limit[bases])
            room = slack + 1e-15 * np.abs(vertices) @ np.abs(normals).T
            is_inside = (vertices @ normals.T <= limit + room).all(axis=1)
            best = max(best, fixed + (vertices[is_inside] @ prices[is_real]).max(initial=-math.inf))
        return float(best) + self.offset


def random_host(seed, *, features=7, k=4, nonnegative=0.15):
    """Return a host with one block of at most this size, or two smaller ones.

    `nonnegative` is the chance that a block has nonnegative loadings.
    """
    draw = _Draw(np.random.default_rng(seed))
    rng = draw.rng
    count = 1 if rng.random() < 0.7 else 2
    most = features if count == 1 else features // 2 + 1
    p = int(rng.integers(most // 2 + 1, most + 1))
    for _ in range(count):
        size = int(rng.integers(1, min(p, k if count == 1 else k // 2 + 1) + 1))
        draw.block(p, size, bool(rng.random() < nonnegative))
    if count == 2:
        draw.tie_blocks()
    makers = [draw.selection_row] * 4 + [draw.variance_row] * 2
    makers += [draw.pair, draw.fixing, draw.site, draw.switch, draw.flow, draw.floor, draw.counter]
    for at in rng.integers(len(makers), size=rng.integers(0, 5)):
        makers[at]()
    draw.objective()
    return draw.host


class _Draw:
    """Adds random parts to a host."""

    def __init__(self, rng):
        self.rng, self.host = rng, RandomHost()
        self.is_badly_scaled = rng.random() < 0.4

    def unit(self, digits):
        return float(10 ** self.rng.uniform(-digits, digits)) if self.is_badly_scaled else 1.0

    def column(self, *description, **more):
        self.host.columns.append(Column(*description, **more))
        return len(self.host.columns) - 1

    def real_column(self, lower, upper, reference, price):
        """Return a new continuous column, or None if enumeration could not afford one."""
        if sum(not column.is_integer for column in self.host.columns) >= 4:
            return None
        return self.column(lower, upper, False, reference, self.unit(6), price)

    def some_block(self):
        return self.host.blocks[self.rng.integers(len(self.host.blocks))]

    def features(self, least=1):
        selected = self.some_block().selected
        count = self.rng.integers(min(least, len(selected)), len(selected) + 1)
        return self.rng.choice(selected, count, replace=False).tolist()

    def weights(self, columns):
        size = len(columns)
        kinds = [np.ones(size), self.rng.integers(1, 10, size), self.rng.integers(-3, 4, size)]
        kinds += [self.rng.normal(size=size), 10 ** self.rng.uniform(-2, 3, size)]
        return dict(zip(columns, kinds[self.rng.integers(len(kinds))].tolist(), strict=True))

    def activity(self, terms):
        return sum(a * self.host.columns[j].reference for j, a in terms.items())

    def row(self, lower, terms, upper):
        if any(terms.values()):
            self.host.rows.append((float(lower), terms, float(upper), self.unit(9)))

    def row_near_reference(self, terms, step):
        """Add a row of any sense. The reference point usually satisfies it, often tightly."""
        level = self.activity(terms)
        below, above = step * self.rng.choice([0, 0, 0, 0.5, 1, 1, 2, -1], 2)
        sense = self.rng.choice(["<=", "<=", ">=", ">=", "==", "range"])
        lower = {"<=": -math.inf, "==": level}.get(sense, level - below)
        upper = {">=": math.inf, "==": level}.get(sense, max(level + above, lower))
        self.row(lower, terms, upper)

    def block(self, p, k, nonnegative):
        rng, sigma = self.rng, random_matrix(self.rng, p)
        support = sorted(rng.choice(p, rng.integers(max(1, k - 1), k + 1), replace=False))
        least, most = variance_range(sigma, support, nonnegative)
        selected = [self.column(0, 1, True, float(i in support)) for i in range(p)]
        reference = float(least + rng.choice([0, 1, rng.random(), rng.random()]) * (most - least))
        variance = self.column(-math.inf, math.inf, False, reference, self.unit(12))
        self.host.blocks.append(Block(sigma, k, nonnegative, selected, variance))

    def tie_blocks(self):
        """Make the supports disjoint, nested or equal, or leave them alone."""
        first, second = self.host.blocks
        ties = [(-math.inf, 1, 1), (-math.inf, -1, 0), (0, -1, 0), (0, 1, 2)]
        lower, sign, upper = ties[self.rng.integers(len(ties))]
        for i, j in zip(first.selected, second.selected, strict=True):
            self.row(lower, {i: 1, j: sign}, upper)

    def selection_row(self):
        self.row_near_reference(self.weights(self.features(2)), 1)

    def pair(self):
        """Add a conflict, an implication or a choice between two features."""
        terms = {j: int(self.rng.choice([1, -1])) for j in self.features(2)[:2]}
        self.row_near_reference(terms, 0)

    def fixing(self):
        column = self.host.columns[self.features()[0]]
        column.lower = column.upper = column.reference

    def variance_row(self):
        rng, variance = self.rng, self.some_block().variance
        column = self.host.columns[variance]
        if rng.random() < 0.2:
            ends = [(column.reference, math.inf), (-math.inf, column.reference)]
            column.lower, column.upper = [*ends, (column.reference,) * 2][rng.integers(3)]
            return
        terms = {self.some_block().variance: rng.normal(), variance: 1.0}
        if rng.random() < 0.4:
            terms |= {j: 0.2 * rng.normal() for j in self.features()}
        self.row_near_reference(terms, 0.2)

    def big_m(self):
        return float(10 ** self.rng.integers(1, 10))

    def site(self):
        """Add a binary that must be paid for before some features can be used."""
        site = self.column(0, 1, True, 1, price=-0.3 * self.rng.random())
        self.row(-math.inf, {**dict.fromkeys(self.features(), 1), site: -self.big_m()}, 0)

    def switch(self):
        """Add a limit on a variance that a binary lifts, at a price."""
        variance, sign = self.some_block().variance, int(self.rng.choice([1, -1]))
        waiver = self.column(0, 1, True, 0, price=-0.5 * self.rng.random())
        terms = {variance: sign, waiver: -self.big_m()}
        self.row(-math.inf, terms, self.activity(terms))

    def flow(self):
        """Add a continuous variable that follows the selection. Now and then it is a ray."""
        terms, upper = self.weights(self.features()), self.rng.choice([math.inf, 5.0, 1e4])
        terms = {j: abs(a) for j, a in terms.items()}
        load = self.activity(terms)
        price = self.rng.choice([-0.1, -0.1, -0.01, 0.05]) / max(1, *terms.values())
        if flow := self.real_column(0, max(float(upper), load), load, float(price)):
            self.row(self.rng.choice([0, -math.inf]), {**terms, flow: -1}, 0)

    def floor(self):
        """Add a variable that lies below every variance, or above, and is pushed against them."""
        sign = int(self.rng.choice([1, 1, -1]))
        if floor := self.real_column(-math.inf, math.inf, -10 * sign, sign):
            for block in self.host.blocks:
                self.row(-math.inf, {floor: sign, block.variance: -sign}, 0)

    def counter(self):
        """Add a general integer, tied to the selection or to a variance."""
        count = self.column(-1, 2, True, int(self.rng.integers(-1, 3)), price=self.rng.normal() / 5)
        tied = {self.some_block().variance: 1.0}
        terms = tied if self.rng.random() < 0.5 else self.weights(self.features())
        self.row_near_reference({**terms, count: float(self.rng.choice([-2, -1, -0.5, 1]))}, 0.5)

    def objective(self):
        rng, host = self.rng, self.host
        for block in host.blocks:
            host.columns[block.variance].price = float(rng.choice([1, 1, 1, 1, -1, 0, 0.3, -2.5]))
            if rng.random() < 0.5:
                mean = rng.choice([-0.15, -0.15, 0])
                for j in block.selected:
                    host.columns[j].price = float(mean + 0.1 * rng.normal())
        host.offset = float(rng.choice([0, 0, 0, -1, 7.5]))
        host.weight = float(rng.choice([1, -1])) * self.unit(9)
