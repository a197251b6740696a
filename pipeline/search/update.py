"""A batch update of the search model: read, train, store, publish."""

import logging
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from pathlib import Path

import polars as pl
import torch
from msgspec.structs import replace

from ...config.layers import Layer
from ...embedstore.store import Store
from ...errors import InputError
from ...geometry.encoder.network import ITEM
from ...indexer.generation import Draft
from ...indexer.generations import Generations, UnfitError
from ...indexer.search.index import SearchModel, build_search_index
from ...trainer.amcad import clicks, stored, training
from ...trainer.amcad.graph import build_graph
from ...trainer.amcad.model import Model
from ...trainer.amcad.sampler import Sampler
from ...trainer.amcad.state import LearnedSpan, Span, State
from ...trainer.amcad.stored import StoredModel
from .reading import CATALOG_SCHEMA, NO_QUERIES, Reading, read_unlearned, whole_catalog

Borrow = Callable[[], AbstractContextManager[Store]]
"""Lends the store for a moment, so that another trainer can use it in between."""
CHECKPOINT_SECONDS = 20
POPULARITY = 0.25  # the power of a node's clicks that multiplies its odds
_log = logging.getLogger(__name__)


class StoppedError(Exception):
    """An update was told to stop. The next one goes on from its last checkpoint."""


def update_search(
    borrow: Borrow,
    sources: Sequence[str],
    layer: Layer,
    changes: pl.DataFrame | None = None,
    span: Span | None = None,
    stop: threading.Event | None = None,
) -> State:
    """Learn what is new in `sources`, or what they hold of a `span` of time, and `changes` to the catalog.

    With `stop` it runs beside a stream, whose sources are still being written.
    """
    with borrow() as store:
        path, state, positions = store.path, stored.load_state(store), stored.load_positions(store)
        packed = {name: stored.load_frame(store, name) for name in ("edges", "catalog")}
    trusted, settings = state.remembered, state.adopt(layer)
    amcad, listed = settings.amcad, stored.unpack(packed["catalog"], CATALOG_SCHEMA)
    catalog = whole_catalog(path, listed, changes)
    ads = catalog.filter(kind="ad")["item_id"]
    reading = read_unlearned(sources, path, settings, positions, ads, span, state.spans, growing=bool(stop))
    if len(reading.clicks) and not reading.clicks["query"].count():
        if not stop:
            raise InputError(NO_QUERIES)
        _log.warning("search leaves the latest events for its next update: %s", NO_QUERIES)
        reading = Reading.empty()
    if span and len(reading.events):
        state.spans.append(LearnedSpan(span, reading.positions))
    moved, new = {} if span else reading.positions, clicks.edges_of(reading.clicks, amcad.session_minutes)
    edges = stored.unpack(packed["edges"], clicks.EDGE_SCHEMA)
    edges = pl.concat([edges.with_columns(pl.col("fresh") * int(not state.progress.done)), new])
    elapsed = state.advance(reading.clicks, learns=len(new) > 0)
    state.events_read += len(reading.events)
    state.events_rejected += 0 if span else reading.rejected
    if state.published and catalog.equals(listed) and Generations(path, "search").is_sound():
        with borrow() as store:
            stored.put_inputs(store, {}, moved)
            stored.commit_state(store, state)
        return state

    edges = clicks.merge(edges, state.now, amcad)
    graph = build_graph(edges, catalog, state.now, amcad)
    if not graph.bounds[ITEM]:
        raise InputError(NO_QUERIES)
    state.published, packed = False, {"edges": stored.pack(edges), "catalog": stored.pack(catalog)}
    keeper, sampler = StoredModel(graph, amcad, state), Sampler(graph, amcad)
    with borrow() as store:
        model = Model(keeper.load(store, elapsed), amcad)
        stored.put_inputs(store, packed, moved)
        keeper.commit(store, model.parameters)
    fault = None if state.progress.done else _train(borrow, keeper, model, sampler, stop or threading.Event())
    if fault and trusted:  # the settings that ruined it are not remembered either
        with borrow() as store:
            stored.commit_state(store, replace(stored.load_state(store), remembered=trusted))
    _publish(path, model, sampler, fault)
    state.published = True
    with borrow() as store:
        stored.commit_state(store, state)
        store.evict(keeper.table(store), state.now)
    return state


def _train(
    borrow: Borrow, keeper: StoredModel, model: Model, sampler: Sampler, stop: threading.Event
) -> str | None:
    """Returns what is wrong with the trained model, if anything. Such a model is not stored."""

    def checkpoint() -> str | None:
        if not model.parameters.are_finite():
            raise InputError(training.DIVERGED)
        if not (fault := fitness.fault()):
            with borrow() as store:
                keeper.commit(store, model.parameters)
        return fault

    torch.set_num_threads(model.settings.threads)
    fitness, saved_at = training.Fitness(model, sampler, keeper.state.progress), time.monotonic()
    for _ in training.train(model, sampler, keeper.state.progress):
        if stop.is_set():
            raise StoppedError
        if time.monotonic() - saved_at >= CHECKPOINT_SECONDS:
            checkpoint()
            saved_at = time.monotonic()
    return checkpoint()


def _publish(path: Path, model: Model, sampler: Sampler, fault: str | None) -> None:
    def build(draft: Draft) -> object:
        if fault:
            raise UnfitError(fault)
        settings = model.settings
        return build_search_index(draft, _searchable(model, sampler), settings.depth, settings.threads)

    Generations(path, "search").publish(build)


def _searchable(model: Model, sampler: Sampler) -> SearchModel:
    settings, graph = model.settings, sampler.graph
    typed = graph.features.names.str.contains("^[tc]:")  # terms and categories
    return SearchModel(
        graph.nodes,
        graph.bounds.tolist(),
        training.encode_all(model, sampler),
        graph.clicks,
        (graph.clicks.sum(0) + graph.clicks.sum(1) + 0.5) ** POPULARITY,
        settings.temperature,
        model.parameters.weights,
        graph.features.names.filter(typed),
        model.parameters.vectors[typed.to_numpy()],
    )
