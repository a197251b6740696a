"""Settings come in layers: what the store remembers, a TOML file, the environment, then options."""

import difflib
import os
import tomllib
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

import msgspec
from msgspec import inspect

from ..errors import InputError
from . import Settings
from .model import ON_GPU, PRESETS

Layer = dict[str, Any]
"""Only the settings that were given, in the shape of the TOML file."""
ENV_PREFIX = "GYREC_"


def gather(
    file: str | Path | None = None, given: Mapping[str, Any] | None = None, /, **options: Mapping[str, Any]
) -> Layer:
    """One checked layer out of a TOML `file`, the environment, a `given` layer and `options`; the later wins.

    `options` are a command's, by section. Those that are None or empty count as not given.
    """
    explicit = {
        name: {k: v for k, v in keys.items() if v not in (None, {}, [], ())} for name, keys in options.items()
    }
    layer = merge(_read_file(Path(file)) if file else {}, _read_environment(), dict(given or {}), explicit)
    resolve(layer)
    return layer


def merge(*layers: Layer) -> Layer:
    """One layer with the keys of all, at every depth. Where two have the same key, the later wins."""
    merged: Layer = {}
    for layer in layers:
        for key, value in layer.items():
            both = isinstance(value, dict) and isinstance(merged.get(key), dict)
            merged[key] = merge(merged[key], value) if both else value
    return merged


@cache
def _schema() -> inspect.Type:
    return inspect.type_info(Settings)


def resolve(layer: Layer) -> Settings:
    """The layer's settings over the defaults. Raises `InputError` for an unknown key or a bad value."""
    _check_keys(layer, _schema(), "")
    try:
        explicit = msgspec.convert(layer, Settings, strict=False)
        implied = PRESETS.get(explicit.model.preset, {}) | (
            ON_GPU if explicit.compute.device != "cpu" else {}
        )
        return msgspec.convert(merge({"model": implied}, layer), Settings, strict=False)
    except msgspec.ValidationError as error:
        raise InputError(f"bad setting: {str(error).replace('`$.', '`')}") from error


def _read_file(path: Path) -> Layer:
    try:
        return tomllib.loads(path.expanduser().read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid TOML: {error}") from error


def _read_environment() -> Layer:
    """GYREC_STORE__MEMORY=2GB sets `store.memory`."""
    layers = []
    for name, text in os.environ.items():
        if name.startswith(ENV_PREFIX) and "__" in name:
            value: Any = text.split(",") if name.endswith(("__POSITIVE", "__FEATURES")) else text
            for key in reversed(name.removeprefix(ENV_PREFIX).lower().split("__")):
                value = {key: value}
            layers.append(value)
    return merge(*layers)


def _check_keys(value: object, kind: inspect.Type, path: str) -> None:
    """Refuse a key that the schema lacks, and suggest the nearest one that it has."""
    while isinstance(kind, inspect.Metadata):
        kind = kind.type
    if isinstance(kind, inspect.StructType):
        known = {field.name: field.type for field in kind.fields}
    elif isinstance(kind, inspect.DictType) and isinstance(value, dict):
        known = dict.fromkeys(value, kind.value_type)
    else:
        return
    for key, inner in value.items() if isinstance(value, dict) else ():
        if key not in known:
            close = difflib.get_close_matches(key.lower(), known, 1)
            hint = f"did you mean {path}{close[0]}?" if close else f"there are: {', '.join(known)}"
            raise InputError(f"unknown setting {path}{key}; {hint}")
        _check_keys(inner, known[key], f"{path}{key}.")
