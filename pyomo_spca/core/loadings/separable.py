"""Bound a one-block model by a quadratic form plus one function for each selected feature.

A row is local if it holds one feature's loading and selection, and helper columns that belong to
that feature alone, as in t_i >= |x_i - h_i|. The other rows go into the objective with any
multipliers. What is left is x'Qx + Σ φ_i(x_i) over the selected features, plus a constant. Each φ_i
is concave, and the duals of the local rows give lines above it.

Everything is then stated on y = |x|, for each sign that a loading may have.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from pyomo_spca.core.common.arrays import Bools, Floats, Ints
from pyomo_spca.core.common.clock import Clock
from pyomo_spca.core.host.duality import lagrangian_bound, reduced_costs, usable
from pyomo_spca.core.host.highs import Program
from pyomo_spca.core.host.model import LinearModel
from pyomo_spca.core.host.presolve import implied_box

#: Where φ gets its lines, as parts of a loading's range on one side of zero.
_PLACES = (1e-4, 0.2, 0.45, 1 - 1e-4)
_SHARED, _LONGEST_LOCAL_ROW, _WAVES = -2, 6, 3
#: The most rows on several loadings that the quadratic form takes.
_MAX_ROWS = 40


@dataclass(frozen=True)
class Separable:
    """The objective is at most constant + y'Qy + Σ φ_j(y_j) - fees'y, over copies j of features."""

    constant: float
    #: Q on the features.
    quadratic: Floats
    #: Each copy's feature and sign. If a copy stands for both signs, y may be negative too.
    feature: Ints
    sign: Floats
    is_signed: bool
    #: By copy and piece: φ is at most slope * |y| + intercept, between `low` and `high`.
    low: Floats
    high: Floats
    slope: Floats
    intercept: Floats
    fees: Floats
    #: Rows r on the features, and the least and the most that (r'x)² can be.
    rows: Floats
    squares: Floats

    @cached_property
    def scale(self) -> float:
        """The size of the terms that depend on the loadings."""
        return (
            float(max(np.abs(self.quadratic).max(), np.abs(self.slope).max(), self.fees.max()))
            or 1.0
        )

    def rewards(self, copies: Ints | slice, e: Floats) -> tuple[Floats, Floats]:
        """Return the most that φ(y) - e y² can be, and the least and most y that attain that."""
        low, high, slope, e = self.low[copies], self.high[copies], self.slope[copies], e[..., None]
        with np.errstate(all="ignore"):
            top = np.where(e > 0, slope / (2 * e), np.where(slope > e * (low + high), 1.0, 0.0))
        y = np.clip(top, low, high)
        values = (slope - e * y) * y + self.intercept[copies]
        best = values.max(axis=-1)
        is_best = values == best[..., None]
        last = np.where((e == 0) & (slope == 0), high, y)
        return best, np.array(
            [np.where(is_best, y, 1).min(axis=-1), np.where(is_best, last, 0).max(axis=-1)]
        )

    @property
    def needs_signs(self) -> bool:
        """Whether a search over the copies of both signs sees more than one over the features."""
        up, down = self.sign > 0, self.sign < 0
        parts = self.feature, self.low, self.high, self.slope, self.intercept
        is_even = all(np.array_equal(part[up], part[down]) for part in parts)
        return bool(self.fees.any() or not is_even)

    def without_signs(self) -> Separable:
        """Return the bound in which each feature has the better of its two copies."""
        features, first = np.unique(self.feature, return_index=True)
        last = len(self.feature) - 1 - np.unique(self.feature[::-1], return_index=True)[1]
        parts = self.low, self.high, self.slope - self.fees[:, None], self.intercept
        low, high, slope, intercept = (np.hstack([part[first], part[last]]) for part in parts)
        return replace(
            self, feature=features, sign=np.ones(len(features)), is_signed=False,
            low=low, high=high, slope=slope, intercept=intercept, fees=np.zeros(len(features)),
        )  # fmt: skip


class Separation:
    """Sorts a model's rows once, and then gives the bound for any multipliers."""

    def __init__(self, model: LinearModel, clock: Clock) -> None:
        self._model, self._clock, (self._block,) = model, clock, model.blocks
        block, self._owner = self._block, _owners(model)
        least, most = _row_range(model, self._owner)
        self._is_local = (least == most) & (most >= 0)
        is_own = np.isin(np.arange(len(model.lower)), np.append(block.selected, block.loading))
        is_on_selections = model.magnitudes @ ~model.is_selection == 0
        is_on_loadings = model.magnitudes @ (~is_own | model.is_selection) == 0
        #: The search keeps the rows on selections alone, and the quadratic form those on loadings.
        self.is_priced = ~(self._is_local | is_on_selections | is_on_loadings)
        self.selection_rows = model.with_only(is_on_selections)
        self._local, self._has_helpers = (
            model.with_only(self._is_local),
            bool((self._owner >= 0)[~is_own].any()),
        )
        self._box = implied_box(model, model.lower, model.upper)
        chosen = self._box[0].copy(), self._box[1].copy()
        chosen[0][block.selected] = chosen[1][block.selected] = 1
        lower, upper = _implied_by_feature(self._local, self._owner, *chosen)
        is_out = self._box[1][block.selected] < 1
        #: The range of each loading, if its feature is selected.
        self._ends = np.where(is_out, np.inf, lower[block.loading]), upper[block.loading]
        self.is_forced: Bools = self._box[0][block.selected] > 0

    def bound(self, multipliers: Floats) -> Separable | None:
        """Return the bound, unless a column without bounds is left with a price."""
        model, block, (lower, upper) = self._model, self._block, self._box
        y = usable(model, multipliers * self.is_priced)
        costs, is_apart = reduced_costs(model, model.objective, y), self._owner >= 0
        is_apart[block.variance] = True
        box = np.where(is_apart, 0.0, lower), np.where(is_apart, 0.0, upper)
        constant = lagrangian_bound(model, *box, y, np.zeros(len(lower)))
        local = replace(self._local, objective=costs * (self._owner >= 0), offset=0.0)
        program, idle = Program(local, self._clock), np.where(self.is_forced, np.nan, 0.0)
        unselected = np.where(self.is_forced, 0.0, self._lines(local, program, idle, 0.0)[2])
        pieces = [self._pieces(local, program, sign) for sign in (1, -1)]
        low, high, slope, intercept = map(np.vstack, zip(*pieces, strict=True))
        size = len(block.selected)
        feature, sign = np.tile(np.arange(size), 2), np.repeat([1.0, -1.0], size)
        least, most = self._ends
        exists = (least <= most)[feature] & np.append((most > 0) | (least >= 0), least < 0)
        intercept = intercept - unselected[feature, None]
        constant += unselected.sum()
        if not (np.isfinite(constant) and np.isfinite(intercept[exists]).all() and exists.any()):
            return None
        fees = np.maximum(-slope.min(axis=1), 0)
        quadratic = costs[block.variance] / block.unit * block.matrix.rows(slice(None))
        return Separable(
            constant, quadratic, feature[exists], sign[exists], True, low[exists], high[exists],
            (slope + fees[:, None])[exists], intercept[exists], fees[exists], *self._squares,
        )  # fmt: skip

    def _pieces(
        self, local: LinearModel, program: Program, sign: int
    ) -> tuple[Floats, Floats, Floats, Floats]:
        """Return the pieces of each φ on one side of zero."""
        least, most = self._ends
        low, high = np.clip([least, most] if sign > 0 else [-most, -least], 0, 1)
        lines = []
        for place in _PLACES if self._has_helpers else _PLACES[:1]:
            at = np.where(
                least <= most,
                np.minimum(np.maximum(sign * (low + place * (high - low)), least), most),
                np.nan,
            )
            on_x, on_z, constant = self._lines(local, program, at, 1.0)
            lines.append((sign * on_x, on_z + constant))
        slope, intercept = np.transpose(lines, (1, 2, 0))
        # Any line will do for any piece. Each is lowest between its crossings with its neighbours.
        with np.errstate(all="ignore"):
            crossings = np.diff(intercept) / -np.diff(slope)
        crossings = np.where(np.diff(slope) < 0, crossings, 0.0)
        cuts = np.fmax.accumulate(np.column_stack([low, crossings, high]), axis=1)
        cuts = np.minimum(cuts, np.maximum(high, low)[:, None])
        return cuts[:, :-1], cuts[:, 1:], slope, intercept

    def _lines(
        self, local: LinearModel, program: Program, x: Floats, z: float
    ) -> tuple[Floats, Floats, Floats]:
        """Return a, b and c with each feature's terms <= ax + bz + c, and tight at x and z.

        A feature whose x is NaN is left free.
        """
        block, owner, y = self._block, self._owner, np.zeros(len(local.row_lower))
        if self._has_helpers:
            lower, upper, is_set = self._box[0].copy(), self._box[1].copy(), ~np.isnan(x)
            lower[block.loading[is_set]] = upper[block.loading[is_set]] = x[is_set]
            lower[block.selected[is_set]] = upper[block.selected[is_set]] = z
            if (duals := program.solve(lower, upper).duals) is not None:
                y = usable(local, duals * (local.magnitudes @ ~local.is_in_block > 0))
        costs = reduced_costs(local, local.objective, y)
        rows, columns = np.flatnonzero(y), np.flatnonzero(costs * ~local.is_in_block)
        terms = np.append(
            y[rows] * np.where(y > 0, local.row_upper, local.row_lower)[rows],
            costs[columns] * np.where(costs > 0, self._box[1], self._box[0])[columns],
        )
        owners = owner[np.append(local.rows.indices[local.rows.indptr[rows]], columns)]
        constants = np.bincount(owners, terms, len(x)).astype(float)
        return costs[block.loading], costs[block.selected], constants

    @cached_property
    def _squares(self) -> tuple[Floats, Floats]:
        """The rows on several loadings, with the other columns anywhere in their bounds."""
        model, block, (lower, upper) = self._model, self._block, self._box
        counts = np.diff(model.rows[:, block.loading].indptr)
        at = np.argsort(-counts, kind="stable")[: min((counts > 1).sum(), 2 * _MAX_ROWS)]
        ranges: dict[bytes, tuple[Floats, float, float]] = {}
        for row, least, most in zip(
            model.rows[at].toarray(), model.row_lower[at], model.row_upper[at], strict=True
        ):
            weights, row[block.loading] = row[block.loading], 0
            held, unit = np.flatnonzero(row), weights[np.abs(weights).argmax()]
            others = np.sort([row[held] * lower[held], row[held] * upper[held]], axis=0).sum(axis=1)
            weights = weights / unit + 0.0
            # The two sides of a range may be written as two rows.
            _, *known = ranges.get(weights.tobytes(), (weights, -np.inf, np.inf))
            ends = np.sort([(least - others[1]) / unit, (most - others[0]) / unit])
            ranges[weights.tobytes()] = weights, max(ends[0], known[0]), min(ends[1], known[1])
        found, pivot = [], None
        for weights, least, most in ranges.values():
            if least == most != 0 and pivot is not None:
                # Squares would lose the sign of one such equality against another.
                weights, least, most = weights - most * pivot, 0.0, 0.0
                weights /= np.abs(weights).max() or 1.0
            elif least == most != 0:
                pivot = weights / most
            reach = np.sort(weights**2)[-block.k :].sum()
            squares = np.clip(0, least, most) ** 2, min(max(least**2, most**2), reach)
            found += [np.append(weights, squares)] if squares[0] > 0 or squares[1] < reach else []
        table = np.reshape(found[:_MAX_ROWS], (-1, len(block.loading) + 2))
        return table[:, :-2], table[:, -2:].T


def _owners(model: LinearModel) -> Ints:
    """Return the feature that each column belongs to, or a negative number."""
    (block,), lengths = model.blocks, np.diff(model.rows.indptr)
    owner = np.where(model.is_integer, _SHARED, -1)
    owner[block.variance], owner[block.loading] = _SHARED, np.arange(len(block.loading))
    owner[block.selected] = owner[block.loading]
    for _ in range(_WAVES):
        least, most = _row_range(model, owner, owner != -1)
        speaks = ((least == most) & (most >= 0) & (lengths <= _LONGEST_LOCAL_ROW))[
            model.row_of_entry
        ]
        speaks &= owner[model.rows.indices] == -1
        columns, claims = model.rows.indices[speaks], most[model.row_of_entry[speaks]]
        owner[columns] = claims
        owner[columns[owner[columns] != claims]] = _SHARED
    return owner


def _row_range(model: LinearModel, owner: Ints, among: Bools | None = None) -> tuple[Ints, Ints]:
    """Return the least and the greatest owner of each row's columns."""
    counts = slice(None) if among is None else among[model.rows.indices]
    rows, owners = model.row_of_entry[counts], owner[model.rows.indices[counts]]
    least, most = np.full(len(model.row_lower), len(owner)), np.full(len(model.row_lower), _SHARED)
    np.minimum.at(least, rows, owners)
    np.maximum.at(most, rows, owners)
    return least, most


def _implied_by_feature(
    local: LinearModel, owner: Ints, lower: Floats, upper: Floats
) -> tuple[Floats, Floats]:
    """Tighten a box by the local rows. One feature's bounds may cross without harm to the rest."""
    relaxed = replace(local, is_integer=np.zeros(len(lower), bool))
    for _ in range(2):
        is_crossed = np.isin(owner, owner[lower > upper])
        rows = relaxed.with_only(relaxed.magnitudes @ is_crossed == 0)
        tighter = implied_box(rows, np.minimum(lower, upper), upper)
        lower, upper = np.where(is_crossed, lower, tighter[0]), tighter[1]
    return lower, upper
