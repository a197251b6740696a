"""JSON objects, one to a message or line, as columns."""

import re
from collections.abc import Sequence
from contextlib import suppress
from operator import attrgetter
from typing import Any

import msgspec
import polars as pl

from .columns import Columns
from .normalise import MAX_RECORD_BYTES, as_text

Message = bytes | str | None
_Scalar = str | int | float | bool | None
_SHAPE_FROM = 4
_DTYPES = {str: pl.String, int: pl.Int64, float: pl.Float64, bool: pl.Boolean}
_BROKEN = (msgspec.DecodeError, ValueError, RecursionError, TypeError)
_decode_object = msgspec.json.Decoder(dict[str, Any]).decode


def keys_of(messages: Sequence[Message]) -> list[str]:
    keys: dict[str, Any] = {}
    for message in messages:
        with suppress(*_BROKEN):
            keys |= _decode_object(message or b"")
    return list(keys)


class JsonDecoder:
    """Messages shaped like the first few decode straight into a struct; only the others are looked into."""

    def __init__(self, columns: Columns, absent: dict[str, _Scalar]) -> None:
        self._columns = columns
        self._absent = {name: absent.get(name) for name in columns.names}
        self._keys: list[str] | None = None
        self._found: dict[tuple[str, ...], dict[str, str]] = {}

    def decode(self, messages: Sequence[Message]) -> pl.DataFrame:
        """A row for each message, with a `reason` where it is no JSON object."""
        if (keys := keys_of(messages[:_SHAPE_FROM])) != self._keys:
            self._expect(keys)
        rows, odd = self._structs(messages)
        values = {name: list(map(attrgetter(field), rows)) for name, field in self._fields.items()}
        reasons = pl.Series("reason", dtype=pl.String).clear(len(messages))
        if odd:
            looked = [self._look_into(messages[index]) for index in odd]
            reasons.scatter(odd, pl.Series([reason for _, reason in looked], dtype=pl.String))
            for name, absent in self._absent.items():
                column = values.setdefault(name, [absent] * len(rows))
                for index, (row, reason) in zip(odd, looked, strict=True):
                    column[index] = row.get(name, None if reason else absent)
        frame = pl.DataFrame([reasons, *(_series(name, column) for name, column in values.items())])
        constant = [pl.lit(absent).alias(name) for name, absent in self._absent.items() if name not in values]
        return frame.with_columns(constant) if constant else frame

    def _structs(self, messages: Sequence[Message]) -> tuple[list[Any], list[int]]:
        """A struct for each message, blank at the indices of those with another shape."""
        if max(map(len, filter(None, messages)), default=0) > MAX_RECORD_BYTES:
            messages = [None if len(message or "") > MAX_RECORD_BYTES else message for message in messages]
        rows: list[Any] = []
        odd = []
        decoded = map(self._decode, messages)
        while len(rows) < len(messages):
            try:
                rows.extend(decoded)
            except _BROKEN:
                odd.append(len(rows))
                rows.append(self._blank)
        return rows, odd

    def _expect(self, keys: list[str]) -> None:
        self._keys = keys
        keys = [key for key in keys if not re.search(r'["\\\x00-\x1f]', key)]  # no struct can have these
        found = self._columns.find(keys)
        fields = {key: f"field{i}" for i, key in enumerate(keys)}
        self._fields = {name: fields[key] for name, key in found.items()}
        needed = set(self._fields.values())
        shape = msgspec.defstruct(
            "Shape",
            [
                (field, _Scalar) if field in needed else (field, msgspec.Raw, None)
                for field in fields.values()
            ],
            rename={field: key for key, field in fields.items()},
            # An unknown key might be a column that the first messages lack.
            forbid_unknown_fields=len(found) < len(self._absent) or len(keys) < len(self._keys),
            kw_only=True,
            gc=False,
        )
        self._decode: Any = msgspec.json.Decoder(shape).decode
        self._blank = shape(**dict.fromkeys(needed))

    def _look_into(self, message: Message) -> tuple[dict[str, _Scalar], str | None]:
        if message is None:
            return {}, "tombstone"
        if len(message) > MAX_RECORD_BYTES:
            return {}, "record too long"
        try:
            record = _decode_object(message)
        except msgspec.ValidationError:
            return {}, "not a JSON object"
        except _BROKEN:
            return {}, "broken JSON"
        keys = tuple(record)
        if keys not in self._found:
            if len(self._found) > 1000:
                self._found.clear()
            self._found[keys] = self._columns.find(keys)
        row = {name: record[key] for name, key in self._found[keys].items()}
        nested = [name for name, value in row.items() if isinstance(value, list | dict)]
        for name in nested:
            row[name] = None
        return row, "nested value" if nested else None


def _series(name: str, values: list[Any]) -> pl.Series:
    kinds = set(map(type, values)) - {type(None)}
    if len(kinds) == 1:
        with suppress(OverflowError, TypeError):
            return pl.Series(name, values, _DTYPES[kinds.pop()])
    floats = as_text(
        pl.Series([value if type(value) is float else None for value in values], dtype=pl.Float64)
    )
    texts = [None if value is None or type(value) is float else str(value) for value in values]
    return pl.Series(name, texts, pl.String).fill_null(floats)
