"""Collect Pyomo's variables as columns, and its linear expressions as rows."""

from __future__ import annotations

import math
from collections.abc import Iterable
from fractions import Fraction
from typing import Any

import numpy as np
import pyomo.environ as pyo
import scipy.sparse as sp
from pyomo.common.numeric_types import native_types
from pyomo.contrib.solver.common.util import IncompatibleModelError
from pyomo.core.base.var import VarData
from pyomo.core.expr import numeric_expr
from pyomo.core.expr.visitor import identify_variables
from pyomo.repn import generate_standard_repn

from pyomo_spca.core.common.arrays import Floats
from pyomo_spca.core.common.tolerances import FEASIBILITY, INFINITE, INPUT_INTEGRALITY, ROW_ROUNDING
from pyomo_spca.core.host.model import LinearModel
from pyomo_spca.guard import loading_error

_LEAST_BIG_M, _DWARFED, _MAX_SWITCHES = 1e3, 1e-5, 4


class ModelBuilder:
    """A `LinearModel` in the making, in the user's units."""

    def __init__(self) -> None:
        #: The Pyomo variable of each column, or None for one of our own.
        self.variables: list[Any] = []
        self.column_by_id: dict[int, int] = {}
        self.lower: list[float] = []
        self.upper: list[float] = []
        self.is_integer: list[bool] = []
        #: The loadings that this reading cannot see, by id.
        self.refused: set[int] = set()
        #: The component that wrote each row.
        self.sources: list[Any] = []
        self._complements: dict[int, int] = {}
        self._claimed: set[int] = set()
        self._row_columns: list[int] = []
        self._coefficients: list[float] = []
        self._row_starts = [0]
        self._row_limits: list[tuple[float, float]] = []

    def new_column(
        self,
        lower: float = -math.inf,
        upper: float = math.inf,
        is_integer: bool = False,
        variable: Any = None,
    ) -> int:
        """Add a column, and return it."""
        self.variables.append(variable)
        self.lower.append(lower)
        self.upper.append(upper)
        self.is_integer.append(is_integer)
        return len(self.variables) - 1

    def columns(self, variables: Iterable[Any], user: Any = None) -> list[int]:
        """Return the columns of variables, adding those that are new."""
        columns = []
        for variable in variables:
            column = self.column_by_id.get(id(variable))
            if column is None:
                if id(variable) in self.refused:
                    raise loading_error(
                        f"{'the model' if user is None else user.name} uses {variable.name}"
                    )
                column = self.column_by_id[id(variable)] = self.new_column(
                    *_domain(variable), variable
                )
            columns.append(column)
        return columns

    def affine(self, terms: Any, user: Any) -> dict[int, float]:
        """Return a linear standard form by columns, with its constant under -1."""
        columns = self.columns(terms.linear_vars, user)
        return dict(
            zip([-1, *columns], map(float, (terms.constant, *terms.linear_coefs)), strict=True)
        )

    def own_column(self, term: Any, block: Any) -> tuple[int, float]:
        """Return a column that no other term of a block has, and u > 0 with term = u * column."""
        variables, weights, constant = [term], [1.0], 0.0
        if not isinstance(term, VarData):
            form = standard_form(block, term)
            if not form.is_linear():
                raise IncompatibleModelError(f"a transformation has put {term} into {block.name}")
            variables, weights, constant = form.linear_vars, list(form.linear_coefs), form.constant
        columns = self.columns(variables, block)
        if (
            len(columns) == 1
            and weights[0] > 0
            and not constant
            and columns[0] not in self._claimed
        ):
            self._claimed.add(columns[0])
            return columns[0], float(weights[0])
        self._claimed.add(own := self.new_column())
        self.add_row(block, [*columns, own], [*weights, -1.0], -constant, -constant)
        return own, 1.0

    def make_binary(self, column: int) -> None:
        """Let a column be only 0 or 1, within its bounds."""
        self.is_integer[column] = True
        self.lower[column] = math.ceil(max(self.lower[column], 0) - INPUT_INTEGRALITY)
        self.upper[column] = math.floor(min(self.upper[column], 1) + INPUT_INTEGRALITY)

    def add_row(
        self, source: Any, columns: list[int], weights: Iterable[float], lower: float, upper: float
    ) -> None:
        """Add lower <= weights'x[columns] <= upper."""
        self._row_columns += columns
        self._coefficients += weights
        self._row_starts.append(len(self._row_columns))
        self._row_limits.append((lower, upper))
        self.sources.append(source)

    def add_constraint(
        self, source: Any, lower: float | None, body: Any, upper: float | None, terms: Any
    ) -> None:
        """Add a linear constraint whose body has the standard form `terms`."""
        least, most = limits(lower, upper, terms.constant)
        if math.isnan(least) or math.isnan(most):
            raise ValueError(f"{source.name} has a bound that is NaN")
        if any(terms.linear_coefs):
            columns = self.columns(terms.linear_vars, source)
            weights = list(terms.linear_coefs)
            if math.isinf(least) != math.isinf(most):
                side, limit = (upper, most) if math.isinf(least) else (lower, least)
                if switches := self._switches(columns, weights, limit):
                    exact = Fraction(side or 0) - _exact_constant(body)
                    limit = float(exact - sum(Fraction(weights[at]) for at in switches))
                    least, most = (least, limit) if math.isinf(least) else (limit, most)
                    for at in switches:
                        columns[at], weights[at] = (
                            self._complement(columns[at], source),
                            -weights[at],
                        )
            self.add_row(source, columns, weights, least, most)
            return
        # Nothing in the row can move. If it fails, it stays as 0 >= 1.
        sizes = [abs(v.value) for v in identify_variables(body) if v.fixed and not v.is_integer()]
        allowed = FEASIBILITY * min(max([0.0, *sizes]) or 1.0, max([abs(terms.constant), *sizes]))
        if max(least, -most) > allowed + 2 * ROW_ROUNDING * abs(terms.constant):
            self.add_row(source, [], [], 1.0, math.inf)

    def model(self, priced: list[int], prices: Floats, offset: float) -> LinearModel:
        """Return the model that maximises prices'x[priced] + offset."""
        objective = np.bincount(priced, prices, len(self.variables)).astype(float)
        rows = sp.csr_array(
            (np.array(self._coefficients, float), self._row_columns, self._row_starts),
            shape=(len(self._row_limits), len(objective)),
        )
        rows.sum_duplicates()
        rows.eliminate_zeros()
        row_lower, row_upper = np.array(self._row_limits, float).reshape(-1, 2).T
        box = np.array(self.lower, float), np.array(self.upper, float)
        return LinearModel(
            rows, row_lower, row_upper, *box, np.array(self.is_integer, bool), objective, offset
        )

    def _switches(self, columns: list[int], weights: list[float], limit: float) -> list[int]:
        """Return the places of the binaries y in a row like x <= b + M (1 - y), if M dwarfs b.

        The sum b + M would lose b's digits, so such a row is written on 1 - y.
        """
        if abs(limit) < _LEAST_BIG_M or all(self.is_integer[column] for column in columns):
            return []
        places, left = [], limit
        for at in sorted(range(len(columns)), key=lambda at: -abs(weights[at])):
            column = columns[at]
            is_binary = self.is_integer[column] and (self.lower[column], self.upper[column]) == (
                0,
                1,
            )
            if (
                is_binary
                and abs(left - weights[at]) < abs(left)
                and abs(left) > _DWARFED * abs(limit)
            ):
                places.append(at)
                left -= weights[at]
        return places if abs(left) <= _DWARFED * abs(limit) and len(places) <= _MAX_SWITCHES else []

    def _complement(self, column: int, source: Any) -> int:
        if column not in self._complements:
            self._complements[column] = self.new_column(0, 1, True)
            self.add_row(source, [column, self._complements[column]], [1.0, 1.0], 1, 1)
        return self._complements[column]


def standard_form(component: Any, expression: Any, quadratic: bool = False) -> Any:
    """Return the standard representation of a row's body or of the objective."""
    try:
        terms = generate_standard_repn(expression, quadratic=quadratic)
    except ValueError as error:
        raise ValueError(f"cannot evaluate {component.name}: {error}") from error
    if not all(map(math.isfinite, (terms.constant, *terms.linear_coefs))):
        raise ValueError(f"{component.name} has a coefficient that is NaN or infinite")
    for weight, variable in zip(terms.linear_coefs, terms.linear_vars, strict=True):
        if abs(weight) >= INFINITE and variable.is_integer():
            raise ValueError(
                f"{component.name} multiplies {variable.name} by {weight:g}. From {INFINITE:g} up, "
                "a number stands for infinity, and cannot be a big M."
            )
    return terms


def fixed_value(variable: Any) -> float:
    """Return the value of a fixed variable."""
    if variable.value is None or not math.isfinite(variable.value):
        raise ValueError(f"{variable.name} is fixed, but its value is {variable.value}")
    return float(variable.value)


def limits(lower: float | None, upper: float | None, constant: float = 0.0) -> tuple[float, float]:
    """Return two limits less a constant. A missing or huge one is infinite."""
    least = -math.inf if lower is None or lower <= -INFINITE else lower - constant
    return least, math.inf if upper is None or upper >= INFINITE else upper - constant


def _domain(variable: Any) -> tuple[float, float, bool]:
    if variable.fixed:
        return fixed_value(variable), fixed_value(variable), False
    least, most = variable.bounds
    if variable.is_continuous():
        return *limits(least, most), False
    if not variable.is_integer():
        raise IncompatibleModelError(
            f"the domain of {variable.name} is neither an interval nor a range of integers"
        )
    lower, upper = limits(least, most)
    return np.ceil(lower - INPUT_INTEGRALITY) + 0.0, np.floor(upper + INPUT_INTEGRALITY), True


def _exact_constant(expression: Any) -> Fraction:
    """Return a linear expression's value where its free variables are 0, without rounding."""
    # Pyomo calls 0 * x fixed, but cannot evaluate it. So only leaves are asked.
    if type(expression) in native_types or not expression.is_expression_type():
        return Fraction(float(pyo.value(expression))) if pyo.is_fixed(expression) else Fraction(0)
    parts = list(map(_exact_constant, expression.args))
    if isinstance(expression, numeric_expr.ProductExpression):
        return parts[0] * parts[1]
    if isinstance(expression, numeric_expr.NegationExpression):
        return -parts[0]
    if isinstance(expression, numeric_expr.SumExpression) or expression.is_named_expression_type():
        return sum(parts, Fraction(0))
    return Fraction(generate_standard_repn(expression).constant)
