"""What earlier pages of a list showed, so that the next page can go on from there.

The model changes between two pages of a feed: the user clicks, and a new generation is published. Slicing the
new ranking would repeat some items and skip others. Only item hashes are kept, and no answer is ever reused.
"""

import mmap
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ..arrays import Ints, Keys
from ..arrays.compiling import jit

MAX_POSITIONS = 1000
"""The length of the longest list."""
KEPT_SECONDS = 1800
_SLOTS = 2**18
_SLOT_ENTRIES = 16
_ENTRY = np.dtype([("item", "<u8"), ("owner", "<u4"), ("shown_at", "<u4")])
_BYTES = (_SLOTS * _SLOT_ENTRIES + MAX_POSITIONS) * _ENTRY.itemsize


class ShownItems:
    """A hash table of fixed size, without locks. A list that another has overwritten is simply forgotten."""

    def __init__(self, shared_file: Path | None = None) -> None:
        """Processes that name the same `shared_file` continue each other's lists."""
        if shared_file:
            with shared_file.open("a+b") as file:
                file.truncate(_BYTES)
                memory = mmap.mmap(file.fileno(), _BYTES)
        else:
            memory = mmap.mmap(-1, _BYTES)
        self._entries = np.frombuffer(memory, _ENTRY)

    def remember(self, list_ids: Sequence[int], items: Keys, starts: Ints) -> None:
        """Note lists up to the end of the pages just served. A list's id is a 64-bit hash of its request."""
        _write(self._entries, np.array(list_ids, np.uint64), items, starts, int(time.time()))

    def recall(self, list_id: int, offset: int) -> Keys:
        """The items that this list has shown before position `offset`, as far as they are known."""
        return _read(self._entries, np.uint64(list_id), offset, int(time.time()))


@jit()
def _write(entries: NDArray[np.void], list_ids: Keys, items: Keys, starts: Ints, now: int) -> None:
    for number, list_id in enumerate(list_ids):
        slot, owner = _slot_of(entries, list_id)
        count = starts[number + 1] - starts[number]
        for place in range(count):
            slot[place].item = items[starts[number] + place]
            slot[place].owner = owner
        slot[count].owner = 0  # later pages of an earlier reading no longer follow on
        slot[0].shown_at = now


@jit()
def _read(entries: NDArray[np.void], list_id: np.uint64, most: int, now: int) -> Keys:
    slot, owner = _slot_of(entries, list_id)
    items = np.empty(most, np.uint64)
    count = 0
    while count < most and slot[count].owner == owner and now - slot[0].shown_at < KEPT_SECONDS:
        items[count] = slot[count].item
        count += 1
    return items[:count]


@jit()
def _slot_of(entries: NDArray[np.void], list_id: np.uint64) -> tuple[NDArray[np.void], np.uint32]:
    """The entries from the list's first on, and the number, never 0, that marks those that are its own."""
    start = np.int64(list_id % np.uint64(_SLOTS)) * _SLOT_ENTRIES
    return entries[start:], np.uint32(list_id >> np.uint64(32) | np.uint64(1))
