"""The items to index: the store's, and those that only the catalog knows, with what their traits say."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import polars as pl
import scipy
from numpy.typing import NDArray

from ...arrays import Floats, Ints, Keys, Mask, match, union
from ...catalog.catalog import Catalog
from ...embedstore.generations import UnfitError
from ...embedstore.records import Rows, StoredTable, names_of
from ...embedstore.shards import shard_of
from ...ranking.score import directions, with_traits

CHUNK = 8192
COPIED = (
    "counts",
    "counted_at",
    "outcomes",
    "first_seen",
    "covisits",
    "neighbours",
    "neighbour_weights",
    "sequence",
)
"""The fields of an item's row that a generation holds as they are."""


class ItemChunk(NamedTuple):
    """Some items as a generation holds them, in key order."""

    keys: Keys
    ids: pl.Series
    vectors: Floats
    copied: dict[str, NDArray[Any]]
    described: Mask
    """Some of its traits have been learned."""
    own: Floats
    """The directions of those that the store has, without their traits."""


class DescribedItems:
    """Reads the items of one commit and of the catalog together, in the order of their keys."""

    def __init__(
        self,
        stored: StoredTable,
        traits: StoredTable | None,
        catalog: Catalog | None,
        withdrawn: Keys,
        tried: Keys,
    ) -> None:
        """Those of the sorted keys `tried`, and dropped ones, are indexed only while the store has them."""
        self.stored = stored
        self._withdrawn = withdrawn
        self._lapsed = union(tried, catalog.dropped) if catalog and len(catalog.dropped) else tried
        self._traits = traits
        self._catalog = catalog
        self.has_traits = bool(traits and traits.info.rows and catalog and catalog.wording_bytes)
        self.listed: Keys = catalog.keys if catalog and self.has_traits else np.empty(0, np.uint64)
        """The sorted keys of the items that traits may describe."""

    def scan(self, part: int) -> Iterator[ItemChunk]:
        """All items of the shard number `part`, in chunks."""
        listed = self.listed[shard_of(self.listed, len(self.stored.parts)) == part]
        for rows in filter(lambda rows: len(rows.keys), self.stored.parts[part].scan()):
            among, listed = np.split(listed, [listed.searchsorted(rows.keys[-1], "right")])
            for keys in _chunks(union(rows.keys, among) if len(among) else rows.keys):
                span = slice(rows.keys.searchsorted(keys[0]), rows.keys.searchsorted(keys[-1], "right"))
                yield self._items(keys, Rows(rows.keys[span], rows.names[span], rows.fields[span]))
        yield from self.fetch(listed)

    def missing_from(self, indexed: Iterable[Keys]) -> Keys:
        """The listed items that are in none of these sorted arrays. A new trait may describe them."""
        keys = self.listed
        for some in (*indexed, self._lapsed):
            keys = keys[~match(some, keys)[1]]
        return keys

    def fetch(self, ordered: Keys) -> Iterator[ItemChunk]:
        """The items that have the sorted keys `ordered`, in chunks."""
        return (self._items(keys, self.stored.fetch(keys).rows) for keys in _chunks(ordered))

    def _items(self, keys: Keys, rows: Rows) -> ItemChunk:
        """`rows` are those of `keys` that the store has."""
        fields = rows.fields
        if not (np.isfinite(fields["vector"]).all() and np.isfinite(fields["counts"]).all()):
            raise UnfitError("some vectors or counts are not finite")
        learned = units(rows)
        copied = {name: fields[name] for name in COPIED}
        if not (self._catalog and self.has_traits):
            return ItemChunk(rows.keys, rows.ids, learned, copied, np.zeros(len(fields), bool), learned)
        listed = self._catalog.describe(keys)
        at = keys.searchsorted(rows.keys)
        suggested = self._suggested(listed, learned.shape[1])
        described: Mask = np.count_nonzero(suggested, axis=1) > 0
        kept = described & ~np.isin(keys, self._withdrawn) & ~match(self._lapsed, keys)[1]
        kept[at] = True
        places = kept.cumsum()[at] - 1
        count = int(kept.sum())
        copied = {name: _placed(column, places, count) for name, column in copied.items()}
        vectors = with_traits(_placed(learned, places, count), suggested[kept], copied["counts"])
        ids = listed["item_id"].scatter(at, rows.ids).filter(kept)
        return ItemChunk(keys[kept], ids, vectors, copied, described[kept], learned)

    def _suggested(self, listed: pl.DataFrame, dim: int) -> Floats:
        """The sum of the directions of each item's traits."""
        from ...ranking.traits import traits_of

        assert self._traits
        found = traits_of(listed)
        names = found["name"].unique().sort()
        known, rows = self._traits.find(names_of(names))
        vectors = np.zeros((len(names), dim), np.float32)
        vectors[known] = units(rows)
        links = found["row"].to_numpy(), found["name"].rank("dense").to_numpy() - 1
        bags = scipy.sparse.csr_array((np.ones(len(found), np.float32), links), (len(listed), len(names)))
        return bags @ vectors


def units(rows: Rows) -> Floats:
    """The unit vector of each of the `rows`; zeros for one that has learned nothing."""
    return directions(*(np.ascontiguousarray(rows.fields[name]) for name in ("vector", "adagrad")))


def _placed(column: NDArray[Any], at: Ints, count: int) -> NDArray[Any]:
    """Among zeros."""
    placed = np.zeros((count, *column.shape[1:]), column.dtype)
    placed[at] = column
    return placed


def _chunks(keys: Keys) -> Iterator[Keys]:
    return (keys[start : start + CHUNK] for start in range(0, len(keys), CHUNK))
