"""Outer approximation with the search off: python benchmarks/outer_approximation.py"""

from matrices import load_sigma
from suite import plain_model, print_header, print_row, run_sections, solve

from pyomo_spca import sparse_pca

CASES = [
    *((name, k) for name in ("pitprops", "wine", "miniboone", "communities") for k in (5, 10)),
    ("arrhythmia", 5),
]
SECONDS = 15


def cell(sigma, k, mip_solver, cuts):
    model = plain_model(k, sigma=sigma)
    results, seconds = solve(model, mip_solver=mip_solver, cuts=cuts, time_limit=SECONDS, threads=1)
    info = results.extra_info
    assert results.problem.upper_bound >= sparse_pca(sigma=sigma, k=k).variance * (1 - 1e-9)
    ending = f"{seconds:.2f}" if info.status == "optimal" else f"gap {info.gap:.1%}"
    return f"{ending} / {info.nodes:,} / {info.cuts:,}"


def published():
    """seconds / nodes / cuts, or the gap at the time limit"""
    solvers = ("gurobi", "highs")
    families = {"duality": ["duality"], "with Gershgorin": ["duality", "gershgorin"]}
    print_header("instance", "k", *(f"{name}, {title}" for name in solvers for title in families))
    for name, k in CASES:
        sigma = load_sigma(name)
        print_row(
            name, k, *(cell(sigma, k, s, cuts) for s in solvers for cuts in families.values())
        )


if __name__ == "__main__":
    run_sections(published)
