"""Convex terms, products and logic, against a search over supports and a grid."""

import itertools
import math
from types import SimpleNamespace

import numpy as np
import pyomo.environ as pyo
import pytest
from pyomo.contrib.solver.common.util import IncompatibleModelError
from pyomo.gdp import Disjunct, Disjunction

from pyomo_spca import SparsePCABlock
from tests.models import correlations, optimum, plain_model, snapshot, solve, transformed
from tests.random_hosts import supports, variance_range

P, K = 5, 3
MASTERS = ["glpk", "cbc", "gurobi", "cplex", "xpress", "scip"]
NO_SEARCH = ("duality", "gershgorin")

#: Each gives the objective to maximise, and then rows that must be at most 0. In `v`: the variance
#: `var`, the selections `z`, their cost `c`, a binary `y`, and `x` in [0, 4]. `f` has functions.
TERMS = {
    "square": lambda v, f: [v.var - 0.03 * v.c**2],
    "target": lambda v, f: [-((v.var - 0.7) ** 2) - 0.1 * v.c - (v.x - v.var) ** 2 - v.x],
    "form": lambda v, f: [v.var + v.x - v.x * v.x + 0.5 * v.x * v.var - 0.2 * v.var**2],
    "difference of squares": lambda v, f: [v.x + (v.x + v.var) ** 2 - 3 * v.x**2 - 2 * v.var**2],
    "sqrt": lambda v, f: [f.sqrt(v.var) - 0.05 * v.c],
    "log": lambda v, f: [f.log(v.var) + f.log10(1 + v.x) - 0.1 * v.c, v.x + v.c - 7],
    "exp": lambda v, f: [v.var - f.exp(v.c - 2 * v.x) - 2**v.x],
    "least variance": lambda v, f: [0.1 * v.c - f.exp(v.var)],
    "nested": lambda v, f: [f.log(1 + f.sqrt(v.var + v.x)) - 0.01 * f.exp(v.x**2 / 4 + v.c / 5)],
    "powers": lambda v, f: [v.var**0.3 + v.x - v.x**3 - 0.02 * v.c**1.5],
    "reciprocal": lambda v, f: [-1 / v.var - 2 / (v.x + 0.5) - v.x - 0.03 * v.c],
    "entropy": lambda v, f: [v.var - 2 * (v.x + 0.01) * f.log(v.x + 0.01) - 0.1 * v.c],
    "absolute": lambda v, f: [v.x - abs(v.var - 1.2) - 2 * abs(v.x - v.c / 3)],
    "ball": lambda v, f: [v.var + v.x + 0.1 * v.c, v.var**2 + v.x**2 + (v.c / 4) ** 2 - 4],
    "norm": lambda v, f: [2 * v.var - f.sqrt((v.x - 1) ** 2 + v.c**2 / 9 + 1) - 0.3 * v.x],
    "cone": lambda v, f: [v.var - 0.6 * v.x, v.var**2 + (v.c / 5) ** 2 - v.x**2],
    "square over linear": lambda v, f: [v.var - 0.1 * v.c**2 / (v.x + 1) - 0.1 * v.x],
    "row of sqrt": lambda v, f: [-v.c - v.x, 1.5 - f.sqrt(v.var) - 0.1 * v.x],
    "pairs": lambda v, f: [v.var - 0.4 * v.z[0] * v.z[1] + 0.2 * v.z[2] * v.z[3] * v.y - v.y / 9],
    "none of three": lambda v, f: [v.var + 0.3 * (1 - v.z[0]) * (1 - v.z[1]) * (1 - v.z[2])],
    "switched variance": lambda v, f: [v.y * v.var + (1 - v.y) * (2 - v.var) - 0.05 * v.c],
    "switched curve": lambda v, f: [v.y * f.sqrt(v.var + 1) - (1 - v.y) * v.x**2 - v.y + v.x / 9],
    "concave in binaries": lambda v, f: [0.02 * v.c**2 - v.var],
}


def build(kind, seed, unit=1.0):
    """The model's variance, x and objective are in other units, by the factor `unit`."""
    sigma, costs = correlations(P, seed), np.random.default_rng(seed).uniform(1, 3, P).tolist()
    m = pyo.ConcreteModel()
    m.pc = SparsePCABlock(sigma=unit * sigma, k=K)
    m.x, m.y = pyo.Var(bounds=(0, 4 * unit), initialize=0), pyo.Var(domain=pyo.Binary, initialize=0)
    z = list(m.pc.selected.values())
    cost = sum(c * one for c, one in zip(costs, z, strict=True))
    v = SimpleNamespace(var=m.pc.variance / unit, z=z, c=cost, x=m.x / unit, y=m.y)
    goal, *rows = TERMS[kind](v, pyo)
    m.goal = pyo.Objective(expr=-unit * goal)
    m.rows = pyo.Constraint(range(len(rows)), rule=lambda m, i: rows[i] <= 0)
    return m, sigma, costs


def best_on_grid(kind, sigma, costs):
    best = -math.inf
    for support, y in itertools.product(supports(P, K), (0, 1)):
        z = np.isin(range(P), support).astype(float)
        box = ends = np.array([variance_range(sigma, support), (0, 4)])
        for _ in range(4):
            var, x = np.meshgrid(*(np.linspace(*side, 41) for side in box))
            goal, *rows = TERMS[kind](SimpleNamespace(var=var, z=z, c=z @ costs, x=x, y=y), np)
            goal = np.where(
                np.all([0 * x == 0, *(row + 0 * x <= 0 for row in rows)], 0), goal, -np.inf
            )
            at, best = goal.argmax(), max(best, goal.max())
            box = np.c_[[var.flat[at], x.flat[at]]] + np.ptp(box, axis=1)[:, None] * [-0.15, 0.15]
            box = box.clip(ends[:, :1], ends[:, 1:])
    return best


def check(kind, seed, unit=1.0, **options):
    m, sigma, costs = build(kind, seed, unit)
    before, best = snapshot(m), best_on_grid(kind, sigma, costs)
    results = solve(m, **options)
    assert snapshot(m) == before
    pyo.assert_optimal_termination(results)
    assert results.problem.upper_bound == pytest.approx(m.goal(), rel=1e-7, abs=1e-8 * unit)
    assert -results.problem.lower_bound / unit >= best - 1e-8
    assert all(row.body() <= row.ub + 1e-6 for row in m.rows.values())


@pytest.mark.parametrize("kind", TERMS)
@pytest.mark.parametrize(("seed", "unit"), [(0, 1), (1, 1e-6), (2, 1e7)])
def test_each_kind_of_term_in_any_units(kind, seed, unit):
    check(kind, seed, unit)


@pytest.mark.parametrize("name", ["highs", *MASTERS])
def test_each_kind_of_term_on_every_master(name, require_solver):
    require_solver(name if name in ("highs", "glpk", "cbc") else f"{name}_persistent")
    for kind in TERMS:
        check(kind, 3, mip_solver=name, cuts=NO_SEARCH)


@pytest.mark.parametrize("bound", [None, 1e9])
def test_variables_without_useful_bounds(bound):
    m = plain_model(correlations(), 3)
    best = solve(m).problem.lower_bound
    m.x = pyo.Var(range(2), bounds=(bound and -bound, bound))
    m.goal.expr += 5e4 * m.x[0] - m.x[0] ** 2 - 6.25e8 - (m.x[1] - 3) ** 2
    assert optimum(m) == best
    m.goal.expr = -(m.x[0] ** 2) - m.x[1] ** 2
    assert optimum(m) == 0
    m.goal.expr = -((m.pc.variance - 1.5) ** 2)
    solve(m)
    assert m.pc.variance.value == pytest.approx(1.5, abs=1e-4)


def test_infeasible_and_unbounded_convex_models():
    m = plain_model(correlations(), 3)
    m.x = pyo.Var(domain=pyo.NonNegativeReals)
    m.row = pyo.Constraint(expr=pyo.sqrt(m.pc.variance) >= 1.7)
    assert solve(m).solver.termination_condition == "infeasible"
    m.row.deactivate()
    m.goal.expr += pyo.log(1 + m.x)
    with pytest.raises(ValueError, match="unbounded, or only convex terms"):
        solve(m)


def test_a_lifted_block_takes_convex_terms():
    m, sigma, costs = build("square", 0)
    assert optimum(transformed(m, "spca.misdo")) == -best_on_grid("square", sigma, costs)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (lambda m: pyo.sqrt(m.pc.variance) <= 1, r"sqrt\(pc.variance\) to be convex"),
        (lambda m: m.x**2 >= 1, r"x\*\*2 to be concave"),
        (lambda m: m.x * m.pc.variance <= 1, r"x\*pc.variance to be convex"),
        (lambda m: m.x == pyo.log(m.pc.variance), "to be linear.*one side may be enough"),
        (lambda m: pyo.sin(m.x) <= 0, r"sin\(x\)"),
        (lambda m: pyo.exp(-(m.x**2)) <= 0.5, r"- ?x\*\*2 to be convex"),
        (lambda m: (m.x**2 - 1) ** 2 <= 0.5, "to be linear"),
        (lambda m: m.x**3 <= 1, "needs x to be at least 0"),
        (lambda m: 1 / m.x <= 1, "needs x to be at least 0"),
        (lambda m: m.pc.variance**2 <= m.x**2, "to be convex"),
        (lambda m: m.x * m.pc.selected[0] <= 1, "needs finite bounds on x"),
    ],
)
def test_a_term_that_is_not_proven_convex_is_named(row, message):
    m = plain_model(correlations(), 3)
    m.x = pyo.Var()
    m.row = pyo.Constraint(expr=row(m))
    with pytest.raises(IncompatibleModelError, match=f"^row .*{message}"):
        solve(m)


# Logic. Each function changes a model, and returns what a support and a variance then add to it.


def disjunction(m):
    z, m.bonus = m.pc.selected, pyo.Var(bounds=(0, 1))
    m.calm, m.bold = Disjunct(), Disjunct()
    m.calm.cap = pyo.Constraint(expr=m.pc.variance <= 0.7)
    m.bold.no_bonus = pyo.Constraint(expr=m.bonus == 0)
    m.bold.inner = Disjunction(expr=[[z[0] + z[1] == 2], [z[2] == 1, m.pc.variance**2 <= 2]])
    m.either = Disjunction(expr=[m.calm, m.bold])
    m.goal.expr += 0.8 * m.bonus
    return lambda s, v: 0.8 if v <= 0.7 else 0 if {0, 1} <= s or (2 in s and v * v <= 2) else None


def logical(m):
    m.has, m.free = pyo.BooleanVar(range(P)), pyo.BooleanVar()
    for i, has in m.has.items():
        has.associate_binary_var(m.pc.selected[i])
    m.rules = pyo.LogicalConstraintList()
    m.rules.add(m.has[0].implies(~m.has[3] & ~m.has[2]))
    m.rules.add(pyo.exactly(1, m.has[0], m.has[1], m.has[4]))
    m.rules.add(m.free.equivalent_to(m.has[1]))
    return lambda s, v: 0 if len(s & {0, 1, 4}) == 1 and not (0 in s and s & {2, 3}) else None


def sos1(m):
    m.gain = pyo.Var(range(P), bounds=(-1, None))
    m.link = pyo.Constraint(range(P), rule=lambda m, i: m.gain[i] <= 0.2 * i * m.pc.selected[i])
    m.one = pyo.SOSConstraint(var=m.gain, sos=1)
    m.goal.expr += sum(m.gain.values())
    return lambda s, v: 0.2 * max(s)


def sos2(m):
    order = [2, 0, 4, 1, 3]
    m.two = pyo.SOSConstraint(var=m.pc.selected, weights={i: order.index(i) for i in order}, sos=2)
    return lambda s, v: 0 if np.ptp([order.index(i) for i in s]) <= 1 else None


def piecewise(m):
    m.fee, at, fees = pyo.Var(), [-9, 1, 1.3, 1.6, 9], [0, 0, 0.9, 0.5, 9]
    m.curve = pyo.Piecewise(m.fee, m.pc.variance, pw_pts=at, f_rule=fees, pw_constr_type="EQ")
    m.goal.expr -= m.fee
    return lambda s, v: -np.interp(v, at, fees)


def variable_k(m):
    m.del_component(m.pc)
    m.size = pyo.Var(domain=pyo.Integers, bounds=(1, K))
    m.pc = SparsePCABlock(sigma=m.sigma, k=m.size)
    m.goal.expr = m.pc.variance - 0.06 * m.size**2
    return lambda s, v: -0.06 * len(s) ** 2


LOGIC = [disjunction, logical, sos1, sos2, piecewise, variable_k]


def check_logic(change, seed, **options):
    m = plain_model(sigma := correlations(P, seed), K)
    m.sigma = sigma
    extra, values = change(m), []
    for support in supports(P, K):
        least, most = variance_range(sigma, support)
        for v in np.clip([0, 0.7, 1, 2**0.5 - 1e-12, 1.6, 9], least, most):
            values += [] if (more := extra(set(support), v)) is None else [v + more]
    before = snapshot(m)
    assert optimum(m, **options) == max(values)
    assert snapshot(m) == before
    return m


@pytest.mark.parametrize("change", LOGIC)
@pytest.mark.parametrize("seed", range(4))
def test_each_kind_of_logic(change, seed):
    m = check_logic(change, seed)
    if change is logical:
        assert all(rule() for rule in m.rules.values())
    if change is disjunction:
        assert m.calm.indicator_var.value is (m.bonus.value > 0.5) is not m.bold.indicator_var.value


@pytest.mark.parametrize("name", ["highs", *MASTERS])
def test_each_kind_of_logic_on_every_master(name, require_solver):
    require_solver(name if name in ("highs", "glpk", "cbc") else f"{name}_persistent")
    for change in LOGIC:
        check_logic(change, 5, mip_solver=name, cuts=NO_SEARCH)


def test_logic_is_loaded_later_and_rounded():
    m = plain_model(correlations(P), K)
    logical(m)
    m.solutions.load_from(solve(m, load_solutions=False))
    assert all(rule() for rule in m.rules.values())
    best = m.goal()
    results = solve(m, "spca.relax_round")
    assert m.goal() <= best + 1e-9 <= results.problem.upper_bound + 1e-6


def test_what_a_disjunct_cannot_switch_off_is_refused():
    m = plain_model(correlations(P), K)
    m.x = pyo.Var(bounds=(0, 10))
    m.either = Disjunction(expr=[[pyo.sqrt(m.x - 5) >= 1], [m.x <= 1]])
    with pytest.raises(IncompatibleModelError, match="needs x - 5 to be at least 0"):
        solve(m)
    m.x.setub(None)
    with pytest.raises(IncompatibleModelError, match="cannot be written.*unbounded"):
        solve(m)
