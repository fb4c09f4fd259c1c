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
#: Of a matrix that differs a little from one already scanned, this part is scanned again, or so
#: many rows if that is more: a deflation changes all the rows of a cluster.
_RESCANNED, _MIN_RESCANNED = 0.005, 128


class Matrix(ABC):
    """A finite symmetric matrix with one label per feature. It is never modified."""

    labels: Sequence[Hashable]
    diagonal: Floats
    #: The largest absolute entry. Tolerances are fractions of it.
    magnitude: float
    #: Each feature's mean and divisor, if the matrix is that of observations.
    centring: tuple[Floats, Floats] | None = None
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

    @abstractmethod
    def regressed(self, loading: Floats) -> Matrix:
        """Return Σ - Σxx'Σ / x'Σx, which regresses a score out. It needs x'Σx > 0."""

    def strips(self, features: Ints | None = None) -> Iterator[tuple[Any, Floats]]:
        """Yield rows, a few at a time with their positions, so that memory stays O(p)."""
        height = max(_MIN_STRIP_HEIGHT, _ENTRIES_PER_STRIP // self.size)
        positions = np.arange(self.size) if features is None else features
        for start in range(0, len(positions), height):
            strip = slice(start, start + height)
            yield positions[strip], self.rows(strip if features is None else features[strip])

    @property
    def is_scanned(self) -> bool:
        """Whether `largest_magnitudes` has been called."""
        return self._largest is not None

    def largest_magnitudes(self, count: int, clock: Clock) -> Floats:
        """Return upper bounds on each row's `count` largest off-diagonal magnitudes, descending.

        They are kept for later calls. If the clock runs out on a large matrix, OutOfTimeError
        is raised.
        """
        if self._largest is None or self._largest.shape[1] < count:
            require_memory(32 * self.size * count, f"the {count} largest entries of each row")
            self._largest = self._scan(count, clock) if count else np.zeros((self.size, 0))
        return self._largest[:, :count]

    def _scan(self, count: int, clock: Clock) -> Floats:
        largest = np.empty((self.size, count))
        for strip, magnitudes in self._off_diagonal_strips(None, clock):
            largest[strip] = largest_in_rows(magnitudes, count)
        return largest

    def _off_diagonal_strips(
        self, features: Ints | None, clock: Clock
    ) -> Iterator[tuple[Ints, Floats]]:
        for done, (strip, rows) in enumerate(self.strips(features)):
            if done and clock.expired:
                raise OutOfTimeError
            magnitudes = np.abs(rows, out=rows if rows.flags.owndata else None)
            magnitudes[np.arange(len(strip)), strip] = 0
            yield strip, magnitudes

    @property
    @abstractmethod
    def spectrum_bounds(self) -> tuple[float, float]:
        """A lower bound on λmin(Σ) and an upper bound on λmax(Σ). They may be infinite."""

    @property
    @abstractmethod
    def variance_range(self) -> tuple[float, float]:
        """Finite bounds on <Σ, X> wherever tr X = 1 and X_ij² <= X_ii X_jj.

        So they hold for every k, and bind none of the relaxations.
        """

    @abstractmethod
    def reordered(self, order: Ints, labels: Sequence[Hashable]) -> Matrix:
        """Return the matrix whose feature i is feature order[i], under new labels."""

    def on_labels(self, labels: Sequence[Hashable]) -> Matrix:
        """Return the matrix on the same features, in the order of `labels` if it has its own."""
        if isinstance(self.labels, range) or list(self.labels) == list(labels):
            return self.reordered(np.arange(self.size), labels)
        position = {label: i for i, label in enumerate(self.labels)}
        for label in labels:
            if label not in position:
                raise ValueError(f"the matrix has no feature {label!r}")
        return self.reordered(np.array([position[label] for label in labels]), labels)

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

    def regressed(self, loading: Floats) -> Matrix:
        image = self.entries @ loading
        return self.penalised(image[:, None] / np.sqrt(loading @ image))

    def reordered(self, order: Ints, labels: Sequence[Hashable]) -> Matrix:
        return DenseMatrix(self.submatrix(order), labels, self.magnitude)

    @cached_property
    def variance_range(self) -> tuple[float, float]:
        # Gershgorin's discs.
        sums = np.concatenate([np.abs(rows).sum(axis=1) for _, rows in self.strips()])
        radii = sums - np.abs(self.diagonal)
        return float((self.diagonal - radii).min()), float((self.diagonal + radii).max())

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

    #: The matrix that this one was made from, and c: each Σ_ij has changed by at most c_i c_j.
    _origin: tuple[Matrix, Floats] | None = None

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
        part = self.factor[left]
        if self.is_sparse and isinstance(right, slice):
            entries: Floats = (part @ self._by_observation).toarray()
        else:
            gram = part @ self.factor[right].T
            entries = gram.toarray() if self.is_sparse else gram
        if self.correction.size:
            entries -= self.correction[left] @ self.correction[right].T
        return entries

    @cached_property
    def _by_observation(self) -> Any:
        return self.factor.T.tocsr()

    def rows(self, features: Ints | slice) -> Floats:
        return self._product(features, slice(None))

    def submatrix(self, features: Ints) -> Floats:
        return self._product(features, features)

    @property
    def scan_work(self) -> float:
        """Roughly the nanoseconds of the O(np²) scan, or 0 if it or its origin's has been made."""
        if self.is_scanned or (self._origin is not None and self._origin[0].is_scanned):
            return 0.0
        return float(self.size * (self.factor.size / (10 if self.is_sparse else 80) + self.size))

    def _scan(self, count: int, clock: Clock) -> Floats:
        if self._origin is None:
            # Imported here, so that importing the package does not load numba.
            from pyomo_spca.core.scan import largest_products

            norms = np.sqrt(self._squares + np.square(self.correction).sum(axis=1))
            return largest_products(self.factor, self.correction, norms, count, clock)
        # The rows and columns that changed most are read again. The rest keep their old bounds,
        # plus the most that they can have changed.
        origin, change = self._origin
        order = np.argsort(-change, kind="stable")
        least = max(int(_RESCANNED * self.size), min(_MIN_RESCANNED, self.size // 8), count)
        changed = order[: max(least, np.isinf(change).sum())]
        changed = changed[change[changed] > 0]
        rest = change.copy()
        rest[changed] = 0
        largest = origin.largest_magnitudes(count, clock) + (rest * rest.max())[:, None]
        own = []
        for _, magnitudes in self._off_diagonal_strips(changed, clock):
            rising = np.flatnonzero(magnitudes.max(axis=0) > largest[:, -1])
            merged = np.hstack([largest[rising], magnitudes[:, rising].T])
            largest[rising] = largest_in_rows(merged, count)
            own.append(largest_in_rows(magnitudes, count))
        largest[changed] = np.vstack([largest[:0], *own])
        self._origin = None
        return largest

    def _derive(self, factor: Any, correction: Floats, change: Floats) -> Matrix:
        matrix = FactoredMatrix(factor, correction, self.labels)
        matrix._origin = self, change
        return matrix

    def times(self, vectors: Floats) -> Floats:
        product: Floats = self.factor @ (self.factor.T @ vectors)
        return product - self.correction @ (self.correction.T @ vectors)

    def penalised(self, directions: Floats) -> Matrix:
        change = np.linalg.norm(directions, axis=1)
        return self._derive(self.factor, np.hstack([self.correction, directions]), change)

    def regressed(self, loading: Floats) -> Matrix:
        if self.is_sparse or self.correction.size:
            image = self.times(loading)
            return self.penalised(image[:, None] / np.sqrt(loading @ image))
        # Regressing the data itself leaves nothing to cancel in later products.
        score = loading[loading != 0] @ self.factor[loading != 0]
        score /= np.linalg.norm(score)
        explained = self.factor @ score
        residual = np.outer(-explained, score)
        residual += self.factor
        return self._derive(residual, self.correction, np.abs(explained))

    def deflated(self, loading: Floats) -> Matrix:
        column: Any = loading[:, None]
        if self.is_sparse:
            column = type(self.factor)(column)
        return self._derive(
            self.factor - column @ (column.T @ self.factor),
            self.correction - np.outer(loading, loading @ self.correction),
            np.where(loading != 0, np.inf, 0.0),
        )

    def reordered(self, order: Ints, labels: Sequence[Hashable]) -> Matrix:
        return FactoredMatrix(self.factor[order], self.correction[order], labels)

    @cached_property
    def variance_range(self) -> tuple[float, float]:
        # |Σ_ij| <= s_i s_j for the rows' norms s, and the largest eigenvalue of ss' is Σ s².
        total = float(self._squares.sum() + np.square(self.correction).sum())
        return -total, total

    @cached_property
    def spectrum_bounds(self) -> tuple[float, float]:
        # -MM' ⪯ Σ ⪯ AA', and a trace bounds the largest eigenvalue of either product.
        return -float(np.square(self.correction).sum()), float(self._squares.sum())


def largest_in_rows(magnitudes: Floats, count: int) -> Floats:
    """Return each row's `count` largest entries, descending. The rows are reordered."""
    found, largest = min(count, magnitudes.shape[1]), np.zeros((len(magnitudes), count))
    magnitudes.partition(-found, axis=1)
    largest[:, :found] = np.sort(magnitudes[:, -found:], axis=1)[:, ::-1]
    return largest
