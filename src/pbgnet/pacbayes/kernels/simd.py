"""A vector of rows for Numba code, held in registers.

Numba's automatic vectoriser keeps running products in memory. These are LLVM's own vector types, which it
lowers to whatever the CPU has. One vector is four registers wide: enough independent work to hide the
latency of a fused multiply-add.
"""

import operator
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.core.codegen import get_host_cpu_features
from numba.extending import intrinsic, models, overload, register_model

from pbgnet.compiling import compiled
from pbgnet.training.runtime import ON_AMD

_FEATURES = getattr(numba.config, "CPU_FEATURES", None)
_FEATURES = (get_host_cpu_features() if _FEATURES is None else _FEATURES).split(",")
# Intel's 512-bit division is slower than a reciprocal and a Newton step. AMD's is not, nor is a narrower one.
_SLOW_DIVISION = "+avx512f" in _FEATURES and not ON_AMD
VECTOR_BYTES = 4 * (64 if "+avx512f" in _FEATURES else 32 if "+avx" in _FEATURES else 16)


class Vector(types.Type):
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        self.lanes = VECTOR_BYTES * 8 // dtype.bitwidth
        super().__init__(name=f"Vector({dtype})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, ir.VectorType(manager.lookup(vector.dtype).get_value_type(), vector.lanes))


def _address(context: Any, builder: Any, array_type: Any, array: Any, index: Any) -> Any:
    start = builder.gep(context.make_array(array_type)(context, builder, array).data, [index])
    return builder.bitcast(start, context.get_value_type(Vector(array_type.dtype)).as_pointer())


def _shuffle(builder: Any, vector: Any, lanes: list[int]) -> Any:
    return builder.shuffle_vector(vector, vector, ir.Constant(ir.VectorType(ir.IntType(32), len(lanes)), lanes))


@intrinsic
def load(typing: Any, array: Any, index: Any) -> Any:
    """The vector that starts at element `index` of a contiguous array, unchecked."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_address(context, builder, array, *values), align=1)

    return Vector(array.dtype)(array, types.intp), generate


@intrinsic
def store(typing: Any, array: Any, index: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        builder.store(values[2], _address(context, builder, array, *values[:2]), align=1)
        return context.get_dummy_value()

    return types.none(array, types.intp, vector), generate


@intrinsic
def splat(typing: Any, like: Any, scalar: Any) -> Any:
    """`scalar` in every lane, with the dtype of the array `like`."""
    vector = Vector(like.dtype)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        empty = ir.Constant(context.get_value_type(vector), ir.Undefined)
        first = builder.insert_element(empty, values[1], ir.IntType(32)(0))
        return _shuffle(builder, first, [0] * vector.lanes)

    return vector(like, like.dtype), generate


@intrinsic
def fma(typing: Any, a: Any, b: Any, c: Any) -> Any:
    """a·b + c, fused where the CPU can."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        kind = ir.FunctionType(values[0].type, [value.type for value in values])
        name = f"llvm.fmuladd.v{a.lanes}f{a.dtype.bitwidth}"
        return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), values)

    return a(a, b, c), generate


def _folded(builder: Any, vector: Any, lanes: int) -> Any:
    """Add its halves together, until so many lanes are left."""
    while (half := vector.type.count // 2) >= lanes:
        low, high = list(range(half)), list(range(half, 2 * half))
        vector = builder.fadd(_shuffle(builder, vector, low), _shuffle(builder, vector, high))
    return vector


@intrinsic
def lane_sum(typing: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.extract_element(_folded(builder, values[0], 1), ir.IntType(32)(0))

    return vector.dtype(vector), generate


def _register_address(context: Any, builder: Any, array_type: Any, array: Any, index: Any) -> tuple[Any, Any]:
    """The address and type of one register's worth of the array, which is a quarter of a vector."""
    kind = ir.VectorType(context.get_value_type(array_type.dtype), Vector(array_type.dtype).lanes // 4)
    return builder.bitcast(_address(context, builder, array_type, array, index), kind.as_pointer()), kind


@intrinsic
def add_folded(typing: Any, array: Any, index: Any, vector: Any) -> Any:
    """Add the vector's four registers to the register's worth that starts at element `index`."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address, kind = _register_address(context, builder, array, *values[:2])
        total = builder.fadd(builder.load(address, align=1), _folded(builder, values[2], kind.count))
        builder.store(total, address, align=1)
        return context.get_dummy_value()

    return types.none(array, types.intp, vector), generate


@intrinsic
def take_sum(typing: Any, array: Any, index: Any) -> Any:
    """The sum of what `add_folded` put there, which is then cleared."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address, kind = _register_address(context, builder, array, *values)
        total = _folded(builder, builder.load(address, align=1), 1)
        builder.store(ir.Constant(kind, None), address, align=1)
        return builder.extract_element(total, ir.IntType(32)(0))

    return array.dtype(array, types.intp), generate


@intrinsic
def lane_count(typing: Any, like: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return context.get_constant(types.intp, Vector(like.dtype).lanes)

    return types.intp(like), generate


@intrinsic
def negated(typing: Any, vector: Any) -> Any:
    return vector(vector), lambda context, builder, signature, values: builder.fneg(values[0])


@compiled
def aligned_zeros(like: np.ndarray, size: int) -> np.ndarray:
    """A vector load that straddles two cache lines costs double."""
    spare = np.zeros(size + VECTOR_BYTES, like.dtype)
    start = (-np.intp(spare.ctypes.data) % 64) // spare.itemsize
    return spare[start : start + size]


def _define_operator(python_operator: Any, instruction: str, flags: tuple[str, ...] = ()) -> None:
    @intrinsic
    def apply(typing: Any, a: Any, b: Any) -> Any:
        return a(a, b), lambda context, builder, signature, values: getattr(builder, instruction)(*values, flags=flags)

    @overload(python_operator)
    def _(a: Any, b: Any) -> Any:
        def on_vectors(a: Any, b: Any) -> Any:
            return apply(a, b)

        return on_vectors if isinstance(a, Vector) and a == b else None


_define_operator(operator.add, "fadd")
_define_operator(operator.mul, "fmul")
# Only gradients divide. These flags allow the reciprocal, and fuse its Newton step.
_define_operator(operator.truediv, "fdiv", ("arcp", "ninf", "contract") if _SLOW_DIVISION else ())
