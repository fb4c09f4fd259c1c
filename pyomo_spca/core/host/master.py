"""What a solve needs of a MIP solver. `solvers/backends` supplies it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, Protocol

import numpy as np
import scipy.sparse as sp

from pyomo_spca.core.common.arrays import Floats, Ints
from pyomo_spca.core.host.model import LinearModel


@dataclass(frozen=True)
class Cut:
    """The inequality coefficients @ x[columns] <= upper."""

    columns: Ints
    coefficients: Floats
    upper: float
    kind: str

    def excess(self, point: Floats) -> float:
        """Return by how much a point violates the cut."""
        return float(self.coefficients @ point[self.columns]) - self.upper


def as_rows(cuts: Sequence[Cut], width: int) -> tuple[sp.csr_array, Floats]:
    """Return A and b of the cuts Ax <= b. There must be one."""
    entries = (
        np.concatenate([c.coefficients for c in cuts]),
        np.concatenate([c.columns for c in cuts]),
    )
    starts = np.cumsum([0, *(len(cut.columns) for cut in cuts)])
    return sp.csr_array((*entries, starts), (len(cuts), width)), np.array([c.upper for c in cuts])


MasterStatus = Literal["optimal", "infeasible", "stopped", "interrupted"]
#: Returns the cuts that a point violates, or None to end the solve.
Separate = Callable[[Floats], list[Cut] | None]


@dataclass(frozen=True)
class MasterResult:
    """One solve of the master problem, which is maximised."""

    status: MasterStatus
    #: With the offset. It is -inf if the problem is infeasible, and inf if nothing was proved.
    bound: float
    #: Points whose integer columns are whole to the solver's tolerance, best first.
    points: list[Floats]
    nodes: int


class Master(Protocol):
    """Maximises the linear part of a model under a growing set of cuts."""

    name: str

    @property
    def is_lazy(self) -> bool:
        """Whether `solve` adds cuts inside one tree."""

    def load(self, model: LinearModel) -> None:
        """Take the rows, bounds and objective of a model whose objective is bounded."""

    def add_cuts(self, cuts: Sequence[Cut]) -> None:
        """Add rows for all later solves."""

    def set_bounds(self, lower: Floats, upper: Floats) -> None:
        """Replace the bounds of the leading columns."""

    def solve(
        self, seconds: float, rel_gap: float, abs_gap: float = 0.0, separate: Separate | None = None
    ) -> MasterResult:
        """Solve until either gap is met or the time is up.

        A lazy master calls `separate` at each candidate point, and accepts the point if no
        cut comes back. Those cuts last for this solve. Other masters ignore `separate`.
        """
