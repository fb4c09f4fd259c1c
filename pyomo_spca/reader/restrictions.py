"""A copy of a model in which each of the user's constraints and bounds can be switched off."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import pyomo.environ as pyo
from pyomo.gdp import Disjunct, Disjunction

from pyomo_spca.block import find_blocks, variance_bounds
from pyomo_spca.guard import find_guard
from pyomo_spca.reader.components import refuse_unsolvable
from pyomo_spca.transformations.base import formulation_of, is_written
from pyomo_spca.transformations.lifting import entry_bounds

_ROWS = (pyo.Constraint, pyo.SOSConstraint, pyo.LogicalConstraint)
_Bounds = tuple[float | None, float | None]


class Restriction(NamedTuple):
    """One constraint, bound or fixing."""

    name: str
    is_bound: bool
    #: Puts it in force, or lifts it.
    switch: Callable[[bool], None]


class Switchboard:
    """Its `model` has no objective."""

    def __init__(self, model: Any) -> None:
        refuse_unsolvable(model)
        whole, memo = model.model(), dict[Any, Any]()
        copy = whole.clone(memo)
        self.model = copy if model is whole else memo[id(model)]
        for objective in copy.component_data_objects(pyo.Objective):
            objective.deactivate()
        blocks = find_blocks(self.model)
        own = {key: ends for block in blocks for key, ends in _own_bounds(block)}
        variables = copy.component_data_objects(pyo.Var, descend_into=(pyo.Block, Disjunct))
        # The search keeps the earlier ones where it has the choice.
        self.restrictions = [
            *(r for v in variables for r in _bounds(v, own.get(id(v), (None, None)))),
            *_rows(self.model, {id(find_guard(block)[0]) for block in blocks}),
        ]

    def keep_only(self, kept: Sequence[Restriction]) -> None:
        """Put some restrictions in force, and lift the others."""
        wanted = set(map(id, kept))
        for restriction in self.restrictions:
            restriction.switch(id(restriction) in wanted)


def _rows(model: Any, guards: set[int]) -> Iterator[Restriction]:
    for row in model.component_data_objects(_ROWS, active=True):
        if id(row) not in guards and not is_written(row.parent_component()):
            yield Restriction(row.name, False, partial(_activate, [row]))
    for disjunction in model.component_data_objects(Disjunction, active=True):
        # Other rows may use its indicators, so only the rows in its disjuncts are lifted.
        inside = {"active": True, "descend_into": (pyo.Block, Disjunct)}
        active = (disjunct for disjunct in disjunction.disjuncts if disjunct.active)
        rows = [row for d in active for row in d.component_data_objects(_ROWS, **inside)]
        yield Restriction(disjunction.name, False, partial(_activate, rows))


def _activate(rows: Sequence[Any], is_on: bool) -> None:
    for row in rows:
        (row.activate if is_on else row.deactivate)()


def _bounds(variable: Any, own: _Bounds) -> Iterator[Restriction]:
    """Yield what restricts a variable beyond its `own` bounds, which it is left with."""
    if variable.fixed and variable.value is None:
        return
    if variable.fixed:
        name = f"{variable.name} == {variable.value}"
        yield Restriction(name, True, partial(_fix, variable, variable.value))
    bounds = variable.bounds
    if variable.is_binary():
        own = 0, 1
    elif variable.is_continuous() or variable.is_integer():
        # A domain such as NonNegativeReals is a bound like any other.
        variable.domain = pyo.Integers if variable.is_integer() else pyo.Reals
        variable.bounds = bounds
    sides = zip(bounds, own, (1, -1), (variable.setlb, variable.setub), strict=True)
    for end, usual, sign, put in sides:
        if end is not None and variable.fixed and sign * end > sign * variable.value:
            put(usual)  # A solve ignores it, so lifting the fixing must not bring it in.
        elif end is not None and (usual is None or sign * end > sign * usual):
            name = f"{variable.name} {'>=' if sign > 0 else '<='} {end}"
            yield Restriction(name, True, partial(_bound, put, end, usual))


def _fix(variable: Any, value: Any, is_on: bool) -> None:
    variable.set_value(value, skip_validation=True)
    variable.fixed = is_on


def _bound(put: Callable[[Any], None], end: float, usual: float | None, is_on: bool) -> None:
    put(end if is_on else usual)


def _own_bounds(block: Any) -> Iterator[tuple[int, _Bounds]]:
    """Yield the bounds that are part of what a block means, by the variable's id."""
    if block.component("variance") is None:
        return  # core.scale_model has renamed them, and rescaled their bounds.
    yield id(block.variance), variance_bounds(block.matrix)
    yield from ((id(x), (0 if block.nonnegative else -1, 1)) for x in block.loading.values())
    yield from ((id(z), (0, 1)) for z in block.selected.values())
    if not pyo.is_fixed(block.k):
        yield id(block.k), (None, block.k.ub)
    if block.formulation is None:
        return
    rows = formulation_of(block)
    yield from ((id(v), v.bounds) for v in rows.component_data_objects(pyo.Var))
    if hasattr(rows, "lifted"):
        diagonal = {id(x) for x in list(rows.lifted.values())[:: block.matrix.size + 1]}
        yield from ((id(x), entry_bounds(block, id(x) in diagonal)) for x in rows.entry.values())
