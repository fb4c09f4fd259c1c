"""A Pyomo model as arrays, and the way from a point in them back to its variables."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from pyomo.common.collections import ComponentMap

from pyomo_spca.block import SparsePCABlockData
from pyomo_spca.core.common.arrays import Floats, Ints
from pyomo_spca.core.common.certificate import Tolerance
from pyomo_spca.core.common.clock import Clock
from pyomo_spca.core.common.options import Settings
from pyomo_spca.core.common.tolerances import (
    FEASIBILITY,
    LEAST_CONIC_GAP,
    LEAST_GAP,
    LEAST_LOADING_GAP,
    LOADING_ROUNDING,
)
from pyomo_spca.core.host.feasibility import broken_columns, broken_rows, conic_slack
from pyomo_spca.core.host.model import LinearModel
from pyomo_spca.core.host.scaling import Units
from pyomo_spca.core.support.base import Component
from pyomo_spca.reader.builder import ModelBuilder


@dataclass(frozen=True)
class Reading:
    """A Pyomo model as a scaled, maximising `LinearModel`, and the way back."""

    model: LinearModel
    units: Units
    #: 1 if the user maximises, -1 if the user minimises.
    sense: int
    has_objective: bool
    #: The model as the user wrote it, in the same columns and rows.
    source: LinearModel
    #: Knows each column's variable, and what wrote each row.
    builder: ModelBuilder
    #: The blocks that are read as such, in the order of `model.blocks`, and their loadings.
    blocks: list[SparsePCABlockData]
    loadings: list[Sequence[Any]]
    #: The blocks that a transformation has written out. Their rows are read like any others.
    transformed: list[SparsePCABlockData]
    #: The rows that are not linear, with their bodies, unless they have been made so.
    nonlinear: list[tuple[Any, Any]]

    @cached_property
    def variables(self) -> list[Any]:
        """The Pyomo variable of each column, or None for one of our own."""
        return self.builder.variables[: len(self.model.lower)]

    def column(self, variable: Any) -> int:
        """Return the column of a Pyomo variable."""
        return self.builder.column_by_id[id(variable)]

    def columns(self, variables: Iterable[Any]) -> Ints:
        """Return the columns of Pyomo variables."""
        return np.array([self.column(variable) for variable in variables], np.int64)

    def user_objective(self, value: float) -> float:
        """Return an objective value or bound in the user's units and sense."""
        return float(self.sense * self.units.objective * value) + 0.0

    @property
    def is_conic(self) -> bool:
        """Whether its points come from an interior-point solver."""
        return bool(self.nonlinear) or any(block.lifted.size for block in self.model.blocks)

    @property
    def least_gap(self) -> float:
        """The least gap that is proven, as a fraction of the objective's scale."""
        has_loadings = any(len(block.loading) for block in self.model.blocks)
        return (
            LEAST_CONIC_GAP if self.is_conic else LEAST_LOADING_GAP if has_loadings else LEAST_GAP
        )

    def tolerance(self, settings: Settings) -> Tolerance:
        """Return the user's gaps in the units of `model`."""
        least = self.units.objective_scale * self.least_gap
        return replace(settings, abs_gap=settings.abs_gap / self.units.objective).tolerance(least)

    def current_point(self) -> Floats:
        """Return the variables' present values as a point, with NaN where there is none."""
        values = np.array([getattr(variable, "value", None) for variable in self.variables], float)
        return values / self.units.columns

    def fault(self, point: Floats) -> Any:
        """Return a row or a domain that a point breaks in the user's units, or None."""
        x = point * self.units.columns
        slack = conic_slack(self.model, point) * self.units.rows if self.is_conic else 0.0
        for row in broken_rows(self.source, x, slack):
            return self.builder.sources[row]
        for column in broken_columns(self.source, x):
            return f"the domain of {self.variables[column]}"
        return None

    def checked_values(self, point: Floats) -> ComponentMap:
        """Return each variable's value, once the point has passed a check in the user's units.

        Untransformed blocks get the loadings that give their variance.
        """
        if (fault := self.fault(point)) is not None:
            raise _failed_check(fault)
        source, x = self.source, self._with_usual_signs(point) * self.units.columns + 0.0
        values = ComponentMap(
            pair for pair in zip(self.variables, x.tolist(), strict=True) if pair[0] is not None
        )
        for block, columns, loading in zip(self.blocks, source.blocks, self.loadings, strict=True):
            if columns.lifted.size:
                continue  # It has loadings only if its formulation can recover them.
            support, variance = columns.support(x), x[columns.variance] * columns.unit
            entries = x[columns.loading]
            if not len(entries):
                component = columns.function.with_variance(support, variance, Clock(math.inf))
                entries = component.loadings(block.matrix.labels)
                values.update(zip(loading, entries.tolist(), strict=True))
            if (
                not _fits(block, support, entries[support], variance)
                or np.delete(entries, support).any()
            ):
                raise _failed_check(f"the definition of {block.name}")
        if any(abs(x[pair[0]] @ x[pair[1]]) > 10 * LOADING_ROUNDING for pair in source.orthogonal):
            raise _failed_check("a row that makes loadings orthogonal")
        return values

    def _with_usual_signs(self, point: Floats) -> Floats:
        """Make each block's largest loading positive, where the model leaves that free."""
        for block in (block for block in self.model.blocks if len(block.loading)):
            entries, turned = point[block.loading], point.copy()
            turned[block.loading] = Component(np.arange(len(entries)), entries, 0.0).loadings(
                block.matrix.labels
            )
            if self.model.value(turned) == self.model.value(point) and self.fault(turned) is None:
                point = turned
        return point


def _fits(block: SparsePCABlockData, support: Ints, weights: Floats, variance: float) -> bool:
    """Say whether loadings on a support are a unit vector with this variance."""
    entries = block.matrix.submatrix(support)
    terms = entries * np.outer(weights, weights)
    is_unit = abs(weights @ weights - 1) <= FEASIBILITY and (
        weights.min() >= 0 or not block.nonnegative
    )
    allowed = FEASIBILITY * np.abs(terms).sum() + 2 * LOADING_ROUNDING * np.abs(entries).max()
    return bool(is_unit and abs(terms.sum() - variance) <= allowed)


def _failed_check(part: Any) -> Exception:
    return RuntimeError(
        f"the point found breaks {part}, so it is not loaded. This is a fault in pyomo_spca."
    )
