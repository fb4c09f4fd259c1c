"""The private Pyomo model that a master solver sees in place of the user's."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
import pyomo.environ as pyo
from pyomo.common.gc_manager import PauseGC
from pyomo.core.expr import LinearExpression, MonomialTermExpression

from pyomo_spca.core.common.arrays import Floats, Ints
from pyomo_spca.core.host.master import Cut
from pyomo_spca.core.host.model import LinearModel


class PyomoCopy:
    """The linear part of a model, as a minimisation of minus its objective, less the offset.

    Minimising is what every solver does natively, so no log or file has a sign to guess.
    """

    def __init__(self, source: LinearModel) -> None:
        self.model = model = pyo.ConcreteModel()
        model.x = pyo.Var(range(len(source.lower)))
        model.rows = pyo.ConstraintList()
        self.variables = list(model.x.values())
        for column in np.flatnonzero(source.is_integer):
            self.variables[column].domain = pyo.Integers
        self._lower, self._upper = np.full((2, len(source.lower)), math.nan)
        self.set_bounds(source.lower, source.upper)
        # Interfaces balk at a constant objective or row, so those get this term.
        model.zero = pyo.Var(bounds=(0, 0))
        priced = np.flatnonzero(source.objective)
        model.cost = pyo.Objective(expr=self._sum(priced, -source.objective[priced]))
        rows = source.rows
        with PauseGC():
            for i, limits in enumerate(zip(source.row_lower, source.row_upper, strict=True)):
                entries = slice(rows.indptr[i], rows.indptr[i + 1])
                self._add_row(self._sum(rows.indices[entries], rows.data[entries]), *limits)
        # Interfaces leave out a variable that is in no row, and a lazy cut may need it.
        unused = np.setdiff1d(np.arange(len(source.lower)), rows.indices)
        model.total = pyo.Var()
        model.rows.add(self._sum(unused, np.ones(len(unused))) == model.total)

    def add_cuts(self, cuts: Iterable[Cut]) -> list[Any]:
        """Add rows, and return them."""
        with PauseGC():
            return [
                self.model.rows.add(self._sum(cut.columns, cut.coefficients) <= float(cut.upper))
                for cut in cuts
            ]

    def set_bounds(self, lower: Floats, upper: Floats) -> list[Any]:
        """Set the bounds of the leading columns, and return the variables that changed."""
        width = len(lower)
        changed = np.flatnonzero((lower != self._lower[:width]) | (upper != self._upper[:width]))
        self._lower[:width], self._upper[:width] = lower, upper
        for column in changed:
            self.variables[column].bounds = float(lower[column]), float(upper[column])
        return [self.variables[column] for column in changed]

    def _add_row(self, body: Any, lower: float, upper: float) -> None:
        # Two rows for a range, since some interfaces would add a hidden column for it.
        if lower == upper:
            self.model.rows.add(body == float(upper))
            return
        if lower > -math.inf:
            self.model.rows.add(body >= float(lower))
        if upper < math.inf:
            self.model.rows.add(body <= float(upper))

    def _sum(self, columns: Ints, coefficients: Floats) -> Any:
        variables = map(self.variables.__getitem__, columns.tolist())
        terms = zip(coefficients.tolist(), variables, strict=True)
        return LinearExpression(list(map(MonomialTermExpression, terms)) or [self.model.zero])
