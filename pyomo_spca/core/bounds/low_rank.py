"""Run the splitting on a small matrix without leaving compiled code.

There an eigendecomposition would take far longer than the rest of a step. The iterate Z moves
slowly and has few positive eigenvalues, so an orthonormal basis Q of a few columns follows them
by power steps. The projection on X ⪰ 0 is taken as Q H₊ Q', where H₊ = (H + H sign(H)) / 2 is the
positive part of H = Q'ZQ. That needs nothing but products. It is only approximate, which can cost
a bound its strength but not its validity.
"""

from __future__ import annotations

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from pyomo_spca.core.bounds.reflection import Iterates, reflect
from pyomo_spca.core.common.arrays import Singles
from pyomo_spca.core.common.compiled import kernel, subroutine
from pyomo_spca.core.common.vectors import WIDTH, aligned_zeros, load, spread, store, transpose_tile

#: Eigenvalues of H below this fraction of the largest may get the wrong sign.
_RESOLUTION = 0.004


class Basis(NamedTuple):
    """The basis Q, and the working space of a projection."""

    vectors: Singles
    #: Room for a matrix of Q's shape, for one of its transpose's, and for four of H's.
    image: Singles
    transposed: Singles
    squares: Singles


def new_basis(size: int, width: int) -> Basis:
    """Return a random basis for iterates of this size. Both numbers are whole vectors."""
    memory = aligned_zeros(3 * size + 4 * width, width)
    memory[:size] = _random_columns(size, width)
    return Basis(
        memory[:size],
        memory[size : 2 * size],
        memory[2 * size : 3 * size].reshape(width, size),
        memory[3 * size :].reshape(4, width, width),
    )


def rank_of(basis: Basis) -> float:
    """Return about how many positive eigenvalues the last projection kept."""
    sign = basis.squares[1]
    return float(sign.trace() + len(sign)) / 2


@lru_cache(16)
def _random_columns(size: int, width: int) -> Singles:
    return np.random.default_rng(0).standard_normal((size, width), np.float32) / math.sqrt(size)


@kernel
def iterate(
    iterates: Iterates, basis: Basis, k: int, shift: float, least: float, steps: int
) -> float:
    """Take so many steps, and return what `reflect` last did.

    They leave X = `basis.image` @ `basis.transposed`. The power steps are on Z + shift I, and go
    astray if Z has an eigenvalue below -2 shift.
    """
    vectors, image, transposed, squares = basis
    trace_price = 0.0
    for _ in range(steps):
        # Q becomes an orthonormal basis of (Z + shift I) Q.
        _multiply(iterates.lifted, vectors, image)
        _combine(1.0, image, shift, vectors)
        _transpose(image, transposed)
        _multiply(transposed, image, squares[0])
        _invert_factor(squares[0], squares[1])
        _transpose(squares[1], squares[0])
        _multiply(image, squares[0], vectors)

        _multiply(iterates.lifted, vectors, image)
        _transpose(vectors, transposed)
        _multiply(transposed, image, squares[0])
        _keep_positive_part(squares[0], squares[1], squares[2], squares[3])
        _multiply(vectors, squares[0], image)
        _multiply(image, transposed, iterates.projected)
        trace_price = reflect(iterates, k, 0.0, least)
    return trace_price


@subroutine
def _multiply(left: Singles, right: Singles, out: Singles) -> None:
    """Write left @ right. Eight sums at a time keep the processor's multipliers busy."""
    for i in range(0, len(left), 8):
        for j in range(0, right.shape[1], WIDTH):
            a = b = c = d = e = f = g = h = spread(0)
            for at in range(len(right)):
                row = load(right, at, j)
                a, b = a + left[i, at] * row, b + left[i + 1, at] * row
                c, d = c + left[i + 2, at] * row, d + left[i + 3, at] * row
                e, f = e + left[i + 4, at] * row, f + left[i + 5, at] * row
                g, h = g + left[i + 6, at] * row, h + left[i + 7, at] * row
            store(out, i, j, a)
            store(out, i + 1, j, b)
            store(out, i + 2, j, c)
            store(out, i + 3, j, d)
            store(out, i + 4, j, e)
            store(out, i + 5, j, f)
            store(out, i + 6, j, g)
            store(out, i + 7, j, h)


@subroutine
def _combine(a: float, out: Singles, b: float, other: Singles) -> None:
    """Replace `out` by a * out + b * other."""
    for i in range(len(out)):
        for j in range(0, out.shape[1], WIDTH):
            store(out, i, j, a * load(out, i, j) + b * load(other, i, j))


@subroutine
def _transpose(array: Singles, out: Singles) -> None:
    for i in range(0, len(array), WIDTH):
        for j in range(0, len(out), WIDTH):
            transpose_tile(array, i, j, out, j)


@subroutine
def _invert_factor(gram: Singles, out: Singles) -> None:
    """Write the inverse of the Cholesky factor of `gram`, which is overwritten."""
    size = len(gram)
    for i in range(size):
        for j in range(0, size, WIDTH):
            store(out, i, j, spread(0))
        out[i, i] = 1.0
        gram[i, i] = gram[i, i] * (1 + 1e-6) + 1e-20  # Dependent columns still give a pivot.
    for i in range(size):
        scale = 1 / math.sqrt(abs(gram[i, i]))
        for j in range(0, i + 1, WIDTH):
            row = scale * load(out, i, j)
            store(out, i, j, row)
            for below in range(i + 1, size):
                store(out, below, j, load(out, below, j) - scale * gram[i, below] * row)
        for j in range(i - i % WIDTH, size, WIDTH):
            row = scale * load(gram, i, j)
            for below in range(i + 1, size):
                store(gram, below, j, load(gram, below, j) - scale * gram[i, below] * row)


@subroutine
def _keep_positive_part(square: Singles, sign: Singles, work: Singles, cube: Singles) -> None:
    """Replace H by H₊. The sign comes from Newton-Schulz steps, S to aS - bS³."""
    _transpose(square, work)
    _combine(0.5, square, 0.5, work)
    _multiply(square, square, work)
    # The largest row sum of H² is at least its largest eigenvalue.
    largest = 1e-30
    for i in range(len(work)):
        total = 0.0
        for j in range(len(work)):
            total += abs(work[i, j])
        largest = total if total > largest else largest
    _combine(0.0, sign, 0.999 / math.sqrt(largest), square)
    least = _RESOLUTION
    while least < 0.995:
        # This cubic maps [least, 1] into the narrowest interval that ends at 1.
        stretch = math.sqrt(3 / (1 + least + least * least))
        a, b = 1.5 * stretch, 0.5 * stretch * stretch * stretch
        least = a - b
        _multiply(sign, sign, work)
        _multiply(sign, work, cube)
        _combine(a, sign, -b, cube)
    _multiply(square, sign, work)
    _transpose(work, cube)
    _combine(0.25, work, 0.25, cube)
    _combine(0.5, square, 1.0, work)
