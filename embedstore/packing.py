"""Rows without their zeros. Most of a row is room for neighbours or events that it does not have yet.

A row is read as words of 8 bytes, counted from its end. Its packed form holds the few bytes before the first
word, then a bit for each word that is set unless the word is zero, and then the words whose bits are set.
"""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from ..arrays import Ints
from ..arrays.bits import trailing_zeros
from ..arrays.compiling import jit

Bytes = NDArray[np.uint8]
WORD = 8
GROUP = 64
"""The bits of this many words make one word."""


def pack(rows: NDArray[np.void]) -> list[bytes]:
    """The packed form of each row."""
    width = rows.itemsize
    packed = np.empty(len(rows) * (width + width // GROUP + WORD), np.uint8)
    starts = np.zeros(len(rows) + 1, np.int64)
    _pack(np.ascontiguousarray(rows).view(np.uint8).reshape(-1, width), packed, starts)
    bounds = starts.tolist()
    joined = packed[: bounds[-1]].tobytes()
    return [joined[start:end] for start, end in pairwise(bounds)]


def unpack(values: Sequence[bytes], dtype: np.dtype[np.void]) -> tuple[NDArray[np.void], list[bytes]]:
    """The rows whose packed forms begin the `values`, and the rest of each value."""
    rows = np.empty((len(values), dtype.itemsize), np.uint8)
    lengths = np.fromiter(map(len, values), np.int64, len(values))
    _unpack(np.frombuffer(b"".join(values), np.uint8), lengths, rows)
    rests = [value[length:] for value, length in zip(values, lengths.tolist(), strict=True)]
    return np.frombuffer(rows, dtype), rests


@jit(nogil=True)
def _pack(rows: Bytes, packed: Bytes, starts: Ints) -> None:
    """Write the packed rows end to end, and where each starts."""
    count, odd = divmod(rows.shape[1], WORD)
    groups = (count + GROUP - 1) // GROUP
    for row in range(len(rows)):
        start = starts[row]
        for place in range(odd):
            packed[start + place] = rows[row, place]
        words = rows[row][odd:].view(np.uint64)
        out = packed[start + odd : start + odd + WORD * (groups + count)].view(np.uint64)
        filled = np.uint64(groups)
        for group in range(groups):
            some = words[group * GROUP : (group + 1) * GROUP]
            bits = np.uint64(0)
            for place in range(len(some)):
                bits |= np.uint64(some[place] != 0) << np.uint64(place)
            out[group] = bits
            while bits:
                out[filled] = some[trailing_zeros(bits)]
                filled += np.uint64(1)
                bits &= bits - np.uint64(1)
        starts[row + 1] = start + odd + WORD * np.int64(filled)


@jit()  # letting go of the GIL for the one row of a request would take longer than the work
def _unpack(joined: Bytes, lengths: Ints, rows: Bytes) -> None:
    """Fill `rows` from values of these `lengths`, and cut each length to that of its packed row."""
    count, odd = divmod(rows.shape[1], WORD)
    groups = (count + GROUP - 1) // GROUP
    start = 0
    for row in range(len(rows)):
        held = (lengths[row] - odd) // WORD
        if held < groups:
            raise ValueError("a row is cut short")
        for place in range(odd):
            rows[row, place] = joined[start + place]
        stored = joined[start + odd : start + odd + WORD * held].view(np.uint64)
        words = rows[row][odd:].view(np.uint64)
        for place in range(count):
            words[place] = 0
        read = np.uint64(groups)
        for group in range(groups):
            bits = stored[group]
            while bits:
                word = np.uint64(group * GROUP) + trailing_zeros(bits)
                if read >= np.uint64(held) or word >= np.uint64(count):
                    raise ValueError("a row is cut short")
                words[word] = stored[read]
                read += np.uint64(1)
                bits &= bits - np.uint64(1)
        start += lengths[row]
        lengths[row] = odd + WORD * np.int64(read)
