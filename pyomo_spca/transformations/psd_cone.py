"""A constraint that a matrix of variables is positive semidefinite."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from pyomo.contrib.solver.common.util import IncompatibleModelError
from pyomo.core.base.constraint import ScalarConstraint
from pyomo.core.expr.numeric_expr import ProductExpression, SumExpression, UnaryFunctionExpression

from pyomo_spca.guard import declare_dimensionless, find_function

#: Stock solvers quote this name when they refuse the cone, so it carries the remedy.
CONE_FUNCTION = "PSDCone_needs_the_solver_spca_oa_or_spca_conic"


class PSDCone(ScalarConstraint):
    """The constraint λmin(X) >= 0, for a symmetric matrix X of variables, given by rows.

    `spca.conic` and `spca.oa` read it. Every other solver refuses it: its body is a function
    that none of them knows, where a component of a new type would be skipped by some.
    """

    def __init__(self, entries: Sequence[Sequence[Any]]) -> None:
        self.entries = [list(row) for row in entries]
        columns = list(zip(*self.entries, strict=True))
        if not columns or [list(map(id, c)) for c in columns] != [
            list(map(id, row)) for row in self.entries
        ]:
            raise ValueError(
                "a PSDCone needs a square matrix with one variable at [i][j] and [j][i]"
            )
        triangle = [entry for i, row in enumerate(self.entries) for entry in row[i:]]
        # As in a block's guard, the argument shows what transformations make of each entry.
        argument = SumExpression(triangle)
        function = _SmallestEigenvalue(self.entries)
        super().__init__(expr=UnaryFunctionExpression((argument,), CONE_FUNCTION, function) >= 0)

    def current_entries(self) -> list[list[Any]]:
        """Return the matrix, with whatever a transformation has put in place of each variable."""
        call, order = find_function(self.body, CONE_FUNCTION), len(self.entries)
        is_scaled = isinstance(self.body, ProductExpression) and self.body.arg(0) > 0
        if call is None or not (call is self.body or is_scaled) or self.lb != 0 or self.has_ub():
            raise IncompatibleModelError(f"a transformation has rewritten the cone {self.name}")
        terms = iter(call.arg(0).args)
        upper = [[None] * i + [next(terms) for _ in range(i, order)] for i in range(order)]
        return [[upper[min(i, j)][max(i, j)] for j in range(order)] for i in range(order)]


class _SmallestEigenvalue:
    def __init__(self, entries: list[list[Any]]) -> None:
        self._entries = entries

    def __call__(self, _: float) -> float:
        values = np.array([[entry.value for entry in row] for row in self._entries], float)
        smallest = float(np.linalg.eigvalsh(values)[0])
        return 0.0 if abs(smallest) < 1e-12 * np.abs(values).max() else smallest


declare_dimensionless(CONE_FUNCTION)
