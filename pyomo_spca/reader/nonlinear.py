"""Write nonlinear terms as linear rows: exactly, or by the tangents of a proven convex function.

An expression is read in a direction. For 1 the result may exceed it, as on the left of <=, so the
expression must be convex. For -1 it must be concave. For 0 the result must equal it. Convexity is
proven by the rules of disciplined convex programming (Grant, Boyd and Ye, 2006), and from bounds.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Any

import pyomo.environ as pyo
from pyomo.contrib.fbbt.fbbt import compute_bounds_on_expr
from pyomo.contrib.solver.common.util import IncompatibleModelError
from pyomo.core.expr import identify_variables, polynomial_degree
from pyomo.core.expr import numeric_expr as nodes

from pyomo_spca.core.common.tolerances import ROW_ROUNDING
from pyomo_spca.reader.affine import CONSTANT, Affine, BoundedBuilder, add_to, columns_of, combine
from pyomo_spca.reader.builder import limits
from pyomo_spca.reader.curves import ABSOLUTE, ENTROPY, EXP, NEGATIVE_LOG, SQUARE, Curve, power
from pyomo_spca.reader.epigraph import Epigraph
from pyomo_spca.reader.logic import is_in_disjunct
from pyomo_spca.reader.quadratic import expand, read_form, rotated_cone, split, square_roots

_FUNCTIONS = {
    "exp": (1.0, EXP),
    "abs": (1.0, ABSOLUTE),
    "log": (-1.0, NEGATIVE_LOG),
    "log10": (-1 / math.log(10), NEGATIVE_LOG),
}
_NEEDS = {1: "convex", -1: "concave", 0: "linear"}
_LONGEST_QUOTE = 80


class NotConvexError(IncompatibleModelError):
    """A term that cannot be proven to bend the way that its place needs."""


@dataclass
class _Sum:
    """linear + Σ weight * one * other + Σ weight * term."""

    linear: Affine = field(default_factory=dict)
    products: list[tuple[float, Affine, Affine]] = field(default_factory=list)
    terms: list[tuple[float, Any]] = field(default_factory=list)
    #: The expressions behind `products`.
    quadratics: list[Any] = field(default_factory=list)


class Lineariser:
    """Reads a model's nonlinear rows and objective."""

    def __init__(self, rows: BoundedBuilder) -> None:
        self._rows = rows
        #: In an order in which each argument holds only those before it.
        self.epigraphs: list[Epigraph] = []
        self._products: dict[tuple[int, int], tuple[int, set[int]]] = {}

    def read_row(self, source: Any, lower: float | None, body: Any, upper: float | None) -> None:
        """Add lower <= body <= upper."""
        least, most = limits(lower, upper)
        if math.isinf(least) and math.isinf(most) and least < most:
            return
        direction = math.isinf(least) - math.isinf(most)
        try:
            self._rows.require(self.read(source, body, direction), least, most)
        except NotConvexError:
            # A cone such as x² + y² <= t² is a convex set, though the function is not convex.
            limit = most if direction > 0 else least
            form = direction and read_form(self._rows.builder, source, body, direction, limit)
            cone = (
                rotated_cone(form, lambda j: self._rows.bounds({j: 1.0})[0] >= 0) if form else None
            )
            if cone is None:
                raise
            self._rows.require(combine((1, self._over(cone[0], cone[2])), (-1, cone[1])))

    def read(self, source: Any, expression: Any, direction: int) -> Affine:
        """Return an affine function of old and new columns that stands for an expression."""
        self._rows.source = source
        return self._affine(expression, direction)

    def _affine(self, expression: Any, direction: int) -> Affine:
        parts, sign = self._collect(expression, 1.0, _Sum()), direction or 1
        products = [(sign * weight, one, other) for weight, one, other in parts.products]
        found = split(products, self._rows.is_binary, has_squares=bool(direction))
        if found is None:
            raise self._refusal(sum(parts.quadratics), direction)
        total = combine((1, parts.linear), (sign, found.linear))
        for weight, root in found.roots:
            add_to(total, sign * weight, self._epigraph(SQUARE, root, self._rows.bounds(root)))
        for (i, j), weight in found.switched.items():
            add_to(total, sign * weight, self._product(i, j, abs(direction) * _sign(weight)))
        for weight, term in parts.terms:
            add_to(total, weight, self._term(term, direction * _sign(weight)))
        if not all(map(math.isfinite, total.values())):
            raise ValueError(f"{self._rows.source.name} has a coefficient that is NaN or infinite")
        return total

    def _collect(self, node: Any, weight: float, parts: _Sum) -> _Sum:
        """Add weight * node to a sum."""
        if not weight:
            return parts
        if _is_linear(node):
            add_to(parts.linear, weight, self._rows.read(node))
        elif node.is_named_expression_type():
            self._collect(node.expr, weight, parts)
        elif isinstance(node, nodes.NegationExpression):
            self._collect(node.arg(0), -weight, parts)
        elif isinstance(node, nodes.SumExpression):
            for term in node.args:
                self._collect(term, weight, parts)
        elif isinstance(node, nodes.DivisionExpression) and pyo.is_fixed(node.arg(1)):
            self._collect(node.arg(0), weight / pyo.value(node.arg(1)), parts)
        elif isinstance(node, nodes.ProductExpression) and any(map(pyo.is_fixed, node.args)):
            factor, rest = node.args if pyo.is_fixed(node.arg(0)) else node.args[::-1]
            self._collect(rest, weight * pyo.value(factor), parts)
        elif isinstance(node, nodes.Expr_ifExpression) and pyo.is_fixed(node.arg(0)):
            self._collect(node.arg(1 if pyo.value(node.arg(0)) else 2), weight, parts)
        elif (factors := _factors(node)) and all(map(_is_linear, factors)):
            one, other = map(self._rows.read, factors)
            ratio = _ratio(one, other)
            parts.products.append((weight * ratio, other, other) if ratio else (weight, one, other))
            parts.quadratics.append(node if weight > 0 else -node)
        else:
            parts.terms.append((weight, node))
        return parts

    def _term(self, node: Any, direction: int) -> Affine:
        """Return what stands for a function, a power, a quotient or a longer product."""
        name, found = node.getname(), None
        if isinstance(node, nodes.UnaryFunctionExpression) and name in _FUNCTIONS:
            found = self._compose(*_FUNCTIONS[name], node.arg(0), direction)
        elif isinstance(node, nodes.UnaryFunctionExpression) and name == "sqrt":
            found = self._power(node.arg(0), 0.5, direction)
        elif isinstance(node, nodes.PowExpression) and pyo.is_fixed(node.arg(1)):
            found = self._power(node.arg(0), pyo.value(node.arg(1)), direction)
        elif (
            isinstance(node, nodes.PowExpression)
            and pyo.is_fixed(node.arg(0))
            and pyo.value(node.arg(0)) > 0
        ):
            found = self._compose(1, EXP, math.log(pyo.value(node.arg(0))) * node.arg(1), direction)
        elif isinstance(node, nodes.DivisionExpression):
            found = self._quotient(node.arg(0), node.arg(1), direction)
        elif isinstance(node, nodes.ProductExpression):
            one, other = sorted(node.args, key=_is_linear, reverse=True)
            found = self._long_product(one, other, direction)
        if found is None:
            raise self._refusal(node, direction)
        return found

    def _power(self, base: Any, exponent: float, direction: int) -> Affine | None:
        if exponent == 1:
            return self._affine(base, direction)
        if exponent == 0.5 and direction > 0:
            if (roots := self._roots(base)) is None:
                return None
            norm = {
                self._rows.new_column(
                    0.0, math.hypot(*(max(map(abs, self._rows.bounds(r))) for r in roots))
                ): 1.0
            }
            self._rows.require(combine((1, self._over(roots, norm)), (-1, norm)))
            return norm
        return self._compose(-1 if 0 < exponent < 1 else 1, power(exponent), base, direction)

    def _quotient(self, top: Any, bottom: Any, direction: int) -> Affine | None:
        if pyo.is_fixed(top):
            return self._compose(pyo.value(top), power(-1), bottom, direction)
        roots = self._roots(direction * top) if direction and _is_linear(bottom) else None
        if roots is None or self._rows.bounds(divisor := self._rows.read(bottom))[0] < 0:
            return None
        return combine((direction, self._over(roots, divisor)))

    def _long_product(self, one: Any, other: Any, direction: int) -> Affine | None:
        """Read u log u, or a product in which one factor is a function of binaries."""
        is_log = isinstance(other, nodes.UnaryFunctionExpression) and other.getname() == "log"
        is_log, rows = is_log and _is_linear(one) and _is_linear(other.arg(0)), self._rows
        if is_log and (ratio := _ratio(rows.read(one), rows.read(other.arg(0)))):
            return self._compose(ratio, ENTROPY, other.arg(0), direction)
        for switch, rest in ((one, other), (other, one)):
            if switch.polynomial_degree() and _has_only_binaries(switch):
                factor = self._affine(switch, 0)
                least, most = rows.bounds(factor)
                inner = self._affine(rest, direction * ((least >= 0) - (most <= 0)))
                column = rows.column_for(inner, 0, _narrowed(rows.bounds(inner), rest))
                return combine(
                    (factor.get(CONSTANT, 0.0), {column: 1.0}),
                    *(
                        (factor[j], self._product(j, column, direction * _sign(factor[j])))
                        for j in columns_of(factor)
                    ),
                )
        return None

    def _compose(self, weight: float, curve: Curve, argument: Any, direction: int) -> Affine | None:
        """Return weight * curve(argument), if that bends the right way."""
        if direction * weight <= 0:
            return None
        inner = self._rows.read(argument) if _is_linear(argument) else None
        least, most = (
            _narrowed((-math.inf, math.inf), argument)
            if inner is None
            else self._rows.bounds(inner)
        )
        rises = (max(least, curve.least) >= curve.turn) - (
            most <= curve.turn and least < curve.turn
        )
        if least < curve.least:
            # Where the curve has no value, the model has no point, and a row says so.
            if curve.is_defined_below or is_in_disjunct(self._rows.source):
                raise IncompatibleModelError(
                    f"{self._rows.source.name} needs {_quoted(argument)} to be at least 0 wherever "
                    "the model is feasible. Say so by a bound or a row."
                )
            rises = min(rises, 0)
        if inner is None:
            inner = self._affine(argument, rises)
            least, most = _narrowed(self._rows.bounds(inner), argument)
        ends = max(least, curve.least), max(most, curve.least)
        return combine((weight, self._epigraph(curve, inner, ends, rises)))

    def _epigraph(
        self,
        curve: Curve,
        argument: Affine,
        ends: tuple[float, float],
        direction: int = 0,
        divisor: int = CONSTANT,
    ) -> Affine:
        self.epigraphs.append(Epigraph(self._rows, curve, argument, ends, direction, divisor))
        return {self.epigraphs[-1].t: 1.0}

    def _over(self, roots: list[Affine], divisor: Affine) -> Affine:
        """Return what stands for Σ root² / divisor."""
        column = self._rows.column_for(divisor, 0) if columns_of(divisor) else CONSTANT
        return combine(
            *(
                (1, self._epigraph(SQUARE, root, self._rows.bounds(root), 0, column))
                for root in roots
            )
        )

    def _roots(self, expression: Any) -> list[Affine] | None:
        """Return affine functions whose squares sum to an expression."""
        parts = self._collect(expression, 1.0, _Sum())
        products = [*parts.products, (1.0, parts.linear, {CONSTANT: 1.0})]
        squares = [product for product in products if product[0] > 0 and product[1] == product[2]]
        for kept in () if parts.terms else (squares, []):
            roots = square_roots(expand(p for p in products if not any(p is k for k in kept)))
            if roots is not None:
                return roots + [combine((math.sqrt(weight), root)) for weight, root, _ in kept]
        return None

    def _product(self, i: int, j: int, direction: int) -> Affine:
        """Return a column w for y x, where y is 0 or 1, with the rows of McCormick (1976)."""
        rows = self._rows
        y, x = (i, j) if rows.is_binary(i) else (j, i)
        if x == y:
            return {y: 1.0}
        least, most = rows.finite_bounds(x)
        if (key := (min(i, j), max(i, j))) not in self._products:
            self._products[key] = rows.new_column(min(least, 0), max(most, 0)), set()
        w, written = self._products[key]
        for side in ({direction} if direction else {1, -1}) - written:
            near, far = (least, most)[::side]
            if near:
                rows.require({y: side * near, w: -side})
            rows.require({x: side, y: side * far, CONSTANT: -side * far, w: -side})
            written.add(side)
        if len(written) == 2 and rows.is_binary(x):
            rows.binary_products.add(w)
        return {w: 1.0}

    def _refusal(self, term: Any, direction: int) -> Exception:
        hint = "" if direction else " If it is an equality or a range, one side may be enough."
        return NotConvexError(
            f"{self._rows.source.name} needs the term {_quoted(term)} to be {_NEEDS[direction]}, "
            f"and that cannot be proven.{hint} For a nonconvex model, apply the transformation "
            "spca.miqcp and use a global solver such as SCIP or Gurobi."
        )


def _is_linear(node: Any) -> bool:
    return polynomial_degree(node) in (0, 1)


def _has_only_binaries(node: Any) -> bool:
    return all(variable.is_binary() for variable in identify_variables(node, include_fixed=False))


def _factors(node: Any) -> tuple[Any, ...]:
    """Return the two factors of a product or a square."""
    if isinstance(node, nodes.PowExpression) and pyo.is_fixed(node.arg(1)):
        return (node.arg(0),) * 2 if pyo.value(node.arg(1)) == 2 else ()
    return tuple(node.args) if isinstance(node, nodes.ProductExpression) else ()


def _ratio(one: Affine, other: Affine) -> float:
    """Return r if one = r * other, or else 0."""
    ratio = next((one.get(column, 0.0) / other[column] for column in columns_of(other)), 0.0)
    gaps = combine((1, one), (-ratio, other))
    return (
        ratio
        if all(abs(gap) <= ROW_ROUNDING * abs(one.get(j, 0.0)) for j, gap in gaps.items())
        else 0.0
    )


def _narrowed(ends: tuple[float, float], expression: Any) -> tuple[float, float]:
    """Return bounds on an expression that use its variables' own as well."""
    least, most = compute_bounds_on_expr(expression)
    return max(ends[0], -math.inf if least is None else least), min(
        ends[1], math.inf if most is None else most
    )


def _sign(number: float) -> int:
    return 1 if number > 0 else -1


def _quoted(expression: Any) -> str:
    text = str(expression)
    return text if len(text) <= _LONGEST_QUOTE else f"{text[:_LONGEST_QUOTE]}..."
