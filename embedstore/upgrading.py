"""Opening a database that an earlier release wrote.

A reader changes nothing, since that release may still be writing: it converts what it reads. A writer stores
the same conversion, all of it in one atomic write. Each shard is a database of its own, and is treated so.
"""

import heapq
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import chain, islice

import msgspec
import numpy as np

from ..migrations import FORMAT, steps_from
from ..migrations.steps import ChangeRecords, ChangeRows, Records
from . import folder
from .database import FORMAT_KEY, Change, Chunk, Database, Primary
from .records import INFO_PREFIX, KEY_BYTES, USAGE, StoredTable, as_values

_CURRENT = b"%d" % FORMAT


def upgrade(database: Primary) -> None:
    """Bring a database to the current format. If the process is killed, it is wholly old or wholly new."""
    if database.format() == FORMAT:
        return
    marker = folder.check_format(database.store)
    folder.mark(database.store, marker.commits, marker.erasures)  # first, to keep earlier releases out
    database.ingest(UpgradedDatabase(database).changes())
    database.compact(b"")


class UpgradedDatabase(Database):
    """Shows a database of an earlier format as `upgrade` would leave it, before and after that happens."""

    def __init__(self, stored: Database) -> None:
        self.store = stored.store
        self._stored = stored
        stored_format = stored.format()
        self._commits = stored.commits()
        records = Records(stored)
        for step in steps_from(stored_format, ChangeRecords):
            step.change(records)
        self._changed = records.changes | {FORMAT_KEY: _CURRENT}
        self._converters: list[_RowConverter] = []
        row_steps = steps_from(stored_format, ChangeRows)
        for name in (key.removeprefix(INFO_PREFIX).decode() for key, _ in stored.items(INFO_PREFIX)):
            if table := StoredTable.load(stored, name):
                converter = _RowConverter(table, [step for step in row_steps if step.table == name])
                self._converters.append(converter)
                self._changed.update([converter.table.pack_info()])

    def is_outdated(self) -> bool:
        """Whether the stored database has moved on, so that what was converted in advance is stale."""
        return self._stored.commits() != self._commits or self._stored.format() == FORMAT

    def get(self, keys: list[bytes]) -> list[bytes | None]:
        *values, stored_format = self._stored.get([*keys, FORMAT_KEY])
        if stored_format == _CURRENT:
            return values
        for converter in self._converters:
            converter.convert(keys, values)
        return [self._changed.get(key, value) for key, value in zip(keys, values, strict=True)]

    def scan(self, prefix: bytes, first: bytes = b"") -> Iterator[Chunk]:
        chunks = self._stored.scan(prefix, first)
        started = list(islice(chunks, 1))  # this fixes the moment that the scan shows
        if self._stored.format() == FORMAT:
            yield from self._stored.scan(prefix, first)
            return
        waiting = sorted(key for key in self._changed if key.startswith(prefix) and key >= first)
        for keys, values in chain(started, chunks, [([], [])]):
            for converter in self._converters:
                converter.convert(keys, values)
            due = bisect_right(waiting, keys[-1]) if keys else len(waiting)
            records = dict(zip(keys, values, strict=True)) | {
                key: self._changed[key] for key in waiting[:due]
            }
            del waiting[:due]
            kept = {key: value for key, value in sorted(records.items()) if value is not None}
            if kept:
                yield list(kept), list(kept.values())

    def changes(self) -> Iterator[Change]:
        """All that differs from the stored database, in key order."""
        rows = (self.items(converter.table.prefix) for converter in self._converters)
        return heapq.merge(*rows, sorted(self._changed.items()))


class _RowConverter:
    """Takes the stored rows of one table through its steps, and packs them, which format 2 did not."""

    def __init__(self, stored: StoredTable, steps: Sequence[ChangeRows]) -> None:
        self._stored_dtype = stored.dtype
        self._steps: list[tuple[ChangeRows, np.dtype[np.void]]] = []
        fields = stored.info.fields
        for step in steps:
            fields = step.fields(list(fields))
            self._steps.append((step, np.dtype(fields + USAGE)))
        growth = np.dtype(fields + USAGE).itemsize - stored.dtype.itemsize
        size = stored.info.size + growth * stored.info.rows
        info = msgspec.structs.replace(stored.info, fields=fields, size=size)
        self.table = StoredTable(stored.database, stored.name, info)

    def convert(self, keys: list[bytes], values: list[bytes] | list[bytes | None]) -> None:
        """Replace those of the `values` that are rows of this table."""
        prefix = self.table.prefix
        stored = {
            place: value
            for place, (key, value) in enumerate(zip(keys, values, strict=True))
            if value is not None and len(key) == len(prefix) + KEY_BYTES and key.startswith(prefix)
        }
        if not stored:
            return
        width = self._stored_dtype.itemsize
        rows = np.frombuffer(b"".join(value[:width] for value in stored.values()), self._stored_dtype)
        for step, dtype in self._steps:
            old = rows
            rows = np.zeros(len(rows), dtype)
            for name in set(old.dtype.names or ()).intersection(dtype.names or ()):
                if old[name].shape == rows[name].shape:
                    rows[name] = old[name]
            if step.fill:
                step.fill(old, rows)
        names = (value[width:] for value in stored.values())
        for place, value in zip(stored, as_values(rows, names), strict=True):
            values[place] = value
