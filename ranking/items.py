"""The items as kernels see them: the trainer's cached rows and a published generation alike.

A generation lies in any number of memory-mapped segments, which a kernel cannot take as arguments. So it
takes their addresses, and an `ItemView` keeps the arrays at those addresses alive.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numba
import numpy as np
from numpy.typing import NDArray

from ..arrays import Floats, Ints, Keys, Mask
from ..arrays.addresses import pointer
from ..arrays.simd import prefetch
from .maths import HashIndex, borrowing, compiled, dot, empty_index, f32, probe
from .rows import COUNTED, HALF_LIVES, NEIGHBOURS, OUTCOMES, RELATIONS
from .sequence import EMBEDDING

COLUMNS = {
    "vector": "<f4",
    "adagrad": "<f4",
    "counts": "<f4",
    "counted_at": "<i8",
    "outcomes": "<f4",
    "first_seen": "<i8",
    "covisits": "<f4",
    "neighbours": "<u8",
    "neighbour_weights": "<u2",
    "sequence": "<f4",
    "described": "|b1",
}
"""What a segment may have, with the type of each. Kernels read a missing column as if it said nothing."""
SEGMENT = np.dtype([("start", "<i8"), *((name, "<i8") for name in COLUMNS)])
"""A segment's first row, and the address of each of its columns, or 0."""
LIVES = len(HALF_LIVES)
COUNTS_WIDTH = len(COUNTED)
OUTCOMES_WIDTH = len(OUTCOMES)
RELATION_COUNT = len(RELATIONS)
NO_ROW = -1
_NO_EMBEDDING = np.zeros(EMBEDDING, f32)


class Items(NamedTuple):
    """The argument of the kernels. It is valid only while its `ItemView` lives."""

    keys: Keys
    """By row."""
    hash_index: HashIndex
    segments: NDArray[np.void]
    dim: int
    now: int
    """The event time to which counts are decayed, in milliseconds."""
    typical: Floats
    """The counts that an item gets while only the catalog knows it."""
    encoder: Floats
    """The parameters of the sequence encoder; none until it has learned."""


class ItemView:
    """Items in segments that are laid end to end. Only the `live` rows can be found by their keys."""

    def __init__(
        self,
        keys: Keys,
        live: Ints,
        segments: Sequence[Mapping[str, NDArray[Any]]],
        dim: int,
        now: int,
        encoder: bytes,
        typical: Floats | None = None,
    ) -> None:
        self._columns = [
            {
                name: np.ascontiguousarray(segment[name], kind)
                for name, kind in COLUMNS.items()
                if name in segment
            }
            for segment in segments
        ]
        addresses = np.zeros(len(segments), SEGMENT)
        start = 0
        for record, columns in zip(addresses, self._columns, strict=True):
            record["start"] = start
            start += len(columns["vector"])
            for name, column in columns.items():
                record[name] = column.ctypes.data
        typical = np.zeros((COUNTS_WIDTH, LIVES), f32) if typical is None else typical
        parameters = np.frombuffer(encoder, "<f4").copy()
        self.items = Items(keys, _index_of(keys, live), addresses, dim, now, typical, parameters)

    def locate(self, keys: Keys) -> Ints:
        """The row of each key, or -1."""
        return locate(self.items, keys)


@compiled
def _index_of(keys: Keys, rows: Ints) -> HashIndex:
    index = empty_index(2 * len(rows))  # roomy, since each collision is a mispredicted branch
    for row in rows:
        if row >= 0:
            index[probe(index, keys, keys[row])] = row
    return index


@compiled
def locate(items: Items, keys: Keys) -> Ints:
    """The row of each of the `keys` among the `items`, or -1."""
    rows = np.empty(len(keys), np.int64)
    index = items.hash_index
    known = items.keys
    for i in range(len(keys)):
        rows[i] = index[probe(index, known, keys[i])]
    return rows


@borrowing
def segment_of(segments: NDArray[np.void], row: int) -> np.void:
    """The one of the `segments` that holds `row`."""
    number = len(segments) - 1
    while segments[number].start > row:
        number -= 1
    return segments[number]


@borrowing
def gather_directions(items: Items, rows: Ints, units: NDArray[Any], length: np.float32) -> None:
    """Write each row's vector to `units`, at this `length`: zero for -1, or if it has learned nothing."""
    dim = items.dim
    segments = items.segments
    for i in range(len(rows)):
        scale = f32(0)
        unit = units[i]
        if rows[i] != NO_ROW:
            segment = segment_of(segments, rows[i])
            local = rows[i] - segment["start"]
            vector = floats_at(segment["vector"], local, dim)
            square = dot(vector, vector)
            if square > 0 and (not segment["adagrad"] or floats_at(segment["adagrad"], local, 1)[0] > 0):
                scale = length / np.sqrt(square)
                for k in range(dim):
                    unit[k] = vector[k] * scale
        if not scale:
            for k in range(dim):
                unit[k] = 0


@compiled
def gather_embeddings(items: Items, rows: Ints) -> Floats:
    """The sequence encoder's embedding of each row: zero for an item that it has not rehearsed."""
    embeddings = np.empty((len(rows), EMBEDDING), f32)
    segments = items.segments
    for row in rows:
        prefetch(embedding_address(segments, row), 4 * EMBEDDING)
    for i in range(len(rows)):
        embedding = floats_at(embedding_address(segments, rows[i]), 0, EMBEDDING)
        for k in range(EMBEDDING):
            embeddings[i, k] = embedding[k]
    return embeddings


@borrowing
def embedding_address(segments: NDArray[np.void], row: int) -> int:
    """Where one row's embedding lies. That of -1 is zero too."""
    if row != NO_ROW:
        segment = segment_of(segments, row)
        if segment["sequence"]:
            return segment["sequence"] + (row - segment["start"]) * 4 * EMBEDDING
    return np.int64(_NO_EMBEDDING.ctypes.data)  # type: ignore[return-value]


@borrowing
def prefetch_rows(segments: NDArray[np.void], rows: Ints, dim: int) -> None:
    """Begin to load all that describing these `rows` reads of them."""
    for row in rows:
        if row != NO_ROW:
            segment = segment_of(segments, row)
            local = row - segment["start"]
            _prefetch_row(segment["vector"], local, 4 * dim)
            _prefetch_row(segment["counts"], local, 4 * COUNTS_WIDTH * LIVES)
            _prefetch_row(segment["counted_at"], local, 8)
            _prefetch_row(segment["outcomes"], local, 4 * OUTCOMES_WIDTH * LIVES)
            _prefetch_row(segment["first_seen"], local, 8)
            _prefetch_row(segment["covisits"], local, 4 * RELATION_COUNT)
            _prefetch_row(segment["sequence"], local, 4 * EMBEDDING)
            _prefetch_row(segment["described"], local, 1)


@borrowing
def prefetch_vectors(segments: NDArray[np.void], rows: Ints, dim: int) -> None:
    """Begin to load the vectors of these `rows`, none of which is -1."""
    for row in rows:
        segment = segment_of(segments, row)
        _prefetch_row(segment["vector"], row - segment["start"], 4 * dim)


@compiled
def _prefetch_row(column: int, local: int, size: int) -> None:
    if column:
        prefetch(column + local * size, size)


@borrowing
def prefetch_neighbours(segments: NDArray[np.void], row: int) -> None:
    """Begin to load what `neighbours_of` gives."""
    keys, weights = neighbours_of(segments, row)
    prefetch(np.int64(keys.ctypes.data), keys.nbytes)
    prefetch(np.int64(weights.ctypes.data), weights.nbytes)


@compiled
def neighbours_of(segments: NDArray[np.void], row: int) -> tuple[Keys, Keys]:
    """An item's neighbours, and for each its weights as one number. A key of 0 is an empty place."""
    segment = segment_of(segments, row)
    start = (row - segment["start"]) * 8 * NEIGHBOURS
    count = NEIGHBOURS if segment["neighbours"] else 0
    keys = numba.carray(pointer(segment["neighbours"] + start), count, np.uint64)
    return keys, numba.carray(pointer(segment["neighbour_weights"] + start), count, np.uint64)


@compiled
def weight_of(weights: np.uint64, relation: int) -> np.float32:
    """One of the weights that `neighbours_of` gives. Loops over whole numbers run in vector registers."""
    return f32(np.int32((weights >> np.uint64(16 * relation)) & np.uint64(0xFFFF)))


@compiled
def floats_at(column: int, local: int, width: int) -> Floats:
    """Row `local` of the column at this address."""
    return numba.carray(pointer(column + local * 4 * width), width, f32)


@compiled
def integer_at(column: int, local: int) -> int:
    """Row `local` of the column of 64-bit integers at this address."""
    return numba.carray(pointer(column + local * 8), 1, np.int64)[0]


@compiled
def is_described(segment: np.void, local: int) -> bool:
    """Whether some of the item's traits have been learned."""
    address = segment["described"]
    return address != 0 and numba.carray(pointer(address + local), 1, np.uint8)[0] != 0


EVERY_ROW: Mask = np.zeros(0, bool)
"""In place of a mask of the rows that may be served, when all may."""
