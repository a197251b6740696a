"""Going through the set bits of an integer, in kernels."""

from typing import Any

from numba.cpython.unsafe import numbers

trailing_zeros: Any = numbers.trailing_zeros
"""`trailing_zeros(bits)` is the place of the lowest set bit."""
