"""Choose the relaxation that the options of spca.relax_round ask for, and how to solve it."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np
from pyomo.contrib.solver.common.util import IncompatibleModelError

from pyomo_spca.core.bounds.socp import ConeBound
from pyomo_spca.core.common.options import Settings
from pyomo_spca.core.engine import find_any_point, solve_without_branching
from pyomo_spca.core.host.completion import Host
from pyomo_spca.core.host.highs import own_thread_pool
from pyomo_spca.core.outer.rounding import round_selections
from pyomo_spca.core.support.local_search import first_component
from pyomo_spca.reader.linear import Reader
from pyomo_spca.reader.logic import PrivateCopy
from pyomo_spca.solvers.backends.choice import master_factory
from pyomo_spca.solvers.backends.continuous import RelaxationSolver, choose_relaxation_solver
from pyomo_spca.solvers.base import Outcome
from pyomo_spca.solvers.lifted_copy import LiftedCopy
from pyomo_spca.solvers.session import Session

SOURCE = "cones"
#: Clarabel takes a few seconds for this many entries of Σ, and minutes for six times as many.
_SMALL = 110**2


@own_thread_pool()
def relax_and_round(model: Any, config: Any, settings: Settings) -> Outcome:
    """Bound a model and find a point of it, without changing it."""
    new_master = master_factory(config.mip_solver, {}, config.threads, settings.clock)
    solver = choose_relaxation_solver(
        config.relaxation_solver, config.solver_options.value(), settings.clock
    )
    copy = PrivateCopy(model)
    reader = Reader(copy.model, linearises=True)
    reading = reader.reading()
    for block in reading.transformed:
        raise IncompatibleModelError(
            f"{block.name} is transformed, and spca.relax_round makes its own relaxation. "
            "Undo the transformation, or solve the model with spca.conic or spca.oa."
        )
    for term in reader.epigraphs:
        raise IncompatibleModelError(
            f"{term.source.name} has a convex term: use the solver spca.oa"
        )
    session = Session(reading, settings, new_master)
    session.bound_by_linear_relaxation()
    progress, host = session.progress, session.host
    relaxation = Relaxation(host, settings, config, solver)
    with session.running(f"spca.relax_round: {relaxation.name}"):
        if not progress.is_settled:
            relaxation.run()
        if progress.point is None and not progress.finished:
            # Rounding cannot see what a support does to the variance, so it may miss a target.
            find_any_point(host, settings)
    outcome = session.outcome()
    outcome.values = outcome.values and copy.for_user(outcome.values)
    outcome.info["relaxation"] = relaxation.name
    if relaxation.value is not None and reading.has_objective:
        outcome.info["relaxed_objective"] = reading.user_objective(relaxation.value)
    return outcome


class Relaxation:
    """Adds a relaxation's bound, and the points rounded from it, to a solve's progress."""

    def __init__(
        self,
        host: Host,
        settings: Settings,
        config: Any,
        solver: RelaxationSolver | None,
    ) -> None:
        self._progress = progress = host.progress
        self._host, self._settings, self._solver = host, settings, solver
        self._round = partial(round_selections, host)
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
        if not self._is_chosen:
            solve_without_branching(host, self._settings)
        if progress.finished:
            return
        if self._is_chosen and self._suits_arrays():
            if not self._solve_on_arrays() and self._is_small:
                self._solve_lifted()
        elif self._has_cones:
            self._solve_lifted()
        elif not host.is_plain:
            linear = host.relax(progress.lower, progress.upper)
            progress.prove_of_better(
                linear.bound + progress.tolerance.abs_gap / 2, "linear relaxation"
            )
            if linear.point is not None:
                self._round(linear.point if progress.point is None else progress.point)

    def _suits_arrays(self) -> bool:
        if not self._host.is_plain or self._is_solver_chosen or self._cuts:
            return False
        (side,) = self._host.sides
        is_free = (self._progress.lower < self._progress.upper).all()
        # At the strong strength, the first-order method is slow to reach Clarabel's accuracy.
        strengths = ("standard",) if self._is_small else ("standard", "strong")
        is_ordinary = is_free and side.sign > 0 and side.function.is_eigenvalue
        return bool(is_ordinary) and self._strength in strengths

    def _solve_on_arrays(self) -> bool:
        """Say whether that settled the relaxation, or the solve."""
        progress = self._progress
        (block,) = progress.model.blocks
        start = first_component(block.matrix, block.k, progress.clock)
        cones = ConeBound(block.matrix, block.k, start, self._strength == "strong")
        while not (cones.converged or progress.clock.expired):
            cones.step()
            progress.cap(block.variance, 1, cones.bound / block.unit, SOURCE)
        point = np.zeros(len(progress.lower))
        point[block.selected] = cones.selection
        if cones.iterations:
            point[block.variance] = cones.relaxed_value / block.unit
            self.value = progress.model.value(point)
        self._round(point)
        return cones.is_narrow or progress.finished

    def _solve_lifted(self) -> None:
        progress, clock = self._progress, self._progress.clock
        problem = LiftedCopy(progress.model, self._strength)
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
            self.value = progress.model.value(point)
            self._round(point)
