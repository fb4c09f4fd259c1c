"""Time limits, Ctrl-C, progress, threads and clusters."""

import _thread
import functools
import os
import threading

import joblib
import numpy as np
import pyomo.environ as pyo
import pytest

from pyomo_spca import sparse_pca, sparse_pca_path
from pyomo_spca.analysis.solving import new_search
from pyomo_spca.core.common.options import Settings
from pyomo_spca.core.inputs.matrices import read_matrix
from pyomo_spca.core.methods import scheduler
from pyomo_spca.core.methods.ladder import Ladder
from pyomo_spca.core.plain.problem import Problem
from pyomo_spca.core.support.eigenvalue import Eigenvalue
from pyomo_spca.core.tree import parallel
from tests.models import best_variance, correlations, plain_model, solve
from tests.random_hosts import random_host

NOISE = correlations(100, rows=100)
SMALL = correlations(60, rows=100)


@pytest.fixture
def early_lanes(monkeypatch):
    """Split even a short search between workers."""
    monkeypatch.setattr(parallel, "_SERIAL_WORK", 10**6)


@pytest.fixture
def short_rounds(monkeypatch):
    """Treat a small solve as a long one, which spends most of its work on open bounds."""
    for name in ("FIRST_ROUND", "LONGEST_ROUND"):
        monkeypatch.setattr(scheduler, name, 20_000)
    monkeypatch.setattr(scheduler, "_is_late", lambda clock: True)


@functools.cache
def near_optimum():
    """Return the best value at k = 25 that 0.3 s of work on local search finds."""
    search = new_search(Problem(Eigenvalue(read_matrix(sigma=NOISE)), 25), Settings.read())
    search.heuristic.run(3e8)
    return search.progress.value


@pytest.mark.parametrize("seconds", [0, 0.3])
def test_a_time_limit_returns_a_support_and_a_valid_bound(seconds):
    result = sparse_pca(sigma=NOISE, k=25, time_limit=seconds)
    assert result.status == "time_limit"
    assert result.loadings @ NOISE @ result.loadings == pytest.approx(result.variance)
    assert result.bound > near_optimum()
    for solver in ("spca.oa", "spca.relax_round"):
        m = plain_model(NOISE, 25)
        assert solve(m, solver, time_limit=seconds).problem.upper_bound > m.goal() > 1
    path = sparse_pca_path(sigma=NOISE, k_max=25, time_limit=seconds)
    assert path[-1].status == "time_limit"
    assert (np.diff([[r.variance, r.bound] for r in path], axis=0) >= -1e-12).all()


@pytest.mark.parametrize("route", ["function", "threads", "model", "host", "master"])
def test_ctrl_c_returns_a_support_and_a_valid_bound(route, request):
    known = near_optimum()
    m = plain_model(NOISE, 25)
    if route == "host":
        m.row = pyo.Constraint(expr=sum(m.pc.selected.values()) >= 2)
    timer = threading.Timer(1, _thread.interrupt_main)
    request.addfinalizer(timer.cancel)
    timer.start()
    if route in ("function", "threads"):
        result = sparse_pca(sigma=NOISE, k=25, threads=1 + (route == "threads"))
        status, value, bound = result.status, result.variance, result.bound
    else:
        results = solve(m, cuts="duality" if route == "master" else "search")
        status, value, bound = results.extra_info.status, m.goal(), results.problem.upper_bound
    assert status == "interrupted"
    assert bound > max(value, known)


@pytest.mark.usefixtures("short_rounds")
def test_every_bound_on_the_way_down_is_valid():
    steps = 0
    for seed in range(10):
        sigma = correlations(14, seed, rows=100)
        bounds = [point.bound for point in sparse_pca(sigma=sigma, k=6).history]
        assert bounds == sorted(bounds, reverse=True)
        assert bounds[-1] >= best_variance(sigma, 6)
        steps += len(set(bounds))
    assert steps > 30


@pytest.mark.usefixtures("short_rounds")
def test_ladders_and_lanes_lose_no_optimum_of_a_host(monkeypatch):
    monkeypatch.setattr(parallel, "_SERIAL_WORK", 1000)
    climbs, climb = [], Ladder.run
    monkeypatch.setattr(Ladder, "run", lambda *a: climbs.append(1) or climb(*a))
    for seed in range(60):
        host = random_host(seed)
        m = host.build()
        host.check(m, solve(m, threads=2))
    assert climbs


def test_tee_prints_progress(capsys):
    sparse_pca(sigma=SMALL, k=4, tee=True)
    lines = capsys.readouterr().out.splitlines()
    assert len(lines) >= 2
    assert lines[-1].startswith("optimal")


def assert_same_as_one_thread(**workers):
    alone, shared = sparse_pca(sigma=SMALL, k=9), sparse_pca(sigma=SMALL, k=9, **workers)
    assert shared.status == "optimal"
    assert (shared.support, shared.bound, shared.nodes) == (alone.support, alone.bound, alone.nodes)


@pytest.mark.usefixtures("early_lanes")
@pytest.mark.parametrize("workers", [{"threads": 3}, {"n_jobs": 2}])
def test_workers_change_nothing(workers, caplog):
    assert_same_as_one_thread(**workers)
    assert not caplog.text


@pytest.mark.usefixtures("early_lanes")
def test_a_dask_cluster_does_the_work(caplog):
    from distributed import Client, get_task_stream

    with (
        Client(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None),
        joblib.parallel_config("dask"),
        get_task_stream() as stream,
    ):
        assert_same_as_one_thread(n_jobs=2)
    assert any("_advance_remotely" in str(task["key"]) for task in stream.data)
    assert "A worker failed" not in caplog.text


@pytest.mark.usefixtures("early_lanes")
def test_a_lost_worker_costs_no_node(monkeypatch, caplog):
    deaths, delayed = iter([lambda *_: os._exit(1)]), joblib.delayed
    monkeypatch.setattr(joblib, "delayed", lambda job: delayed(next(deaths, job)))
    assert_same_as_one_thread(n_jobs=2)
    assert "A worker failed" in caplog.text
