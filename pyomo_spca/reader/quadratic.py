"""Write quadratic forms as sums of squares, and as products that a binary makes linear."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from pyomo_spca.reader.affine import CONSTANT, Affine, columns_of
from pyomo_spca.reader.builder import ModelBuilder, standard_form

#: The coefficients of products of two columns i <= j. `CONSTANT` stands for a column of ones.
Form: TypeAlias = dict[tuple[int, int], float]
#: A convex form on binaries is still made linear if it has at most so many terms for each.
_SPARSE = 8


@dataclass
class Split:
    """linear + Σ root² + switched, where each product in `switched` has a binary."""

    linear: Affine = field(default_factory=dict)
    roots: list[tuple[float, Affine]] = field(default_factory=list)
    switched: Form = field(default_factory=dict)


def expand(products: Iterable[tuple[float, Affine, Affine]]) -> Form:
    """Multiply out a weighted sum of products."""
    form: Form = defaultdict(float)
    for weight, one, other in products:
        for i, a in one.items():
            for j, b in other.items():
                form[min(i, j), max(i, j)] += weight * a * b
    return {pair: weight for pair, weight in form.items() if weight}


def split(
    products: list[tuple[float, Affine, Affine]],
    is_binary: Callable[[int], bool],
    has_squares: bool,
) -> Split | None:
    """Split a sum of products, if it can be. Squares are left whole unless the rest needs them."""
    for keeps in (True, False) if has_squares else (False,):
        found, rest = Split(), []
        for weight, one, other in products:
            columns = columns_of(one)
            if (
                keeps
                and weight > 0
                and one == other
                and not (len(columns) <= 2 and all(map(is_binary, columns)))
            ):
                found.roots.append((weight, one))
            else:
                rest.append((weight, one, other))
        form = expand(rest)
        found.linear = {j: form.pop((i, j)) for i, j in list(form) if i == CONSTANT}
        if all(_take(part, found, is_binary, has_squares) for part in _parts(form)):
            return found
    return None


def _take(form: Form, found: Split, is_binary: Callable[[int], bool], has_squares: bool) -> bool:
    rest = {pair: weight for pair, weight in form.items() if not any(map(is_binary, pair))}
    is_sparse = not rest and len(form) <= _SPARSE * len({i for pair in form for i in pair})
    roots = square_roots(form) if has_squares and not is_sparse else None
    if roots is None:
        found.switched |= {pair: weight for pair, weight in form.items() if pair not in rest}
        roots = square_roots(rest) if has_squares or not rest else None
    found.roots += [(1.0, root) for root in roots or ()]
    return roots is not None


def _parts(form: Form) -> list[Form]:
    """Return the forms on sets of columns that no product links."""
    sets, parts = DisjointSet(i for pair in form for i in pair), defaultdict[int, Form](dict)
    for pair in form:
        sets.merge(*pair)
    for pair, weight in form.items():
        parts[sets[pair[0]]][pair] = weight
    return list(parts.values())


def square_roots(form: Form) -> list[Affine] | None:
    """Return linear functions whose squares sum to a quadratic form, if it is convex."""
    if all(i == j for i, j in form):
        is_convex = min(form.values(), default=1) > 0
        return [{i: math.sqrt(weight)} for (i, _), weight in form.items()] if is_convex else None
    columns, pairs = np.unique(list(form), return_inverse=True)
    matrix = np.zeros((len(columns), len(columns)))
    matrix[tuple(pairs.reshape(-1, 2).T)] = list(form.values())
    if matrix.diagonal().min() <= 0:
        return None
    # A unit diagonal, so that a column in large units cannot hide another's concavity.
    sizes = np.sqrt(matrix.diagonal())
    values, vectors = np.linalg.eigh((matrix + matrix.T) / (2 * np.outer(sizes, sizes)))
    if values[0] < -1e-12 * values[-1]:
        return None
    is_kept = values > 1e-14 * values[-1]
    vectors[np.abs(vectors) < 1e-14] = 0
    roots = (vectors[:, is_kept] * np.sqrt(values[is_kept])).T * sizes
    return [dict(zip(columns.tolist(), root.tolist(), strict=True)) for root in roots]


def rotated_cone(
    form: Form, is_nonnegative: Callable[[int], bool]
) -> tuple[list[Affine], Affine, Affine] | None:
    """Write form <= 0 as Σ root² <= uv with u, v >= 0, and return the roots, u and v."""
    room = {j: -weight for (i, j), weight in form.items() if i == CONSTANT}
    products = {pair: weight for pair, weight in form.items() if pair[0] != CONSTANT}
    squared = {i for (i, j), weight in products.items() if i == j and weight > 0}
    others = [pair for pair in products if squared.isdisjoint(pair)]
    roots = square_roots({pair: w for pair, w in products.items() if pair not in others})
    if roots is None or len(others) > 1:
        return None
    if not others:
        return roots, room, {CONSTANT: 1.0}
    (i, j), spare = others[0], room.pop(CONSTANT, 0.0)
    if products[i, j] > 0 or spare > 0 or room or not (is_nonnegative(i) and is_nonnegative(j)):
        return None
    return (
        roots + ([{CONSTANT: math.sqrt(-spare)}] if spare else []),
        {i: -products[i, j]},
        {j: 1.0},
    )


def read_form(
    builder: ModelBuilder, source: Any, body: Any, sign: int, limit: float
) -> Form | None:
    """Return sign * (body - limit), if its degree is at most two."""
    terms = standard_form(source, body, quadratic=True)
    if terms.nonlinear_expr is not None:
        return None
    pairs = [
        (CONSTANT, CONSTANT),
        *((CONSTANT, j) for j in builder.columns(terms.linear_vars, source)),
    ]
    pairs += [(i, j) for i, j in (builder.columns(pair, source) for pair in terms.quadratic_vars)]
    weights = [terms.constant - limit, *terms.linear_coefs, *terms.quadratic_coefs]
    if not all(map(math.isfinite, weights)):
        raise ValueError(f"{source.name} has a coefficient that is NaN or infinite")
    return expand(
        (sign * float(w), {i: 1.0}, {j: 1.0}) for w, (i, j) in zip(weights, pairs, strict=True)
    )
