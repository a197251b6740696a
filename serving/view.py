"""All that one recommendation reads but users. It is replaced whole, so no answer mixes two generations."""

from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache

from ..arrays import Ints, Keys
from ..catalog.catalog import Catalog
from ..indexer.items.index import ItemIndex, Selection
from ..rules.attributes import keys_of
from ..rules.expression import Expression, FilterError
from .stock import REMEMBERED_FILTERS, Filter, Stock


class RecommenderView:
    """One generation of the items, with the catalog and the withdrawn items that go with it."""

    def __init__(
        self,
        index: ItemIndex,
        catalog: Catalog | None,
        withdrawn: Keys,
        earlier: "RecommenderView | None" = None,
    ) -> None:
        """The filters used with the `earlier` view are prepared now, so that no request waits for that."""
        self.index = index
        self.catalog = catalog
        self.withdrawn = withdrawn
        stock = Stock(index.keys, index.live, catalog, withdrawn)
        self._selection = lru_cache(REMEMBERED_FILTERS)(
            lambda condition: index.select(stock.open(Filter(expression=condition)))
        )
        self._used: set[Expression] = set()
        for condition in {None, *(earlier._used.copy() if earlier else ())}:
            with suppress(FilterError):  # a new catalog may lack its attribute
                self._selection(condition)

    def shows(self, index: ItemIndex, catalog: Catalog | None, withdrawn: Keys) -> bool:
        """Whether this view is made of just these."""
        return (index, catalog, len(withdrawn)) == (self.index, self.catalog, len(self.withdrawn))

    def select(self, filter_: Filter) -> Selection:
        """The rows of the index that may be served under this filter."""
        if (condition := filter_.condition) and len(self._used) < REMEMBERED_FILTERS - 1:
            self._used.add(condition)
        selection = self._selection(condition)
        if filter_.allow is not None:
            selection = self.index.only(selection, self._rows_of(filter_.allow))
        return self.index.without(selection, self._rows_of(filter_.deny)) if filter_.deny else selection

    def _rows_of(self, ids: Sequence[str]) -> Ints:
        """Of those items that the index has."""
        rows = self.index.locate(keys_of(ids))
        return rows[rows >= 0]
