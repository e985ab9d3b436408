"""Eight float32 values as one Numba type, which LLVM maps to the processor's vector registers.

Explicit vectors keep every lane's arithmetic the same, so a row's result never depends on its place in a
batch. Memory is reached by address, with no check.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import njit, types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, lower_cast, models, register_model, type_callable

LANES = 8
FLOAT_BYTES = 4
VECTOR_BYTES = LANES * FLOAT_BYTES

# Adding this rounds a small number to a whole one, and leaves 127 more than that in the lowest bits.
_ROUNDER = 1.5 * 2**23 + 127
_LN_2 = float(np.log(2))
# e^-60 is far below rounding, and stopping there keeps products clear of slow, denormal numbers.
_LOWEST_EXPONENT = -60.0

_FLOAT, _INT = ir.FloatType(), ir.IntType(32)
_FLOATS, _INTS = ir.VectorType(_FLOAT, LANES), ir.VectorType(_INT, LANES)

# Compiled code here allocates nothing, so it needs none of the reference counts that would slow its loops.
OPTIONS = {"error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
# For functions that only compiled code calls. A loop of its own keeps the registers to itself.
inlined = njit(forceinline=True, no_cpython_wrapper=True, **OPTIONS)
called = njit(no_cpython_wrapper=True, **OPTIONS)


class _VectorType(types.Type):
    def __init__(self) -> None:
        super().__init__(name="float32x8")


_VECTOR = _VectorType()


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _FLOATS)


def _shuffle(builder: Any, first: Any, second: Any, lanes: list[int]) -> Any:
    return builder.shuffle_vector(first, second, ir.Constant(_INTS, lanes))


@lower_cast(types.Number, _VectorType)
def _broadcast(context: Any, builder: Any, source: Any, target: Any, value: Any) -> Any:
    single = context.cast(builder, value, source, types.float32)
    vector = builder.insert_element(ir.Constant(_FLOATS, None), single, _INT(0))
    return _shuffle(builder, vector, vector, [0] * LANES)


def _lowered(emit: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap `emit(builder, *vectors)` for Numba, with any number among its arguments broadcast."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pairs = zip(values, signature.args, strict=True)
        return emit(builder, *(context.cast(builder, value, kind, _VECTOR) for value, kind in pairs))

    return lower


def _define_operator(function: Any, instruction: str) -> None:
    type_callable(function)(lambda context: lambda a, b: _VECTOR if _VECTOR in (a, b) else None)
    for kinds in ((_VectorType, _VectorType), (_VectorType, types.Number), (types.Number, _VectorType)):
        lower_builtin(function, *kinds)(_lowered(lambda builder, a, b: getattr(builder, instruction)(a, b)))


for _name, _instruction in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    _define_operator(getattr(operator, _name), _instruction)
    _define_operator(getattr(operator, f"i{_name}"), _instruction)


def _call(builder: Any, name: str, *vectors: Any) -> Any:
    kind = ir.FunctionType(_FLOATS, [_FLOATS] * len(vectors))
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}.v8f32"), vectors)


@intrinsic
def broadcast(context: Any, value: Any) -> Any:
    return _VECTOR(value), _lowered(lambda builder, vector: vector)


@intrinsic
def lanes(context: Any) -> Any:
    """Return the vector of 0 to 7."""
    return _VECTOR(), _lowered(lambda builder: ir.Constant(_FLOATS, list(map(float, range(LANES)))))


@intrinsic
def multiply_add(context: Any, a: Any, b: Any, c: Any) -> Any:
    return _VECTOR(a, b, c), _lowered(lambda builder, *vectors: _call(builder, "fmuladd", *vectors))


@intrinsic
def absolute(context: Any, a: Any) -> Any:
    return _VECTOR(a), _lowered(lambda builder, vector: _call(builder, "fabs", vector))


def _selection(relation: str) -> Any:
    def emit(builder: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
        return builder.select(builder.fcmp_ordered(relation, a, b), then, otherwise)

    def select(context: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
        return _VECTOR(a, b, then, otherwise), _lowered(emit)

    return intrinsic(select)


# Each takes (a, b, then, otherwise). A NaN in a or b gives `otherwise`.
if_less, if_equal = _selection("<"), _selection("==")


@intrinsic
def any_less(context: Any, a: Any, b: Any) -> Any:
    def emit(builder: Any, a: Any, b: Any) -> Any:
        bits = builder.bitcast(builder.fcmp_ordered("<", a, b), ir.IntType(LANES))
        return builder.icmp_unsigned("!=", bits, bits.type(0))

    return types.boolean(a, b), _lowered(emit)


@intrinsic
def lane_sum(context: Any, a: Any) -> Any:
    def emit(builder: Any, vector: Any) -> Any:
        for distance in (4, 2, 1):
            vector = builder.fadd(
                vector, _shuffle(builder, vector, vector, [i ^ distance for i in range(LANES)])
            )
        return builder.extract_element(vector, _INT(0))

    return types.float32(a), _lowered(emit)


@intrinsic
def _low_bits_as_exponent(context: Any, a: Any) -> Any:
    def emit(builder: Any, vector: Any) -> Any:
        return builder.bitcast(builder.shl(builder.bitcast(vector, _INTS), ir.Constant(_INTS, 23)), _FLOATS)

    return _VECTOR(a), _lowered(emit)


@intrinsic
def _exponent(context: Any, a: Any) -> Any:
    """Return ⌊log₂ a⌋ for a positive, normal a."""

    def emit(builder: Any, vector: Any) -> Any:
        biased = builder.lshr(builder.bitcast(vector, _INTS), ir.Constant(_INTS, 23))
        return builder.sitofp(builder.sub(biased, ir.Constant(_INTS, 127)), _FLOATS)

    return _VECTOR(a), _lowered(emit)


@intrinsic
def load(context: Any, address: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(builder.inttoptr(values[0], _FLOATS.as_pointer()), align=1)

    return _VECTOR(types.intp), lower


@intrinsic
def load_bytes(context: Any, address: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pointer = builder.inttoptr(values[0], ir.VectorType(ir.IntType(8), LANES).as_pointer())
        return builder.uitofp(builder.load(pointer, align=1), _FLOATS)

    return _VECTOR(types.intp), lower


@intrinsic
def store(context: Any, address: Any, vector: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store(values[1], builder.inttoptr(values[0], _FLOATS.as_pointer()), align=1)

    return types.none(types.intp, _VECTOR), lower


@intrinsic
def prefetch(context: Any, address: Any) -> Any:
    """Ask for a line of memory early. Any address will do."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> None:
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, _INT, _INT, _INT])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [builder.inttoptr(values[0], cgutils.voidptr_t), _INT(0), _INT(3), _INT(1)])

    return types.none(types.intp), lower


@intrinsic
def transposed(context: Any, rows: Any) -> Any:
    """Transpose a tuple of eight vectors into the tuple of their columns."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vectors = cgutils.unpack_tuple(builder, values[0])
        # Each round interleaves pairs of vectors: by single values, by twos, then by halves.
        for distance, low, high in (
            (1, [0, 8, 1, 9, 4, 12, 5, 13], 2),
            (2, [0, 1, 8, 9, 4, 5, 12, 13], 2),
            (4, [0, 1, 2, 3, 8, 9, 10, 11], 4),
        ):
            pairs = [
                (vectors[i & ~distance], vectors[i | distance], bool(i & distance)) for i in range(LANES)
            ]
            vectors = [
                _shuffle(builder, a, b, [lane + high * upper for lane in low]) for a, b, upper in pairs
            ]
        return context.make_tuple(
            builder, signature.return_type, [vectors[i] for i in (0, 2, 1, 3, 4, 6, 5, 7)]
        )

    return rows(rows), lower


@inlined
def at_least(a: Any, floor: Any) -> Any:
    """Return the greater of the two. A NaN in `a` stays."""
    return if_less(a, floor, floor, a)


@inlined
def exp(x: Any) -> Any:
    """Compute exp(x) for x ≤ 0, as a power of 2 times a polynomial of the remainder."""
    x = at_least(x, _LOWEST_EXPONENT)
    rounded = multiply_add(x, 1 / _LN_2, _ROUNDER)
    r = multiply_add(rounded - _ROUNDER, -_LN_2, x)
    # Near the least relative error on |r| ≤ ln 2 / 2, which is under that of float32.
    square = r * r
    high = multiply_add(square, 0.00138146, multiply_add(r, 0.00836871, 0.04166839))
    series = multiply_add(multiply_add(high, square, multiply_add(r, 0.16666521, 0.49999994)), square, r + 1)
    return series * _low_bits_as_exponent(rounded)


@inlined
def log(x: Any) -> Any:
    """Compute ln x for a positive x, by the series of artanh."""
    power = _exponent(x * 2**0.5)
    mantissa = x * _low_bits_as_exponent(_ROUNDER - power)
    z = (mantissa - 1) / (mantissa + 1)
    square = z * z
    series = multiply_add(multiply_add(multiply_add(square, 2 / 9, 2 / 7), square, 2 / 5), square, 2 / 3)
    return multiply_add(power, _LN_2, multiply_add(series, square, 2.0) * z)
