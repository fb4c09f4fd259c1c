"""A host model's rows and objective, in the form that the kernels read.

Every row becomes a'x <= limit. One more column, the last, holds the objective's value, and
the first row ties it to the others. A level to refute is then a lower bound on that column.
"""

from __future__ import annotations

import numpy as np
import scipy.sparse as sp

from pyomo_spca.core.common.arrays import Bools, Floats, Ints
from pyomo_spca.core.common.tolerances import SUM_ERROR
from pyomo_spca.core.host.feasibility import integer_row_tolerances
from pyomo_spca.core.host.model import LinearModel
from pyomo_spca.core.tree.buffers import Rows

#: Every node reads this many rows at most to see whether they deserve a multiplier.
_MAX_KNAPSACK_ROWS = 96
#: Added rows are near copies of each other, so only the latest get multipliers.
_ADDED_KNAPSACKS = 4
#: Each opener can add a level to the search's stack.
_MAX_OPENERS = 256


class KernelRows:
    """The rows, with the column bounds that hold before any search."""

    def __init__(self, model: LinearModel) -> None:
        self.is_integer = np.append(model.is_integer, False)
        self.is_selection, self.is_variance = np.zeros((2, len(self.is_integer)), bool)
        for block in model.blocks:
            self.is_selection[block.selected] = self.is_variance[block.variance] = True
        self.lower, self.upper = self.box(model.lower, model.upper)
        signed = sp.vstack([model.rows, -model.rows], format="csr")
        limits = np.concatenate([model.row_upper, -model.row_lower])
        held = np.isfinite(limits)
        signed.resize((len(limits), len(self.lower)))
        objective = sp.csr_array(np.append(-model.objective, 1.0)[None])
        self.matrix = sp.csr_array(sp.vstack([objective, signed[held]], format="csr"))
        # The kernels allow for rounding. A row of integers has the tolerance that `Host` gives it.
        limits += np.tile(integer_row_tolerances(model), 2)
        self.limit = np.append(model.offset, limits[held])

    def box(self, lower: Floats, upper: Floats) -> tuple[Floats, Floats]:
        """Extend the model's column bounds by the objective's."""
        return np.append(lower, -np.inf), np.append(upper, np.inf)

    def slack(self, free: Bools) -> Floats:
        """Return what each row leaves for the `free` columns, with the others at their least."""
        entries = self.matrix.tocoo()
        favourable = np.where(entries.data > 0, self.lower[entries.col], self.upper[entries.col])
        least = entries.data * np.where(free[entries.col], 0.0, favourable)
        total = np.bincount(entries.row, least - SUM_ERROR * np.abs(least), len(self.limit))
        slack: Floats = self.limit + SUM_ERROR * np.abs(self.limit) - total
        return slack

    def is_traded(self, column: int, sign: int) -> bool:
        """Say whether more of sign * x[column] can make up for something else.

        It cannot if it only lifts a chain of continuous columns, as in t <= variance.
        """
        lengths, by_column = np.diff(self.matrix.indptr), self.matrix.tocsc()
        seen, waiting = set(), [(column, sign)]
        while waiting:
            column, sign = waiting.pop()
            seen.add(column)
            at = slice(by_column.indptr[column], by_column.indptr[column + 1])
            for row in by_column.indices[at][sign * by_column.data[at] < 0]:
                entries = slice(self.matrix.indptr[row], self.matrix.indptr[row + 1])
                columns = self.matrix.indices[entries]
                if lengths[row] > 2 or self.is_integer[columns].any():
                    return True
                for other, slope in zip(columns, self.matrix.data[entries], strict=True):
                    if other not in seen:
                        if self.is_variance[other]:
                            return True
                        waiting.append((other, 1 if slope > 0 else -1))
        return False

    def compile(self, covered: Bools) -> Rows:
        """Return the kernels' arrays. Rows that groups have `covered` get no multiplier."""
        on_selections = abs(self.matrix[:, self.is_selection])
        counts = np.diff(on_selections.indptr)
        largest = on_selections.max(axis=1).toarray().ravel()
        # Costs near 1 keep the multipliers in range. A power of two changes no digit.
        units = np.ldexp(1.0, np.frexp(largest)[1])
        # Propagation gets all there is out of a row on two selections.
        knapsacks = np.flatnonzero((counts > 2) & ~covered)
        knapsacks = knapsacks[np.argsort(-counts[knapsacks], kind="stable")][:_MAX_KNAPSACK_ROWS]
        divisor = np.zeros(len(units))
        for row in knapsacks:
            costs = on_selections.data[on_selections.indptr[row] : on_selections.indptr[row + 1]]
            divisor[row] = _common_divisor(costs) / units[row]
        return Rows(
            start=self.matrix.indptr.astype(np.int64),
            column=self.matrix.indices.astype(np.int64),
            coefficient=self.matrix.data / np.repeat(units, np.diff(self.matrix.indptr)),
            limit=self.limit / units,
            divisor=divisor,
            knapsacks=knapsacks,
            is_integer=self.is_integer,
            opener=self._openers(),
        )

    def with_row(self, rows: Rows, coefficients: Floats, limit: float) -> Rows:
        """Return `rows` and one more, which gets the first multiplier."""
        columns = np.flatnonzero(coefficients)
        unit = np.ldexp(1.0, np.frexp(np.abs(coefficients[self.is_selection]).max())[1])
        is_added = rows.knapsacks >= len(self.limit)
        added, own = rows.knapsacks[is_added], rows.knapsacks[~is_added]
        return rows._replace(
            start=np.append(rows.start, rows.start[-1] + len(columns)),
            column=np.append(rows.column, columns),
            coefficient=np.append(rows.coefficient, coefficients[columns] / unit),
            limit=np.append(rows.limit, limit / unit),
            divisor=np.append(rows.divisor, 0.0),
            knapsacks=np.concatenate([[len(rows.limit)], added[: _ADDED_KNAPSACKS - 1], own]),
        )

    def _openers(self) -> Ints:
        """Find, for each selection, a binary that it needs and shares with others.

        Branching on that binary first settles them all, and puts its price into the level.
        """
        opener = np.full(len(self.lower), -1)
        is_binary = self.is_integer & ~self.is_selection & (self.lower == 0) & (self.upper == 1)
        if not is_binary.any():
            return opener
        entries = self.matrix.tocoo()
        relieves = is_binary[entries.col] & (entries.data < 0)
        binary, relief = np.zeros(len(self.limit), np.int64), np.zeros(len(self.limit))
        binary[entries.row[relieves]] = entries.col[relieves]
        relief[entries.row[relieves]] = -entries.data[relieves]
        slack_if_closed = self.slack(np.zeros(len(opener), bool)) - relief
        needs = self.is_selection[entries.col] & (relief[entries.row] > 0)
        needs &= entries.data > slack_if_closed[entries.row].clip(min=0)
        opener[entries.col[needs]] = binary[entries.row[needs]]
        served = np.bincount(opener[opener >= 0], minlength=len(opener))
        kept = np.argsort(-served, kind="stable")[:_MAX_OPENERS]
        return np.where(np.isin(opener, kept[served[kept] > 1]), opener, -1)


def _common_divisor(costs: Floats) -> float:
    """Return a number of which every cost is a whole multiple up to rounding, or 0."""
    if costs.min() < 1e-12 * costs.max():
        return 0.0
    ratios = np.unique(costs) / costs.min()
    multiples = np.arange(1, 101)[:, None] * ratios
    divides = np.abs(multiples - multiples.round()).sum(axis=1) <= 1e-10
    return float(costs.min() / (1 + divides.argmax())) if divides.any() else 0.0
