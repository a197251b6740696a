"""Noticing a source that holds known events in altered form, such as a log saved again without its seconds.

No exact comparison finds those, and nobody can say which rows are new, so reading stops with the cause.
"""

from collections import Counter
from collections.abc import Mapping
from typing import Literal, NamedTuple

import numpy as np
import polars as pl

from ..config.units import DAY_MS
from .learned import Span
from .repeats import DETAILS, LOG

LEAST_ROWS = 10
"""Fewer altered rows than this, in a source that has more, may be chance."""
DAY_SHARE = 0.5
"""So many of a day's new rows must be altered in the same way."""
COARSE_DAY_SHARE = 0.9
"""The same for other kinds or ids, in a source whose times are whole minutes. Separate events share those."""
RELABELLED_SHARE = 0.05
"""The share of a source's repeats that may have another label.

A click may come late and change a few labels, whereas other settings change many.
"""
_UNITS = {"days": DAY_MS, "hours": 3_600_000, "minutes": 60_000, "seconds": 1000}
_QUARTER_HOUR = 900
_WIDEST_ZONE = 14 * 3600
Change = Literal["labels", "kinds", "ids", "zone", "precision"]
_KEEPING_TIMES: tuple[Change, ...] = ("kinds", "ids")


class Alteration(NamedTuple):
    """The finding that one source repeats another's events in altered form."""

    source: int
    original: int
    """The source that has the same events, which may be `LOG`."""
    change: Change
    how: str
    """The change in words, with its details."""


class AlterationCounts:
    """Counts, over the pieces that `mark_repeats` has marked, the new rows that resemble another source's."""

    def __init__(self) -> None:
        self._new: Counter[tuple[int, int]] = Counter()
        """By source and day."""
        self._new_in_overlap: Counter[tuple[int, int]] = Counter()
        """Likewise, those from before the last instant of the sources that come first."""
        self._repeats: Counter[int] = Counter()
        self._with_seconds: set[int] = set()
        """The sources whose times are not all whole minutes."""
        self._kinds: set[tuple[int, int]] = set()
        """Each source with each of its kinds."""
        self._altered: Counter[tuple[Alteration, int]] = Counter()
        """By alteration and day."""
        self._latest: dict[Alteration, int] = {}
        """The time of each alteration's latest row."""

    def add(self, marked: pl.DataFrame, spans: Mapping[int, Span]) -> None:
        """`spans` holds the time that each source covers."""
        absent = {name: pl.lit(None, pl.UInt64) for name in ("event_id", *DETAILS) if name not in marked}
        marked = marked.with_columns(**absent, day=pl.col("timestamp") // DAY_MS)
        marked = marked.with_columns(is_in_overlap=_is_in_overlap(marked, spans))
        arrived = marked.filter(pl.col("source") != LOG)
        self._kinds.update(arrived.select("source", "event").unique().rows())
        self._with_seconds.update(
            arrived.filter(pl.col("timestamp") % _UNITS["minutes"] != 0)["source"].unique()
        )
        days = arrived.group_by("source", "day", "is_repeat").agg(pl.len(), pl.sum("is_in_overlap"))
        for source, day, is_repeat, count, in_overlap in days.rows():
            if is_repeat:
                self._repeats[source] += count
            else:
                self._new[source, day] += count
                self._new_in_overlap[source, day] += in_overlap
        pairs = _with_nearest(marked.filter(~pl.col("is_shared")))
        if pairs.height:
            altered = pairs.with_columns(altered=_how_altered()).drop_nulls("altered").unnest("altered")
            counts = altered.group_by("source", "source_other", "change", "how", "day").agg(
                count=_is_telling(spans).sum(), latest=pl.max("timestamp")
            )
            for source, original, change, how, day, count, latest in counts.rows():
                alteration = Alteration(source, original, change, how)
                self._altered[alteration, day] += count
                self._latest[alteration] = max(latest, self._latest.get(alteration, latest))

    def found(self) -> dict[Alteration, int]:
        """The alterations that chance does not explain, widest first, each with its latest row's time."""
        explained: Counter[Alteration] = Counter()
        found = {}
        for (alteration, day), count in self._altered.items():
            if count >= self._least_in_day(alteration, day):
                explained[alteration] += count
        for alteration, count in sorted(explained.items(), key=lambda entry: (-entry[1], entry[0])):
            repeats = self._repeats[alteration.source]
            rows = repeats + sum(new for (source, _), new in self._new.items() if source == alteration.source)
            if count < min(LEAST_ROWS, max(rows, 3)):
                continue
            # Each kind may have a file of its own, and two kinds, such as checkout and purchase, one time.
            if alteration.change == "kinds" and sum(s == alteration.source for s, _ in self._kinds) == 1:
                continue
            # Clicks that are logged apart from their impressions have other labels too, but repeat nothing.
            if alteration.change != "labels" or 0 < RELABELLED_SHARE * repeats <= count:
                found[alteration] = self._latest[alteration]
        return found

    def _least_in_day(self, alteration: Alteration, day: int) -> float:
        """How many rows of that day must show the alteration for them to count."""
        source = alteration.source
        if alteration.change == "labels":
            return 0
        if alteration.change in _KEEPING_TIMES:
            share = DAY_SHARE if source in self._with_seconds else COARSE_DAY_SHARE
            return share * self._new_in_overlap[source, day]
        return DAY_SHARE * self._new[source, day]


def _is_in_overlap(rows: pl.DataFrame, spans: Mapping[int, Span]) -> pl.Series:
    """Which rows lie before the last instant of an earlier source, which may have had only a part of that."""
    sources = sorted(spans)
    latest_before = np.maximum.accumulate([-1, *(spans[source].latest for source in sources)])
    return rows["timestamp"] < pl.Series(latest_before[np.searchsorted(sources, rows["source"].to_numpy())])


def _with_nearest(rows: pl.DataFrame) -> pl.DataFrame:
    """Each row beside the nearest in time that the first source has of the same user and item.

    That is one of the same kind and label, if there are such.
    """
    rows = rows.with_columns(is_first=pl.col("source") == pl.col("source").min().over("pair"))
    is_first = pl.col("is_first")
    rows = rows.filter(~is_first.all().over("pair")).sort("timestamp")
    if rows.is_empty():
        return rows
    rows = rows.with_columns(alike=pl.struct("pair", "event", "label").hash())
    is_in_both = (is_first.any() & ~is_first.all()).over("alike")
    rows = rows.with_columns(group=pl.when(is_in_both).then("alike").otherwise("pair"))
    return rows.filter(~is_first).join_asof(
        rows.filter(is_first),
        on="timestamp",
        by="group",
        strategy="nearest",
        tolerance=DAY_MS,
        suffix="_other",
        coalesce=False,
        check_sortedness=False,
    )


def _is_telling(spans: Mapping[int, Span]) -> pl.Expr:
    """Whether an altered row is evidence. Past its original's time, a shift may be a log that follows it."""
    original = pl.col("source_other")
    earliest = original.replace_strict({source: span.earliest for source, span in spans.items()})
    latest = original.replace_strict({source: span.latest for source, span in spans.items()})
    change = pl.col("change")
    return (
        pl.when(change == "zone")
        .then(pl.col("timestamp").is_between(earliest, latest))
        .otherwise(pl.col("is_in_overlap") | ~change.is_in(_KEEPING_TIMES))
    )


def _how_altered() -> pl.Expr:
    """How a row of `_with_nearest` could have been made from its neighbour, or the reverse; else null."""
    ours = pl.col("timestamp")
    theirs = pl.col("timestamp_other")
    shift = ours // 1000 - theirs // 1000
    is_shifted = (shift % _QUARTER_HOUR == 0) & shift.abs().is_between(1, _WIDEST_ZONE)
    # Times on a grid are a quarter of an hour apart with no zone to blame.
    is_shifted &= ours // 1000 % _QUARTER_HOUR != 0
    times = pl.coalesce(
        pl.when(is_shifted).then(
            _described("zone", "with times {} minutes off, as in another time zone", shift // 60)
        ),
        *(
            pl.when((ours % unit == 0) != (theirs % unit == 0), (ours - theirs).abs() < unit).then(
                _described("precision", f"with times in whole {name} in one of them")
            )
            for name, unit in reversed(_UNITS.items())
        ),
    )
    ids = pl.coalesce(
        pl.when(ours == theirs, _differs(name)).then(_described("ids", f"with other values of {name}"))
        for name in ("event_id", "basket_id", "request_id")
    )
    # Nearly every purchase has a view in the same hour or day, which may be all that a time tells.
    is_same_instant = (ours == theirs) & (ours % _UNITS["hours"] != 0)
    return (
        pl.when(_differs("event"))
        .then(pl.when(is_same_instant, ~_differs("label")).then(_described("kinds", "with other kinds")))
        .when(_differs("label"))
        .then(pl.when(shift == 0).then(_described("labels", "with other labels")))
        .otherwise(pl.coalesce(times, ids))
    )


def _described(change: Change, how: str, *details: pl.Expr) -> pl.Expr:
    """The last two fields of an `Alteration`."""
    return pl.struct(change=pl.lit(change), how=pl.format(how, *details))


def _differs(column: str) -> pl.Expr:
    """Null unless both a row of `_with_nearest` and its neighbour have a value."""
    return pl.col(column) != pl.col(f"{column}_other")
