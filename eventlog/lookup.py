"""Finding logged events by an id, without storing an index that would have to be bounded and erased."""

from collections.abc import Iterable, Sequence
from functools import lru_cache, partial

import numpy as np
import polars as pl
from numpy.typing import NDArray

from ..arrays import match
from .reader import LogReader
from .segments import LogSegment

MAX_EVENTS = 5_000_000
"""A search stops after the segments that hold this many events."""
_CACHED_SEGMENTS = 2048


class LogLookup:
    """It keeps in memory four bytes for each id of the segments that it has lately searched."""

    def __init__(self, log: LogReader, column: str, condition: pl.Expr) -> None:
        """For the events that meet the `condition`, by the id in their `column`."""
        self._log = log
        self._column = column
        self._condition = condition
        # Not a method: its cache would keep this object, and through it the store's rows, in a cycle.
        self._hashes_of = lru_cache(_CACHED_SEGMENTS)(partial(_hashes_in, log, column, condition))

    def find(
        self, ids: pl.Series, segments: Iterable[LogSegment], columns: Sequence[str]
    ) -> list[pl.DataFrame]:
        """The events that have one of the `ids`, as a frame for each of the `segments` that has any.

        Segments are searched in the order given. `columns` must include those that the search goes by.
        """
        wanted = _hashes(ids)
        found = []
        searched = 0
        for segment in segments:
            if self._column not in segment.columns:
                continue
            _, is_held = match(self._hashes_of(segment), wanted)
            if is_held.any():
                events = _read(self._log, self._condition, segment, columns)
                found.append(events.filter(pl.col(self._column).is_in(ids.implode())))
            searched += segment.events
            if searched >= MAX_EVENTS:
                break
        return found


def _hashes_in(log: LogReader, column: str, condition: pl.Expr, segment: LogSegment) -> NDArray[np.uint32]:
    return _hashes(_read(log, condition, segment, [column, *condition.meta.root_names()])[column])


def _read(log: LogReader, condition: pl.Expr, segment: LogSegment, columns: Sequence[str]) -> pl.DataFrame:
    events = log.read(segment, columns)
    assert events is not None, "the writer's own log does not change during a search"
    return events.filter(condition)


def _hashes(ids: pl.Series) -> NDArray[np.uint32]:
    """Sorted and distinct."""
    return np.unique(ids.hash().to_numpy().astype(np.uint32))
