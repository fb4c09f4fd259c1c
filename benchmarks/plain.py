"""The plain problem: python benchmarks/plain.py [--data FOLDER] [section ...]"""

import os
import subprocess
import sys
import tempfile
from functools import partial
from statistics import geometric_mean

import numpy as np
from matrices import load_sigma
from suite import (
    check,
    plain_model,
    print_header,
    print_row,
    reference_rows,
    run_sections,
    solve,
    timed,
)

from pyomo_spca import sparse_pca

_SOLVE_WINE = """
import sys, numpy
from pyomo_spca import sparse_pca
assert sparse_pca(sigma=numpy.load(sys.argv[1]), k=5).status == "optimal"
"""
_SOLVE_NOISE = """
import numpy
from pyomo_spca import sparse_pca
sparse_pca(data=numpy.random.default_rng(0).normal(size=(100, 100)), k=12, standardize=True)
"""


def through_pyomo(sigma, k):
    results = solve(plain_model(k, sigma=sigma))[0]
    assert results.solver.termination_condition == "optimal"
    return results.problem.lower_bound


def suite():
    """milliseconds, the median of five, against the recorded times of Optimal-SPCA"""
    print_header("instance", "p", "k", "optimum", "sparse_pca", "spca.oa", "peer", "ratio")
    ratios, overheads = [], []
    for row in reference_rows("plain"):
        if row["k"] > 20 or row["p"] > 1082:
            continue
        sigma, k = load_sigma(row["instance"]), row["k"]
        result, seconds = timed(partial(sparse_pca, sigma=sigma, k=k), 5)
        in_model, through = timed(partial(through_pyomo, sigma, k), 5)
        assert result.status == "optimal"
        for value in (result.variance, in_model):
            check(abs(value / row["optimum"] - 1) <= 1e-4, row)
        ratios.append(row["peer_seconds"] / seconds)
        overheads.append(through - seconds)
        times = [f"{1e3 * t:.1f}" for t in (seconds, through)]
        peer = f"{1e3 * row['peer_seconds']:.0f}{' (open)' if row['peer_seconds'] >= 20 else ''}"
        case = row["instance"], row["p"], k, f"{result.variance:.6f}"
        print_row(*case, *times, peer, f"{ratios[-1]:.0f}")
    print(f"\n{len(ratios)} cases proven and equal to the reference.")
    print(f"Ratio: {geometric_mean(ratios):.0f} in geometric mean, {min(ratios):.0f} at least.")
    print(f"Building and solving a Pyomo model adds at most {1e3 * max(overheads):.0f} ms.")


def start():
    """seconds for a new process to import the package and solve wine"""
    with tempfile.TemporaryDirectory() as cache:
        environment = {**os.environ, "NUMBA_CACHE_DIR": cache}
        np.save(wine := f"{cache}/wine.npy", load_sigma("wine"))
        command = [sys.executable, "-c", _SOLVE_WINE, wine]
        run = partial(subprocess.run, command, env=environment, check=True)
        first, later = timed(run)[1], timed(run, 5)[1]
        run = partial(
            subprocess.run, [sys.executable, "-c", _SOLVE_NOISE], env=environment, check=True
        )
        relaxed = timed(run)[1] - timed(run)[1]
    print(f"{later:.2f}, and {first - later:.1f} more the first time, to compile the kernels.")
    print(f"The first solve that branches on the semidefinite bound takes {relaxed:.1f} more.")


if __name__ == "__main__":
    run_sections(suite, start)
