"""The symmetric matrix Σ, stored whole or as a factor."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from pyomo_spca.core.arrays import Floats, Ints

_ENTRIES_PER_STRIP = 2**22


class Matrix(ABC):
    """A finite symmetric matrix with one label per feature. It is never modified."""

    labels: Sequence[Hashable]
    diagonal: Floats
    #: The largest absolute entry. Tolerances are fractions of it.
    magnitude: float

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
        height = max(1, _ENTRIES_PER_STRIP // self.size)
        for start in range(0, self.size, height):
            strip = slice(start, min(start + height, self.size))
            yield strip, self.rows(strip)

    @property
    @abstractmethod
    def spectrum_bounds(self) -> tuple[float, float]:
        """A lower bound on λmin(Σ) and an upper bound on λmax(Σ)."""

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
