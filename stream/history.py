"""A window of the past: files first, then topics from where the files leave off."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path

import msgspec
import polars as pl

from ..config.stream import InputSettings, KafkaSettings
from ..errors import InputError
from .batch import BATCH_EVENTS, Batch, empty_batch
from .kafka.clients.contract import EARLIEST, LATEST, Offsets
from .kafka.marks import marks_in
from .kafka.merge import NEVER, merged
from .kafka.source import TopicSource
from .kafka.topic import Topic
from .sources import check_topic_settings, is_topic, open_sources

CLOCK_SKEW_MS = 3_600_000
"""An event is sent after it happens, so its record is no older than it, but for wrong clocks."""
TAIL_EVENTS = 200_000
# Exports often keep only whole seconds.
_IDENTITY = pl.struct("user_id", "item_id", "label", second=pl.col("timestamp") // 1000).hash()


class Window(msgspec.Struct, frozen=True):
    since: int = 0
    until: int = NEVER
    offsets: dict[str, int] = {}
    """By `PARTITION` or `TOPIC:PARTITION`."""


class History:
    def __init__(
        self,
        specs: Sequence[str],
        window: Window,
        settings: InputSettings,
        kafka: KafkaSettings,
        scratch: Path,
        extra: Sequence[str] = (),
    ) -> None:
        self._extra = extra
        self._window, self._settings, self._kafka, self._scratch = window, settings, kafka, scratch
        self._urls = [spec for spec in specs if is_topic(spec)]
        check_topic_settings(self._urls, kafka)
        self._files = [spec for spec in specs if not is_topic(spec)]
        self.spans: dict[str, tuple[int, int]] = {}
        """The offsets at which each `topic/partition` began and ended, as of the last read."""
        self._overlap = self._find_overlap() if self._files and self._urls else None

    def batches(self, positions: Mapping[str, bytes], size: int = BATCH_EVENTS) -> Iterator[Batch]:
        """What lies after `positions`, up to where the topics end now."""
        with ExitStack() as opened:
            topics: dict[str, TopicSource] = {}
            for url in self._urls:
                if (
                    source := opened.enter_context(closing(self._open(url, positions)))
                ).topic.prefix not in topics:
                    topics[source.topic.prefix] = source
            sources = list(topics.values())
            self._note_spans(sources)
            for batch in self._from_files(positions):
                yield replace(batch, remaining=batch.remaining + sum(source.remaining for source in sources))
            for batch in merged(sources, self._extra, bounded=True, until=self._window.until, size=size):
                wanted = pl.col("timestamp") >= self._window.since
                events = batch.events.filter(wanted if self._overlap is None else wanted & ~self._overlap)
                yield replace(batch, events=events)

    def _open(self, url: str, positions: Mapping[str, bytes]) -> TopicSource:
        topic = Topic(url, self._kafka)
        try:
            starts = self._starts(topic, marks_in(positions, topic.prefix))
        except BaseException:
            topic.close()
            raise
        return TopicSource(topic, self._settings, positions, self._extra, starts)

    def _starts(self, topic: Topic, begun: Collection[int]) -> Offsets:
        window, partitions = self._window, topic.layout.partitions if topic.layout else frozenset()
        firsts, ends = (topic.client.offsets_at(which, partitions) for which in (EARLIEST, LATEST))
        starts = {}
        if window.since > CLOCK_SKEW_MS:
            found = topic.client.offsets_at(window.since - CLOCK_SKEW_MS, partitions)
            starts = {p: ends[p] if offset < 0 else offset for p, offset in found.items()}
        for p in partitions.difference(begun):
            if (offset := window.offsets.get(f"{topic.name}:{p}", window.offsets.get(str(p)))) is not None:
                if not firsts[p] <= offset <= ends[p]:
                    raise InputError(f"{topic.name}/{p} holds offsets {firsts[p]} to {ends[p]}, not {offset}")
                starts[p] = offset
        return starts

    def _note_spans(self, sources: list[TopicSource]) -> None:
        known = set()
        for source in sources:
            for p, first in sorted(source.reader.next.items()):
                self.spans[f"{source.topic.name}/{p}"] = first, source.reader.ends[p]
                known |= {str(p), f"{source.topic.name}:{p}"}
        if unknown := self._window.offsets.keys() - known:
            raise InputError(f"an offset is given for partition {min(unknown)}, which no source has")

    def _from_files(self, positions: Mapping[str, bytes]) -> Iterator[Batch]:
        within = pl.col("timestamp").is_between(self._window.since, self._window.until, "left")
        options = self._settings, self._kafka, positions
        with closing(
            open_sources(self._files, *options, follow=False, scratch=self._scratch, extra=self._extra)
        ) as files:
            for batch in files.batches():
                yield replace(batch, events=batch.events.filter(within))

    def _find_overlap(self) -> pl.Expr | None:
        """Which events of a topic the files hold too: all of their time, but near its end those that match.

        So an export cut in mid-second loses nothing, and a few times to come hide nothing.
        """
        tail, earliest = empty_batch(self._extra).events, NEVER
        for batch in self._from_files({}):
            if len(batch.events):
                earliest = min(earliest, batch.events["timestamp"][0])
                tail = pl.concat([tail, batch.events]).tail(TAIL_EVENTS)
        if tail.is_empty():
            return None
        # The second in which the tail begins is only partly in it.
        end = (tail["timestamp"][0] // 1000 + 1) * 1000 if len(tail) == TAIL_EVENTS else earliest
        held = _IDENTITY.is_in(tail.select(_IDENTITY).to_series().implode())
        return pl.col("timestamp").is_between(earliest, end, "left") | held
