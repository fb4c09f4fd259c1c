"""Sixteen single-precision numbers that a kernel treats as one.

The compiler vectorises a loop over a hundred entries badly: its tests for overlap and its remainder
take longer than the loop. Kernels on small matrices therefore name their vectors themselves. LLVM
maps them to whatever registers the processor has.

The functions here exist only inside kernels. Arithmetic is entry by entry, and a number stands for
sixteen copies of itself. Arrays are C-contiguous, and no index is checked.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

WIDTH = 16

_MACHINE_TYPE = ir.VectorType(ir.FloatType(), WIDTH)
_INDEX = ir.IntType(32)


class _VectorType(types.Type):
    """The type of a vector, as numba sees it."""


_VECTOR = _VectorType("Vector")
register_model(_VectorType)(
    lambda manager, kind: models.PrimitiveModel(manager, kind, _MACHINE_TYPE)
)


def padded(size: int) -> int:
    """Return the least multiple of the width that is at least `size`."""
    return -(-size // WIDTH) * WIDTH


def aligned_zeros(*shape: int) -> Any:
    """Return an array in which no vector straddles two lines of the cache."""
    size = int(np.multiply.reduce(shape))
    memory = np.zeros(size + WIDTH, np.float32)
    start = -(memory.ctypes.data // 4) % WIDTH
    return memory[start : start + size].reshape(shape)


def _shuffle(builder: Any, first: Any, second: Any, places: list[int]) -> Any:
    return builder.shuffle_vector(first, second, ir.Constant(ir.VectorType(_INDEX, WIDTH), places))


def _as_vector(context: Any, builder: Any, value: Any, kind: Any) -> Any:
    if kind == _VECTOR:
        return value
    number = context.cast(builder, value, kind, types.float32)
    vector = builder.insert_element(_MACHINE_TYPE(ir.Undefined), number, _INDEX(0))
    return _shuffle(builder, vector, vector, [0] * WIDTH)


def _address(context: Any, builder: Any, kind: Any, array: Any, row: Any, column: Any) -> Any:
    assert kind.layout == "C" and kind.ndim == 2 and kind.dtype == types.float32  # noqa: PT018
    view = context.make_array(kind)(context, builder, array)
    entry = cgutils.get_item_pointer(context, builder, kind, view, [row, column])
    return builder.bitcast(entry, _MACHINE_TYPE.as_pointer())


def _entrywise(result: Callable[..., Any], *kinds: Any) -> Any:
    """Return the signature and the code of an intrinsic. `result` writes its instructions."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pairs = zip(values, signature.args, strict=True)
        return result(builder, *(_as_vector(context, builder, *pair) for pair in pairs))

    return _VECTOR(*kinds), lower


def _define_operator(function: Any, instruction: str) -> None:
    def result(builder: Any, a: Any, b: Any) -> Any:
        return getattr(builder, instruction)(a, b, flags=("contract",))

    type_callable(function)(lambda _: lambda a, b: _VECTOR if _VECTOR in (a, b) else None)
    for kinds in ((_VECTOR, _VECTOR), (_VECTOR, types.Number), (types.Number, _VECTOR)):
        lower_builtin(function, *kinds)(_entrywise(result, *kinds)[1])


_define_operator(operator.add, "fadd")
_define_operator(operator.iadd, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")
_define_operator(operator.truediv, "fdiv")

_intrinsic: Callable[[Any], Any] = intrinsic


@_intrinsic
def spread(_: Any, number: Any) -> Any:
    """Return sixteen copies of a number."""
    return _entrywise(lambda _, vector: vector, number)


@_intrinsic
def if_above(_: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    """Return `then` where a > b, and `otherwise` elsewhere."""

    def result(builder: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">", a, b), then, otherwise)

    return _entrywise(result, a, b, then, otherwise)


@_intrinsic
def root(_: Any, vector: Any) -> Any:
    """Return the square roots."""

    def result(builder: Any, vector: Any) -> Any:
        kind = ir.FunctionType(_MACHINE_TYPE, [_MACHINE_TYPE])
        function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.sqrt.v{WIDTH}f32")
        return builder.call(function, [vector])

    return _entrywise(result, vector)


@_intrinsic
def load(_: Any, array: Any, row: Any, column: Any) -> Any:
    """Return array[row, column : column + 16]."""

    def lower(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return builder.load(_address(context, builder, array, *values), align=4)

    return _VECTOR(array, types.intp, types.intp), lower


@_intrinsic
def store(_: Any, array: Any, row: Any, column: Any, vector: Any) -> Any:
    """Set array[row, column : column + 16]."""

    def lower(context: Any, builder: Any, _: Any, values: Any) -> None:
        builder.store(values[3], _address(context, builder, array, *values[:3]), align=4)

    return types.void(array, types.intp, types.intp, _VECTOR), lower


@_intrinsic
def transpose_tile(_: Any, array: Any, row: Any, column: Any, out: Any, out_row: Any) -> Any:
    """Write the transpose of the 16 x 16 tile that begins at (row, column) to `out`.

    There it begins at (out_row, row).
    """

    def lower(context: Any, builder: Any, _: Any, values: Any) -> None:
        source, row, column, target, out_row = values
        steps, half = [row.type(i) for i in range(WIDTH)], WIDTH // 2
        starts = [
            _address(context, builder, array, source, builder.add(row, i), column) for i in steps
        ]
        rows = [builder.load(start, align=4) for start in starts]
        # Interleaving the two halves of the rows rotates the eight bits of (i, j) by one.
        for _ in range(4):
            rows = [
                _shuffle(builder, a, b, [at + j // 2 + WIDTH * (j % 2) for j in range(WIDTH)])
                for a, b in zip(rows[:half], rows[half:], strict=True)
                for at in (0, half)
            ]
        for i, vector in zip(steps, rows, strict=True):
            start = _address(context, builder, out, target, builder.add(out_row, i), row)
            builder.store(vector, start, align=4)

    return types.void(array, types.intp, types.intp, out, types.intp), lower
