"""JSON objects, one to a message or line, as columns."""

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
    """Messages shaped like the first decode straight into a struct; only the others are looked into."""

    def __init__(self, columns: Columns, absent: dict[str, _Scalar]) -> None:
        self._columns = columns
        self._absent = {name: absent.get(name) for name in columns.names}
        self._keys: list[str] | None = None
        self._found: dict[tuple[str, ...], dict[str, str]] = {}

    def decode(self, messages: Sequence[Message]) -> pl.DataFrame:
        """A row for each message, with a `reason` where it is no JSON object."""
        if (keys := keys_of(messages[:1])) != self._keys:
            self._expect(keys)
        reasons = pl.Series("reason", dtype=pl.String).clear(len(messages))
        try:
            if max(map(len, messages)) > MAX_RECORD_BYTES:  # type: ignore[arg-type]
                raise ValueError
            rows = list(map(self._decode, messages))
            values = {name: list(map(attrgetter(field), rows)) for name, field in self._fields.items()}
        except _BROKEN:
            looked = [self._look_into(message) for message in messages]
            values = {
                name: [row.get(name, absent) for row, _ in looked] for name, absent in self._absent.items()
            }
            reasons = pl.Series("reason", [reason for _, reason in looked], pl.String)
        frame = pl.DataFrame([reasons, *(_series(name, column) for name, column in values.items())])
        constant = [pl.lit(absent).alias(name) for name, absent in self._absent.items() if name not in values]
        return frame.with_columns(constant) if constant else frame

    def _expect(self, keys: list[str]) -> None:
        self._keys = keys
        found = self._columns.find(keys)
        fields = {key: f"field{i}" for i, key in enumerate(keys)}
        self._fields = {name: fields[key] for name, key in found.items()}
        needed = set(self._fields.values())
        try:
            shape = msgspec.defstruct(
                "Shape",
                [(f, _Scalar) if f in needed else (f, msgspec.Raw, None) for f in fields.values()],  # type: ignore[misc]
                rename={field: key for key, field in fields.items()},
                # An unknown key might be a column that the first message lacks.
                forbid_unknown_fields=len(found) < len(self._absent),
                kw_only=True,
                gc=False,
            )
        except ValueError:  # a key that a struct cannot have
            shape = msgspec.defstruct("Shape", [], forbid_unknown_fields=True)
            self._fields = {}
        self._decode: Any = msgspec.json.Decoder(shape).decode if self._fields else None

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
    floats = as_text(pl.Series([value if type(value) is float else None for value in values], dtype=float))
    texts = [None if value is None or type(value) is float else str(value) for value in values]
    return pl.Series(name, texts, pl.String).fill_null(floats)
