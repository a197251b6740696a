"""A table as its writer sees it: it brings the rows of ids into RAM, and gives their slots there."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from ..arrays import Ints, Keys, distinct, match
from ..arrays.prefetching import prefetch
from ..config.store import Limits
from .admission import AdmissionSketch
from .cache import RowCache, Slots, stamp
from .journal import Journal
from .records import MAX_PAGES, Changed, Names, Rows, StoredTable, as_bytes, names_of
from .section import Section

DROP_SHARE = 8
"""A full cache drops an eighth of its rows at once."""
LONG_AGO = -1
"""The step of a row that leaves the cache before any other."""
FETCHED_ROWS = 1024
FETCHERS = 2
"""So many threads read so many rows each from the disk, without the GIL, while the caller takes them in."""


class Admitted(NamedTuple):
    """What `Table.admit` gives."""

    keys: Keys
    slots: Slots
    """For each id; -1 where it has not been seen often enough for a row."""
    fresh: Slots
    """The rows that were just made. They hold zeros."""


class Table:
    """`table[field][slots]` reads and writes rows.

    Slots hold until `Store.end_step`. The arrays may be replaced by any `admit` or `find`.
    """

    def __init__(self, journal: Journal, stored: StoredTable, limits: Limits, budget: int) -> None:
        """`budget` is the bytes that its cache may take."""
        self.stored = stored
        self.info = stored.info
        self.limits = limits
        self._journal = journal
        self.cache = RowCache(stored.dtype, budget)
        self.hits = self.misses = self.changed = 0
        self.lent: set[str] = set()
        """The fields that the store's worker writes. In rows that are not fresh, nobody else may."""
        self._last_commit: Changed | None = None
        self._reserved = 0
        """A commit's copy has memory for this many rows."""
        self._copied = 0
        """The last commit whose copy of the rows is whole."""
        self._sketch = None
        if limits.admit_after > 1:
            self._sketch = AdmissionSketch(Section(journal, f"{stored.name}.admission"), limits.admit_after)

    def __len__(self) -> int:
        return self.info.rows

    def __getitem__(self, field: str) -> NDArray[Any]:
        return self.cache.columns[field]

    def admit(self, ids: pl.Series, now: int) -> Admitted:
        """The rows of these ids, made where needed, and marked as changed and as used at `now`."""
        names = names_of(ids)
        keys, slots = self._resolve(names)
        absent = np.flatnonzero(slots < 0)
        new, first, inverse, occurrences = np.unique(
            keys[absent], return_index=True, return_inverse=True, return_counts=True
        )
        welcome = self._sketch.admits(new, occurrences) if self._sketch else np.ones(len(new), bool)
        created = np.full(len(new), -1)
        created[welcome] = self._create(new[welcome], names[absent[first[welcome]]])
        slots[absent] = created[inverse]
        self.info.not_admitted += int(occurrences[~welcome].sum())

        held = slots[slots >= 0]
        np.maximum.at(self["used"], held, self.info.uses + np.arange(len(held), dtype=np.uint64))
        self["used_at"][held] = now
        self.info.uses += len(held)
        if len(held):
            self.info.oldest = now if self.info.oldest is None else min(now, self.info.oldest)
        self.mark_changed(held)
        return Admitted(keys, slots, created[welcome])

    def find(self, keys: Keys) -> Slots:
        """The slot of each key's row, or -1 if it has none. Eviction does not count this as a use."""
        slots = self.cache.lookup(keys)
        stamp(self.cache.step, slots, self._journal.worker.step)
        missed = np.flatnonzero(slots < 0)
        self.hits += len(keys) - len(missed)
        self.misses += len(missed)
        if len(missed):
            self._load(distinct(keys[missed]))
            slots[missed] = self.cache.lookup(keys[missed])
        return slots

    @contextmanager
    def visiting(self, keys: Keys) -> Iterator[Slots]:
        """As `find`, for a pass over many rows, which must not push those in use out of the cache.

        The slots hold only until the block ends.
        """
        slots = self.cache.lookup(keys)
        steps = np.where(slots >= 0, self.cache.step[slots], LONG_AGO)
        yield (slots := self.find(keys))
        self.cache.step[slots[slots >= 0]] = steps[slots >= 0]

    def mark_changed(self, slots: Slots) -> None:
        """Have the next commit write the rows in these slots. Slots of -1 are skipped."""
        self.changed += stamp(self.cache.commit, slots, self._journal.open)
        if self.changed > (start := self._reserved):
            self._reserved = self.changed + self.changed // 8
            self._journal.prepare(partial(self.cache.reserve_copies, start, self._reserved))

    def attach(self, slots: Slots, numbers: Ints, pages: NDArray[Any]) -> None:
        """Store a page with the row in each slot, which must have been admitted in this step.

        `numbers` count each row's pages from 0. Only a row's last `MAX_PAGES` are kept.
        """
        self._journal.pending.update(zip(self._page_keys(slots, numbers), as_bytes(pages), strict=True))
        added = slots[numbers < MAX_PAGES]
        size = pages[:1].nbytes
        np.add.at(self["pages"], added, 1)
        np.add.at(self["page_bytes"], added, size)
        self.info.size += len(added) * size

    def read_pages(self, slots: Slots, numbers: Ints) -> list[bytes | None]:
        """For each slot, its row's page of that number as last attached; None if it has no such page."""
        return self._journal.get(self._page_keys(slots, numbers))

    def _page_keys(self, slots: Slots, numbers: Ints) -> list[bytes]:
        rows = self.stored.disk_keys(self.cache.keys[slots])
        return [
            row + bytes([number]) for row, number in zip(rows, (numbers % MAX_PAGES).tolist(), strict=True)
        ]

    def changed_keys(self) -> Keys:
        """The keys of the rows that have changed since the last commit."""
        return self.cache.keys[self._changed_slots()]

    def _changed_slots(self) -> Slots:
        return np.flatnonzero(self.cache.commit[: len(self.cache.names)] == self._journal.open)

    def take_changes(self) -> Changed:
        """A copy of the changed rows, for the commit that is open."""
        self._journal.await_write()  # the commit thread is then done with the copy's memory
        if self._sketch:
            self._sketch.save()
        self._journal.pending.update([self.stored.pack_info()])
        slots = self._changed_slots()
        self.changed = 0
        slots = slots[np.argsort(self.cache.keys[slots])]
        columns = self.cache.copy(self.cache.columns.keys() - self.lent, slots)
        number = self._journal.open

        def copy_lent() -> None:
            columns.update(self.cache.copy(self.lent, slots))
            self._copied = number

        self._journal.worker.submit(copy_lent)
        self._last_commit = Changed(self.stored, self.cache.keys[slots], self.cache.names[slots], columns)
        return self._last_commit

    def _load(self, keys: Keys) -> None:
        """Bring in those of these rows that exist: from the commit being written, or from the disk."""
        if self._last_commit and self._journal.is_writing:
            places, held = match(self._last_commit.keys, keys)
            if held.any():
                self._add(self._last_commit.rows(places[held]))
                keys = keys[~held]
        fetch = self.stored.fetch
        chunks = np.array_split(keys, len(keys) // FETCHED_ROWS + 1)
        for found in prefetch(fetch, chunks, FETCHERS, "gyrec-fetch") if chunks[1:] else [fetch(keys)]:
            self._add(found.rows)

    def _resolve(self, names: Names) -> tuple[Keys, Slots]:
        """Keys that no other id holds or claims, and their slots. Ids are compared, not just their hashes."""
        while True:
            keys = self.stored.keys_of(names)
            slots = self.find(keys)
            absent = np.flatnonzero(slots < 0)
            _, first, inverse = np.unique(keys[absent], return_index=True, return_inverse=True)
            owners = np.empty(len(names), object)
            owners[absent] = names[absent[first]][inverse]
            owners[slots >= 0] = self.cache.names[slots[slots >= 0]]
            clashes = np.flatnonzero(owners != names)
            if not len(clashes):
                return keys, slots
            self.info.aliases |= {names[i].decode(): _next_key(int(keys[i])) for i in clashes}

    def _create(self, keys: Keys, names: Names) -> Slots:
        rows = Rows(keys, names, np.zeros(len(keys), self.stored.dtype))
        self.info.rows += len(keys)
        self.info.size += self.stored.size_of(rows)
        return self._add(rows)

    def _add(self, rows: Rows) -> Slots:
        incoming = len(rows.keys)
        if incoming and len(self.cache) + incoming > self.cache.capacity:
            self._make_room(len(self.cache) + incoming - self.cache.capacity)
        return self.cache.add(rows, self._journal.worker.step)

    def _make_room(self, needed: int) -> None:
        """Drop the least recently asked-for rows that a commit has copied."""
        if len(spare := self._spare()) < needed:
            self._journal.worker.wait()  # the arrays may have to grow, and so move
            spare = self._spare()
        count = needed + self.cache.capacity // DROP_SHARE
        if count < len(spare):
            spare = spare[np.argpartition(self.cache.step[spare], count)[:count]]
        self.cache.drop(spare)

    def _spare(self) -> Slots:
        """The slots that no unfinished step needs, and whose last change a commit has copied."""
        slots = self.cache.occupied()
        idle = self.cache.step[slots] < self._journal.worker.earliest_step()
        return slots[idle & (self.cache.commit[slots] <= self._copied)]


def _next_key(key: int) -> int:
    """Another key for an id whose key is taken. It keeps the upper half, and so stays in its shard."""
    return key & ~0xFFFFFFFF | (key + 0x9E3779B9) & 0xFFFFFFFF
