"""A store as any number of readers see it, also while it is being written."""

from pathlib import Path
from typing import Self

from ..errors import StoreError
from .database import MB, Follower
from .erasures import Erasures
from .folder import check_format
from .records import INFO_PREFIX, StoredTable
from .section import StoredSection

MEMORY = 256 * MB


class StoreReader:
    """Shows one whole commit until `refresh` moves it to the latest."""

    def __init__(self, path: Path) -> None:
        marker = check_format(path)
        self.path = path
        self.erasures = Erasures(path)
        self.database = Follower(path, MEMORY)
        for name, found, known in (
            ("commits", self.database.commits(), marker.commits),
            ("erased ids", len(self.erasures.entries), marker.erasures),
        ):
            if found < known:
                self.close()
                cause = f"it shows {found} of its {known} {name}"
                raise StoreError(f"the store {path} is damaged; restore a backup ({cause})")

    def table(self, name: str) -> StoredTable | None:
        return StoredTable.load(self.database, name)

    def tables(self) -> list[StoredTable]:
        names = [key.removeprefix(INFO_PREFIX).decode() for key, _ in self.database.items(INFO_PREFIX)]
        return list(filter(None, map(self.table, names)))

    def section(self, name: str) -> StoredSection:
        return StoredSection(self.database, name)

    def refresh(self) -> None:
        self.database.refresh()
        self.erasures.refresh()

    def close(self) -> None:
        self.database.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
