"""The semidefinite bound of one node of the tree, started from its parent's.

As in `tree/spectral_bound.py`, the fixed features are eliminated at the level τ, and the Schur
complement B is scaled to the links N_ij = B_ij / sqrt((τ - B_ii)(τ - B_jj)), with a zero diagonal.
Here they keep their signs. A support beats τ only if λmax(N) > 1 on its picks, so the node is
closed once the bound of `semidefinite.py` on N is below 1.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
from scipy.linalg import solve_triangular

from pyomo_spca.core.bounds.eigenspace import cholesky_factor, prove_eigenvalue_bound
from pyomo_spca.core.bounds.low_rank import iterate, new_basis, rank_of
from pyomo_spca.core.bounds.reflection import multipliers, new_iterates
from pyomo_spca.core.bounds.semidefinite import dominating_matrix
from pyomo_spca.core.common.arrays import Floats, Ints, Singles
from pyomo_spca.core.common.clock import Clock
from pyomo_spca.core.common.tolerances import SUM_ERROR
from pyomo_spca.core.common.vectors import padded

_EPS = float(np.finfo(float).eps)
#: The splitting's step for each pick.
_STEP = 0.6
#: The floors that are tried for N's eigenvalues. If all fail, those below `_FLAT` are raised to it.
_FLOORS, _FLAT = (-1.0, -2.0), -0.9
#: The shift of the power steps, as a part of the depth of Z's spectrum that the floor suggests.
_SHIFT = 0.55
#: Larger links would overflow single precision. Any above 1 shows a support that beats τ.
_MAX_LINK = 1e3
#: The basis must be wider than the rank of X. On noise that is up to half the candidates.
_SPARE_VECTORS, _COLD_VECTORS, _MAX_VECTORS = 6, 96, 192
#: A node gets so many batches of so many steps. With no parent, each is this many times as long.
_BATCHES, _BATCH, _COLD = 6, 8, 4
#: It is split once its estimate is this far above 1, or would need so many more batches.
_FAR, _PATIENCE = 0.03, 3


class WarmStart(NamedTuple):
    """What a node's relaxation leaves to its children. The arrays are by candidate."""

    candidates: Ints
    picks: int
    lifted: Singles
    weights: Singles
    vectors: Singles
    rank: int


def scaled_links(block: Floats, fixed: int, k: int, level: float) -> Floats | None:
    """Return N for a submatrix whose first features are fixed. The submatrix is overwritten.

    Return None if those features reach the level, alone or with one more.
    """
    # The elimination is exact for a matrix whose entries differ by a few eps of the diagonal for
    # each fixed feature. On k features, a margin on the diagonal outweighs that.
    margin = max(SUM_ERROR, 4 * k * (fixed + 4) * _EPS)
    own = block.diagonal()
    np.fill_diagonal(block, own - level + margin * (abs(level) + np.abs(own)))
    schur = block[fixed:, fixed:]
    if fixed:
        if (factor := cholesky_factor(-block[:fixed, :fixed])) is None:
            return None
        coupling = solve_triangular(factor, block[:fixed, fixed:], lower=True, check_finite=False)
        schur = schur + coupling.T @ coupling
    if not (schur.diagonal() < 0).all():
        return None
    scale = 1 / np.sqrt(-schur.diagonal())
    links: Floats = schur * np.outer(scale, scale)
    np.fill_diagonal(links, 0)
    return links if np.abs(links).max() < _MAX_LINK else None


class NodeRelaxation:
    """Tries to show that no `picks` of the candidates have λmax(links) >= 1."""

    def __init__(
        self,
        links: Floats,
        candidates: Ints,
        picks: int,
        nonnegative: bool,
        parent: WarmStart | None,
    ) -> None:
        """The candidates are sorted, and are among the parent's."""
        size = len(links)
        self._candidates, self._picks, self._nonnegative = candidates, picks, nonnegative
        #: The work done so far.
        self.work = 200_000 + 20 * size**2
        (self._links, floor), self._step = self._flattened(links), _STEP * picks
        self._shift = _SHIFT * self._step * (1 - floor)
        self._iterates = new_iterates(self._links, self._step)
        rank = min(size // 2, _COLD_VECTORS - _SPARE_VECTORS) if parent is None else parent.rank
        self._basis = new_basis(
            padded(size), padded(min(rank + _SPARE_VECTORS, _MAX_VECTORS, size))
        )
        self._is_cold = parent is None
        if parent is not None:
            self._inherit(parent)

    def closes(self, clock: Clock) -> bool:
        """Iterate while that looks cheaper than branching. Say whether the node is closed."""
        size, width = self._basis.vectors.shape
        steps, last = _BATCH * (_COLD if self._is_cold else 1), math.inf
        least = 0.0 if self._nonnegative else -math.inf
        for _ in range(_BATCHES):
            estimate = iterate(self._iterates, self._basis, self._picks, self._shift, least, steps)
            estimate /= self._step
            self.work += steps * (size**2 * (28 + width) // 40 + width**3 // 4)
            if estimate < 1 and self._is_proven():
                return True
            is_far = estimate > 1 + _FAR and not self._is_cold
            if is_far or not estimate - 1 <= _PATIENCE * abs(last - estimate) or clock.expired:
                break
            last = estimate
        return False

    @property
    def heaviest(self) -> int:
        """The candidate whose row of X is longest. Both children must move far from this X."""
        size = len(self._links)
        lifted = self._basis.image[:size] @ self._basis.transposed[:, :size]
        return int(self._candidates[np.einsum("ij,ij->i", lifted, lifted).argmax()])

    def warm_start(self) -> WarmStart | None:
        """Return the start for the children, unless the iterates have gone astray."""
        if not math.isfinite(rank := rank_of(self._basis)):
            return None
        size = len(self._links)
        lifted, weights = (array[:size, :size].copy() for array in self._iterates[:2])
        vectors = self._basis.vectors[:size]
        return WarmStart(self._candidates, self._picks, lifted, weights, vectors, max(int(rank), 0))

    def _flattened(self, links: Floats) -> tuple[Floats, float]:
        """Return a matrix ⪰ N with no eigenvalue far below zero, and a floor for them.

        Such eigenvalues come with the least variance of correlated features. They say little about
        the top of the spectrum, and slow the splitting down by orders of magnitude.
        """
        size = len(links)
        for floor in _FLOORS:
            if cholesky_factor(links - floor * np.eye(size)) is not None:
                return links, floor
        values, vectors = np.linalg.eigh(links)
        self.work += size**2 * (80 + size // 10)
        # Adding UU' is valid however inexact U is. The diagonal covers the rounding of the sum.
        lift = vectors * np.sqrt(np.maximum(_FLAT - values, 0))
        flat: Floats = links + lift @ lift.T
        np.fill_diagonal(flat, flat.diagonal() + 4 * size**2 * _EPS * np.abs(values).max())
        return flat, _FLAT

    def _inherit(self, parent: WarmStart) -> None:
        size, at = len(self._links), np.searchsorted(parent.candidates, self._candidates)
        ratio = self._picks / parent.picks
        for own, inherited in zip(self._iterates, (parent.lifted, parent.weights), strict=False):
            np.multiply(inherited.take(at, 0).take(at, 1), ratio, out=own[:size, :size])
        # A trace of the random start stays, so that the columns remain independent.
        width = min(self._basis.vectors.shape[1], parent.vectors.shape[1])
        self._basis.vectors[:, :width] *= 1e-3
        self._basis.vectors[:size, :width] += parent.vectors[at, :width]

    def _is_proven(self) -> bool:
        size = len(self._links)
        self.work += 60_000 + size**2 * (8 + size // 60)
        pairs, weights = multipliers(self._iterates, size, self._step)
        if not math.isfinite(pairs.sum() + weights.sum()):
            return False
        dominant = dominating_matrix(
            self._links, pairs, weights, self._picks, 0.0, self._nonnegative
        )
        # This covers the rounding in forming the matrix.
        rounding = 8 * size * _EPS * (1 + np.abs(dominant).max() + np.abs(self._links).max())
        return bool(next(prove_eigenvalue_bound(dominant, [1 - 1e-8])) + rounding < 1)
