"""Portable SIMD for kernels: a Numba type over LLVM vectors.

Vectors support `+ - * / & | ^`, negation, comparisons and `abs`, lane by lane. A scalar operand
is cast to the vector's dtype. Integer lanes wrap around. `lanes` must be a compile-time constant.
LLVM splits a vector that is wider than the CPU's registers.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

IntrinsicDefinition = tuple[Any, Callable[..., Any]] | None  # a signature and its code generator

_I32 = ir.IntType(32)


def allocate_aligned(shape: tuple[int, ...], dtype: Any, allocate: Any = np.empty) -> np.ndarray:
    """Return an array that starts on a cache line, so that no vector straddles two."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    raw: np.ndarray = allocate(size + 64, np.uint8)
    start = -raw.ctypes.data % 64
    return raw[start : start + size].view(dtype).reshape(shape)


def allocate_aligned_zeros(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    return allocate_aligned(shape, dtype, np.zeros)


class Vector(types.Type):
    def __init__(self, dtype: Any, lanes: int) -> None:
        self.dtype = dtype
        self.lanes = lanes
        super().__init__(f"Vector({dtype}, {lanes})")

    @property
    def is_float(self) -> bool:
        return isinstance(self.dtype, types.Float)


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        lane = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(lane, vector.lanes))


class _FixedLanes(types.IntegerLiteral):
    def __unliteral__(self) -> Any:
        return self


register_model(_FixedLanes)(models.IntegerModel)


@intrinsic(prefer_literal=True)
def as_fixed_lanes(typing: Any, lanes: Any) -> IntrinsicDefinition:
    """Return `lanes` as a literal that stays a literal in a call with `*arguments`.

    The result is valid only as a `lanes` argument, not in arithmetic.
    """
    if not isinstance(lanes, types.IntegerLiteral):
        return None
    return _FixedLanes(lanes.literal_value)(lanes), lambda _, __, ___, args: args[0]


def _call_llvm(builder: Any, name: str, result: Any, vector: Vector, *arguments: Any) -> Any:
    suffix = f"v{vector.lanes}{'f' if vector.is_float else 'i'}{vector.dtype.bitwidth}"
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    function = cgutils.get_or_insert_function(builder.module, signature, f"llvm.{name}.{suffix}")
    return builder.call(function, arguments)


def _get_vector_address(
    context: Any, builder: Any, signature: Any, arguments: Any, vector: Vector
) -> Any:
    array = context.make_array(signature.args[0])(context, builder, arguments[0])
    index = context.cast(builder, arguments[1], signature.args[1], types.intp)
    lanes = index.type(vector.lanes)
    if context.enable_boundscheck:
        cgutils.do_boundscheck(context, builder, index, builder.sdiv(array.nitems, lanes))
    pointer = builder.gep(array.data, [builder.mul(index, lanes)], inbounds=True)
    return builder.bitcast(pointer, context.get_value_type(vector).as_pointer())


@intrinsic(prefer_literal=True)
def load(typing: Any, array: Any, index: Any, lanes: Any) -> IntrinsicDefinition:
    """Return vector `index` of a C-contiguous array, viewed as a flat sequence of vectors."""
    if not isinstance(lanes, types.IntegerLiteral) or array.layout != "C":
        return None
    vector = Vector(array.dtype, lanes.literal_value)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(
            _get_vector_address(context, builder, signature, arguments, vector), align=1
        )

    return vector(array, index, lanes), generate


@intrinsic
def load_int(typing: Any, array: Any, index: Any) -> IntrinsicDefinition:
    """Return `array.flat[index]` as an int64, without Numba's test for a negative index."""
    single = Vector(array.dtype, 1)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = _get_vector_address(context, builder, signature, arguments, single)
        value = builder.load(builder.bitcast(address, address.type.pointee.element.as_pointer()))
        return context.cast(builder, value, array.dtype, types.int64)

    return types.int64(array, index), generate


@intrinsic
def prefetch(typing: Any, array: Any, index: Any) -> IntrinsicDefinition:
    """Prefetch `array.flat[index]` into the cache. An out-of-bounds `index` is safe."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data = context.make_array(array)(context, builder, arguments[0]).data
        address = builder.bitcast(builder.gep(data, [arguments[1]]), cgutils.voidptr_t)
        function_type = ir.FunctionType(ir.VoidType(), [address.type, _I32, _I32, _I32])
        function = cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0")
        builder.call(function, [address, _I32(0), _I32(2), _I32(1)])  # read, L2, data cache
        return context.get_dummy_value()

    return types.none(array, types.int64), generate


@intrinsic
def store(typing: Any, array: Any, index: Any, vector: Any) -> IntrinsicDefinition:
    """Write `vector` to the elements that `load(array, index, lanes)` reads."""
    if array.dtype != vector.dtype or array.layout != "C":
        return None

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = _get_vector_address(context, builder, signature, arguments, vector)
        builder.store(arguments[2], address, align=1)
        return context.get_dummy_value()

    return types.none(array, index, vector), generate


def _as_vector(context: Any, builder: Any, value: Any, value_type: Any, vector: Vector) -> Any:
    if isinstance(value_type, Vector):
        return value
    lane = context.cast(builder, value, value_type, vector.dtype)
    empty = ir.Constant(context.get_value_type(vector), ir.Undefined)
    first = builder.insert_element(empty, lane, _I32(0))
    return builder.shuffle_vector(first, empty, ir.VectorType(_I32, vector.lanes)(None))


def _get_common_type(*operand_types: Any) -> Vector | None:
    """Return the operands' common vector type, ignoring scalars, or None if there is none."""
    non_scalars = [
        value_type
        for value_type in dict.fromkeys(operand_types)
        if not isinstance(value_type, types.Number)
    ]
    if len(non_scalars) == 1 and isinstance(non_scalars[0], Vector):
        return non_scalars[0]
    return None


def _broadcast_operands(
    context: Any, builder: Any, operand_types: Any, values: Any
) -> tuple[Any, list[Any]]:
    vector: Any = _get_common_type(*operand_types)
    operands = [
        _as_vector(context, builder, value, value_type, vector)
        for value, value_type in zip(values, operand_types, strict=True)
    ]
    return vector, operands


@intrinsic(prefer_literal=True)
def splat(typing: Any, value: Any, dtype: Any, lanes: Any) -> IntrinsicDefinition:
    """Return a vector of `dtype` with `value` in every lane."""
    if not isinstance(lanes, types.IntegerLiteral):
        return None
    vector = Vector(dtype.dtype, lanes.literal_value)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _as_vector(context, builder, arguments[0], signature.args[0], vector)

    return vector(value, dtype, lanes), generate


@intrinsic
def broadcast_like(typing: Any, value: Any, like: Any) -> IntrinsicDefinition:
    """Return a vector of the same type as `like`, with `value` in every lane."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _as_vector(context, builder, arguments[0], value, like)

    return like(value, like), generate


@intrinsic
def select(typing: Any, mask: Any, if_true: Any, if_false: Any) -> IntrinsicDefinition:
    """Return `if_true` in the lanes where `mask` is set, and `if_false` in the others."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        _, choices = _broadcast_operands(context, builder, signature.args[1:], arguments[1:])
        return builder.select(arguments[0], *choices)

    vector = _get_common_type(if_true, if_false)
    return vector and (vector(mask, if_true, if_false), generate)


def _compare(builder: Any, vector: Vector, symbol: str, left: Any, right: Any) -> Any:
    if vector.is_float:
        return builder.fcmp_ordered(symbol, left, right)  # false for NaN
    compare = builder.icmp_signed if vector.dtype.signed else builder.icmp_unsigned
    return compare(symbol, left, right)


def _clip(builder: Any, vector: Vector, symbol: str, value: Any, bound: Any) -> Any:
    return builder.select(_compare(builder, vector, symbol, value, bound), bound, value)


def _define_min_max(symbol: str, left: Any, right: Any) -> IntrinsicDefinition:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector, operands = _broadcast_operands(context, builder, signature.args, arguments)
        return _clip(builder, vector, symbol, *operands)

    vector = _get_common_type(left, right)
    return vector and (vector(left, right), generate)


@intrinsic
def minimum(typing: Any, left: Any, right: Any) -> IntrinsicDefinition:
    """Return the lane-wise minimum; `left` where either operand is NaN."""
    return _define_min_max(">", left, right)


@intrinsic
def maximum(typing: Any, left: Any, right: Any) -> IntrinsicDefinition:
    """Return the lane-wise maximum; `left` where either operand is NaN."""
    return _define_min_max("<", left, right)


@intrinsic
def sqrt(typing: Any, vector: Any) -> IntrinsicDefinition:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _call_llvm(builder, "sqrt", arguments[0].type, vector, arguments[0])

    return vector(vector), generate


def _evaluate_polynomial(builder: Any, x: Any, coefficients: list[float]) -> Any:
    """Emit Horner's rule without fused operations, so that every CPU rounds identically."""
    total = x.type(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = builder.fadd(builder.fmul(total, x), x.type(coefficient))
    return total


@intrinsic
def exp(typing: Any, vector: Any) -> IntrinsicDefinition:
    """Return exp, accurate to a few ULP up to ±40 in float32 and ±300 in float64.

    Inputs are clipped to that range, so that the result's square is neither infinite nor subnormal.
    """
    width = vector.dtype.bitwidth
    info = np.finfo(vector.dtype.name)
    clip_limit = 40.0 if width == 32 else 300.0
    degree = 6 if width == 32 else 12

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        float_type = arguments[0].type
        int_type = ir.VectorType(ir.IntType(width), vector.lanes)
        x = _clip(builder, vector, "<", arguments[0], float_type(-clip_limit))
        x = _clip(builder, vector, ">", x, float_type(clip_limit))
        # This sum rounds x / ln 2 to an integer, and leaves it in the lowest bits.
        rounder = float_type(1.5 * 2.0**info.nmant + info.maxexp - 1)
        rounded = builder.fadd(builder.fmul(x, float_type(1 / math.log(2))), rounder)
        exponent = builder.fsub(rounded, rounder)
        for part in 0.693359375, -2.1219444005469057e-4:  # of ln 2; the first product is exact
            x = builder.fsub(x, builder.fmul(exponent, float_type(part)))
        series = _evaluate_polynomial(
            builder, x, [1 / math.factorial(n) for n in range(degree + 1)]
        )
        power = builder.shl(builder.bitcast(rounded, int_type), int_type(info.nmant))
        return builder.fmul(series, builder.bitcast(power, float_type))

    return vector(vector), generate


@intrinsic
def log(typing: Any, vector: Any) -> IntrinsicDefinition:
    """Return log, accurate to a few ULP for positive normal numbers, and finite at 0."""
    width = vector.dtype.bitwidth
    mantissa = np.finfo(vector.dtype.name).nmant
    sqrt_half_bits = int(np.array(0.5**0.5, vector.dtype.name).view(f"int{width}"))
    coefficients = [2 / (2 * n + 1) for n in range(5 if width == 32 else 10)]

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        float_type = arguments[0].type
        int_type = ir.VectorType(ir.IntType(width), vector.lanes)
        bits = builder.bitcast(arguments[0], int_type)
        exponent = builder.ashr(builder.sub(bits, int_type(sqrt_half_bits)), int_type(mantissa))
        near_one = builder.bitcast(
            builder.sub(bits, builder.shl(exponent, int_type(mantissa))), float_type
        )
        z = builder.fdiv(
            builder.fsub(near_one, float_type(1.0)), builder.fadd(near_one, float_type(1.0))
        )
        series = builder.fmul(z, _evaluate_polynomial(builder, builder.fmul(z, z), coefficients))
        exponent_log = builder.fmul(builder.sitofp(exponent, float_type), float_type(math.log(2)))
        return builder.fadd(exponent_log, series)

    return vector(vector), generate


@intrinsic
def multiply_add(typing: Any, a: Any, b: Any, c: Any) -> IntrinsicDefinition:
    """Return a * b + c, in one instruction where the CPU has it. Only then is it rounded once."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _call_llvm(builder, "fmuladd", arguments[0].type, a, *arguments)

    return a(a, a, a), generate


@intrinsic
def widen(typing: Any, vector: Any) -> IntrinsicDefinition:
    """Convert to 64-bit lanes of the same kind (integer or float)."""
    wide = Vector(types.float64 if vector.is_float else types.int64, vector.lanes)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        if vector.is_float:
            extend = builder.fpext
        elif vector.dtype.signed:
            extend = builder.sext
        else:
            extend = builder.zext
        return extend(arguments[0], context.get_value_type(wide))

    return wide(vector), generate


@intrinsic
def round_to_int32(typing: Any, vector: Any) -> IntrinsicDefinition:
    rounded = Vector(types.int32, vector.lanes)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        integral = _call_llvm(builder, "rint", arguments[0].type, vector, arguments[0])
        return builder.fptosi(integral, context.get_value_type(rounded))

    return rounded(vector), generate


def _reduce_lanes(builder: Any, value: Any, combine: Callable[[Any, Any], Any]) -> Any:
    """Combine the lanes pairwise, in an order that is the same on every CPU."""
    while half := value.type.count // 2:
        low, high = (
            builder.shuffle_vector(value, value, ir.VectorType(_I32, half)(list(part)))
            for part in (range(half), range(half, 2 * half))
        )
        value = combine(low, high)
    return builder.extract_element(value, _I32(0))


@intrinsic
def sum_lanes(typing: Any, vector: Any) -> IntrinsicDefinition:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _reduce_lanes(
            builder, arguments[0], builder.fadd if vector.is_float else builder.add
        )

    return vector.dtype(vector), generate


@intrinsic
def to_bits(typing: Any, mask: Any) -> IntrinsicDefinition:
    """Pack a comparison's lanes into an integer, lane 0 lowest."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.zext(builder.bitcast(arguments[0], ir.IntType(mask.lanes)), ir.IntType(64))

    return types.int64(mask), generate


@intrinsic(prefer_literal=True)
def from_bits(typing: Any, bits: Any, lanes: Any) -> IntrinsicDefinition:
    """Unpack the low `lanes` bits into a mask: the inverse of `to_bits`."""
    if not isinstance(lanes, types.IntegerLiteral):
        return None
    mask = Vector(types.boolean, lanes.literal_value)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        low = builder.trunc(arguments[0], ir.IntType(mask.lanes))
        return builder.bitcast(low, context.get_value_type(mask))

    return mask(types.int64, lanes), generate


@intrinsic
def count_bits(typing: Any, word: Any) -> IntrinsicDefinition:
    return types.int64(types.int64), lambda _, builder, __, args: builder.ctpop(args[0])


@intrinsic
def count_trailing_zeros(typing: Any, word: Any) -> IntrinsicDefinition:
    """Return the position of the lowest set bit of a non-zero word."""
    zero_is_poison = cgutils.true_bit
    return types.int64(types.int64), lambda _, builder, __, args: builder.cttz(
        args[0], zero_is_poison
    )


def _define_operator(function: Any, infer_type: Any, generate: Any) -> None:
    type_callable(function)(lambda _: infer_type)
    for operand_types in (Vector, Vector), (Vector, types.Number), (types.Number, Vector):
        lower_builtin(function, *operand_types)(generate)


def _define_arithmetic(name: str, int_instruction: str, float_instruction: str | None) -> None:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector, operands = _broadcast_operands(context, builder, signature.args, arguments)
        return getattr(builder, str(float_instruction if vector.is_float else int_instruction))(
            *operands
        )

    for function in getattr(operator, f"__{name}__"), getattr(operator, f"__i{name}__"):
        _define_operator(function, lambda left, right: _get_common_type(left, right), generate)


def _define_comparison(function: Any, symbol: str) -> None:
    def infer_type(left: Any, right: Any) -> Any:
        vector = _get_common_type(left, right)
        return vector and Vector(types.boolean, vector.lanes)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector, operands = _broadcast_operands(context, builder, signature.args, arguments)
        return _compare(builder, vector, symbol, *operands)

    _define_operator(function, infer_type, generate)


@type_callable(operator.neg)
@type_callable(abs)
def _infer_unary_type(typing: Any) -> Any:
    return lambda vector: vector if isinstance(vector, Vector) else None


@lower_builtin(operator.neg, Vector)
def _generate_negation(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return (builder.fneg if signature.args[0].is_float else builder.neg)(arguments[0])


@lower_builtin(abs, Vector)
def _generate_abs(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    vector = signature.args[0]
    value = arguments[0]
    if vector.is_float:
        return _call_llvm(builder, "fabs", value.type, vector, value)
    return _call_llvm(builder, "abs", value.type, vector, value, cgutils.false_bit)


_define_arithmetic("add", "add", "fadd")
_define_arithmetic("sub", "sub", "fsub")
_define_arithmetic("mul", "mul", "fmul")
_define_arithmetic("truediv", "sdiv", "fdiv")
_define_arithmetic("and", "and_", None)
_define_arithmetic("or", "or_", None)
_define_arithmetic("xor", "xor", None)
_define_comparison(operator.lt, "<")
_define_comparison(operator.le, "<=")
_define_comparison(operator.gt, ">")
_define_comparison(operator.ge, ">=")
