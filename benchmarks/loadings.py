"""Rows on the loadings: python benchmarks/loadings.py [--data FOLDER] [section ...]"""

from itertools import groupby

import pyomo.environ as pyo
from hosts import ending
from loading_models import MODELS, build, neutral_baskets
from suite import check, print_header, print_row, reference_rows, run_sections, solve


def suite():
    """the seconds to a proof, or the gap after 30 s, and the values against the best known"""
    solve(build("mandate", "wine", 4))
    rows = sorted(
        reference_rows("loadings"),
        key=lambda r: (list(MODELS).index(r["model"]), r["instance"], r["k"]),
    )
    print_header("model", *dict.fromkeys(f"{row['instance']}, {row['k']}" for row in rows))
    early, final = {}, {}
    for name, group in groupby(rows, key=lambda row: row["model"]):
        cells = []
        for row in group:
            model, case = build(name, row["instance"], row["k"]), (name, row["instance"], row["k"])
            results, seconds = solve(model, time_limit=30, threads=1)
            best, history = row["best_known"], results.extra_info.history
            check(results.problem.upper_bound >= best - 1e-6 * abs(best), row)
            early[case] = (
                max((at.variance for at in history if at.seconds <= 1), default=0) / best - 1
            )
            final[case] = pyo.value(model.goal) / best - 1
            cells.append(ending(results, seconds))
        print_row(name, *cells)
    for title, changes in ("after 1 s", early), ("at the end", final):
        short = {case: f"{change:.2%}" for case, change in changes.items() if change < -1e-4}
        better = sum(change > 1e-4 for change in changes.values())
        print(f"\n{title}: {better} better than the best known, and short of it: {short}")


def table(cases):
    print_header("model", *(f"{instance}, {k}" for instance, k in cases))
    for name in MODELS:
        print_row(name, *(ending(*solve(build(name, *case), time_limit=5)) for case in cases))


def larger():
    """k = 20: the seconds to a proof, or the gap after 5 s"""
    table([(instance, 20) for instance in ("song", "communities", "arrhythmia", "snp500")])


def large_baskets():
    """on snp500: the seconds to a proof, or the gap after 5 s"""
    table([("snp500", k) for k in (30, 50, 100)])


def several_blocks():
    """neutral baskets of 10 features: the seconds to a proof, or the gap after 10 s"""
    instances = "song", "communities", "arrhythmia", "snp500"
    print_header("baskets", *instances)
    for link, count in ("orthogonal", 2), ("disjoint", 3):
        models = (neutral_baskets(name, 10, count, link) for name in instances)
        print_row(f"{count}, {link}", *(ending(*solve(m, time_limit=10)) for m in models))


def held_out():
    """matrices that nothing was tuned on: the seconds to a proof, or the gap after 5 s"""
    table([(instance, 10) for instance in ("lung", "eisen2", "gas", "gait")])


if __name__ == "__main__":
    run_sections(suite, larger, large_baskets, several_blocks, held_out)
