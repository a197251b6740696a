"""Bringing the catalog to the learner, which reads no files."""

from pathlib import Path
from typing import TYPE_CHECKING

import polars as pl

from ..embedstore.records import hash_names, names_of
from ..indexer.catalog import LatestCatalog
from ..ranking.rows import DESCRIPTION
from .totals import Totals

if TYPE_CHECKING:
    from ..trainer.cluster.engine import RayEngine
    from .engines import LocalEngine

GROWTH, CHUNK = 1.25, 4096


class Describer:
    def __init__(self, store: Path) -> None:
        self._catalogs = LatestCatalog(store)

    def described(self, events: pl.DataFrame) -> pl.DataFrame:
        """With what the catalog now says of their items."""
        if not (len(events) and (catalog := self._catalogs.get()) and catalog.wording_bytes):
            return events
        return events.hstack(catalog.describe(hash_names(names_of(events["item_id"]))).select(DESCRIPTION))

    def is_behind(self, totals: Totals) -> bool:
        """Whether the catalog says much more than when the learner last went through it.

        Events alone would teach nothing of items that were learned before they were described.
        """
        return bool(
            (catalog := self._catalogs.get()) and catalog.wording_bytes > GROWTH * totals.studied_bytes
        )

    def catch_up(self, learner: "LocalEngine | RayEngine", totals: Totals) -> None:
        """A part at a time, so that events keep flowing."""
        if not (catalog := self._catalogs.get()):
            return
        if learner.state.events and len(keys := catalog.keys[totals.studied_rows :][:CHUNK]):
            learner.describe(catalog.describe(keys))
            totals.studied_rows += len(keys)
        if not 0 < totals.studied_rows < len(catalog.keys):
            totals.studied_bytes, totals.studied_rows = catalog.wording_bytes, 0
