"""Read a Pyomo model into arrays, and turn a point in those arrays back into its values."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
import pyomo.environ as pyo
import scipy.sparse as sp
from pyomo.contrib.solver.common.util import IncompatibleModelError
from pyomo.core.expr.visitor import identify_variables
from pyomo.network import Port
from pyomo.repn import generate_standard_repn

from pyomo_spca.block import SparsePCABlockData, find_blocks, loading_error
from pyomo_spca.core.common.arrays import Floats
from pyomo_spca.core.common.tolerances import INPUT_INTEGRALITY, LEAST_GAP
from pyomo_spca.core.host.duality import implied_box
from pyomo_spca.core.host.model import BlockColumns, LinearModel
from pyomo_spca.core.host.scaling import scale_model
from pyomo_spca.core.support.eigenvalue import Eigenvalue
from pyomo_spca.core.support.nonnegative import Nonnegative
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
}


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
    guards = {id(block.guard) for block in blocks}
    for constraint in model.component_data_objects(pyo.Constraint, active=True):
        if id(constraint) not in guards:
            reader.read_constraint(constraint)
    return reader.finish(_active_objective(model))


def _refuse_unknown_components(model: Any) -> None:
    for ctype in sorted(model.collect_ctypes(active=True) - _KNOWN_TYPES, key=str):
        for component in model.component_data_objects(ctype, active=True):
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
        self._all_blocks = blocks
        self._blocks = [block for block in blocks if block.formulation is None]
        self._loadings: set[int] = set()
        self._variables: list[Any] = []
        self._column_by_id: dict[int, int] = {}
        self._nonlinear: list[tuple[Any, Any]] = []
        self._row_columns: list[int] = []
        self._coefficients: list[float] = []
        self._row_starts = [0]
        self._row_limits: list[tuple[float, float]] = []
        for block in blocks:
            formulation = formulation_type(block)
            if formulation is None or formulation.LIFTS:
                block.require_free_loading()
                self._loadings.update(map(id, block.loading.values()))
            self.columns([*block.selected.values(), block.variance])
            if formulation is not None:
                self.columns(formulation.recovered_from(block))
        self._block_columns = [self._read_block(block) for block in self._blocks]

    def columns(self, variables: Iterable[Any], user: Any = None) -> list[int]:
        columns = []
        for variable in variables:
            column = self._column_by_id.get(id(variable))
            if column is None:
                if id(variable) in self._loadings:
                    raise loading_error(f"{user or 'the model'} uses {variable.name}")
                column = self._column_by_id[id(variable)] = len(self._variables)
                self._variables.append(variable)
            columns.append(column)
        return columns

    def read_constraint(self, constraint: Any) -> None:
        lower, body, upper = constraint.to_bounded_expression(evaluate_bounds=True)
        terms = self._terms(constraint, body)
        if not terms.is_linear():
            self._nonlinear.append((constraint, terms))
            return
        lower = -math.inf if lower is None else lower - terms.constant
        upper = math.inf if upper is None else upper - terms.constant
        if math.isnan(lower) or math.isnan(upper):
            raise ValueError(f"{constraint.name} has a bound that is NaN")
        if any(terms.linear_coefs):
            columns = self.columns(terms.linear_vars, constraint)
            self._add_row(columns, terms.linear_coefs, lower, upper)
            return
        # Nothing in the row can move. If it fails, it stays as 0 >= 1.
        sizes = [abs(v.value) for v in identify_variables(body) if v.fixed]
        if max(lower, -upper) > LEAST_GAP * max([abs(terms.constant), *sizes]):
            self._add_row([], [], 1.0, math.inf)

    def finish(self, objective: Any) -> Reading:
        sense = -1 if objective is not None and objective.sense == pyo.minimize else 1
        terms = self._terms(objective, 0.0 if objective is None else objective.expr)
        if not terms.is_linear():
            raise nonlinear_error(objective)
        priced = self.columns(terms.linear_vars, objective)
        prices = np.zeros(len(self._variables))
        prices[priced] = terms.linear_coefs
        rows = sp.csr_array(
            (np.array(self._coefficients, float), self._row_columns, self._row_starts),
            shape=(len(self._row_limits), len(prices)),
        )
        rows.eliminate_zeros()
        rows.sort_indices()
        row_lower, row_upper = np.array(self._row_limits, float).reshape(-1, 2).T
        unscaled = LinearModel(
            rows,
            row_lower,
            row_upper,
            *self._domains(),
            objective=sense * prices,
            offset=sense * float(terms.constant),
            blocks=tuple(self._block_columns),
        )
        variances = {self._column_by_id[id(b.variance)]: b.matrix for b in self._all_blocks}
        transformed = [block for block in self._all_blocks if block.formulation is not None]
        # What a transformation adds, such as `lifted`, is of order 1 whatever the matrix.
        added = {id(v) for block in transformed for v in block.component_data_objects(pyo.Var)}
        unitless = np.array([id(variable) in added for variable in self._variables], bool)
        unitless[list(variances)] = False
        bounded = _with_finite_variances(unscaled, self.columns(b.variance for b in transformed))
        scaled, units = scale_model(bounded, variances, unitless)
        return Reading(
            scaled,
            units,
            sense,
            objective is not None,
            self._variables,
            self._blocks,
            transformed,
            self._nonlinear,
            self._column_by_id,
        )

    def _read_block(self, block: SparsePCABlockData) -> BlockColumns:
        for choice in block.selected.values():
            if choice.fixed and not _is_binary(_fixed_value(choice)):
                raise ValueError(f"{choice.name} is fixed to {choice.value}, which is not 0 or 1")
            if not (choice.fixed or choice.is_integer()):
                raise IncompatibleModelError(
                    f"{choice.name} is no longer binary. For a relaxation, restore its domain "
                    "and apply the transformation spca.socp, or use the solver spca.relax_round."
                )
        selected = self.columns(block.selected.values())
        k = block.max_selected
        self._add_row(selected, [1.0] * len(selected), 1, k)
        (variance,) = self.columns([block.variance])
        function = (Nonnegative if block.nonnegative else Eigenvalue).of(block.matrix)
        return BlockColumns(function, k, np.array(selected), variance, 1.0)

    def _terms(self, component: Any, expression: Any) -> Any:
        """Return the standard representation of a row's body or of the objective."""
        try:
            terms = generate_standard_repn(expression, quadratic=True)
        except ValueError as error:
            raise ValueError(f"cannot evaluate {component.name}: {error}") from error
        if not terms.is_linear():
            self.columns(identify_variables(expression, include_fixed=False), component)
        if not all(map(math.isfinite, (terms.constant, *terms.linear_coefs))):
            raise ValueError(f"{component.name} has a coefficient that is NaN or infinite")
        return terms

    def _add_row(self, columns: list[int], coefficients: Any, lower: float, upper: float) -> None:
        self._row_columns += columns
        self._coefficients += coefficients
        self._row_starts.append(len(self._row_columns))
        self._row_limits.append((lower, upper))

    def _domains(self) -> tuple[Floats, Floats, Any]:
        """Return the columns' lower and upper bounds, and which columns are integer."""
        lower, upper, integer = np.array([_domain(v) for v in self._variables]).reshape(-1, 3).T
        is_integer = integer.astype(bool)
        for block in self._block_columns:
            is_integer[block.selected] = True
            lower[block.selected] = lower[block.selected].clip(min=0)
            upper[block.selected] = upper[block.selected].clip(max=1)
        lower = np.where(is_integer, np.ceil(lower - INPUT_INTEGRALITY) + 0.0, lower)
        upper = np.where(is_integer, np.floor(upper + INPUT_INTEGRALITY), upper)
        return lower, upper, is_integer


def _with_finite_variances(model: LinearModel, transformed: list[int]) -> LinearModel:
    lower, upper = model.lower.copy(), model.upper.copy()
    if transformed:
        # The user may have changed the formulation, so only its rows can be relied on.
        limits = 2 * np.abs(implied_box(model))[:, transformed].max(axis=0)
        lower[transformed] = np.maximum(lower[transformed], -limits)
        upper[transformed] = np.minimum(upper[transformed], limits)
    for block in model.blocks:
        lower[block.variance] = max(lower[block.variance], -block.extent)
        upper[block.variance] = min(upper[block.variance], block.extent)
    return replace(model, lower=lower, upper=upper)


def _domain(variable: Any) -> tuple[float, float, bool]:
    if variable.fixed:
        return _fixed_value(variable), _fixed_value(variable), False
    is_integer = variable.is_integer()
    if not (is_integer or variable.is_continuous()):
        raise IncompatibleModelError(
            f"the domain of {variable.name} is neither an interval nor a range of integers"
        )
    lower, upper = variable.bounds
    return -math.inf if lower is None else lower, math.inf if upper is None else upper, is_integer


def _fixed_value(variable: Any) -> float:
    if variable.value is None or not math.isfinite(variable.value):
        raise ValueError(f"{variable.name} is fixed, but its value is {variable.value}")
    return float(variable.value)


def _is_binary(value: float) -> bool:
    return min(abs(value), abs(value - 1)) <= INPUT_INTEGRALITY
