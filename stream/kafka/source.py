"""Every partition of a topic as batches, from the stored offsets."""

from collections.abc import Collection, Mapping, Sequence
from itertools import combinations
from typing import Any

import msgspec
import polars as pl

from ...config.stream import InputSettings
from ...errors import InputError
from ..batch import BATCH_EVENTS, Batch, empty_batch
from .clients.contract import Offsets
from .marks import Mark, marks_in
from .packs import Unpacker, is_pack
from .reader import Reader, uncollected
from .rows import RowDecoder, as_batch
from .topic import Topic

_PACKED_BYTES, _PACKS = 256 << 10, 256


class TopicSource:
    def __init__(
        self,
        topic: Topic,
        settings: InputSettings,
        positions: Mapping[str, bytes],
        extra: Sequence[str],
        starts: Offsets | None = None,
    ) -> None:
        """`starts` are for partitions without a stored position. It takes `topic` over, and closes it."""
        self.topic, self._extra, self._empty = topic, extra, empty_batch(extra)
        self._told = marks_in(positions, topic.prefix)
        self._packed = False
        self._events_per_record = 1.0
        self.origins = {topic.prefix}
        """The topics whose events it brings: itself and, if it holds pairs, those that they came from."""
        try:
            if any(mark.ahead for mark in self._told.values()):
                raise InputError(
                    f"the store has learned scattered parts of {topic.name}; go on with its pairs topic"
                )
            self._decoder = RowDecoder(topic.name, settings, topic.settings, extra)
            self._decoder.proven = bool(self._told)
            self._unpacker = Unpacker(topic, positions, extra)
            topic_id = topic.layout.topic_id if topic.layout else ""
            first = {partition: Mark(topic_id, offset) for partition, offset in (starts or {}).items()}
            self.reader = Reader(topic, first | self._told)
        except BaseException:
            topic.close()
            raise

    @property
    def remaining(self) -> int:
        """Records not yet fetched; of a pairs topic, an estimate of their events."""
        return round(self.reader.remaining * self._events_per_record)

    def poll(self, wait: float) -> Batch | None:
        """What has arrived, waiting up to `wait` seconds for the first record."""
        return self._read(wait, False, placed=False)  # type: ignore[return-value]

    def poll_rows(self, wait: float, *, bounded: bool) -> pl.DataFrame | Batch | None:
        """Rows, whose positions the caller is to `reach`. A pairs topic gives only whole batches."""
        return self._read(wait, bounded, placed=True)

    def reach(self, offsets: Offsets) -> dict[str, bytes]:
        """The positions that move when all before these offsets is learned."""
        positions, topic_id = {}, self.reader.topic_id
        for partition, offset in offsets.items():
            if (mark := Mark(topic_id, offset)) != self._told.get(partition, Mark(topic_id, 0)):
                self._told[partition] = mark
                positions[f"{self.topic.prefix}{partition}"] = msgspec.json.encode(mark)
        return positions

    def committed(self, positions: Mapping[str, bytes]) -> None:
        self.topic.mirror({p: mark.offset for p, mark in marks_in(positions, self.topic.prefix).items()})

    def close(self) -> None:
        self.reader.close()
        self.topic.close()

    @uncollected()
    def _read(self, wait: float, bounded: bool, placed: bool) -> pl.DataFrame | Batch | None:
        reader = self.reader
        if not (records := reader.fetch(wait, self._more)):
            positions = {} if placed else self.reach(reader.next)
            return Batch(self._empty.events, self._empty.rejects, positions, 0) if positions else None
        sent_at = reader.fields.time(records[0])
        if not self._packed:
            rows = self._decoder.decode(records, reader.fields, placed=placed)
            self._packed = "value" in rows and any(map(is_pack, rows["value"].drop_nulls()))
        if self._packed:
            rows, positions = self._unpacker.unpack(records, reader.fields)
            self.origins |= {key.rstrip("0123456789") for key in positions}
            self._events_per_record = max(rows.height / len(records), 1)
            return as_batch(rows, self._extra, positions | self.reach(reader.next), sent_at)
        self._decoder.judge(rows, bounded=bounded, at_end=not reader.remaining)
        return rows if placed else as_batch(rows, self._extra, self.reach(reader.next), sent_at)

    def _more(self, records: list[Any]) -> int:
        """A record of a pairs topic is a batch in itself, so those are taken one by one."""
        value = self.reader.fields.value
        self._packed |= is_pack(value(records[0]))
        if not self._packed:
            return BATCH_EVENTS - len(records)
        return int(
            len(records) < _PACKS and sum(len(value(record) or b"") for record in records) < _PACKED_BYTES
        )


def check_distinct(sources: Collection[TopicSource]) -> None:
    for one, other in combinations(sources, 2):
        if one.origins & other.origins:
            raise InputError(
                f"{one.topic.name} and {other.topic.name} hold the same events; give one of them"
            )
