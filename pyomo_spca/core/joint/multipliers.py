"""Price the orthogonality, which leaves each block a problem of its own.

For orthonormal x_t whose supports have the union U, and any Y = ZZ', Σ_t x_t'Yx_t is at most the
sum of Y_jj over U. If n_j blocks select j, then [j in U] <= 1 - θ_j + θ_j n_j for θ_j in [0, 1].
So the total is at most Σ_j (1 - θ_j) Y_jj, plus for each block the most that

    λmax(wΣ - Y on S) + Σ_{j in S} θ_j Y_jj

can be. With one support for r blocks, [j in U] = n_j / r. Rows Az <= b across blocks get prices π.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.optimize import Bounds, minimize
from scipy.special import logsumexp, softmax

from pyomo_spca.core.common.arrays import Floats, Ints
from pyomo_spca.core.joint.blocks import JointBlocks, Orbit
from pyomo_spca.core.joint.frames import padded_eigh, submatrices
from pyomo_spca.core.methods.steps import Steps
from pyomo_spca.core.pricing.subproblem import Subproblem

_MAX_ROUNDS, _PATIENCE, _ITERATIONS, _KEPT, _STARTS, _EXTRA_RANK = 200, 8, 25, 200, 40, 2
#: The greatest value is smoothed by a part of the bound's excess, or at least of the value.
_PART_SMOOTHED, _LEAST_SMOOTHING = 0.03, 2e-6
#: With θ > 0 the tree works in slices, which for larger supports costs more than θ gains.
_MAX_K_WITH_SHARES = 12
#: The pull towards the best multipliers so far, as a multiple of the smoothing.
_FIRST_PULL, _LEAST_PULL = 30.0, 1.0


@dataclass(frozen=True)
class Multipliers:
    """Z, θ and π."""

    blocks: JointBlocks
    factor: Floats
    shares: Floats
    prices: Floats

    @property
    def diagonal(self) -> Floats:
        """Y's."""
        return np.asarray(np.square(self.factor).sum(axis=1))

    @property
    def rewards(self) -> Floats:
        """What a block gets for selecting each feature."""
        return self.diagonal * (1 / self.blocks.count if self.blocks.is_shared else self.shares)

    @property
    def constant(self) -> float:
        """The part of the bound that belongs to no block."""
        unshared = 0.0 if self.blocks.is_shared else self.diagonal @ (1 - self.shares)
        return self.blocks.rest + float(unshared + self.prices @ self.blocks.links[1])

    def costs(self, orbit: Orbit) -> Floats:
        """Return what a block pays for each feature. By symmetry, the orbit's mean is valid."""
        blocks = self.blocks
        costs = blocks.costs + (self.prices @ blocks.links[0]).reshape(blocks.costs.shape)
        return np.asarray(costs[orbit.members].mean(axis=0) - self.rewards)

    def problem(self, orbit: Orbit) -> tuple[Subproblem, Floats]:
        """Return a block's problem and its costs, both divided by its weight."""
        matrix = self.blocks.matrix.penalised(self.factor / np.sqrt(orbit.weight))
        return self.blocks.subproblem(orbit, matrix), self.costs(orbit) / orbit.weight

    @cached_property
    def problems(self) -> list[tuple[Subproblem, Floats]]:
        """Each orbit's problem and costs, ready for a tree."""
        problems = [self.problem(orbit) for orbit in self.blocks.orbits]
        for problem, _ in problems:
            problem.lower_ceiling()
            problem.ceiling = min(problem.ceiling, problem.function.matrix.spectrum_bounds[1])
        return problems

    def spectra(self, orbit: Orbit, supports: Ints, matrices: Floats) -> tuple[Floats, Floats]:
        """Return the eigenvalues, less the costs, and the eigenvectors on some supports."""
        is_used = supports >= 0
        z = self.factor[supports] * is_used[..., None]
        values, vectors = padded_eigh(orbit.weight * matrices - z @ z.swapaxes(1, 2), is_used)
        return values - (self.costs(orbit)[supports] * is_used).sum(axis=1)[:, None], vectors


class Tuning:
    """Lowers the bound on the supports that local search finds, and searches again."""

    def __init__(self, blocks: JointBlocks, loadings: Floats) -> None:
        """`loadings` are good ones, as rows."""
        self._blocks, self._random = blocks, np.random.default_rng(0)
        size, rank = blocks.matrix.size, blocks.count + _EXTRA_RANK
        image = blocks.matrix.times(loadings.T)
        values, turn = np.linalg.eigh(loadings @ image)
        # Y = X(X'ΣX - λI)X' is optimal without sparsity. Zero would be a stationary point.
        sizes = np.sqrt(blocks.weights.min() * (values - values[0] + 0.02 * np.abs(values).max()))
        noise = self._random.normal(size=(size, rank)) * (loadings.T != 0).max(
            axis=1, keepdims=True
        )
        factor = noise * 0.02 * np.sqrt(blocks.scale / blocks.k)
        factor[:, : blocks.count] += loadings.T @ turn * sizes
        self.best = self._trial = Multipliers(
            blocks, factor, np.zeros(size), np.zeros(len(blocks.links[1]))
        )
        self.pools = [np.empty((0, orbit.k), np.int64) for orbit in blocks.orbits]
        #: The bound, if the pools hold each block's best support.
        self.estimate = np.inf

    def tune(self, level: Callable[[], float]) -> Steps[None]:
        """Search and minimise in turn, until that no longer pays."""
        idle, pull, self.estimate = 0, _FIRST_PULL, np.inf
        for _ in range(_MAX_ROUNDS):
            yield self._search()
            if not all(map(len, self.pools)):
                return
            now, before = self._prune()
            floor = max(level(), min(now, before) - 0.5 * abs(before))
            idle = 0 if before - now > 0.01 * (before - floor) else idle + 1
            self.best, self.estimate = (self._trial, now) if now < before else (self.best, before)
            if self.estimate <= level() or idle == _PATIENCE:
                break
            pull = max(pull / 2, _LEAST_PULL) if now <= before else pull * 3
            yield self._minimise(self.estimate - floor, pull)
        self._trial = self.best

    def add(self, index: int, supports: Ints) -> None:
        """Add supports to an orbit's pool."""
        self.pools[index] = np.unique(np.vstack([self.pools[index], supports]), axis=0)

    def _prune(self) -> tuple[float, float]:
        """Keep the supports that matter to the trial or to the best. Return the bound of each."""
        both = self._trial, self.best
        bounds = np.array([at.constant for at in both])
        for index, orbit in enumerate(self._blocks.orbits):
            matrices = submatrices(self._blocks.matrix, pool := self.pools[index])
            values = np.array([at.spectra(orbit, pool, matrices)[0][:, -1] for at in both])
            bounds += len(orbit.members) * values.max(axis=1)
            ranks = np.argsort(np.argsort(-values)).min(axis=0)
            self.pools[index] = pool[np.argsort(ranks)[:_KEPT]]
        return bounds[0], bounds[1]

    def _search(self) -> float:
        work = 0.0
        for index, orbit in enumerate(self._blocks.orbits):
            (problem, costs), pool = self._trial.problem(orbit), self.pools[index]
            features = self._random.permutation(np.flatnonzero(orbit.box[1]))
            seeds = problem.seeds(features[: _STARTS * (1 if len(pool) else 4)], orbit.box[0])
            starts = np.vstack([self._random.permutation(pool)[:_STARTS], seeds])
            self.add(index, problem.improve(starts, costs, *orbit.box)[0])
            size = len(problem.local_matrix[0])
            work += 10.0 * size**2 + 60 * len(starts) * orbit.k * size + 3 * self._work(index)
        return work

    def _work(self, index: int) -> float:
        return 400_000 + len(self.pools[index]) * (2000 + 130.0 * self._blocks.orbits[index].k ** 2)

    def _minimise(self, excess: float, strength: float) -> float:
        """Minimise the smoothed bound, over the features in the pools."""
        blocks, (rows, limits) = self._blocks, self._blocks.links
        centre, pooled = self.best, np.concatenate([pool[pool >= 0] for pool in self.pools])
        used = np.union1d(pooled, np.flatnonzero(centre.diagonal > 1e-4 * centre.diagonal.max()))
        matrices = [submatrices(blocks.matrix, pool) for pool in self.pools]
        unit, size = (
            (abs(self.estimate - blocks.rest) or blocks.scale) / blocks.count,
            blocks.matrix.size,
        )
        smoothing = max(_PART_SMOOTHED * excess / blocks.count, _LEAST_SMOOTHING * unit)
        ends = np.cumsum([centre.factor[used].size, len(used)])
        start = np.concatenate(
            [
                centre.factor[used].ravel() / unit**0.5,
                centre.shares[used] / blocks.k**0.5,
                centre.prices / unit,
            ]
        )

        def multipliers(x: Floats) -> Multipliers:
            factor, shares, (z, theta, prices) = (
                np.zeros(centre.factor.shape),
                centre.shares.copy(),
                np.split(x, ends),
            )
            factor[used], shares[used] = z.reshape(len(used), -1) * unit**0.5, theta * blocks.k**0.5
            return Multipliers(blocks, factor, shares.clip(0, 1), prices * unit)

        def smoothed(x: Floats) -> tuple[float, Floats]:
            at = multipliers(x)
            total, by_factor, uses = (
                at.constant,
                np.zeros(at.factor.shape),
                np.zeros((blocks.count, size)),
            )
            for orbit, pool, own in zip(blocks.orbits, self.pools, matrices, strict=True):
                values, vectors = at.spectra(orbit, pool, own)
                weights, copies = softmax(values / smoothing), len(orbit.members)
                total += copies * smoothing * logsumexp(values / smoothing)
                live = weights.sum(axis=1) > 1e-9
                mixed = (vectors[live] * weights[live, None]) @ (
                    vectors[live].swapaxes(1, 2) @ at.factor[pool[live]]
                )
                np.add.at(by_factor, pool[live], -2 * copies * mixed * (pool[live] >= 0)[..., None])
                uses[orbit.members] = np.bincount(
                    pool.ravel() % size, (weights.sum(axis=1)[:, None] * (pool >= 0)).ravel(), size
                )
            counts = uses.sum(axis=0)
            paid = counts / blocks.count if blocks.is_shared else 1 + at.shares * (counts - 1)
            by_factor += 2 * at.factor * paid[:, None]
            by_share = at.diagonal * (counts - 1) * (not blocks.is_shared)
            slopes = (
                by_factor[used].ravel() / unit**0.5,
                by_share[used] * blocks.k**0.5 / unit,
                limits - rows @ uses.ravel(),
            )
            pull = strength * smoothing / unit * (x - start)
            return float((total - self.estimate) / unit + pull @ (x - start)), np.concatenate(
                slopes
            ) + 2 * pull

        lower, upper = np.zeros(len(start)), np.full(len(start), np.inf)
        lower[: ends[0]], upper[ends[0] : ends[1]] = (
            -np.inf,
            (blocks.k <= _MAX_K_WITH_SHARES) * blocks.k**-0.5,
        )
        # A column of zeros would never move.
        nudge = (
            self._random.normal(size=len(start))
            * np.isinf(lower)
            * (smoothing / unit / ends[0]) ** 0.5
        )
        found = minimize(
            smoothed, start + nudge, jac=True, method="L-BFGS-B", bounds=Bounds(lower, upper),
            options={"maxfun": _ITERATIONS, "maxiter": _ITERATIONS, "ftol": 0, "gtol": 0},
        )  # fmt: skip
        self._trial = multipliers(found.x)
        return float(found.nfev * sum(map(self._work, range(len(self.pools)))))
