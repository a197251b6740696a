"""Event features, such as the device or the country. Their values are rows of the `traits` table."""

import xxhash

BUCKETS = 2**20
"""Enough to tell countries apart, and too few to tell whether somebody's address was ever seen."""


def context_name(feature: str, value: str | None) -> str | None:
    """The value itself is never stored. An empty one has no row."""
    if not (value := (value or "").strip().casefold()):
        return None
    return f"{folded(feature)}#{xxhash.xxh3_64_intdigest(value.encode(errors='replace')) % BUCKETS}"


def feature_of(name: bytes) -> str:
    """Of a row that `context_name` named."""
    return name.decode().rpartition("#")[0]


def folded(feature: str) -> str:
    return feature.strip().casefold()
