"""Small compiled functions that the kernels of learning and of serving share."""

import numpy as np
from numpy.typing import NDArray

from ..arrays import Floats, Ints, Keys
from ..arrays.compiling import jit

f32 = np.float32
HashIndex = NDArray[np.int32]
"""An open-addressing index into an array of keys. -1 is a free place, and its length is a power of two."""
SORTING_ROOM = 64
"""A loop over a multiple of this runs wholly in vector registers."""
_OPTIONS = {"nogil": True, "fastmath": True, "error_model": "numpy"}
compiled = jit(**_OPTIONS, _nrt=True)
borrowing = jit(**_OPTIONS, _nrt=False)
"""For a kernel that makes and returns no array. It counts no references, which can be most of the work."""


@borrowing
def dot(x: Floats, y: Floats) -> np.float32:
    """The inner product of two vectors."""
    total = f32(0)
    for k in range(len(x)):
        total += x[k] * y[k]
    return total


@compiled
def exp(x: np.float32) -> np.float32:
    """For |x| ≤ 20, to 3e-5. Unlike the C library's, a loop over this one compiles to SIMD."""
    y = x * f32(1 / 32)
    power = f32(1)
    for term in (7, 6, 5, 4, 3, 2, 1):
        power = f32(1) + power * y * f32(1 / term)
    for _ in range(5):
        power *= power
    return power


@compiled
def log(x: np.float32) -> np.float32:
    """For positive x, to 1e-5. A loop over it compiles to SIMD too."""
    bits = f32(x).view(np.int32)
    exponent = np.int32(np.int32(bits - np.int32(0x3F3504F3)) >> np.int32(23))  # 0x3F3504F3 is √½
    mantissa = np.int32(bits - np.int32(exponent << np.int32(23))).view(f32)
    ratio = (mantissa - f32(1)) / (mantissa + f32(1))
    square = ratio * ratio
    return f32(exponent) * f32(np.log(2)) + ratio * (f32(2) + square * (f32(2 / 3) + square * f32(2 / 5)))


@compiled
def empty_index(keys: int) -> HashIndex:
    """An index with room for this many keys."""
    size = 16
    while size < 2 * keys:
        size *= 2
    return np.full(size, -1, np.int32)


@borrowing
def probe(index: HashIndex, keys: Keys, key: np.uint64) -> np.uint64:
    """Where `key` is in the index, or else where it would go. Keys are hashes, so their low bits will do."""
    mask = np.uint64(len(index) - 1)
    place = key & mask
    while index[place] >= 0 and keys[np.uint32(index[place])] != key:
        place = (place + np.uint64(1)) & mask
    return place


@compiled
def largest(values: Floats, count: int) -> Ints:
    """The places of about the `count` largest positive values, in the order in which they stand.

    Values within 5% or so of the smallest that is taken count as equal, which saves sorting them.
    """
    bins = np.zeros(2**12, np.int32)
    codes = values.view(np.int32)
    edge = 1
    for place in range(len(codes)):
        code = max(codes[place], 0) >> 19
        bins[np.uint32(code)] += 1
        edge = max(edge, code)
    above = 0
    while edge > 1 and above + bins[edge] < count:
        above += bins[edge]
        edge -= 1
    places = np.empty(count + 1, np.int64)
    found = np.uint64(0)
    ties = count - above
    for place in range(len(codes)):  # with no branch, as none could be predicted
        code = codes[place] >> 19
        places[found] = place
        ties -= code == edge
        found += np.uint64((code > edge) | ((code == edge) & (ties >= 0)))
    return places[:found]


@compiled
def best_first(scores: Floats, k: int) -> Ints:
    """The places of the `k` best scores, best first. Equal scores keep their order."""
    places = np.empty(len(scores), np.int64)
    sort_places(scores, np.empty(len(scores) + SORTING_ROOM, np.int32), places)
    return places[:k]


@borrowing
def sort_places(scores: Floats, room: NDArray[np.int32], places: Ints) -> None:
    """Write the places of up to a few thousand `scores` to `places`, as `best_first` orders them.

    Each one's rank is counted, which has no branch to mispredict. `room` is `SORTING_ROOM` longer than they.
    """
    count = len(scores)
    padded = (count + SORTING_ROOM - 1) // SORTING_ROOM * SORTING_ROOM
    for place in range(padded):
        room[place] = -(2**31)
    for place in range(count):  # as integers, even a NaN has its place
        bits = f32(scores[place]).view(np.int32)
        room[place] = bits if bits >= 0 else -(bits & 0x7FFFFFFF)
        places[place] = -1
    for place in range(count):
        above = np.int32(0)
        for other in range(padded):
            above = np.int32(above + (room[other] > room[place]))
        rank = np.uint32(above)
        while places[rank] >= 0:
            rank = np.uint32(rank + 1)
        places[rank] = place
