"""Relaxations and transformations.

python benchmarks/relaxations.py [--data FOLDER] [section ...]"""

from functools import partial

import pyomo.environ as pyo
from matrices import load_sigma
from suite import (
    in_new_process,
    plain_model,
    print_header,
    print_row,
    run_sections,
    solve,
    timed,
)

#: Gaps in % from Bertsimas, Cory-Wright and Pauphilet (2022): the standard relaxation, and
#: the same with 20 eigenvector cuts.
PUBLISHED = {
    "pitprops": {5: (1.51, 0.72), 10: (5.29, 1.12)},
    "miniboone": {5: (0.0, 0.0), 10: (0.0, 0.0), 20: (0.0, 0.0)},
    "communities": {5: (0.07, 0.07), 10: (0.66, 0.66), 20: (3.32, 2.23)},
    "arrhythmia": {5: (3.37, 1.39), 10: (3.01, 1.33), 20: (8.87, 4.48)},
    "micromass": {5: (0.04, 0.01), 10: (0.63, 0.32), 20: (13.1, 5.88)},
}
CASES = [(name, k) for name, gaps in PUBLISHED.items() for k in gaps]


def relax_and_round(name, k, **options):
    return solve(plain_model(k, sigma=load_sigma(name)), "spca.relax_round", **options)


def _prepare_default(name, k):
    sigma = load_sigma(name)
    return lambda: dict(solve(plain_model(k, sigma=sigma), "spca.relax_round")[0].extra_info)


def defaults():
    """spca.relax_round with no options, beside Clarabel on the standard cone program"""
    header = "gap %", "published, 20 cuts", "bound from", "seconds", "MB", "Clarabel s", "ratio"
    print_header("instance", "k", *header)
    for name, k in [*CASES, ("colon", 100), ("colon", 200)]:
        info, seconds, memory = in_new_process(_prepare_default, name, k)
        published, clarabel = PUBLISHED.get(name, {}).get(k, "--")[1], ("-", "-")
        if name in ("pitprops", "miniboone", "communities") or (name, k) == ("arrhythmia", 10):
            other = relax_and_round(name, k, relaxation_solver="spca.conic")[1]
            clarabel = f"{other:.2f}", f"{other / seconds:.1f}"
        figures = f"{100 * info['gap']:.3f}", published, info["proved_by"], f"{seconds:.2f}"
        print_row(name, k, *figures, f"{memory:.0f}", *clarabel)


def standard():
    """strength="standard", on arrays. The accuracy is the width of the bracket on its optimum"""
    print_header("instance", "k", "bound", "gap %", "published", "accuracy %", "seconds")
    for name, k in CASES:
        results, seconds = relax_and_round(name, k, strength="standard")
        info, bound = results.extra_info, results.problem.upper_bound
        accuracy = f"{100 * max(bound / info.relaxed_objective - 1, 0):.3f}"
        gaps = f"{100 * info.gap:.2f}", PUBLISHED[name][k][0]
        print_row(name, k, f"{bound:.5f}", *gaps, accuracy, f"{seconds:.2f}")


def solvers():
    """the standard relaxation's objective at each solver's point (seconds)"""
    print_header("instance", "k", "certified bound", "Clarabel", "Ipopt")
    for name, k in [*CASES[:2], ("wine", 5), ("wine", 10), ("communities", 10)]:
        runs = [relax_and_round(name, k, relaxation_solver=s) for s in ("spca.conic", "ipopt")]
        cells = [f"{r.extra_info.relaxed_objective:.5f} ({seconds:.1f})" for r, seconds in runs]
        print_row(name, k, f"{runs[0][0].problem.upper_bound:.5f}", *cells)


def transformations():
    """seconds to transform a block of 300 features"""
    print_header("transformation", "seconds")
    sigma = load_sigma("voice")[:300, :300]
    for name, options in [
        ("misdo", {}),
        ("socp", {}),
        ("socp", {"strength": "strong"}),
        ("miqcp", {}),
    ]:
        transform = pyo.TransformationFactory(f"spca.{name}").apply_to
        seconds = timed(partial(transform, plain_model(10, sigma=sigma), **options))[1]
        print_row(" ".join([f"spca.{name}", *options.values()]), f"{seconds:.2f}")


if __name__ == "__main__":
    run_sections(defaults, standard, solvers, transformations)
