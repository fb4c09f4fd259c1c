"""How often each feature is selected when the observations are resampled."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from pyomo_spca.analysis.solving import finish, new_search, read_problem
from pyomo_spca.core.common.arrays import Floats, Ints
from pyomo_spca.core.common.certificate import Status
from pyomo_spca.core.common.options import Settings, read_cardinality, with_named_options
from pyomo_spca.core.inputs.matrices import covariance
from pyomo_spca.core.inputs.observations import read_observations
from pyomo_spca.core.inputs.tables import listed_labels
from pyomo_spca.tables import Columns, format_table, make_frame

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, eq=False)
class SupportStability:
    """What :func:`support_stability` returns.

    Attributes
    ----------
    features
        The labels of all p features.
    frequencies
        For each feature, the fraction of the resamples that select it.
    support
        The labels of the features that the whole data select.
    resamples
        How many were drawn.
    status
        ``"optimal"`` if every solve was proven, or else ``"time_limit"``.
    """

    features: Sequence[Hashable] = field(repr=False)
    frequencies: Floats = field(repr=False)
    support: list[Hashable]
    resamples: int
    status: Status

    def to_frame(self) -> pd.DataFrame:
        """Return a DataFrame of the features that were ever selected, the most frequent first."""
        return make_frame("feature", *self._table())

    def __str__(self) -> str:
        labels, columns = self._table()
        columns["in_support"] = ["yes" if is_in else "no" for is_in in columns["in_support"]]
        table = format_table("feature", labels, columns)
        return f"Selections in {self.resamples} resamples (solves: {self.status})\n{table}"

    def _table(self) -> tuple[list[Hashable], Columns]:
        support = set(self.support)
        is_in = np.array([label in support for label in self.features])
        order = np.argsort(-self.frequencies, kind="stable")
        order = order[(is_in | (self.frequencies > 0))[order]]
        columns = {"frequency": self.frequencies[order], "in_support": is_in[order]}
        return [self.features[i] for i in order], columns


@with_named_options
def support_stability(
    *,
    data: Any,
    k: int,
    resamples: int = 100,
    seed: int | None = 0,
    standardize: bool = False,
    features: Iterable[Hashable] | None = None,
    weights: Any = None,
    nonnegative: bool = False,
    forced: Iterable[Hashable] | None = None,
    excluded: Iterable[Hashable] | None = None,
    time_limit: float | None = None,
    rel_gap: float | None = None,
    abs_gap: float | None = None,
    threads: int | None = None,
) -> SupportStability:
    """Solve for the first component on bootstrap resamples of the rows, and count the selections.

    The options not listed here are those of :func:`sparse_pca`.

    Parameters
    ----------
    resamples
        How many to draw. Each has as many rows as the data, or as the weights sum to.
    seed
        Seeds the draws.
    time_limit
        Seconds for the whole call. No resample is begun once they have run out.

    Examples
    --------
    >>> import numpy as np
    >>> rng = np.random.default_rng(0)
    >>> data = rng.normal(size=(300, 20))
    >>> data[:, :4] += rng.normal(size=(300, 1))
    >>> support_stability(data=data, k=4, resamples=20).frequencies[:5].tolist()
    [1.0, 1.0, 1.0, 1.0, 0.0]
    """
    settings = Settings.read(time_limit, rel_gap, abs_gap, threads)
    k, resamples = read_cardinality(k), read_cardinality(resamples, "resamples")
    forced, excluded = listed_labels(forced, "forced"), listed_labels(excluded, "excluded")
    observations, random = (
        read_observations(data, features, weights, excluded),
        np.random.default_rng(seed),
    )
    total, supports, status = observations.weights.sum(), list[Ints](), cast(Status, "optimal")
    sample = observations
    while len(supports) <= resamples:
        problem = read_problem(covariance(sample, standardize), k, nonnegative, forced, excluded)
        search = new_search(problem, settings, resamples + 1 - len(supports))
        finish(search, settings, "support_stability")
        if settings.clock.interrupted:
            raise KeyboardInterrupt
        assert search.progress.point is not None
        supports.append(search.progress.point.support)
        status = status if search.progress.is_settled else "time_limit"
        if settings.clock.expired and 1 < len(supports) <= resamples:
            status = "time_limit"
            break
        draws = random.multinomial(max(round(total), 2), observations.weights / total)
        sample = observations.reweighted(draws.astype(float))
    labels, (whole, *drawn) = observations.labels, supports
    frequencies = np.bincount(np.concatenate(drawn), minlength=len(labels)) / len(drawn)
    return SupportStability(labels, frequencies, [labels[i] for i in whole], len(drawn), status)
