"""The strongest bound that we have without branching.

Lift a loading x and its selection z to X_ij = x_i x_j and W_ij = x_i² z_j. Then

    X ⪰ 0,  tr X = 1,  X_ij² <= W_ij W_ji,  0 <= W_ij <= X_ii,  Σ_{j≠i} W_ij <= (k - 1) X_ii.

These imply every row of the cone relaxations, with z_j = Σ_i W_ij. The dual is as short.
For A >= 0 and a symmetric R with a zero diagonal and R_ij² <= A_ij A_ji, we have
2 R_ij x_i x_j <= A_ij x_i² + A_ji x_j². So no support of size k has a variance above

    λmax(Σ - R + Diag(t)),  where t_i is the sum of the k - 1 largest A_ij, j ≠ i.

Under nonnegative loadings, R needs no lower limit.
"""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from pyomo_spca.core.bounds.active_set import ActiveSet, choose_active_set
from pyomo_spca.core.bounds.eigenspace import estimate_largest_eigenvalue, prove_eigenvalue_bound
from pyomo_spca.core.bounds.splitting import Splitting
from pyomo_spca.core.common.arrays import Floats
from pyomo_spca.core.common.clock import Clock
from pyomo_spca.core.common.memory import require_memory
from pyomo_spca.core.matrix import Matrix, largest_in_rows
from pyomo_spca.core.support.base import Component

#: The most features in the relaxation proper. The rest are covered by their largest entries.
MAX_ACTIVE_FEATURES = 2500

_BYTES_PER_ENTRY = 80
_ENTRIES_PER_STEP = 2**22
_ITERATIONS_PER_BOUND = 20
#: Single precision resolves the bound to about this fraction of the objective's scale.
_RESOLUTION = 2e-6
_MIN_BOUNDS = 10


class SemidefiniteBound:
    """An upper bound on the variance of k features, which falls as `step` is called.

    `start` is the best component known. The bound is valid whatever it is.
    """

    def __init__(
        self,
        matrix: Matrix,
        k: int,
        start: Component,
        clock: Clock,
        nonnegative: bool = False,
        max_active: int = MAX_ACTIVE_FEATURES,
    ) -> None:
        self._matrix, self._k, self._nonnegative = matrix, min(k, matrix.size), nonnegative
        self._start, self._clock = start, clock
        self._size = min(matrix.size, max(max_active, self._k))
        require_memory(_BYTES_PER_ENTRY * self._size**2, "the semidefinite bound")
        #: Valid at every moment, and inf until the first proof.
        self.bound = math.inf
        #: The best variance known. A caller that finds a better one should raise it.
        self.value = start.variance
        #: Whether more steps would be of no use.
        self.converged = False
        self.iterations = 0
        #: The bound after each attempt to lower it.
        self.history: list[float] = []
        self._splitting: Splitting | None = None
        self._steps = self._run()

    @property
    def work_per_iteration(self) -> int:
        """Roughly the nanoseconds that an iteration takes, from the size and the rank of X."""
        vectors = 2 * (10 if self._splitting is None else self._splitting.vectors.shape[1])
        return (
            5 * self._size**2
            + min(self._size, 2 * vectors) * vectors * (self._size // 3 + 60)
            + 200_000
        )

    @property
    def work_per_step(self) -> int:
        """The same for a step."""
        return (
            int(np.clip(_ENTRIES_PER_STEP // self._size**2, 1, _ITERATIONS_PER_BOUND))
            * self.work_per_iteration
        )

    def step(self) -> None:
        """Do a fixed amount of work, which takes at most about a tenth of a second."""
        self.converged = next(self._steps, True) is True

    @property
    def scores(self) -> Floats:
        """The diagonal of the current X: each feature's share of the squared loadings."""
        if self._splitting is None:
            return self._start.loadings(self._matrix.labels) ** 2
        scores = np.zeros(self._matrix.size)
        scores[self._active.features] = np.square(self._splitting.factor).sum(axis=1) / self._k
        return scores

    def _run(self) -> Iterator[None]:
        if self._k == 1:
            self.bound = float(self._matrix.diagonal.max())
            return
        self._active: ActiveSet = yield from choose_active_set(
            self._matrix, self._k, self._start, self._size, self._clock
        )
        self._size = len(self._active.features)
        splitting = self._splitting = self._prepare()
        while not self.has_slowed(0.002):
            for done in range(1, _ITERATIONS_PER_BOUND + 1):
                splitting.iterate()
                self.iterations += 1
                if done % max(1, _ENTRIES_PER_STEP // self._size**2) == 0:
                    yield
            yield from self._tighten(splitting)
            self.history.append(self.bound)

    def _prepare(self) -> Splitting:
        """Shift and scale Σ, so that the iterates depend on neither its units nor its trace."""
        entries = self._matrix.submatrix(self._active.features)
        self._shift = float(entries.diagonal().mean())
        np.fill_diagonal(entries, entries.diagonal() - self._shift)
        self._scale = max(self.value - self._shift, float(np.abs(entries).max())) or 1.0
        self._objective = entries / self._scale
        self._floor = self._active.floor / self._scale
        start = self._start.loadings(self._matrix.labels)[self._active.features]
        return Splitting(self._objective, self._k, start, self._floor, self._nonnegative)

    def has_slowed(self, fraction: float) -> bool:
        """Say whether the latter half of the work gained less than a fraction of the gap."""
        if self.converged or not self.history:
            return self.converged
        gap, history = self.bound - self.value, self.history
        if (
            self.bound - max(self.value, self._active.outside_bound)
            <= 4 * _RESOLUTION * self._scale
        ):
            return True
        return (
            len(history) >= _MIN_BOUNDS and history[len(history) // 2] - self.bound < fraction * gap
        )

    def _tighten(self, splitting: Splitting) -> Iterator[None]:
        """Estimate the bound that the multipliers give, and prove it if it is an improvement."""
        dominant = dominating_matrix(
            self._objective, *splitting.multipliers(), self._k, self._floor, self._nonnegative
        )
        estimate, error = estimate_largest_eigenvalue(dominant, splitting.vectors.astype(float))
        if self._size**2 > _ENTRIES_PER_STEP // 4:
            yield
        margin = max(_RESOLUTION, error)
        ceiling = (self.bound - self._shift) / self._scale
        levels = [level for n in range(12) if (level := estimate + margin * 8**n) < ceiling]
        for proven in prove_eigenvalue_bound(dominant, levels) if levels else [math.inf]:
            bound = max(self._shift + self._scale * proven, self._active.outside_bound)
            # This covers the rounding in forming the matrix and in undoing the scaling.
            rounding = 8 * self._size * np.finfo(float).eps * (abs(bound) + self._scale)
            self.bound = min(self.bound, float(bound + rounding))
            yield


def dominating_matrix(
    entries: Floats, pairs: Floats, weights: Floats, k: int, floor: float, nonnegative: bool
) -> Floats:
    """Return Σ - R + Diag(t), after making any R = `pairs` and A = `weights` feasible in place.

    Each A_ij counts as at least `floor`.
    """
    np.maximum(weights, floor, out=weights)
    np.fill_diagonal(weights, 0)
    limit = np.sqrt(weights * weights.T)
    np.minimum(pairs, limit, out=pairs)
    if not nonnegative:
        np.maximum(pairs, -limit, out=pairs)
    dominant = np.subtract(entries, pairs, out=pairs)
    np.fill_diagonal(dominant, entries.diagonal() + largest_in_rows(weights, k - 1).sum(axis=1))
    return dominant
