"""The row that stands for what a block means, and the block's variables as they now are.

Several solver interfaces skip components that they do not know, but none skips a function that it
does not know. So a block has one row, f(sum of its variables) == 0, which holds at every point.
Transformations that substitute variables, such as scaling and aggregation, rewrite this row with
all the others. Each term of the sum then shows what has become of one variable.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import pyomo.environ as pyo
from pyomo.contrib.solver.common.util import IncompatibleModelError
from pyomo.core.base.units_container import PintUnitExtractionVisitor
from pyomo.core.expr.numeric_expr import SumExpression, UnaryFunctionExpression

#: Stock solvers quote this name when they refuse a block, so it carries the remedy.
GUARD_FUNCTION = "SparsePCABlock_needs_the_solver_spca_oa_or_an_spca_transformation"
#: The LP and MPS writers quote the name of the row instead.
GUARD_ROW = "needs_the_solver_spca_oa_or_an_spca_transformation"
#: What Pyomo's substituting transformations leave on a model.
_TRACES = ("component_scaling_factor_map", "_var_aggregator_info")


class BlockTerms(NamedTuple):
    """Each is the block's own variable, or the linear expression that has taken its place."""

    variance: Any
    selected: Sequence[Any]
    loading: Sequence[Any]
    k: Any


def guard_row(anchor: Any, variables: Sequence[Any], zero: Callable[[float], float]) -> Any:
    """Return the row. `anchor` is never fixed, or writers would evaluate the function away."""
    return (
        UnaryFunctionExpression((SumExpression([anchor, *variables]),), GUARD_FUNCTION, zero) == 0
    )


def declare_dimensionless(function_name: str) -> None:
    """Tell Pyomo's check of units about one of our functions."""
    PintUnitExtractionVisitor.unary_function_method_map[function_name] = (
        lambda visitor, node, units: visitor._pint_dimensionless
    )


def find_function(expression: Any, name: str) -> Any:
    """Return the call of a function in an expression that is linear in it, or None."""
    if not getattr(expression, "is_expression_type", bool)():
        return None
    if isinstance(expression, UnaryFunctionExpression):
        return expression if expression.getname() == name else None
    calls = (find_function(argument, name) for argument in expression.args)
    return next((call for call in calls if call is not None), None)


def find_guard(block: Any) -> tuple[Any, Any]:
    """Return a block's guard row under whatever name it now has, and the call in it."""
    for row in block.component_objects(pyo.Constraint, descend_into=False):
        if not row.is_indexed() and (call := find_function(row.expr, GUARD_FUNCTION)) is not None:
            return row, call
    raise IncompatibleModelError(
        f"the guard row of {block.name} is gone, or a transformation has replaced it. Solve the "
        "model without that transformation."
    )


def read_guard(block: Any) -> BlockTerms:
    """Return what stands for each of a block's variables."""
    argument, size = find_guard(block)[1].arg(0), block.matrix.size
    if isinstance(argument, SumExpression) and argument.nargs() - 2 * size in (2, 3):
        _, variance, *terms = argument.args
        k = terms.pop() if len(terms) % 2 else block.k
        return BlockTerms(variance, terms[:size], terms[size:], k)
    # A block that version 0.1 stored has the anchor alone, which shows no substitution.
    if argument is block.component("guard_argument") and not any(
        hasattr(block.model(), trace) for trace in _TRACES
    ):
        selected, loading = list(block.selected.values()), list(block.loading.values())
        return BlockTerms(block.variance, selected, loading, block.k)
    raise IncompatibleModelError(
        f"a transformation has rewritten the variables of {block.name} beyond recognition. Solve "
        "the model without it. If version 0.1 stored the model, call set_matrix before it."
    )


def is_substituted(block: Any) -> bool:
    """Say whether a transformation has put anything in place of one of a block's variables."""
    terms = read_guard(block)
    if block.guard is None:
        return True
    own = [block.variance, *block.selected.values(), *block.loading.values()]
    # Aggregation passes over an inactive guard.
    aggregated = getattr(getattr(block.model(), "_var_aggregator_info", None), "var_to_z", ())
    pairs = zip(own, [terms.variance, *terms.selected, *terms.loading], strict=True)
    return any(
        variable is not term or (aggregated and variable in aggregated) for variable, term in pairs
    )


def loading_restriction(block: Any, loading: Iterable[Any]) -> str | None:
    """Say how the variables themselves restrict the loadings, if they do."""
    least = 0 if block.nonnegative else -1
    for entry in loading:
        if not getattr(entry, "is_variable_type", bool)():
            return f"a transformation has replaced a loading of {block.name} by {entry}"
        lower, upper = entry.bounds
        if entry.fixed:
            return f"{entry.name} is fixed"
        if (lower is not None and lower > least) or (upper is not None and upper < 1):
            return f"the bounds of {entry.name} are tightened"
        if not entry.is_continuous():
            return f"{entry.name} is not continuous"
    return None


def loading_error(cause: str) -> Exception:
    """Return the error for a model that restricts loadings where they cannot be seen."""
    return IncompatibleModelError(
        f"{cause}, but this method does not see loadings. Solve the untransformed block with "
        "spca.oa, or apply spca.miqcp and use a global solver such as SCIP or Gurobi."
    )


declare_dimensionless(GUARD_FUNCTION)
