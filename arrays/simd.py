"""What kernels need of the processor and numba does not offer: a small matrix product, and prefetching.

Both are written in LLVM's portable instructions, which compile to the vector registers of any processor.
"""

from typing import Any

import numba
import numpy as np
from llvmlite import binding, ir
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.typing import NDArray

from . import Floats
from .compiling import jit

LANES = 16
"""`multiply` is fastest for a multiple of this many columns."""
WIDEST_TILE = 4 * LANES if binding.get_host_cpu_features().get("avx512f") else LANES
"""It keeps up to this many columns of `TILE_ROWS` rows in the processor's registers."""
TILE_ROWS = 6
BLOCK = 8
CACHE_LINE = 64
Factors = NDArray[np.float32] | NDArray[np.int32]
_FLOAT = ir.FloatType()
_INT = ir.IntType(32)


@jit(nogil=True)
def multiply(left: Factors, right: Factors, product: Floats) -> None:
    """Write `left @ right` to the first rows of `product`.

    All are float32 matrices. `left` may be transposed; the rows of the others must be contiguous. Up to a few
    hundred rows this is faster than BLAS, which first copies its operands. A row's result does not depend on
    the other rows.

    `left` and `right` may instead both be int32, with two 16-bit integers in each element. Elements then
    multiply as vectors of two, which takes half the time. The sums must fit in 32 bits.
    """
    width = right.shape[1]
    done = 0
    while done < width:
        tile = WIDEST_TILE
        while tile > LANES and (tile > width or tile >= 2 * (width - done)):
            tile //= 2
        tile = tile if tile <= width else 1
        column = min(done, width - tile)  # the last tile may compute some columns again
        for row in range(0, len(left), TILE_ROWS):
            if tile == 1:
                _tile_of_1(left, right, product, row, column)
            elif tile == LANES:
                _tile_of_16(left, right, product, row, column)
            elif tile == 2 * LANES:
                _tile_of_32(left, right, product, row, column)
            else:
                _tile_of_64(left, right, product, row, column)
        done = column + tile


@jit(nogil=True)
def transposed(matrix: Floats) -> Floats:
    """A contiguous copy of `matrix.T`, for a contiguous float32 `matrix`."""
    height, width = matrix.shape
    result = np.empty((width, height), np.float32)
    if min(height, width) < BLOCK:
        for row in range(height):
            for column in range(width):
                result[column, row] = matrix[row, column]
    else:
        for row in range(0, height, BLOCK):  # the last blocks may overlap those before them
            for column in range(0, width, BLOCK):
                _transpose_block(matrix, result, min(row, height - BLOCK), min(column, width - BLOCK))
    return result


@jit(nogil=True)
def prefetch(address: int | np.int64, size: int) -> None:
    """Begin to bring the `size` bytes at `address` into the cache. No address is an error."""
    for offset in range(0, size, CACHE_LINE):  # as often for any address, so that the loop's end is predicted
        _prefetch_line(address + offset)
    _prefetch_line(address + size - 1)


def pair_products(builder: Any, left: Any, right: Any) -> Any:
    """Emit the 32-bit products of two vectors of small integers, with each two neighbours added up.

    Processors have one instruction for that.
    """
    count = left.type.count
    products = builder.mul(*(builder.sext(side, ir.VectorType(_INT, count)) for side in (left, right)))
    return builder.add(*evens_and_odds(builder, products, products, count))


def evens_and_odds(builder: Any, first: Any, second: Any, count: int) -> list[Any]:
    """Emit the even and the odd ones of the first `count` lanes of two vectors that are laid end to end."""
    lanes = ir.VectorType(_INT, count // 2)
    return [builder.shuffle_vector(first, second, lanes(list(range(odd, count, 2)))) for odd in (0, 1)]


def _tile_of(columns: int) -> Any:
    """An intrinsic that computes `TILE_ROWS` rows and so many `columns` of a product, from a corner on."""

    def typed(context: Any, left: Any, right: Any, product: Any, row: Any, column: Any) -> Any:
        is_typed = left.dtype == right.dtype in (numba.float32, numba.int32)
        if not is_typed or product.dtype != numba.float32 or "F" in right.layout + product.layout:
            return None
        return numba.void(left, right, product, numba.intp, numba.intp), emit

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        element = context.get_value_type(signature.args[0].dtype)
        vector = ir.VectorType(element, columns)
        floats = ir.VectorType(_FLOAT, columns)
        halves = ir.VectorType(ir.IntType(16), 2 * columns)
        left, right, product = (
            context.make_array(kind)(context, builder, argument)
            for kind, argument in zip(signature.args[:3], arguments, strict=False)
        )
        first_row, column = arguments[3:]
        height, depth = cgutils.unpack_tuple(builder, left.shape)

        # A tile that reaches past the last row computes that row again.
        last = builder.sub(height, height.type(1))
        rows = [builder.add(first_row, height.type(offset)) for offset in range(TILE_ROWS)]
        rows = [builder.select(builder.icmp_signed("<", row, last), row, last) for row in rows]
        sums = [cgutils.alloca_once_value(builder, vector(None)) for _ in rows]
        with cgutils.for_range(builder, depth) as loop:
            factors = builder.load(_at(builder, right, loop.index, column, vector), align=4)
            for row, total in zip(rows, sums, strict=True):
                scalar = _broadcast(
                    builder, builder.load(_at(builder, left, row, loop.index, element)), vector
                )
                if element == _FLOAT:
                    term = builder.fmul(scalar, factors, flags=["contract"])
                    builder.store(builder.fadd(builder.load(total), term, flags=["contract"]), total)
                else:
                    pairs = (builder.bitcast(side, halves) for side in (scalar, factors))
                    builder.store(builder.add(builder.load(total), pair_products(builder, *pairs)), total)
        for row, total in zip(rows, sums, strict=True):
            value = builder.load(total) if element == _FLOAT else builder.sitofp(builder.load(total), floats)
            builder.store(value, _at(builder, product, row, column, floats), align=4)

    return intrinsic(typed)


def _block(context: Any, matrix: Any, result: Any, row: Any, column: Any) -> Any:
    """Transpose `BLOCK` rows and columns from a corner on, by interleaving their halves in registers."""
    if matrix.dtype != numba.float32 or matrix.layout != "C":
        return None

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        def rows_of(number: int, row: Any, column: Any) -> list[Any]:
            array = context.make_array(signature.args[number])(context, builder, arguments[number])
            rows = (builder.add(row, row.type(offset)) for offset in range(BLOCK))
            return [_at(builder, array, each, column, ir.VectorType(_FLOAT, BLOCK)) for each in rows]

        row, column = arguments[2:]
        half = BLOCK // 2
        lanes = ir.VectorType(_INT, BLOCK)
        halves = [lanes([start + n // 2 + n % 2 * BLOCK for n in range(BLOCK)]) for start in (0, half)]
        rows = [builder.load(address, align=4) for address in rows_of(0, row, column)]
        for _ in range(half.bit_length()):
            rows = [
                builder.shuffle_vector(rows[n], rows[n + half], own) for n in range(half) for own in halves
            ]
        for values, address in zip(rows, rows_of(1, column, row), strict=True):
            builder.store(values, address, align=4)

    return numba.void(matrix, result, numba.intp, numba.intp), emit


def _at(builder: Any, array: Any, row: Any, column: Any, kind: Any) -> Any:
    down, across = cgutils.unpack_tuple(builder, array.strides)
    offset = builder.add(builder.mul(row, down), builder.mul(column, across))
    return cgutils.pointer_add(builder, array.data, offset, kind.as_pointer())


def _broadcast(builder: Any, scalar: Any, vector: Any) -> Any:
    first = builder.insert_element(vector(ir.Undefined), scalar, _INT(0))
    return builder.shuffle_vector(first, first, ir.VectorType(_INT, vector.count)(None))


def _line(context: Any, address: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, _INT, _INT, _INT])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        for_reading, nearest_cache, as_data = _INT(0), _INT(3), _INT(1)
        pointer = builder.inttoptr(arguments[0], cgutils.voidptr_t)
        builder.call(function, [pointer, for_reading, nearest_cache, as_data])

    return numba.void(numba.int64), emit


_tile_of_1 = _tile_of(1)
_tile_of_16 = _tile_of(LANES)
_tile_of_32 = _tile_of(2 * LANES)
_tile_of_64 = _tile_of(4 * LANES)
_transpose_block: Any = intrinsic(_block)
_prefetch_line: Any = intrinsic(_line)
