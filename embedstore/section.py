"""Sections: named maps from text to bytes, for state that is not a row, such as positions and weights."""

from collections.abc import Callable, Iterator
from typing import TypeVar

import msgspec

from .database import Database
from .journal import Journal

T = TypeVar("T")


class StoredSection:
    """A section as of the last commit."""

    def __init__(self, database: Database, name: str) -> None:
        self.database = database
        self.prefix = f"{name}:".encode()

    def get(self, key: str) -> bytes | None:
        return self.database.get([self.prefix + key.encode()])[0]

    def items(self) -> Iterator[tuple[str, bytes]]:
        """Its keys and values, in key order."""
        for key, value in self.database.items(self.prefix):
            yield key.removeprefix(self.prefix).decode(), value

    def load(self, key: str, kind: type[T]) -> T:
        """A value kept as JSON, or a new `kind` if there is none."""
        stored = self.get(key)
        return msgspec.json.decode(stored, type=kind) if stored else kind()


class Section(StoredSection):
    """A section as the writer sees it. Changes are read back at once, and saved by the next commit."""

    def __init__(self, journal: Journal, name: str) -> None:
        super().__init__(journal.database, name)
        self._journal = journal

    def get(self, key: str) -> bytes | None:
        return self.get_many([key])[0]

    def get_many(self, keys: list[str]) -> list[bytes | None]:
        """The value of each key, or None. It waits for no commit."""
        return self._journal.get([self.prefix + key.encode() for key in keys])

    def items(self) -> Iterator[tuple[str, bytes]]:
        """Its keys and values. Those that changed since the last commit come last."""
        self._journal.await_write()
        pending = {
            key.removeprefix(self.prefix).decode(): value
            for key, value in self._journal.pending.items()
            if key.startswith(self.prefix)
        }
        yield from ((key, value) for key, value in super().items() if key not in pending)
        yield from ((key, value) for key, value in pending.items() if value is not None)

    def put(self, key: str, value: bytes) -> None:
        self._journal.pending[self.prefix + key.encode()] = value

    def save(self, key: str, value: object) -> None:
        """Put a value as JSON, for `load` to read."""
        self.put(key, msgspec.json.encode(value))

    def save_later(self, key: str, value: Callable[[], object]) -> None:
        """As `save`, for state that the store's worker changes: `value` is called after the steps so far.

        Until then, the earlier value is read back.
        """
        pending = self._journal.pending
        name = self.prefix + key.encode()
        self._journal.worker.submit(lambda: pending.update({name: msgspec.json.encode(value())}))

    def delete(self, key: str) -> None:
        self._journal.pending[self.prefix + key.encode()] = None
