"""The rows in RAM: one array for each field, and a hash index from key to slot."""

import mmap
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ..arrays import Ints, Keys
from ..arrays.compiling import jit
from .records import Rows

Slots = Ints
"""Positions in the cache's arrays; -1 stands for no row."""
SLOT_OVERHEAD = 128
"""Bytes for a row's id, key, place in the index and bookkeeping."""
HUGE_PAGE = 2**21


class RowCache:
    """Rows of one table, each in a slot: a position that is the same in all of the cache's arrays."""

    def __init__(self, dtype: np.dtype[np.void], budget: int) -> None:
        """Make room for as many rows of this `dtype` as fit in `budget` bytes."""
        self.dtype = dtype
        self.capacity = max(budget // (dtype.itemsize + SLOT_OVERHEAD), 1)
        # Low slots are used first, so the memory that is taken follows the rows.
        self.columns: dict[str, NDArray[Any]] = {
            name: _zeros(self.capacity, dtype[name]) for name in dtype.names or ()
        }
        self._copies = {name: _zeros(self.capacity, dtype[name]) for name in self.columns}
        self.keys = _zeros(self.capacity, np.uint64)
        self.step = _zeros(self.capacity, np.int64)
        """The step that last asked for the slot; 0 while it is free."""
        self.commit = _zeros(self.capacity, np.int64)
        """The commit that carries the slot's latest change."""
        self.names = np.empty(0, object)
        self._free = np.empty(0, np.int64)
        self._reindex()

    def __len__(self) -> int:
        return len(self.names) - len(self._free)

    def lookup(self, keys: Keys) -> Slots:
        """The slot of each key, or -1 where its row is not in RAM."""
        return _lookup(self._index, self.keys, keys)

    def add(self, rows: Rows, step: int) -> Slots:
        """Put in rows that are not there yet, as asked for by this `step`, and return their slots."""
        count = len(rows.keys)
        if count > len(self._free):
            self._extend(len(self) + count)
        slots = self._free[:count]
        self._free = self._free[count:]
        self.keys[slots] = rows.keys
        self.names[slots] = rows.names
        self.step[slots] = step
        self.commit[slots] = 0
        self.write(slots, rows.fields)
        _insert(self._index, self.keys, slots)
        return slots

    def read(self, slots: Slots, dtype: np.dtype[np.void]) -> NDArray[np.void]:
        """A copy of the rows in these slots, with the fields of `dtype`."""
        records = np.empty(len(slots), dtype)
        for name in dtype.names or ():
            records[name] = self.columns[name].take(slots, axis=0)
        return records

    def copy(self, names: Iterable[str], slots: Slots) -> dict[str, NDArray[Any]]:
        """These fields of the rows in `slots`. The next copy of a field overwrites this one.

        New memory would take several times as long to fill.
        """
        return {
            name: self.columns[name].take(slots, 0, self._copies[name][: len(slots)], "clip")
            for name in names
        }

    def reserve_copies(self, start: int, end: int) -> None:
        """Have the system provide the memory for these rows of a `copy`, which no copy may have used yet."""
        for copy in self._copies.values():
            copy[start:end] = 0

    def write(self, slots: Slots, records: NDArray[np.void]) -> None:
        """Set, in these slots, the fields that `records` has."""
        for name in records.dtype.names or ():
            self.columns[name][slots] = records[name]

    def occupied(self) -> Slots:
        """The slots that hold a row."""
        return np.flatnonzero(self.step[: len(self.names)])

    def drop(self, slots: Slots) -> None:
        """Free these slots. Changes to their rows that were not committed are lost."""
        self.step[slots] = 0
        self.commit[slots] = 0
        self.names[slots] = None
        self._reindex()

    def _extend(self, needed: int) -> None:
        """Bring at least `needed` slots into use."""
        if needed > len(self.keys):  # one step needs more rows than the budget holds
            self.capacity = size = needed + needed // 4
            self.columns = {name: _resized(column, size) for name, column in self.columns.items()}
            self._copies = {name: _zeros(size, self.dtype[name]) for name in self.columns}
            self.keys, self.step, self.commit = (
                _resized(a, size) for a in (self.keys, self.step, self.commit)
            )
        self.names = _resized(self.names, min(2 * needed, len(self.keys)))
        self._reindex()

    def _reindex(self) -> None:
        """Rows leave in bulk, so building the index anew is cheaper than deleting from it."""
        self._free = np.flatnonzero(self.step[: len(self.names)] == 0)
        self._index = np.full(2 << len(self.names).bit_length(), -1, np.int32)
        _insert(self._index, self.keys, self.occupied())


def _zeros(count: int, dtype: DTypeLike) -> NDArray[Any]:
    """Zeros that take no memory until they are written, and give it back when they are dropped.

    `np.zeros` may take them from the heap. It then writes them all, and the heap seldom shrinks again.
    """
    pages = mmap.mmap(-1, HUGE_PAGE + count * np.dtype(dtype).itemsize, mmap.MAP_PRIVATE)
    with suppress(AttributeError, OSError):  # only Linux has huge pages, and they may be switched off
        pages.madvise(mmap.MADV_HUGEPAGE, HUGE_PAGE)  # a small table stays within small pages
    return np.ndarray(count, dtype, pages)


def _resized(array: NDArray[Any], size: int) -> NDArray[Any]:
    larger = np.zeros((size, *array.shape[1:]), array.dtype)
    larger[: len(array)] = array
    return larger


@jit(inline="always")
def _probe(index: NDArray[np.int32], cached: Keys, key: np.uint64) -> int:
    """Where the key is in the index, or else where it would go."""
    mask = len(index) - 1
    place = np.int64(key) & mask
    while index[place] >= 0 and cached[index[place]] != key:
        place = (place + 1) & mask
    return int(place)


@jit(nogil=True)
def _lookup(index: NDArray[np.int32], cached: Keys, keys: Keys) -> Slots:
    slots = np.empty(len(keys), np.int64)
    for i, key in enumerate(keys):
        slots[i] = index[_probe(index, cached, key)]
    return slots


@jit(nogil=True)
def _insert(index: NDArray[np.int32], cached: Keys, slots: Slots) -> None:
    for slot in slots:
        index[_probe(index, cached, cached[slot])] = slot


@jit(nogil=True)
def stamp(marks: Ints, slots: Slots, mark: int) -> int:
    """Set the mark on these slots, and count those that did not have it."""
    count = 0
    for slot in slots:
        if slot >= 0 and marks[slot] != mark:
            marks[slot] = mark
            count += 1
    return count
