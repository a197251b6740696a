"""Turning the store's latest commit into a generation. It needs no writer, and stops none."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import partial
from pathlib import Path

import numpy as np

from ...arrays import Keys, union
from ...catalog.catalog import Catalog, LatestCatalog
from ...config.layers import resolve
from ...config.serving import IndexSettings
from ...embedstore.folder import SCRATCH, explained
from ...embedstore.generation import Draft, Generation
from ...embedstore.generations import UnfitError
from ...embedstore.reader import StoreReader
from ...embedstore.records import TableInfo
from ...embedstore.remembered import load_remembered
from ...embedstore.sharding import settle
from ...errors import GyrecError, StoreError
from ...indexer.background_build import BackgroundBuild, Fill
from ...indexer.items import ITEM_INDEX
from ...indexer.items.builder import ItemBuilder, check
from ...indexer.items.described import DescribedItems, ItemChunk
from ...indexer.items.metadata import ItemIndexMetadata, ModelSnapshot
from ...indexer.items.segments import SegmentWriter, Spread, one_by_one
from ...monitoring.logs import Complaint
from ...trainer.spherical.state import SECTION, load_state
from .build_process import GIVEN_UP, BuildOrder, build_in_process
from .describing import tried_items

MAX_TRACKED = 2_000_000
"""Changed keys that are worth remembering; past this, a full build follows."""
MOST_BUILT_HERE = 50_000
"""A build that writes more items is worth starting a process for: beside the trainer, or on a cluster."""
LEAST_PAUSE = 0.1
_log = logging.getLogger(__name__)


class Publisher:
    """After its first generation it builds only what it has been told has changed."""

    def __init__(self, store: Path, settings: IndexSettings, spread: Spread | None = None) -> None:
        self._spread = spread
        self._store = store
        self._settings = settings
        self._generations = ITEM_INDEX.generations(store)
        self._last: Generation | None = None
        self._catalogs = LatestCatalog(store)
        self._catalog: Catalog | None = None
        """That of the last generation."""
        self._reader: StoreReader | None = None
        self._held_back: ModelSnapshot | None = None
        self._changed: list[Keys] | None = []
        self._noted_commit = 0
        """The last commit whose changes are all noted or published."""
        self._lock = threading.Lock()
        self._complaint = Complaint(_log)

    def note(self, changed: Keys, commit: int) -> None:
        """Note the items that a durable commit has changed."""
        with self._lock:
            self._noted_commit = commit
            if self._changed is not None and len(changed):
                self._changed.append(changed)
                if sum(map(len, self._changed)) > MAX_TRACKED:
                    self._changed = None

    def resume(self) -> None:
        """Call it holding the writer's lock, before anything is learned.

        A generation that shows the store as it is gets built upon, and a damaged one is replaced.
        """
        with StoreReader(self._store) as reader:
            self._catalog, self._noted_commit = self._catalogs.get(), reader.database.commits()
            number = self._generations.pointer().latest
            snapshot = _snapshot(reader, self._catalog)
        if (latest := self._open(number)) and latest.metadata(ItemIndexMetadata).snapshot == snapshot:
            self._last = latest
        elif number and not latest:
            self.try_publishing()

    def publish(
        self, *, always: bool = False, force: bool = False, stop: threading.Event | None = None
    ) -> Generation | None:
        """Build a generation and return it, or return None if nothing has changed.

        `always` builds one even then, and `force` skips the checks that hold a generation back. With `stop`,
        a long build runs in the background, and items that the writer adds meanwhile are published at once.
        A large build is given up, with a `StoreError`, once `stop` is set.
        """
        with self._lock:  # before the store is read, so that it holds all of these changes
            noted, self._changed, noted_commit = self._changed, [], self._noted_commit
        earlier, self._last = self._last, None  # if this build fails, the next one is full
        changed = None if noted is None else union(*noted)
        before, self._catalog = self._catalog, (catalog := self._catalogs.get())
        if catalog is not before and changed is not None:
            changed = union(changed, catalog.reworded_since(before)) if catalog and before else None
        with self._reading() as reader:
            settle(reader)
            snapshot = _snapshot(reader, catalog)
            commit = reader.database.commits()
            if not earlier or changed is None:  # a full build misses nothing
                with self._lock:
                    self._noted_commit = max(self._noted_commit, commit)
            elif snapshot and commit > noted_commit:
                snapshot.whole = False  # so that a restart does not build upon it
            opened = self._open(self._generations.pointer().latest)
            latest = opened.metadata(ItemIndexMetadata) if opened else None
            tried = snapshot in (latest and latest.snapshot, self._held_back)
            if not (snapshot and reader.table("users")) or (tried and not (always or noted)):
                self._last = earlier
                return None
            builder = self._builder(reader, catalog, snapshot)

            def build(base: Generation | None, draft: Draft) -> ItemIndexMetadata:
                # Someone else may have published, and pruned the files that would be shared.
                plan = (
                    builder.plan(base, changed)
                    if base and base.path.exists() and changed is not None
                    else None
                )
                if stop and builder.size(plan) > MOST_BUILT_HERE:
                    if stop.is_set():
                        raise StoreError(GIVEN_UP)
                    if not self._spread:
                        order = BuildOrder(str(self._store), self._settings, snapshot)
                        if plan and changed is not None:
                            order.earlier = str(plan.earlier.path)
                            order.changed = changed.tobytes()
                        return build_in_process(order, draft, stop)
                return builder.build(draft, plan)

            def publish(fill: Fill) -> Generation:
                return self._generations.publish(
                    fill, lambda new: None if force else check(new.metadata(ItemIndexMetadata), latest)
                )

            try:
                if stop and not stop.is_set() and earlier and earlier.path.exists():
                    with explained(self._store):
                        self._last = self._background_build(publish, noted or []).run(build, earlier)
                else:
                    self._last = publish(partial(build, earlier))
            except UnfitError:
                self._held_back = snapshot
                raise
            return self._last

    def build(self, order: BuildOrder, draft: Draft) -> ItemIndexMetadata:
        """Fill `draft` for another process, and publish nothing. Rows may be newer than its snapshot."""
        with self._reading() as reader:
            settle(reader)
            builder = self._builder(reader, self._catalogs.get(), order.snapshot)
            changed = np.frombuffer(order.changed, np.uint64)
            plan = builder.plan(Generation(Path(order.earlier), 0), changed) if order.earlier else None
            return builder.build(draft, plan)

    def try_publishing(self, stop: threading.Event | None = None) -> None:
        """A failure is logged, once, and the last generation goes on being served."""
        try:
            if self.publish(stop=stop):
                self._complaint.drop()
        except GyrecError as error:
            self._complaint.make(error)

    @contextmanager
    def one_reader(self) -> Iterator[StoreReader]:
        """For all that is published meanwhile. Opening a reader replays the store's whole log."""
        try:
            with StoreReader(self._store) as self._reader:
                yield self._reader
        finally:
            self._reader = None

    def keep_publishing(self, stop: threading.Event) -> None:
        """Publish at the configured interval until `stop` is set."""
        with self.one_reader() as reader:
            pause = 0.0
            while not _follow(reader, stop, pause):
                started = time.monotonic()
                self.try_publishing(stop)
                took = time.monotonic() - started
                # Until there is a first generation, nothing is served at all.
                pause = max(self._settings.interval - took if self._generations.numbers() else 0, LEAST_PAUSE)

    def finish(self) -> None:
        """Publish the last commit of a trainer that is stopping, unless that takes a large build."""
        stop = threading.Event()
        stop.set()
        self.try_publishing(stop)

    def _background_build(self, publish: Callable[[Fill], Generation], taken: list[Keys]) -> BackgroundBuild:
        """New items among those that the build has `taken` need not wait for it either, if they are few."""
        first = taken if sum(map(len, taken)) <= MOST_BUILT_HERE else []

        def patch(base: Generation, noted: list[Keys], draft: Draft) -> ItemIndexMetadata:
            with StoreReader(self._store) as reader:  # the build's own must stay at its commit
                builder = self._builder(
                    reader, self._catalogs.get(), base.metadata(ItemIndexMetadata).snapshot
                )
                return builder.patch(draft, base, union(*noted))

        scratch = self._store / SCRATCH
        return BackgroundBuild(
            scratch, self._settings.interval, lambda: first + (self._changed or []), patch, publish
        )

    def _builder(self, reader: StoreReader, catalog: Catalog | None, snapshot: ModelSnapshot) -> ItemBuilder:
        items = _described(reader, catalog)
        users = reader.table("users")
        assert users
        is_large = max(items.stored.info.rows, len(items.listed)) > MOST_BUILT_HERE
        if not (self._spread and reader.shards and is_large):
            return ItemBuilder(items, users, snapshot, self._settings, SegmentWriter(one_by_one, items.scan))
        store = self._store.resolve()
        # Traits lie in every shard. Without them, a task needs only its own.
        scan = (
            partial(_scan_store, store)
            if items.has_traits
            else partial(_scan_shard, reader.layout.paths(store))
        )
        return ItemBuilder(items, users, snapshot, self._settings, SegmentWriter(self._spread, scan))

    def _reading(self) -> AbstractContextManager[StoreReader]:
        if not self._reader:
            return StoreReader(self._store)
        self._reader.refresh()
        return nullcontext(self._reader)

    def _open(self, number: int) -> Generation | None:
        try:
            return self._generations.open(number) if number else None
        except StoreError:
            return None  # a damaged generation is simply replaced


def _described(reader: StoreReader, catalog: Catalog | None) -> DescribedItems:
    items = reader.table("items")
    assert items
    withdrawn = reader.erasures.hashes("items")
    tried = tried_items(reader)
    return DescribedItems(items, reader.table("traits"), catalog, withdrawn, tried)


def _scan_store(store: Path, part: int) -> Iterator[ItemChunk]:
    """In another process. It may see a later commit, whose changes the next generation holds in any case."""
    with StoreReader(store) as reader:
        yield from _described(reader, LatestCatalog(store).get()).scan(part)


def _scan_shard(shards: list[Path], part: int) -> Iterator[ItemChunk]:
    return _scan_store(shards[part], 0)  # a shard is a store of its own, with no catalog


def _follow(reader: StoreReader, stop: threading.Event, seconds: float) -> bool:
    """Wait, or return True on `stop`. Catching up holds the GIL, so it is done in small steps."""
    until = time.monotonic() + seconds
    while not stop.wait(min(left := max(until - time.monotonic(), 0), LEAST_PAUSE)) and left:
        with suppress(GyrecError):  # the next build reports it
            reader.refresh()
    return stop.is_set()


def _snapshot(reader: StoreReader, catalog: Catalog | None) -> ModelSnapshot | None:
    """None until something has been learned."""
    state = load_state(reader.section(SECTION))
    items = reader.table("items")
    if not (items and state.events):
        return None
    quality = state.ranking.quality.figures()
    info = items.info
    lift = quality["mrr"] / quality["trending_mrr"] if quality.get("trending_mrr") else None
    model = resolve(load_remembered(reader)).model
    traits = reader.table("traits")
    return ModelSnapshot(
        dim=items.dtype["vector"].shape[0],
        weights=state.ranking.served,
        now=state.watermark.now,
        events=state.events,
        removed=_gone(info),
        lift=lift,
        repeats=model.repeats,
        goal=model.goal,
        features=model.features,
        wording=int(catalog.wording.sum()) if catalog and catalog.wording_bytes else 0,
        pairs=state.pairs,
        traits=traits.info.rows + _gone(traits.info) if traits else 0,
    )


def _gone(info: TableInfo) -> int:
    return info.evicted + info.expired + info.erased
