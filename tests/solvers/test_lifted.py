"""spca.misdo under the search gives what its rows, read one by one, give."""

import pickle

import numpy as np
import pyomo.environ as pyo
import pytest
from pyomo.contrib.solver.common.util import IncompatibleModelError

from pyomo_spca import SparsePCABlock
from tests.models import (
    best_variance,
    correlations,
    loadings,
    plain_model,
    snapshot,
    solve,
    transformed,
)
from tests.random_hosts import random_host, supports

SIGMA = correlations(6)


def lifted(block):
    return np.reshape([entry.value for entry in block.lifted.values()], (len(block.features), -1))


def add_random_rows(m, rng):
    m.on_lifted = pyo.ConstraintList()
    for _ in range(rng.integers(1, 3)):
        pc, other = (m.pc[int(i)] for i in rng.integers(len(m.pc), size=2))
        x, p = pc.lifted, len(pc.features)
        i, j = map(int, rng.choice(p, 2, replace=False))
        form = sum(float(rng.normal()) * entry for entry in x.values())
        match rng.integers(8):
            case 0:
                for row in range(p):
                    m.on_lifted.add(sum(x[row, column] for column in range(p)) == 0)
            case 1:
                for row in range(p):
                    x[row, row].setub(0.6)
            case 2:
                for row in range(p):
                    m.on_lifted.add(x[row, row] >= 0.2 * pc.selected[row])
            case 3:
                x[i, j].fix(float(rng.choice([0, 0.1])))
            case 4:
                m.on_lifted.add(form <= -0.2)
            case 5:
                m.on_lifted.add(x[i, i] + other.lifted[j, j] + 0.3 * pc.selected[j] >= 0.7)
            case 6:
                m.on_lifted.add(x[i, j] - 0.3 * pc.variance / (pc.matrix.magnitude or 1) >= -0.1)
            case 7:
                m.goal.expr += 0.3 * m.weight * form


def check_rows_on_lifted(seed):
    host = random_host(seed, features=5, k=3, nonnegative=0)
    m = transformed(host.build(), "spca.misdo")
    m.weight = host.weight
    add_random_rows(m, np.random.default_rng(seed))
    written, before = m.clone(), snapshot(m)
    for pc in written.pc.values():
        pc.misdo.at_least_one = sum(pc.selected.values()) >= 1
    results, expected = (
        solve(m, **({} if seed % 3 else {"cuts": ["duality", "gershgorin"]})),
        solve(written),
    )
    assert snapshot(m) == before
    assert results.extra_info.status == expected.extra_info.status
    if results.extra_info.status == "optimal":
        assert m.goal() / m.weight == pytest.approx(written.goal() / m.weight, rel=2e-4, abs=1e-4)
        for pc in m.pc.values():
            assert np.linalg.eigvalsh(lifted(pc))[0] >= -1e-6
            rows = [*pc.misdo.big_m_diagonal.values(), pc.misdo.trace, *m.on_lifted.values()]
            assert min(row.slack() for row in rows) >= -1e-5


@pytest.mark.parametrize("seed", range(24))
def test_priced_rows_equal_written_rows_on_random_hosts(seed):
    check_rows_on_lifted(seed)


def test_an_untouched_block_is_searched_also_as_a_copy():
    m = transformed(plain_model(sigma := correlations(30, rows=40), 3), "spca.misdo")
    for copy in (m, m.clone(), pickle.loads(pickle.dumps(m))):
        info = solve(copy).extra_info
        assert (info.status, info.rank_one, info.rounds) == ("optimal", True, 0)
        assert lifted(copy.pc) == pytest.approx(np.outer(loadings(copy.pc), loadings(copy.pc)))
    assert m.goal() == pytest.approx(best_variance(sigma, 3))


def test_rows_that_sum_to_zero_are_neutral_loadings_in_a_pool_and_when_lazy():
    def neutral(support):
        centring = np.eye(len(support)) - 1 / len(support)
        return np.linalg.eigvalsh(centring @ SIGMA[np.ix_(support, support)] @ centring)[-1]

    def sums(m):
        return [sum(m.pc.lifted[i, j] for j in range(6)) == 0 for i in range(6)]

    expected = sorted(map(neutral, supports(6, 3)), reverse=True)
    m = transformed(plain_model(SIGMA, 3), "spca.misdo")
    assert solve(m, lazy_constraints=sums).extra_info.rank_one
    assert (m.goal(), loadings(m.pc).sum()) == pytest.approx((expected[0], 0), abs=1e-5)
    m.sums = pyo.ConstraintList(rule=sums)
    info = solve(m, solutions=7).extra_info
    assert info.status == "optimal"
    assert [s.objective for s in info.solutions] == pytest.approx(expected[:7], 1e-4)


def test_an_edited_formulation_is_solved_as_it_stands():
    def after(edit):
        edit((m := transformed(plain_model(SIGMA, 2), "spca.misdo")).pc)
        pyo.assert_optimal_termination(solve(m))
        return m.goal() / best_variance(SIGMA, 2)

    assert after(lambda pc: pc.misdo.trace.set_value(pc.misdo.trace.body == 0.5)) == pytest.approx(
        0.5
    )
    assert after(lambda pc: pc.misdo.semidefinite.deactivate()) > 0.999
    assert after(lambda pc: pc.misdo.at_most_k.set_value(sum(pc.selected.values()) <= 3)) > 1.01
    assert after(lambda pc: setattr(pc.selected, "domain", pyo.UnitInterval)) > 1.01


def test_rows_on_lifted_beside_rows_on_loadings_are_refused():
    m = pyo.ConcreteModel()
    m.pc = SparsePCABlock([1, 2], sigma=SIGMA, k=2)
    transformed(m, "spca.misdo", targets=m.pc[1])
    m.row = pyo.Constraint(expr=m.pc[1].lifted[0, 0] + m.pc[2].loading[0] >= 1.5)
    with pytest.raises(IncompatibleModelError, match="write those rows on the loadings"):
        solve(m)
