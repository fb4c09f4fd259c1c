"""The cases that are slowest: python benchmarks/hard.py [--data FOLDER] [section ...]"""

from functools import partial

import numpy as np
import pyomo.environ as pyo
import scipy.sparse
from matrices import load_input, load_sigma
from scale import ending, load_later_kernels, noise, planted
from suite import plain_model, print_header, print_row, run_sections, solve, timed

from pyomo_spca import sparse_components, sparse_pca


def pure_noise():
    """seconds to a proof on the correlations of 100 x 100 Gaussian data, with time_limit=30"""
    sizes = (10, 12, 20)
    print_header("seed", *(f"k = {k}" for k in sizes))
    for seed in range(10):
        print_row(seed, *(ending(sparse_pca(sigma=noise(seed), k=k, time_limit=30)) for k in sizes))


def least_variance():
    """a block whose variance is minimised, with time_limit=10"""
    print_header("instance", "k", "variance", "result")
    for name, k in (("snp500", 5), ("snp500", 10), ("communities", 10)):
        m = plain_model(k, sigma=load_sigma(name))
        m.goal.sense = pyo.minimize
        results, seconds = solve(m, time_limit=10)
        info = results.extra_info
        result = f"{seconds:.2f} s" if info.status == "optimal" else f"gap {info.gap:.2%}"
        print_row(name, k, f"{m.pc.variance.value:.6g}", result)


def short_limits():
    """k = 200, with time_limit=0.3"""
    print_header("instance", "seconds", "gap")
    for name in ("micromass", "arcene"):
        result, seconds = timed(partial(sparse_pca, k=200, time_limit=0.3, **load_input(name)))
        print_row(name, f"{seconds:.2f}", f"{result.gap:.1%}")


def sparse_counts():
    """Return 5,000 x 8,000 sparse log counts, with a signal on 15 features."""
    rng = np.random.default_rng(0)
    means = np.tile(rng.gamma(0.3, 0.3, 8000), (5000, 1))
    means[:1000, :15] += 3
    return scipy.sparse.csr_array(np.log1p(rng.poisson(means)).astype("float32"))


def wide_proofs():
    """seconds to a proof, from the raw data"""
    print_header("instance", "k", "result")
    cases = [
        ("leukemia", load_input("leukemia")["data"], 50),
        ("planted, p = 50,000", planted(200, 50_000), 20),
        ("sparse counts", sparse_counts(), 15),
    ]
    for name, data, k in cases:
        print_row(name, k, ending(sparse_pca(data=data, k=k, standardize=True, time_limit=300)))


def three_components():
    """planted data with p = 20,000, at k = 10"""
    options = {"data": planted(200, 20_000, seed=1), "standardize": True}
    one = timed(partial(sparse_pca, k=10, **options), 3)[1]
    print_header("mode", "seconds", f"against one component, which takes {one:.2f}")
    for mode in ("adjusted", "deflation", "orthogonal", "disjoint"):
        result, seconds = timed(partial(sparse_components, k=[10] * 3, mode=mode, **options), 3)
        assert result.status == "optimal"
        print_row(mode, f"{seconds:.2f}", f"{seconds / one:.2f}")


if __name__ == "__main__":
    load_later_kernels()
    run_sections(pure_noise, least_variance, short_limits, wide_proofs, three_components)
