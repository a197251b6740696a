"""Files, folders and topics behind one `Source`."""

import difflib
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from ..config.stream import InputSettings, KafkaSettings
from ..errors import InputError
from .batch import TOPIC, Batch, Source, empty_batch
from .learned import Learned

if TYPE_CHECKING:
    from .files.s3 import S3Mirror
    from .files.source import FileSource
    from .kafka.source import TopicSource

_IDLE_SECONDS = 0.1
"""How long a followed source waits for news, and so how often it yields when there is none."""
_TURN_SECONDS = 0.01
"""The wait on each of several idle topics."""


def is_topic(spec: str) -> bool:
    """Whether a source, as the user wrote it, is a Kafka topic."""
    return spec.lower().startswith("kafka:")


def is_on_s3(spec: str) -> bool:
    """Whether the source `spec` is an S3 URL."""
    return spec.lower().startswith(("s3://", "s3a://"))


def topic_name(url: str) -> str:
    """The topic in a `url` such as `kafka://HOST:PORT/TOPIC`."""
    return url.rstrip("/").rpartition("/")[2]


def without_dead_letters(specs: Sequence[str], kafka: KafkaSettings) -> list[str]:
    """The sources other than the dead-letter topic."""
    dead = topic_name(kafka.dead_letters)
    return [spec for spec in specs if not (dead and is_topic(spec) and topic_name(spec) == dead)]


def check_topic_settings(urls: Sequence[str], kafka: KafkaSettings) -> None:
    """Refuse an entry of `kafka.topics` that looks meant for a source that has none."""
    named = set(map(topic_name, [*urls, kafka.catalog, kafka.dead_letters]))
    spare = {entry.lower(): entry for entry in kafka.topics if entry not in named}
    for name in map(topic_name, without_dead_letters(urls, kafka)):
        if name not in kafka.topics and (close := difflib.get_close_matches(name.lower(), spare, 1, 0.8)):
            raise InputError(
                f"kafka.topics.{spare[close[0]]} names no source; did you mean {name}? "
                f'If not, add an empty [kafka.topics."{name}"]'
            )


def open_sources(
    specs: Sequence[str],
    settings: InputSettings,
    kafka: KafkaSettings,
    positions: Mapping[str, bytes],
    *,
    follow: bool,
    scratch: Path,
    extra: Sequence[str] = (),
    learned: Learned | None = None,
) -> Source:
    """Read what lies after `positions`: files first, then topics, then with `follow` whatever comes.

    Files bring only the events that are not `learned`, in which each batch must be before the next is asked
    for. Followed files are read to their last complete line. `scratch` is a folder for temporary files, and
    `extra` names the columns to read beyond the standard ones.
    """
    urls = [spec for spec in specs if is_topic(spec)]
    paths = [Path(spec).expanduser() for spec in specs if spec not in urls and not is_on_s3(spec)]
    check_topic_settings(urls, kafka)
    with ExitStack() as opened:
        sources = opened.enter_context(closing(_Sources(follow, extra)))
        for url in filter(is_on_s3, specs):
            from .files.s3 import S3Mirror

            sources.mirrors.append(mirror := S3Mirror(url, scratch))
            mirror.fetch()
            paths.append(mirror.path)
        if paths:
            from .files.source import FileSource

            learned = learned or Learned()
            sources.files = FileSource(paths, settings, positions, learned, follow, scratch, extra)
        for url in urls:
            from .kafka.source import TopicSource
            from .kafka.topic import Topic

            if (topic := Topic(url, kafka)).prefix in sources.topics:
                topic.close()
            else:
                sources.topics[topic.prefix] = TopicSource(topic, settings, positions, extra)
                # A new group would otherwise lack the partitions that are quiet.
                sources.topics[topic.prefix].committed(positions)
        opened.pop_all()
    return sources


class _Sources:
    """A `Source` of any number of files and topics."""

    def __init__(self, follow: bool, extra: Sequence[str]) -> None:
        self._follow = follow
        self._extra = extra
        self._empty = empty_batch(extra)
        self.files: FileSource | None = None
        self.mirrors: list[S3Mirror] = []
        self.topics: dict[str, TopicSource] = {}

    def batches(self) -> Iterator[Batch]:
        yield from map(self._with_lag, self.files.backlog() if self.files else ())
        self._discard_copies()
        if self.topics:
            from .kafka.merge import merged

            for batch in merged(list(self.topics.values()), self._extra, bounded=not self._follow):
                yield replace(batch, connected=self._connected(), origin=TOPIC)
        if self._follow:
            yield from map(self._with_lag, self._followed())

    def committed(self, positions: Mapping[str, bytes]) -> None:
        for topic in self.topics.values():
            topic.committed(positions)

    def close(self) -> None:
        topics = self.topics
        self.topics = {}
        for topic in topics.values():
            topic.close()

    def _discard_copies(self) -> None:
        for mirror in self.mirrors:
            mirror.discard()

    def _connected(self) -> bool:
        return all(source.topic.connected for source in self.topics.values())

    def _with_lag(self, batch: Batch) -> Batch:
        lag = sum(topic.remaining for topic in self.topics.values())
        return replace(batch, remaining=batch.remaining + lag, connected=self._connected())

    def _followed(self) -> Iterator[Batch]:
        from .kafka.source import check_distinct

        yielded_at = look_at = time.monotonic()
        busy = False
        while True:
            if self.files and time.monotonic() >= look_at:
                for mirror in self.mirrors:
                    mirror.fetch_if_due()
                yield from self.files.news()
                self._discard_copies()
                look_at = time.monotonic() + _IDLE_SECONDS
            # Several topics take short turns, so that an idle one holds up no other.
            wait = _IDLE_SECONDS if len(self.topics) == 1 else 0 if busy else _TURN_SECONDS
            busy = False
            polled_at = time.monotonic()
            for topic in self.topics.values():
                if polled := topic.poll(wait):
                    check_distinct(self.topics.values())
                    yield replace(polled, origin=TOPIC)
                    busy = True
                    yielded_at = time.monotonic()
            if not self.topics:
                time.sleep(_IDLE_SECONDS)
            elif busy and not any(topic.remaining for topic in self.topics.values()):
                # Much of a batch's cost is fixed, and its events count only with the next commit anyway.
                time.sleep(max(polled_at + _IDLE_SECONDS - time.monotonic(), 0))
            if time.monotonic() - yielded_at >= 0.9 * _IDLE_SECONDS:
                yield self._empty
                yielded_at = time.monotonic()
