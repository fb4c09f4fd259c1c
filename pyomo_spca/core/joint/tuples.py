"""List each block's supports that may reach a level, and settle the tuples that they form.

Two bounds thin the tuples out before each gets multipliers of its own. One is the sum of the priced
values. The other starts from the leading eigenvectors u and v of two supports, with eigengaps a and
b. Turning them through the angles α + β >= arcsin |u'v| loses at least a sin²α + b sin²β, which
is at least (a + b - sqrt((a + b)² - 4ab (u'v)²)) / 2.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from pyomo_spca.core.common.arrays import Floats, Ints
from pyomo_spca.core.common.clock import Clock
from pyomo_spca.core.common.tolerances import EIGENVALUE_ERROR, SUM_ERROR
from pyomo_spca.core.joint.blocks import SOURCE, Orbit
from pyomo_spca.core.joint.frames import Frames, padded_eigh, submatrices
from pyomo_spca.core.joint.heuristic import FrameSearch
from pyomo_spca.core.joint.multipliers import Multipliers
from pyomo_spca.core.joint.screen import descend
from pyomo_spca.core.methods.scheduler import FIRST_ROUND
from pyomo_spca.core.methods.steps import Steps
from pyomo_spca.core.pricing.search import PricedTree

#: The most entries in a list of supports, in a batch of tuples, and in a batch that is screened.
_MAX_LISTED, _BATCH, _SCREENED = 20_000_000, 400_000, 1_500_000
_FIRST_STEPS, _LAST_STEPS, _ASCENT_STEPS, _SECONDS_PER_TURN = 12, 150, 40, 0.5


class Listed(NamedTuple):
    """Supports by falling priced value, with what each is worth when it is alone."""

    supports: Ints
    priced: Floats
    alone: Floats
    eigengaps: Floats
    vectors: Floats


class Tuples:
    """`bounds` holds a bound on each orbit's priced value."""

    def __init__(self, at: Multipliers, bounds: Sequence[float], frames: FrameSearch) -> None:
        self._at, self._bounds, self._frames, self._blocks = at, bounds, frames, at.blocks
        self._progress, orbits = at.blocks.host.progress, at.blocks.orbits
        self.bound = at.constant + sum(
            len(o.members) * b for o, b in zip(orbits, bounds, strict=True)
        )
        #: The blocks, orbit by orbit, and the orbit of each.
        self._order = np.concatenate([orbit.members for orbit in orbits])
        self._orbit = np.repeat(np.arange(len(orbits)), [len(orbit.members) for orbit in orbits])
        self._solved: dict[bytes, float] = {}

    def refute(self, level: float) -> Steps[float]:
        """Return a bound: `level`, unless a point exceeds it, or inf if the lists are too long."""
        lists, self._level, bound = [], level, level
        for index, orbit in enumerate(self._blocks.orbits):
            floor = self._bounds[index] - (self.bound - self._floor)
            if (listed := (yield from self._list(index, orbit, floor))) is None:
                return math.inf
            if not len(listed.supports):
                return self._floor
            lists.append(listed)
        self._lists = [lists[index] for index in self._orbit]
        waiting, empty = list[Ints](), np.empty((1, 0), np.int64)
        capacity = max(_SCREENED // (self._blocks.count * self._blocks.k) ** 2, 1)
        for found, work in self._extend(empty, np.zeros((1, 2))):
            yield work
            waiting.append(found)
            if sum(map(len, waiting)) >= min(capacity, 200):
                for batch in np.array_split(
                    found := np.vstack(waiting), -(-len(found) // capacity)
                ):
                    bound = max(bound, (yield from self._settle(batch)))
                waiting = []
        if sum(map(len, waiting)):
            bound = max(bound, (yield from self._settle(np.vstack(waiting))))
        return max(bound, self._floor)

    @property
    def _floor(self) -> float:
        return max(self._level, self._progress.level)

    def _list(self, index: int, orbit: Orbit, floor: float) -> Steps[Listed | None]:
        (problem, costs), blocks = self._at.problems[index], self._blocks
        tree, parts = PricedTree(problem, costs, orbit.box, self._progress, lambda _: None), []
        tree.restart()
        level, entries = floor / orbit.weight, 0
        own_costs = np.append(blocks.costs[orbit.members[0]], 0)
        while not tree.is_closed:
            before = tree.work
            if (batch := tree.next_leaf(level, FIRST_ROUND)) is not None:
                tree.settle(batch, level)
                priced = orbit.weight * (problem.values(batch) - problem.costs_of(batch, costs))
                priced += EIGENVALUE_ERROR * blocks.k * blocks.scale
                batch, priced = batch[priced >= floor], priced[priced >= floor]
                if len(batch):
                    values, vectors = padded_eigh(
                        orbit.weight * submatrices(blocks.matrix, batch), batch >= 0
                    )
                    alone = values[:, -1] - own_costs[batch].sum(axis=1)
                    gaps = values[:, -1] - values[:, -min(2, orbit.k)]
                    padding = (0, 0), (blocks.k - orbit.k, 0)
                    batch, x = (
                        np.pad(batch, padding, constant_values=-1),
                        np.pad(vectors[..., -1], padding),
                    )
                    parts.append(
                        (batch, priced, alone + EIGENVALUE_ERROR * blocks.k * blocks.scale, gaps, x)
                    )
                yield 200_000 + len(batch) * (4000 + 200.0 * orbit.k**2)
                if (entries := entries + batch.size) > _MAX_LISTED:
                    return None
            yield tree.work - before
        if not parts:
            return Listed(np.empty((0, blocks.k), np.int64), *np.empty((4, 0)))
        joined = [np.concatenate(arrays) for arrays in zip(*parts, strict=True)]
        first = np.unique(joined[0], axis=0, return_index=True)[1]
        order = first[np.argsort(-joined[1][first], kind="stable")]
        return Listed(*(array[order] for array in joined))

    def _extend(self, heads: Ints, losses: Floats) -> Iterator[tuple[Ints, float]]:
        """Yield the tuples that begin with some heads, as places in the lists, and the work.

        `losses` holds the greatest and the sum of each head's losses by pairs.
        """
        lists, depth, blocks = self._lists, heads.shape[1], self._blocks
        own, none = lists[depth], np.empty((0, len(lists)), np.int64)
        priced = sum((lists[t].priced[heads[:, t]] for t in range(depth)), np.zeros(len(heads)))
        alone = sum((lists[t].alone[heads[:, t]] for t in range(depth)), np.zeros(len(heads)))
        # Blocks of one orbit take their supports in the order of its list.
        copies = int((self._orbit[depth:] == self._orbit[depth]).sum())
        priced = (
            priced + self._at.constant + sum(later.priced[0] for later in lists[depth + copies :])
        )
        alone = alone + blocks.rest + sum(later.alone.max() for later in lists[depth + 1 :])
        first = (
            heads[:, -1] if depth and lists[depth - 1] is own else np.zeros(len(heads), np.int64)
        )
        counts = np.searchsorted(-own.priced, (priced - self._floor) / copies, "right") - first
        ends, step = counts.clip(min=0).cumsum(), max(_BATCH // blocks.k, 1)
        for start in range(0, ends[-1], step):
            places = np.arange(start, min(start + step, ends[-1]))
            head = np.searchsorted(ends, places, "right")
            tail = places - ends[head] + counts[head] + first[head]
            loss, room = losses[head], alone[head] + own.alone[tail] - self._floor
            for t in range(depth + 1):
                # Each block is in r - 1 pairs.
                is_open = np.maximum(loss[:, 0], loss[:, 1] / (len(lists) - 1)) < room
                head, tail, loss, room = head[is_open], tail[is_open], loss[is_open], room[is_open]
                if t < depth:
                    pair = _loss(lists[t], heads[head, t], own, tail, blocks.matrix.size)
                    loss = np.column_stack([np.maximum(loss[:, 0], pair), loss[:, 1] + pair])
            longer, work = (
                np.column_stack([heads[head], tail]),
                200_000 + len(places) * (60.0 + 8 * blocks.k),
            )
            if depth + 1 == len(lists):
                yield longer, work
            else:
                yield none, work
                yield from self._extend(longer, loss) if len(longer) else ()

    def _settle(self, places: Ints) -> Steps[float]:
        """Return a bound on some tuples, once each is screened out or solved."""
        blocks, at = self._blocks, self._at
        supports = np.stack([own.supports[places[:, t]] for t, own in enumerate(self._lists)], 1)
        supports = supports[:, np.argsort(self._order)]
        priced = at.constant + sum(own.priced[places[:, t]] for t, own in enumerate(self._lists))
        supports = supports[priced - _refunds(at, supports) > self._floor]
        supports = supports[blocks.is_allowed(supports)] if not blocks.is_pure else supports
        yield 300_000 + 60.0 * places.size * blocks.k
        if not len(supports):
            return -math.inf
        bounds, entries, work = descend(
            blocks, supports, at.factor[supports], self._floor, _FIRST_STEPS
        )
        yield work
        if not (is_open := bounds > self._floor).any():
            return -math.inf
        supports, bounds = supports[is_open], bounds[is_open]
        frames = Frames.on(blocks.matrix, supports, entries[is_open])
        frames, multipliers = frames.ascended(self._frames.rates, _ASCENT_STEPS)
        yield frames.work(_ASCENT_STEPS)
        values = frames.values(blocks.weights) - blocks.costs_of(supports)
        if values.max() > self._frames.value - 1e-4 * abs(values.max()):
            yield from self._frames.follow(frames[np.array([values.argmax()])])
        factors = self._factors(frames, multipliers, supports)
        found, _, work = descend(blocks, supports, factors, self._floor, _LAST_STEPS)
        yield work
        bounds, bound = np.minimum(bounds, found), -math.inf
        for index in np.argsort(-values):
            if bounds[index] > self._floor:
                bound = max(bound, (yield from self._solve(supports[index], bounds[index])))
        return bound

    def _factors(self, frames: Frames, multipliers: Floats, supports: Ints) -> Floats:
        """Return the Z of Y = X'(Λ - νI)X. If any Y proves a frame optimal, one like it does."""
        blocks = self._blocks
        values, turn = np.linalg.eigh(multipliers * (blocks.weights / self._frames.rates)[0])
        sizes = np.sqrt(
            (values - values[:, :1]).clip(max=blocks.k * blocks.scale) + 1e-3 * blocks.scale
        )
        rows = frames.x.swapaxes(1, 2) @ (turn * sizes[:, None])
        return np.asarray((supports[..., None] == frames.features[:, None, None]) @ rows[:, None])

    def _solve(self, supports: Ints, bound: float) -> Steps[float]:
        """Solve one tuple globally, and return its bound."""
        host, key = self._blocks.host, supports.tobytes()
        while (bound := min(bound, self._solved.get(key, math.inf))) > self._floor:
            before, turn = host.work, Clock(_SECONDS_PER_TURN)
            found = host.complete([s[s >= 0] for s in supports], seconds=turn.time_limit)
            self._progress.offer(found.point, SOURCE)
            self._solved[key], is_done = found.bound, not turn.expired
            yield host.work - before + 100_000
            if is_done and not self._progress.clock.expired:
                return min(bound, found.bound)
        return bound


def _loss(one: Listed, at: Ints, other: Listed, others: Ints, size: int) -> Floats:
    """Return the least that making the pairs orthogonal loses."""
    distinct, place = np.unique(at, return_inverse=True)
    dense = np.zeros((len(distinct), size + 1))
    np.put_along_axis(dense, one.supports[distinct], one.vectors[distinct], axis=1)
    cosines = (dense[place[:, None], other.supports[others]] * other.vectors[others]).sum(axis=1)
    a, b = one.eigengaps[at], other.eigengaps[others]
    return np.asarray(
        (a + b - np.sqrt((a - b) ** 2 + 4 * a * b * (1 + SUM_ERROR - cosines**2).clip(min=0))) / 2
    ).clip(min=0)


def _refunds(at: Multipliers, supports: Ints) -> Floats:
    """Return what the priced values pay for Y's diagonal beyond its sum over each union."""
    flat = np.sort(supports.reshape(len(supports), -1), axis=1)
    diagonal, rewards = np.append(at.diagonal, 0), np.append(at.rewards, 0)
    paid = (diagonal - rewards).sum() * (not at.blocks.is_shared) + rewards[flat].sum(axis=1)
    flat[:, 1:][np.diff(flat) == 0] = -1
    return np.asarray(paid - diagonal[flat].sum(axis=1))
