"""What the hand-written vector loops share. These emit LLVM code, which runs on any processor."""

from functools import partial
from typing import Any

import numba.extending
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

intrinsic: Any = numba.extending.intrinsic  # its stubs take the typing context for an argument
# For each byte, the positions of its set bits come first.
SET_BITS = np.array([sorted(range(8), key=lambda k: not byte >> k & 1) for byte in range(256)], np.uint16)
_SINGLES, _DOUBLES = ir.FloatType().as_pointer(), ir.DoubleType().as_pointer()
_RANKS, _PLACES = ir.IntType(32).as_pointer(), ir.IntType(16).as_pointer()
ADDER = ir.FunctionType(ir.VoidType(), [_SINGLES, _RANKS, _PLACES, _SINGLES, ir.IntType(64), _DOUBLES])


def address(context: Any, builder: Any, signature: Any, args: Any, array: int, index: Any) -> Any:
    """Return the address of an element of the contiguous array args[array]."""
    return builder.gep(context.make_array(signature.args[array])(context, builder, args[array]).data, [index])


def load(builder: Any, first: Any, element: Any, lanes: int) -> Any:
    return builder.load(builder.bitcast(first, ir.VectorType(element, lanes).as_pointer()), align=1)


def store(builder: Any, value: Any, first: Any) -> None:
    builder.store(value, builder.bitcast(first, value.type.as_pointer()), align=1)


def repeated(builder: Any, scalar: Any, lanes: int) -> Any:
    lone = builder.insert_element(ir.VectorType(scalar.type, lanes)(None), scalar, ir.IntType(32)(0))
    return builder.shuffle_vector(lone, lone, ir.VectorType(ir.IntType(32), lanes)(None))


@intrinsic
def add_rows(
    _: Any, adder: Any, table: Any, rank: Any, places: Any, weights: Any, count: Any, out: Any
) -> Any:
    """Call a loop from `simd_codegen.py` on the rows table[rank[places[:count]]]."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        first = partial(address, context, builder, signature, args, index=ir.IntType(64)(0))
        function = builder.inttoptr(args[0], ADDER.as_pointer())
        builder.call(function, [first(1), first(2), first(3), first(4), args[5], first(6)])

    return types.void(types.int64, table, rank, places, weights, types.int64, out), generate


@intrinsic
def prefetch(_: Any, array: Any, start: Any, count: Any) -> Any:
    """Start loading array.flat[start:][:count] into the cache. It may lie past the array's end."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *[cgutils.int32_t] * 3])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        number, per_line = args[1].type, 512 // array.dtype.bitwidth
        with cgutils.for_range_slice(builder, args[1], builder.add(*args[1:]), number(per_line)) as (i, _):
            line = builder.bitcast(address(context, builder, signature, args, 0, i), cgutils.voidptr_t)
            builder.call(function, [line, *map(cgutils.int32_t, (0, 3, 1))])  # to read, to keep, data

    return types.void(array, types.int64, types.int64), generate


@intrinsic
def popcount(_: Any, word: Any) -> Any:
    return types.int64(types.uint64), lambda _c, builder, _s, args: builder.ctpop(args[0])


@intrinsic
def write_set_bits(_: Any, out: Any, set_bits: Any, at: Any, byte: Any, base: Any, shift: Any) -> Any:
    """Set out[at:][:8] = base + shift + set_bits[byte], as one vector."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        first, byte, *offsets = args[2:]
        at, short = partial(address, context, builder, signature, args), ir.IntType(16)
        places = load(builder, at(1, builder.mul(byte, byte.type(8))), short, 8)
        for offset in offsets:  # apart, so that the first is spread once a word and the second is constant
            places = builder.add(places, repeated(builder, builder.trunc(offset, short), 8))
        store(builder, places, at(0, first))

    return types.void(out, set_bits, types.int64, types.uint64, types.int64, types.int64), generate


@intrinsic
def can_compress(_: Any) -> Any:
    """Tell whether the processor has one instruction for `compress`. Elsewhere it is very slow."""

    def generate(context: Any, *_: Any) -> Any:
        return cgutils.bool_t("+avx512vbmi2" in context.codegen().magic_tuple()[2])

    return types.boolean(), generate


@intrinsic
def compress(_: Any, out: Any, values: Any, at: Any, word: Any, base: Any) -> Any:
    """out[at:][:64] starts with base + values[k], for each bit k set in the word. Values are bytes."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        first, bits, offset = args[2:]
        at, short = partial(address, context, builder, signature, args), ir.IntType(16)
        every = load(builder, at(1, first.type(0)), ir.IntType(8), 64)
        operands = every, builder.bitcast(bits, ir.VectorType(cgutils.bool_t, 64)), every
        kind = ir.FunctionType(every.type, [operand.type for operand in operands])
        function = cgutils.get_or_insert_function(
            builder.module, kind, "llvm.experimental.vector.compress.v64i8"
        )
        chosen = builder.zext(builder.call(function, operands), ir.VectorType(short, 64))
        store(builder, builder.add(chosen, repeated(builder, builder.trunc(offset, short), 64)), at(0, first))

    return types.void(out, values, types.int64, types.uint64, types.int64), generate
