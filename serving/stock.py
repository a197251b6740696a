"""Which of an index's items may be served: not withdrawn, in stock, of its kind, and through the filter."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from ..arrays import Keys, Mask
from ..catalog.catalog import Catalog
from ..rules.attributes import among, attributes_of, keys_of
from ..rules.expression import Expression, Predicate, all_of

REMEMBERED_FILTERS = 32


class Filter(NamedTuple):
    """All that a request says about which items it may get."""

    categories: Sequence[str] = ()
    """Any of these or their subcategories, in any letter case."""
    allow: Sequence[str] | None = None
    """Only these items."""
    deny: Sequence[str] = ()
    repeats: bool | None = None
    """Whether items that a user has had may be recommended. None leaves it to the store's `model.repeats`."""
    expression: Expression | None = None
    """A condition on the catalog's attributes."""

    def narrowed(self, condition: Expression | None) -> "Filter":
        """This filter, and the condition too."""
        return self._replace(expression=all_of(self.expression, condition)) if condition else self

    def hashable(self) -> "Filter":
        """The same filter, with tuples for its lists."""
        allow = None if self.allow is None else tuple(self.allow)
        return Filter((), allow, tuple(self.deny), self.repeats, self.condition)

    @property
    def condition(self) -> Expression | None:
        """`categories` and `expression` as one. These come again and again; lists of items do not."""
        if not self.categories:
            return self.expression
        return all_of(Predicate("category", "in", tuple(self.categories)), self.expression)


class Stock:
    """For items with these `keys`, in this order. `live` leaves out rows that an index has replaced."""

    def __init__(
        self, keys: Keys, live: Mask, catalog: Catalog | None, withdrawn: Keys, *, ads: bool = False
    ) -> None:
        self._keys = keys
        attributes = attributes_of(catalog)
        rows = attributes.locate(keys)
        self.listed = rows >= 0
        """Which of the items the catalog has."""
        servable = live & ~among(keys, withdrawn) if len(withdrawn) else live.copy()
        if catalog and len(catalog.keys):
            servable &= catalog.in_stock.take(rows) | ~self.listed
        if "kind" in attributes.names:
            servable &= ~attributes.passing(Predicate("kind", "in", ("item" if ads else "ad",)), keys, rows)

        @lru_cache(REMEMBERED_FILTERS)
        def passing(condition: Expression | None) -> Mask:
            return servable & attributes.passing(condition, keys, rows) if condition else servable

        self._passing = passing

    def open(self, filter_: Filter) -> Mask:
        """Which items may be served. Do not change the array. Raises `FilterError`."""
        mask = self._passing(filter_.condition)
        if filter_.allow is not None:
            mask = mask & self._named(filter_.allow)
        return mask & ~self._named(filter_.deny) if filter_.deny else mask

    def _named(self, ids: Sequence[str]) -> Mask:
        return among(self._keys, np.sort(keys_of(ids)))
