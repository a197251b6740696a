"""JSON objects, one to a message or line, as columns."""

import re
from collections.abc import Sequence
from contextlib import suppress
from operator import attrgetter
from typing import Any

import msgspec
import polars as pl

from .columns import Columns
from .nesting import flatten
from .normalise import MAX_RECORD_BYTES, as_text

Message = bytes | str | None
_Scalar = str | int | float | bool | None
BROKEN_JSON, NESTED = "broken JSON", "nested value"
_SHAPE_FROM = 4
_DTYPES = {str: pl.String, int: pl.Int64, float: pl.Float64, bool: pl.Boolean}
_BROKEN = (msgspec.DecodeError, ValueError, RecursionError, TypeError)
decode_object = msgspec.json.Decoder(dict[str, Any]).decode


def keys_of(messages: Sequence[Message]) -> list[str]:
    keys: dict[str, Any] = {}
    for message in messages:
        with suppress(*_BROKEN):
            keys |= flatten(decode_object(message or b""))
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
        # An unknown key might be a column that the first messages lack.
        strict = len(found) < len(self._absent) or len(keys) < len(self._keys)
        wanted = {*found.values(), *self._columns.mapping.values()}
        shape, self._blank, fields = _shape(keys, set(found.values()), wanted, strict)
        self._fields = {name: fields[key] for name, key in found.items()}
        self._decode: Any = msgspec.json.Decoder(shape).decode

    def _look_into(self, message: Message) -> tuple[dict[str, _Scalar], str | None]:
        if message is None:
            return {}, "tombstone"
        if len(message) > MAX_RECORD_BYTES:
            return {}, "record too long"
        try:
            record = flatten(decode_object(message))
        except msgspec.ValidationError:
            return {}, "not a JSON object"
        except _BROKEN:
            return {}, BROKEN_JSON
        keys = tuple(record)
        if keys not in self._found:
            if len(self._found) > 1000:
                self._found.clear()
            self._found[keys] = self._columns.find(keys)
        row = {name: record[key] for name, key in self._found[keys].items()}
        nested = [name for name, value in row.items() if isinstance(value, list | dict)]
        for name in nested:
            row[name] = None
        return row, NESTED if set(nested).difference(self._columns.dispensable) else None


def _shape(
    keys: list[str], needed: set[str], wanted: set[str], strict: bool
) -> tuple[Any, Any, dict[str, str]]:
    """A struct for objects with these dotted keys, a blank one, and the attribute of each needed key."""
    # An object that is itself needed is a fault, which the scalar type brings to light.
    parents = {key.partition(".")[0] for key in wanted if "." in key}.intersection(keys) - needed
    tops = {key for key in keys if "." not in key}
    own = [key for key in keys if key in tops or key.partition(".")[0] not in tops]
    own += needed.difference(own, (key for key in needed if key.partition(".")[0] in parents))
    fields: list[Any] = []
    blanks: dict[str, Any] = {}
    attributes = {}
    for number, key in enumerate(own):
        field = f"field{number}"
        if key in needed:
            fields.append((field, _Scalar))
            blanks[field], attributes[key] = None, field
        elif key in parents:
            inside = [
                [name.removeprefix(f"{key}.") for name in names if name.startswith(f"{key}.")]
                for names in (keys, needed, wanted)
            ]
            shape, blanks[field], inner = _shape(inside[0], set(inside[1]), set(inside[2]), strict)
            fields.append((field, shape))
            attributes |= {f"{key}.{name}": f"{field}.{path}" for name, path in inner.items()}
        else:
            fields.append((field, msgspec.Raw, None))
    names = {f"field{number}": key for number, key in enumerate(own)}
    shape = msgspec.defstruct(
        "Shape", fields, rename=names, forbid_unknown_fields=strict, kw_only=True, gc=False
    )
    return shape, shape(**blanks), attributes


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
