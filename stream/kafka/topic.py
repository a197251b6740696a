"""Every partition of a Kafka topic, from the stored offsets."""

import logging
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import msgspec
from kafka import KafkaConsumer, TopicPartition
from kafka.errors import KafkaError, LogTruncationError, OffsetOutOfRangeError

from ...config.stream import InputSettings, KafkaSettings
from ...errors import InputError
from ..batch import BATCH_EVENTS, Batch, empty_batch
from ..decoding import EventDecoder
from ..events.normalise import Faults
from .cluster import TopicAdmin

_Offsets = dict[TopicPartition, int]
_STALL_TIMEOUTS = 6
_ENOUGH_TO_JUDGE = 100
_log = logging.getLogger(__name__)


class _Mark(msgspec.Struct):
    topic_id: str
    offset: int
    version: int = 1


class TopicSource:
    def __init__(
        self,
        url: str,
        settings: InputSettings,
        kafka: KafkaSettings,
        positions: Mapping[str, bytes],
        extra: Sequence[str],
    ) -> None:
        self._kafka, self._timeout_ms = kafka, int(kafka.timeout * 1000)
        self._decoder, self._empty = EventDecoder(settings, extra), empty_batch(extra)
        self._admin = TopicAdmin(url, kafka)
        self._topic = self._admin.topic
        self.prefix = f"kafka:{self._admin.cluster_id}:{self._topic}:"
        self._marks = self._marks_in(positions)
        self._proven = bool(self._marks)
        self._ends: _Offsets = {}
        self._consumer: Any = None
        try:
            with self._explained():
                self._consumer = KafkaConsumer(
                    **self._admin.client_options,
                    enable_auto_commit=False,
                    auto_offset_reset="none",
                    allow_auto_create_topics=False,
                    isolation_level="read_committed",
                    metrics_enabled=False,
                    fetch_max_wait_ms=100,
                    fetch_max_bytes=16 << 20,
                    max_partition_fetch_bytes=2 << 20,
                )
                self._assign()
        except InputError:
            self.close()
            raise

    @property
    def remaining(self) -> int:
        return sum(max(end - self._marks[tp.partition].offset, 0) for tp, end in self._ends.items())

    def backlog(self) -> Iterator[Batch]:
        """Up to where the topic ended when it was opened."""
        ends, moved_at = dict(self._ends), time.monotonic()
        while any(self._marks[tp.partition].offset < end for tp, end in ends.items()):
            if batch := self.poll(0.1, ends):
                yield batch
                moved_at = time.monotonic()
            elif time.monotonic() - moved_at > _STALL_TIMEOUTS * self._kafka.timeout:
                raise InputError(f"Kafka at {self._admin.servers} stopped answering; run again to go on")

    def poll(self, wait: float, ends: _Offsets | None = None) -> Batch | None:
        """What has arrived, waiting up to `wait` seconds for the first record."""
        if self._admin.layout != self._layout:
            with self._explained():
                self._assign()
        with self._explained():
            records = self._fetch(wait)
            positions = self._advance()
            for tp, end in (ends or {}).items():
                if self._marks[tp.partition].offset >= end:
                    self._consumer.pause(tp)
        if not records:
            return (
                Batch(self._empty.events, self._empty.rejects, positions, self.remaining)
                if positions
                else None
            )
        events, rejects = self._decoder.decode(
            [record.value for record in records],
            lambda i: f"{self._topic}/{records[i].partition}@{records[i].offset}",
            lambda: [record.timestamp for record in records],
        )
        if not self._proven and events.is_empty():
            faults = Faults()
            faults.add(rejects)
            at_end = ends is not None and not self.remaining
            if at_end or (faults.blame_settings and (ends is not None or len(records) >= _ENOUGH_TO_JUDGE)):
                raise faults.error(f"topic {self._topic} has no usable record")
        self._proven = True
        return Batch(events, rejects, positions, self.remaining)

    def committed(self, positions: Mapping[str, bytes]) -> None:
        self._admin.mirror({partition: mark.offset for partition, mark in self._marks_in(positions).items()})

    def close(self) -> None:
        if self._consumer is not None:
            self._consumer.close(autocommit=False, timeout_ms=self._timeout_ms)
        self._admin.close()

    def _fetch(self, wait: float) -> list[Any]:
        records: list[Any] = []
        try:
            while len(records) < BATCH_EVENTS:
                polled = self._consumer.poll(0 if records else wait * 1000, BATCH_EVENTS - len(records))
                if not polled:
                    break
                for part in polled.values():
                    records += part
        except (OffsetOutOfRangeError, LogTruncationError):
            # The marks have not moved, so these records will come again.
            self._admin.layout = self._admin.describe()
            self._assign()
            return []
        return records

    def _advance(self) -> dict[str, bytes]:
        """Marks follow the consumer's position, which also passes transaction markers and compacted gaps."""
        positions = {}
        for tp in self._ends:
            mark, offset = self._marks[tp.partition], self._consumer.position(tp, timeout_ms=0)
            self._ends[tp] = max(self._ends[tp], self._consumer.highwater(tp) or 0)
            if offset is not None and offset != mark.offset:
                mark.offset = offset
                positions[f"{self.prefix}{tp.partition}"] = msgspec.json.encode(mark)
        return positions

    def _assign(self) -> None:
        self._layout = layout = self._admin.layout
        if layout is None:
            self._gap(f"topic {self._topic} was deleted")
            return
        partitions = [TopicPartition(self._topic, partition) for partition in sorted(layout.partitions)]
        self._consumer.assign(partitions)
        starts, self._ends = self._extent(partitions)
        for tp in partitions:
            mark, start, end = self._marks.get(tp.partition), starts[tp], self._ends[tp]
            where = f"{self._topic}/{tp.partition}"
            if mark is None:
                pass
            elif mark.topic_id != layout.topic_id:
                self._gap(f"topic {self._topic} was deleted and made again since it was last read")
            elif mark.offset < start:
                self._gap(f"{where} lost offsets {mark.offset} to {start - 1} before they were read")
            elif mark.offset > end:
                self._gap(f"{where} ends at offset {end}, before the stored offset {mark.offset}")
            else:
                start = mark.offset
            self._marks[tp.partition] = _Mark(layout.topic_id, start)
            self._consumer.seek(tp, start)

    def _extent(self, partitions: list[TopicPartition]) -> tuple[_Offsets, _Offsets]:
        deadline = time.monotonic() + self._kafka.timeout
        while time.monotonic() < deadline:
            with suppress(KeyError):  # the client's way to say that a partition has no leader yet
                starts = self._consumer.beginning_offsets(partitions, self._timeout_ms)
                return starts, self._consumer.end_offsets(partitions, self._timeout_ms)
            time.sleep(0.1)
        raise InputError(f"a partition of topic {self._topic} has no leader")

    def _gap(self, what: str) -> None:
        if self._kafka.on_gap == "stop":
            raise InputError(f'{what}; to go on from the earliest record, set kafka.on_gap = "earliest"')
        _log.warning("%s; going on from the earliest record", what)

    def _marks_in(self, positions: Mapping[str, bytes]) -> dict[int, _Mark]:
        return {
            int(key.removeprefix(self.prefix)): msgspec.json.decode(value, type=_Mark)
            for key, value in positions.items()
            if key.startswith(self.prefix)
        }

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except KafkaError as error:
            raise InputError(f"cannot read topic {self._topic} at {self._admin.servers}: {error}") from error
