"""The method for orthogonal blocks with one support. Its worth is a sum of eigenvalues."""

from __future__ import annotations

import math
from functools import partial

import numpy as np

from pyomo_spca.core.common.arrays import Floats, Ints
from pyomo_spca.core.common.tolerances import EIGENVALUE_ERROR
from pyomo_spca.core.host.progress import ModelProgress
from pyomo_spca.core.joint.blocks import SOURCE, JointBlocks
from pyomo_spca.core.joint.frames import padded_eigh, submatrices
from pyomo_spca.core.joint.levels import descend_levels
from pyomo_spca.core.joint.multipliers import Tuning
from pyomo_spca.core.joint.shared_trees import PricedSupports, SharedSupports, SplittingTree
from pyomo_spca.core.joint.spectral import bound_by_spectrum, bound_by_trace
from pyomo_spca.core.methods.ladder import Ladder
from pyomo_spca.core.methods.proof import Proof
from pyomo_spca.core.methods.scheduler import FIRST_ROUND, WORK_PER_SECOND, Method, Scheduler
from pyomo_spca.core.methods.steps import Steps, Stepwise, scheduled

_SHARE = 12.0
#: The local search: starts, rounds from each, k² times those that get swaps, and swaps by place.
_STARTS, _ROUNDS, _FOLLOWED, _SWAPPED_IN, _MAX_ENTRIES = 200, 6, 2000, 20, 2_000_000
#: A tree speeds up as it goes, by about this factor. And the most seconds that it may expect.
_OPTIMISM, _LONGEST_PROOF = 3.0, 600.0
#: Within this gap, the bounds that see the whole spectrum are likely to end the solve.
_NARROW_GAP = 0.02


class SharedSearch(Stepwise):
    """Finds supports by local search, and then runs two trees with different bounds."""

    name = SOURCE

    def __init__(self, blocks: JointBlocks) -> None:
        self._blocks, self._progress = blocks, blocks.host.progress
        self.supports, self._random = SharedSupports(blocks), np.random.default_rng(0)
        super().__init__(self._progress)

    def share(self, elapsed: float) -> float:
        return 0.0 if self.is_spent else _SHARE

    def steps(self) -> Steps[None]:
        blocks, progress, methods = self._blocks, self._progress, list[Method]()
        bound_by_trace(blocks)
        supports, spectral = (yield from self._search()), bound_by_spectrum(blocks)
        yield next(spectral, 0.0)
        yield from self._follow(supports)
        if blocks.rest == math.inf or self.supports.value == -math.inf:
            return
        if SplittingTree.applies(blocks):
            new_tree = partial(SplittingTree, self.supports)
            methods += [Ladder(progress, new_tree), _SplittingProof(new_tree())]
            yield methods[-1].run(10 * FIRST_ROUND)
        methods.append(_Beside(progress, self._price(spectral)))
        yield from scheduled(Scheduler(progress, methods))

    def _price(self, spectral: Steps[None]) -> Steps[None]:
        blocks, progress = self._blocks, self._progress
        yield from spectral
        tuning = Tuning(blocks, self.supports.loadings)
        yield from tuning.tune(lambda: progress.level)
        yield from self._follow(tuning.pools[0])
        if progress.point is not None:
            tree = PricedSupports(self.supports, tuning.best)
            yield from descend_levels(progress, tree.steps, progress.bound)

    def _search(self) -> Steps[Ints]:
        """From some seeds, take in turn their subspace and the features nearest to it."""
        blocks, (orbit,) = self._blocks, self._blocks.orbits
        matrix, upper = blocks.matrix, orbit.box[1]
        count = max(min(_STARTS, _MAX_ENTRIES // (matrix.size * blocks.count)), 2)
        free = np.flatnonzero(upper)
        free = free[np.argsort(-matrix.diagonal[free] * self._random.uniform(0.5, 1, len(free)))]
        seeds = free[(self._random.random((count, blocks.count)) ** 2 * len(free)).astype(int)]
        seeds[0] = np.resize(free, blocks.count)
        supports = seeds
        for _ in range(_ROUNDS):
            supports = np.sort(np.argsort(-self._nearness(supports), axis=1)[:, : orbit.k], axis=1)
            supports = np.unique(supports, axis=0)
            yield self.supports.take(supports) + 30.0 * count * matrix.size * blocks.count
        if not blocks.is_pure:
            problem, costs = (
                blocks.subproblem(orbit, matrix),
                blocks.costs.sum(axis=0) / orbit.weight,
            )
            starts = problem.seeds(free[:count], orbit.box[0])
            supports = np.vstack([supports, problem.improve(starts, costs, *orbit.box)[0]])
        return supports

    def _nearness(self, supports: Ints) -> Floats:
        """Return the variance of each feature that each support's components explain."""
        blocks, (orbit,) = self._blocks, self._blocks.orbits
        values, vectors = padded_eigh(submatrices(blocks.matrix, supports), supports >= 0)
        values, vectors = values[:, -blocks.count :], vectors[..., -blocks.count :]
        x = np.zeros((len(supports), blocks.matrix.size + 1, values.shape[1]))
        x[np.arange(len(supports))[:, None], supports] = vectors
        images = blocks.matrix.times(np.hstack(list(x[:, :-1]))).T.reshape(*values.shape, -1)
        least = EIGENVALUE_ERROR * blocks.scale / orbit.weight
        explained = (images**2 / np.maximum(np.abs(values), least)[..., None]).sum(axis=1)
        lower, upper = orbit.box
        explained = explained - blocks.costs.sum(axis=0) / orbit.weight
        return np.where(lower > 0, np.inf, np.where(upper > 0, explained, -np.inf))

    def _follow(self, supports: Ints) -> Steps[None]:
        """Swap features in the best few supports, for as long as that pays."""
        values, (orbit,) = self.supports.values(supports), self._blocks.orbits
        for at in np.argsort(-values)[: max(_FOLLOWED // orbit.k**2, 2)]:
            support, value = supports[at], values[at]
            while True:
                nearness = self._nearness(support[None])[0]
                nearness[support[support >= 0]] = -np.inf
                coming = np.argsort(-nearness)[: min(_SWAPPED_IN, (nearness > -np.inf).sum())]
                swaps = np.tile(support, (orbit.k, len(coming) + 1, 1))
                swaps[np.arange(orbit.k), :, np.arange(orbit.k)] = np.append(coming, -1)
                swaps = np.sort(swaps.reshape(-1, orbit.k), axis=1)
                found = self.supports.values(swaps)
                yield self.supports.work(swaps) + self.supports.take(swaps[[found.argmax()]])
                if not found.max() > value:
                    break
                support, value = swaps[found.argmax()], found.max()


class _SplittingProof(Proof):
    """Leads while its pace would finish the tree in time."""

    def __init__(self, tree: SplittingTree) -> None:
        super().__init__(tree)
        self._tree = tree

    def share(self, elapsed: float) -> float:
        if self._tree.is_closed:
            return 0.0
        done, work = self._tree.fraction_done, self._tree.work
        left = min(self._tree.progress.clock.remaining, _LONGEST_PROOF) * WORK_PER_SECOND
        return _SHARE if work * (1 - done) < _OPTIMISM * done * left else 4 * super().share(elapsed)


class _Beside(Stepwise):
    """Gets as much as the splitting once the gap is narrow."""

    def __init__(self, progress: ModelProgress, steps: Steps[None]) -> None:
        self._progress, self._own_steps = progress, steps
        super().__init__(progress)

    def share(self, elapsed: float) -> float:
        value, bound = self._progress.value, self._progress.bound
        is_narrow = bound - value < _NARROW_GAP * abs(value)
        return 0.0 if self.is_spent else _SHARE if is_narrow else 1.0

    def steps(self) -> Steps[None]:
        return self._own_steps
