"""The kinds of array that packages hand to each other, and set operations on arrays of keys."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.int64]
Floats = NDArray[np.float32]
Mask = NDArray[np.bool_]
Keys = NDArray[np.uint64]
"""Hashes of ids."""
Columns = Mapping[str, NDArray[Any]]
"""Some rows, as an array for each field."""
Field = tuple[str, str, tuple[int, ...]]
"""One field of a table's row: a name, a numpy type such as `<f4`, and a shape."""


def distinct(keys: Keys) -> Keys:
    """The distinct `keys`, sorted. `np.unique` takes ten times as long."""
    keys = np.sort(keys)
    return keys[np.r_[True, keys[1:] != keys[:-1]][: len(keys)]]


def union(*arrays: Keys) -> Keys:
    """The distinct keys of all `arrays`, sorted."""
    return distinct(np.concatenate([np.empty(0, np.uint64), *arrays]))


def match(ordered: NDArray[np.integer], keys: NDArray[np.integer]) -> tuple[Ints, Mask]:
    """Look `keys` up in the sorted array `ordered`. Returns each one's place, and whether it is there."""
    at = ordered.searchsorted(keys)
    return at, ordered.take(at, mode="clip") == keys if len(ordered) else np.zeros(len(keys), bool)
