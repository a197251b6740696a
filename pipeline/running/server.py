"""One process's HTTP server, kept up to date with the store."""

import logging
import os
import socket
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import ExitStack, suppress
from functools import partial
from itertools import takewhile
from pathlib import Path
from typing import Any, NamedTuple

import uvloop

from ...arrays.paging import page_in
from ...embedstore.reader import StoreReader
from ...errors import GyrecError
from ...models.registry import MODEL_INDICES
from ...monitoring.logs import Complaint
from ...monitoring.metrics import Metrics
from ...monitoring.processes import SHARED_METRICS
from ...serving.http.access import Access
from ...serving.http.app import create_app
from ...serving.http.connections import serve
from ...serving.http.events import Post
from ...serving.http.guard import Guard
from ...serving.pauses import short_pauses
from ...serving.recommender import NotReadyError
from ...serving.scenarios import ScenarioConfig
from ...serving.service import Service
from ...serving.storefront import Storefront
from .messages import Report
from .thread_group import ThreadGroup

REFRESH_SECONDS = 0.05
DescribeStore = Callable[[StoreReader], dict[str, Any]]
"""Gives what `gyrec status --json` prints."""
_log = logging.getLogger(__name__)


class ServerSetup(NamedTuple):
    """All that a server needs. Each new worker's process gets a copy."""

    store: Path
    listener: socket.socket
    access: Access
    describe_store: DescribeStore
    scenarios: ScenarioConfig
    takes_events: bool = False
    """Whether the main process is `run`, which learns from posted events."""


class Server:
    """An HTTP server that answers from the moment it is made until it is closed. It owns its threads."""

    def __init__(
        self, setup: ServerSetup, threads: ThreadGroup, post: Post | None = None, report: Report | None = None
    ) -> None:
        """In a worker, `post` takes posted events and `report` is the first from the main process."""
        self._describe_store = setup.describe_store
        self._complaint = Complaint(_log, "still serving what was loaded before: %s")
        self._process_ids = [os.getpid()]
        self._stop: Future[None] = Future()
        with ExitStack() as opened:
            opened.enter_context(short_pauses())
            self.service = Service(setup.store)
            opened.callback(self.service.close)
            self.metrics = Metrics(self.status, lambda: self._process_ids)
            if report:
                self.hear(report)
            self.refresh()
            workers_folder = os.environ.get(SHARED_METRICS)
            shown_file = Path(workers_folder, "shown-items") if workers_folder else None
            storefront = Storefront(self.service, setup.scenarios, shown_file)
            app = create_app(storefront, self.metrics, self.status, post)
            guard = Guard(app, setup.access, self.metrics.request_seconds)
            self.service.warm_up()
            drained = threading.Event()  # set after the last answer, so that all are recorded
            for name, task in storefront.background_tasks().items():
                opened.callback(threads.start(name, partial(task, drained)).join)
                opened.callback(drained.set)
            opened.callback(threads.start("refresher", self._keep_refreshing).join)
            opened.callback(threads.start("page-in", self._page_in).join)
            http = threads.start("http", lambda: uvloop.run(serve(setup.listener, guard, self._stop)))
            opened.callback(http.join)
            opened.callback(self._stop.set_result, None)
            self._opened = opened.pop_all()

    def status(self) -> dict[str, Any]:
        """The store's status, and what only a running process knows."""
        reader = self.service.recommender.reader
        trainer = self.metrics.health.trainer
        status = self._describe_store(reader)
        indices = (status["indices"].get(kind.name) for kind in MODEL_INDICES)
        published_at = next((index["published_at"] for index in indices if index), None)
        return status | {
            "lag": None if trainer.heard_at is None else trainer.lag,
            "index_age_seconds": published_at and time.time() - published_at,
            "erasures": len(reader.erasures.entries),
        }

    def hear(self, report: Report) -> None:
        """Bring the health and the metrics up to date with the main process."""
        metrics = self.metrics
        metrics.health.trainer = report.trainer
        metrics.cache_lookups = report.lookups
        metrics.unserved.extend(report.records_sent_at)
        for seconds in report.commit_seconds:
            metrics.commit_seconds.observe(seconds)
        self._process_ids = report.process_ids

    def refresh(self) -> None:
        """Move on to the latest commit and generations. A failure is logged, once."""
        try:
            with self.metrics.refreshing():
                self.service.refresh()
            self._complaint.drop()
        except GyrecError as error:
            self._complaint.make(error)

    def close(self) -> None:
        """Stop, once the requests under way are answered."""
        self._opened.close()

    def _page_in(self) -> None:
        """After a restart of the machine, requests would otherwise read the index from disk, page by page."""
        with suppress(NotReadyError):
            arrays = self.service.recommender.view.index.arrays.values()
            page_in(takewhile(lambda _: not self._stop.done(), arrays))

    def _keep_refreshing(self) -> None:
        while not self._stop.done():
            self.refresh()
            time.sleep(REFRESH_SECONDS)
