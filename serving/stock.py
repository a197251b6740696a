"""Which of an index's items may be served: not withdrawn, in stock, and through the request's filter."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from ..embedstore.records import Keys, hash_names
from ..indexer.catalog import Catalog
from ..indexer.top import Mask


class Filter(NamedTuple):
    categories: Sequence[str] = ()
    """Any of these, in any letter case."""
    allow: Sequence[str] | None = None
    """Only these items."""
    deny: Sequence[str] = ()


class Stock:
    """For items with these `keys`, in this order. `live` leaves out rows that an index has replaced."""

    def __init__(self, keys: Keys, live: Mask, catalog: Catalog | None, withdrawn: Keys) -> None:
        self._keys, self._catalog = keys, catalog
        self._open = live & ~np.isin(keys, withdrawn)
        self._codes = np.zeros(len(keys), np.int32)
        if catalog:
            rows = catalog.locate(keys)
            self._open[rows >= 0] &= catalog.in_stock[rows[rows >= 0]]
            self._codes[rows >= 0] = catalog.codes[rows[rows >= 0]]
        self._within = lru_cache(32)(self._in_categories)

    def open(self, filter_: Filter) -> Mask:
        mask = self._within(frozenset(filter_.categories)) if filter_.categories else self._open
        if filter_.allow is not None:
            mask = mask & self._named(filter_.allow)
        return mask & ~self._named(filter_.deny) if filter_.deny else mask

    def _named(self, ids: Sequence[str]) -> Mask:
        keys = keys_of(ids)
        # Testing 16 bits against a table first is ten times faster than `isin` over a large index.
        table = np.zeros(2**16, bool)
        table[keys.astype(np.uint16)] = True
        named = table[self._keys.astype(np.uint16)]
        named[named] = np.isin(self._keys[named], keys)
        return named

    def _in_categories(self, categories: frozenset[str]) -> Mask:
        wanted = {category.strip().casefold() for category in categories}
        known = self._catalog.categories if self._catalog else [""]
        return self._open & np.array([name.casefold() in wanted for name in known])[self._codes]


def keys_of(ids: Sequence[str]) -> Keys:
    return hash_names(np.array([id_.encode(errors="replace") for id_ in ids], object))
