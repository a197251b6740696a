"""A table as it lies on disk.

    NAME/KEY          the row: its fields as `packing.py` packs them, then its id
    NAME/KEY NUMBER   a page that belongs to the row, and goes when it goes
    tables:NAME       the `TableInfo`

KEY is 8 bytes and NUMBER is 1.
"""

from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from itertools import compress
from types import ModuleType
from typing import Any, NamedTuple

import msgspec
import numpy as np
import polars as pl
import xxhash
from numpy.typing import NDArray

from ..arrays import Field, Ints, Keys
from .database import SCAN_BYTES, Change, Database

Names = NDArray[np.object_]
"""Ids as UTF-8 `bytes`."""

USAGE: list[Field] = [
    ("used", "<u8", ()),
    ("used_at", "<i8", ()),
    ("pages", "<u4", ()),
    ("page_bytes", "<u4", ()),
]
"""In every row: the table's use counter and the event time at its last use, and how many pages it has."""
MAX_PAGES = 256
CHUNK_ROWS = 256
"""A commit packs this many rows at once, which fit in the CPU's cache."""
KEY_BYTES = 8
INFO_PREFIX = b"tables:"
_PAGE_NUMBERS = [bytes([number]) for number in range(MAX_PAGES)]


class Floors(NamedTuple):
    """An eviction removes the rows whose field of the same name is below either."""

    used: int
    used_at: int


class TableInfo(msgspec.Struct):
    """A table's fields and counts. It is committed with the rows."""

    fields: list[Field]
    rows: int = 0
    size: int = 0
    """In bytes, of the rows before they are packed, with their ids and pages."""
    uses: int = 0
    """Counts every use of a row. A row's `used` is this count at its last use."""
    oldest: int | None = None
    """No row was last used before this event time."""
    evicted: int = 0
    expired: int = 0
    erased: int = 0
    not_admitted: int = 0
    aliases: dict[str, int] = {}
    """The keys of ids whose own hash was taken."""
    sweep: Floors | None = None
    """The floors of an eviction that is under way."""


class Rows(NamedTuple):
    """Some rows of a table: their keys, their ids, and a structured array of their fields."""

    keys: Keys
    names: Names
    fields: NDArray[np.void]

    @property
    def ids(self) -> pl.Series:
        """The ids as text."""
        return pl.Series(self.names.tolist(), dtype=pl.Binary).cast(pl.String)

    def take(self, which: NDArray[Any]) -> "Rows":
        """The rows that a mask or an array of positions picks."""
        return Rows(self.keys[which], self.names[which], self.fields[which])


def names_of(ids: pl.Series) -> Names:
    """Ids as the store handles them."""
    return ids.cast(pl.Binary).to_numpy()


def hash_names(names: Names) -> Keys:
    """The hash of each id, which is its row's key unless another id took that first."""
    return np.fromiter(map(xxhash.xxh3_64_intdigest, names), np.uint64, len(names))


def hash_ids(ids: pl.Series) -> Keys:
    """`hash_names`, for a column of ids."""
    return hash_names(names_of(ids))


class FoundRows(NamedTuple):
    """The outcome of looking rows up, of which only some may exist."""

    positions: NDArray[np.intp]
    """Where each of the `rows` stands among those that were asked for."""
    rows: Rows


class StoredTable:
    """The committed rows of one table."""

    def __init__(self, database: Database, name: str, info: TableInfo) -> None:
        self.database = database
        self.name = name
        self.info = info
        self.prefix = f"{name}/".encode()
        self.dtype = np.dtype(info.fields + USAGE)
        self._opaque = np.dtype((np.void, self.dtype.itemsize))

    @classmethod
    def load(cls, database: Database, name: str) -> "StoredTable | None":
        """The table of this name, or None if the database has none."""
        [stored] = database.get([INFO_PREFIX + name.encode()])
        return cls(database, name, msgspec.json.decode(stored, type=TableInfo)) if stored else None

    @property
    def parts(self) -> Sequence["StoredTable"]:
        """The table's shards, in key order."""
        return [self]

    def keys_of(self, names: Names) -> Keys:
        """The key under which each id's row is stored, or would be."""
        keys = hash_names(names)
        for alias, key in self.info.aliases.items():
            keys[names == np.array(alias.encode(), object)] = key
        return keys

    def find(self, names: Names) -> FoundRows:
        """The rows of the ids `names`, for those that have one."""
        found, rows = self.fetch(self.keys_of(names))
        own = rows.names == names[found]
        return FoundRows(found[own], rows.take(own))

    def fetch(self, keys: Keys) -> FoundRows:
        """The rows that have these `keys`, for those that exist."""
        values = self.database.get(self.disk_keys(keys))
        found = [position for position, value in enumerate(values) if value is not None]
        return FoundRows(np.array(found, np.intp), self._unpack(keys[found], list(filter(None, values))))

    def read_packed(self, ids: Sequence[str | None]) -> tuple[list[bytes], list[bytes]]:
        """The fields of each id's row as bytes, zeros where there is no row, and each row's pages in turn.

        For a few ids this is far cheaper than `find`. A page is empty if its row has gone meanwhile.
        """
        width = self.dtype.itemsize
        count_at = self.dtype.fields["pages"][1]  # type: ignore[index]
        aliases = self.info.aliases
        named = [
            (place, id_, id_.encode(errors="replace")) for place, id_ in enumerate(ids) if id_ is not None
        ]
        keys = [
            self.prefix + aliases.get(id_, xxhash.xxh3_64_intdigest(name)).to_bytes(KEY_BYTES)
            for _, id_, name in named
        ]
        rows = [bytes(width)] * len(ids)
        page_keys: list[bytes] = []
        values = self.database.get(keys) if keys else []
        fields, owners = _packing().unpack(list(filter(None, values)), self._opaque)
        found = compress(zip(named, keys, strict=True), values)
        for ((place, _, name), key), row, owner in zip(found, fields.tolist(), owners, strict=True):
            if owner == name:
                rows[place] = row
                count = int.from_bytes(row[count_at : count_at + 4], "little")
                page_keys += map(key.__add__, _PAGE_NUMBERS[:count])
        return rows, [page or b"" for page in self.database.get(page_keys)] if page_keys else []

    def pages(self, rows: Rows) -> list[bytes | None]:
        """Each row's pages in turn, as many as its `pages` field says; None if the row has gone since."""
        return self.database.get(self._page_keys(rows))

    def scan(self) -> Iterator[Rows]:
        """Every row, in key order, which is a random order of ids."""
        length = len(self.prefix) + KEY_BYTES
        most = SCAN_BYTES // self.dtype.itemsize + 1
        for keys, values in self.database.scan(self.prefix):
            rows = [value for key, value in zip(keys, values, strict=True) if len(key) == length]
            joined = b"".join([key[-KEY_BYTES:] for key in keys if len(key) == length])
            row_keys = np.frombuffer(joined, ">u8").astype(np.uint64)
            for start in range(0, len(rows), most):
                yield self._unpack(row_keys[start : start + most], rows[start : start + most])

    def disk_keys(self, keys: Keys) -> list[bytes]:
        """The database's keys for these rows."""
        joined = np.empty(len(keys), [("prefix", f"S{len(self.prefix)}"), ("key", ">u8")])
        joined["prefix"] = self.prefix
        joined["key"] = keys
        return as_bytes(joined)

    def pack_info(self) -> tuple[bytes, bytes]:
        """The database's key and value for the table's `info`."""
        return INFO_PREFIX + self.name.encode(), msgspec.json.encode(self.info)

    def remove(self, rows: Rows) -> list[Change]:
        """Count these rows out, and return the changes that delete them with their pages."""
        self.info.rows -= len(rows.keys)
        self.info.size -= self.size_of(rows)
        for name in rows.names if self.info.aliases else ():
            self.info.aliases.pop(name.decode(), None)
        return [(key, None) for key in self.disk_keys(rows.keys) + self._page_keys(rows)]

    def size_of(self, rows: Rows) -> int:
        """What these rows add to `info.size`."""
        return rows.fields.nbytes + sum(map(len, rows.names)) + int(rows.fields["page_bytes"].sum())

    def _page_keys(self, rows: Rows) -> list[bytes]:
        counts = zip(self.disk_keys(rows.keys), rows.fields["pages"].tolist(), strict=True)
        return [row + number for row, count in counts for number in _PAGE_NUMBERS[:count]]

    def _unpack(self, keys: Keys, values: list[bytes]) -> Rows:
        fields, names = _packing().unpack(values, self.dtype)
        return Rows(keys, np.array(names, object), fields)


class Changed(NamedTuple):
    """A copy of a table's changed rows, in key order."""

    table: StoredTable
    keys: Keys
    names: Names
    columns: dict[str, NDArray[Any]]

    def rows(self, places: Ints | slice) -> Rows:
        """Those at these places of the copy."""
        keys = self.keys[places]
        fields = np.empty(len(keys), self.table.dtype)
        for name, column in self.columns.items():
            fields[name] = column[places]
        return Rows(keys, self.names[places], fields)

    def chunks(self) -> Iterator[list[Change]]:
        """The rows as changes to the database. It is lazy, to leave the work to the commit thread."""
        for start in range(0, len(self.keys), CHUNK_ROWS):
            rows = self.rows(slice(start, start + CHUNK_ROWS))
            yield list(zip(self.table.disk_keys(rows.keys), as_values(rows.fields, rows.names), strict=True))


def as_values(fields: NDArray[np.void], names: Iterable[bytes]) -> Iterator[bytes]:
    """What the database holds for the rows that have these fields and ids."""
    return map(bytes.__add__, _packing().pack(fields), names)


@cache
def _packing() -> ModuleType:
    from . import packing  # it brings numba, which commands that read no row do without

    return packing


def as_bytes(array: NDArray[Any]) -> list[bytes]:
    """Each entry along the first axis, as bytes."""
    width = array.itemsize * int(np.prod(array.shape[1:]))
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8).view(f"V{width}").tolist()
