"""Solve the plain problem: heuristics first, then the tree, with anytime bounds beside it."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from pyomo_spca.core.anytime import Ladder, bisect_levels, proof_share
from pyomo_spca.core.arrays import Floats, Ints
from pyomo_spca.core.certificate import Clock, OutOfTimeError
from pyomo_spca.core.heuristics import LocalSearch
from pyomo_spca.core.problem import Problem
from pyomo_spca.core.search.forest import Forest, Workers
from pyomo_spca.core.search.rows import cardinality_rows
from pyomo_spca.core.search.tree import WORK_PER_SECOND, Side, Space, Tree
from pyomo_spca.core.support import Component

if TYPE_CHECKING:
    from pyomo_spca.core.relaxation_runner import RelaxationRunner

#: Most proofs take less than this, and pay for nothing else.
_FIRST_ATTEMPT = WORK_PER_SECOND // 100
_SECOND_ATTEMPT = WORK_PER_SECOND // 2
_ROUND = WORK_PER_SECOND


class PlainSearch:
    """A resumable solve of one `Problem`. `value` and `bound` are of sign * variance."""

    def __init__(
        self,
        problem: Problem,
        level_for: Callable[[float], float],
        workers: Workers,
        on_progress: Callable[[PlainSearch], None] = lambda _: None,
    ) -> None:
        """`level_for` gives the bound that would prove a value optimal."""
        self.problem, self._level_for, self._clock = problem, level_for, Clock()
        self._workers, self._on_progress = workers, on_progress
        self._k = problem.support_size
        self._matrices = problem.side_matrices()
        self._local = LocalSearch(self._matrices[0], self._k, problem.forced, problem.allowed)
        self._forests: list[Forest] = []
        self.incumbent: Component | None = None
        self.value = -math.inf
        self.bound = self._k * self._matrices[0].matrix.magnitude
        self.proved_by = "largest entry"
        self.rounds = 0
        #: Nothing is reachable below this, so a search at this level misses no support.
        self._floor = -2.0 * self._k * problem.matrix.magnitude - 1e-300

    @property
    def level(self) -> float:
        """The level whose refutation ends the solve."""
        return self._level_for(self.value) if self.incumbent else self._floor

    @property
    def finished(self) -> bool:
        """Whether the incumbent is proven optimal, or there can be none."""
        return self.bound <= self.level

    @property
    def nodes(self) -> int:
        """The tree nodes visited so far."""
        return sum(forest.nodes for forest in self._forests)

    def solve(self, clock: Clock, starts: Iterable[Ints] = (), rounds: float = math.inf) -> None:
        """Work until finished, out of time or interrupted, or until `self.rounds` is `rounds`.

        `starts` are supports to improve on. The first round takes a moment, and the others
        about a second each.
        """
        with self._timed_by(clock):
            self._begin()
            for start in starts:
                self.offer(self._local.polish(start, clock))
            while self.rounds < rounds and not (self.finished or clock.expired):
                self._run_round()
                self.rounds += 1
                self._on_progress(self)

    def solve_without_branching(self, clock: Clock, relax: bool = False) -> None:
        """Run local search, and bound by the root alone and, if `relax`, by the relaxation."""
        with self._timed_by(clock):
            self._begin()
            self._explore_starts(_SECOND_ATTEMPT / 10)
            tree, node = Tree(self._space), self._space.root(*self._box())

            def refutes(level: float) -> bool:
                node.lower[-1] = level
                return tree.closes_without_branching(node, clock)

            self.tighten(bisect_levels(self.level, self.bound, refutes, clock), "root")
            if relax and not self.finished:
                self._relaxation.run_to_the_end(clock)

    @contextmanager
    def _timed_by(self, clock: Clock) -> Iterator[None]:
        """End quietly on Ctrl-C or a time-out, and with a support to show."""
        self._clock = clock
        try:
            yield
        except KeyboardInterrupt:
            clock.interrupted = True
        except OutOfTimeError:
            pass
        if self.incumbent is None and not self.finished:
            diagonal = np.where(self.problem.allowed, self._matrices[0].diagonal, -np.inf)
            self.offer(self._local.grow(int(diagonal.argmax())))

    def _begin(self) -> None:
        """Find a first incumbent, and Gershgorin's bound."""
        if self.rounds or self.finished:
            return
        allowed = self.problem.allowed
        for side in self._matrices:
            radii = side.matrix.largest_magnitudes(self._k - 1, self._clock).sum(axis=1)
            self.tighten(float((side.diagonal + radii)[allowed].max()), "gershgorin")
        self.offer(self._local.polish(self._local.grow(self._seeds[0]), self._clock))

    def offer(self, support: Ints, level: float = math.inf) -> bool:
        """Make a support the incumbent if it is better, and say whether it was.

        Where loadings take a search of their own, its best is found only if above `level`.
        """
        component = self.problem.evaluate(support, level, self._clock)
        if component is None or self.problem.sign * component.variance <= self.value:
            return False
        self.incumbent, self.value = component, self.problem.sign * component.variance
        self.bound = max(self.bound, self.value)  # It can only have been short by rounding.
        self._on_progress(self)
        return True

    def offer_scores(self, scores: Floats) -> None:
        """Offer the support that local search reaches from the features of highest score."""
        self.offer(self._local.polish(self._local.best_scoring(scores), self._clock, swaps=True))

    def tighten(self, bound: float, source: str) -> None:
        """Record a valid bound."""
        if max(bound, self.value) < self.bound:
            self.bound, self.proved_by = max(bound, self.value), source
            self._on_progress(self)

    def _explore_starts(self, work: float) -> None:
        """Run local search from seeds not yet tried, passing over features already reached."""
        cost = 10 * (50_000 + 10 * self._k * self.problem.matrix.size + self._k**3)
        for _ in range(max(1, int(work / cost))):
            fresh = self._seeds[self._visits[self._seeds] == 0]
            if self._clock.expired or not len(fresh):
                return
            support = self._local.polish(self._local.grow(fresh[0]), self._clock, swaps=True)
            self._visits[support] = self._visits[fresh[0]] = 1
            self.offer(support)

    def _prove(self, work: float) -> None:
        """Continue the search that would prove the incumbent optimal."""
        if not (self.finished or self._clock.expired):
            self.refute(self._proof, -math.inf, work)

    def _new_forest(self) -> Forest:
        """Return a search of this problem with no open node."""
        self._forests.append(Forest(self._space, self._workers))
        return self._forests[-1]

    def restart(self, forest: Forest) -> None:
        """Put the root in a forest."""
        forest.start(*self._box())

    def _box(self) -> tuple[Floats, Floats]:
        """Return the bounds of the selections and, in one more column, of the value."""
        lower = np.zeros(self.problem.matrix.size + 1)
        lower[self.problem.forced] = 1.0
        lower[-1] = self.level
        return lower, np.append(self.problem.allowed, np.inf)

    def refute(self, forest: Forest, level: float, work: float) -> bool:
        """Continue a search for supports above `level`, and say whether it has ended."""
        stop, column = forest.work + work, self.problem.matrix.size
        while True:
            level = max(level, self.level)
            forest.restrict(column, lower=level)
            witness = forest.next_witness(stop - forest.work, self._clock)
            if witness is None:
                break
            support = np.flatnonzero(witness[:column])
            stop -= 100_000 + self._k**3
            if self.offer(support, level):
                self.offer(self._local.polish(support, self._clock, swaps=True))
            forest.dismiss_witness()
        if forest.is_closed:
            self.tighten(level if level > self._floor else -math.inf, "search")
        return forest.is_closed

    def _run_round(self) -> None:
        if self.rounds == 0:
            self._prove(_FIRST_ATTEMPT)
        elif self.rounds == 1:
            if self.problem.sign < 0:
                # The least variance of a singular matrix is often its λmin, with many ties.
                self.tighten(-self.problem.matrix.spectrum_bounds[0], "spectrum")
            work = self._within_limit(_SECOND_ATTEMPT)
            self._explore_starts(work / 10)
            self._prove(work)
        else:
            self._share_a_round()

    def _within_limit(self, work: float) -> float:
        """Shorten a round, so that a short time limit leaves every method a turn."""
        return min(work, max(0.2 * self._clock.time_limit * WORK_PER_SECOND, _FIRST_ATTEMPT))

    def _share_a_round(self) -> None:
        """Alternate the proof with the methods that keep the bound falling meanwhile."""
        work = self._within_limit(_ROUND)
        rest = (1 - proof_share(self._clock)) * work
        relaxation_share = 0.8 if self.proved_by == "semidefinite" else 0.4
        # Branching on the relaxation uses one core, so it gets little while the proof has most.
        spent = self._relaxation.branch(rest * rest / work, self._clock)
        spent = spent or self._relaxation.run(relaxation_share * rest, self._clock)
        self._explore_starts(0.05 * rest)
        self._prove(work - rest + self._ladder.run(max(rest - spent, 0.2 * rest)))

    @cached_property
    def _ladder(self) -> Ladder[Forest]:
        return Ladder(self, self._new_forest())

    @cached_property
    def _relaxation(self) -> RelaxationRunner:
        from pyomo_spca.core.relaxation_runner import RelaxationRunner

        return RelaxationRunner(self, self._matrices[0])

    @cached_property
    def _seeds(self) -> Ints:
        return self._local.seeds()

    @cached_property
    def _visits(self) -> Ints:
        return np.zeros(self.problem.matrix.size, np.int64)

    @cached_property
    def _space(self) -> Space:
        size = self.problem.matrix.size
        sides = [Side(matrix, self._k, np.arange(size), size) for matrix in self._matrices]
        return Space(sides, cardinality_rows(size, self._k))

    @cached_property
    def _proof(self) -> Forest:
        forest = self._new_forest()
        self.restart(forest)
        return forest
