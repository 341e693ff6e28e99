"""Vector instructions for decoding and reducing dosages. Offsets are flat, and bounds are not checked."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from gwasbma.kernels.lanes import LANES

_INT32, _BYTES = ir.IntType(32), ir.VectorType(ir.IntType(8), 64)


def _get_pointer(context: Any, builder: Any, array_type: Any, location: Any, target: Any) -> Any:
    array, offset = location
    data = context.make_array(array_type)(context, builder, array).data
    return builder.bitcast(builder.gep(data, [offset]), target.as_pointer())


def _call_intrinsic(builder: Any, name: str, result: Any, arguments: list[Any], **flags: Any) -> Any:
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments, **flags)


@intrinsic
def prefetch_line(typing_context: Any, array: Any, offset: Any) -> Any:
    """Start to load a cache line into the second-level cache. `offset` may be out of bounds."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer = _get_pointer(context, builder, array, arguments, ir.IntType(8))
        _call_intrinsic(builder, "llvm.prefetch.p0", ir.VoidType(), [pointer, *map(_INT32, (0, 2, 1))])

    return types.void(array, types.intp), generate_code


@intrinsic
def sum_floats(typing_context: Any, vector: Any) -> Any:
    """Sum the lanes of float32 `Lanes`, pairwise."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        name, zero = f"llvm.vector.reduce.fadd.v{LANES}f32", ir.FloatType()(-0.0)
        return _call_intrinsic(builder, name, zero.type, [zero, arguments[0]], fastmath=("reassoc",))

    return types.float32(vector), generate_code


@intrinsic
def find_control_characters(typing_context: Any, text: Any, offset: Any) -> Any:
    """Return a bit for each of 64 bytes of `text`, which is set for a carriage return or any lower byte."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        characters = builder.load(_get_pointer(context, builder, text, arguments, _BYTES), align=1)
        return builder.bitcast(builder.icmp_unsigned("<=", characters, _BYTES([13] * 64)), ir.IntType(64))

    return types.uint64(text, types.intp), generate_code


@intrinsic
def compare_bytes(typing_context: Any, text: Any, first: Any, second: Any) -> Any:
    """Return a bit for each of 64 bytes, which is set if `text` differs after the two offsets."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        left, right = (
            builder.load(_get_pointer(context, builder, text, (arguments[0], offset), _BYTES), align=1)
            for offset in arguments[1:]
        )
        return builder.bitcast(builder.icmp_unsigned("!=", left, right), ir.IntType(64))

    return types.uint64(text, types.intp, types.intp), generate_code


@intrinsic
def expand_values(typing_context: Any, values: Any, offset: Any, mask: Any, fill: Any) -> Any:
    """Return `fill` with consecutive float32 `values` in the lanes whose bit is set in the uint16 `mask`."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer = _get_pointer(context, builder, values, arguments[:2], ir.FloatType())
        bits, name = (
            builder.bitcast(arguments[2], ir.VectorType(ir.IntType(1), LANES)),
            "llvm.masked.expandload",
        )
        return _call_intrinsic(
            builder, f"{name}.v{LANES}f32", arguments[3].type, [pointer, bits, arguments[3]]
        )

    return fill(values, types.intp, types.uint16, fill), generate_code
