"""Affine functions of a model's columns, and bounds on them."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any, TypeAlias

import numpy as np
from pyomo.contrib.solver.common.util import IncompatibleModelError

from pyomo_spca.core.common.arrays import Floats
from pyomo_spca.core.common.tolerances import INFINITE, SUM_ERROR
from pyomo_spca.reader.builder import ModelBuilder, standard_form

#: Coefficients by column, with the constant under `CONSTANT`.
Affine: TypeAlias = dict[int, float]
CONSTANT = -1


def combine(*terms: tuple[float, Affine]) -> Affine:
    """Return a weighted sum."""
    total: Affine = {}
    for weight, affine in terms:
        add_to(total, weight, affine)
    return total


def add_to(total: Affine, weight: float, affine: Affine) -> None:
    """Add a multiple of one function to another."""
    for column, coefficient in affine.items():
        total[column] = total.get(column, 0.0) + weight * coefficient


def columns_of(affine: Affine) -> list[int]:
    """Return the columns that a function depends on."""
    return [column for column, weight in affine.items() if weight and column != CONSTANT]


def value_at(affine: Affine, point: Floats) -> tuple[float, float]:
    """Return a function's value, and the size of the terms that it is summed from."""
    terms = [w if column == CONSTANT else w * point[column] for column, w in affine.items()]
    return math.fsum(terms), sum(map(abs, terms))


class BoundedBuilder:
    """Adds columns and rows to a model whose linear rows are all known, and imply bounds."""

    def __init__(self, builder: ModelBuilder, lower: Floats, upper: Floats) -> None:
        """The bounds hold at every feasible point."""
        self.builder = builder
        self._implied = list(zip(np.minimum(lower, upper).tolist(), upper.tolist(), strict=True))
        #: Continuous columns that rows make the product of two binaries.
        self.binary_products: set[int] = set()
        #: The component that is being read.
        self.source: Any = None

    def read(self, expression: Any) -> Affine:
        """Return a linear expression."""
        return self.builder.affine(standard_form(self.source, expression), self.source)

    def bounds(self, affine: Affine) -> tuple[float, float]:
        """Return the least and the most that a function can be."""
        least = most = affine.get(CONSTANT, 0.0)
        for column in columns_of(affine):
            ends = self.builder.lower[column], self.builder.upper[column]
            ends = self._implied[column] if column < len(self._implied) else ends
            low, high = sorted(affine[column] * end for end in ends)
            least, most = least + low, most + high
        return float(least), float(most)

    def finite_bounds(self, column: int) -> tuple[float, float]:
        """Return the bounds of a column that a binary must switch off."""
        least, most = self.bounds({column: 1.0})
        if not math.isfinite(most - least):
            name = getattr(self.builder.variables[column], "name", "each variable in a product")
            raise IncompatibleModelError(f"{self.source.name} needs finite bounds on {name}")
        return least, most

    def is_binary(self, column: int) -> bool:
        """Say whether a column is 0 or 1."""
        least, most = self.bounds({column: 1.0})
        is_whole = self.builder.is_integer[column] or column in self.binary_products
        return is_whole and least > -0.5 and most < 1.5

    def require(self, affine: Affine, least: float = -math.inf, most: float = 0.0) -> None:
        """Add the row least <= affine <= most."""
        columns, constant = columns_of(affine), affine.get(CONSTANT, 0.0)
        weights = [affine[column] for column in columns]
        self.builder.add_row(self.source, columns, weights, least - constant, most - constant)

    def new_column(self, least: float, most: float) -> int:
        """Add a continuous column whose bounds were computed, and so carry rounding."""
        least, most = least - SUM_ERROR * abs(least), most + SUM_ERROR * abs(most)
        return self.builder.new_column(
            least if least > -INFINITE else -math.inf, most if most < INFINITE else math.inf
        )

    def column_for(self, affine: Affine, direction: int, ends: Iterable[float] = ()) -> int:
        """Return a column that is at least (1), at most (-1) or exactly (0) a function."""
        ends, columns = tuple(ends) or self.bounds(affine), columns_of(affine)
        is_plain = len(columns) == 1 and affine[columns[0]] == 1 and not affine.get(CONSTANT)
        if is_plain and ends == self.bounds(affine):
            return columns[0]
        column = self.new_column(*ends)
        limits = -math.inf if direction > 0 else 0.0, math.inf if direction < 0 else 0.0
        self.require({**affine, column: -1.0}, *limits)
        return column
