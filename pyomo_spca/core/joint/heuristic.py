"""Good orthogonal components: from exchanges of features, and from pruning rotated frames."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from pyomo_spca.core.common.arrays import Bools, Floats, Ints
from pyomo_spca.core.joint.blocks import SOURCE, JointBlocks
from pyomo_spca.core.joint.frames import Frames, made_exact, submatrices
from pyomo_spca.core.methods.steps import Steps

#: An exchange tries so many features coming in, against so many going out, in each block.
_IN, _OUT = 4, 3
_QUICK_STEPS, _FULL_STEPS, _PRUNING_STEPS, _PRUNING_STAGES = 20, 150, 6, 7
_MOST_PULL = 0.3
_RESTARTS, _FOLLOWED, _SEEDS, _PENALTY = 24, 2, 12, 3.0


class FrameSearch:
    """Keeps the best frame that it knows, even if the rest of the model rejects it."""

    def __init__(self, blocks: JointBlocks) -> None:
        self._blocks, self._random = blocks, np.random.default_rng(0)
        self.value, self._seen = -np.inf, set[bytes]()
        self.supports, self.entries = (
            np.full((blocks.count, blocks.k), -1),
            np.zeros((blocks.count, blocks.k)),
        )
        self._adopted: Floats | None = None
        #: About the largest curvature of a block's variance, which limits the step.
        self._curvature = blocks.scale / blocks.weights.max()

    @property
    def rates(self) -> Floats:
        """The step for each block's gradient."""
        return self._blocks.weights / (self._blocks.weights.max() * self._curvature)

    @property
    def loadings(self) -> Floats:
        """The best frame, as rows."""
        return self._dense(self.supports, self.entries)

    def restart(self) -> Steps[None]:
        """Try two new starts, and the solve's incumbent if another method has found it."""
        progress, blocks = self._blocks.host.progress, self._blocks
        if (
            progress.point is not None
            and progress.found_by != SOURCE
            and progress.point is not self._adopted
        ):
            self._adopted = progress.point
            yield from self.start_from(*blocks.frame_at(progress.point))
        if self.value > -np.inf:
            yield from self.prune()
        yield from self.in_turn(is_fresh=False)

    def start_from(self, supports: Ints, entries: Floats) -> Steps[None]:
        """Improve a frame."""
        variances = (
            entries[:, None] @ submatrices(self._blocks.matrix, supports) @ entries[..., None]
        )
        self._curvature = max(self._curvature, 1.2 * float(np.abs(variances).max()))
        yield from self.follow(Frames.on(self._blocks.matrix, supports[None], entries[None]))

    def in_turn(self, is_fresh: bool) -> Steps[None]:
        """Give each block in turn its best support, under a penalty on the others' loadings."""
        blocks, size = self._blocks, self._blocks.matrix.size
        supports, x = self.supports.copy(), np.zeros((blocks.count, size + 1))
        np.put_along_axis(x, supports, self.entries, axis=1)
        order = np.argsort(-blocks.weights) if is_fresh else self._random.permutation(blocks.count)
        order = order if is_fresh else order[: self._random.integers(1, blocks.count + 1)]
        x[order], supports[order] = 0, -1
        for done, t in enumerate(order):
            later = len(order) - done - 1
            orbit = blocks.beside(
                t, supports, 1 + later * (1 if is_fresh else self._random.uniform(0.5, 1.5))
            )
            problem = blocks.subproblem(
                orbit, blocks.matrix.penalised(np.sqrt(_PENALTY * self._curvature) * x[:, :-1].T)
            )
            features = self._random.permutation(np.flatnonzero(orbit.box[1]))
            seeds = problem.seeds(features[: _SEEDS * (8 if is_fresh else 1)], orbit.box[0])
            found, values = problem.improve(
                seeds, costs := blocks.costs[t] / orbit.weight, *orbit.box
            )
            yield 1e6 + 10.0 * len(problem.local_matrix[0]) * (
                len(problem.local_matrix[0]) + 5 * len(seeds) * orbit.k
            )
            if not len(found):
                return
            ranking = np.argsort(problem.costs_of(found, costs) - values)
            is_varied = not is_fresh and t == order[0]
            best = found[ranking[self._random.integers(len(found)) // 2 * is_varied]]
            component = problem.function.extreme(best[best >= 0], blocks.settings.clock)
            supports[t, -orbit.k :], x[t, component.support] = best, component.weights
            self._curvature = max(self._curvature, 1.2 * component.variance)
        yield from self.start_from(supports, np.take_along_axis(x, supports, axis=1))

    def prune(self) -> Steps[None]:
        """Rotate the best frame at random, let it spread, and prune it back to size."""
        blocks, (count, k) = self._blocks, self.supports.shape
        x = self.loadings
        pull = np.abs(blocks.matrix.times(x.T)).max(axis=1) * self._random.uniform(
            0.7, 1, x.shape[1]
        )
        pull += (x.any(axis=0) | blocks.lower.any(axis=0)) * (1 + pull.max())
        features = np.sort(np.argsort(-pull * blocks.upper.any(axis=0))[: (count + 1) * k + 5])
        tilts = self._random.normal(size=(_RESTARTS, count, count))
        turns = np.linalg.qr(
            np.eye(count) + tilts * self._random.uniform(0, 1.5, (_RESTARTS, 1, 1))
        )[0]
        start = (
            turns @ x[:, features]
            + self._random.normal(size=(_RESTARTS, count, len(features))) * 0.1 / k**0.5
        )
        frames = Frames(
            np.tile(features, (_RESTARTS, 1)),
            np.broadcast_to(
                blocks.matrix.submatrix(features), (_RESTARTS, len(features), len(features))
            ),
            np.ones(start.shape, bool),
            start,
        )
        spread = self._random.uniform(0, 1.5, (_RESTARTS, 1))
        for left in np.linspace(1, 0, _PRUNING_STAGES) ** 1.5:
            pull = np.abs(frames.x)
            frames = replace(
                frames,
                mask=self._largest(pull, features, (blocks.sizes * (1 + left * spread)).round()),
            )
            frames, multipliers = frames.ascended(self.rates, _PRUNING_STEPS)
            outside = self.rates[:, None] * (frames.x @ frames.matrices) - multipliers @ frames.x
            frames = replace(
                frames,
                x=frames.x + outside.clip(-_MOST_PULL, _MOST_PULL) * ~frames.mask * (left > 0),
            )
            yield frames.work(_PRUNING_STEPS)
        yield from self.follow(frames)

    def follow(self, frames: Frames) -> Steps[None]:
        """Ascend some frames, and exchange features in the best few for as long as that pays."""
        frames, values = self._ascended(frames, _QUICK_STEPS)
        yield frames.work(_QUICK_STEPS)
        for at in np.argsort(-values)[:_FOLLOWED]:
            frame, value = frames[at : at + 1], values[at]
            while value > -np.inf and self._is_new(frame):
                neighbours, found = self._ascended(self._neighbours(frame), _QUICK_STEPS)
                yield neighbours.work(_QUICK_STEPS) + frame.work(_QUICK_STEPS) + 1e6
                if found.max() <= value + 1e-7 * abs(value):
                    break
                frame, value = neighbours[np.array([found.argmax()])], found.max()
                yield from self._keep(frame, value, _QUICK_STEPS)
            if value > -np.inf:
                yield from self._keep(frame, value + 1e-3 * abs(value), _FULL_STEPS)

    def _keep(self, frame: Frames, promise: float, steps: int) -> Steps[None]:
        """Make a frame exact and offer it, if it may be the best."""
        blocks = self._blocks
        if not promise > self.value:
            return
        (supports,), (entries,) = frame.ascended(self.rates, steps)[0].packed(blocks.k)
        exact = made_exact(blocks.matrix, supports, entries, blocks.settings.clock)
        if exact is not None:
            value = Frames.on(blocks.matrix, supports[None], exact[None]).values(blocks.weights)
            if (value := value[0] - blocks.costs_of(supports[None])[0]) > self.value:
                self.value, self.supports, self.entries = value, supports, exact
                blocks.offer(supports, exact)
        yield frame.work(steps) + 1e6

    def _ascended(self, frames: Frames, steps: int) -> tuple[Frames, Floats]:
        blocks, frames = self._blocks, frames.ascended(self.rates, steps)[0]
        supports = frames.packed(blocks.k)[0]
        values = frames.values(blocks.weights) - blocks.costs_of(supports)
        return frames, np.where(blocks.is_allowed(supports), values, -np.inf)

    def _neighbours(self, frame: Frames) -> Frames:
        """Return the frame, and it with one feature in, one out, or both, by the gradient."""
        blocks, (frame, (multipliers,)) = self._blocks, frame.ascended(self.rates, _QUICK_STEPS)
        (supports,), (entries,) = frame.packed(blocks.k)
        x = self._dense(supports, entries)
        gradient = self.rates[:, None] * blocks.matrix.times(x.T).T - multipliers @ x
        is_held = self._dense(supports, 1.0 * (supports >= 0)) > 0
        unit = self._curvature * blocks.weights.max()
        gains = np.where(is_held | (blocks.upper == 0), -np.inf, gradient**2 - blocks.costs / unit)
        losses = np.take_along_axis(
            np.where(blocks.lower > 0, np.inf, x**2 - blocks.costs / unit), supports, 1
        )
        losses[supports < 0] = np.inf
        moves = [(0, 0, supports[0, 0], entries[0, 0])]
        for t, size in enumerate(blocks.sizes):
            places = [at for at in np.argsort(losses[t])[:_OUT] if losses[t, at] < np.inf]
            moves += [(t, at, -1, 0.0) for at in places if not blocks.is_pure]
            places += [0] if (supports[t] >= 0).sum() < size else []
            coming = [j for j in np.argsort(-gains[t])[:_IN] if gains[t, j] > -np.inf]
            moves += [
                (t, at, j, np.clip(2 * gradient[t, j], -_MOST_PULL, _MOST_PULL))
                for at in places
                for j in coming
            ]
        block, place, feature, entry = map(np.array, zip(*moves, strict=True))
        supports, entries = (np.tile(a, (len(moves), 1, 1)) for a in (supports, entries))
        at = np.arange(len(moves)), block, place
        supports[at], entries[at] = feature, entry
        return Frames.on(blocks.matrix, supports, entries)

    def _largest(self, pull: Floats, features: Ints, sizes: Floats) -> Bools:
        lower, upper = self._blocks.lower[:, features], self._blocks.upper[:, features]
        ranks = np.argsort(np.argsort(-(pull + 10 * (lower + upper)), axis=2), axis=2)
        return np.asarray((ranks < sizes[..., None]) & (upper > 0))

    def _dense(self, supports: Ints, entries: Floats) -> Floats:
        x = np.zeros((len(supports), self._blocks.matrix.size + 1))
        np.put_along_axis(x, supports, entries, axis=1)
        return x[:, :-1]

    def _is_new(self, frame: Frames) -> bool:
        count = len(self._seen)
        self._seen.add(frame.packed(self._blocks.k)[0].tobytes())
        return len(self._seen) > count
