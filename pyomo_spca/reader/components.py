"""Which models and components can be read."""

from __future__ import annotations

from typing import Any

import pyomo.environ as pyo
from pyomo.contrib.solver.common.util import IncompatibleModelError
from pyomo.network import Port

#: The component types that we read, or that do not restrict a model.
_KNOWN_TYPES = {
    *(pyo.Block, pyo.Constraint, pyo.Objective, pyo.Var, pyo.BooleanVar, pyo.Expression),
    *(pyo.Param, pyo.Set, pyo.RangeSet, pyo.SetOf, pyo.Suffix, pyo.ExternalFunction, Port),
    *(pyo.BuildAction, pyo.BuildCheck, pyo.SOSConstraint),
}
_REMEDIES = {
    "Disjunct": "Apply gdp.bigm or gdp.hull first.",
    "Disjunction": "Apply gdp.bigm or gdp.hull first.",
    "LogicalConstraint": "Apply core.logical_to_linear first.",
    "Arc": "Apply network.expand_arcs first.",
    **dict.fromkeys(("ContinuousSet", "DerivativeVar", "Integral"), "Discretise it first."),
}


def refuse_unsolvable(model: Any) -> None:
    """Refuse a model that is abstract or deactivated."""
    if not model.parent_component().is_constructed():
        raise IncompatibleModelError("the model is abstract: solve model.create_instance()")
    if not model.active:
        raise IncompatibleModelError(f"{model.name} is deactivated, so there is nothing to solve")


def refuse_unknown_components(model: Any) -> None:
    """Refuse an active component that we cannot read."""
    for ctype in sorted(model.collect_ctypes(active=True) - _KNOWN_TYPES, key=str):
        for component in model.component_data_objects(ctype, active=True):
            if ctype.__name__ == "ContinuousSet" and component.get_discretization_info():
                continue
            raise IncompatibleModelError(
                f"{component.name} is an active {ctype.__name__}, which this solver does not "
                f"support. {_REMEDIES.get(ctype.__name__, 'Transform or deactivate it first.')}"
            )


def active_objective(model: Any) -> Any:
    """Return the one active objective, or None."""
    objectives = list(model.component_data_objects(pyo.Objective, active=True))
    if len(objectives) > 1:
        names = ", ".join(objective.name for objective in objectives[:3])
        raise IncompatibleModelError(f"more than one objective is active ({names}): keep one")
    return objectives[0] if objectives else None
