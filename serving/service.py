"""All that is served from one store."""

from contextlib import suppress
from pathlib import Path

import polars as pl

from ..ranking.rows import HISTORY
from .recommender import NotReadyError, Recommender
from .search.retrieval import TARGETS
from .search.searcher import Searcher, View
from .stock import folded, keys_of


class SteadySearcher(Searcher):
    """Only `refresh` loads a generation, so no request waits for one, or fails on a damaged one."""

    def refresh(self) -> View:
        return super().view

    @property
    def view(self) -> View:
        self._erasures.refresh()  # a withdrawal holds from the very next request
        view = self._view
        return view if view and view.versions[-1] == len(self._erasures.hashes("items")) else self.refresh()


class Service:
    def __init__(self, store: Path) -> None:
        self._store, self._folder = store, store.exists() and store.stat().st_ino
        self.recommender, self.searcher = Recommender(store), SteadySearcher(store)

    def refresh(self) -> None:
        """Load what is new, so that no request has to."""
        if self._store.exists() and (folder := self._store.stat().st_ino) != self._folder:
            # Another store was promoted. The old one closes when its last request has been answered.
            self.recommender, self.searcher = Recommender(self._store), SteadySearcher(self._store)
            self._folder = folder
        try:
            self.recommender.refresh()
        finally:  # one damaged index must not hold up the other
            with suppress(NotReadyError):
                self.searcher.refresh()

    def warm_up(self) -> None:
        """Load the compiled kernels, which would otherwise hold up the first request."""
        with suppress(NotReadyError):
            index = self.recommender.view.index
            self.recommender.recommend([""], 1)
            self.recommender.recommend_after([index.ids(index.generation["head"]).tolist()[:HISTORY]], 1)

    def generation(self) -> int:
        """Of the recommendations, or else of search. Raises `NotReadyError` if there is neither."""
        try:
            return self.recommender.view.index.generation.number
        except NotReadyError:
            with suppress(NotReadyError):
                return self.searcher.view.search.index.generation.number
            raise

    def has_item(self, item: str) -> bool:
        with suppress(NotReadyError):
            if self.recommender.view.index.locate(keys_of([item]))[0] >= 0:
                return True
        with suppress(NotReadyError):
            index = self.searcher.view.search.index
            return any(index.find(kind, pl.Series([item]))[0] >= 0 for kind in TARGETS.values())
        return False

    def has_category(self, name: str) -> bool:
        path = folded(name)
        for source in (self.recommender, self.searcher):
            with suppress(NotReadyError):
                catalog = source.view.catalog
                return bool(catalog and any(folded(own).startswith(path) for own in catalog.categories))
        return False

    def close(self) -> None:
        self.recommender.close()
