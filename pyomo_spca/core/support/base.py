"""The interface to what a support is worth, and to the matrices that bound it."""

from __future__ import annotations

import math
import numbers
from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from pyomo_spca.core.common.arrays import Floats, Ints
from pyomo_spca.core.common.clock import Clock
from pyomo_spca.core.common.tolerances import EIGENVALUE_ERROR
from pyomo_spca.core.matrix import Matrix

_SUPPORTS_KEPT = 2**13


@dataclass(frozen=True)
class Component:
    """A unit loading vector, stored by its entries on a support, and its variance."""

    support: Ints
    weights: Floats
    variance: float

    def loadings(self, labels: Sequence[Hashable]) -> Floats:
        """Return the full vector, with its entry of largest magnitude positive."""
        magnitudes = np.abs(self.weights)
        # Near-ties go to the least label, so that neither rounding nor the columns' order flips it.
        tied = np.flatnonzero(magnitudes >= magnitudes.max() * (1 - 1e-9))
        leader = min(tied, key=lambda at: _label_order(labels[int(self.support[at])]))
        loadings = np.zeros(len(labels))
        loadings[self.support] = 0.0 + self.weights * np.sign(self.weights[leader])
        return loadings


@dataclass(frozen=True)
class BoundingMatrix:
    """The matrix sign * Σ, with its negative off-diagonal entries zeroed if `clipped`."""

    matrix: Matrix
    sign: int = 1
    clipped: bool = False

    @property
    def diagonal(self) -> Floats:
        """The diagonal entries."""
        return self.sign * self.matrix.diagonal

    def rows(self, features: Ints | slice) -> Floats:
        """Return whole rows. The result may be a view: do not write to it."""
        rows = self.matrix.rows(features)
        if self.sign < 0:
            rows = -rows
        if self.clipped:
            own = np.arange(len(rows)), np.arange(self.matrix.size)[features]
            diagonal, rows = rows[own], np.maximum(rows, 0.0)
            rows[own] = diagonal
        return rows


class SupportFunction(ABC):
    """f(S), the most that sign * x'Σx can be over the loadings x that a support S allows.

    A larger support is never worse. A `sign` of -1 gives the lower side of the variance.
    """

    #: Whether f is λmax of its one bounding matrix, and so cheap and exactly bounded.
    is_eigenvalue: ClassVar[bool] = False
    is_nonnegative: ClassVar[bool] = False

    def __init__(self, matrix: Matrix, sign: int = 1) -> None:
        self.matrix, self.sign = matrix, sign
        #: By k: a bound that an earlier solve proved on all supports of that size.
        self.known_bounds: dict[int, float] = {}
        self._extremes: dict[bytes, Component] = {}

    @classmethod
    def of(cls, matrix: Matrix, sign: int = 1) -> SupportFunction:
        """Return the one instance that all solves on a matrix share, with its known bounds."""
        function: SupportFunction = matrix.derived.setdefault((cls, sign), cls(matrix, sign))
        return function

    @abstractmethod
    def best(self, support: Ints, level: float, clock: Clock) -> Component | None:
        """Return the component that attains f on a support, or None if no loadings fit it.

        A lesser one may come back if f does not exceed `level`. So a level of +inf takes no
        search. With any other, OutOfTimeError may be raised.
        """

    def bounding_matrices(self) -> list[BoundingMatrix]:
        """Return matrices whose λmax on each support is at least f. The first guides heuristics."""
        return [BoundingMatrix(self.matrix, self.sign)]

    def values(self, supports: Ints, floors: Floats, clock: Clock) -> Floats:
        """Return what `best` finds for rows of features, which are padded in front with -1."""
        found = (
            self.best(row[row >= 0], floor, clock)
            for row, floor in zip(supports, floors, strict=True)
        )
        return np.array([-np.inf if c is None else self.sign * c.variance for c in found])

    def extreme(self, support: Ints, clock: Clock) -> Component:
        """Return the component that attains f, on a support that is known to have one."""
        if (component := self._extremes.get(key := support.tobytes())) is None:
            component = self.best(support, -math.inf, clock)
            assert component is not None
            if len(self._extremes) >= _SUPPORTS_KEPT:
                self._extremes.clear()
            self._extremes[key] = component
        return component

    def with_variance(self, support: Ints, variance: float, clock: Clock) -> Component:
        """Return the component on a support whose variance is nearest to the one asked for."""
        block = self.matrix.submatrix(support)
        most = self.of(self.matrix, 1).extreme(support, clock)
        if variance >= most.variance - EIGENVALUE_ERROR * abs(variance):
            return most
        least = self.of(self.matrix, -1).extreme(support, clock)
        if variance <= least.variance + EIGENVALUE_ERROR * abs(variance):
            return least
        # x = least + t * most has the variance when a t² + 2bt + c = 0, with a > 0 > c. The
        # positive root keeps nonnegative loadings nonnegative.
        a, c = most.variance - variance, least.variance - variance
        b = least.weights @ block @ most.weights - variance * (least.weights @ most.weights)
        root = np.sqrt(b * b - a * c)
        weights = least.weights + (-c / (b + root) if b > 0 else (root - b) / a) * most.weights
        weights /= np.linalg.norm(weights)
        return Component(support, weights, float(weights @ block @ weights))


def _label_order(label: Any) -> tuple[bool, Any]:
    return (False, label) if isinstance(label, numbers.Real) else (True, str(label))
