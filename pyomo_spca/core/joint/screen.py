"""Bound each of many tuples of supports by a multiplier Y = ZZ' of its own."""

from __future__ import annotations

import numpy as np

from pyomo_spca.core.common.arrays import Floats, Ints
from pyomo_spca.core.common.tolerances import EIGENVALUE_ERROR
from pyomo_spca.core.joint.blocks import JointBlocks
from pyomo_spca.core.joint.frames import padded_eigh, submatrices

_OVERSHOOT, _DEFLECTION = 1.3, 1.2


def descend(
    blocks: JointBlocks, supports: Ints, factors: Floats, level: float, steps: int
) -> tuple[Floats, Floats, float]:
    """Take Polyak's steps on ‖Z‖² + Σ_t λmax(w_t Σ - ZZ' on S_t), until each is down to `level`.

    `factors` has Z's row for each entry of `supports`. Return the bounds, the entries of the last
    eigenvectors, and the work.
    """
    count, size, is_used = len(supports), supports[0].size, supports >= 0
    flat = supports.reshape(count, size)
    is_same = 1.0 * ((flat[:, :, None] == flat[:, None]) & (flat >= 0)[:, None])
    # A feature's row of Z is repeated for each block that selects it, and paid for once.
    parts = (flat >= 0)[..., None] / np.maximum(is_same.sum(axis=2, keepdims=True), 1)
    matrices = submatrices(blocks.matrix, supports) * blocks.weights[:, None, None]
    constants = blocks.rest - blocks.costs_of(supports)
    z = factors.reshape(count, size, -1) * (flat >= 0)[..., None]
    bounds, entries, left = np.full(count, np.inf), np.zeros(supports.shape), np.arange(count)
    direction, work = np.zeros(z.shape), 0.0
    for _ in range(steps):
        own = z.reshape(len(left), *supports.shape[1:], -1)
        values, vectors = padded_eigh(matrices[left] - own @ own.swapaxes(2, 3), is_used[left])
        paid, x = (parts[left] * z * z).sum(axis=(1, 2)), vectors[..., -1:]
        found = constants[left] + paid + values[..., -1].sum(axis=1)
        found += EIGENVALUE_ERROR * (paid + np.abs(values).max(axis=(1, 2)))
        bounds[left], entries[left] = np.fmin(bounds[left], found), x[..., 0]
        work += 150_000 + len(left) * blocks.count * (2500 + 130.0 * blocks.k**2)
        slope = 2 * (z - is_same[left] @ (x * (x.swapaxes(2, 3) @ own)).reshape(z.shape))
        # Camerini, Fratta and Maffioli's deflection damps the zigzag across a kink.
        against = (parts[left] * slope * direction).sum(axis=(1, 2), keepdims=True).clip(max=0)
        norms = (parts[left] * direction**2).sum(axis=(1, 2), keepdims=True)
        direction = slope - _DEFLECTION * against / (norms + 1e-300) * direction
        norms = (parts[left] * direction**2).sum(axis=(1, 2))
        lengths = _OVERSHOOT * (found - level) / np.maximum(norms, 1e-12 * blocks.scale)
        z = (
            z
            - np.minimum(lengths, 0.5 * np.sqrt(paid / (norms + 1e-300)))[:, None, None] * direction
        )
        goes_on = found > level
        z, direction, left = z[goes_on], direction[goes_on], left[goes_on]
        if not len(left):
            break
    return bounds, entries, work
