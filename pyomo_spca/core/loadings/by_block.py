"""Several blocks with rows on their loadings, taken one at a time.

The search on loadings needs a model of one block. With the other blocks fixed, that gives points.
With every row left out that a block shares, it gives a limit on that block's variance.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import TypeAlias

import numpy as np
import scipy.sparse as sp

from pyomo_spca.core.common.arrays import Bools, Floats, Ints
from pyomo_spca.core.common.certificate import Tolerance
from pyomo_spca.core.common.tolerances import LEAST_LOADING_GAP, LOADING_ROUNDING
from pyomo_spca.core.host.completion import Host
from pyomo_spca.core.host.feasibility import broken_rows
from pyomo_spca.core.host.model import BlockColumns, LinearModel
from pyomo_spca.core.host.presolve import implied_box
from pyomo_spca.core.host.progress import ModelProgress
from pyomo_spca.core.host.scaling import TYPICAL_SIZE
from pyomo_spca.core.host.sides import VarianceSide
from pyomo_spca.core.host.structure import find_orbits, on_columns
from pyomo_spca.core.loadings.host import new_host
from pyomo_spca.core.methods.scheduler import FIRST_ROUND, WORK_PER_SECOND, Method
from pyomo_spca.core.methods.steps import Steps, Stepwise

SOURCE = "block by block"
#: Starts the solve of a host, and returns the function that does so much work on it.
Solver: TypeAlias = Callable[[Host], Callable[[float], float]]
#: The work on one block in successive attempts.
_EFFORTS = WORK_PER_SECOND // 8, WORK_PER_SECOND // 2, 2 * WORK_PER_SECOND
#: The tree settles small models within this much work.
_DELAY = 4 * FIRST_ROUND
_SHARE_OF_POINTS, _SHARE_OF_LIMITS = 12.0, 4.0


def block_by_block(host: Host, solver: Solver) -> list[Method]:
    """Return the methods for a model of several blocks in which rows restrict some loadings."""
    model = host.model
    if len(model.blocks) < 2 or not host.allows_reductions:
        return []
    restricted = [side for side in host.sides if _has_loading_rows(model, side.block)]
    if not restricted:
        return []
    orbit = dict(zip((b.variance for b in model.blocks), find_orbits(model), strict=True))
    alike: dict[tuple[int, int], list[VarianceSide]] = {}
    for side in restricted:
        alike.setdefault((orbit[side.column], side.sign), []).append(side)
    limits = [
        _OwnRowsLimit(host, sides, solver, _SHARE_OF_LIMITS / len(alike))
        for sides in alike.values()
    ]
    return [_InTurn(host, solver), *limits]


class _InTurn(Stepwise):
    """Chooses the blocks one after the other, and then each again, for as long as that pays."""

    name = SOURCE

    def __init__(self, host: Host, solver: Solver) -> None:
        self._host, self._solver = host, solver
        super().__init__(host.progress)

    def share(self, elapsed: float) -> float:
        return 0.0 if self.is_spent or elapsed < _DELAY else _SHARE_OF_POINTS

    def steps(self) -> Steps[None]:
        progress, blocks = self._host.progress, self._host.model.blocks
        for effort in _EFFORTS:
            point: Floats | None = np.zeros(len(progress.lower))
            for t, block in enumerate(blocks):
                if point is not None:
                    point = yield from self._choose(block, point, blocks[t + 1 :], effort)
            self._offer(point)
            level = -np.inf
            while progress.value > level:
                level = progress.level
                for block in blocks:
                    assert progress.point is not None
                    self._offer((yield from self._choose(block, progress.point, (), effort)))

    def _choose(
        self, block: BlockColumns, point: Floats, later: tuple[BlockColumns, ...], effort: float
    ) -> Steps[Floats | None]:
        """Return the point with one block and the host's own columns chosen anew."""
        whole = self._host.progress
        model, columns = _beside(whole.model, block, point, later)
        progress = ModelProgress(model, whole.tolerance, whole.clock)
        progress.count_with(whole)
        if point is whole.point:
            progress.offer(point[columns], SOURCE)
        run = self._solver(new_host(progress, self._host.new_master))
        while effort > 0 and (spent := run(effort / 2 + FIRST_ROUND)):
            effort -= spent
            yield spent
        yield FIRST_ROUND
        if progress.point is None:
            return None
        point = point.copy()
        point[columns] = progress.point
        return point

    def _offer(self, point: Floats | None) -> None:
        model = self._host.model
        if point is None or len(broken_rows(model, point)):
            return
        if all(abs(point[a] @ point[b]) <= LOADING_ROUNDING for a, b in model.orthogonal):
            self._host.progress.offer(point, SOURCE)


class _OwnRowsLimit(Method):
    """Caps one side of blocks that can be swapped, by the best that their own rows allow."""

    name = SOURCE

    def __init__(self, host: Host, sides: list[VarianceSide], solver: Solver, share: float) -> None:
        self._host, self._sides, self._solver, self._share = host, sides, solver, share

    def share(self, elapsed: float) -> float:
        return self._share if elapsed >= _DELAY else 0.0

    def run(self, work: float) -> float:
        own, run = self._solve
        spent = run(work)
        self._share *= bool(spent) and not own.finished
        for side in self._sides:
            self._host.progress.cap(side.column, side.sign, own.bound, SOURCE)
        return spent + FIRST_ROUND / 10

    @cached_property
    def _solve(self) -> tuple[ModelProgress, Callable[[float], float]]:
        whole, side = self._host.progress, self._sides[0]
        model, columns = whole.model, np.sort(side.block.columns)
        model = on_columns(model.with_only(~_holds(model, ~_mask(model, columns))), columns, 0.0)
        model = replace(model, objective=side.sign * (columns == side.column).astype(float))
        gaps = Tolerance(whole.tolerance.rel_gap, LEAST_LOADING_GAP * side.block.extent)
        progress = ModelProgress(model, gaps, whole.clock)
        progress.count_with(whole)
        return progress, self._solver(new_host(progress, self._host.new_master))


def _beside(
    model: LinearModel, block: BlockColumns, point: Floats, later: tuple[BlockColumns, ...]
) -> tuple[LinearModel, Ints]:
    """Return the model of one block and the host beside a point's other blocks, and its columns.

    The `later` blocks are not chosen yet. Their rows are left out, but for a part of each budget.
    """
    is_free = ~model.is_in_block | _mask(model, block.columns)
    is_later = _mask(model, np.array([j for other in later for j in other.columns], np.int64))
    fixed, columns = np.where(is_free, 0.0, point), np.flatnonzero(is_free)
    lower, upper = model.row_lower - model.rows @ fixed, model.row_upper - model.rows @ fixed
    is_open, largest = _holds(model, is_later), model.rows[:, block.selected].max(axis=1)
    has_rebates = (model.magnitudes - model.rows).sum(axis=1) > 0
    is_budget = ~(_holds(model, ~model.is_selection) | has_rebates)
    part = np.maximum(upper / (1 + len(later)), np.minimum(upper, largest.toarray().ravel()))
    lower[is_open], upper[is_open] = -np.inf, np.where(is_budget, part, np.inf)[is_open]
    rest = replace(model, row_lower=lower, row_upper=upper)
    rest = rest.with_only(_holds(model, is_free) & (np.isfinite(lower) | np.isfinite(upper)))
    for one, other in (ends for pair in model.orthogonal for ends in (pair, pair[::-1])):
        if is_free[one].all() and fixed[other].any():
            row = np.bincount(one, TYPICAL_SIZE * fixed[other], len(fixed))
            rest = rest.with_rows(sp.csr_array(row[None]), np.zeros(1))
            rest.row_lower[-1] = 0
    return _with_fixings(on_columns(rest, columns, model.value(fixed))), columns


def _with_fixings(model: LinearModel) -> LinearModel:
    """Return the model with bounds in place of its rows on a single selection."""
    is_single = (np.diff(model.rows.indptr) == 1) & _holds(model, model.is_selection)
    is_single &= len(model.blocks[0].selected) > 1
    lower, upper = implied_box(model.with_only(is_single), model.lower, model.upper)
    return replace(model.with_only(~is_single), lower=lower, upper=upper)


def _has_loading_rows(model: LinearModel, block: BlockColumns) -> bool:
    """Say whether more than |x| <= z and orthogonality restricts or prices a block's loadings."""
    at = block.loading[model.upper[block.selected] > 0] if len(block.loading) else block.loading
    entries = np.isin(model.rows.indices, at).sum()
    is_bounded = (model.lower[at] > -1) | (model.upper[at] < 1)
    return bool(entries > 2 * len(at) or is_bounded.any() or model.objective[at].any())


def _mask(model: LinearModel, columns: Ints) -> Bools:
    is_among = np.zeros(len(model.lower), bool)
    is_among[columns] = True
    return is_among


def _holds(model: LinearModel, is_among: Bools) -> Bools:
    """Say which rows hold one of some columns."""
    holds: Bools = model.magnitudes @ is_among > 0
    return holds
