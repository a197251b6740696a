"""The latest positives of the event log, which rounds learn from. They are read a little at a time."""

from collections.abc import Iterator

import polars as pl

from ...embedstore.records import hash_ids
from ...eventlog.reader import LogReader
from ...eventlog.segments import OFFSET
from .sequences import POSITIVES
from .state import RehearsalRound

MAX_POSITIVES = 1_500_000
"""A round reads back from its end until it has this many positives."""
MAX_EVENTS = 20_000_000
"""It also stops when it has passed this many events."""
SLICE_EVENTS = 131_072
_NONE = pl.DataFrame(schema={**POSITIVES, OFFSET: pl.Int64})


class Window:
    """Keeps its positives from one round to the next, so that each event is read only once."""

    def __init__(self, log: LogReader) -> None:
        self._log = log
        self._end = 0
        self._expired = log.summary.expired
        self.positives = _NONE
        """Oldest first, as `Sequences` takes them."""

    def move_to(self, round_: RehearsalRound) -> Iterator[None]:
        """Make `positives` those that the round learns from. It yields after each slice that it reads."""
        if self._expired != self._log.summary.expired:  # the result must be the same as after a restart
            self._expired = self._log.summary.expired
            self._end = 0
            self.positives = _NONE
        oldest = max(round_.end - MAX_EVENTS, 0)
        later = _NONE
        end = round_.end
        while end > max(oldest, self._end) and later.height < MAX_POSITIVES:
            start = max(end - SLICE_EVENTS, oldest, self._end)
            frames = self._log.scan(start, ["user_id", "item_id", "timestamp", "label"], end)
            if earlier := [events.filter("label") for events in frames if events["label"].any()]:
                later = pl.concat([_as_keys(pl.concat(earlier)), later])
            end = start
            yield
        positives = pl.concat([self.positives, later]).tail(MAX_POSITIVES).filter(pl.col(OFFSET) >= oldest)
        self.positives = positives.with_columns(is_new=pl.col(OFFSET) >= round_.start).rechunk()
        self._end = round_.end


def _as_keys(events: pl.DataFrame) -> pl.DataFrame:
    ids = events["item_id"].unique()
    keys = pl.Series(hash_ids(ids))
    return events.select(
        user=pl.col("user_id").hash(),
        item=pl.col("item_id").replace_strict(ids, keys, return_dtype=pl.UInt64),
        timestamp="timestamp",
        is_new=True,
        offset=OFFSET,
    )
