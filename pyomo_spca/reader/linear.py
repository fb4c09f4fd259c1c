"""Read a Pyomo model into arrays, and turn a point in those arrays back into its values."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pyomo.environ as pyo
from pyomo.contrib.solver.common.util import IncompatibleModelError
from pyomo.core.base.var import VarData
from pyomo.core.expr.visitor import identify_variables, replace_expressions

from pyomo_spca.block import SparsePCABlockData, find_blocks, most_of
from pyomo_spca.core.common.arrays import Floats, Ints
from pyomo_spca.core.common.tolerances import EIGENVALUE_ERROR, INPUT_INTEGRALITY, ROW_ROUNDING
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
from pyomo_spca.reader.affine import CONSTANT, Affine, BoundedBuilder, columns_of
from pyomo_spca.reader.builder import ModelBuilder, fixed_value, standard_form
from pyomo_spca.reader.components import (
    active_objective,
    refuse_unknown_components,
    refuse_unsolvable,
)
from pyomo_spca.reader.epigraph import Epigraph
from pyomo_spca.reader.lifted import lifted_columns, uses_lifted
from pyomo_spca.reader.loadings import loading_columns, read_orthogonality
from pyomo_spca.reader.nonlinear import Lineariser
from pyomo_spca.reader.ordered_sets import read_ordered_set
from pyomo_spca.reader.reading import Reading
from pyomo_spca.transformations.base import (
    formulation_of,
    formulation_type,
    is_cone_of_formulation,
    is_written,
)

_WIDEST_ROW = 1e15


def read_model(model: Any, variables: Iterable[Any] = ()) -> Reading:
    """Read a model whose nonlinear rows are left to the caller."""
    return Reader(model, variables).reading()


class Reader:
    """Reads the active part of a model, without changing it. What cannot be read is refused.

    Columns go to `selected`, `variance` and `lifted` of every block and to `variables`, fixed or
    not, and to the unfixed variables of the objective and the rows. Elsewhere a fixed variable is
    a constant. Rows may be added between one `reading` and the next.
    """

    def __init__(self, model: Any, variables: Iterable[Any] = (), linearises: bool = False) -> None:
        """If it `linearises`, only the cones of formulations are left to the caller.

        Formulations that all equal their blocks are then read as those blocks.
        """
        refuse_unsolvable(model)
        blocks = find_blocks(model)
        refuse_unknown_components(model)
        self.builder = ModelBuilder()
        self._transformed = [block for block in blocks if block.formulation is not None]
        if linearises and all(map(_equals_block, self._transformed)):
            self._transformed = []
        self._blocks = [b for b in blocks if b.formulation is None or not self._transformed]
        self._nonlinear: list[tuple[Any, Any]] = []
        self._orthogonal: list[Ints] = []
        self._hidden_uses: list[int] = []
        self._matrices: defaultdict[bytes, list[DenseMatrix]] = defaultdict(list)
        self._loadings: list[Sequence[Any]] = []
        #: The least and the greatest natural size of each variance column.
        self._variances: dict[int, tuple[float, float]] = {}
        self._block_columns = [self._read_block(block) for block in self._blocks]
        self._lifted_variances = [self._read_transformed(block) for block in self._transformed]
        self.builder.columns(variables)
        unread = {id(formulation_of(block)) for block in self._blocks if block.formulation}
        guards = {id(row): call for row, call in map(find_guard, blocks)}
        for constraint in model.component_data_objects(pyo.Constraint, active=True):
            rows = constraint.parent_component()
            if not (id(rows.parent_block()) in unread and is_written(rows)):
                self._read_constraint(constraint, guards.get(id(constraint)))
        self._objective = active_objective(model)
        self._sense = (
            -1 if self._objective is not None and self._objective.sense == pyo.minimize else 1
        )
        self._prices = self._read_objective(linearises)
        rows, self._nonlinear = self._nonlinear, []
        owners = (
            {id(x): b for b, loading in enumerate(self._loadings) for x in loading} if rows else {}
        )
        for constraint, body in rows:
            if (
                owners
                and (pair := read_orthogonality(self.builder, constraint, body, owners)) is not None
            ):
                self._orthogonal.append(pair)
            elif linearises and not is_cone_of_formulation(constraint):
                lower, _, upper = constraint.to_bounded_expression(evaluate_bounds=True)
                self._lineariser.read_row(constraint, lower, body, upper)
            else:
                self._nonlinear.append((constraint, body))
                self._hidden_uses += self.builder.columns(
                    identify_variables(body, include_fixed=False), constraint
                )
        for ordered_set in model.component_data_objects(pyo.SOSConstraint, active=True):
            read_ordered_set(self._bounded, ordered_set)

    @property
    def epigraphs(self) -> list[Epigraph]:
        """The convex terms, of which a reading holds only the tangents so far."""
        return self._lineariser.epigraphs if "_lineariser" in vars(self) else []

    @property
    def has_objective(self) -> bool:
        """Whether one is active."""
        return self._objective is not None

    def user_objective(self, value: float) -> float:
        """Return a value to be maximised in the user's sense."""
        return float(self._sense * value) + 0.0

    def reading(self) -> Reading:
        """Return the model with the rows that it has now."""
        self._add_loadings()
        self._add_lifted()
        builder, source = self.builder, self._source(self._prices)
        # What a transformation adds, such as `lifted`, is of order 1 whatever the matrix.
        added = {
            id(v) for block in self._transformed for v in block.component_data_objects(pyo.Var)
        }
        unitless = np.array([id(variable) in added for variable in builder.variables], bool)
        for block in source.blocks:
            unitless[block.loading] = unitless[block.lifted] = True
        unitless[list(self._variances)] = False
        bounded = _with_finite_variances(source, self._lifted_variances)
        scaled, units = scale_model(bounded, self._variances, unitless)
        _refuse_out_of_range(scaled, builder.sources)
        return Reading(
            scaled, units, self._sense, self.has_objective, source, builder,
            self._blocks, self._loadings, self._transformed, self._nonlinear,
        )  # fmt: skip

    def _add_loadings(self) -> None:
        """Give columns to the loadings of each block in which the model uses or restricts one."""
        for index, (block, terms) in enumerate(zip(self._blocks, self._loadings, strict=True)):
            own, is_used = (
                self._block_columns[index],
                not self.builder.column_by_id.keys().isdisjoint(map(id, terms)),
            )
            if not len(own.loading) and (is_used or loading_restriction(block, terms)):
                loading = loading_columns(self.builder, block, terms, own.selected)
                self._block_columns[index] = replace(own, loading=loading)

    def _add_lifted(self) -> None:
        for index, (block, own) in enumerate(zip(self._blocks, self._block_columns, strict=True)):
            if block.formulation and not own.lifted.size and uses_lifted(self.builder, block):
                lifted = lifted_columns(self.builder, block, own.selected)
                self._block_columns[index] = replace(own, lifted=lifted)
                self._hidden_uses += np.unique(lifted).tolist()

    def _source(self, prices: Affine) -> LinearModel:
        columns = columns_of(prices)
        weights = self._sense * np.array([prices[column] for column in columns], float)
        model = self.builder.model(columns, weights, self._sense * prices.get(CONSTANT, 0.0))
        hidden = self._hidden_uses + [
            j for term in self.epigraphs for j in (term.u, term.t) if j not in self._variances
        ]
        return replace(
            model,
            blocks=tuple(self._block_columns),
            hidden_uses=np.array(hidden, np.int64),
            orthogonal=tuple(self._orthogonal),
        )

    def _read_constraint(self, constraint: Any, guard: Any) -> None:
        """Read a row. In a guard, the function is zero, and a slack may have been added to it."""
        lower, body, upper = constraint.to_bounded_expression(evaluate_bounds=True)
        if guard is not None:
            body = 0 if body is guard else replace_expressions(body, {id(guard): 0})
        terms = standard_form(constraint, body)
        if terms.is_linear():
            self.builder.add_constraint(constraint, lower, body, upper, terms)
        else:
            self._nonlinear.append((constraint, body))

    def _read_objective(self, linearises: bool) -> Affine:
        objective = self._objective
        terms = standard_form(objective, 0.0 if objective is None else objective.expr)
        if terms.is_linear():
            return self.builder.affine(terms, objective)
        if not linearises:
            raise IncompatibleModelError(
                f"{objective.name} is not linear. Put it in a row, or use the solver spca.oa."
            )
        return self._lineariser.read(objective, objective.expr, -self._sense)

    @cached_property
    def _lineariser(self) -> Lineariser:
        return Lineariser(self._bounded)

    @cached_property
    def _bounded(self) -> BoundedBuilder:
        model = _with_finite_variances(self._source({}), self._lifted_variances)
        for block in model.blocks:
            least, most = np.divide(block.matrix.spectrum_bounds, block.unit)
            # A singular matrix has variances of 0, but none below.
            least = 0.0 if abs(least) <= EIGENVALUE_ERROR * most else least
            model.lower[block.variance] = max(model.lower[block.variance], least)
            model.upper[block.variance] = min(model.upper[block.variance], most)
        return BoundedBuilder(self.builder, *implied_box(model, model.lower, model.upper))

    def _read_block(self, block: SparsePCABlockData) -> BlockColumns:
        builder, terms = self.builder, read_guard(block)
        self._loadings.append(terms.loading)
        if block.formulation is not None:
            self._hide_loadings(block, terms.loading)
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
        builder = self.builder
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
        if not formulation.DEFINES_LOADINGS:
            self._hide_loadings(block, terms.loading)
        variance = self.builder.columns([*terms.selected, terms.variance])[-1]
        self._hidden_uses += [
            variance,
            *self.builder.columns(terms.selected),
            *self.builder.columns(formulation.recovered_from(block)),
        ]
        self._variances[variance] = _sizes(block.matrix.diagonal, block.matrix.magnitude)
        return variance

    def _hide_loadings(self, block: SparsePCABlockData, loading: Sequence[Any]) -> None:
        if cause := loading_restriction(block, loading):
            raise loading_error(cause)
        self.builder.refused.update(map(id, loading))


def _equals_block(block: SparsePCABlockData) -> bool:
    formulation = formulation_type(block)
    return formulation is not None and formulation.equals_block(block)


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
