"""Vectors as 8-bit codes, which take a quarter of the memory to read and bound the exact score."""

from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.typing import NDArray

from ...arrays import Floats, Ints
from ...arrays.compiling import jit
from ...arrays.simd import evens_and_odds, pair_products

LANES = 32
"""A code is padded with zeros to a multiple of this."""
TOGETHER = LANES // 2
"""So many codes are multiplied at once, and share the work of adding up their lanes."""
LARGEST = 127
Codes = NDArray[np.int8]
_OPTIONS = {"nogil": True, "fastmath": {"reassoc", "contract"}, "error_model": "numpy"}
allocating = jit(**_OPTIONS, _nrt=True)
"""Like `ranking.maths.compiled`, but infinities keep their meaning."""
borrowing = jit(**_OPTIONS, _nrt=False)
"""For a kernel that makes no array. Counting references to its arguments would cost more than its work."""


@allocating
def quantise(vectors: Floats, rows: Ints) -> tuple[Codes, Floats]:
    """The code and the step of each of these rows. A vector is its code times its step, to half a step."""
    dim = vectors.shape[1]
    codes = np.zeros((len(rows), (dim + LANES - 1) // LANES * LANES), np.int8)
    steps = np.empty(len(rows), np.float32)
    for place in range(len(rows)):
        vector = vectors[rows[place]]
        steps[place] = step = longest_coordinate(vector) / np.float32(LARGEST)
        for k in range(dim if step else 0):
            codes[place, k] = np.int32(np.rint(vector[k] / step))
    return codes, steps


@borrowing
def longest_coordinate(vector: Floats) -> np.float32:
    """The largest absolute value. Those order as their bits do, and integers compare in vector registers."""
    largest = np.int32(0)
    for k in range(len(vector)):
        largest = max(largest, np.int32(np.float32(vector[k]).view(np.int32) & np.int32(0x7FFFFFFF)))
    return np.int32(largest).view(np.float32)


@borrowing
def code_products(addresses: Ints, count: int, query: NDArray[np.int16], products: Floats) -> None:
    """Write the `query`'s products with the codes at the first `count` of the `addresses`.

    Both arrays need room up to the next multiple of `TOGETHER`.
    """
    for place in range(count, (count + TOGETHER - 1) // TOGETHER * TOGETHER):
        addresses[place] = addresses[0]
    for first in range(0, count, TOGETHER):
        codes = addresses.ctypes.data + 8 * first
        _products_together(codes, query.ctypes.data, len(query), products.ctypes.data + 4 * first)


def _code_products(context: Any, codes: Any, query: Any, width: Any, products: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        codes, query, width, products = arguments

        def element(address: Any, kind: Any, index: Any) -> Any:
            return builder.gep(builder.inttoptr(address, kind.as_pointer()), [index])

        def lanes(address: Any, bits: int, index: Any) -> Any:
            return builder.load(element(address, ir.VectorType(ir.IntType(bits), LANES), index), align=1)

        addresses = [builder.load(element(codes, codes.type, codes.type(row))) for row in range(TOGETHER)]
        zeros = ir.VectorType(ir.IntType(32), LANES // 2)(None)
        totals = [cgutils.alloca_once_value(builder, zeros) for _ in addresses]
        with cgutils.for_range(builder, builder.udiv(width, width.type(LANES))) as loop:
            factors = lanes(query, 16, loop.index)
            for address, total in zip(addresses, totals, strict=True):
                terms = pair_products(builder, lanes(address, 8, loop.index), factors)
                builder.store(builder.add(builder.load(total), terms), total)
        # Each round adds up neighbouring lanes, and packs two vectors into one.
        sums = [builder.load(total) for total in totals]
        while len(sums) > 1:
            pairs = zip(sums[::2], sums[1::2], strict=True)
            sums = [builder.add(*evens_and_odds(builder, *pair, LANES)) for pair in pairs]
        floats = ir.VectorType(ir.FloatType(), TOGETHER)
        builder.store(builder.sitofp(sums[0], floats), element(products, floats, width.type(0)), align=4)

    return numba.void(numba.int64, numba.int64, numba.int64, numba.int64), emit


_products_together: Any = intrinsic(_code_products)
