"""Rows that show the search what the host's other variables cost.

Propagation reads one row at a time, so it cannot see, say, that selecting a feature sends
flow through a network at a price. A nonnegative combination of rows is a valid row, and the
duals of the linear program at a selection give the combination that is tight there. This is
a Benders cut. Integer variables count as continuous, which keeps it valid.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property

import numpy as np
import scipy.sparse as sp

from pyomo_spca.core.common.arrays import Floats
from pyomo_spca.core.common.clock import Clock
from pyomo_spca.core.common.tolerances import CANCELLATION
from pyomo_spca.core.embedded.kernel_rows import KernelRows
from pyomo_spca.core.host.highs import Program
from pyomo_spca.core.host.model import LinearModel

#: Duals are arbitrary on the rows of unselected features. Taking a little from the selected
#: ones, and spreading a little over all, picks the duals that price them correctly. The
#: second pair stays feasible when the selection fills a capacity.
_PERTURBATIONS = ((0.01, 0.01), (0.01, 0.001), (0.0, 0.0))


class BendersRows:
    """Combines the objective and the rows that hold a variable of the host."""

    def __init__(self, rows: KernelRows, clock: Clock) -> None:
        self._rows, self._clock = rows, clock
        self._is_hidden = ~(rows.is_selection | rows.is_variance)
        self._is_hidden[-1] = False
        linked = np.diff(rows.matrix[:, self._is_hidden].indptr) > 0
        self._is_needed = bool(linked[1:].any())
        linked[0] = True
        self._matrix, self._limit = rows.matrix[linked], rows.limit[linked]

    def rows_at(self, lower: Floats, upper: Floats) -> Iterator[tuple[Floats, float]]:
        """Yield valid rows that may exclude a box of one selection, the strongest first."""
        if not self._is_needed:
            return
        lower, upper = lower.copy(), upper.copy()
        lower[-1], upper[-1] = -np.inf, np.inf
        selections = self._rows.is_selection
        exact = lower[selections]
        for taken, spread in _PERTURBATIONS:
            lower[selections] = upper[selections] = (1 - taken) * exact + spread * exact.mean()
            solution = self._best_objective.solve(lower, upper)
            if solution.bound == -np.inf:
                # A ray would do, but these duals put a weight on every row that contributes.
                slacks = np.zeros(len(self._limit))
                bounds = np.append(lower, slacks), np.append(upper, slacks + np.inf)
                solution = self._least_violation.solve(*bounds)
            if solution.duals is not None and (row := self._combine(solution.duals.clip(min=0))):
                yield row

    def _combine(self, weights: Floats) -> tuple[Floats, float] | None:
        """Return the weighted sum of the rows, with the host's variables at their least."""
        coefficients, sizes = weights @ self._matrix, weights @ abs(self._matrix)
        coefficients[self._is_hidden & (np.abs(coefficients) <= CANCELLATION * sizes)] = 0
        folded = self._is_hidden & (coefficients != 0)
        favourable = np.where(coefficients > 0, self._rows.lower, self._rows.upper)
        terms = np.append(weights * self._limit, -coefficients[folded] * favourable[folded])
        coefficients[folded] = 0
        limit = terms.sum() + CANCELLATION * (
            np.abs(terms).sum() + sizes[self._rows.is_selection].sum()
        )
        return (coefficients, float(limit)) if np.isfinite(limit) else None

    @cached_property
    def _best_objective(self) -> Program:
        return self._program(self._matrix, np.append(np.zeros(len(self._is_hidden) - 1), 1.0))

    @cached_property
    def _least_violation(self) -> Program:
        height, width = self._matrix.shape
        rows = sp.hstack([self._matrix, -sp.identity(height)], format="csr")
        return self._program(rows, np.append(np.zeros(width), -np.ones(height)))

    def _program(self, rows: sp.csr_array, objective: Floats) -> Program:
        zeros, no_limit = np.zeros(len(objective)), np.full(len(self._limit), -np.inf)
        model = LinearModel(
            rows, no_limit, self._limit, zeros, zeros, zeros > 0, objective, 0.0, ()
        )
        return Program(model, self._clock)
