"""The option lazy_constraints: rows that a function of the user's supplies for each candidate."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import pyomo.environ as pyo
from pyomo.common.collections import ComponentMap
from pyomo.contrib.solver.common.util import IncompatibleModelError
from pyomo.core.base.constraint import ConstraintData
from pyomo.core.expr.relational_expr import RelationalExpression
from pyomo.core.expr.visitor import identify_variables

from pyomo_spca.block import SparsePCABlockData
from pyomo_spca.core.common.arrays import Floats
from pyomo_spca.core.host.feasibility import broken_rows
from pyomo_spca.reader.builder import ModelBuilder, standard_form
from pyomo_spca.reader.logic import PrivateCopy
from pyomo_spca.solvers.recovery import user_values
from pyomo_spca.solvers.session import Session

OPTION = "lazy_constraints"


def host_variables(model: Any) -> list[Any]:
    """Return the variables that a candidate must give values, although no row may hold them yet."""
    return [
        variable
        for variable in model.component_data_objects(pyo.Var, active=True)
        if not variable.fixed
        and (variable.is_continuous() or variable.is_integer())
        and not _is_a_blocks_own(variable)
    ]


def _is_a_blocks_own(variable: Any) -> bool:
    owner, name = variable.parent_block(), variable.parent_component().local_name
    if isinstance(owner, SparsePCABlockData):
        return name in ("selected", "loading", "variance", "guard_argument")
    return isinstance(owner.parent_block(), SparsePCABlockData) and hasattr(owner, "record")


class LazyRows:
    """A `Refiner`. The rows stay in the reader's builder, and never enter the user's model."""

    def __init__(
        self, function: Callable[[Any], Any], model: Any, copy: PrivateCopy, builder: ModelBuilder
    ) -> None:
        self._function, self._model, self._copy, self._builder = function, model, copy, builder
        #: For each row, how many the builder had before it.
        self._places: dict[Hashable, int] = {}

    def examine(self, session: Session, point: Floats) -> Floats | None:
        """Return the point unless it breaks one of the rows that the function returns."""
        reading, is_broken = session.reading, False
        values = user_values(reading, point)[0]
        for row in self._ask(self._copy.for_user(values)):
            lower, body, upper = row.to_bounded_expression(evaluate_bounds=True)
            terms = standard_form(row, body := self._copy.expression(body))
            if not terms.is_linear():
                raise IncompatibleModelError(f"{OPTION} returned {row.expr}, which is not linear")
            weights = frozenset(zip(map(id, terms.linear_vars), terms.linear_coefs, strict=True))
            if (key := (lower, weights, terms.constant, upper)) not in self._places:
                self._places[key] = len(self._builder.sources)
                self._builder.add_constraint(row, lower, body, upper, terms)
                session.progress.cuts["lazy"] += 1
            # A row that the round has is met as nearly as the solver can, whatever the user finds.
            if self._places[key] >= len(reading.source.row_lower):
                is_broken = is_broken or _breaks(values, row, (lower, body, upper), terms)
        return None if is_broken else point

    def widen(self) -> bool:
        """A ray is no candidate to show."""
        return False

    def _ask(self, values: ComponentMap) -> list[Any]:
        model, count = self._model, _row_count(self._model)
        with _loaded(values):
            rows = list(_constraints(self._function(model)))
        if not rows and _row_count(model) > count:
            raise ValueError(f"{OPTION} must return its constraints, not add them to the model")
        for row in rows:
            for variable in identify_variables(row.expr, include_fixed=False):
                if variable.model() is not model.model():
                    raise ValueError(
                        f"{OPTION} returned a constraint on {variable.name} of another model. "
                        "Use the variables of the model that the function is given."
                    )
        return rows


def _row_count(model: Any) -> int:
    return sum(map(len, model.component_objects(pyo.Constraint, active=True)))


@contextmanager
def _loaded(values: ComponentMap) -> Iterator[None]:
    """Put a candidate into the variables for the duration."""
    before = [(v, v.value, v.stale) for v in values if not v.fixed]
    try:
        for variable, _, _ in before:
            variable.set_value(values[variable], skip_validation=True)
        yield
    finally:
        for variable, value, is_stale in before:
            variable.set_value(value, skip_validation=True)
            variable.stale = is_stale


def _constraints(returned: Any) -> Iterator[Any]:
    """Yield each constraint in what the function returned, in any form that a rule may have."""
    is_range = isinstance(returned, tuple) and any(map(_is_operand, returned))
    if returned is None or returned is pyo.Constraint.Skip or returned is pyo.Constraint.Feasible:
        return
    if isinstance(returned, ConstraintData):
        yield returned
    elif isinstance(returned, pyo.Constraint):
        yield from returned.values()
    elif is_range or isinstance(returned, RelationalExpression):
        (row := pyo.Constraint(expr=returned, name=OPTION)).construct()
        yield row
    elif isinstance(returned, Iterable) and not isinstance(returned, str | dict):
        for item in returned:
            yield from _constraints(item)
    else:
        hint = " Write them on the variables, not on their values." * isinstance(
            returned, bool | np.bool_
        )
        raise TypeError(f"{OPTION} must return constraints or None, not {returned!r}.{hint}")


def _is_operand(item: Any) -> bool:
    return bool(getattr(item, "is_numeric_type", bool)())


def _breaks(values: ComponentMap, row: Any, ends: tuple[Any, Any, Any], terms: Any) -> bool:
    """Judge a row as the model's own are judged. A variable without a value breaks it."""
    alone = ModelBuilder()
    alone.add_constraint(row, *ends, terms)
    point = np.array([values.get(variable) for variable in alone.variables], float)
    return bool(len(broken_rows(alone.model([], np.empty(0), 0.0), point)))
