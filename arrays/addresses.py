"""Reading arrays by their addresses, for kernels that take any number of them.

Whoever passes an address keeps its array alive.
"""

from typing import Any

import numba
from numba.core import cgutils
from numba.extending import intrinsic


def _as_pointer(context: Any, address: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], cgutils.voidptr_t)

    return numba.types.voidptr(numba.int64), emit


pointer: Any = intrinsic(_as_pointer)
"""In a kernel, `numba.carray(pointer(address), shape, dtype)` is the array at that address."""


def _borrow(context: Any, argument: Any) -> Any:
    def unowned(context: Any, builder: Any, kind: Any, value: Any) -> Any:
        if isinstance(kind, numba.types.BaseTuple):
            members = zip(kind, cgutils.unpack_tuple(builder, value), strict=True)  # type: ignore[call-overload]
            return context.make_tuple(builder, kind, [unowned(context, builder, *each) for each in members])
        if isinstance(kind, numba.types.Array):
            array = context.make_array(kind)(context, builder, value)
            array.meminfo = array.meminfo.type(None)
            return array._getvalue()
        return value

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return unowned(context, builder, argument, arguments[0])

    return argument(argument), emit


borrowed: Any = intrinsic(_borrow)
"""In a kernel, `borrowed(argument)` is the same array or tuple of arrays, with no references counted.

Counting takes two atomic operations for each array of a tuple, in each function that it is passed to. Only
a kernel's own arguments may be borrowed, which its caller keeps alive, and no view of them may outlive it.
"""
