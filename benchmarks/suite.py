"""What the benchmarks share: the command line, reference values, timing and tables."""

import argparse
import csv
import multiprocessing
import re
import statistics
import sys
import time
from pathlib import Path

import matrices
import numpy as np
import psutil
import pyomo.environ as pyo

from pyomo_spca import SparsePCABlock, sparse_pca

REFERENCE = Path(__file__).parent / "reference"


def reference_rows(suite):
    """Return the rows of a file in `reference`, with None for an empty cell."""

    def parse(cell):
        try:
            return int(cell) if cell.isdigit() else float(cell)
        except ValueError:
            return cell or None

    with open(REFERENCE / f"{suite}.csv", newline="") as file:
        return [{c: parse(cell) for c, cell in row.items()} for row in csv.DictReader(file)]


def check(agrees, *case):
    """Stop if a result differs from its reference value, which holds only for the real data."""
    assert agrees or matrices.folder() is None, case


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
    parser = argparse.ArgumentParser(description=sys.modules["__main__"].__doc__)
    parser.add_argument("sections", nargs="*", help=f"any of {', '.join(by_name)}")
    parser.add_argument("--data", type=Path, help="the folder of the public matrices, as NAME.npz")
    arguments = parser.parse_args()
    if unknown := set(arguments.sections) - set(by_name):
        parser.error(f"unknown section {unknown.pop()!r}: choose from {', '.join(by_name)}")
    if arguments.data is None:
        print("No --data: generated matrices stand in, and no reference value or time applies.")
    elif not arguments.data.is_dir():
        parser.error(f"{arguments.data} is not a folder")
    else:
        matrices.use_folder(arguments.data)
    warm_up()
    for name in arguments.sections or by_name:
        print(f"\n## {name}: {by_name[name].__doc__}\n")
        by_name[name]()


def print_header(*columns):
    """Start a Markdown table."""
    print_row(*columns)
    print_row(*["---"] * len(columns))


def print_row(*cells):
    """Print one row of a Markdown table."""
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)
