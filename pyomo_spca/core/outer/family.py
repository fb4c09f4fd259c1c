"""What a family of cuts sees and gives. Ours and the user's have this one interface."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from pyomo_spca.core.common.arrays import Floats, Ints
from pyomo_spca.core.common.clock import Clock
from pyomo_spca.core.matrix import DenseMatrix
from pyomo_spca.core.support.base import BoundingMatrix, SupportFunction


@dataclass(frozen=True)
class Cut:
    """The claim that ``side.value(T) <= constant + sum(slopes[T])`` for every support T.

    T is any set of 1 to k features. `slopes` has an entry for each feature, or is one number for
    all. A slope of infinity says nothing of the supports that hold its feature.

    Cuts with an `anchor` claim less: each support holds some feature whose own cuts all hold there.
    """

    constant: float
    slopes: Any = 0.0
    anchor: int | None = None

    def at(self, support: Ints) -> float:
        """Return the right-hand side on a support."""
        return self.constant + float(self.slopes[support].sum())


class Side:
    """One side of a block's variance, as the most that x'Ax can be on a support.

    A is Σ where the model gains from more variance, and -Σ where it gains from less. So it may be
    indefinite, although Σ is a covariance. Features are positions, from 0.
    """

    def __init__(self, function: SupportFunction, k: int, clock: Clock) -> None:
        self._function, self._clock = function, clock
        self._signed = BoundingMatrix(function.matrix, function.sign)
        #: The most features in a support, and how many there are.
        self.k, self.size = k, function.matrix.size
        #: The diagonal of A.
        self.diagonal = self._signed.diagonal
        #: Whether A is stored whole. If not, `matrix` has to form it from the data.
        self.is_dense = isinstance(function.matrix, DenseMatrix)

    @cached_property
    def matrix(self) -> Floats:
        """A, as a read-only array."""
        return self.rows(slice(None))

    def rows(self, features: Sequence[int] | Ints | slice) -> Floats:
        """Return some rows of A, read-only."""
        at = features if isinstance(features, slice) else np.asarray(features, np.int64)
        rows = self._signed.rows(at).view()
        rows.flags.writeable = False
        return rows

    def value(self, support: Sequence[int] | Ints) -> float:
        """Return λmax(A) on some features, or less if the loadings must be nonnegative."""
        found = self._function.extreme(np.asarray(support, np.int64), self._clock)
        return self._function.sign * found.variance

    @cached_property
    def spectrum(self) -> tuple[float, float]:
        """A lower bound on λmin(A) and an upper bound on λmax(A). They may be infinite."""
        least, most = sorted(self._signed.sign * e for e in self._signed.matrix.spectrum_bounds)
        return least, most

    @cached_property
    def strongest_links(self) -> Floats:
        """The k - 1 largest magnitudes off the diagonal in each row."""
        return self._signed.matrix.largest_magnitudes(self.k - 1, self._clock)


class CutFamily:
    """Subclass it, write one or both methods, and give an instance to spca.oa's `cuts=`."""

    #: Whether all its cuts have an anchor. The master then gets a binary for each feature.
    has_anchors: ClassVar[bool] = False
    #: Whether `cuts_at` also takes more than k features.
    takes_supersets: ClassVar[bool] = False

    @property
    def name(self) -> str:
        """Its key in `extra_info.cuts_by_kind`."""
        return type(self).__name__.lower()

    def initial_cuts(self, side: Side) -> Iterable[Cut]:
        """Return the cuts worth having before the first solve."""
        return ()

    def cuts_at(self, side: Side, support: Ints) -> Iterable[Cut]:
        """Return cuts that are low at a support that the master has proposed."""
        return ()


def cuts_of(family: CutFamily, side: Side, support: Ints | None = None) -> list[Cut]:
    """Return a family's cuts, initial or at a support, checked and with a slope by feature."""
    given = family.initial_cuts(side) if support is None else family.cuts_at(side, support.copy())
    cuts = [given] if isinstance(given, Cut) else list(given or ())
    try:
        return [_well_formed(cut, side.size, family.has_anchors) for cut in cuts]
    except (TypeError, ValueError) as error:
        raise ValueError(f"the cut family {family.name} gave a faulty cut: {error}") from error


def _well_formed(cut: Any, size: int, has_anchors: bool) -> Cut:
    if not isinstance(cut, Cut):
        raise TypeError(f"{cut!r} is not a Cut")
    constant, slopes = float(cut.constant), np.array(cut.slopes, float)
    if slopes.shape not in ((), (size,)):
        raise ValueError(f"its slopes have the shape {slopes.shape}, for {size} features")
    if not (np.isfinite(constant) and (slopes > -np.inf).all()):
        raise ValueError("its constant is not finite, or a slope is NaN or minus infinity")
    if (cut.anchor is not None) != has_anchors:
        raise ValueError("a cut has an anchor if, and only if, its family sets has_anchors")
    if cut.anchor is not None and not 0 <= operator.index(cut.anchor) < size:
        raise ValueError(f"its anchor {cut.anchor} is no feature's position")
    return replace(cut, constant=constant, slopes=np.broadcast_to(slopes, size))
