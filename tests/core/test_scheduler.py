"""The scheduler shares work fairly, and a contradicted bound is an error."""

import math

import numpy as np
import pytest

from pyomo_spca import InvalidBoundError, sparse_pca
from pyomo_spca.core.common.certificate import Tolerance
from pyomo_spca.core.common.clock import Clock
from pyomo_spca.core.common.progress import Progress
from pyomo_spca.core.matrix import Matrix
from pyomo_spca.core.methods.scheduler import Method, Scheduler
from tests.models import correlations, plain_model, solve, transformed


class Counted(Method):
    def __init__(self, weight, overrun=1.0, least_turn=0.0):
        self.weight, self.overrun, self.least_turn, self.turns = weight, overrun, least_turn, []

    def share(self, elapsed):
        return self.weight

    def run(self, work):
        self.turns.append(work * self.overrun)
        return self.turns[-1]


def run(*methods):
    progress = Progress(Tolerance(0, 0), Clock(math.inf), math.inf, "test")
    total = Scheduler(progress, methods).run(1e12)
    return [sum(method.turns) / total for method in methods]


def test_work_follows_the_shares():
    assert run(Counted(3), Counted(1), Counted(0)) == pytest.approx([0.75, 0.25, 0], abs=0.01)


def test_a_method_that_overruns_cannot_hold_the_others_up():
    assert run(Counted(1, overrun=20), Counted(1)) == pytest.approx([0.5, 0.5], abs=0.01)


def test_a_method_that_restarts_gets_long_turns_or_all_the_time():
    beside, alone = Counted(1, least_turn=5e9), Counted(1, least_turn=5e9)
    assert run(beside, Counted(1)) == pytest.approx([0.5, 0.5], abs=0.01)
    assert min(beside.turns) >= 5e9
    run(alone)
    assert alone.turns == [1e12]


def test_ctrl_c_on_a_share_stops_the_whole_clock():
    clock = Clock(100)
    one, other = clock.share(2), clock.share(4)
    assert other.time_limit == pytest.approx(25, abs=1)
    one.interrupt()
    assert clock.expired
    assert other.expired


def test_a_contradicted_bound_is_an_error_in_a_function(monkeypatch):
    monkeypatch.setattr(Matrix, "largest_magnitudes", lambda m, count, _: np.zeros((m.size, count)))
    with pytest.raises(InvalidBoundError, match="gershgorin"):
        sparse_pca(sigma=correlations(), k=3)


def test_a_contradicted_bound_is_an_error_in_the_conic_solver(monkeypatch):
    monkeypatch.setattr("pyomo_spca.core.conic.clarabel._bound", lambda *_: 0.0)
    with pytest.raises(InvalidBoundError, match="cones"):
        solve(transformed(plain_model(correlations(), 3), "spca.socp"), "spca.conic")


@pytest.mark.parametrize("option", [{"time_limit": True}, {"rel_gap": -1}, {"threads": 1.5}])
def test_functions_and_solvers_refuse_the_same_options(option):
    with pytest.raises((TypeError, ValueError), match=f"{next(iter(option))} must be"):
        sparse_pca(sigma=correlations(), k=3, **option)
    with pytest.raises((TypeError, ValueError), match=f"{next(iter(option))} must be"):
        solve(plain_model(correlations(), 3), **option)


@pytest.mark.parametrize("name", ["standardize", "nonnegative", "tee", "n_jobs"])
def test_text_is_no_flag(name):
    with pytest.raises(TypeError, match=name):
        sparse_pca(sigma=correlations(), k=3, **{name: "no"})
