"""The store's one writer: it feeds each batch to every model, commits, and tells the source."""

import logging
import shutil
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Self

import polars as pl

from ..config.layers import Layer, resolve
from ..config.units import parse_size
from ..embedstore.folder import SCRATCH, clear_scratch
from ..embedstore.remembered import load_remembered, save_remembered
from ..embedstore.store import Store
from ..eventlog import rejects
from ..eventlog.guests import LINKS, Guests
from ..eventlog.log import EventLog, without_erased
from ..eventlog.queries import add_queries
from ..eventlog.repeats import MATCHED, Repeats
from ..eventlog.responses import WAITING, Responses
from ..eventlog.segments import BEFORE_LOG, FIRST_LINK, OFFSET, ORIGIN
from ..models.contract import Learner, LearningContext, Model
from ..models.registry import MODELS, event_columns
from ..stream.batch import BATCH_EVENTS, EVENT_SCHEMA, OPTIONAL_SCHEMA, Batch
from ..stream.sources import open_sources, without_dead_letters
from ..stream.spill import rebatch
from .dead_letter_source import DeadLetterSource
from .erasing import apply_erasures
from .learned import LearnedByStore
from .store_lock import StoreLock
from .totals import KEY, POSITIONS, SECTION, load_totals, reading_of, settings_for

BACKLOG_EVENTS = 20_000
"""With at least this many records waiting, a followed stream counts as a backlog."""
BACKLOG_COMMIT_SECONDS = 10.0
"""With a backlog, a commit only bounds the work that a crash repeats."""
LIVE_COMMIT_SECONDS = 0.2
"""Without a backlog, a commit is what makes a click count in answers."""
EVENT_IDS_SHARE = 1 / 16
"""The share of the memory budget that is for the ids by which retried events are known."""
_log = logging.getLogger(__name__)


class CommitListener:
    """Hears of a writer's commits, on the store's commit thread. This one ignores them."""

    def committed(self, seconds: float, lookups: dict[tuple[str, str], int]) -> None:
        """A commit took `seconds` to become durable. `lookups` are as in `Store.lookups`."""

    def records_stored(self, sent_at: int) -> None:
        """A commit held followed records, the oldest of which has this time in epoch milliseconds."""


class Writer:
    """Any thread may call it. Every commit falls between two batches, and holds all of the earlier ones."""

    def __init__(
        self,
        path: Path,
        sources: Sequence[str],
        layer: Layer,
        *,
        follow: bool,
        listener: CommitListener | None = None,
        models: Sequence[Model] = MODELS,
    ) -> None:
        """Open or make the store at `path`, with the settings of `layer` over those that it remembers.

        With `follow`, the `sources` never end. Only `models` learn; the others catch up from the log when
        a writer next opens them. Raises `StoreBusyError` if the store has another writer.
        """
        self.settings, self._to_remember = settings_for(path, layer, models)
        self.learners: dict[str, Learner] = {}
        """By the name of their model."""
        self.remaining = 0
        """Records that the sources are known to hold beyond the last batch."""
        self._follow = follow
        self._listener = listener or CommitListener()
        self._positions: dict[str, bytes] = {}
        self._unsaved = False
        self._committed_at = time.monotonic()
        with ExitStack() as opened:
            self.store = opened.enter_context(Store(path, self.settings.store, self._add_state))
            self._lock = StoreLock(self.store)
            self.log = EventLog(self.store, self.settings.log)
            ids_memory = int(parse_size(self.settings.store.memory) * EVENT_IDS_SHARE)
            self._repeats = Repeats(self.log, self.store.section(MATCHED), ids_memory)
            self._responses = Responses(self.log, self.store.section(WAITING), self.settings.log)
            self._guests = Guests(self.log, self.store.section(LINKS), self.store.erasures)
            self.learned = LearnedByStore(self._lock, self.log, self._repeats)
            self.totals = load_totals(self.store.section(SECTION))
            read_before = self.totals.reading
            # A replay reads as the models that it learns did, whatever others have read since.
            is_replayed = not read_before or any(model.is_replayed for model in models)
            if is_replayed and without_dead_letters(sources, self.settings.kafka):
                self.totals.reading = reading_of(self.settings)
            clear_scratch(path)
            (path / SCRATCH).mkdir()
            opened.callback(shutil.rmtree, path / SCRATCH, ignore_errors=True)
            self.source = self._open_source(sources)
            opened.callback(self.source.close)
            # Sources prove usable before a store is set up anew, but a mere restart must serve at once.
            if not (follow and self.totals.reading == read_before and self._is_set_up()):
                self.source.check()
            context = LearningContext(self.store, self.log, self._lock.borrow, self.settings, layer, sources)
            for model in MODELS:
                if model in models:
                    self.learners[model.name] = opened.enter_context(model.open(context))
                    if self.totals.behind.get(model.name) == self.log.end:
                        del self.totals.behind[model.name]
                else:
                    self.totals.behind.setdefault(model.name, self.log.end)
            self._opened = opened.pop_all()

    def consume(self) -> Iterator[None]:
        """Learn from the sources, and yield after each batch or slice of idle work."""
        for name in self.learners:
            yield from self._catch_up(name)
        for batch in self.source.batches():
            self.remaining = batch.remaining
            while not self._is_live and self._keep_pace():
                yield
            self.absorb(batch)
            if self._follow and not (len(batch.events) or batch.remaining):
                self.use_idle_time()
            yield
        while self.use_idle_time():
            yield
        with self._lock.borrow():
            if self._unsaved:
                self.store.commit()  # shards tell only at a checkpoint whether they are past their limits
            self._erase_and_evict()
            self._unsaved |= load_remembered(self.store) != self._to_remember
        if waiting := len(self._responses.waiting):
            _log.warning("%d events have no user, and wait for an impression with their request_id", waiting)

    def absorb(self, batch: Batch) -> None:
        """Log the events of the batch that are new, have every model learn them, and commit if it is time."""
        while self._keep_pace() and not self._follow:  # a click must not wait for more than one slice
            pass
        with self._lock.borrow():
            self._erase_and_evict()  # first, in case a crash came between a commit and its eviction
            new = self._repeats.new_among(batch.events, batch.origin)
            joined = self._responses.join(new, batch.origin)
            self._guests.forget_with_their_users(joined.events)
            events = self._guests.link(without_erased(joined.events, self.store.erasures))
            histories = self._guests.histories(events, self.log.end)
            self.log.append(events, batch.origin)
            if batch.repeated_searches is not None:
                add_queries(self.log, batch.repeated_searches)
                self._unsaved = True
            for name, learner in self.learners.items():
                if name not in self.totals.behind:
                    self._unsaved |= _teach(learner, histories, events, batch.remaining)
            self.totals.events_read += len(joined.events)
            self.totals.events_erased += len(joined.events) - len(events)
            self._keep_rejects(batch.rejects)
            self._keep_rejects(joined.rejects)
            self._positions |= batch.positions
            self._unsaved |= bool(len(batch.events) or len(batch.rejects) or batch.positions)
            self._commit_if_due()

    def log_learned(self, events: pl.DataFrame) -> None:
        """Log, for search, events that the recommender learned before the store had a log."""
        with self._lock.borrow():
            self._erase_and_evict()
            self.log.append(without_erased(events.drop_nulls("user_id"), self.store.erasures), BEFORE_LOG)
            self._unsaved = True
            self._commit_if_due()

    def use_idle_time(self) -> bool:
        """Give each model one slice of time for work that no event brings. Returns whether any had some."""
        return self._give_slices(lambda name: self.learners[name].use_idle_time())

    def commit(self) -> None:
        """Return when all that has been absorbed is durable."""
        with self._lock.borrow():
            self.store.commit()
        self.store.wait()

    def close(self) -> None:
        """Commit, unless a batch failed halfway, and let go of the store."""
        with self._lock.closing() as may_commit, self._opened:
            if self._unsaved and may_commit:
                self.store.commit()
            self.store.wait()  # the source hears of this commit before it closes

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def _is_live(self) -> bool:
        """Whether it follows its sources, and has no backlog."""
        return self._follow and self.remaining < BACKLOG_EVENTS

    def _keep_pace(self) -> bool:
        """Give each model one slice of time for work that is due by now. Returns whether any had some."""
        behind = self.totals.behind
        return self._give_slices(lambda name: self.learners[name].keep_pace(behind.get(name, self.log.end)))

    def _give_slices(self, work: Callable[[str], bool]) -> bool:
        """Between two calls the store is free, and so posted events and stop signals get through."""
        with self._lock.borrow():
            self._erase_and_evict()
            worked = [work(name) for name in self.learners]
            if any(worked):
                self._unsaved = True
                self._commit_if_due()
        return any(worked)

    def _open_source(self, sources: Sequence[str]) -> DeadLetterSource:
        source = open_sources(
            sources,
            self.settings.input,
            self.settings.kafka,
            dict(self.store.section(POSITIONS).items()),
            follow=self._follow,
            scratch=self.store.path / SCRATCH,
            extra=event_columns(self.settings),
            learned=self.learned,
        )
        on_stored = self._listener.records_stored
        return DeadLetterSource(source, self.store, self.settings, on_stored, follow=self._follow)

    def _catch_up(self, name: str) -> Iterator[None]:
        """Have a model learn what was logged while it was not open, and yield after each batch."""
        columns = [*EVENT_SCHEMA, *OPTIONAL_SCHEMA, *event_columns(self.settings), ORIGIN, FIRST_LINK]
        while name in self.totals.behind:
            while self._keep_pace():
                yield
            with self._lock.borrow():
                self._erase_and_evict()
                events = next(rebatch(self.log.scan(self.totals.behind[name], columns), BATCH_EVENTS), None)
                if events is None:
                    del self.totals.behind[name]
                else:
                    self.totals.behind[name] = end = events[OFFSET][-1] + 1
                    unlearned = events.filter(pl.col(ORIGIN) != BEFORE_LOG).drop(OFFSET, ORIGIN)
                    histories = self._guests.histories(unlearned, end)
                    _teach(self.learners[name], histories, unlearned, self.log.end - end)
                self._unsaved = True
                self._commit_if_due()
            yield

    def _keep_rejects(self, records: pl.DataFrame) -> None:
        if len(records):
            self.totals.events_read += len(records)
            rejects.keep(self.store, self.totals.rejects, records)
            for reason, count in records["reason"].value_counts().iter_rows():
                self.totals.rejected[reason] = self.totals.rejected.get(reason, 0) + count

    def _is_set_up(self) -> bool:
        """Whether the store has read events, with these settings and on this engine."""
        same_engine = bool(self.store.layout.count) == (self.settings.compute.engine == "ray")
        same_settings = resolve(load_remembered(self.store)) == resolve(self._to_remember)
        return bool(self.totals.events_read) and same_engine and same_settings

    def _erase_and_evict(self) -> None:
        erasers = [
            self.learners[model.name].erase
            if model.name in self.learners
            else partial(model.erase, self.store)
            for model in MODELS
        ]
        apply_erasures(self.store, self.log, self.totals, erasers)
        for learner in self.learners.values():
            learner.evict()

    def _commit_if_due(self) -> None:
        if not self._unsaved:
            return
        due = self._committed_at + (LIVE_COMMIT_SECONDS if self._is_live else BACKLOG_COMMIT_SECONDS)
        is_full = self.store.needs_commit or any(learner.needs_commit for learner in self.learners.values())
        if is_full or time.monotonic() >= due:
            self.store.commit()

    def _add_state(self) -> Callable[[], None]:
        """Put into the commit that is starting all that is not in the store yet, whoever starts it.

        Returns what to do once the commit is durable.
        """
        learners = list(self.learners.values())
        follow_ups = [learner.save() for learner in learners]
        save_remembered(self.store, self._to_remember)
        self.store.section(SECTION).save(KEY, self.totals)
        positions = self._positions
        self._positions = {}
        for key, position in positions.items():
            self.store.section(POSITIONS).put(key, position)
        self._unsaved = False
        self._committed_at = started = time.monotonic()

        def announce() -> None:
            for follow_up in follow_ups:
                follow_up()
            self.source.committed(positions)
            lookups = self.store.lookups()
            for learner in learners:
                lookups |= learner.lookups()
            self._listener.committed(time.monotonic() - started, lookups)

        return announce


def _teach(learner: Learner, histories: pl.DataFrame | None, events: pl.DataFrame, backlog: int) -> bool:
    """As `Learner.learn`, after the `histories` of newly linked guests and without the bare links."""
    if histories is not None:
        learner.join_histories(histories)
    return learner.learn(events.drop_nulls("item_id") if events["item_id"].has_nulls() else events, backlog)
