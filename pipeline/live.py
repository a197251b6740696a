"""All of it in one process: consume, learn, re-index and serve."""

import logging
import socket
import threading
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Self

import msgspec
import uvicorn

from ..config.layers import Layer, resolve
from ..embedstore.records import Keys
from ..errors import GyrecError, InputError
from ..indexer.catalog import update_catalog
from ..monitoring.metrics import Metrics
from ..serving.http.app import create_app
from ..serving.recommender import Recommender
from .amcad_schedule import keep_search_fresh
from .interrupts import uninterrupted
from .publishing import Publisher
from .status import read_status
from .training import read_catalog
from .writer import Writer

REFRESH_SECONDS = 0.05
_log = logging.getLogger(__name__)


class Live:
    """It serves from the moment it is made, and learns while `consume` runs."""

    def __init__(self, sources: Sequence[str], store: Path, layer: Layer, catalog: str | Path | None) -> None:
        self.stop = threading.Event()
        self._failure: BaseException | None = None
        settings = resolve(layer)
        listed = read_catalog(catalog, settings) if catalog else None
        with ExitStack() as opened:
            listener = opened.enter_context(_listen(settings.http.host, settings.http.port))
            self.url = f"http://{settings.http.host}:{listener.getsockname()[1]}"
            self.publisher = Publisher(store, settings.index)
            self.writer = opened.enter_context(Writer(store, sources, layer, follow=True))
            self.writer.commit()  # so that there is a store to read
            if listed is not None:
                update_catalog(store, listed)
            self.recommender = opened.enter_context(closing(Recommender(store)))
            self.metrics = Metrics(lambda: msgspec.to_builtins(read_status(self.recommender.reader)))
            self.writer.on_durable = self._on_durable
            server = uvicorn.Server(
                uvicorn.Config(create_app(self.recommender, self.metrics), log_config=None)
            )
            for work in (self._refresh, lambda: self.publisher.keep_publishing(self.stop)):
                opened.callback(self._start(work).join)
            searching = self._start(
                lambda: keep_search_fresh(self.writer, sources, layer, catalog, self.stop)
            )
            opened.callback(searching.join)
            opened.callback(self._start(lambda: server.run([listener])).join)
            opened.callback(setattr, server, "should_exit", True)
            opened.callback(self.stop.set)
            self._opened = opened.pop_all()

    def consume(self) -> None:
        """Until `stop` is set, or any part fails."""
        for _ in self.writer.consume():
            self.metrics.lag.set(self.writer.remaining)
            if self.stop.is_set():
                break
        if self._failure:
            raise self._failure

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

    def _refresh(self) -> None:
        while not self.stop.wait(REFRESH_SECONDS):
            try:
                self.recommender.refresh()
            except GyrecError as error:
                _log.warning("still serving what was loaded before: %s", error)
                self.stop.wait(5)

    def _start(self, work: Callable[[], None]) -> threading.Thread:
        def guarded() -> None:
            try:
                work()
            except BaseException as error:
                self._failure = error
                self.stop.set()

        thread = threading.Thread(target=guarded, daemon=True)
        thread.start()
        return thread


def _listen(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise InputError(f"cannot listen on {host}:{port}: {error.strerror}") from error
