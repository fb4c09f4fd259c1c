"""What the benchmarks share: the reference matrices, timing and tables.

The matrices and reference values are not part of the project. They are read from the
folder `shared` beside the checkout.
"""

import csv
import multiprocessing
import re
import statistics
import sys
import time
from pathlib import Path

import numpy as np
import psutil
import pyomo.environ as pyo

from pyomo_spca import SparsePCABlock, sparse_pca

SHARED = Path(__file__).resolve().parents[2] / "shared"


def load_input(name):
    """Return the keywords that pass an instance as it is stored: a matrix, or raw data."""
    with np.load(SHARED / "data" / f"{name}.npz") as stored:
        if "sigma" in stored:
            return {"sigma": stored["sigma"]}
        return {"data": stored["data"].astype(float), "standardize": True}


def load_sigma(name):
    """Return an instance as a p x p matrix."""
    stored = load_input(name)
    return stored["sigma"] if "sigma" in stored else np.corrcoef(stored["data"], rowvar=False)


def reference_rows(suite):
    """Return the rows of the "plain" or the "embedded" suite, with None for an empty cell."""

    def parse(column, cell):
        if column in ("model", "instance"):
            return cell
        return None if not cell else int(cell) if column in ("p", "k") else float(cell)

    with open(SHARED / f"{suite}.csv", newline="") as file:
        return [{c: parse(c, cell) for c, cell in row.items()} for row in csv.DictReader(file)]


def timed(function, repeats=1):
    """Return the function's result and the median of its times in seconds."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = function()
        times.append(time.perf_counter() - start)
    return result, statistics.median(times)


def plain_model(k, **matrix):
    """Return the model that maximises one block's variance."""
    m = pyo.ConcreteModel()
    m.pc = SparsePCABlock(k=k, **matrix)
    m.goal = pyo.Objective(expr=m.pc.variance, sense=pyo.maximize)
    return m


def solve(model, solver="spca.oa", **options):
    """Return the results of a solve, and its seconds."""
    return timed(lambda: pyo.SolverFactory(solver).solve(model, **options))


def warm_up():
    """Load the kernels and libraries, so that no case pays for them."""
    data = np.random.default_rng(0).normal(size=(30, 12))
    sparse_pca(data=data, k=4)
    solve(plain_model(4, data=data), "spca.relax_round")


def in_new_process(prepare, *arguments):
    """Time the function that `prepare` returns. Return its result, seconds and added peak MB."""
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(_measure, (prepare, arguments))


def _measure(prepare, arguments):
    warm_up()
    function = prepare(*arguments)
    # On Linux, this resets the peak. Otherwise it would be that of the parent or of `prepare`.
    Path("/proc/self/clear_refs").write_text("5")
    before = psutil.Process().memory_info().rss
    result, seconds = timed(function)
    peak = re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text()).group(1)
    return result, seconds, (1024 * int(peak) - before) / 1e6


def run_sections(*sections):
    """Run the sections that the command line names, or else all of them."""
    by_name = {section.__name__: section for section in sections}
    if unknown := set(sys.argv[1:]) - set(by_name):
        sys.exit(f"unknown section {unknown.pop()!r}: choose from {', '.join(by_name)}")
    warm_up()
    for name in sys.argv[1:] or by_name:
        print(f"\n## {name}: {by_name[name].__doc__}\n")
        by_name[name]()


def print_header(*columns):
    """Start a Markdown table."""
    print_row(*columns)
    print_row(*["---"] * len(columns))


def print_row(*cells):
    """Print one row of a Markdown table."""
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)
