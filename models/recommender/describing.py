"""Bringing the catalog's descriptions of items to the engine, which reads no files."""

import msgspec
import numpy as np
import polars as pl

from ...arrays import Keys, match, union
from ...catalog.catalog import Catalog, LatestCatalog
from ...embedstore.reader import StoreReader
from ...embedstore.records import hash_ids
from ...embedstore.store import Store
from ...ranking.rows import DESCRIPTION
from .engines import Engine

SECTION = "recommender"
PROGRESS = "catalog"
TRIED = "tried"
GROWTH = 1.25
"""The engine goes through the catalog again once it has grown or changed by this factor."""
CHUNK = 2048
"""The items of one part. A click that comes meanwhile waits for it."""


class CatalogProgress(msgspec.Struct):
    """How much of the catalog's descriptions the engine has learned."""

    studied_bytes: int = 0
    """The size of the descriptions in the catalog that the engine last went through."""
    studied_sample: list[int] = []
    """A sample of those descriptions' hashes."""
    studied_rows: int = 0
    """How far the engine has come in a pass that is under way."""


def tried_items(store: Store | StoreReader) -> Keys:
    """The sorted keys of listed items that have had a row. Once evicted, they must not pass for new ones."""
    return np.frombuffer(store.section(SECTION).get(TRIED) or b"", "<u8")


class Describer:
    """Adds the catalog's descriptions to events, and has the engine study a catalog that changed."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._catalogs = LatestCatalog(store.path)
        self._progress = store.section(SECTION).load(PROGRESS, CatalogProgress)

    def described(self, events: pl.DataFrame) -> pl.DataFrame:
        """The events, with what the catalog now says of their items."""
        if not (len(events) and (catalog := self._catalogs.get()) and catalog.wording_bytes):
            return events
        return events.hstack(catalog.describe(hash_ids(events["item_id"])).select(DESCRIPTION))

    def note_tried(self) -> None:
        """Record which listed items have a row. Call it before items are evicted, which commits it first."""
        if not (catalog := self._catalogs.get()):
            return
        self._store.commit_now()
        with StoreReader(self._store.path) as reader:
            items = reader.table("items")
            held = [rows.keys[match(catalog.keys, rows.keys)[1]] for rows in (items.scan() if items else ())]
        self._store.section(SECTION).put(TRIED, union(tried_items(self._store), *held).tobytes())

    def catch_up(self, engine: Engine) -> bool:
        """Teach the engine a part of a catalog that is new to it, and return whether there is such a catalog.

        Events alone would teach nothing of items that were learned before they were described.
        """
        if not ((catalog := self._catalogs.get()) and self._is_new(catalog)):
            return False
        progress = self._progress
        if engine.state.events and len(keys := catalog.keys[progress.studied_rows :][:CHUNK]):
            engine.describe(catalog.describe(keys))
            progress.studied_rows += len(keys)
        if not 0 < progress.studied_rows < len(catalog.keys):
            self._progress = CatalogProgress(catalog.wording_bytes, catalog.wording_sample)
        return True

    def save(self) -> None:
        self._store.section(SECTION).save(PROGRESS, self._progress)

    def _is_new(self, catalog: Catalog) -> bool:
        """Whether the catalog says much more, or much else, than when the engine last went through it."""
        if not catalog.wording_bytes:
            return False
        same = len(set(catalog.wording_sample).intersection(self._progress.studied_sample))
        grown = catalog.wording_bytes > GROWTH * self._progress.studied_bytes
        return grown or len(catalog.wording_sample) > GROWTH * same
