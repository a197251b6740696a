"""Reading sources to their end."""

from collections.abc import Sequence
from pathlib import Path

import polars as pl

from ..config import Settings
from ..config.layers import Layer, resolve
from ..indexer import catalog
from ..stream.tables import read_table
from .progress import Progress, or_silent
from .publishing import Publisher
from .writer import Writer


def train(
    sources: Sequence[str],
    store: Path,
    layer: Layer,
    catalog_file: str | Path | None,
    progress: Progress | None,
) -> None:
    settings, report = resolve(layer), or_silent(progress)
    listed = read_catalog(catalog_file, settings) if catalog_file else None
    report("reading", 0, None)
    with Writer(store, sources, layer, follow=False) as writer:
        if catalog_file and listed is not None:
            catalog.apply_once(store, catalog_file, listed)
        _learn(writer, report)
    spread = writer.learner.spread
    del writer  # its cache is freed before the index is built
    report("publishing", 0, None)
    Publisher(store, settings.index, spread).publish()


def read_catalog(path: str | Path, settings: Settings) -> pl.DataFrame:
    return catalog.parse(
        read_table(path, catalog.REQUIRED, catalog.OPTIONAL, settings.input.columns, catalog.LABELS)
    )


def _learn(writer: Writer, report: Progress) -> None:
    before = writer.totals.events_read
    for _ in writer.consume():
        done = writer.totals.events_read - before
        report("learning", done, done + writer.remaining)
