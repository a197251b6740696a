"""All that is served from one store."""

from collections.abc import Sequence
from contextlib import suppress
from itertools import compress
from pathlib import Path

import numpy as np

from ..ranking.rows import HISTORY
from .recommender import NotReadyError, Recommender
from .searcher import Searcher
from .stock import keys_of


class Service:
    def __init__(self, store: Path) -> None:
        self._store, self._folder = store, store.exists() and store.stat().st_ino
        self.recommender, self.searcher = Recommender(store), Searcher(store)

    def refresh(self) -> None:
        """Load what is new, so that no request has to."""
        if self._store.exists() and (folder := self._store.stat().st_ino) != self._folder:
            # Another store was promoted. The old one closes when its last request has been answered.
            self.recommender, self.searcher = Recommender(self._store), Searcher(self._store)
            self._folder = folder
        self.recommender.refresh()
        with suppress(NotReadyError):
            _ = self.searcher.view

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

    def withdrawn(self, ids: Sequence[str]) -> set[str]:
        """Those of the items that must not be shown at all."""
        erasures = self.recommender.reader.erasures
        erasures.refresh()
        return set(compress(ids, np.isin(keys_of(ids), erasures.hashes("items"))))

    def close(self) -> None:
        self.recommender.close()
