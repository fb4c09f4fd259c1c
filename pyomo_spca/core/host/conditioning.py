"""The relaxation of a model that a MIP solver can be trusted with.

A solver's tolerances on rows and on integrality only loosen its bound. What makes a bound wrong is
a row, or an objective, whose coefficients lie so far apart that the solver loses the small ones. So
such rows are weakened until they do not, and penalties are capped. Where that costs too much, the
bound stays open, and exact completions close it.
"""

from __future__ import annotations

import itertools
import math
from dataclasses import replace

import numpy as np
import scipy.sparse as sp

from pyomo_spca.core.common.arrays import Bools, Floats, Ints
from pyomo_spca.core.common.certificate import Tolerance
from pyomo_spca.core.common.options import DEFAULT_REL_GAP
from pyomo_spca.core.common.tolerances import (
    CONTINUOUS_RESOLUTION,
    INTEGER_RESOLUTION,
    LEAST_GAP,
    MASTER_MARGIN,
    ROW_ROUNDING,
    SUM_ERROR,
    WIDEST_SPREAD,
)
from pyomo_spca.core.host.master import Cut, as_rows
from pyomo_spca.core.host.model import LinearModel
from pyomo_spca.core.host.presolve import implied_box, shrink_big_m
from pyomo_spca.core.host.scaling import TYPICAL_SIZE, power_of_two

#: The gap, in the units of the solver's objective.
_GAP_IN_UNITS = 0.1
#: The objective is magnified no further for a gap below this fraction of its terms.
_FINEST_GAP = 1e-6
#: In those units: the largest price of a continuous and of an integer column.
_LARGEST_PRICES = 2.0**14, 2.0**18
#: A solver may overlook a price this small, or this fraction of the largest.
_LEAST_PRICE, _LEAST_OF_LARGEST = 1e-6, 2.0**-22
#: A bound beyond this would cancel the digits of the rows that its column is in.
_LOOSE = 1e10
#: A new relaxation is worth its cost once the objective's unit has changed by this factor.
_UNIT_CHANGE = 32.0


class Conditioned:
    """A well-scaled `model` that covers the points of `source` that reach the incumbent's value."""

    def __init__(self, source: LinearModel, tolerance: Tolerance, incumbent: Floats | None) -> None:
        self._source, self._tolerance = source, tolerance
        self._unit = self._wanted_unit = self._unit_for(incumbent)
        self._box = source.lower, source.upper
        self._size = math.inf if incumbent is None else abs(source.value(incumbent))
        model = replace(
            source, objective=source.objective / self._unit, offset=source.offset / self._unit
        )
        is_odd = _is_negligible(model.objective) | (np.abs(model.objective) > _caps(model))
        #: Whether it is weaker than its source.
        self.is_lossy = bool(is_odd.any() or _is_spread(source).any())
        if self.is_lossy:
            model = _with_capped_prices(self._with_weakened_rows(model, incumbent), *self._box)
            # Prices that could not be capped set the unit, and the smallest are given away.
            excess = float(power_of_two((np.abs(model.objective) / _caps(model)).max(initial=1.0)))
            self._unit *= excess
            model = replace(model, objective=model.objective / excess, offset=model.offset / excess)
            model = _with_prices(
                model, model.objective * ~_is_negligible(model.objective), *self._box
            )
        lower, upper = self.bounds(model.lower, model.upper)
        self.model = replace(model, lower=lower, upper=upper)
        resolution = np.where(source.is_integer, INTEGER_RESOLUTION, CONTINUOUS_RESOLUTION)
        errors = np.abs(model.objective) * resolution * (lower < upper)
        self._error = max(errors.max(initial=0.0), CONTINUOUS_RESOLUTION / 2)
        if _is_negligible(model.objective).any():
            self._error = math.inf

    def bound(self, claimed: float) -> float:
        """Turn a solver's bound on `model` into one on the source."""
        return claimed if math.isinf(claimed) else float((claimed + self._error) * self._unit)

    def gaps(self, allowance: float) -> tuple[float, float]:
        """Return the relative and the absolute gap to ask of the solver."""
        return self._tolerance.rel_gap / 2 * (
            self._tolerance.offset == 0
        ), allowance / self._unit / 4

    def bounds(self, lower: Floats, upper: Floats) -> tuple[Floats, Floats]:
        """Return bounds for the solver that cover a box, with none too loose or too narrow."""
        is_real = ~self._source.is_integer
        lower = np.maximum(lower, self._box[0] - MASTER_MARGIN * is_real)
        upper = np.minimum(upper, self._box[1] + MASTER_MARGIN * is_real)
        upper = np.where(
            (lower < upper) & (upper < lower + MASTER_MARGIN), lower + MASTER_MARGIN, upper
        )
        return np.where(lower < -_LOOSE, -np.inf, lower), np.where(upper > _LOOSE, np.inf, upper)

    def cutoff(self, incumbent: Floats) -> list[Cut]:
        """Return the row that keeps the objective near or above an incumbent's.

        The incumbent itself stays well inside, so that it can expose a wrong bound.
        """
        model = self.model
        least = self._source.value(incumbent) / self._unit - model.offset
        least -= MASTER_MARGIN * (np.abs(model.objective) @ np.abs(incumbent) + TYPICAL_SIZE / 10)
        columns = np.flatnonzero(model.objective)
        row = _weakened_row(columns, -model.objective[columns], -least, model.lower, model.upper)
        return [row] if row else []

    def is_outdated(self, incumbent: Floats | None) -> bool:
        """Say whether a better incumbent would now give a much better relaxation."""
        if incumbent is None:
            return False
        change = self._unit_for(incumbent) / self._wanted_unit
        is_nearer = self.is_lossy and abs(self._source.value(incumbent)) < self._size / 4
        return is_nearer or not 1 / _UNIT_CHANGE <= change <= _UNIT_CHANGE

    def _unit_for(self, incumbent: Floats | None) -> float:
        source = self._source
        if incumbent is None or not source.objective.any():
            return 1.0
        value, terms = source.value(incumbent), float(np.abs(source.objective) @ np.abs(incumbent))
        size = max(min(terms, abs(value) * TYPICAL_SIZE), self._tolerance.abs_gap / LEAST_GAP)
        gap = np.clip(self._tolerance.allowance(value), _FINEST_GAP * size, DEFAULT_REL_GAP * size)
        return float(power_of_two(gap / _GAP_IN_UNITS))

    def _with_weakened_rows(self, model: LinearModel, incumbent: Floats | None) -> LinearModel:
        limited = model
        if incumbent is not None:
            terms = model.objective * incumbent
            least = terms.sum() - MASTER_MARGIN * (np.abs(terms).sum() + TYPICAL_SIZE)
            limited = model.with_rows(sp.csr_array(-model.objective[None]), np.array([-least]))
        lower, upper = implied_box(limited, model.lower, model.upper, by_cost=True)
        if (lower > upper).any():
            lower, upper = model.lower, model.upper
        self._box = lower, upper
        model = shrink_big_m(model, lower, upper)
        is_spread = _is_spread(model)
        row, column, weight, limits = model.with_only(is_spread).one_sided
        starts = np.searchsorted(row, np.arange(len(limits) + 1))
        parts = (slice(*ends) for ends in itertools.pairwise(starts))
        rows = [
            _weakened_row(column[at], weight[at], b, lower, upper)
            for at, b in zip(parts, limits, strict=True)
        ]
        model, cuts = model.with_only(~is_spread), [cut for cut in rows if cut]
        return model.with_rows(*as_rows(cuts, len(lower))) if cuts else model


def _is_spread(model: LinearModel) -> Bools:
    """Say which rows of a scaled model have a coefficient or a limit out of a solver's range."""
    weights = np.abs(model.rows.data)
    is_odd = (weights < 0.25) | (weights > 2 * WIDEST_SPREAD)
    limits = np.abs([model.row_lower, model.row_upper])
    is_loose = (np.isfinite(limits) & (limits > _LOOSE)).any(axis=0)
    is_spread: Bools = is_loose | (np.bincount(model.row_of_entry, is_odd, limits.shape[1]) > 0)
    return is_spread


def _caps(model: LinearModel) -> Floats:
    return np.where(model.is_integer, *_LARGEST_PRICES[::-1])


def _is_negligible(prices: Floats) -> Bools:
    least = max(_LEAST_PRICE, _LEAST_OF_LARGEST * np.abs(prices).max(initial=0.0))
    is_negligible: Bools = (prices != 0) & (np.abs(prices) < least)
    return is_negligible


def _with_capped_prices(model: LinearModel, lower: Floats, upper: Floats) -> LinearModel:
    prices = np.where(lower < upper, model.objective.clip(-_caps(model), _caps(model)), 0.0)
    if (capped := _with_prices(model, prices, lower, upper)).offset <= 4 * _LARGEST_PRICES[1]:
        return capped
    # A reward whose best end is out of reach would make the bound useless.
    is_penalty = (np.where(prices > 0, upper, lower) == 0) | (prices == 0)
    return _with_prices(model, np.where(is_penalty, prices, model.objective), lower, upper)


def _with_prices(model: LinearModel, prices: Floats, lower: Floats, upper: Floats) -> LinearModel:
    """Move to prices nearer to 0, with the difference paid at each column's best end, if finite."""
    best = np.where(model.objective > 0, upper, lower)
    moves = (prices != model.objective) & np.isfinite(best)
    paid = model.objective[moves] @ best[moves]
    offset = (model.offset + paid) - prices[moves] @ best[moves] + ROW_ROUNDING * abs(paid)
    return replace(model, objective=np.where(moves, prices, model.objective), offset=float(offset))


def _weakened_row(
    columns: Ints, weights: Floats, limit: float, lower: Floats, upper: Floats
) -> Cut | None:
    """Return a row of bounded spread that a'x <= limit implies within a box, if there is one.

    Lessening a coefficient about its column's least term only weakens the row. That is tried on
    the large ones, which suits a penalty, and else the small ones go.
    """
    least = np.where(weights > 0, lower[columns], upper[columns])
    sizes = np.abs(weights) * (lower < upper)[columns]
    if not sizes.any():
        return None
    ceiling, floor = WIDEST_SPREAD * sizes[sizes > 0].min(), sizes.max() / WIDEST_SPREAD
    for kept in (np.minimum(sizes, ceiling), sizes * (sizes >= floor)):
        kept = np.sign(weights) * kept
        changed = kept != weights
        if not np.isfinite(least[changed]).all():
            continue
        taken = weights[changed] * least[changed]
        left = limit - taken.sum() + SUM_ERROR * (abs(limit) + np.abs(taken).sum())
        is_shrunk = (changed & (kept != 0)).any()
        unit = float(power_of_two(np.abs(kept[kept != 0]).min()))
        new_limit = (left + kept[changed] @ least[changed]) / unit + MASTER_MARGIN * changed.any()
        if abs(new_limit) <= _LOOSE and not (is_shrunk and abs(left) > ceiling):
            return Cut(columns[kept != 0], kept[kept != 0] / unit, float(new_limit), "structure")
    return None
