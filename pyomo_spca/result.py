"""What `sparse_pca` returns."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from pyomo_spca.core.arrays import Floats
from pyomo_spca.core.certificate import Status, relative_gap


class Checkpoint(NamedTuple):
    """The state of a solve at one moment."""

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

    @property
    def gap(self) -> float:
        """``|bound - variance| / |variance|``, as a fraction."""
        return relative_gap(self.variance, self.bound)
