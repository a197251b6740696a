"""The one writer of a range of keys, as a Ray actor."""

import itertools
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np
import polars as pl
from numpy.typing import NDArray

from ...arrays import Columns, Field, Ints, Keys
from ...config import Settings
from ...config.store import UNLIMITED, Limits
from ...config.units import parse_size
from ...embedstore.cache import Slots
from ...embedstore.eviction import is_due
from ...embedstore.folder import MARKER
from ...embedstore.sharding import ShardStore
from ...embedstore.table import Table
from ...errors import StoreError
from ..sequence import embeddings
from ..sequence.embeddings import Embedded
from ..spherical.erasing import erase
from ..spherical.kernel import first_vectors
from .merging import merge


class Loan(NamedTuple):
    """A copy of some rows for a worker. The shard keeps it too, so that only the new values come back."""

    number: int
    keys: Keys
    columns: Columns
    size: int
    """The rows of the shard's table."""


class Change(NamedTuple):
    """What a worker has made of a loan."""

    loan: int
    places: Ints
    """Those of the loan's rows that have changed."""
    after: Columns


class Push(NamedTuple):
    """A worker's changes to one table in one round."""

    table: str
    changes: list[Change]
    """One for each of its loans."""
    pages: list[tuple[Keys, Ints, NDArray[Any]]]
    """The arguments of each call of `attach`, with keys in place of slots."""


class ShardReport(NamedTuple):
    """What a shard tells the driver of its tables."""

    overfull: set[str]
    """The tables that are past their limits."""
    lookups: dict[tuple[str, str], int]
    """As `Store.lookups`."""


class Shard:
    """The writer of one shard. Its calls name the table, and otherwise follow `Store` and `Table`."""

    def open(self, path: Path, count: int, checkpoint: int, settings: Settings) -> None:
        """Open the shard at `path`, which is one of `count`, as of the cluster's `checkpoint`."""
        if not (path / MARKER).exists():
            raise StoreError(f"a Ray node does not see {path}; every node needs the store at that path")
        self._model = settings.model
        self._count = count
        self._store = ShardStore(path, msgspec.structs.replace(settings.store, limits={}), checkpoint)
        self._loans: dict[int, Loan] = {}
        self._numbers = itertools.count()

    def table(self, name: str, fields: list[Field], share: float, limits: Limits) -> None:
        """Open the table `name`, with this shard's equal part of the table's limits."""
        size = limits.max_bytes
        own = {
            "max_rows": math.ceil(limits.max_rows / self._count),
            "max_bytes": size if size == UNLIMITED else str(math.ceil(parse_size(size) / self._count)),
        }
        self._store.table(name, fields, share, msgspec.structs.replace(limits, **own))

    def admit(self, name: str, ids: pl.Series, now: int, clock: int) -> tuple[Keys, Loan, Keys]:
        """Each id's key, their rows, and which are new. The `clock` keeps uses comparable across shards."""
        table = self._store.tables[name]
        table.info.uses = max(table.info.uses, clock)
        keys, slots, fresh = table.admit(ids, now)
        new = table.cache.keys[fresh]
        table["vector"][fresh] = first_vectors(new, self._model.dim, self._model.seed)
        return keys, self._lend(table, np.unique(slots)), new

    def find(self, name: str, keys: Keys) -> Loan:
        table = self._store.tables[name]
        return self._lend(table, table.find(keys))

    def read_pages(self, name: str, keys: Keys, numbers: Ints) -> list[bytes | None]:
        table = self._store.tables[name]
        pages = table.read_pages(table.find(keys), numbers)
        self._store.end_step()
        return pages

    def read_embeddings(self, keys: Keys) -> Embedded:
        embedded = embeddings.read(self._store.tables["items"], keys)
        self._store.end_step()
        return embedded

    def write_embeddings(self, embedded: Embedded, *_earlier: bool) -> bool:
        """Returns as `push` does. It starts once the `_earlier` calls have returned."""
        embeddings.write(self._store.tables["items"], embedded)
        self._store.end_step()
        return self._store.needs_commit

    def push(self, pushes: Sequence[Push]) -> bool:
        """Returns whether changes fill their part of the memory."""
        for name, changes, pages in pushes:
            table = self._store.tables[name]
            for change in changes:
                self._apply(table, change)
            for owners, numbers, contents in pages:
                table.attach(table.cache.lookup(owners), numbers, contents)
        self._store.end_step()
        return self._store.needs_commit

    def stage(self, checkpoint: int) -> Keys:
        """Returns the changed items."""
        changed = self._store.tables["items"].changed_keys()
        self._store.stage(checkpoint)
        return changed

    def take_in(self, checkpoint: int, now: int) -> ShardReport:
        """Finish a staged checkpoint that the driver has committed."""
        self._store.take_in(checkpoint)
        tables = self._store.tables
        overfull = {name for name, table in tables.items() if is_due(table, now)}
        return ShardReport(overfull, self._store.lookups())

    def evict(self, names: set[str], now: int) -> None:
        for name in names:
            self._store.evict(self._store.tables[name], now)

    def erase(self, name: str, hashes: list[int]) -> None:
        erase(self._store, name, hashes)

    def close(self) -> None:
        self._store.close()

    def _lend(self, table: Table, slots: Slots) -> Loan:
        slots = slots[slots >= 0]
        columns = {name: table[name].take(slots, axis=0) for name, *_ in table.info.fields}
        loan = Loan(next(self._numbers), table.cache.keys[slots], columns, len(table))
        self._loans[loan.number] = loan
        self._store.end_step()
        return loan

    def _apply(self, table: Table, change: Change) -> None:
        loan = self._loans.pop(change.loan)
        if not len(change.places):
            return
        slots = table.find(loan.keys[change.places])
        table.mark_changed(slots)
        if table.stored.name == "users":  # in a round, a user has one worker
            for name, values in change.after.items():
                table[name][slots] = values
        else:
            before = {name: loan.columns[name].take(change.places, axis=0) for name in change.after}
            merge(table.cache.columns, slots, before, change.after)
