"""A user's cut family and formulation work on every master, and their faults are named."""

import numpy as np
import pyomo.environ as pyo
import pytest
from pyomo.contrib.solver.common.util import IncompatibleModelError

from pyomo_spca import InvalidBoundError
from pyomo_spca.extend import (
    Cut,
    CutFamily,
    Duality,
    Formulation,
    Gershgorin,
    Lifting,
    PSDCone,
    check_cuts,
)
from tests.models import best_variance, correlations, plain_model, snapshot, solve, transformed
from tests.random_hosts import random_host

SIGMA = correlations(5)
MASTERS = [
    "highs",
    "glpk",
    "cbc",
    *(f"{v}_persistent" for v in ("scip", "gurobi", "cplex", "xpress")),
]


class Pointwise(CutFamily):
    """Exact at one support, with negative slopes on it."""

    def cuts_at(self, side, support):
        reach = 2 * side.k * np.abs(side.matrix).max()
        slopes = np.full(side.size, reach)
        slopes[support] = -reach
        yield Cut(side.value(support) + reach * len(support), slopes)


class Discs(CutFamily):
    """Gershgorin's discs with no initial cuts, and with the anchor's own term as a slope."""

    has_anchors = True

    def cuts_at(self, side, support):
        for i in support:
            yield Cut(0, np.where(np.arange(side.size) == i, side.diagonal, abs(side.matrix[i])), i)


def family(*cuts, **attributes):
    return type("Mine", (CutFamily,), {"initial_cuts": lambda *_: cuts, **attributes})()


class Trace(CutFamily):
    """Valid only for a semidefinite matrix."""

    def initial_cuts(self, side):
        yield Cut(0, side.diagonal)


class Semidefinite(Formulation):
    NAME, LIFTS = "test.semidefinite", True

    def build(self, block, rows, options):
        lifting = Lifting(block, rows)
        lifting.add_big_m()
        rows.inner = pyo.Block()
        rows.inner.cone = PSDCone(lifting.entries)

    @classmethod
    def is_exact(cls, block):
        return True


class Linear(Formulation):
    NAME = "test.linear"

    def build(self, block, rows, options):
        rows.trace = pyo.Constraint(expr=block.variance <= 0.5 * sum(block.selected.values()))


@pytest.mark.parametrize("cuts", [Duality(), Gershgorin(), Pointwise(), Discs()])
def test_valid_families_pass_the_checker(cuts):
    assert check_cuts(cuts) > 100


def test_the_checker_shows_an_invalid_cut():
    assert check_cuts(Trace(), [SIGMA], signs=[1]) == 5
    with pytest.raises(InvalidBoundError, match=r"initial cut .* trace allows .* on \[0, 1\]"):
        check_cuts(Trace())
    with pytest.raises(InvalidBoundError, match="allows 1 on"):
        check_cuts(family(*(Cut(1, anchor=i) for i in range(5)), has_anchors=True), [SIGMA])
    with pytest.raises(ValueError, match="no cut"):
        check_cuts(CutFamily(), [SIGMA])


@pytest.mark.parametrize("cut", [Cut(np.nan), Cut(1, [1, 2]), Cut(1, anchor=0), (1, 0)])
def test_a_malformed_cut_names_its_family(cut):
    with pytest.raises(ValueError, match="family mine gave a faulty cut"):
        solve(plain_model(SIGMA, 2), cuts=[family(cut)])


def test_a_solve_notices_a_cut_that_is_invalid_where_it_looks():
    with pytest.raises(InvalidBoundError, match="mine allows 0.5 .*check_cuts"):
        solve(plain_model(SIGMA, 3), cuts=[family(cuts_at=lambda *_: Cut(0.5))])


def check_families(seed):
    host = random_host(seed, features=6, k=3)
    cuts = [[Pointwise()], [Discs(), "duality"], [Pointwise(), Discs(), "gershgorin"]][seed % 3]
    host.check(model := host.build(), solve(model, cuts=cuts))


@pytest.mark.parametrize("seed", range(18))
def test_a_user_s_families_equal_enumeration_on_random_hosts(seed):
    check_families(seed)


@pytest.mark.parametrize("name", MASTERS)
def test_every_master_takes_a_user_s_cuts_and_formulation(name, require_solver):
    m, best = plain_model(SIGMA, 2), best_variance(SIGMA, 2)
    info = solve(m, mip_solver=require_solver(name), cuts=[Pointwise()]).extra_info
    assert (info.status, m.goal()) == ("optimal", pytest.approx(best))
    assert info.cuts_by_kind["pointwise"] > 0
    info = solve(transformed(m, "test.semidefinite"), mip_solver=name).extra_info
    assert (info.status, info.rank_one, m.goal()) == ("optimal", True, pytest.approx(best))


def test_a_formulation_without_loadings_is_solved_as_written_and_reversed():
    m, transformation = plain_model(SIGMA, 2), pyo.TransformationFactory("test.linear")
    solve(m)
    before, token = snapshot(m), transformation.apply_to(m)
    pyo.assert_optimal_termination(solve(m))
    assert (m.goal(), m.pc.loading[0].value) == (1, None)
    m.cap = pyo.Constraint(expr=m.pc.loading[0] <= 0.1)
    with pytest.raises(IncompatibleModelError, match="does not see loadings"):
        solve(m)
    m.del_component(m.cap)
    transformation.apply_to(m, reverse=token)
    assert snapshot(m) == before


def test_a_misdeclared_formulation_is_refused():
    with pytest.raises(ValueError, match="spca.misdo is taken"):
        type("Thief", (Formulation,), {"NAME": "spca.misdo"})
    type("Forgetful", (Semidefinite,), {"NAME": "test.forgetful", "LIFTS": False})
    before = snapshot(m := plain_model(SIGMA, 2))
    with pytest.raises(TypeError, match="LIFTS = True"):
        transformed(m, "test.forgetful")
    assert snapshot(m) == before
    assert not hasattr(m.pc, "lifted")
