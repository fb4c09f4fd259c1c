"""Maximise x'Bx over unit vectors x >= 0, for the small dense matrix B of one support.

The problem is NP-hard. Three facts make it quick in practice.

1. The maximiser is the leading eigenvector of the features that it uses.
2. λmax(B + N) is an upper bound for every symmetric N >= 0, since x'Nx >= 0.
3. The best N, from the dual of max <B, X> over X ⪰ 0, X >= 0, tr X = 1, nearly always
   leaves no gap. Where it does leave one, we branch on which feature is zero.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from pyomo_spca.core.common.arrays import Floats, Ints
from pyomo_spca.core.common.clock import Clock, OutOfTimeError
from pyomo_spca.core.common.tolerances import EIGENVALUE_ERROR
from pyomo_spca.core.support.base import BoundingMatrix, Component, SupportFunction

_MAX_ASCENT_STEPS = 200
_ITERATIONS_PER_BOUND = 8
_MAX_BOUNDS = 200
#: A face is split once this many bounds in a row have barely narrowed its gap.
_PATIENCE = 24


class Nonnegative(SupportFunction):
    """Loadings may not be negative."""

    is_nonnegative = True

    def best(self, support: Ints, level: float, clock: Clock) -> Component:
        block = self.sign * self.matrix.submatrix(support)
        value, weights = leading_nonnegative(block, level, clock)
        return Component(support, weights, self.sign * value)

    def bounding_matrices(self) -> list[BoundingMatrix]:
        # With x >= 0, zeroing negative off-diagonal entries can only raise the quadratic form.
        return [BoundingMatrix(self.matrix, self.sign, clipped=True), *super().bounding_matrices()]


def leading_nonnegative(block: Floats, level: float, clock: Clock) -> tuple[float, Floats]:
    """Return the maximum and a maximiser.

    If the maximum is no more than `level`, a local maximum may be returned in its place.
    OutOfTimeError is raised if the clock runs out before that is settled.
    """
    values, vectors = np.linalg.eigh(block)
    leading = vectors[:, -1]
    if leading.min() >= 0 or leading.max() <= 0:
        return float(values[-1]), np.abs(leading)
    search = _Search(block, float(np.abs(values).max()), level, clock)
    everything = np.arange(len(block))
    for start in (leading, -leading):
        search.offer(everything, start)
    if values[-1] > search.target:
        search.branch()
    return search.value, search.best


class _Search:
    """Branch and bound over the faces of the orthant."""

    def __init__(self, block: Floats, radius: float, level: float, clock: Clock) -> None:
        self._block, self._radius, self._level, self._clock = block, radius, level, clock
        self.value = -np.inf
        self.best: Floats = np.zeros(len(block))

    @property
    def target(self) -> float:
        """A face whose bound is at most this needs no search."""
        return max(self._level, self.value + EIGENVALUE_ERROR * self._radius)

    def offer(self, features: Ints, start: Floats) -> None:
        """Climb from the positive part of a vector on some features."""
        point = np.zeros(len(self._block))
        point[features] = np.maximum(start, 0)
        if point.any():
            point = _ascend(self._block, _unit(point), EIGENVALUE_ERROR * self._radius, self._clock)
            if (value := float(point @ self._block @ point)) > self.value:
                self.value, self.best = value, point

    def branch(self) -> None:
        """Search every face that may exceed the target."""
        clipped = np.maximum(-self._block, 0)
        np.fill_diagonal(clipped, 0)
        # A node lists the features still in, of which the first `kept` are in use, and has an N.
        nodes = [(np.arange(len(clipped)), 0, clipped)]
        while nodes:
            if self._clock.expired:
                raise OutOfTimeError
            features, kept, slack = nodes.pop()
            face = self._block[np.ix_(features, features)]
            # A feature with no positive link to the others is not needed beside them.
            links = (face - np.diag(face.diagonal()))[:kept]
            if kept > 1 and links.max(axis=1).min() <= 0:
                continue
            tightest = self._tighten(features, face, slack)
            if tightest is None:
                continue
            # The children leave out only the points that use every feature.
            self.offer(features, np.abs(np.linalg.eigh(face)[1][:, -1]))
            # Dropping the weakest feature is tried first, and later children keep it.
            pull = face @ self.best[features]
            order = np.concatenate([np.arange(kept), kept + np.argsort(pull[kept:])])
            for at in reversed(range(kept, len(order))):
                child = np.delete(order, at)
                nodes.append((features[child], at, tightest[np.ix_(child, child)]))

    def _tighten(self, features: Ints, face: Floats, start: Floats) -> Floats | None:
        """Return None if a face is closed, and otherwise the last N tried."""
        bounds: list[float] = []
        for slack, guess in _relax(face, start, self.best[features], self._radius, self._clock):
            bound = float(np.linalg.eigvalsh(face + slack)[-1])
            if bound > self.target and len(bounds).bit_count() <= 1:  # At rounds 0, 1, 2, 4, ...
                self.offer(features, guess)
            if bound <= self.target or len(face) == 1:
                return None
            adjusted = _complementary(face, slack, self.best[features])
            if np.linalg.eigvalsh(face + adjusted)[-1] <= self.target:
                return None
            bounds.append(min([bound, *bounds[-1:]]))
            gap = bounds[-1] - self.target
            if len(bounds) > _PATIENCE and bounds[-_PATIENCE] - bounds[-1] < 0.02 * gap:
                break
        return slack


def _relax(
    face: Floats, slack: Floats, point: Floats, penalty: float, clock: Clock
) -> Iterator[tuple[Floats, Floats]]:
    """Yield ever better N, each with a guess at the maximiser, by ADMM on X = Y >= 0."""
    copy = np.outer(point, point)
    yield slack, np.abs(np.linalg.eigh(face + slack)[1][:, -1])
    for _ in range(_MAX_BOUNDS):
        for _ in range(_ITERATIONS_PER_BOUND):
            if clock.expired:
                raise OutOfTimeError
            values, vectors = np.linalg.eigh(copy + (face + slack) / penalty)
            # Projecting the eigenvalues on the simplex gives X ⪰ 0 with tr X = 1.
            cutoff = ((values[::-1].cumsum() - 1) / np.arange(1, len(values) + 1)).max()
            factor = vectors[:, values > cutoff] * np.sqrt(values[values > cutoff] - cutoff)
            shifted = factor @ factor.T - slack / penalty
            last_copy, last_slack = copy, slack
            copy, slack = np.maximum(shifted, 0), penalty * np.maximum(-shifted, 0)
        # Balancing the two residuals adapts the penalty to an ill-conditioned face.
        primal = np.linalg.norm(slack - last_slack) / penalty
        dual = np.linalg.norm(copy - last_copy)
        penalty *= 2.0 if primal > 3 * dual else 0.5 if dual > 3 * primal else 1.0
        yield slack, copy[copy.diagonal().argmax()]


def _complementary(face: Floats, slack: Floats, point: Floats) -> Floats:
    """Adjust N so that a local maximum is an eigenvector of B + N, as it is for the best N."""
    used = point > 0
    if not used.any():
        return slack
    across = slack[np.ix_(~used, used)] + 1e-9 * np.abs(face).max() * point[used]
    across *= (np.maximum(-face[~used] @ point, 0) / (across @ point[used] + 1e-300))[:, None]
    adjusted = np.where(used[:, None] | used, 0.0, slack)
    adjusted[np.ix_(~used, used)], adjusted[np.ix_(used, ~used)] = across, across.T
    return adjusted


def _ascend(block: Floats, point: Floats, rounding: float, clock: Clock) -> Floats:
    """Climb from a unit vector x >= 0 to a local maximum, by an active-set method."""
    for _ in range(_MAX_ASCENT_STEPS):
        used = np.flatnonzero(point)
        face = block[used[:, None], used]
        point[used] = _step_on_face(face, point[used])
        if clock.expired:
            break
        if point[used].all():
            pull = np.where(point > 0, 0.0, block @ point)
            if pull.max() <= rounding:
                break
            # The two directions are positively linked, so their best mix has one sign.
            plane = np.array([point, _unit(np.maximum(pull, 0))])
            point = np.abs(np.linalg.eigh(plane @ block @ plane.T)[1][:, -1]) @ plane
    return point


def _step_on_face(face: Floats, point: Floats) -> Floats:
    """Move from x > 0 towards the leading eigenvector, along which x'Bx only rises."""
    leading = np.linalg.eigh(face)[1][:, -1]
    if leading @ point < 0:
        leading = -leading
    negative = np.flatnonzero(leading < 0)
    if not len(negative):
        return leading
    steps = point[negative] / -leading[negative]
    boundary = np.maximum(point + steps.min() * leading, 0)
    boundary[negative[steps.argmin()]] = 0
    # Clipping the eigenvector drops many features at once, where it does as well.
    return max(_unit(np.maximum(leading, 0)), _unit(boundary), key=lambda x: x @ face @ x)


def _unit(vector: Floats) -> Floats:
    return vector / float(np.sqrt(vector @ vector))
