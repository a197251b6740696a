"""JSON messages, from a topic or a request, as events."""

from collections.abc import Callable, Sequence

import polars as pl

from ..config.stream import InputSettings
from .batch import EVENT_SCHEMA, REJECT_SCHEMA
from .events.messages import JsonDecoder
from .events.normalise import KEPT_CHARACTERS, as_rejects, as_text, event_columns, normalise
from .events.timestamps import Clock, Style


class EventDecoder:
    def __init__(self, settings: InputSettings, extra: Sequence[str] = ()) -> None:
        self._settings, self._extra = settings, extra
        columns = event_columns(settings, extra)
        self._json = JsonDecoder(columns, {} if "label" in columns.required else {"label": True})
        self._clock = Clock(Style(settings.date_order))
        self._no_rejects = pl.DataFrame(schema=REJECT_SCHEMA)

    def decode(
        self,
        messages: Sequence[bytes | None],
        origin: Callable[[int], str],
        arrivals: Callable[[], Sequence[int]],
    ) -> tuple[pl.DataFrame, pl.DataFrame]:
        """Events and rejects. `origin` names a message by index; `arrivals` stand in for missing times."""
        raw = self._json.decode(messages)
        if (times := raw["timestamp"]).has_nulls():
            stand_ins = pl.Series(arrivals(), dtype=pl.Int64)
            if not times.count():
                times = stand_ins
            elif times.dtype == pl.Int64:
                times = times.fill_null(stand_ins)
            else:
                times = as_text(times).fill_null(as_text(stand_ins))
            raw = raw.with_columns(timestamp=times)
        rows = normalise(raw, self._settings, self._extra, self._clock)
        events = rows[[*EVENT_SCHEMA, *self._extra]]
        if not rows["reason"].count():
            return events, self._no_rejects
        bad = rows["reason"].is_not_null()
        indices = bad.arg_true().to_list()
        records = [(messages[i] or b"")[: 4 * KEPT_CHARACTERS].decode(errors="replace") for i in indices]
        rejected = rows.filter(bad).with_columns(record=pl.Series(records))
        return events.filter(~bad), as_rejects(rejected, pl.lit(pl.Series(list(map(origin, indices)))))
