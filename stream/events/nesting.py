"""Fields inside objects and lists."""

from itertools import chain, islice
from typing import Any

from .columns import Columns

MAX_ITEMS = 1000
_MAX_DEPTH, _MAX_KEY, _MAX_LISTED_KEYS = 6, 100, 100


def flatten(record: dict[str, Any], depth: int = _MAX_DEPTH) -> dict[str, Any]:
    """The record's own fields, then the inner ones by dotted names. A list of objects gives lists."""
    flat = dict(record)
    for key, value in record.items():
        if not (isinstance(value, dict | list) and depth and len(key) <= _MAX_KEY):
            continue
        if isinstance(value, dict):
            inner = flatten(value, depth - 1)
        else:
            each = [
                flatten(one, depth - 1) if isinstance(one, dict) else {} for one in value[: MAX_ITEMS + 1]
            ]
            names = islice(dict.fromkeys(chain.from_iterable(each)), _MAX_LISTED_KEYS)
            inner = {name: [one.get(name) for one in each] for name in names}
        for name, inside in inner.items():
            flat.setdefault(f"{key}.{name}", inside)
    return flat


class Listings:
    """An impression that lists many items is an event for each."""

    def __init__(self, columns: Columns, positive: object) -> None:
        self._columns = Columns(columns.names, ["clicked"], columns.mapping)
        self._positive = positive

    def events(self, record: dict[str, Any]) -> list[dict[str, Any]] | None:
        """Flat records, spelled as the source's. None unless there are items, and the lists match them."""
        flat = flatten(record)
        row = {name: flat[key] for name, key in self._columns.find(flat).items()}
        items, clicked = row.get("item_id"), row.pop("clicked", None)
        if not isinstance(items, list) or not 0 < len(items) <= MAX_ITEMS:
            return None
        if "label" not in row and (clicked is not None or "clicked" in self._columns.mapping):
            taken = set(map(str, clicked if isinstance(clicked, list) else [clicked]))
            row["label"] = [str(item) in taken and self._positive for item in items]
        lists = [value if isinstance(value, list) else [value] * len(items) for value in row.values()]
        if any(len(values) != len(items) for values in lists):
            return None
        names = list(map(self._columns.spelling, row))
        return [dict(zip(names, values, strict=True)) for values in zip(*lists, strict=True)]
