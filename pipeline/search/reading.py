"""What the search model learns from: a catalog, and the clicks that it has not met yet."""

from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory

import polars as pl
from msgspec.structs import replace

from ...config import Settings
from ...embedstore.erasures import Erasures
from ...errors import InputError
from ...indexer.catalog import IS_ID, KINDS, Catalog
from ...indexer.generations import Generations
from ...stream.batch import empty_batch
from ...stream.sources import open_sources
from ...stream.tables import read_table
from ...trainer.amcad.clicks import EXTRA_COLUMNS, clicks_of
from ...trainer.amcad.graph import CATALOG_COLUMNS
from ...trainer.amcad.state import LearnedSpan, Span

NO_QUERIES = "no positive event has a query; if the column has another name, give --column query=NAME"
CATALOG_SCHEMA = pl.Schema(dict.fromkeys(("item_id", *CATALOG_COLUMNS), pl.String))
_MARK = pl.struct("user_id", "item_id", "timestamp", "label", *EXTRA_COLUMNS).hash()


@dataclass
class Reading:
    clicks: pl.DataFrame
    events: pl.DataFrame
    """The `timestamp` of each, and a `mark` to know it again by."""
    positions: dict[str, bytes] = field(default_factory=dict)
    rejected: int = 0

    @classmethod
    def empty(cls) -> "Reading":
        events = empty_batch(EXTRA_COLUMNS).events
        return cls(clicks_of(events, events["item_id"]), events.select("timestamp", mark=_MARK))


def during(span: Span | None) -> pl.Expr:
    return pl.col("timestamp").is_between(*span, closed="left") if span else pl.lit(True)


def read_unlearned(
    sources: Sequence[str],
    store: Path,
    settings: Settings,
    positions: Mapping[str, bytes],
    ads: pl.Series,
    span: Span | None,
    earlier: Sequence[LearnedSpan],
    *,
    growing: bool,
) -> Reading:
    """The events after `positions`, and within `span`, that no `earlier` span has taken."""
    if not growing:  # a named column must be in every file, whose events would else be spent without queries
        columns = {"query": "query"} | settings.input.columns
        settings = replace(settings, input=replace(settings.input, columns=columns))
    # A span asks for what a topic still holds, so an offset that has expired is no loss.
    lenient = replace(settings, kafka=replace(settings.kafka, on_gap="earliest"))

    def read(after: Mapping[str, bytes], wanted: pl.Expr, how: Settings) -> Reading:
        return read_clicks(sources, store, how, after, ads, wanted, growing=growing)

    own = lenient if span else settings
    reading, learned = read(positions, during(span), own), []
    for taken in earlier:
        if len(met := reading.events.filter(during(taken.span))):
            unmet = read(taken.positions, during(taken.span), lenient).events
            learned.append(met.join(unmet, on="mark", how="anti")["mark"])
    if not any(map(len, learned)):
        return reading
    return read(positions, during(span) & ~_MARK.is_in(pl.concat(learned).implode()), own)


def read_clicks(
    sources: Sequence[str],
    store: Path,
    settings: Settings,
    positions: Mapping[str, bytes],
    ads: pl.Series,
    wanted: pl.Expr,
    *,
    growing: bool = False,
) -> Reading:
    """The `wanted` events after `positions`, without those of erased users."""
    erasures, reading = Erasures(store), Reading.empty()
    parts, marks = [reading.clicks], [reading.events]
    with TemporaryDirectory(prefix="gyrec-") as scratch:
        source = open_sources(
            sources,
            settings.input,
            settings.kafka,
            positions,
            follow=False,
            scratch=Path(scratch),
            extra=EXTRA_COLUMNS,
            growing=growing,
        )
        with closing(source):
            for batch in source.batches():
                events = batch.events.filter(wanted)
                erasures.refresh()
                parts.append(clicks_of(events.filter(~erasures.covers("users", events["user_id"])), ads))
                reading.positions |= batch.positions
                marks.append(events.select("timestamp", mark=_MARK))
                reading.rejected += len(batch.rejects)
    reading.clicks, reading.events = pl.concat(parts), pl.concat(marks)
    return reading


def read_catalog(path: Path, columns: Mapping[str, str]) -> pl.DataFrame:
    catalog = read_table(path, ("item_id", "title"), (*CATALOG_COLUMNS[1:], "in_stock"), columns)
    kind = pl.col("kind")
    catalog = catalog.filter(IS_ID).with_columns(kind.str.strip_chars().str.to_lowercase())
    for item, value in catalog.filter(~kind.is_in([*KINDS, ""]))["item_id", "kind"].iter_rows():
        raise InputError(f"{path}: the kind of {item!r} is {value!r}; give item or ad")
    return catalog


def whole_catalog(store: Path, earlier: pl.DataFrame, changes: pl.DataFrame | None) -> pl.DataFrame:
    """The catalog of the last update, under the store's, under the `changes`."""
    parts = [earlier]
    if published := Generations(store, "catalog").current():
        parts.append(Catalog(published).frame().with_columns(pl.col(CATALOG_COLUMNS).replace("", None)))
    rows = pl.concat(parts if changes is None else [*parts, changes], how="diagonal_relaxed")
    return rows.group_by("item_id").agg(pl.col(CATALOG_COLUMNS).drop_nulls().last()).sort("item_id")
