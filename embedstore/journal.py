"""Commits, which a background thread writes one at a time and in order while learning goes on."""

from bisect import bisect
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from operator import itemgetter
from pathlib import Path

import msgspec

from .database import COMMITS, MB, Change, Primary
from .folder import explained, write_atomically
from .records import Changed
from .worker import StepThread

INGESTED_BYTES = MB
"""A smaller commit goes through RocksDB's log, and a larger one becomes a file of its own.

Every reader replays the log with the GIL held, but merely opens a file. Rows count as before packing.
"""
INGESTED_AFTER = 10
"""So many commits after a large one become files too: at each turn from the log to a file, readers reopen."""


class Journal:
    """Collects the open commit's changes. It owns the commit thread and the store's `StepThread`."""

    def __init__(self, database: Primary) -> None:
        self.database = database
        self.worker = StepThread()
        self._recount()
        self.pending: dict[bytes, bytes | None] = {}
        """Changes to anything but rows."""
        self._unwritten: dict[bytes, bytes | None] = {}
        """Such changes of the commit that is being written."""
        self._thread = ThreadPoolExecutor(1, "gyrec-commit")
        self._writing: Future[None] | None = None
        self._preparing: Future[None] | None = None
        self._ingested_until = 0

    def _recount(self) -> None:
        self.durable = self.database.commits()
        """The number of the last commit that is in the database."""
        self.open = self.durable + 1
        """The number of the commit that will carry changes made now."""

    @property
    def is_writing(self) -> bool:
        """Whether the last commit is not in the database yet."""
        return self.durable < self.open - 1

    def get(self, keys: list[bytes]) -> list[bytes | None]:
        """The latest values of keys that are not rows, committed or not. It waits for no commit."""
        unwritten = self._unwritten  # before the database is read, in case that commit ends meanwhile
        stored = zip(keys, self.database.get(keys), strict=True)
        return [self.pending.get(key, unwritten.get(key, value)) for key, value in stored]

    def prepare(self, work: Callable[[], None]) -> None:
        """Have the commit thread do `work` before the next commit starts."""
        self._preparing = self._thread.submit(work)

    def write(self, tables: list[Changed], then: Callable[[], None] | None, staged: Path | None) -> None:
        """Start writing the open commit: the changed rows of `tables`, and the pending changes.

        It goes to the database, or else to a file named after `staged`. `then` runs once it is durable.
        The commit before must have been awaited.
        """
        number = self.open
        pending = self.pending
        copied = self.worker.submit(lambda: None)
        pending[COMMITS] = b"%d" % number
        self._unwritten = pending

        def write() -> None:
            copied.result()  # the worker adds its part when it has done the steps before this commit
            chunks = (chunk for table in sorted(tables, key=_prefix) for chunk in table.chunks())
            changes = _merged(chunks, pending)
            size = sum(len(table.keys) * table.table.dtype.itemsize for table in tables)
            if size + sum(map(len, filter(None, pending.values()))) >= INGESTED_BYTES:
                self._ingested_until = number + INGESTED_AFTER
            small = number > self._ingested_until
            if not staged:
                (self.database.write if small else self.database.ingest)(changes)
            elif small:
                with explained(self.database.store):
                    write_atomically(staged.with_suffix(".log"), msgspec.msgpack.encode(list(changes)))
            else:
                self.database.stage(changes, staged.with_suffix(".sst"))
            if not staged:  # a staged commit is in the database only once it is taken in
                self.durable = number
                self._unwritten = {}
            if then:
                then()

        self._writing = self._thread.submit(write)
        self.open = number + 1
        self.pending = {}

    def take_in(self, staged: Path) -> None:
        """Finish a commit that was staged, by this process or an earlier one."""
        if staged.suffix == ".sst":
            self.database.take_in(staged)
        else:
            self.database.write(msgspec.msgpack.decode(staged.read_bytes(), type=list[Change]))
        self._unwritten = {}
        self._recount()

    def await_write(self) -> None:
        """Wait for the last commit. A failed one raises at every call, so that none follows it."""
        for work in filter(None, (self._writing, self._preparing)):
            work.result()

    def close(self) -> None:
        self.worker.close()
        self._thread.shutdown()


def _prefix(changed: Changed) -> bytes:
    return changed.table.prefix


def _merged(chunks: Iterable[list[Change]], pending: dict[bytes, bytes | None]) -> Iterator[Change]:
    """Chunks that are in key order, with the pending changes in their places."""
    others = sorted(pending.items())
    start = 0
    for chunk in chunks:
        end = bisect(others, chunk[-1][0], key=itemgetter(0))
        yield from sorted(chunk + others[start:end], key=itemgetter(0))
        start = end
    yield from others[start:]
