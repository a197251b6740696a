"""Files, folders and topics behind one `Source`."""

import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from ..config.stream import InputSettings, KafkaSettings
from ..errors import InputError
from .batch import Batch, Source, empty_batch

if TYPE_CHECKING:
    from .files.source import FileSource
    from .kafka.topic import TopicSource

_IDLE_SECONDS = 0.1
_TURN_SECONDS = 0.01


def open_sources(
    specs: Sequence[str],
    settings: InputSettings,
    kafka: KafkaSettings,
    positions: Mapping[str, bytes],
    *,
    follow: bool,
    scratch: Path,
    extra: Sequence[str] = (),
) -> Source:
    """Read what lies after `positions`: files first, then topics, then with `follow` whatever comes."""
    urls = [spec for spec in specs if spec.lower().startswith("kafka:")]
    paths = [Path(spec).expanduser() for spec in specs if spec not in urls]
    sources = _Sources(follow, empty_batch(extra))
    try:
        if paths:
            from .files.source import FileSource

            sources.files = FileSource(paths, settings, positions, follow, scratch, extra)
        for url in urls:
            from .kafka.topic import TopicSource

            topic = TopicSource(url, settings, kafka, positions, extra)
            if sources.topics.setdefault(topic.prefix, topic) is not topic:
                topic.close()
    except InputError:
        sources.close()
        raise
    return sources


class _Sources:
    def __init__(self, follow: bool, empty: Batch) -> None:
        self._follow, self._empty = follow, empty
        self.files: FileSource | None = None
        self.topics: dict[str, TopicSource] = {}

    def batches(self) -> Iterator[Batch]:
        for batch in self.files.backlog() if self.files else ():
            yield replace(batch, remaining=batch.remaining + self._lag())
        if self._follow:
            yield from self._followed()
        for topic in self.topics.values():
            for batch in topic.backlog():
                yield replace(batch, remaining=self._lag())

    def committed(self, positions: Mapping[str, bytes]) -> None:
        for topic in self.topics.values():
            topic.committed(positions)

    def close(self) -> None:
        topics, self.topics = self.topics, {}
        for topic in topics.values():
            topic.close()

    def _lag(self) -> int:
        return sum(topic.remaining for topic in self.topics.values())

    def _followed(self) -> Iterator[Batch]:
        yielded_at = look_at = time.monotonic()
        busy = False
        while True:
            if self.files and time.monotonic() >= look_at:
                for batch in self.files.news():
                    yield replace(batch, remaining=batch.remaining + self._lag())
                look_at = time.monotonic() + _IDLE_SECONDS
            # Several topics take short turns, so that an idle one holds up no other.
            wait = _IDLE_SECONDS if len(self.topics) == 1 else 0 if busy else _TURN_SECONDS
            busy = False
            for topic in self.topics.values():
                if polled := topic.poll(wait):
                    yield replace(polled, remaining=self._lag())
                    busy, yielded_at = True, time.monotonic()
            if not self.topics:
                time.sleep(_IDLE_SECONDS)
            if time.monotonic() - yielded_at >= 0.9 * _IDLE_SECONDS:
                yield replace(self._empty, remaining=self._lag())
                yielded_at = time.monotonic()
