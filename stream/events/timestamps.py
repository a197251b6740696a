"""Epoch milliseconds from timestamps as machines and people write them."""

import re
from collections import Counter
from typing import NamedTuple

import polars as pl

from ...errors import InputError

_DAY = 86_400_000
_SERIAL_1970 = 25_569
_YEAR_10000 = 253_402_300_800_000
_ISO = re.compile(r"\d{4}-\d\d-\d\d([T ])\d\d:\d\d:\d\d(\.\d+)?(Z|[-+][\d:]+|)")
_ZONES = {"": "", "Z": "Z"}
_MONTH_NAMES = "january february march april may june july august september october november december"
_MONTHS = {name[:n]: i for i, name in enumerate(_MONTH_NAMES.split(), 1) for n in (3, 4, None)}
_COMPACT = r"^((?:19|20)\d\d)(\d\d)(\d\d)t?(\d\d)(\d\d)(\d\d)"
_TIME = (
    r"(?:t|:|,? (?:at )?|^)(?<hour>\d\d?):(?<minute>\d\d)(?::(?<second>\d\d)(?:[.,](?<fraction>\d+))?)?"
    r"(?: ?(?<half>[ap])\.?m\.?)? ?(?:z|utc|gmt)?"
    r"(?:(?<sign>[+-])(?<zone_hour>\d\d?):?(?<zone_minute>\d\d)?\b)?(?: utc| \(.*\))?"
)
_DATE = (
    r"^\W*(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\W+)?(?<a>\d+|[a-z]+)(?:st|nd|rd|th)?(?<mark>[-/., 年]+)"
    r"(?<b>\d+|[a-z]+)(?:st|nd|rd|th)?[-/., 月]+(?<c>\d{4}|\d\d?)日?\W*$"
)


class Style(NamedTuple):
    """What one value cannot tell about itself."""

    order: str = "auto"
    numbers: str = "epoch"  # or a spreadsheet's "serial" days, or "compact" as in 20240131


class Clock:
    """Reads timestamps in one style, and gathers the evidence on which style is right."""

    def __init__(self, style: Style) -> None:
        self.style = style
        self._evidence: Counter[str] = Counter()
        self._ambiguous: str | None = None

    def milliseconds(self, values: pl.Series) -> pl.Series:
        """Null where a value is no time between 1970 and 9999. Times without a zone are UTC."""
        if values.dtype in (pl.Datetime, pl.Date):
            times = values.dt.epoch("ms")
        elif values.dtype.is_numeric():
            times = self._numbers(values if values.dtype.is_integer() else values.cast(pl.Float64))
        else:
            times = self._texts(values.cast(pl.String))
        low, high = times.min(), times.max()
        if isinstance(low, int) and isinstance(high, int) and low >= 0 and high <= _YEAR_10000:
            return times
        return times.set(~times.is_between(0, _YEAR_10000), None)

    def verdict(self) -> Style:
        seen, order = self._evidence, self.style.order
        fewer, more = sorted(("day-first", "month-first"), key=seen.__getitem__)
        if seen[more] > 10 * seen[fewer]:
            order = more
        elif seen[more]:
            order = "auto"
        numbers = next((kind for kind in ("serial", "compact") if 2 * seen[kind] > seen["numbers"]), "epoch")
        return Style(order, numbers)

    def require_settled(self, source: object) -> None:
        if self._ambiguous and self.style.order == "auto":
            raise InputError(
                f"{source}: the date {self._ambiguous!r} may be day-first or month-first; "
                "say which with --date-order day-first or --date-order month-first"
            )

    def _numbers(self, values: pl.Series) -> pl.Series:
        self._evidence["numbers"] += values.count()
        low, high = values.min(), values.max()
        if isinstance(low, int) and isinstance(high, int) and self.style.numbers == "epoch":
            if low >= 10**8 and high < 10**11:
                return values.cast(pl.Int64) * 1000
            if low >= 10**11 and high < 10**13:
                return values.cast(pl.Int64)
        value, whole = pl.col("value"), pl.col("value").cast(pl.Int64, strict=False)
        real = value.cast(pl.Float64)

        def spelled(low: float, high: float, layout: str) -> pl.Expr:
            digits = pl.when(real.is_between(low, high)).then(whole).cast(pl.String)
            return digits.str.to_datetime(layout, time_unit="ms", strict=False).dt.epoch("ms")

        readings = values.to_frame("value").select(
            epoch=pl.coalesce(
                spelled(1.97e13, 2.1e13, "%Y%m%d%H%M%S"),
                pl.when(real < 1e11)
                .then((real * 1000 + 1e-3).floor().cast(pl.Int64, strict=False))
                .when(real < 1e14)
                .then(whole)
                .when(real < 1e17)
                .then(whole // 1000)
                .otherwise(whole // 1_000_000),
            ),
            serial=pl.when(real.is_between(32_874, 55_000)).then(  # 1990 to 2050
                ((real - _SERIAL_1970) * 86_400).round().cast(pl.Int64, strict=False) * 1000
            ),
            compact=spelled(1.97e7, 2.1e7, "%Y%m%d"),
        )
        self._evidence.update({kind: readings[kind].count() for kind in ("serial", "compact")})
        return readings[self.style.numbers]

    def _texts(self, texts: pl.Series) -> pl.Series:
        """Each way of reading sees only what the cheaper ones left."""
        readers = [self._integers, _iso] if str(texts.first()).isdecimal() else [_iso, self._integers]
        times = readers[0](texts)
        for read in (readers[1], self._decimals, self._dates):
            if times.count() == texts.count():
                break
            left = (times.is_null() & texts.is_not_null()).arg_true()
            times = times.scatter(left, read(texts.gather(left).str.strip_chars()))
        return times

    def _integers(self, texts: pl.Series) -> pl.Series:
        return self._numbers(texts.cast(pl.Int64, strict=False))

    def _decimals(self, texts: pl.Series) -> pl.Series:
        return self._numbers(texts.str.replace(r"^(\d{5,}),(\d+)$", "$1.$2").cast(pl.Float64, strict=False))

    def _dates(self, texts: pl.Series) -> pl.Series:
        distinct = texts.unique(maintain_order=True)
        dates = _both_readings(distinct)
        day, month = dates["day-first"], dates["month-first"]
        self._evidence["day-first"] += int((day.is_not_null() & month.is_null()).sum())
        self._evidence["month-first"] += int((month.is_not_null() & day.is_null()).sum())
        ambiguous = (day != month).fill_null(False) & ~dates["dotted"]  # dots mean day first
        if self._ambiguous is None and ambiguous.any():
            self._ambiguous = distinct.filter(ambiguous)[0]
        if self.style.order == "auto":
            times = day.fill_null(month).set(ambiguous, None)
        else:
            times = dates[self.style.order]
        return texts.replace_strict(distinct, times, return_dtype=pl.Int64)


def _iso(texts: pl.Series) -> pl.Series:
    """The first value's layout, if it is a usual one, read at full speed."""
    if not (first := _ISO.fullmatch(str(texts.first()))):
        return texts.clear(len(texts)).cast(pl.Int64)
    layout = f"%Y-%m-%d{first[1]}%H:%M:%S{'%.f' if first[2] else ''}{_ZONES.get(first[3], '%#z')}"
    times = pl.first().str.to_datetime(layout, time_unit="ms", strict=False, cache=False).dt.epoch("ms")
    # 01-02-24 is not in the year 1, so it is left for the general reading.
    return texts.to_frame().select(times).select(pl.when(pl.first() >= 0).then(pl.first())).to_series()


def _both_readings(texts: pl.Series) -> pl.DataFrame:
    """Each date read day first and month first; the two agree where its form leaves no doubt."""

    def number(name: str) -> pl.Expr:
        return pl.col(name).cast(pl.Int64, strict=False)

    def month_name(name: str) -> pl.Expr:
        return pl.col(name).replace_strict(_MONTHS, default=None, return_dtype=pl.Int64)

    def at(year: pl.Expr, month: pl.Expr, day: pl.Expr) -> pl.Expr:
        year = pl.when(year < 70).then(year + 2000).when(year < 100).then(year + 1900).otherwise(year)
        date = pl.format("{}-{}-{}", year, month, day).str.to_date("%Y-%m-%d", strict=False)
        return date.cast(pl.Int64) * _DAY + pl.col("time")

    text = texts.str.normalize("NFKC").str.to_lowercase().str.replace_all(r"\s+", " ")
    text = text.str.replace(_COMPACT, "$1-$2-$3 $4:$5:$6")
    parts = text.str.extract_groups(_TIME).struct.unnest()
    parts = parts.hstack(text.str.replace(_TIME, " ").str.extract_groups(_DATE).struct.unnest())

    hour, minute, second = (number(name).fill_null(0) for name in ("hour", "minute", "second"))
    hour = pl.when(pl.col("half").is_null()).then(hour).otherwise(hour % 12 + 12 * (pl.col("half") == "p"))
    zone = number("zone_hour").fill_null(0) * 60 + number("zone_minute").fill_null(0)
    zone = pl.when(pl.col("sign") == "-").then(-zone).otherwise(zone)
    fraction = pl.col("fraction").str.pad_end(3, "0").str.head(3).cast(pl.Int64, strict=False).fill_null(0)
    time = ((hour * 60 + minute - zone) * 60 + second) * 1000 + fraction
    parts = parts.with_columns(time=pl.when(hour < 24, minute < 60, second <= 60).then(time))

    a, b, c = map(number, "abc")
    year_first = pl.col("a").str.contains(r"^\d{4}$")
    plain = (
        pl.when(year_first)
        .then(at(pl.when(a >= 1970).then(a), pl.coalesce(b, month_name("b")), c))
        .otherwise(pl.coalesce(at(c, month_name("b"), a), at(c, month_name("a"), b)))
    )
    return parts.select(
        pl.coalesce(plain, pl.when(~year_first).then(at(c, b, a))).alias("day-first"),
        pl.coalesce(plain, pl.when(~year_first).then(at(c, a, b))).alias("month-first"),
        dotted=pl.col("mark").str.starts_with(".").fill_null(False),
    )
