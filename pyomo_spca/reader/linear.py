"""Read a Pyomo model into arrays, and turn a point in those arrays back into its values."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyomo.environ as pyo
from pyomo.contrib.solver.common.util import IncompatibleModelError
from pyomo.core.base.var import VarData
from pyomo.core.expr.visitor import identify_variables, replace_expressions
from pyomo.network import Port

from pyomo_spca.block import SparsePCABlockData, find_blocks, most_of
from pyomo_spca.core.common.arrays import Floats
from pyomo_spca.core.common.tolerances import INPUT_INTEGRALITY, ROW_ROUNDING
from pyomo_spca.core.host.model import BlockColumns, LinearModel
from pyomo_spca.core.host.presolve import implied_box
from pyomo_spca.core.host.scaling import scale_model
from pyomo_spca.core.matrix import DenseMatrix, Matrix
from pyomo_spca.core.plain.problem import Problem
from pyomo_spca.core.support.eigenvalue import Eigenvalue
from pyomo_spca.core.support.nonnegative import Nonnegative
from pyomo_spca.guard import (
    find_guard,
    is_substituted,
    loading_error,
    loading_restriction,
    read_guard,
)
from pyomo_spca.reader.builder import ModelBuilder, fixed_value, standard_form
from pyomo_spca.reader.reading import Reading, nonlinear_error
from pyomo_spca.transformations.base import formulation_type

#: The component types that we read, or that do not restrict a model.
_KNOWN_TYPES = {
    *(pyo.Block, pyo.Constraint, pyo.Objective, pyo.Var, pyo.BooleanVar, pyo.Expression),
    *(pyo.Param, pyo.Set, pyo.RangeSet, pyo.SetOf, pyo.Suffix, pyo.ExternalFunction, Port),
    *(pyo.BuildAction, pyo.BuildCheck),
}
_REMEDIES = {
    "Disjunct": "Apply gdp.bigm or gdp.hull first.",
    "Disjunction": "Apply gdp.bigm or gdp.hull first.",
    "LogicalConstraint": "Apply core.logical_to_linear first.",
    "SOSConstraint": "Write it with binary variables.",
    "Arc": "Apply network.expand_arcs first.",
    **dict.fromkeys(("ContinuousSet", "DerivativeVar", "Integral"), "Discretise it first."),
}

_WIDEST_ROW = 1e15


def read_model(model: Any, variables: Iterable[Any] = ()) -> Reading:
    """Read the active part of `model`, without changing it. What cannot be read is refused.

    Columns go to `selected`, `variance` and `lifted` of every block and to `variables`, fixed
    or not, and to the unfixed variables of the objective and the rows. Elsewhere a fixed
    variable is a constant. Nonlinear rows are left to the caller.
    """
    if not model.parent_component().is_constructed():
        raise IncompatibleModelError("the model is abstract: solve model.create_instance()")
    if not model.active:
        raise IncompatibleModelError(f"{model.name} is deactivated, so there is nothing to solve")
    blocks = find_blocks(model)
    _refuse_unknown_components(model)
    reader = _Reader(blocks)
    reader.columns(variables)
    guards = {id(row): call for row, call in map(find_guard, blocks)}
    for constraint in model.component_data_objects(pyo.Constraint, active=True):
        reader.read_constraint(constraint, guards.get(id(constraint)))
    return reader.finish(_active_objective(model))


def _refuse_unknown_components(model: Any) -> None:
    for ctype in sorted(model.collect_ctypes(active=True) - _KNOWN_TYPES, key=str):
        for component in model.component_data_objects(ctype, active=True):
            if ctype.__name__ == "ContinuousSet" and component.get_discretization_info():
                continue
            raise IncompatibleModelError(
                f"{component.name} is an active {ctype.__name__}, which this solver does not "
                f"support. {_REMEDIES.get(ctype.__name__, 'Transform or deactivate it first.')}"
            )


def _active_objective(model: Any) -> Any:
    objectives = list(model.component_data_objects(pyo.Objective, active=True))
    if len(objectives) > 1:
        names = ", ".join(objective.name for objective in objectives[:3])
        raise IncompatibleModelError(f"more than one objective is active ({names}): keep one")
    return objectives[0] if objectives else None


class _Reader:
    """Collects columns and rows in the user's units."""

    def __init__(self, blocks: list[SparsePCABlockData]) -> None:
        self._builder = ModelBuilder()
        self._blocks = [block for block in blocks if block.formulation is None]
        self._transformed = [block for block in blocks if block.formulation is not None]
        self._nonlinear: list[tuple[Any, Any]] = []
        self._hidden_uses: list[int] = []
        self._matrices: defaultdict[bytes, list[DenseMatrix]] = defaultdict(list)
        self._loadings: list[Sequence[Any]] = []
        #: The least and the greatest natural size of each variance column.
        self._variances: dict[int, tuple[float, float]] = {}
        self._block_columns = [self._read_block(block) for block in self._blocks]
        self._lifted_variances = [self._read_transformed(block) for block in self._transformed]

    def columns(self, variables: Iterable[Any]) -> list[int]:
        return self._builder.columns(variables)

    def read_constraint(self, constraint: Any, guard: Any) -> None:
        """Read a row. In a guard, the function is zero, and a slack may have been added to it."""
        lower, body, upper = constraint.to_bounded_expression(evaluate_bounds=True)
        if guard is not None:
            body = 0 if body is guard else replace_expressions(body, {id(guard): 0})
        terms = standard_form(constraint, body)
        if terms.is_linear():
            self._builder.add_constraint(constraint, lower, body, upper, terms)
        else:
            self._nonlinear.append((constraint, terms))
            variables = identify_variables(body, include_fixed=False)
            self._hidden_uses += self._builder.columns(variables, constraint)

    def finish(self, objective: Any) -> Reading:
        builder = self._builder
        sense = -1 if objective is not None and objective.sense == pyo.minimize else 1
        terms = standard_form(objective, 0.0 if objective is None else objective.expr)
        if not terms.is_linear():
            raise nonlinear_error(objective)
        priced = builder.columns(terms.linear_vars, objective)
        source = builder.model(
            priced, sense * np.array(terms.linear_coefs, float), sense * float(terms.constant)
        )
        source = replace(
            source,
            blocks=tuple(self._block_columns),
            hidden_uses=np.array(self._hidden_uses, np.int64),
        )
        # What a transformation adds, such as `lifted`, is of order 1 whatever the matrix.
        added = {
            id(v) for block in self._transformed for v in block.component_data_objects(pyo.Var)
        }
        unitless = np.array([id(variable) in added for variable in builder.variables], bool)
        unitless[list(self._variances)] = False
        bounded = _with_finite_variances(source, self._lifted_variances)
        scaled, units = scale_model(bounded, self._variances, unitless)
        _refuse_out_of_range(scaled, builder.sources)
        return Reading(
            scaled,
            units,
            sense,
            objective is not None,
            source,
            builder.variables,
            builder.sources,
            self._blocks,
            self._loadings,
            self._transformed,
            self._nonlinear,
            builder.column_by_id,
        )

    def _read_block(self, block: SparsePCABlockData) -> BlockColumns:
        builder, terms = self._builder, read_guard(block)
        self._hide_loadings(block, terms.loading)
        self._loadings.append(terms.loading)
        selected = np.array([self._selection_column(block, term) for term in terms.selected])
        variance, unit = builder.own_column(terms.variance, block)
        k = min(most_of(terms.k, f"{block.name}.k"), len(selected))
        builder.add_row(block, selected.tolist(), [1.0] * len(selected), 1, k)
        if not pyo.is_fixed(terms.k):
            builder.add_row(
                block,
                [*selected, *builder.columns([terms.k])],
                [1.0] * len(selected) + [-1.0],
                -math.inf,
                0,
            )
        function = (Nonnegative if block.nonnegative else Eigenvalue).of(self._shared(block.matrix))
        is_out = np.array([builder.upper[column] < 1 for column in selected.tolist()])
        magnitude = Problem(function, k, excluded=np.flatnonzero(is_out)).scale
        self._variances[variance] = _sizes(block.matrix.diagonal[~is_out] / unit, magnitude / unit)
        return BlockColumns(function, k, selected, variance, unit, magnitude)

    def _shared(self, matrix: Matrix) -> Matrix:
        """Return the first matrix with the same entries, so that blocks share its bounds."""
        if not isinstance(matrix, DenseMatrix) or len(self._blocks) == 1:
            return matrix
        alike = self._matrices[matrix.entries[0].tobytes()]
        alike.append(matrix)
        return next(
            other
            for other in alike
            if other is matrix or np.array_equal(other.entries, matrix.entries)
        )

    def _selection_column(self, block: SparsePCABlockData, term: Any) -> int:
        builder = self._builder
        if isinstance(term, VarData):
            if term.fixed and not _is_binary(fixed_value(term)):
                raise ValueError(f"{term.name} is fixed to {term.value}, which is not 0 or 1")
            if not (term.fixed or term.is_integer()) and term.parent_block() is block:
                raise IncompatibleModelError(
                    f"{term.name} is no longer binary. For a relaxation, restore its domain "
                    "and apply the transformation spca.socp, or use the solver spca.relax_round."
                )
        column, unit = builder.own_column(term, block)
        if unit != 1:
            raise IncompatibleModelError(
                f"core.scale_model has scaled {builder.variables[column].name}, which must stay "
                "binary. Give it no scaling factor."
            )
        builder.make_binary(column)
        return column

    def _read_transformed(self, block: SparsePCABlockData) -> int:
        """Return the column of the variance."""
        formulation, terms = formulation_type(block), read_guard(block)
        assert formulation is not None
        if is_substituted(block):
            raise IncompatibleModelError(
                f"a transformation such as core.scale_model or contrib.aggregate_vars has replaced "
                f"variables of {block.name} since {block.formulation}. Solve the untransformed "
                "block, or use a stock solver."
            )
        if formulation.LIFTS:
            self._hide_loadings(block, terms.loading)
        variance = self.columns([*terms.selected, terms.variance])[-1]
        self._hidden_uses += [
            variance,
            *self.columns(terms.selected),
            *self.columns(formulation.recovered_from(block)),
        ]
        self._variances[variance] = _sizes(block.matrix.diagonal, block.matrix.magnitude)
        return variance

    def _hide_loadings(self, block: SparsePCABlockData, loading: Sequence[Any]) -> None:
        if cause := loading_restriction(block, loading):
            raise loading_error(cause)
        self._builder.refused.update(map(id, loading))


def _sizes(diagonal: Floats, magnitude: float) -> tuple[float, float]:
    """Return the smallest variance of one feature that is more than rounding, and the largest."""
    variances = np.abs(diagonal[np.abs(diagonal) > ROW_ROUNDING * magnitude])
    return float(variances.min(initial=magnitude)) or 1.0, magnitude or 1.0


def _with_finite_variances(model: LinearModel, transformed: list[int]) -> LinearModel:
    """Return the model with each variance bounded by what its block allows at its k."""
    lower, upper = model.lower.copy(), model.upper.copy()
    if transformed:
        # The user may have changed the formulation, so only its rows can be relied on.
        limits = 2 * np.abs(implied_box(model, lower, upper))[:, transformed].max(axis=0)
        lower[transformed] = np.maximum(lower[transformed], -limits)
        upper[transformed] = np.minimum(upper[transformed], limits)
    for block in model.blocks:
        column, (least, most) = block.variance, np.divide(block.matrix.variance_range, block.unit)
        # A bound that no variance can reach pushes neither side.
        lower[column] = (
            -block.extent if lower[column] < least else max(lower[column], -block.extent)
        )
        upper[column] = block.extent if upper[column] > most else min(upper[column], block.extent)
    return replace(model, lower=lower, upper=upper)


def _refuse_out_of_range(model: LinearModel, sources: list[Any]) -> None:
    """Refuse a row in which double precision cannot add the continuous terms to an integer one."""
    weights, is_integer = np.abs(model.rows.data), model.is_integer[model.rows.indices]
    if not len(weights) or weights.max() <= _WIDEST_ROW * weights.min():
        return
    largest = np.zeros((2, len(sources)))
    np.maximum.at(largest, (1 * is_integer, model.row_of_entry), weights)
    for row in np.flatnonzero((largest[0] > 0) & (largest[1] > _WIDEST_ROW * largest[0])):
        raise ValueError(
            f"{sources[row].name} has an integer variable whose coefficient is over "
            f"{_WIDEST_ROW:g} times the size of its continuous terms. Use a smaller M, or bound "
            "those variables."
        )


def _is_binary(value: float) -> bool:
    return min(abs(value), abs(value - 1)) <= INPUT_INTEGRALITY
