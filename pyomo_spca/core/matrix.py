"""The symmetric matrix Σ, stored whole or as a factor."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from pyomo_spca.core.common.arrays import Floats, Ints
from pyomo_spca.core.common.clock import Clock, OutOfTimeError
from pyomo_spca.core.common.memory import require_memory

_ENTRIES_PER_STRIP = 2**17
#: Lower strips would leave a matrix product waiting on memory.
_MIN_STRIP_HEIGHT = 128
#: Beyond this size, the spectrum of a dense matrix costs more than its bounds are worth.
_MAX_SPECTRUM_SIZE = 1500


class Matrix(ABC):
    """A finite symmetric matrix with one label per feature. It is never modified."""

    labels: Sequence[Hashable]
    diagonal: Floats
    #: The largest absolute entry. Tolerances are fractions of it.
    magnitude: float
    _largest: Floats | None = None

    @property
    def size(self) -> int:
        """The number of features, p."""
        return len(self.labels)

    @abstractmethod
    def rows(self, features: Ints | slice) -> Floats:
        """Return whole rows. The result may be a view: do not write to it."""

    @abstractmethod
    def submatrix(self, features: Ints) -> Floats:
        """Return a new array that holds the principal submatrix."""

    @abstractmethod
    def times(self, vectors: Floats) -> Floats:
        """Return Σ @ vectors."""

    @abstractmethod
    def penalised(self, directions: Floats) -> Matrix:
        """Return Σ - VV' for the p x m array V."""

    @abstractmethod
    def deflated(self, loading: Floats) -> Matrix:
        """Return (I - xx') Σ (I - xx') for the unit vector x."""

    def strips(self) -> Iterator[tuple[slice, Floats]]:
        """Yield all rows, a few at a time, so that memory stays O(p)."""
        for strip in self._slices():
            yield strip, self.rows(strip)

    def _slices(self) -> Iterator[slice]:
        height = max(_MIN_STRIP_HEIGHT, _ENTRIES_PER_STRIP // self.size)
        for start in range(0, self.size, height):
            yield slice(start, min(start + height, self.size))

    def largest_magnitudes(self, count: int, clock: Clock) -> Floats:
        """Return upper bounds on each row's `count` largest off-diagonal magnitudes, descending.

        They are exact up to rounding, and kept for later calls. If the clock runs out between
        two strips, OutOfTimeError is raised.
        """
        if self._largest is None or self._largest.shape[1] < count:
            require_memory(32 * self.size * count, f"the {count} largest entries of each row")
            largest = np.zeros((self.size, count))
            found = min(count, self.size)
            for strip, magnitudes, unit, error in self._magnitude_strips() if count else ():
                if strip.start and clock.expired:
                    raise OutOfTimeError
                np.fill_diagonal(magnitudes[:, strip], 0)
                magnitudes.partition(-found, axis=1)
                top = largest[strip, :found]
                top[:] = np.sort(magnitudes[:, -found:], axis=1)[:, ::-1]
                top *= unit
                top += error
            self._largest = largest
        return self._largest[:, :count]

    def _magnitude_strips(self) -> Iterator[tuple[slice, Any, float, Any]]:
        """Yield writable strips M of |Σ|, with |Σ| <= unit * M + error."""
        for strip, rows in self.strips():
            yield strip, np.abs(rows), 1.0, 0.0

    @property
    @abstractmethod
    def spectrum_bounds(self) -> tuple[float, float]:
        """A lower bound on λmin(Σ) and an upper bound on λmax(Σ). They may be infinite."""

    @cached_property
    def derived(self) -> dict[Hashable, Any]:
        """What solves have worked out from this matrix, kept for later solves."""
        return {}

    def __getstate__(self) -> dict[str, Any]:
        return {name: entry for name, entry in vars(self).items() if name != "derived"}

    def __deepcopy__(self, memo: dict[int, Any]) -> Matrix:
        return self


class DenseMatrix(Matrix):
    """Σ as a p x p array."""

    def __init__(
        self, entries: Floats, labels: Sequence[Hashable], magnitude: float | None = None
    ) -> None:
        self.entries = np.ascontiguousarray(entries)
        self.labels = labels
        self.diagonal = entries.diagonal().copy()
        self.magnitude = float(np.abs(entries).max()) if magnitude is None else magnitude

    def rows(self, features: Ints | slice) -> Floats:
        return self.entries[features]

    def submatrix(self, features: Ints) -> Floats:
        return self.entries[features[:, None], features]

    def times(self, vectors: Floats) -> Floats:
        return self.entries @ vectors

    def penalised(self, directions: Floats) -> Matrix:
        return DenseMatrix(self.entries - directions @ directions.T, self.labels)

    def deflated(self, loading: Floats) -> Matrix:
        image = self.entries @ loading
        half = np.outer(loading, image - 0.5 * (loading @ image) * loading)
        return DenseMatrix(self.entries - (half + half.T), self.labels)

    @cached_property
    def spectrum_bounds(self) -> tuple[float, float]:
        if self.size > _MAX_SPECTRUM_SIZE:
            return -np.inf, np.inf
        eigenvalues = np.linalg.eigvalsh(self.entries)
        rounding = 8 * self.size * np.finfo(float).eps * np.abs(eigenvalues).max()
        return float(eigenvalues[0] - rounding), float(eigenvalues[-1] + rounding)


class FactoredMatrix(Matrix):
    """Σ = AA' - MM', for data too wide to form p x p.

    A has one row per feature, and is a NumPy array or a SciPy CSR array. M has few
    columns. It carries the means of sparse data, which centring would make dense.
    """

    def __init__(self, factor: Any, correction: Floats, labels: Sequence[Hashable]) -> None:
        self.factor = factor
        self.correction = np.ascontiguousarray(correction)
        self.labels = labels
        self.is_sparse = not isinstance(factor, np.ndarray)
        self._squares = (
            factor.power(2).sum(axis=1) if self.is_sparse else np.einsum("ij,ij->i", factor, factor)
        )
        corrections = np.einsum("ij,ij->i", correction, correction)
        self.diagonal = self._squares - corrections
        # Cauchy-Schwarz on each term. It is exact for dense data, where M is empty.
        self.magnitude = float((self._squares + corrections).max())

    def _product(self, left: Ints | slice, right: Ints | slice) -> Floats:
        gram = self.factor[left] @ self.factor[right].T
        entries: Floats = gram.toarray() if self.is_sparse else gram
        if self.correction.size:
            entries -= self.correction[left] @ self.correction[right].T
        return entries

    def rows(self, features: Ints | slice) -> Floats:
        return self._product(features, slice(None))

    def submatrix(self, features: Ints) -> Floats:
        return self._product(features, features)

    def _magnitude_strips(self) -> Iterator[tuple[slice, Any, float, Any]]:
        if self.is_sparse or self.correction.size or self.magnitude == 0:
            yield from super()._magnitude_strips()
            return
        # Single precision halves the time. A dot product of n terms is then off by at most
        # (n + 2) eps / 2 times the norms of its factors, and underflow by far less than 1e-30.
        factor = (self.factor / np.sqrt(self.magnitude)).astype(np.float32)
        precision = (factor.shape[1] + 2) * float(np.finfo(np.float32).eps) * 0.6
        errors = precision * np.sqrt(self._squares * self.magnitude) + 1e-30 * self.magnitude
        for strip in self._slices():
            product = factor[strip] @ factor.T
            yield strip, np.abs(product, out=product), self.magnitude, errors[strip, None]

    def times(self, vectors: Floats) -> Floats:
        product: Floats = self.factor @ (self.factor.T @ vectors)
        return product - self.correction @ (self.correction.T @ vectors)

    def penalised(self, directions: Floats) -> Matrix:
        return FactoredMatrix(self.factor, np.hstack([self.correction, directions]), self.labels)

    def deflated(self, loading: Floats) -> Matrix:
        column: Any = loading[:, None]
        if self.is_sparse:
            column = type(self.factor)(column)
        return FactoredMatrix(
            self.factor - column @ (column.T @ self.factor),
            self.correction - np.outer(loading, loading @ self.correction),
            self.labels,
        )

    @cached_property
    def spectrum_bounds(self) -> tuple[float, float]:
        # -MM' ⪯ Σ ⪯ AA', and a trace bounds the largest eigenvalue of either product.
        return -float(np.square(self.correction).sum()), float(self._squares.sum())
