"""What every source yields."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

import polars as pl

BATCH_EVENTS = 8192
# `timestamp` is in epoch milliseconds.
EVENT_SCHEMA = pl.Schema(
    {"user_id": pl.String, "item_id": pl.String, "timestamp": pl.Int64, "label": pl.Boolean}
)
# `reason` comes from a small fixed set; `user_id` is null where the record was too broken to tell.
REJECT_SCHEMA = pl.Schema(
    {"origin": pl.String, "reason": pl.String, "record": pl.String, "user_id": pl.String}
)


@dataclass(frozen=True)
class Batch:
    events: pl.DataFrame
    rejects: pl.DataFrame
    positions: Mapping[str, bytes]
    """The positions that this batch moved. Stored atomically with what was learned from it."""
    remaining: int
    """Records known to be still unread: the rest of a file, or a topic's lag."""
    originals: pl.DataFrame | None = None
    """A topic's rejects again, each with its whole `value` and its record's time, `sent_at`."""
    sent_at: int | None = None
    """The time of one of a topic's oldest records in this batch, in epoch milliseconds."""
    connected: bool = True
    """False while a broker does not answer, and `remaining` may be out of date."""


def empty_batch(extra: Sequence[str] = ()) -> Batch:
    events = pl.DataFrame(schema={**EVENT_SCHEMA, **dict.fromkeys(extra, pl.String)})
    return Batch(events, pl.DataFrame(schema=REJECT_SCHEMA), {}, 0)


class Source(Protocol):
    def batches(self) -> Iterator[Batch]:
        """Yield what lies after the stored positions. A followed source yields empty batches when idle."""

    def committed(self, positions: Mapping[str, bytes]) -> None:
        """Hear, from any thread, that these positions are durable."""

    def close(self) -> None: ...
