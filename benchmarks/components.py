"""Three components beside other tools.

python benchmarks/components.py [--data FOLDER] [section ...]

It needs scikit-learn, and includes abess if that is installed.
"""

import importlib.util
import warnings
from functools import partial
from statistics import geometric_mean

import numpy as np
from matrices import load_sigma
from scale import load_later_kernels, planted
from sklearn.decomposition import SparsePCA
from suite import (
    plain_model,
    print_header,
    print_row,
    run_sections,
    solve,
    timed,
)

from pyomo_spca import choose_k, sparse_components, sparse_pca, sparse_pca_path
from pyomo_spca.analysis.explained import score_variances
from pyomo_spca.core.inputs.matrices import read_matrix
from pyomo_spca.estimator import OptimalSparsePCA

INSTANCES = [
    *("ionosphere", "lung", "spambase", "digits", "geography"),
    *("song", "communities", "eisen2", "arrhythmia", "gait"),
]
COMPONENTS, NONZEROS = 3, 30


def data_with_covariance(sigma):
    """Return p + 1 centred rows whose covariance is sigma, less any negative eigenvalues."""
    size = len(sigma)
    values, vectors = np.linalg.eigh(sigma)
    noise = np.random.default_rng(0).normal(size=(size + 1, size))
    basis = np.linalg.qr(noise - noise.mean(axis=0))[0]
    return basis @ (vectors * np.sqrt(size * values.clip(min=0))).T


def tuned_sparse_pca(data):
    """Bisect scikit-learn's penalty towards NONZEROS. Return the nearest fit, and its seconds."""
    low, high, fits = 0.0, np.sqrt(len(data)), []
    for _ in range(7):
        model = SparsePCA(COMPONENTS, alpha=(low + high) / 2, random_state=0)
        fits.append(timed(partial(model.fit, data)))
        counts = np.count_nonzero(model.components_, axis=1)
        is_too_sparse = counts.sum() < NONZEROS or not counts.all()
        low, high = (low, model.alpha) if is_too_sparse else (model.alpha, high)
    whole = [fit for fit in fits if fit[0].components_.any(axis=1).all()]
    return min(whole, key=lambda fit: abs(np.count_nonzero(fit[0].components_) - NONZEROS))


def fit_abess(data, sizes):
    from abess.decomposition import SparsePCA as Abess

    wanted = np.zeros((data.shape[1], COMPONENTS), int)
    wanted[np.array(sizes) - 1, range(COMPONENTS)] = 1
    return Abess(support_size=wanted).fit(data, is_normal=False, number=COMPONENTS).coef_.T


def peers():
    """first variance / adjusted total / milliseconds, at the nonzeros of scikit-learn's fit"""
    has_abess = importlib.util.find_spec("abess") is not None
    print_header("instance", "nonzeros", "ours", "scikit-learn", *["abess"] * has_abess)
    ratios = []
    for name in INSTANCES:
        data = data_with_covariance(load_sigma(name))
        matrix = read_matrix(data=data)
        theirs, their_seconds = tuned_sparse_pca(data)
        # Its components come in no order, so its strongest counts as its first.
        order = np.argsort(-score_variances(matrix, theirs.components_)[0])
        sizes = np.count_nonzero(theirs.components_[order], axis=1).tolist()
        ours, seconds = timed(partial(OptimalSparsePCA(k=sizes).fit, data), 3)
        runs = [(ours.components_, seconds), (theirs.components_[order], their_seconds)]
        runs += [timed(partial(fit_abess, data, sizes), 3)] if has_abess else []
        cells = []
        for loadings, elapsed in runs:
            unit = loadings / np.linalg.norm(loadings, axis=1, keepdims=True)
            adjusted = score_variances(matrix, unit)[1]
            assert adjusted[0] <= ours.bound_[0] * (1 + 1e-12)
            cells.append(f"{adjusted[0]:.3f} / {adjusted.sum():.3f} / {1e3 * elapsed:.1f}")
        ratios.append([elapsed / seconds for _, elapsed in runs[1:]])
        print_row(name, ", ".join(map(str, sizes)), *cells)
    for peer, column in zip(("scikit-learn", "abess"), zip(*ratios, strict=True), strict=False):
        print(f"\n{peer} takes {geometric_mean(column):.1f}x as long, in geometric mean.")


def features():
    """seconds on planted data with 200 observations, at k = 10, with time_limit=20"""
    options = {"standardize": True, "time_limit": 20}
    one = partial(sparse_pca, k=10, **options)
    three = partial(sparse_components, k=[10] * 3, **options)
    calls = {
        "sparse_pca": one,
        "nonnegative": partial(one, nonnegative=True),
        "one forced feature": partial(one, forced=[0]),
        "path": partial(sparse_pca_path, k_max=10, **options),
        "choose_k": partial(choose_k, k_max=10, **options),
        **{f"3, {m}": partial(three, mode=m) for m in ("deflation", "orthogonal", "disjoint")},
        "estimator, 3": lambda data: OptimalSparsePCA(3, k=10, **options).fit_transform(data),
        **{name: partial(_solve_model, name) for name in ("spca.oa", "spca.relax_round")},
    }
    sizes = (200, 2_000, 20_000)
    print_header("call", *(f"p = {size:,}" for size in sizes))
    for name, call in calls.items():
        runs = [timed(partial(call, data=planted(200, size, seed=1))) for size in sizes]
        print_row(name, *(f"{seconds:.3f}" for _, seconds in runs))


def _solve_model(solver, data):
    return solve(plain_model(10, data=data, standardize=True), solver, time_limit=20)


if __name__ == "__main__":
    warnings.simplefilter("ignore", FutureWarning)
    load_later_kernels()
    run_sections(peers, features)
