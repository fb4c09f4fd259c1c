"""The method "hull": column generation at the root, then a list of columns or a tree."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from pyomo_spca.core.hull.branching import Change, HullTree, Node
from pyomo_spca.core.hull.generation import SOURCE, Box, Relaxed
from pyomo_spca.core.hull.rows import ACCURACY, SLACK, HullRows, is_fractional
from pyomo_spca.core.hull.whole_columns import list_supports, solve_whole
from pyomo_spca.core.methods.scheduler import WORK_PER_SECOND
from pyomo_spca.core.methods.steps import Steps, Stepwise, timed

#: Where the gap stays open anyway, the root is solved to this part of it.
_PART_OF_OPEN_GAP = 0.05
_LISTING_WORK = 2 * WORK_PER_SECOND
_FIRST_ITERATIONS, _ROOT_ITERATIONS, _DIVE_ITERATIONS, _ROOT_ATTEMPTS = 60, 300, 8, 12
_HEURISTIC_SECONDS, _LIST_SECONDS = 0.5, 10.0


class Hull(Stepwise):
    """Bounds all blocks together by pricing their links, and finds points among the columns."""

    name = SOURCE

    def __init__(self, hull: HullRows, weight: Callable[[float, bool], float]) -> None:
        """`weight` gives its share, from the solve's work so far and whether it is ahead."""
        self._hull, self._progress, self._weight = hull, hull.host.progress, weight
        #: The bound that the root promises.
        self._estimate = math.inf
        super().__init__(self._progress)

    def share(self, elapsed: float) -> float:
        progress = self._progress
        is_ahead = (
            progress.proved_by == SOURCE or self._estimate < (progress.bound + progress.value) / 2
        )
        return 0.0 if self.is_spent else self._weight(elapsed, is_ahead)

    def steps(self) -> Steps[None]:
        hull, progress, tree = self._hull, self._progress, HullTree(self._hull)
        if hull.host.is_heavy:
            yield from hull.first_rows()
        else:
            yield from self._solve_root(tree)
        yield from tree.search(Node(-progress.bound, progress.bound, (), hull.start))

    def _solve_root(self, tree: HullTree) -> Steps[None]:
        hull, progress, generation = self._hull, self._progress, self._hull.generation
        relaxed = yield from generation.converge(
            hull.box(), hull.start, 10 * hull.allowance(), iterations=_FIRST_ITERATIONS
        )
        self._estimate = relaxed.estimate
        yield from self._dive(tree, relaxed)
        for _ in range(_ROOT_ATTEMPTS):
            accuracy = ACCURACY * self._accuracy(relaxed)
            relaxed = yield from generation.converge(
                hull.box(), relaxed.multipliers, accuracy, iterations=_ROOT_ITERATIONS
            )
            hull.start, value = relaxed.multipliers, progress.value
            yield from self._dive(tree, relaxed)
            if self._suits_whole_columns:
                yield from timed(
                    partial(
                        solve_whole,
                        generation,
                        hull.box(),
                        generation.master.origins,
                        _HEURISTIC_SECONDS,
                    )
                )
            if progress.value > value and ACCURACY * self._accuracy(relaxed) < accuracy / 2:
                continue
            slack, box = SLACK * self._accuracy(relaxed), hull.box()
            if progress.level > relaxed.estimate > -math.inf:
                slack = 0.9 * (progress.level - relaxed.estimate)
            give_up = relaxed.estimate + slack if math.isfinite(relaxed.estimate) else -1e300
            bound, values = yield from hull.certify(
                box, hull.start, slack, math.inf, give_up, is_root=True
            )
            if bound <= give_up + slack:
                yield from self._solve_on_list(box, bound, values)
                return

    def _accuracy(self, relaxed: Relaxed) -> float:
        estimate = float(relaxed.estimate)
        gap = min(estimate - self._progress.value, 0.1 * abs(estimate))
        return max(self._hull.allowance(), _PART_OF_OPEN_GAP * gap if math.isfinite(gap) else 0.0)

    def _dive(self, tree: HullTree, relaxed: Relaxed) -> Steps[None]:
        """Fix what is nearest to whole, the host's integers first, until all is."""
        hull, generation, changes = self._hull, self._hull.generation, list[Change]()
        while (mixture := relaxed.mixture) is not None and mixture.value > self._progress.level:
            hull.round(relaxed)
            is_apart = is_fractional(mixture.point) & hull.host.model.is_integer
            if not is_apart.any():
                return
            if (is_open := is_apart & hull.host.is_other_integer).any():
                column = int(np.argmax(np.where(is_open, mixture.point % 1, -1)))
                changes.append((column, math.ceil(mixture.point[column]), math.inf))
            else:
                heaviest = generation.master.heaviest(mixture)
                is_mixed = [is_apart[block.columns.selected].any() for block in generation.blocks]
                index = int(np.argmax(mixture.weights[heaviest] * is_mixed))
                selected = generation.blocks[index].columns.selected.tolist()
                support = set(generation.master.support(heaviest[index]).tolist())
                changes += [
                    (column, i in support, i in support) for i, column in enumerate(selected)
                ]
            box = tree.box(changes)
            if (box[0] > box[1]).any():
                return
            relaxed = yield from generation.converge(
                box, relaxed.multipliers, hull.allowance(), iterations=_DIVE_ITERATIONS
            )

    @property
    def _suits_whole_columns(self) -> bool:
        blocks = self._hull.generation.blocks
        return (
            len(blocks) > 1
            and all(len(block.pools) == 1 for block in blocks)
            and not self._progress.finished
        )

    def _solve_on_list(self, box: Box, bound: float, values: list[float]) -> Steps[None]:
        progress, generation = self._progress, self._hull.generation
        if not self._suits_whole_columns or progress.point is None:
            return
        level, prices = progress.level, generation.prices(box, self._hull.start)[1]
        floors = [
            value - (bound - level) / price.weight
            for value, price in zip(values, prices, strict=True)
        ]
        origins = yield from list_supports(generation, box, prices, floors, _LISTING_WORK)
        if origins is not None:
            bound = yield from timed(partial(solve_whole, generation, box, origins, _LIST_SECONDS))
            progress.prove_of_better(max(level, bound), SOURCE)
