"""When a plain solve branches on the semidefinite bound, and how much work that gets."""

from __future__ import annotations

from functools import cached_property

from pyomo_spca.core.bounds.branching import MAX_CANDIDATES, RelaxedTree
from pyomo_spca.core.common.progress import Progress
from pyomo_spca.core.methods.ladder import Ladder
from pyomo_spca.core.methods.scheduler import (
    WORK_PER_SECOND,
    Method,
    bound_share,
    proof_share,
)
from pyomo_spca.core.plain.heuristic import MultiStart
from pyomo_spca.core.plain.problem import Problem
from pyomo_spca.core.plain.semidefinite import SOURCE, Semidefinite
from pyomo_spca.core.plain.tree_search import PlainTree, plain_box
from pyomo_spca.core.support.base import Component
from pyomo_spca.core.tree.tree import Space, Tree

#: The main tree is the faster one where its bound falls short by fewer picks than this.
_SHORTFALL = 2.5
#: It works alone for about as long as a few relaxed nodes take: some work, and some by entry.
_HEAD_START, _HEAD_START_PER_ENTRY = WORK_PER_SECOND // 40, 1000
#: The shares, as multiples of those of the main tree's proof and ladder.
_PROOF_SHARE, _LADDER_SHARE = 8.0, 6.0


class RelaxedProof(Method):
    """Refutes the incumbent's level with a `RelaxedTree`, where the main tree's bound is weak."""

    name = SOURCE

    def __init__(
        self, problem: Problem, progress: Progress[Component], space: Space, heuristic: MultiStart
    ) -> None:
        self._problem, self._progress = problem, progress
        self._space, self._heuristic = space, heuristic
        size = problem.matrix.size - len(problem.excluded)
        self._fits, self._delay = (
            size <= MAX_CANDIDATES,
            _HEAD_START + _HEAD_START_PER_ENTRY * size**2,
        )
        #: Whether this tree suits the problem, as judged at the level `_judged_at`.
        self._suits, self._judged_at = False, float("nan")

    def new_search(self) -> PlainTree:
        """Return a tree of this kind."""
        tree = RelaxedTree(self._space, self._progress.clock, self._progress.nodes)
        search = PlainTree(self._problem, self._progress, tree, self._heuristic)
        search.name = SOURCE
        return search

    def suits(self, elapsed: float) -> bool:
        """Say whether it is likely to beat the main tree."""
        progress = self._progress
        if not self._fits or elapsed < self._delay or progress.point is None:
            return False
        if progress.level != self._judged_at:
            root = self._space.root(*plain_box(self._problem))
            root.lower[-1] = progress.level
            self._suits = Tree(self._space, progress.clock).shortfall(root) >= _SHORTFALL
            self._judged_at = float("nan") if progress.clock.expired else progress.level
        return self._suits

    def share(self, elapsed: float) -> float:
        is_due = self.suits(elapsed) and not self._search.is_closed
        return _PROOF_SHARE * proof_share(self._progress.clock) * is_due

    def run(self, work: float) -> float:
        start = self._search.work
        self._search.refute(self._progress.level, work)
        return self._search.work - start

    @cached_property
    def _search(self) -> PlainTree:
        (search := self.new_search()).restart()
        return search


class RelaxedLadder(Ladder):
    """Refutes ever lower levels with a `RelaxedTree`, once the root's bound has slowed."""

    name = SOURCE
    first_step = 0.04
    takes_last_step = True

    def __init__(
        self, progress: Progress[Component], proof: RelaxedProof, root: Semidefinite
    ) -> None:
        super().__init__(progress, proof.new_search)
        self._proof, self._root = proof, root

    def share(self, elapsed: float) -> float:
        if not (bound_share(self._progress.clock, elapsed) and self._root.can_branch):
            return 0.0
        if self._proof.suits(elapsed):
            return _LADDER_SHARE * super().share(elapsed)
        return super().share(elapsed) * (self._progress.proved_by == SOURCE)
