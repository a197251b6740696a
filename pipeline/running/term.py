"""One term as a store's trainer. It ends when the process stops, or when a rebuilt store is promoted."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from ...config.layers import Layer
from ...embedstore.folder import is_handover_requested
from ...errors import StoreError
from ...monitoring.health import Health
from ...serving.http.connections import DRAIN_SECONDS
from ...serving.http.events import Rejections
from ..writer import CommitListener, Writer
from .intake import Intake
from .messages import Report
from .thread_group import ThreadGroup

NOT_LEARNING = "this process is not the store's trainer just now; none of these events was taken"


class TrainerMonitor(CommitListener):
    """Gathers how the trainer is doing, over all of its terms, for the workers to show."""

    def __init__(self) -> None:
        self.health = Health()
        self._lock = threading.Lock()
        self._lookups: dict[tuple[str, str], int] = {}
        self._commit_seconds: list[float] = []
        self._records_sent_at: list[int] = []

    def committed(self, seconds: float, lookups: dict[tuple[str, str], int]) -> None:
        with self._lock:
            self._commit_seconds.append(seconds)
            self._lookups = self._lookups | lookups

    def records_stored(self, sent_at: int) -> None:
        with self._lock:
            self._records_sent_at.append(sent_at)

    def report(self) -> Report:
        """Each commit is in one report only, since the workers' histograms are added up."""
        with self._lock:
            report = Report(
                trainer=self.health.trainer,
                lookups=self._lookups,
                commit_seconds=self._commit_seconds,
                records_sent_at=self._records_sent_at,
            )
            self._commit_seconds = []
            self._records_sent_at = []
        return report


class Term:
    """A period as trainer. It owns the writer, the thread for posted events, and the models' threads."""

    def __init__(
        self,
        sources: Sequence[str],
        store: Path,
        layer: Layer,
        monitor: TrainerMonitor,
        threads: ThreadGroup,
        apply_catalog: Callable[[], None],
        *,
        check: bool,
    ) -> None:
        """Open the store and start the threads. Raises `StoreBusyError` if another process is the trainer.

        With `check`, unusable sources are refused now, even if this is only a restart.
        """
        self._store = store
        self._health = monitor.health
        self._posts: set[Future[Rejections]] = set()
        self._posting = threading.Lock()
        self._takes_posts = True
        with ExitStack() as opened:
            writer = Writer(store, sources, layer, follow=True, listener=monitor)
            self._writer = opened.enter_context(writer)
            if check:
                writer.source.check()
            writer.commit()  # so that there is a store to read
            for learner in writer.learners.values():
                learner.resume_publishing()
            apply_catalog()
            self._intake = Intake(writer)
            self._start(threads, opened)
            self._opened = opened.pop_all()

    def work(self, stop: threading.Event) -> None:
        """Learn from the sources until `stop`, or until a promotion asks for the store."""
        writer = self._writer
        for _ in writer.consume():
            self._health.beat(writer.remaining, writer.source.connected, writer.totals.events_read)
            if stop.is_set() or is_handover_requested(self._store):
                return

    def post(self, messages: list[bytes]) -> Future[Rejections]:
        """Queue JSON events. The future gives the rejected ones, once the others are durable."""
        with self._posting:
            if not self._takes_posts:
                raise StoreError(NOT_LEARNING)
            outcome = self._intake.post(messages)
            self._posts.add(outcome)
        outcome.add_done_callback(self._posts.discard)
        return outcome

    def close(self) -> None:
        """Stop its threads, commit, and let go of the store."""
        self._opened.close()

    def publish(self) -> None:
        """Publish the last commit. Call it after `close`."""
        for learner in self._writer.learners.values():
            learner.finish_publishing()

    def _start(self, threads: ThreadGroup, opened: ExitStack) -> None:
        """`opened` unwinds backwards: background work stops, and then the last posts are answered."""
        self._health.set_learning(True)
        opened.callback(self._health.set_learning, False)
        posts_answered = threading.Event()
        learn_posts = partial(self._intake.keep_learning, posts_answered)
        opened.callback(threads.start("intake", learn_posts).join)
        opened.callback(posts_answered.set)
        opened.callback(self._answer_posts)
        term_over = threading.Event()
        for learner in self._writer.learners.values():
            for name, task in learner.background_tasks().items():
                opened.callback(threads.start(name, partial(task, term_over)).join)
        opened.callback(term_over.set)

    def _answer_posts(self) -> None:
        with self._posting:
            self._takes_posts = False
        wait(self._posts.copy(), 3 * DRAIN_SECONDS)
