"""Pools, lazy rows and the semidefinite form: python benchmarks/workbench.py [--data FOLDER]"""

from functools import partial

import pyomo.environ as pyo
from embedded_models import build
from host_models import CASES
from matrices import cost, load_sigma
from suite import plain_model, print_header, print_row, run_sections, solve, timed

from pyomo_spca import sparse_pca
from pyomo_spca.block import find_blocks

NO_SEARCH = ("duality", "gershgorin")


def ending(results, seconds):
    info = results.extra_info
    return f"{seconds:.2f}" if info.status == "optimal" else f"gap {info.gap:.1%}"


def plain(name, k):
    return plain_model(k, sigma=load_sigma(name))


def neutral(name, k):
    m = plain(name, k)
    m.neutral = pyo.Constraint(expr=sum(m.pc.loading.values()) == 0)
    return m


def by_no_good_rows(m, count, **options):
    """Solve so many times, each without the selections before. Return the last value."""
    choices = [choice for block in find_blocks(m) for choice in block.selected.values()]
    m.no_good = pyo.ConstraintList()
    for _ in range(count):
        pyo.assert_optimal_termination(solve(m, **options)[0])
        m.no_good.add(sum(1 - z if z.value > 0.5 else z for z in choices) >= 1)
    return pyo.value(m.goal)


def pools():
    """seconds for the n best selections"""
    print_header("model", "n", "last value", "`solutions=n`", "n solves with no-good rows")
    for title, new_model, count, options in [
        ("arrhythmia, k = 10", partial(plain, "arrhythmia", 10), 100, {}),
        ("communities, k = 10, budget", partial(build, "budget", "communities", 10), 50, {}),
        ("communities, k = 10, sites", partial(build, "sites", "communities", 10), 50, {}),
        ("communities, k = 5, disjoint", partial(build, "disjoint", "communities", 5), 50, {}),
        ("communities, k = 5, neutral loadings", partial(neutral, "communities", 5), 20, {}),
        ("rising-cost, a convex term", CASES["rising-cost"], 20, {}),
        ("separate-10, ten blocks", CASES["separate-10"], 10, {}),
        ("one-budget-4, four blocks", CASES["one-budget-4"], 10, {}),
        ("wine, k = 5, no search", partial(plain, "wine", 5), 20, {"cuts": NO_SEARCH}),
    ]:
        results, seconds = solve(new_model(), solutions=count, **options)
        pyo.assert_optimal_termination(results)
        value, repeated = timed(partial(by_no_good_rows, new_model(), count, **options))
        last = results.extra_info.solutions[-1].objective
        assert abs(last - value) <= 2e-4 * abs(value), title
        print_row(title, count, f"{last:.6g}", f"{seconds:.2f}", f"{repeated:.2f}")
    result, seconds = timed(
        partial(sparse_pca, sigma=load_sigma("arrhythmia"), k=10, solutions=100)
    )
    last = result.solutions[-1].variance
    print_row("arrhythmia, k = 10, by `sparse_pca`", 100, f"{last:.6g}", f"{seconds:.2f}", "")


def conflicts_in(sigma, m):
    z = m.pc.selected
    support = [i for i in z if z[i].value > 0.5]
    return [z[i] + z[j] <= 1 for i in support for j in support if i < j and abs(sigma[i, j]) > 0.9]


def lazy():
    """no two features with a correlation above 0.9, at k = 10"""
    print_header("instance", "rows in the model", "lazy", "lazy rows added")
    for name in ("communities", "arrhythmia"):
        rule, written = partial(conflicts_in, load_sigma(name)), build("conflict", name, 10)
        up_front, (results, seconds) = (
            solve(written),
            solve(m := plain(name, 10), lazy_constraints=rule),
        )
        assert abs(m.goal() - written.goal()) <= 1e-4 * m.goal()
        print_row(
            name,
            ending(*up_front),
            ending(results, seconds),
            results.extra_info.cuts_by_kind["lazy"],
        )


def zero_sums(m, x, features):
    m.rows = pyo.Constraint(features, rule=lambda _, i: sum(x[i, j] for j in features) == 0)


def least_share(m, x, features):
    m.row = pyo.Constraint(expr=sum(x[i, i] for i in features if i % 3 == 0) >= 0.6)


def priced_weights(m, x, features):
    m.goal.expr -= 0.1 * sum(cost(i) * x[i, i] for i in features)


def solve_lifted(sigma, k, change, options):
    m = plain_model(k, sigma=sigma)
    pyo.TransformationFactory("spca.misdo").apply_to(m)
    if change:
        change(m, m.pc.lifted, m.pc.features)
    return solve(m, time_limit=30, **options)[0], m.goal()


def misdo():
    """seconds to build, transform and solve, or the gap after 30 s"""
    print_header("instance", "p", "k", "on `lifted`", "search", "value", "seconds")
    for name, k, change, options in [
        *(
            (name, 10, change, {})
            for name in ("communities", "arrhythmia")
            for change in (None, zero_sums)
        ),
        *(("communities", 10, change, {}) for change in (least_share, priced_weights)),
        *(("ionosphere", 5, change, {"cuts": NO_SEARCH}) for change in (None, zero_sums)),
    ]:
        sigma = load_sigma(name)
        (results, value), seconds = timed(partial(solve_lifted, sigma, k, change, options))
        title = change.__name__.replace("_", " ") if change else "nothing"
        search = "off" if options else "on"
        print_row(name, len(sigma), k, title, search, f"{value:.6g}", ending(results, seconds))


if __name__ == "__main__":
    run_sections(pools, lazy, misdo)
