"""Choose the relaxation that the options of spca.relax_round ask for, and how to solve it."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from pyomo_spca.core.heuristics import first_component
from pyomo_spca.core.host import Host
from pyomo_spca.core.progress import Progress
from pyomo_spca.core.relaxation.cones import ConeBound
from pyomo_spca.solvers.masters import Master
from pyomo_spca.solvers.masters.relaxation import RelaxationSolver
from pyomo_spca.solvers.rounding import round_selections

SOURCE = "cones"
#: Clarabel takes a few seconds for this many entries of Σ, and minutes for six times as many.
_SMALL = 110**2


class Relaxation:
    """Adds a relaxation's bound, and the points rounded from it, to a solve's progress."""

    def __init__(
        self,
        progress: Progress,
        host: Host,
        config: Any,
        solver: RelaxationSolver | None,
        new_master: Callable[[], Master],
    ) -> None:
        self._progress, self._host, self._solver = progress, host, solver
        self._round = partial(round_selections, progress, host, new_master=new_master)
        self._clarabel_options = config.solver_options.value() if solver is None else {}
        asked = config.strength, config.relaxation_solver, config.eigenvector_cuts
        self._is_chosen = any(option is not None for option in asked)
        self._is_solver_chosen = config.relaxation_solver is not None
        self._strength = config.strength or ("standard" if self._is_chosen else "strong")
        self._cuts = config.eigenvector_cuts or 0
        self._is_small = sum(block.matrix.size**2 for block in progress.model.blocks) <= _SMALL
        # Without host rows, the semidefinite bound implies the cones.
        self._has_cones = self._is_chosen or (self._is_small and not host.is_plain)
        parts = [] if self._is_chosen else ["root bound", "semidefinite bound"]
        parts += [f"{self._strength} cone relaxation"] if self._has_cones else []
        parts += [f"{self._cuts} eigenvector cuts"] if self._cuts else []
        self.name = ", ".join(parts)
        #: The objective at the cone relaxation's point. The relaxation's optimum is near it.
        self.value: float | None = None

    def run(self) -> None:
        """Bound and round."""
        progress, host = self._progress, self._host
        if not self._is_chosen and any(reach.sides for reach in host.reaches):
            # Imported here, so that importing the package does not load numba.
            from pyomo_spca.core.embedded.schedule import Schedule

            Schedule(progress, host, 1).run_without_branching()
        if progress.finished:
            return
        if self._is_chosen and self._suits_arrays():
            if not self._solve_on_arrays() and self._is_small:
                self._solve_lifted()
        elif self._has_cones:
            self._solve_lifted()
        elif not host.is_plain:
            linear = host.relax(progress.lower, progress.upper)
            progress.prove(linear.value + progress.tolerance.abs_gap / 2, "linear relaxation")
            if linear.x is not None:
                self._round(linear.x if progress.point is None else progress.point)

    def _suits_arrays(self) -> bool:
        if not self._host.is_plain or self._is_solver_chosen or self._cuts:
            return False
        (reach,) = self._host.reaches
        is_free = (self._progress.lower < self._progress.upper).all()
        # At the strong strength, the first-order method is slow to reach Clarabel's accuracy.
        strengths = ("standard",) if self._is_small else ("standard", "strong")
        is_ordinary = is_free and reach.sides == (1,) and not reach.block.nonnegative
        return bool(is_ordinary) and self._strength in strengths

    def _solve_on_arrays(self) -> bool:
        """Say whether that settled the relaxation, or the solve."""
        progress = self._progress
        (block,) = progress.model.blocks
        start = first_component(block.matrix, block.k, progress.clock)
        cones = ConeBound(block.matrix, block.k, start, self._strength == "strong")
        while not (cones.converged or progress.clock.expired):
            cones.step()
            progress.tighten(block.variance, -math.inf, cones.bound / block.unit, SOURCE)
        point = np.zeros(len(progress.lower))
        point[block.selected] = cones.selection
        if cones.iterations:
            point[block.variance] = cones.relaxed_value / block.unit
            self.value = progress.objective(point)
        self._round(point)
        return cones.is_narrow or progress.finished

    def _solve_lifted(self) -> None:
        from pyomo_spca.solvers.lifted_problem import LiftedProblem

        progress, clock = self._progress, self._progress.clock
        problem = LiftedProblem(progress.model, self._strength)
        for done in range(self._cuts + 1):
            if done:
                added = 0 if progress.finished else problem.add_eigenvector_cuts()
                if not added:
                    return
                progress.cuts["eigenvector"] += added
            bound, point = problem.bound(self._clarabel_options, clock)
            progress.prove(bound, SOURCE)
            if point is not None and self._solver is not None and not clock.expired:
                found = problem.point_from(self._solver, clock)
                if found is None and not clock.expired:
                    raise RuntimeError(f"{self._solver.name} found no point of the relaxation")
                point = point if found is None else found
            if point is None:
                return
            self.value = progress.objective(point)
            self._round(point)
