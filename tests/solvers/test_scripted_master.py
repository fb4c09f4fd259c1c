"""What a master says is checked: its time-outs, missing bounds and wrong bounds."""

import math
import time
from dataclasses import replace

import pytest

from pyomo_spca.core.common.errors import InvalidBoundError
from pyomo_spca.core.host.master import MasterResult
from pyomo_spca.solvers.backends.generic import GenericMaster
from tests.models import best_variance, correlations, plain_model, snapshot, solve

SIGMA = correlations(8)
BEST = best_variance(SIGMA, 3)


@pytest.fixture
def solve_with(monkeypatch):
    """Return a function that solves with each result after the first rewritten by a script."""

    def run(script, model=None, **options):
        honest, calls = GenericMaster.solve, []

        def scripted(self, *arguments, **keywords):
            calls.append(honest(self, *arguments, **keywords))
            return calls[0] if len(calls) == 1 else script(calls[-1])

        monkeypatch.setattr(GenericMaster, "solve", scripted)
        return solve(model or plain_model(SIGMA, 3), cuts=(), **options)

    return run


def test_a_master_stopped_with_nothing_leaves_the_last_bound(solve_with):
    results = solve_with(lambda _: MasterResult("stopped", math.inf, [], 0))
    assert results.solver.termination_condition == "feasible"
    assert results.problem.lower_bound <= BEST < results.problem.upper_bound < math.inf


def test_optimal_without_a_bound_is_no_certificate(solve_with):
    def no_bound(result):
        return replace(result, status="optimal", bound=math.inf)

    assert solve_with(no_bound).solver.termination_condition == "feasible"


@pytest.mark.parametrize(("status", "bound"), [("optimal", 0.0), ("infeasible", -math.inf)])
def test_a_bound_below_a_known_value_is_an_error(solve_with, status, bound):
    with pytest.raises(InvalidBoundError, match="master reported .* a known feasible point"):
        solve_with(lambda _: MasterResult(status, bound, [], 0))


def test_a_master_with_a_wide_gap_still_gives_a_valid_bound():
    results = solve(plain_model(SIGMA, 3), cuts="duality", solver_options={"mip_rel_gap": 0.1})
    assert results.problem.upper_bound >= BEST


def test_ctrl_c_returns_the_incumbent_and_leaves_the_model(solve_with):
    def press(_):
        raise KeyboardInterrupt

    model = plain_model(SIGMA, 3)
    before = snapshot(model)
    results = solve_with(press, model)
    assert results.extra_info.status == "interrupted"
    assert model.pc.variance.value <= BEST + 1e-12 <= results.problem.upper_bound
    assert snapshot(model) == before


def test_a_master_that_uses_all_its_time_still_gives_its_points(monkeypatch):
    honest, now = GenericMaster.solve, [0.0]

    def slow(self, seconds, *arguments):
        result = honest(self, seconds, *arguments)
        now[0] += seconds
        return replace(result, status="stopped")

    monkeypatch.setattr(GenericMaster, "solve", slow)
    monkeypatch.setattr(time, "perf_counter", lambda: now[0])
    results = solve(plain_model(SIGMA, 3), cuts=(), time_limit=60)
    assert 0 < results.problem.lower_bound <= BEST * (1 + 1e-9)
