"""Blocks inside large models: python benchmarks/hosts.py [--data FOLDER] [section ...]"""

from functools import partial

import host_models
import numpy as np
import pyomo.environ as pyo
from host_models import CASES
from matrices import load_sigma, spectra
from suite import check, print_header, print_row, reference_rows, run_sections, solve, timed

from pyomo_spca import MasterError

NO_SEARCH = ("duality", "gershgorin")


def ending(results, seconds):
    """Return the seconds to a proof, or else the gap."""
    info = results.extra_info
    return f"{seconds:.1f}" if info.status == "optimal" else f"gap {info.gap:.2%}"


def solve_case(row, seconds, **options):
    """Return the results, the seconds and the value, after checking the bound."""
    model = CASES[row["case"]]()
    results, elapsed = solve(model, time_limit=seconds, threads=1, **options)
    sign = 1 if row["sense"] == "max" else -1
    bound = results.problem.upper_bound if sign > 0 else results.problem.lower_bound
    check(sign * (bound - row["best_known"]) >= -1e-6 * abs(row["best_known"]), row)
    return results, elapsed, pyo.value(model.goal, exception=False)


def suite():
    """on HiGHS: the seconds to a proof, or the gap after 60 s (plants-large: 120 s)"""
    print_header(
        "case",
        "columns",
        "value",
        "best known before",
        "defaults",
        "master's share",
        "no search, 3 s",
    )
    for row in reference_rows("hosts"):
        results, seconds, value = solve_case(row, 120 if row["case"] == "plants-large" else 60)
        share = f"{results.timing_info.get('master', 0) / seconds:.0%}"
        other = ending(*solve_case(row, 3, cuts=NO_SEARCH)[:2])
        print_row(
            row["case"],
            row["columns"],
            f"{value:.7g}",
            row["best_known"],
            ending(results, seconds),
            share,
            other,
        )


def masters():
    """the seconds to a proof or the gap after 10 s, and the master's share of the time"""
    print_header("case", "SCIP", "Gurobi")
    for row in reference_rows("hosts"):
        cells = []
        for name in ("scip", "gurobi"):
            try:
                results, seconds, _ = solve_case(row, 10, mip_solver=name)
            except MasterError:
                cells.append("too large")
                continue
            cells.append(
                f"{ending(results, seconds)} ({results.timing_info.get('master', 0) / seconds:.0%})"
            )
        print_row(row["case"], *cells)


def parts():
    """seconds for a model of independent parts, and for those parts alone"""
    print_header("case", "whole", "parts")
    alone = timed(partial(pyo.SolverFactory("highs").solve, CASES["plants-unlinked"](weight=None)))
    print_row("plants-unlinked", f"{solve(CASES['plants-unlinked']())[1]:.2f}", f"{alone[1]:.2f}")
    each = sum(solve(host_models.separate([sigma], 5))[1] for sigma in spectra(50, 100))
    print_row("separate-50", f"{solve(CASES['separate-50']())[1]:.2f}", f"{each:.2f}")


def growth():
    """seconds to a proof, or the gap after 20 s"""
    rng = np.random.default_rng(0)
    print_header("blocks", "one budget", "periods")
    for count in (5, 20, 50, 200):
        sigmas = [spectra(10, 100)[i] for i in rng.integers(10, size=count)]
        sigmas = [sigma * rng.uniform(0.8, 1.2) for sigma in sigmas]
        models = host_models.one_budget(sigmas, 5), host_models.periods(sigmas, 5)
        print_row(count, *(ending(*solve(model, time_limit=20)) for model in models))
    print()
    sigma = load_sigma("communities")
    print_header("host columns", "inventory", "flows", "flows without the block")
    for products, weeks, customers in (10, 50, 50), (50, 100, 500), (250, 200, 5000):
        models = [host_models.inventory(sigma, 10, products, weeks, 2 * products)]
        for weight in (200, None):
            models.append(host_models.plants(sigma, 10, 20, customers, weight))
            models[-1].open.domain = pyo.UnitInterval
        cells = [ending(*solve(model, time_limit=20)) for model in models[:2]]
        alone = solve(models[2], "highs", load_solutions=False, timelimit=20)[1]
        print_row(20 * customers, *cells, f"{alone:.1f}" if alone < 20 else "over 20")


def held_out():
    """other seeds and matrices: seconds to a proof, or the gap after 10 s"""
    halves = spectra(8, 160)
    cases = {
        "plants-light, gait, seed 2": lambda: host_models.plants(
            load_sigma("gait"), 10, 30, 100, 50, seed=2
        ),
        "plants-small, lung, seed 3": lambda: host_models.plants(
            load_sigma("lung"), 8, 20, 40, 200, seed=3
        ),
        "network, voice, seed 1": lambda: host_models.network(
            load_sigma("voice"), 5, 25, 25, 3, seed=1
        ),
        "one-budget, 8 of 160": lambda: host_models.one_budget(halves, 8),
        "periods, 8 of 160": lambda: host_models.periods(halves, 8),
        "scenarios, 8 of 160": lambda: host_models.scenarios(halves, 6),
        "recourse, 8 of 160": lambda: host_models.scenarios(halves, 6, 18),
        "disjoint, gait, 4": lambda: host_models.disjoint(load_sigma("gait"), 10, 4),
        "disjoint, lung, 3": lambda: host_models.disjoint(load_sigma("lung"), 8, 3),
        "rising-cost, gait": lambda: host_models.rising_cost(load_sigma("gait"), 10),
        "fair-shares, 8 of 160": lambda: host_models.fair_shares(halves, 5),
        "crosstalk, arrhythmia": lambda: host_models.crosstalk(load_sigma("arrhythmia"), 10),
    }
    print_header("case", "defaults")
    for name, build in cases.items():
        print_row(name, ending(*solve(build(), time_limit=10)))


if __name__ == "__main__":
    run_sections(suite, masters, parts, growth, held_out)
