"""Outer approximation of the cones of transformed blocks."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import scipy.sparse as sp

from pyomo_spca.core.common.arrays import Floats
from pyomo_spca.core.common.tolerances import LEAST_COEFFICIENT, MASTER_MARGIN
from pyomo_spca.core.conic.clarabel import solve_conic
from pyomo_spca.core.conic.cones import Cones
from pyomo_spca.core.host.completion import Host
from pyomo_spca.core.host.master import Cut
from pyomo_spca.core.host.scaling import TYPICAL_SIZE
from pyomo_spca.core.outer.cuts import is_violated

_EIGENVECTORS_PER_POINT = 3


class ConeSeparator:
    """Cuts of two kinds: tangents and eigenvector cuts at a point, and those of a subproblem.

    With the integer columns fixed, what is left is a small conic program. Its solution is a
    feasible point, and its multipliers are cuts that settle those integers for good.
    """

    def __init__(self, cones: Cones, host: Host) -> None:
        self._cones, self._host, self._clock = cones, host, host.progress.clock
        self._sizes = np.maximum(np.abs(host.model.lower), np.abs(host.model.upper))
        self._settling: dict[bytes, list[Cut]] = {}

    def initial_cuts(self) -> list[Cut]:
        """Return the rows that each pair of entries gives."""
        return self._cuts(self._cones.first_members(), "structure")

    def complete(self, point: Floats) -> Floats | None:
        """Return the best point with the same integers, unless they have been seen before."""
        host, integers = self._host, self._integers(point)
        if integers.tobytes() in self._settling:
            return None
        fixed = np.flatnonzero(host.model.is_integer), integers
        lower, upper = host.column_bounds(host.supports(point), fixed)
        model = replace(host.model, lower=lower, upper=upper)
        solution = solve_conic(model, self._cones, self._clock)
        members = solution.members
        if solution.bound == -np.inf and members.nnz:
            members = members * (TYPICAL_SIZE / abs(members).max())  # A ray has no scale.
        self._settling[integers.tobytes()] = self._cuts(members, "cone")
        if solution.point is not None:
            host.raise_idle_variances(solution.point, upper)
        return solution.point

    def separate(self, point: Floats) -> list[Cut]:
        """Return valid cuts that the point violates."""
        width = len(self._sizes)
        tangents = self._cones.tangents(point[:width], 1e-7, _EIGENVECTORS_PER_POINT)
        cuts = self._cuts(TYPICAL_SIZE * tangents, "cone")
        settling = self._settling.get(self._integers(point).tobytes(), [])
        violated = [cut for cut in cuts + settling if is_violated(cut, point)]
        # The settling cuts work only together, so all of them go with any that is violated.
        return violated + settling if violated else []

    def _integers(self, point: Floats) -> Floats:
        integers: Floats = point[: len(self._sizes)][self._host.model.is_integer].round() + 0.0
        return integers

    def _cuts(self, members: sp.csr_array, kind: str) -> list[Cut]:
        rows, limits = self._cones.linear_rows(members)
        cuts = []
        for limit, start, stop in zip(limits, rows.indptr, rows.indptr[1:], strict=False):
            columns, weights = rows.indices[start:stop], rows.data[start:stop]
            is_kept = np.abs(weights) > LEAST_COEFFICIENT
            slack = np.abs(weights[~is_kept]) @ self._sizes[columns[~is_kept]]
            slack += 0.0 if kind == "structure" else MASTER_MARGIN
            if is_kept.any():
                cuts.append(Cut(columns[is_kept], weights[is_kept], float(limit + slack), kind))
        return cuts
