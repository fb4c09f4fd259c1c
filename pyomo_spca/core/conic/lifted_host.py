"""A host whose rows see the lifted matrices X.

The model has columns for the entries, but none of the formulation's rows. Those are written on
demand, for the few entries that given supports leave: X ⪰ 0, tr X = 1 and variance = <Σ, X>.
"""

from __future__ import annotations

import math
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import cast

import numpy as np
import scipy.sparse as sp

from pyomo_spca.core.common.arrays import Floats, Ints
from pyomo_spca.core.common.clock import Clock
from pyomo_spca.core.conic.clarabel import solve_conic
from pyomo_spca.core.conic.cones import Cones, pack
from pyomo_spca.core.host.certified import CertifiedProgram
from pyomo_spca.core.host.completion import Host
from pyomo_spca.core.host.highs import Solution
from pyomo_spca.core.host.master import Master
from pyomo_spca.core.host.mixed_integer import MixedIntegerProgram
from pyomo_spca.core.host.model import LinearModel
from pyomo_spca.core.host.progress import ModelProgress
from pyomo_spca.core.host.scaling import TYPICAL_SIZE
from pyomo_spca.core.methods.scheduler import WORK_PER_SECOND

_LEAVES_KEPT = 20_000


class LiftedHost(Host):
    """The best use of given supports is a semidefinite program, whose X may have any rank."""

    def __init__(self, progress: ModelProgress, new_master: Callable[[], Master]) -> None:
        super().__init__(progress, new_master)
        self.blocks = [block for block in self.model.blocks if block.lifted.size]
        self.is_entry = np.zeros(len(self.model.lower), bool)
        for block in self.blocks:
            self.is_entry[block.lifted] = True
        self._by_column = self.model.rows.tocsc()
        self._leaves: dict[bytes, Solution] = {}
        self._leaf_work = 0.0

    @property
    def work(self) -> float:
        return super().work + self._leaf_work

    def column_bounds(
        self, supports: Sequence[Ints], fixed: tuple[Ints, Floats] | None
    ) -> tuple[Floats, Floats]:
        lower, upper = super().column_bounds(supports, fixed)
        for block in self.blocks:
            # The leaf's own rows limit the variance, and a bound as well would leave no interior.
            at = block.variance
            lower[at], upper[at] = self.model.lower[at], self.model.upper[at]
        return lower, upper

    def solve_within(self, lower: Floats, upper: Floats, seconds: float) -> Solution:
        is_integer, progress = self.model.is_integer, self.progress
        key = np.packbits(lower[self.model.is_selection] > 0).tobytes()
        key += np.array([lower, upper])[:, self.is_other_integer].tobytes()
        if (found := self._leaves.get(key)) is not None:
            return found
        start, turn = time.perf_counter(), Clock(seconds)
        leaf, columns = self._leaf(lower, upper)
        box = leaf.model.lower, leaf.model.upper
        if is_open := (is_integer & (lower < upper)).any():
            # No MIP solver takes the cone, so all the nodes are our own.
            program = MixedIntegerProgram(
                leaf.model, progress.tolerance, progress.clock, self.new_master, sys.maxsize
            )
            program.linear = cast(CertifiedProgram, leaf)
            found = program.solve(*box, progress.level, seconds)
        else:
            found = leaf.solve(*box)
        point = None
        if found.point is not None and leaf.model.value(found.point) >= progress.value:
            point, upper = np.zeros(len(lower)), upper.copy()
            point[columns] = found.point
            for block in self.blocks:
                upper[block.variance] = point[block.variance]
            self.raise_idle_variances(point, upper)
        found = Solution(point, found.bound)
        if not (progress.clock.expired or is_open and turn.expired):
            if len(self._leaves) >= _LEAVES_KEPT:
                self._leaves.clear()
            self._leaves[key] = found
        self._leaf_work += (time.perf_counter() - start) * WORK_PER_SECOND
        return found

    def multipliers_at(self, point: Floats) -> tuple[Floats, Floats] | None:
        """Return the duals of the model's rows, and the price of each block's variance."""
        leaf = self._leaf(*self.box_around(point))[0]
        if (duals := leaf.solve(leaf.model.lower, leaf.model.upper).duals) is None:
            return None
        count = len(self.model.row_lower)
        return duals[:count], duals[count::2]

    def _leaf(self, lower: Floats, upper: Floats) -> tuple[_ConicProgram, Ints]:
        """Return the program within a box that fixes the selections, and its columns."""
        model, supports = self.model, [block.support(lower) for block in self.blocks]
        triangles = [
            block.lifted[np.ix_(support, support)][np.tril_indices(len(support))]
            for block, support in zip(self.blocks, supports, strict=True)
        ]
        others = np.flatnonzero(~self.is_entry)
        columns = np.concatenate([others, *triangles])
        own, scales, first = np.zeros((2 * len(supports), len(columns))), [], len(others)
        for index, (block, support) in enumerate(zip(self.blocks, supports, strict=True)):
            scales.append(scale := pack(np.ones((len(support),) * 2)))
            at = slice(first, first := first + len(scale))
            own[2 * index, np.searchsorted(others, block.variance)] = 1
            own[2 * index, at] = -scale * pack(block.matrix.submatrix(support)) / block.unit
            own[2 * index + 1, at] = TYPICAL_SIZE * pack(np.eye(len(support)))
        limits = np.tile([0.0, TYPICAL_SIZE], len(supports))
        linear = LinearModel(
            sp.csr_array(sp.vstack([self._by_column[:, columns], sp.csr_array(own)], format="csr")),
            np.append(model.row_lower, limits),
            np.append(model.row_upper, limits),
            lower[columns],
            upper[columns],
            model.is_integer[columns],
            model.objective[columns],
            model.offset,
        )
        weights = np.concatenate(scales)
        places = np.arange(len(weights))
        matrix = sp.csr_array(
            (weights, (places, len(others) + places)), (len(places), len(columns))
        )
        cones = Cones(matrix, np.zeros(len(places)), places[:0], tuple(map(len, supports)))
        return _ConicProgram(linear, cones, self.progress.clock), columns


class _ConicProgram:
    """Stands in for a `CertifiedProgram`. The host counts its work."""

    work = 0.0

    def __init__(self, model: LinearModel, cones: Cones, clock: Clock) -> None:
        self.model, self._cones, self._clock = model, cones, clock

    def solve(
        self, lower: Floats, upper: Floats, exact: bool = True, cutoff: float = -math.inf
    ) -> Solution:
        return solve_conic(replace(self.model, lower=lower, upper=upper), self._cones, self._clock)
