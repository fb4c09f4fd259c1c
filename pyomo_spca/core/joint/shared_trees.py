"""What one support for all blocks is worth, and two trees that refute a level of that."""

from __future__ import annotations

import math

import numpy as np

from pyomo_spca.core.common.arrays import Floats, Ints
from pyomo_spca.core.common.tolerances import EIGENVALUE_ERROR
from pyomo_spca.core.joint.blocks import SOURCE, JointBlocks
from pyomo_spca.core.joint.frames import padded_eigh, submatrices
from pyomo_spca.core.joint.multipliers import Multipliers
from pyomo_spca.core.joint.splitting import Path, explore
from pyomo_spca.core.methods.proof import LevelSearch
from pyomo_spca.core.methods.scheduler import FIRST_ROUND
from pyomo_spca.core.methods.steps import Steps
from pyomo_spca.core.pricing.search import PricedTree
from pyomo_spca.core.support.base import Component

#: The splitting needs λmin(Σ), and sorts its candidates by insertion.
_MAX_SPLIT_FEATURES = 600
#: What the shift may add to the best support's value, as a part of it.
_ADDED_BY_SHIFT = 0.015


class SharedSupports:
    """Keeps the best support that it has seen, even if the rest of the model rejects it."""

    def __init__(self, blocks: JointBlocks) -> None:
        self.blocks, self.value = blocks, -math.inf
        self.loadings = np.zeros((blocks.count, blocks.matrix.size))

    def values(self, supports: Ints) -> Floats:
        """Return a bound on the objective at each support, which is exact in a pure model."""
        blocks, is_used = self.blocks, supports >= 0
        each = np.repeat(supports[:, None], blocks.count, axis=1)
        values = padded_eigh(submatrices(blocks.matrix, supports), is_used)[0][:, -blocks.count :]
        totals = blocks.rest + blocks.weights[0] * values.sum(axis=1) - blocks.costs_of(each)
        fits = (is_used.sum(axis=1) >= blocks.count) & blocks.is_allowed(each)
        return np.where(fits, totals, -np.inf)

    def work(self, supports: Ints) -> float:
        """Return the work of `values`."""
        return 600_000 + len(supports) * (3000 + 130.0 * supports.shape[1] ** 2)

    def take(self, supports: Ints) -> float:
        """Offer the principal components of the best support, and return the work."""
        blocks, values = self.blocks, self.values(supports)
        if values.max(initial=-np.inf) > self.value:
            support, self.value = supports[values.argmax()], float(values.max())
            support = support[support >= 0]
            vectors = np.linalg.eigh(blocks.matrix.submatrix(support))[1].T[::-1][: blocks.count]
            labels = blocks.matrix.labels
            self.loadings = np.array([Component(support, x, 0.0).loadings(labels) for x in vectors])
            blocks.offer(np.tile(support, (blocks.count, 1)), self.loadings[:, support])
        return self.work(supports)


class PricedSupports(LevelSearch[Ints]):
    """Lists supports by the bound of some multipliers."""

    name = SOURCE

    def __init__(self, supports: SharedSupports, at: Multipliers) -> None:
        blocks, (orbit,) = supports.blocks, supports.blocks.orbits
        super().__init__(blocks.host.progress)
        self._supports, self._constant, self._unit = (
            supports,
            at.constant,
            blocks.count * orbit.weight,
        )
        self._tree = PricedTree(*at.problems[0], orbit.box, self.progress, supports.take)
        self._leaf_bound = -math.inf

    @property
    def work(self) -> float:
        return self._tree.work + self._supports.blocks.host.work

    @property
    def is_closed(self) -> bool:
        return self._tree.is_closed

    def restart(self) -> None:
        self._tree.restart()

    def steps(self, level: float) -> Steps[float]:
        """Refute a level from the start, and return the bound."""
        self.restart()
        while not self.is_closed:
            before = self.work
            self.refute(level, FIRST_ROUND)
            yield self.work - before + 1
        return self.bound(max(level, self.progress.level))

    def bound(self, level: float) -> float:
        priced = self._tree.bound((level - self._constant) / self._unit)
        return max(
            level if self.is_closed else self._constant + self._unit * priced, self._leaf_bound
        )

    def next_leaf(self, level: float, work: float) -> Ints | None:
        return self._tree.next_leaf((level - self._constant) / self._unit, work)

    def settle(self, leaf: Ints, level: float) -> None:
        self._tree.settle(leaf, level)
        blocks = self._supports.blocks
        values = np.empty(0) if blocks.is_pure else self._supports.values(leaf)
        for at in np.argsort(-values):
            if values[at] > max(level, self.progress.level):
                found = blocks.host.complete([leaf[at][leaf[at] >= 0]] * blocks.count)
                blocks.host.progress.offer(found.point, SOURCE)
                self._leaf_bound = max(self._leaf_bound, min(found.bound, values[at]))


class SplittingTree(LevelSearch[Ints]):
    """Lists the supports of a pure model by the bound in splitting.py."""

    name = SOURCE

    def __init__(self, supports: SharedSupports) -> None:
        blocks, (orbit,) = supports.blocks, supports.blocks.orbits
        super().__init__(blocks.host.progress)
        self._supports, (lower, upper), self._weight = supports, orbit.box, orbit.weight
        self._features = features = np.flatnonzero(upper)
        sigma = blocks.matrix.submatrix(features)
        values, vectors = np.linalg.eigh(sigma)
        margin = EIGENVALUE_ERROR * float(np.abs(values).max())
        shift = self._shift(values, vectors, supports.loadings[:, features])
        self._sigma = vectors * ((values - shift).clip(min=0) + margin) @ vectors.T
        self._constant = blocks.rest + orbit.weight * blocks.count * (shift + margin)
        # Among equal variances, the features with the weakest links go first.
        links = np.sort(sigma**2, axis=1)[:, -orbit.k :].sum(axis=1)
        terms = np.ceil(self._sigma.diagonal() / (100 * margin or 1.0)) * 100 * margin
        self._order = np.lexsort((links, terms, -lower[features]))
        self._waiting: Ints | None = None
        self._forced, self._path = int(lower.sum()), Path.of(len(sigma), orbit.k)
        self._terms = np.full(len(sigma), 1e300) if self._forced else terms[self._order]

    @staticmethod
    def _shift(values: Floats, vectors: Floats, loadings: Floats) -> float:
        """Return δ for Σ ⪯ (Σ - δI)₊ + δI, the largest that adds little to good loadings.

        The splitting counts each candidate's variance m times, so it gains much from a small one.
        """
        masses = np.square(loadings @ vectors).sum(axis=0)
        added = (values[:, None] - values).clip(min=0) @ masses
        allowed = _ADDED_BY_SHIFT * abs(masses @ (values - values[0]))
        return float(np.interp(allowed, added, values))

    @staticmethod
    def applies(blocks: JointBlocks) -> bool:
        """Say whether the model is pure, and small enough."""
        return blocks.is_pure and blocks.orbits[0].box[1].sum() <= _MAX_SPLIT_FEATURES

    @property
    def work(self) -> float:
        return float(self._path.state[2])

    @property
    def is_closed(self) -> bool:
        return bool(self._path.state[0] < 0) and self._waiting is None

    @property
    def fraction_done(self) -> float:
        """The part of all supports that the first two levels of the tree have passed."""
        (first, second), count, k = (
            self._path.place[:2] - 1,
            self._path.size[0],
            len(self._path.size) - 1,
        )
        if self.is_closed or k < 2 or first < 0 or count - first < k:
            return 0.0
        left = math.comb(count - first - 1, k) + math.comb(
            max(count - first - 1 - max(second, 0), 0), k - 1
        )
        return 1 - left / math.comb(count, k)

    def restart(self) -> None:
        path, self._waiting = self._path, None
        path.candidates[0], path.terms[0] = self._order, self._terms
        path.size[0], path.place[0], path.state[0] = len(self._order), 0, 0

    def next_leaf(self, level: float, work: float) -> Ints | None:
        if self._waiting is not None:
            return self._waiting
        path, stop, count = (
            self._path,
            int(min(self.work + work, 2.0**62)),
            self._supports.blocks.count,
        )
        own, found = (level - self._constant) / self._weight, 0
        while not (found or self.is_closed or self.work >= stop or self.progress.clock.expired):
            pause = min(stop, int(self.work) + FIRST_ROUND)
            found = explore(self._sigma, count, self._forced, own, path, pause)
            self.progress.nodes[SOURCE] += int(path.state[1])
            path.state[1] = 0
        self._waiting = self._features[path.leaves[:found]] if found else None
        return self._waiting

    def settle(self, leaf: Ints, level: float) -> None:
        self._path.state[2] += int(self._supports.take(np.sort(leaf, axis=1)))
        self._waiting = None
