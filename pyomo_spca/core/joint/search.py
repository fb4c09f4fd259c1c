"""The method for orthogonal blocks: find frames, price the orthogonality, and list what remains."""

from __future__ import annotations

import math

import numpy as np

from pyomo_spca.core.common.options import Settings
from pyomo_spca.core.host.completion import Host
from pyomo_spca.core.joint.blocks import SOURCE, JointBlocks
from pyomo_spca.core.joint.heuristic import FrameSearch
from pyomo_spca.core.joint.levels import descend_levels
from pyomo_spca.core.joint.multipliers import Tuning
from pyomo_spca.core.joint.shared import SharedSearch
from pyomo_spca.core.joint.spectral import bound_by_spectrum
from pyomo_spca.core.joint.tuples import Tuples
from pyomo_spca.core.methods.scheduler import FIRST_ROUND, WORK_PER_SECOND, Method
from pyomo_spca.core.methods.steps import Steps, Stepwise
from pyomo_spca.core.pricing.search import Pricing

#: The part of the work that goes to new frames: at first, and once they have long stopped coming.
_HEURISTIC_PARTS, _FIRST_RESTARTS = (0.35, 0.05), 3
#: The priced problems are solved to this part of the gap that they leave.
_PART_OF_GAP = 0.03
_MAX_TUNINGS, _SHARE = 6, 12.0
#: Up to this many features, an eigendecomposition takes a fraction of a second.
_QUICK_SPECTRUM = 1000


def joint_search(host: Host, settings: Settings) -> tuple[list[Method], bool]:
    """Return the method that suits a model of orthogonal blocks, and whether they are all of it."""
    if not (host.allows_reductions and JointBlocks.applies(host.model)):
        return [], False
    blocks = JointBlocks(host, settings)
    return [(SharedSearch if blocks.is_shared else JointSearch)(blocks)], blocks.is_pure


class JointSearch(Stepwise):
    """Exact for any model that `JointBlocks` applies to, and strong if they are most of it."""

    name = SOURCE

    def __init__(self, blocks: JointBlocks) -> None:
        self._blocks, self._progress = blocks, blocks.host.progress
        self.frames = FrameSearch(blocks)
        super().__init__(self._progress)

    def share(self, elapsed: float) -> float:
        return 0.0 if self.is_spent else _SHARE

    def steps(self) -> Steps[None]:
        frames = self.frames
        # Its first step is one eigendecomposition, and at a large k the frames are slow to come.
        spectral = bound_by_spectrum(self._blocks)
        if self._blocks.matrix.size <= _QUICK_SPECTRUM:
            yield next(spectral, 0.0)
        yield from frames.in_turn(is_fresh=True)
        for _ in range(_FIRST_RESTARTS):
            yield from frames.restart()
        total = on_frames = improved_at = 0.0
        for work in self._prove(spectral):
            yield work
            total += work
            while on_frames < total * _HEURISTIC_PARTS[total > 3 * improved_at + WORK_PER_SECOND]:
                value = frames.value
                for spent in frames.restart():
                    on_frames += spent
                    yield spent
                if frames.value > value + 1e-5 * abs(value):
                    improved_at = total

    def _prove(self, spectral: Steps[None]) -> Steps[None]:
        blocks, progress = self._blocks, self._progress
        if blocks.rest == math.inf or self.frames.value == -math.inf:
            return
        yield from spectral
        tuning = Tuning(blocks, self.frames.loadings)
        for left in range(_MAX_TUNINGS, 0, -1):
            yield from tuning.tune(lambda: progress.level)
            if (bounds := (yield from self._certify(tuning, may_give_up=left > 1))) is not None:
                break
        if bounds is not None and math.isfinite(sum(bounds) + progress.level):
            tuples = Tuples(tuning.best, bounds, self.frames)
            yield from descend_levels(progress, tuples.refute, tuples.bound)

    def _certify(self, tuning: Tuning, may_give_up: bool) -> Steps[list[float] | None]:
        """Bound each orbit's priced value, or return None if the tuning has missed a support."""
        blocks, progress, at = self._blocks, self._progress, tuning.best
        gap = tuning.estimate - progress.level
        gap = gap if math.isfinite(gap) else 0.0
        slack = max(_PART_OF_GAP * gap, -0.9 * gap) / blocks.count
        pricings = []
        for orbit, pool, (problem, costs) in zip(
            blocks.orbits, tuning.pools, at.problems, strict=True
        ):
            pricings.append(Pricing(problem, costs, orbit.box, slack / orbit.weight))
            pricings[-1].progress.count_with(progress)
            pricings[-1].offer(pool, problem.values(pool))
        weights, copies = np.array([(o.weight, len(o.members)) for o in blocks.orbits]).T
        while True:
            work = sum(pricing.run(5 * FIRST_ROUND) for pricing in pricings)
            values, bounds = (
                weights * np.array([(p.progress.value, p.progress.bound) for p in pricings]).T
            )
            progress.prove_of_better(at.constant + copies @ bounds, SOURCE)
            yield work
            for index, pricing in enumerate(pricings):
                while pricing.found:
                    tuning.add(index, pricing.found.pop()[0])
            if may_give_up and at.constant + copies @ values > tuning.estimate + max(
                0.2 * gap, -gap
            ):
                return None
            if not work:
                return list(bounds)
