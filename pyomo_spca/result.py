"""What the one-call functions return. Each prints as a summary, and has a DataFrame view."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeAlias

import numpy as np

from pyomo_spca.core.common.arrays import Floats
from pyomo_spca.core.common.certificate import Status, relative_gap
from pyomo_spca.core.inputs.scores import aligned_rows, scores
from pyomo_spca.tables import Columns, format_table, make_frame

if TYPE_CHECKING:
    import pandas as pd

Mode: TypeAlias = Literal["adjusted", "deflation", "orthogonal", "disjoint", "shared"]

_MAX_NAMED_FEATURES = 8
_GIVEN_THE_EARLIER = {
    "adjusted": "once the earlier components' scores are regressed out",
    "deflation": "once the earlier components are projected out",
    "orthogonal": "among loadings orthogonal to the earlier components",
    "disjoint": "on the features that the earlier components leave",
}


class Checkpoint(NamedTuple):
    """The state of a solve at one moment. For a model, `variance` is its objective."""

    seconds: float
    variance: float
    bound: float


@dataclass(frozen=True, eq=False)
class SparsePCAResult:
    """A sparse principal component, with a certificate of how good it is.

    Attributes
    ----------
    support
        The labels of the selected features, in the order of the input.
    loadings
        A unit vector of length p, zero outside the support. Its entry of largest
        magnitude is positive.
    variance
        ``loadings @ sigma @ loadings``.
    bound
        No support of at most `k` features has more variance than this.
    status
        ``"optimal"``, ``"time_limit"`` or ``"interrupted"``.
    k
        The limit on the number of features.
    features
        The labels of all p features.
    total_variance
        The trace of the matrix.
    nodes
        The nodes that the search visited.
    seconds
        The wall time of the solve.
    history
        The variance and the bound each time that one of them moved.
    centring
        What was subtracted from each feature, and what it was then divided by. None for `sigma`.
    solutions
        With ``solutions=n``, the n best distinct supports, best first.
    """

    support: list[Hashable]
    loadings: Floats = field(repr=False)
    variance: float
    bound: float
    status: Status
    k: int
    features: Sequence[Hashable] = field(repr=False)
    total_variance: float = field(repr=False)
    nodes: int = field(repr=False)
    seconds: float = field(repr=False)
    history: tuple[Checkpoint, ...] = field(repr=False)
    centring: tuple[Floats, Floats] | None = field(default=None, repr=False)
    solutions: tuple[SparsePCAResult, ...] = field(default=(), repr=False)

    @property
    def gap(self) -> float:
        """``|bound - variance| / |variance|``, as a fraction."""
        return relative_gap(self.variance, self.bound)

    @property
    def variance_ratio(self) -> float:
        """The variance as a fraction of the trace, or NaN if that is not positive."""
        return self.variance / self.total_variance if self.total_variance > 0 else np.nan

    def transform(self, data: Any) -> Any:
        """Return the score of each row, centred and scaled as the fitted data were.

        A data frame's columns are found by label. A pandas DataFrame gives a Series.
        """
        values = _scores(self, self.loadings[None], data)[:, 0]
        return (
            _labelled_scores(values[:, None], ["PC1"], data)["PC1"]
            if hasattr(data, "iloc")
            else values
        )

    def to_frame(self) -> pd.DataFrame:
        """Return a DataFrame of the selected features' loadings, the largest first."""
        return make_frame("feature", *self._table())

    def __str__(self) -> str:
        return (
            f"Sparse component on {len(self.support)} of {len(self.features)} features: "
            f"{self.status}\n"
            f"variance {self.variance:.6g}{_of_the_trace(self.variance_ratio)}, "
            f"bound {self.bound:.6g}, gap {self.gap:.3%}\n"
            f"{format_table('feature', *self._table())}{excess_note(self.variance_ratio)}"
        )

    def _table(self) -> tuple[list[Hashable], Columns]:
        order = selected_positions([self])
        return [self.features[i] for i in order], {"loading": self.loadings[order]}


class SparsePCAPath(list[SparsePCAResult]):
    """A list of one :class:`SparsePCAResult` for each k, from 1 upwards."""

    def to_frame(self) -> pd.DataFrame:
        """Return a DataFrame with one row for each k."""
        supports = [result.support for result in self]
        return make_frame("k", [r.k for r in self], {**self._columns(), "support": supports})

    def __str__(self) -> str:
        if not self:
            return "[]"
        return format_table("k", [r.k for r in self], self._columns()) + excess_note(
            self[-1].variance_ratio
        )

    def _columns(self) -> Columns:
        columns = _certificates(self)
        shares = [result.variance_ratio for result in self]
        return {"variance": columns.pop("objective"), "share": shares, **columns}


@dataclass(frozen=True, eq=False)
class SparseComponentsResult:
    """Several sparse components. Indexing and iteration give the entries of `components`.

    Attributes
    ----------
    components
        A :class:`SparsePCAResult` for each component. Its variance, bound, gap and status are
        those of its own problem, given the earlier components. In the modes "adjusted" and
        "deflation", that is a variance in the deflated matrix.
        Its support leaves out zero loadings, unless forced.
    mode
        As passed to :func:`sparse_components`.
    variances
        The variance of each component's scores. Their sum counts shared variance twice.
    adjusted_variances
        What is left of each of those after regression on the earlier scores: the adjusted
        variance of Zou, Hastie and Tibshirani (2006), which is R_jj² in the QR factorisation
        of the scores.
    total_bound
        No components under the same options have a larger adjusted total, even if they are
        chosen jointly.
    seconds
        The wall time of the whole call.
    """

    components: tuple[SparsePCAResult, ...]
    mode: Mode
    variances: Floats = field(repr=False)
    adjusted_variances: Floats
    total_bound: float
    seconds: float = field(repr=False)

    @property
    def loadings(self) -> Floats:
        """An array with one unit row of length p for each component."""
        return np.array([component.loadings for component in self])

    @property
    def supports(self) -> list[list[Hashable]]:
        """The labels of each component's features."""
        return [component.support for component in self]

    @property
    def total(self) -> float:
        """The plain sum of the variances."""
        return float(self.variances.sum())

    @property
    def adjusted_total(self) -> float:
        """The sum of the adjusted variances."""
        return float(self.adjusted_variances.sum())

    @property
    def adjusted_ratios(self) -> Floats:
        """The adjusted variances as fractions of the trace, or NaN if that is not positive."""
        trace = self[0].total_variance
        return self.adjusted_variances / (trace if trace > 0 else np.nan)

    @property
    def status(self) -> Status:
        """``"optimal"`` if each component is, given the earlier ones, or else what stopped it."""
        return overall_status(self)

    @property
    def certificate(self) -> str:
        """What has been proven, and what has not, in words."""
        unproven = [
            name for name, c in zip(self._names, self, strict=True) if c.status != "optimal"
        ]
        subject = f"Except for {', '.join(unproven)}, each" if unproven else "Each"
        claim = f"{subject} component is proven optimal {_GIVEN_THE_EARLIER[self.mode]}."
        if len(unproven) == len(self):
            claim = "No component is proven optimal."
        return f"{claim}\nThe set is not proven jointly optimal." if len(self) > 1 else claim

    def to_frame(self) -> pd.DataFrame:
        """Return the loadings, with a row for each selected feature and a column a component."""
        order = selected_positions(self)
        columns = dict(zip(self._names, self.loadings[:, order], strict=True))
        return make_frame("feature", [self[0].features[i] for i in order], columns)

    def transform(self, data: Any) -> Any:
        """Return the scores, with a column for each component, as `SparsePCAResult.transform`."""
        values = _scores(self[0], self.loadings, data)
        return _labelled_scores(values, self._names, data) if hasattr(data, "iloc") else values

    def summary_frame(self) -> pd.DataFrame:
        """Return the printed table, with a row for each component."""
        return make_frame("component", self._names, {**self._columns(), "support": self.supports})

    def __len__(self) -> int:
        return len(self.components)

    def __iter__(self) -> Iterator[SparsePCAResult]:
        return iter(self.components)

    def __getitem__(self, position: int) -> SparsePCAResult:
        return self.components[position]

    def __str__(self) -> str:
        named = zip(self._names, self, strict=True)
        return "\n".join(
            [
                f"Sparse components of {len(self[0].features)} features, {self.mode} mode: "
                f"{self.status}",
                format_table("component", self._names, self._columns()),
                *(f"{name}: {_largest_features(component)}" for name, component in named),
                f"Adjusted variance (Zou, Hastie and Tibshirani): {self.adjusted_total:.6g}"
                f"{_of_the_trace(self.adjusted_ratios.sum())}. "
                f"No set exceeds {self.total_bound:.6g}.",
                self.certificate + excess_note(self.adjusted_ratios.sum()),
            ]
        )

    @property
    def _names(self) -> list[str]:
        return [f"PC{number}" for number in range(1, len(self) + 1)]

    def _columns(self) -> Columns:
        return {
            "k": [component.k for component in self],
            "adjusted": self.adjusted_variances,
            "share": self.adjusted_ratios,
            **_certificates(self.components),
        }


@dataclass(frozen=True, eq=False)
class JointComponentsResult(SparseComponentsResult):
    """Components that were chosen together, for the greatest `total`.

    Each component has the status and the history of the whole set, and its own bound holds while
    the others stay as they are.

    Attributes
    ----------
    bound
        No components under the same options have a larger `total`.
    """

    bound: float

    @property
    def gap(self) -> float:
        """``|bound - total| / |total|``, as a fraction."""
        return relative_gap(self.total, self.bound)

    @property
    def certificate(self) -> str:
        """What has been proven, and what has not, in words."""
        claim = "proven" if self.status == "optimal" else "not proven"
        return (
            f"Sum of variances {self.total:.6g}, bound {self.bound:.6g}, gap {self.gap:.3%}: "
            f"the set is {claim} jointly optimal."
        )

    def _columns(self) -> Columns:
        return {
            "k": [component.k for component in self],
            "variance": self.variances,
            "adjusted": self.adjusted_variances,
            "share": self.adjusted_ratios,
        }


def overall_status(results: Iterable[SparsePCAResult]) -> Status:
    """Return "optimal" if all the results are, and otherwise the last reason for stopping."""
    stopped = [result.status for result in results if result.status != "optimal"]
    return stopped[-1] if stopped else "optimal"


def selected_positions(components: Iterable[SparsePCAResult]) -> list[int]:
    """Return the positions of the selected features, by component and then by falling loading."""
    order: list[int] = []
    for component in components:
        support = set(component.support)
        positions = np.flatnonzero([label in support for label in component.features])
        magnitudes = np.abs(component.loadings[positions]).round(12)
        order += positions[np.argsort(-magnitudes, kind="stable")].tolist()
    return list(dict.fromkeys(order))


def _certificates(results: Sequence[SparsePCAResult]) -> Columns:
    return {
        "objective": [result.variance for result in results],
        "bound": [result.bound for result in results],
        "gap": [result.gap for result in results],
        "status": [result.status for result in results],
    }


def _largest_features(component: SparsePCAResult) -> str:
    labels = [component.features[i] for i in selected_positions([component])]
    # Semicolons, because labels often hold commas.
    named = "; ".join(map(str, labels[:_MAX_NAMED_FEATURES]))
    hidden = len(labels) - _MAX_NAMED_FEATURES
    return f"{named} and {hidden} more" if hidden > 0 else named


def _of_the_trace(ratio: float) -> str:
    return "" if np.isnan(ratio) else f" ({ratio:.1%} of the total)"


def excess_note(ratio: float) -> str:
    """Return the reason for a share above 100%, as a line to append."""
    reason = "A share exceeds 100% because the matrix is not positive semidefinite."
    return f"\n{reason}" if ratio > 1 + 1e-9 else ""


def _scores(fitted: SparsePCAResult, loadings: Floats, data: Any) -> Floats:
    if fitted.centring is None:
        raise ValueError(
            "this result does not know the features' means, as it was not fitted on data= by this "
            "version. Centre and scale the rows as sigma's were, and multiply by the loadings."
        )
    rows = aligned_rows(data, fitted.features, np.abs(loadings).sum(axis=0) > 0)
    return scores(rows, *fitted.centring, loadings)


def _labelled_scores(values: Floats, names: list[str], data: Any) -> pd.DataFrame:
    return make_frame("", range(len(values)), dict(zip(names, values.T, strict=True))).set_axis(
        data.index
    )
