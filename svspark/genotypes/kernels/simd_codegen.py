"""The innermost loop of a scan: weighted sums over chosen rows of a table.

Its speed lies in keeping every running sum in a register, and so in knowing their number. It is therefore
compiled for each shape of table as it is met, which takes a few hundredths of a second.
"""

from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple
from uuid import uuid4

from llvmlite import ir
from numba.core import cgutils
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target

from svspark.genotypes.kernels.intrinsics import ADDER, load, repeated, store

LANES = 16  # float32 columns in a vector, and in a cache line
_SINGLE, _INDEX = ir.FloatType(), ir.IntType(64)
_FUSED = ("contract",)
_BUSY = 12  # independent sums that keep the arithmetic units from waiting on one another


class Term(NamedTuple):
    """out[to:][:size] += Σᵢ rowᵢ[first:][:size] · weights[weight + i] · rowᵢ[factor] · rowᵢ[covariate]

    None stands for 1.
    """

    first: int
    size: int  # at most LANES
    factor: int | None
    weight: int | None
    to: int
    covariate: int | None = None


class _Pass:
    """Emits one pass over the rows, for as many terms as fit in the registers."""

    def __init__(self, builder: Any, stride: int, terms: Sequence[Term]) -> None:
        self._builder, self._stride, self._terms = builder, stride, terms
        self._table, self._rank, self._places, self._weights, self._count, self._out = builder.function.args

    def emit(self, room: int) -> None:
        builder, step = self._builder, max(min(room, _BUSY) // len(self._terms), 1)
        copies = [[self._new_sum(term) for term in self._terms] for _ in range(step)]
        whole = builder.sub(self._count, builder.urem(self._count, _INDEX(step)))
        for start, stop, used in (_INDEX(0), whole, copies), (whole, self._count, copies[:1]):
            with cgutils.for_range_slice(builder, start, stop, _INDEX(len(used))) as (i, _):
                for k, sums in enumerate(used):
                    self._add_row(builder.add(i, _INDEX(k)), sums)
        for term, parts in zip(self._terms, zip(*copies)):
            self._add_to_out(term, [builder.load(part) for part in parts])

    def _new_sum(self, term: Term) -> Any:
        zeros = ir.VectorType(_SINGLE, LANES if term.size > LANES // 2 else LANES // 2)(None)
        return cgutils.alloca_once_value(self._builder, zeros)

    def _add_row(self, i: Any, sums: Sequence[Any]) -> None:
        builder = self._builder

        def index(array: Any, at: Any) -> Any:
            return builder.zext(builder.load(builder.gep(array, [at])), _INDEX)

        rank = index(self._rank, index(self._places, i))
        row = builder.gep(self._table, [builder.mul(rank, _INDEX(self._stride))])
        weights = builder.gep(self._weights, [i])
        for term, total in zip(self._terms, sums):
            before = builder.load(total)
            values = load(builder, builder.gep(row, [_INDEX(term.first)]), _SINGLE, before.type.count)
            # The weight comes first, so that terms which differ only in their factor share that product.
            for array, at in (weights, term.weight), (row, term.factor), (row, term.covariate):
                if at is not None:
                    scalar = builder.load(builder.gep(array, [_INDEX(at)]))
                    values = builder.fmul(values, repeated(builder, scalar, before.type.count), flags=_FUSED)
            builder.store(builder.fadd(before, values, flags=_FUSED), total)

    def _add_to_out(self, term: Term, parts: Sequence[Any]) -> None:
        builder, total = self._builder, parts[0]
        for part in parts[1:]:
            total = builder.fadd(total, part)
        lanes = ir.VectorType(ir.IntType(32), term.size)(list(range(term.size)))
        target = builder.gep(self._out, [_INDEX(term.to)])
        before = load(builder, target, ir.DoubleType(), term.size)
        more = builder.fpext(builder.shuffle_vector(total, total, lanes), before.type)
        store(builder, builder.fadd(before, more), target)


@cache
@global_compiler_lock
def _library(stride: int, terms: tuple[Term, ...]) -> Any:
    """The cache also keeps the machine code alive."""
    codegen = cpu_target.target_context.codegen()
    library = codegen.create_library(f"add_rows_{uuid4().hex}")
    module = library.create_ir_module(library.name)
    builder = ir.IRBuilder(ir.Function(module, ADDER, library.name).append_basic_block())
    room = 20 if "+avx512f" in codegen.magic_tuple()[2] else 6  # vectors of sums in the registers
    passes = -(-len(terms) // room)
    for k in range(passes):
        _Pass(builder, stride, terms[k * len(terms) // passes : (k + 1) * len(terms) // passes]).emit(room)
    builder.ret_void()
    library.add_ir_module(module)
    library.finalize()
    return library


def adder(stride: int, terms: Sequence[Term]) -> int:
    """Return the address that `add_rows` calls, for a table with `stride` numbers in a row."""
    library = _library(stride, tuple(terms))
    return int(library.get_pointer_to_function(library.name))
