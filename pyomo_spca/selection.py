"""Choose k by cross-validation along the path."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from pyomo_spca.analysis.solving import read_problem, solve_path
from pyomo_spca.core.common.arrays import Floats, Ints
from pyomo_spca.core.common.certificate import Status
from pyomo_spca.core.common.options import Settings, read_cardinality, with_named_options
from pyomo_spca.core.inputs.matrices import covariance
from pyomo_spca.core.inputs.observations import read_observations
from pyomo_spca.core.inputs.scores import scores
from pyomo_spca.core.inputs.tables import listed_labels, read_features
from pyomo_spca.result import overall_status
from pyomo_spca.tables import Columns, format_table, make_frame

if TYPE_CHECKING:
    import pandas as pd

#: How many standard errors a smaller k may fall short of the best by.
_STANDARD_ERRORS = 2.0


@dataclass(frozen=True, eq=False)
class KChoice:
    """What :func:`choose_k` returns. Entry i of each array is for k = i + 1.

    Attributes
    ----------
    k
        The smallest k whose held-out variance is within two standard errors of the best.
    held_out_variances
        The mean squared score of the rows, each under a component fitted without it.
    standard_errors
        Of the difference between each held-out variance and the best one.
    status
        ``"optimal"`` if every component of every fold was proven, or else ``"time_limit"``.
    is_at_edge
        Whether the choice is `k_max`, so that a larger k may be better.
    """

    k: int
    held_out_variances: Floats = field(repr=False)
    standard_errors: Floats = field(repr=False)
    status: Status
    is_at_edge: bool = False

    def to_frame(self) -> pd.DataFrame:
        """Return a DataFrame with one row for each k."""
        return make_frame("k", range(1, len(self.standard_errors) + 1), self._columns())

    def __str__(self) -> str:
        sizes = range(1, len(self.standard_errors) + 1)
        columns = {**self._columns(), "": ["<- chosen" if k == self.k else "" for k in sizes]}
        edge = "\nThat is the edge of the range: raise k_max to see whether more is better."
        return (
            f"Cross-validation chooses k = {self.k} (solves: {self.status})"
            f"{edge * self.is_at_edge}\n{format_table('k', sizes, columns, self.k - 1)}"
        )

    def _columns(self) -> Columns:
        return {
            "held_out_variance": self.held_out_variances,
            "standard_error": self.standard_errors,
        }


@with_named_options
def choose_k(
    *,
    data: Any,
    k_max: int,
    folds: int | Iterable[tuple[Any, Any]] = 5,
    seed: int | None = 0,
    standardize: bool = False,
    features: Iterable[Hashable] | None = None,
    weights: Any = None,
    nonnegative: bool = False,
    excluded: Iterable[Hashable] | None = None,
    time_limit: float | None = None,
    rel_gap: float | None = None,
    abs_gap: float | None = None,
    threads: int | None = None,
) -> KChoice:
    """Choose the first component's k by the variance that it has on held-out rows.

    Each fold solves the path on its training rows. The choice is the smallest k that is not
    clearly worse than the best, so data without structure usually gives 1. It takes
    observations: a covariance matrix has no rows to hold out. The options not listed here are
    those of :func:`sparse_pca_path`.

    Parameters
    ----------
    folds
        How many random folds to use, or pairs of training and held-out row positions, such
        as a scikit-learn splitter's ``split`` yields.
    seed
        Seeds the random folds.
    time_limit
        Seconds for the whole call, which the folds share.

    Examples
    --------
    >>> import numpy as np
    >>> rng = np.random.default_rng(0)
    >>> data = rng.normal(size=(300, 20))
    >>> data[:, :4] += rng.normal(size=(300, 1))
    >>> choose_k(data=data, k_max=8).k
    4
    """
    settings = Settings.read(time_limit, rel_gap, abs_gap, threads)
    excluded = listed_labels(excluded, "excluded")
    observations = read_observations(data, features, weights, excluded)
    usable = len(observations.labels) - len(
        read_features(observations.labels, excluded, "excluded")
    )
    k_max = min(read_cardinality(k_max, "k_max"), len(observations.labels))
    counts = observations.weights
    splits = _read_folds(folds, len(counts), seed)
    squares, path_results = [], []
    for done, (training, held_out) in enumerate(splits):
        share = settings.clock.share(len(splits) - done)
        fitted = observations.reweighted(counts * np.bincount(training, minlength=len(counts)))
        if fitted.weights.sum() <= 1:
            raise ValueError("every fold needs training rows whose weights sum to more than 1")
        problem = read_problem(covariance(fitted, standardize), k_max, nonnegative, None, excluded)
        path = solve_path(problem, replace(settings, clock=share))
        if share.interrupted:
            raise KeyboardInterrupt
        assert problem.matrix.centring is not None
        loadings = np.array([result.loadings for result in path])
        squares.append(
            scores(observations.values[held_out], *problem.matrix.centring, loadings) ** 2
        )
        path_results += path
    held_out_counts = np.concatenate([counts[held_out] for _, held_out in splits])
    k, variances, errors = _choose(np.vstack(squares), held_out_counts)
    return KChoice(k, variances, errors, overall_status(path_results), k == k_max < usable)


def _read_folds(folds: Any, rows: int, seed: int | None) -> list[tuple[Ints, Ints]]:
    positions = np.arange(rows)
    if isinstance(folds, Iterable) and not isinstance(folds, str):
        splits = [(positions[training], positions[held_out]) for training, held_out in folds]
    else:
        count = read_cardinality(folds, "folds")
        if not 2 <= count <= rows:
            raise ValueError(f"folds must be from 2 to the {rows} rows of data, not {count}")
        fold = np.random.default_rng(seed).permutation(rows) % count
        splits = [(positions[fold != i], positions[fold == i]) for i in range(count)]
    if sum(len(held_out) for _, held_out in splits) < 2:
        raise ValueError("the folds must hold out at least two rows between them")
    if min(len(training) for training, _ in splits) < 2:
        raise ValueError("every fold needs at least two training rows")
    return splits


def _choose(squares: Floats, counts: Floats) -> tuple[int, Floats, Floats]:
    """Apply the rule to squared scores, with a row for each observation and a column for each k."""
    total = counts.sum()
    variances = counts @ squares / total
    # Differences within a row cancel the noise that all the components share.
    shortfalls = variances.max() - variances
    deviations = squares[:, [variances.argmax()]] - squares - shortfalls
    errors = np.sqrt(counts @ deviations**2 / (max(total - 1, 1) * total))
    is_close = shortfalls <= _STANDARD_ERRORS * errors + 1e-12 * variances.max()
    return int(is_close.argmax()) + 1, variances, errors
