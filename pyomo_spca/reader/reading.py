"""A Pyomo model as arrays, and the way from a point in them back to its variables."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from pyomo.common.collections import ComponentMap
from pyomo.contrib.solver.common.util import IncompatibleModelError

from pyomo_spca.block import SparsePCABlockData
from pyomo_spca.core.common.arrays import Floats, Ints
from pyomo_spca.core.common.certificate import Tolerance
from pyomo_spca.core.common.clock import Clock
from pyomo_spca.core.common.options import Settings
from pyomo_spca.core.common.tolerances import LEAST_CONIC_GAP, LEAST_GAP
from pyomo_spca.core.host.model import LinearModel
from pyomo_spca.core.host.scaling import Units
from pyomo_spca.transformations.base import is_cone_of_formulation


@dataclass(frozen=True)
class Reading:
    """A Pyomo model as a scaled, maximising `LinearModel`, and the way back."""

    model: LinearModel
    units: Units
    #: 1 if the user maximises, -1 if the user minimises.
    sense: int
    has_objective: bool
    #: The Pyomo variable of each column.
    variables: list[Any]
    #: The untransformed blocks, in the order of `model.blocks`.
    blocks: list[SparsePCABlockData]
    #: The blocks that a transformation has written out. Their rows are read like any others.
    transformed: list[SparsePCABlockData]
    #: The rows that are not linear, each with its quadratic standard representation.
    nonlinear: list[tuple[Any, Any]]
    _column_by_id: dict[int, int]

    def column(self, variable: Any) -> int:
        """Return the column of a Pyomo variable."""
        return self._column_by_id[id(variable)]

    def columns(self, variables: Iterable[Any]) -> Ints:
        """Return the columns of Pyomo variables."""
        return np.array([self.column(variable) for variable in variables], np.int64)

    def require_linear(self, but_for_cones: bool = False) -> None:
        """Refuse a nonlinear row, unless allowed as one that spca.misdo or spca.socp wrote."""
        for constraint, _ in self.nonlinear:
            if not (but_for_cones and is_cone_of_formulation(constraint)):
                raise nonlinear_error(constraint)

    def user_objective(self, value: float) -> float:
        """Return an objective value or bound in the user's units and sense."""
        return float(self.sense * self.units.objective * value) + 0.0

    def tolerance(self, settings: Settings) -> Tolerance:
        """Return the user's gaps in the units of `model`."""
        least = self.units.objective_scale * (LEAST_CONIC_GAP if self.nonlinear else LEAST_GAP)
        return replace(settings, abs_gap=settings.abs_gap / self.units.objective).tolerance(least)

    def current_point(self) -> Floats:
        """Return the variables' present values as a point, with NaN where there is none."""
        values = np.array([variable.value for variable in self.variables], float)
        return values / self.units.columns

    def values(self, point: Floats) -> ComponentMap:
        """Return each variable's value at a feasible point, in the user's units.

        Untransformed blocks get the loadings that give their variance.
        """
        unscaled = point * self.units.columns + 0.0
        values = ComponentMap(zip(self.variables, unscaled.tolist(), strict=True))
        for block, columns in zip(self.blocks, self.model.blocks, strict=True):
            component = columns.function.with_variance(
                columns.support(point), unscaled[columns.variance], Clock(math.inf)
            )
            entries = component.loadings(block.matrix.size).tolist()
            values.update(zip(block.loading.values(), entries, strict=True))
        return values


def nonlinear_error(component: Any) -> Exception:
    """Return the error for a row or objective that this method cannot take."""
    return IncompatibleModelError(
        f"{component.name} is not linear. For a nonlinear model, apply the transformation "
        "spca.miqcp and use a global solver such as SCIP or Gurobi."
    )
