"""Disjunctions and logical constraints, as rows of a private copy of the model."""

from __future__ import annotations

from typing import Any

import pyomo.environ as pyo
from pyomo.common.collections import ComponentMap
from pyomo.contrib.solver.common.util import IncompatibleModelError
from pyomo.core.expr.visitor import replace_expressions
from pyomo.gdp import Disjunct, Disjunction, GDP_Error

from pyomo_spca.block import find_blocks
from pyomo_spca.reader.components import refuse_unsolvable


class PrivateCopy:
    """A model with its disjunctions and logical constraints as rows: a copy, if it has any."""

    def __init__(self, model: Any) -> None:
        self.model, self._twins, self._booleans = model, dict[int, Any](), list[tuple[Any, Any]]()
        self._originals: dict[int, Any] = {}
        refuse_unsolvable(model)
        if not model.collect_ctypes(active=True) & {Disjunct, Disjunction, pyo.LogicalConstraint}:
            return
        find_blocks(model)  # Refuses one inside a disjunct.
        whole, memo = model.model(), dict[Any, Any]()
        copy = whole.clone(memo)
        self.model = copy if model is whole else memo[id(model)]
        everywhere = {"descend_into": (pyo.Block, Disjunct)}
        for variable in whole.component_data_objects(pyo.Var, **everywhere):
            self._twins[id(variable)] = memo[id(variable)]
            self._originals[id(memo[id(variable)])] = variable
        booleans = whole.component_data_objects(pyo.BooleanVar, **everywhere)
        self._booleans = [(boolean, memo[id(boolean)]) for boolean in booleans]
        try:
            pyo.TransformationFactory("gdp.bigm").apply_to(
                copy, targets=[self.model], assume_fixed_vars_permanent=True
            )
        except GDP_Error as error:
            raise IncompatibleModelError(
                f"the disjunctions cannot be written as rows: {error}"
            ) from error

    def expression(self, expression: Any) -> Any:
        """Return an expression in the user's variables as one in the copy's."""
        return replace_expressions(expression, self._twins) if self._twins else expression

    def for_user(self, values: ComponentMap) -> ComponentMap:
        """Return values of the copy's variables as values of the user's."""
        if not self._twins:
            return values
        found = ComponentMap(
            (self._originals[id(v)], x) for v, x in values.items() if id(v) in self._originals
        )
        for boolean, twin in self._booleans:
            if (binary := twin.get_associated_binary()) is not None and binary in values:
                found[boolean] = values[binary] > 0.5
        return found


def is_in_disjunct(row: Any) -> bool:
    """Say whether gdp.bigm has written a row, which then holds only if its disjunct is chosen."""
    return "_pyomo_gdp_bigm_reformulation" in row.name
