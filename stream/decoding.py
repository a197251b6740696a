"""Messages, from a topic or a request, as events."""

from collections.abc import Callable, Sequence
from itertools import chain

import msgspec
import polars as pl

from ..config.stream import InputSettings
from .batch import EVENT_SCHEMA, REJECT_SCHEMA
from .events.messages import NESTED, JsonDecoder, decode_object
from .events.nesting import Listings
from .events.normalise import KEPT_CHARACTERS, as_rejects, as_text, event_columns, normalise
from .events.timestamps import Clock, Style

Messages = Sequence[bytes | None]
_NO_REJECTS = pl.DataFrame(schema=REJECT_SCHEMA)


class EventDecoder:
    def __init__(self, settings: InputSettings, extra: Sequence[str] = (), label: bool | None = None) -> None:
        """`label` is that of messages without one."""
        self._settings, self._extra = settings, extra
        columns = event_columns(settings, extra)
        positive = settings.positive[0] if settings.positive else True
        if label is None and "label" not in columns.required:
            label = True
        self._json = JsonDecoder(columns, {"label": label and positive})
        self._listings = Listings(columns, positive)
        self._clock = Clock(Style(settings.date_order))

    def decode(
        self, messages: Messages, origin: Callable[[int], str], arrivals: Callable[[], Sequence[int]]
    ) -> tuple[pl.DataFrame, pl.DataFrame]:
        """Events and rejects. `origin` names a message by index; `arrivals` stand in for missing times."""
        rows = self.rows(messages, arrivals)
        events = rows[[*EVENT_SCHEMA, *self._extra]]
        if not rows["reason"].count():
            return events, _NO_REJECTS
        bad = rows.drop_nulls("reason")
        values = [messages[index] for index in bad["message"]]
        origins = pl.lit(pl.Series(list(map(origin, bad["message"]))))
        return events.filter(rows["reason"].is_null()), rejects_of(bad, values, origins)

    def rows(self, messages: Messages, arrivals: Callable[[], Sequence[int]]) -> pl.DataFrame:
        """In order of their `message`: its events, or one row with the `reason` why it is rejected."""
        raw = self._json.decode(messages)
        index = pl.int_range(len(messages), eager=True)
        if raw["reason"].count() and (nested := (raw["reason"] == NESTED).arg_true().to_list()):
            parts: list[Sequence[bytes | None]] = [[message] for message in messages]
            for at in nested:
                if events := self._listings.events(decode_object(messages[at] or b"")):
                    parts[at] = list(map(msgspec.json.encode, events))
            raw = self._json.decode(list(chain.from_iterable(parts)))
            index = pl.Series([at for at, part in enumerate(parts) for _ in part], dtype=pl.Int64)
        if (times := raw["timestamp"]).has_nulls():
            stand_ins = pl.Series(arrivals(), dtype=pl.Int64).gather(index)
            if not times.count():
                times = stand_ins
            elif times.dtype == pl.Int64:
                times = times.fill_null(stand_ins)
            else:
                times = as_text(times).fill_null(as_text(stand_ins))
            raw = raw.with_columns(timestamp=times)
        rows = normalise(raw, self._settings, self._extra, self._clock)[
            [*EVENT_SCHEMA, *self._extra, "reason"]
        ]
        rows.insert_column(rows.width, index.alias("message"))
        if rows.height > len(messages) and rows["reason"].count():
            # A listing is rejected whole, so that it can be fed in again.
            rows = rows.with_columns(pl.col("reason").max().over("message"))
            rows = rows.filter(pl.col("reason").is_null() | pl.col("message").is_first_distinct())
        return rows


def rejects_of(rows: pl.DataFrame, values: Messages, origin: pl.Expr) -> pl.DataFrame:
    records = [(value or b"")[: 4 * KEPT_CHARACTERS].decode(errors="replace") for value in values]
    return as_rejects(rows.with_columns(record=pl.Series(records, dtype=pl.String)), origin)
