"""The set that explain_infeasibility names is infeasible, and feasible without any one member."""

import math
from dataclasses import replace

import numpy as np
import pyomo.environ as pyo
import pytest
from pyomo.gdp import Disjunction

from pyomo_spca import explain_infeasibility
from tests.models import small_model, snapshot, transformed
from tests.random_hosts import random_host


def check_conflict(seed):
    """Add rows until a host is infeasible, and test the answer by enumeration."""
    host, rng = random_host(seed, features=5, k=3), np.random.default_rng(seed)
    block = host.blocks[0]
    while host.optimum > -math.inf:
        columns = rng.choice([*block.selected, block.variance], 2, replace=False).tolist()
        row = (
            rng.uniform(-0.2, 0.8),
            dict(zip(columns, rng.choice([-1, 1], 2), strict=True)),
            math.inf,
            1,
        )
        host = replace(host, rows=[*host.rows, row])
    before = snapshot(model := host.build())
    conflict = explain_infeasibility(model)
    assert snapshot(model) == before
    assert conflict.is_irreducible
    names = [variable.name for variable in host._variables(model)]
    selected = {j for block in host.blocks for j in block.selected}

    def is_feasible(kept):
        def end(j, symbol, value, usual):
            starts = f"{names[j]} {symbol} ", f"{names[j]} == "
            return value if any(name.startswith(starts) for name in kept) else usual

        columns = []
        for j, c in enumerate(host.columns):
            usual = (
                (0, 1) if j in selected else (-30, 30) if c.is_integer else (-math.inf, math.inf)
            )
            lower, upper = end(j, ">=", c.lower, usual[0]), end(j, "<=", c.upper, usual[1])
            columns.append(replace(c, lower=lower, upper=upper, price=0))
        rows = [row for i, row in enumerate(host.rows, 1) if f"rows[{i}]" in kept]
        return replace(host, columns=columns, rows=rows).optimum > -math.inf

    assert not is_feasible(set(conflict))
    assert all(is_feasible(set(conflict) - {member}) for member in conflict)


@pytest.mark.parametrize("seed", range(15))
def test_the_set_is_irreducible_on_random_hosts(seed):
    check_conflict(seed)


@pytest.mark.parametrize("formulation", [None, "spca.misdo"])
def test_the_block_s_meaning_stays_in_force(formulation):
    m = small_model()
    m.x = pyo.Var(domain=pyo.NonNegativeReals, bounds=(None, 9))
    m.target = pyo.Constraint(expr=m.pc.variance >= 2.8 + m.x)
    m.harmless = pyo.Constraint(expr=m.pc.selected[0] + m.pc.selected[1] >= 1)
    m.pc.selected[2].fix(0)
    conflict = explain_infeasibility(transformed(m, formulation) if formulation else m)
    assert conflict.constraints == ["target"]
    assert sorted(conflict.bounds) == ["pc.selected[2] == 0", "x >= 0"]
    assert str(conflict).startswith("These cannot hold together:\n  target")


def test_loadings_and_disjunctions_are_named():
    m = small_model()
    m.either = Disjunction(expr=[[m.pc.selected[0] == 0], [m.pc.selected[1] == 0]])
    m.pc.loading[0].setlb(0.1)
    m.second = pyo.Constraint(expr=m.pc.loading[1] >= 0.1)
    assert sorted(explain_infeasibility(m)) == ["either", "pc.loading[0] >= 0.1", "second"]


def test_a_bound_that_a_product_cannot_be_read_without_leaves_a_doubt():
    m = small_model()
    m.x = pyo.Var(bounds=(0, 1))
    m.product = pyo.Constraint(expr=m.x * m.pc.selected[0] >= 2)
    conflict = explain_infeasibility(m)
    assert {"product", "x <= 1"} <= set(conflict)
    assert not conflict.is_irreducible


def test_a_feasible_model_is_refused():
    with pytest.raises(ValueError, match="is feasible"):
        explain_infeasibility(small_model())
