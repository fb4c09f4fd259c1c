"""Wide data, large k and several cores: python benchmarks/scale.py [--data FOLDER] [section ...]"""

from functools import partial

import numpy as np
import scipy.sparse
from embedded_models import spending
from matrices import load_input, load_sigma
from pyomo.environ import Constraint
from suite import (
    check,
    in_new_process,
    plain_model,
    print_header,
    print_row,
    reference_rows,
    run_sections,
    solve,
    timed,
)

from pyomo_spca import sparse_pca, sparse_pca_path


def planted(rows, features, seed=0):
    """Return noise plus five factors, each of which loads on 30 features."""
    rng = np.random.default_rng(seed)
    data = rng.normal(size=(rows, features))
    for strength, members in enumerate(rng.permutation(features)[:150].reshape(5, 30)):
        loadings = rng.uniform(0.6, 1.2, 30) * rng.choice([-1, 1], 30) * (1 + 0.1 * strength)
        data[:, members] += rng.normal(size=(rows, 1)) * loadings
    return data


def noise(seed):
    return np.corrcoef(np.random.default_rng(seed).normal(size=(100, 100)), rowvar=False)


def load_later_kernels():
    """Load the kernels that only long solves and wide data need, so that no case pays for them."""
    sparse_pca(sigma=noise(99), k=12)
    for layout in (np.asarray, scipy.sparse.csr_array):
        sparse_pca(data=layout(planted(20, 1100)), k=2)


def _prepare_solve(name, k):
    load_later_kernels()
    return partial(sparse_pca, k=k, **load_input(name))


def _prepare_corrcoef(name):
    data = load_input(name)["data"]
    return lambda: np.corrcoef(data, rowvar=False).shape


def _prepare_planted(features):
    load_later_kernels()
    return partial(sparse_pca, data=planted(200, features), k=20, standardize=True)


def _solve_reference(row):
    result, seconds, memory = in_new_process(_prepare_solve, row["instance"], row["k"])
    check(result.status != "optimal" or abs(result.variance / row["optimum"] - 1) <= 1e-4, row)
    return row["instance"], row["p"], row["k"], result.status, f"{seconds:.2f}", f"{memory:.0f}"


def wide():
    """from the input as stored, beside numpy.corrcoef where that is raw data"""
    print_header("instance", "p", "k", "status", "seconds", "MB", "corrcoef s", "corrcoef MB")
    for row in reference_rows("plain"):
        if row["p"] > 1082 and row["k"] <= 20:
            other = "-", "-"
            if "data" in load_input(row["instance"]):
                _, seconds, memory = in_new_process(_prepare_corrcoef, row["instance"])
                other = f"{seconds:.2f}", f"{memory:.0f}"
            print_row(*_solve_reference(row), *other)


def large_k():
    """the reference cases with k of 30 or more"""
    print_header("instance", "p", "k", "status", "seconds", "MB")
    for row in reference_rows("plain"):
        if row["k"] >= 30:
            print_row(*_solve_reference(row))


def growth():
    """a planted factor model with 200 observations, at k = 20"""
    print_header("p", "status", "seconds", "MB")
    for features in (5_000, 10_000, 20_000, 50_000):
        result, seconds, memory = in_new_process(_prepare_planted, features)
        print_row(features, result.status, f"{seconds:.2f}", f"{memory:.0f}")


def gaps():
    """with time_limit=30: the seconds to a proof, or else the gap"""
    sizes = {row["instance"]: row["p"] for row in reference_rows("plain") if 50 < row["p"] <= 1082}
    print_header("instance", "p", "k = 50", "k = 100", "k = 200")
    for name, p in sizes.items():
        cells = []
        for k in (50, 100, 200):
            result = sparse_pca(sigma=load_sigma(name), k=k, time_limit=30) if k < p else None
            cells.append(ending(result) if result else "-")
        print_row(name, p, *cells)


def ending(result):
    return f"{result.seconds:.2f} s" if result.status == "optimal" else f"gap {result.gap:.2%}"


def time_limits():
    """seconds taken, and the gap left, under each time limit"""
    limits = (0.3, 1, 3)
    cases = {"noise": ({"sigma": noise(0)}, 20)}
    cases |= {name: (load_input(name), 200) for name in ("micromass", "colon", "arcene")}
    print_header("instance", "k", *(f"{limit} s" for limit in limits))
    for name, (matrix, k) in cases.items():
        runs = [timed(partial(sparse_pca, k=k, time_limit=limit, **matrix)) for limit in limits]
        print_row(name, k, *(f"{seconds:.2f}, {result.gap:.1%}" for result, seconds in runs))


def threads():
    """seconds to a proof"""
    print_header("instance", "k", "one thread", "two threads", "ratio")
    cases = [("noise", {"sigma": noise(0)}, 20)]
    cases += [(name, load_input(name), 50) for name in ("micromass", "leukemia")]
    for name, matrix, k in cases:
        one, two = (sparse_pca(k=k, threads=count, **matrix) for count in (1, 2))
        assert one.support == two.support
        ratio = one.seconds / two.seconds
        print_row(name, k, f"{one.seconds:.1f}", f"{two.seconds:.1f}", f"{ratio:.2f}")


def path():
    """seconds for k = 1 to 20"""
    print_header("instance", "sparse_pca_path", "separate solves", "ratio")
    for name in ("communities", "arrhythmia", "micromass", "colon", "arcene"):
        matrix = load_input(name)
        results, together = timed(partial(sparse_pca_path, k_max=20, **matrix))
        assert all(result.status == "optimal" for result in results)
        apart = sum(sparse_pca(k=k, **matrix).seconds for k in range(1, 21))
        print_row(name, f"{together:.3f}", f"{apart:.3f}", f"{apart / together:.1f}")


def _prepare_budget(name, k):
    matrix = load_input(name)

    def build_and_solve():
        m = plain_model(k, **matrix)
        m.budget = Constraint(expr=spending(m.pc) <= 3 * k)
        return dict(solve(m, time_limit=60)[0].extra_info)

    return build_and_solve


def wide_block():
    """a block with a budget row, built and solved by spca.oa, with time_limit=60"""
    print_header("instance", "k", "status", "gap", "seconds", "MB")
    for name in ("leukemia", "arcene"):
        for k in (5, 10, 20):
            info, seconds, memory = in_new_process(_prepare_budget, name, k)
            figures = f"{info['gap']:.2%}", f"{seconds:.1f}", f"{memory:.0f}"
            print_row(name, k, info["status"], *figures)


if __name__ == "__main__":
    load_later_kernels()
    run_sections(wide, large_k, growth, gaps, time_limits, threads, path, wide_block)
