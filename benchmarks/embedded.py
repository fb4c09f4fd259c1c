"""Blocks inside host models: python benchmarks/embedded.py [--data FOLDER] [section ...]"""

import gc
from statistics import geometric_mean

import pyomo.environ as pyo
from embedded_models import MODELS, OTHER_MODELS, build
from matrices import load_sigma
from suite import (
    check,
    print_header,
    print_row,
    reference_rows,
    run_sections,
    solve,
)

from pyomo_spca.core.common.errors import MasterError

NO_SEARCH = ("duality", "gershgorin")
MASTERS = ("glpk", "gurobi", "cplex", "xpress", "scip")


def ending(results, seconds):
    info = results.extra_info
    return f"{seconds:.2f}" if info.status == "optimal" else f"gap {info.gap:.1%}"


def proven_value(row, **options):
    """Solve a reference model, check it against the reference, and return value and seconds."""
    model = build(row["model"], row["instance"], row["k"])
    gc.collect()  # Or the baseline's garbage would be collected in this solve's time.
    results, seconds = solve(model, time_limit=30, **options)
    pyo.assert_optimal_termination(results)
    value = pyo.value(model.goal)
    ends = [row["optimum"]] if row["optimum"] else [row["baseline_value"], row["baseline_bound"]]
    check(min(ends) * (1 - 1e-4) <= value <= max(ends) * (1 + 1e-4), row)
    return value, seconds


def suite():
    """seconds on HiGHS with the defaults, and on Gurobi with the search off for at most 10 s"""
    print_header("model", "instance", "k", "optimum", "HiGHS", "our outer approximation on Gurobi")
    times, ratios = [], []
    for row in reference_rows("embedded"):
        case = row["model"], row["instance"], row["k"]
        value, seconds = proven_value(row)
        times.append(seconds)
        try:
            other = solve(
                build(*case), mip_solver="gurobi", cuts=NO_SEARCH, time_limit=10, threads=1
            )
        except MasterError as error:
            print_row(*case, f"{value:.5f}", f"{seconds:.3f}", str(error)[:60])
            continue
        if other[1] > 1:
            ratios.append(min(other[1], 10) / seconds)
        print_row(*case, f"{value:.5f}", f"{seconds:.3f}", ending(*other))
    print(f"\n{len(times)} models proven, the slowest in {max(times):.2f} s.")
    print(f"On the {len(ratios)} where Gurobi needs over 1 s: {geometric_mean(ratios):.0f}x.")


def masters():
    """the reference models at k = 5 on each master, with the search off"""
    print_header("mip_solver", "proven within 3 s", "equal to the reference", "master calls")
    rows = [row for row in reference_rows("embedded") if row["k"] == 5 and row["optimum"]]
    for name in ("highs", *MASTERS):
        proven = equal = calls = 0
        for row in rows:
            model = build(row["model"], row["instance"], row["k"])
            try:
                info = solve(model, mip_solver=name, cuts=NO_SEARCH, time_limit=3)[0].extra_info
            except MasterError:
                continue  # Too large for the free edition.
            proven, calls = proven + (info.status == "optimal"), calls + info.rounds
            equal += info.status == "optimal" and abs(model.goal() / row["optimum"] - 1) <= 1e-4
        print_row(name, f"{proven} of {len(rows)}", equal, calls)


def held_out():
    """seconds on HiGHS, or the gap after 10 s. robust takes 150 columns of raw data"""
    cases = [
        *(("song", 10), ("gait", 10), ("voice", 10), ("snp500", 10), ("micromass", 10)),
        *(("communities", 20), ("arrhythmia", 20), ("eisen2", 20), ("micromass", 20)),
    ]
    print_header("model", *(f"{name}, k = {k}" for name, k in cases))
    for model in (name for name in MODELS if name != "robust"):
        print_row(model, *(ending(*solve(build(model, *case), time_limit=10)) for case in cases))
    cases = [(name, k) for name in ("colon", "leukemia", "arcene") for k in (10, 20)]
    print()
    print_header("model", *(f"{name}, k = {k}" for name, k in cases))
    print_row("robust", *(ending(*solve(build("robust", *c), time_limit=10)) for c in cases))


def other_hosts():
    """seconds on HiGHS, or the gap after 10 s"""
    print_header("model", "instance", "k", "defaults", "no search")
    for model, make in OTHER_MODELS.items():
        for name, k in [("communities", 10), ("arrhythmia", 15)]:
            options = {}, {"cuts": NO_SEARCH}
            runs = [solve(make(load_sigma(name), k), time_limit=10, **o) for o in options]
            print_row(model, name, k, *(ending(*run) for run in runs))


if __name__ == "__main__":
    run_sections(suite, masters, held_out, other_hosts)
