"""What the benchmarks share: the reference matrices, timing and tables.

The matrices and reference values are not part of the project. They are read from the
folder `shared` beside the checkout.
"""

import csv
import statistics
import time
from pathlib import Path

import numpy as np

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


def print_header(*columns):
    """Start a Markdown table."""
    print_row(*columns)
    print_row(*["---"] * len(columns))


def print_row(*cells):
    """Print one row of a Markdown table."""
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)
