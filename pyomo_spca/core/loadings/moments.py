"""The semidefinite relaxation of a leaf, strengthened by products of its rows.

Each product of two columns gets a column of its own. With u = (1, x) on one sphere, the matrix of
products uu' is semidefinite and x has the trace 1. If g >= 0 and h >= 0 are rows or bounds, then
gh >= 0 (Sherali and Adams), and ‖gx‖ <= g as ‖x‖ = 1 (Sturm and Zhang). For orthogonal loadings,
Σ xx' ⪯ I. The relaxation becomes exact as the box shrinks to a point.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.linalg import null_space

from pyomo_spca.core.common.arrays import Floats, Ints
from pyomo_spca.core.common.clock import Clock
from pyomo_spca.core.conic.clarabel import ConicSolution, solve_conic
from pyomo_spca.core.conic.cones import Cones, pack
from pyomo_spca.core.host.model import LinearModel
from pyomo_spca.core.host.scaling import normalised_rows
from pyomo_spca.core.loadings.program import LeafProgram, Sphere

#: The place of the constant 1, among columns and among products.
_ONE = -1
#: For each loading: how many other columns are multiplied by it, and how many rows with each other.
_PARTNERS, _FACTORS = 3, 4


class Moments:
    """The relaxation within one box. Its first columns are the program's."""

    def __init__(self, program: LeafProgram, lower: Floats, upper: Floats) -> None:
        self._program, self._lower, self._upper = program, lower, upper
        self._products: dict[tuple[int, int], int] = {}
        #: Affine functions, as dense rows over a table of columns: 0, >= 0, and in cones.
        self._zero: list[tuple[Any, Ints]] = []
        self._positive: list[tuple[Floats, Ints]] = []
        self._second_order: list[tuple[Any, Ints]] = []
        self._semidefinite: list[tuple[Floats, Ints]] = []
        self._lengths: list[int] = []
        self._orders: list[int] = []
        for sphere in program.spheres:
            self._add_sphere(sphere)
        for pair in program.linear.orthogonal:
            table = self.table(*(np.append(_ONE, pair),) * 2)
            self._add_semidefinite(table, np.eye(len(table)))
            self._zero.append((np.ones((1, pair.shape[1])), self.table(*pair).diagonal()))
        for frame in program.frames:
            self._add_frame([program.spheres[index] for index in frame])

    def table(self, rows: Ints, columns: Ints) -> Ints:
        """Return the column of each product of two of the program's columns."""
        return np.array(
            [[self._product(*sorted((i, j))) for j in columns.tolist()] for i in rows.tolist()]
        )

    def solve(self, clock: Clock) -> ConicSolution:
        """Return a valid bound, and a point of the relaxation."""
        linear, extra = self._program.linear, len(self._products)
        pairs = np.array(list(self._products)).T
        with np.errstate(invalid="ignore"):
            ends = np.array(
                [
                    a[pairs[0]] * b[pairs[1]]
                    for a in (self._lower, self._upper)
                    for b in (self._lower, self._upper)
                ]
            )
        ends[np.isnan(ends)] = 0
        least = np.where(pairs[0] == pairs[1], ends.min(axis=0).clip(min=0), ends.min(axis=0))
        rows, constants = self._stack(self._zero + self._positive)
        rows, units = normalised_rows(rows)
        is_zero = np.arange(len(constants)) < sum(len(weights) for weights, _ in self._zero)
        own = linear.rows.copy()
        own.resize((own.shape[0], rows.shape[1]))
        model = LinearModel(
            sp.vstack([own, rows], format="csr"),
            np.append(linear.row_lower, -constants / units),
            np.append(linear.row_upper, np.where(is_zero, -constants / units, np.inf)),
            np.append(self._lower, least),
            np.append(self._upper, ends.max(axis=0)),
            np.zeros(rows.shape[1], bool),
            np.append(linear.objective, np.zeros(extra)),
            linear.offset,
        )
        matrix, constant = self._stack(self._second_order + self._semidefinite)
        return solve_conic(
            model,
            Cones(matrix, constant, np.array(self._lengths, np.int64), tuple(self._orders)),
            clock,
        )

    def _product(self, i: int, j: int) -> int:
        return (
            j
            if i == _ONE
            else self._products.setdefault((i, j), len(self._lower) + len(self._products))
        )

    def _add_sphere(self, sphere: Sphere) -> None:
        own, size = np.append(_ONE, sphere.columns), len(sphere.columns)
        columns, equal, positive = self._factors(sphere)
        table, unit = self.table(columns, own), np.eye(size + 1)
        square = table[: size + 1]
        self._zero.append((np.append(-1.0, np.ones(size))[None], square.diagonal()))
        self._zero.append(
            (np.append(sphere.matrix, -1.0)[None], np.append(square[1:, 1:], sphere.variance))
        )
        self._zero.append((np.kron(equal, unit[1:]), table))
        # The equalities leave the matrix no interior, except on their null space.
        pure = equal[~equal[:, size + 1 :].any(axis=1), : size + 1]
        self._add_semidefinite(square, null_space(pure) if len(pure) else unit)
        self._second_order.append((np.kron(positive, unit), table))
        self._lengths += [size + 1] * len(positive)
        pure = positive[~positive[:, size + 1 :].any(axis=1), : size + 1][: _FACTORS * size]
        i, j = np.triu_indices(len(pure), 1)
        self._positive.append(
            ((pure[i, :, None] * pure[j, None]).reshape(len(i), square.size), square)
        )

    def _factors(self, sphere: Sphere) -> tuple[Ints, Floats, Floats]:
        """Return 1, the loadings and their partners, and functions of them: = 0, and >= 0."""
        linear, columns = self._program.linear, sphere.columns
        is_used = np.isin(np.arange(len(self._lower)), columns)
        near = np.flatnonzero(linear.magnitudes @ is_used)
        # Two waves reach the t of |u| <= t, where u = x - h.
        near = near[np.argsort(np.diff(linear.rows.indptr)[near], kind="stable")]
        further = np.flatnonzero(
            linear.magnitudes @ np.isin(np.arange(len(is_used)), linear.rows[near].indices)
        )
        for row in [*near, *further[np.diff(linear.rows.indptr)[further] == 2]]:
            held = linear.rows.indices[linear.rows.indptr[row] : linear.rows.indptr[row + 1]]
            if len(wider := np.append(columns, held[~is_used[held]])) <= (1 + _PARTNERS) * len(
                sphere.columns
            ):
                columns, is_used[held] = wider, True
        rows = np.flatnonzero(linear.magnitudes @ ~is_used == 0)[: 2 * _FACTORS * len(columns)]
        weights = np.vstack([np.eye(len(columns)), linear.rows[rows][:, columns].toarray()])
        lower = np.append(self._lower[columns], linear.row_lower[rows])
        upper = np.append(self._upper[columns], linear.row_upper[rows])
        is_equal, own = lower == upper, slice(len(sphere.columns))
        # The sphere implies these.
        lower[own][lower[own] <= -1], upper[own][upper[own] >= 1] = -np.inf, np.inf
        above, below = np.column_stack([-lower, weights]), np.column_stack([upper, -weights])
        sides = np.vstack([above, below])[
            np.isfinite([lower, upper]).ravel() & ~np.tile(is_equal, 2)
        ]
        equal = np.column_stack([-upper, weights])[is_equal & np.isfinite(upper)]
        equal, sides = (f / np.abs(f).max(axis=1, keepdims=True) for f in (equal, sides))
        return np.append(_ONE, columns), equal, sides

    def _add_frame(self, spheres: Sequence[Sphere]) -> None:
        """Add I - Σ xx' ⪰ 0 on the union of the supports."""
        union = np.unique(np.concatenate([sphere.features for sphere in spheres]))
        weights, columns = [pack(np.eye(len(union)))[:, None]], [np.array([_ONE])]
        for sphere in spheres:
            weights.append(
                -_congruence(np.eye(len(union))[np.searchsorted(union, sphere.features)])
            )
            columns.append(self.table(sphere.columns, sphere.columns).ravel())
        self._semidefinite.append((np.hstack(weights), np.concatenate(columns)))
        self._orders.append(len(union))

    def _add_semidefinite(self, square: Ints, basis: Floats) -> None:
        if basis.shape[1]:
            self._semidefinite.append((_congruence(basis), square))
            self._orders.append(basis.shape[1])

    def _stack(self, functions: list[tuple[Floats, Ints]]) -> tuple[sp.csr_array, Floats]:
        """Return A and b of the functions Ax + b."""
        width, start, entries = len(self._lower) + len(self._products), 0, []
        for weights, table in functions:
            row, at = np.nonzero(weights)
            entries.append((weights[row, at], start + row, table.ravel()[at] % (width + 1)))
            start += len(weights)
        values, rows, columns = map(np.concatenate, zip(*entries, strict=True))
        matrix = sp.csr_array((values, (rows, columns)), (start, width + 1))
        matrix.eliminate_zeros()
        return matrix[:, :width], matrix[:, [width]].toarray().ravel()


def _congruence(basis: Floats) -> Floats:
    """Return the map from a matrix Y, by rows, to B'YB as `pack` gives it."""
    i, j = np.tril_indices(basis.shape[1])
    weights = (
        pack(np.ones((basis.shape[1],) * 2))[:, None, None] * basis.T[i, :, None] * basis.T[j, None]
    )
    return weights.reshape(len(i), -1)
