"""Why a model is infeasible: some of its constraints and bounds, none of which can be spared."""

from __future__ import annotations

import logging
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import pyomo.environ as pyo
from pyomo.contrib.solver.common.util import IncompatibleModelError

from pyomo_spca.core.common.options import Settings, refuse_unknown
from pyomo_spca.reader.restrictions import Restriction, Switchboard

_OPTIONS = ("mip_solver", "solver_options", "threads", "cuts")


@dataclass(frozen=True)
class Conflict:
    """Constraints and bounds that cannot hold together, given the blocks and the integers.

    Attributes
    ----------
    constraints
        The names of constraints, ordered sets, logical constraints and disjunctions.
    bounds
        Bounds and fixings, such as ``"x >= 2"`` or ``"pc.selected[3] == 1"``.
    is_irreducible
        Whether it is proven that the rest can hold without any one of them.
    """

    constraints: list[str]
    bounds: list[str]
    is_irreducible: bool

    def __iter__(self) -> Iterator[str]:
        return iter([*self.constraints, *self.bounds])

    def __len__(self) -> int:
        return len(self.constraints) + len(self.bounds)

    def __str__(self) -> str:
        doubt = "" if self.is_irreducible else " (perhaps not all are needed)"
        return "\n  ".join([f"These cannot hold together{doubt}:", *self])


def explain_infeasibility(
    model: Any, *, time_limit: float | None = None, **options: Any
) -> Conflict:
    """Return an irreducible set of the model's constraints and bounds that is infeasible.

    What the blocks mean, their k and their formulations' rows stay in force, and so do integrality
    and the bounds of binaries. The model is not changed. A feasible one raises ``ValueError``.

    Parameters
    ----------
    time_limit
        Seconds for all the solves. When they run out, or on Ctrl-C, the set is still infeasible,
        but may not be irreducible.
    **options
        ``mip_solver``, ``solver_options``, ``threads`` and ``cuts``, as for ``spca.oa``.
    """
    refuse_unknown(options, (*_OPTIONS, "time_limit"), "explain_infeasibility")
    clock, board = Settings.read(time_limit).clock, Switchboard(model)
    solver, doubts = pyo.SolverFactory("spca.oa", **options), list[str]()

    def status_with(kept: Sequence[Restriction]) -> str:
        board.keep_only(kept)
        seconds = None if math.isinf(clock.remaining) else clock.remaining
        info = solver.solve(board.model, time_limit=seconds, load_solutions=False).extra_info
        if info.status == "interrupted":
            clock.interrupt()
        return str(info.status)

    def is_infeasible(kept: Sequence[Restriction]) -> bool:
        status = "unknown"
        # A product, a cone or a disjunction cannot be read without its variables' bounds.
        with clock.running(), suppress(IncompatibleModelError, ValueError):
            status = status if clock.expired else status_with(kept)
        if status not in ("infeasible", "optimal"):
            doubts.append(status)
        return status == "infeasible"

    with _without_warnings():
        if (status := status_with(board.restrictions)) == "optimal":
            raise ValueError("the model is feasible, so there is nothing to explain")
        if status != "infeasible":
            raise RuntimeError(f"the model is not proven infeasible: its solve ended as {status!r}")
        needed = _needed([], board.restrictions, is_infeasible, True)
        # A doubt about a larger set says nothing against this one, so each member is tried again.
        retried = list(needed) if doubts else []
        doubts.clear()
        for member in retried:
            if is_infeasible(rest := [other for other in needed if other is not member]):
                needed = rest
    return Conflict(
        [member.name for member in needed if not member.is_bound],
        [member.name for member in needed if member.is_bound],
        not doubts,
    )


def _needed(
    kept: list[Restriction],
    others: list[Restriction],
    is_infeasible: Callable[[Sequence[Restriction]], bool],
    has_grown: bool,
) -> list[Restriction]:
    """Return those of `others` that `kept` needs to be infeasible, given that all would do.

    This is Junker's QuickXplain: m of n restrictions take about 2m log(n / m) solves.
    """
    if has_grown and is_infeasible(kept):
        return []
    if len(others) <= 1:
        return others
    first, second = others[: len(others) // 2], others[len(others) // 2 :]
    second = _needed(kept + first, second, is_infeasible, True)
    return _needed(kept + second, first, is_infeasible, bool(second)) + second


@contextmanager
def _without_warnings() -> Iterator[None]:
    """The solves' warnings are about models that the user never wrote."""
    logger = logging.getLogger("pyomo_spca")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        logger.setLevel(level)
