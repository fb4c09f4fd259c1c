"""Components chosen together: python benchmarks/joint.py [--data FOLDER] [section ...]"""

import statistics

from matrices import load_sigma
from suite import check, print_header, print_row, reference_rows, run_sections

from pyomo_spca import sparse_components

#: The peer allows inner products of 1e-4, which can add this much to its value.
PEER_SLACK = 2e-4


def together(row, mode, seconds):
    sigma, options = load_sigma(row["instance"]), {"k": row["k"], "n_components": row["r"]}
    sparse_components(sigma=sigma[:8, :8], k=3, n_components=2, mode=mode, joint=True)
    return sparse_components(sigma=sigma, mode=mode, joint=True, time_limit=seconds, **options)


def ending(result):
    return f"{result.seconds:.1f} s" if result.status == "optimal" else f"gap {result.gap:.2%}"


def orthogonal_rows(rows, seconds):
    print_header(
        "instance", "r", "k", "total", "over in turn", "over peer", "proof", "peer reached"
    )
    results, ratios = [], []
    for row in rows:
        results.append(result := together(row, "orthogonal", seconds))
        peer = row["peer_value"] or row["in_turn"]
        check(result.bound >= row["in_turn"] * (1 - 1e-6), row)
        reached = (at.seconds for at in result[0].history if at.variance >= peer * (1 - PEER_SLACK))
        first = next(reached, float("inf"))
        ratios += [row["peer_seconds"] / first] if (row["peer_seconds"] or 0) > 1 else []
        gains = (f"{result.total / value - 1:+.2%}" for value in (row["in_turn"], peer))
        case = row["instance"], row["r"], row["k"]
        print_row(*case, f"{result.total:.6f}", *gains, ending(result), f"{first:.2f} s")
    proven = sum(result.status == "optimal" for result in results)
    mean_gap = statistics.mean(result.gap for result in results)
    print(f"\n{proven} of {len(results)} proven, mean gap {mean_gap:.2%}")
    if ratios and min(ratios):
        print(
            f"Where the peer takes over 1 s: {statistics.geometric_mean(ratios):.0f} times sooner"
        )


def orthogonal():
    """two and three components, with 30 s each"""
    orthogonal_rows([row for row in reference_rows("orthogonal") if row["r"] <= 3], 30)


def four():
    """four components of snp500, with 10 s each"""
    orthogonal_rows([row for row in reference_rows("orthogonal") if row["r"] > 3], 10)


def shared():
    """one support: the proof or the gap, with 30 s each up to 118 features, and otherwise 10 s"""
    print_header("instance", "r", "k", "total", "over best known", "proof", "published gap")
    for row in reference_rows("one_support"):
        result = together(row, "shared", 30 if len(load_sigma(row["instance"])) <= 118 else 10)
        check(result.bound >= row["best_known"] * (1 - 1e-6), row)
        gain, published = result.total / row["best_known"] - 1, row["published_gap"]
        case = row["instance"], row["r"], row["k"]
        print_row(
            *case,
            f"{result.total:.6f}",
            f"{gain:+.2%}",
            ending(result),
            f"{published:.1%}" if published else "",
        )


if __name__ == "__main__":
    run_sections(orthogonal, four, shared)
