"""The one path from a source's values to events, or to the reason why they are none."""

from collections import Counter
from collections.abc import Sequence

import polars as pl

from ...config.stream import MAX_ID_BYTES, InputSettings
from ...errors import InputError
from ..batch import EVENT_SCHEMA
from .columns import FEATURE, Columns
from .timestamps import Clock

MAX_RECORD_BYTES = 1 << 20
KEPT_CHARACTERS = 1000
UNKNOWN_LABEL, NO_REGISTRY = "unknown label", "no schema registry"
_TRUTH = dict.fromkeys(("1.0", "true", "t", "yes", "y"), True) | dict.fromkeys(
    ("0.0", "-1.0", "false", "f", "no", "n"), False
)
_ADVICE = {
    UNKNOWN_LABEL: "list the positive ones with --positive NAME",
    NO_REGISTRY: "for Avro or Protobuf, set kafka.registry.url",
    "bad timestamp": "for dates like 01/02/2024, set --date-order",
} | {f"missing {name}": f"name its column with --column {name}=NAME" for name in EVENT_SCHEMA}


def event_columns(settings: InputSettings, extra: Sequence[str]) -> Columns:
    required, label = ["user_id", "item_id", "timestamp"], ["label"]
    features = {name: name.removeprefix(FEATURE) for name in extra if name.startswith(FEATURE)}
    mapping = features | settings.columns
    if settings.positive or "label" in settings.columns:
        return Columns(required + label, extra, mapping, dispensable=list(features))
    return Columns(required, [*label, *extra], mapping, dispensable=list(features))


def as_text(values: pl.Series) -> pl.Series:
    """Whole numbers lose their point: pandas turns an id column with gaps into floats."""
    if values.dtype == pl.Binary:
        return pl.Series(
            [value.decode(errors="replace") if value else None for value in values], dtype=pl.String
        )
    if values.dtype == pl.String:
        return values
    if not values.dtype.is_float():
        return values.cast(pl.String)
    values = values.fill_nan(None)
    whole = values.set(values != values.floor(), None).cast(pl.Int128, strict=False)
    return whole.cast(pl.String).fill_null(values.cast(pl.String))


def normalise(raw: pl.DataFrame, settings: InputSettings, extra: Sequence[str], clock: Clock) -> pl.DataFrame:
    """Give the event columns of `raw` their types, and fill `reason` where a row is no event."""
    labels = raw["label"] if "label" in raw else pl.repeat(True, raw.height, eager=True)
    frame = raw.with_columns(
        *(as_text(raw[name]).alias(name) for name in ("user_id", "item_id", *extra) if name in raw),
        *(pl.lit(None, pl.String).alias(name) for name in extra if name not in raw),
        timestamp=clock.milliseconds(raw["timestamp"]),
        label=_labels(labels, settings.positive),
    )
    faults = {}
    for name in ("user_id", "item_id"):
        faults[f"missing {name}"] = pl.col(name).is_null() | (pl.col(name).str.strip_chars() == "")
        faults[f"{name} too long"] = pl.col(name).str.len_bytes() > MAX_ID_BYTES
        faults[f"bad bytes in {name}"] = pl.col(name).str.contains("\ufffd", literal=True)
    unread = pl.col("timestamp").is_null() | pl.col("label").is_null()
    if not frame.select(pl.any_horizontal(unread, *faults.values()).any()).item():
        return frame
    faults["missing timestamp"] = pl.lit(raw["timestamp"].is_null())
    faults["bad timestamp"] = pl.col("timestamp").is_null()
    faults["missing label"] = pl.lit(labels.is_null())
    faults[UNKNOWN_LABEL] = pl.col("label").is_null()
    reasons = (pl.when(fault).then(pl.lit(reason)) for reason, fault in faults.items())
    return frame.with_columns(reason=pl.coalesce("reason", *reasons))


def _labels(values: pl.Series, positive: Sequence[str]) -> pl.Series:
    if not positive and values.dtype == pl.Boolean:
        return values
    if not positive and values.dtype.is_integer() and {values.min(), values.max()} <= {0, 1}:
        return values.cast(pl.Boolean)

    def plain(text: str) -> str:
        try:
            return repr(float(text))  # 1, 1.0 and 1E+00 are one label
        except ValueError:
            return text.strip().casefold()

    wanted = set(map(plain, positive))
    distinct = values.unique().drop_nulls()
    names = [plain(text or "") for text in as_text(distinct)]
    meanings = [name in wanted if wanted else _TRUTH.get(name) for name in names]
    if distinct.is_empty():
        return values.cast(pl.String).is_null().clear(len(values))
    return values.replace_strict(distinct, meanings, default=None, return_dtype=pl.Boolean)


def as_rejects(rows: pl.DataFrame, origin: pl.Expr) -> pl.DataFrame:
    user = pl.col("user_id")
    return rows.select(
        origin.alias("origin"),
        "reason",
        pl.col("record").str.head(KEPT_CHARACTERS),
        pl.when(user.str.len_bytes().is_between(1, MAX_ID_BYTES)).then(user).alias("user_id"),
    )


class Faults:
    """A tally of rejects, to explain a source that is of no use."""

    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()
        self._examples: dict[str, str] = {}

    def add(self, rejects: pl.DataFrame) -> None:
        for (reason,), rows in rejects.group_by("reason", maintain_order=True):
            self.counts[reason] += rows.height
            self._examples.setdefault(reason, f"{rows['origin'][0]}: {(rows['record'][0] or '')[:200]!r}")

    @property
    def blame_settings(self) -> bool:
        return self.counts.most_common(1)[0][0] in _ADVICE

    def error(self, headline: str) -> InputError:
        if not self.counts:
            return InputError(headline)
        [(reason, count)] = self.counts.most_common(1)
        advice = f"; {_ADVICE[reason]}" if reason in _ADVICE else ""
        return InputError(f"{headline}: {reason} in {count:,}, such as {self._examples[reason]}{advice}")
