"""What the search model learns from: a catalog, and the clicks that it has not met yet."""

from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory

import polars as pl

from ..config import Settings
from ..embedstore.erasures import Erasures
from ..errors import InputError
from ..indexer.catalog import Catalog
from ..indexer.generations import Generations
from ..stream.batch import empty_batch
from ..stream.sources import open_sources
from ..stream.tables import read_table
from ..trainer.amcad.clicks import EXTRA_COLUMNS, clicks_of
from ..trainer.amcad.graph import CATALOG_COLUMNS

NO_QUERIES = "no positive event has a query; if the column has another name, give --column query=NAME"
CATALOG_SCHEMA = pl.Schema(dict.fromkeys(("item_id", *CATALOG_COLUMNS), pl.String))


@dataclass
class Reading:
    clicks: pl.DataFrame
    positions: dict[str, bytes] = field(default_factory=dict)
    events: int = 0
    rejected: int = 0


def read_clicks(
    sources: Sequence[str],
    store: Path,
    settings: Settings,
    positions: Mapping[str, bytes],
    ads: pl.Series,
    wanted: pl.Expr,
) -> Reading:
    """The `wanted` events after `positions`, without those of erased users."""
    erasures, parts = Erasures(store), []
    reading = Reading(clicks_of(empty_batch(EXTRA_COLUMNS).events, ads))
    with TemporaryDirectory(prefix="gyrec-") as scratch:
        source = open_sources(
            sources,
            settings.input,
            settings.kafka,
            positions,
            follow=False,
            scratch=Path(scratch),
            extra=EXTRA_COLUMNS,
        )
        with closing(source):
            for batch in source.batches():
                events = batch.events.filter(wanted)
                erasures.refresh()
                parts.append(clicks_of(events.filter(~erasures.covers("users", events["user_id"])), ads))
                reading.positions |= batch.positions
                reading.events += len(events)
                reading.rejected += len(batch.rejects)
    reading.clicks = pl.concat([reading.clicks, *parts])
    return reading


def read_catalog(path: Path, columns: Mapping[str, str]) -> pl.DataFrame:
    catalog = read_table(path, ("item_id", "title"), (*CATALOG_COLUMNS[1:], "in_stock"), columns)
    kind = pl.col("kind")
    catalog = catalog.drop_nulls("item_id").with_columns(kind.str.strip_chars().str.to_lowercase())
    for item, value in catalog.filter(~kind.is_in(["item", "ad", ""]))["item_id", "kind"].iter_rows():
        raise InputError(f"{path}: the kind of {item!r} is {value!r}; give item or ad")
    return catalog


def whole_catalog(store: Path, earlier: pl.DataFrame, changes: pl.DataFrame | None) -> pl.DataFrame:
    """The catalog of the last update, under the store's titles and categories, under the `changes`."""
    parts = [earlier]
    if published := Generations(store, "catalog").current():
        parts.append(Catalog(published).frame().with_columns(pl.col("title", "category").replace("", None)))
    rows = pl.concat(parts if changes is None else [*parts, changes], how="diagonal_relaxed")
    return rows.group_by("item_id").agg(pl.col(CATALOG_COLUMNS).drop_nulls().last()).sort("item_id")
