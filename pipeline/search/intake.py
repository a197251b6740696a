"""The first half of an update: what is new joins what is stored, and becomes a graph."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

from ...config import Settings
from ...errors import InputError
from ...geometry.encoder.network import ITEM
from ...indexer.generations import Generations
from ...trainer.amcad import clicks, stored
from ...trainer.amcad.graph import Graph, build_graph
from ...trainer.amcad.state import LearnedSpan, Span, State
from ...trainer.amcad.stored import Borrow
from .reading import CATALOG_SCHEMA, NO_QUERIES, Reading, read_unlearned, whole_catalog

_log = logging.getLogger(__name__)


@dataclass
class Inputs:
    packed: dict[str, list[bytes]]
    """The edges and the catalog, to be committed with the `positions`."""
    positions: dict[str, bytes]
    elapsed: int
    """Event time since the last update."""


def take_in(
    borrow: Borrow,
    sources: Sequence[str],
    settings: Settings,
    state: State,
    changes: pl.DataFrame | None,
    span: Span | None,
    *,
    growing: bool,
) -> tuple[Graph, Inputs] | None:
    """Moves `state` on. If that leaves nothing to learn or publish, it is committed at once."""
    with borrow() as store:
        path, positions = store.path, stored.load_positions(store)
        packed = {name: stored.load_frame(store, name) for name in ("edges", "catalog")}
    amcad, listed = settings.amcad, stored.unpack(packed["catalog"], CATALOG_SCHEMA)
    catalog = whole_catalog(path, listed, changes)
    ads = catalog.filter(kind="ad")["item_id"]
    reading = read_unlearned(sources, path, settings, positions, ads, span, state.spans, growing=growing)
    if len(reading.clicks) and not reading.clicks["query"].count():
        if not growing:
            raise InputError(NO_QUERIES)
        _log.warning("search leaves the latest events for its next update: %s", NO_QUERIES)
        reading = Reading.empty()
    if span and len(reading.events):
        state.spans.append(LearnedSpan(span, reading.positions))
    moved, unlearned = {} if span else reading.positions, int(not state.progress.done)
    edges = clicks.edges_of(reading.clicks, amcad.session_minutes)
    elapsed = state.advance(reading.clicks, learns=len(edges) > 0)
    state.events_read += len(reading.events)
    state.events_rejected += 0 if span else reading.rejected
    del reading
    if state.published and catalog.equals(listed) and Generations(path, "search").is_sound():
        with borrow() as store:
            stored.put_inputs(store, {}, moved)
            stored.commit_state(store, state)
        return None

    earlier = stored.unpack(packed["edges"], clicks.EDGE_SCHEMA).with_columns(pl.col("fresh") * unlearned)
    edges = clicks.merge(pl.concat([earlier, edges]), state.now, amcad)
    del earlier
    state.published, packed = False, {"edges": stored.pack(edges), "catalog": stored.pack(catalog)}
    graph = build_graph(edges, catalog, state.now, amcad)
    if not graph.bounds[ITEM]:
        raise InputError(NO_QUERIES)
    return graph, Inputs(packed, moved, elapsed)
