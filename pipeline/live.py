"""All of it in one process: consume, learn, re-index and serve."""

import threading
from collections.abc import Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Self

from ..config.layers import Layer, resolve
from ..embedstore.records import Keys
from ..indexer.catalog import update_catalog
from ..serving.http.access import Access, url_of
from .amcad_schedule import keep_search_fresh
from .crew import Crew
from .intake import Intake
from .interrupts import uninterrupted
from .publishing import Publisher
from .server import Server
from .training import read_catalog
from .writer import Writer


class Live:
    """It serves from the moment it is made, and learns from its sources while `consume` runs."""

    def __init__(self, sources: Sequence[str], store: Path, layer: Layer, catalog: str | Path | None) -> None:
        self._crew = crew = Crew()
        self.stop, drained = crew.stop, threading.Event()
        settings = resolve(layer)
        access = Access(settings.http)
        listed = read_catalog(catalog, settings) if catalog else None
        with ExitStack() as opened:
            listener = opened.enter_context(access.listen())
            self.url = url_of(listener)
            self.publisher = Publisher(store, settings.index)
            self.writer = opened.enter_context(Writer(store, sources, layer, follow=True))
            self.writer.commit()  # so that there is a store to read
            self.publisher.resume()
            if listed is not None:
                update_catalog(store, listed)
            intake = Intake(self.writer)
            # The stack unwinds backwards: the intake outlasts the server, so every post gets its answer.
            posting = opened.enter_context(ExitStack())
            self.server = opened.enter_context(closing(Server(store, listener, access, crew, intake.post)))
            self.metrics = self.server.metrics
            self.writer.on_durable = self._on_durable
            posting.callback(crew.start(lambda: intake.keep_learning(drained, self.server.refresh)).join)
            posting.callback(drained.set)
            opened.callback(crew.start(lambda: self.publisher.keep_publishing(self.stop)).join)
            searching = crew.start(lambda: keep_search_fresh(self.writer, sources, layer, catalog, self.stop))
            opened.callback(searching.join)
            opened.callback(self.stop.set)
            self._opened = opened.pop_all()

    def consume(self) -> None:
        """Until `stop` is set, or any part fails."""
        for _ in self.writer.consume():
            self.metrics.lag.set(self.writer.remaining)
            self.server.lag = self.writer.remaining
            if self.stop.is_set():
                break
        self._crew.raise_failure()

    def close(self) -> None:
        """Commits, and publishes that commit."""
        with uninterrupted():
            self._opened.close()
        self.publisher.try_publishing()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _on_durable(self, changed: Keys, seconds: float) -> None:
        self.publisher.note(changed)
        self.metrics.commit_seconds.observe(seconds)
        for name, table in list(self.writer.store.tables.items()):
            self.metrics.cache_lookups |= {(name, "hit"): table.hits, (name, "miss"): table.misses}
