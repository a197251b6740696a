"""Recommendations: items from the published generation, users from the store's latest commit.

So a click counts as soon as it is committed, and no generation holds anything about a user.
"""

import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ..arrays import Floats, Keys, match
from ..catalog import CATALOG_INDEX
from ..catalog.catalog import Catalog, current_catalog
from ..embedstore.reader import StoreReader
from ..errors import InputError, StoreError
from ..indexer.items import ITEM_INDEX
from ..indexer.items.index import ItemIndex
from ..ranking.candidates import propose
from ..ranking.items import EVERY_ROW
from ..ranking.scoring import Task
from ..rules.attributes import keys_of
from .answers import Answers
from .reasons import ScorePart, explain_likeness, explain_scores
from .scoring import NO_LISTS, FirstStage, Ranked, best, most_similar
from .stock import Filter
from .users import PackedRequests, RequestReader, unpack
from .view import RecommenderView

MAX_K = 1000
ItemLists = Sequence[Sequence[str]]


class NotReadyError(StoreError):
    """Nothing has been published yet."""


class UnknownItemError(InputError):
    """A request starts from an item that the index does not have."""


class StoreRecommender:
    """Answers batches of requests. Safe to call from any number of threads.

    In every method, `features` are the values of event features by column, and `explain` fills `why`.
    """

    def __init__(self, store: Path) -> None:
        self.reader = StoreReader(store)
        self._items = ITEM_INDEX.generations(store)
        self._catalogs = CATALOG_INDEX.generations(store)
        self._view: RecommenderView | None = None
        self._catalog: Catalog | None = None
        self._requests: RequestReader | None = None
        self._refreshing = threading.Lock()
        self.refresh()

    def refresh(self) -> None:
        """Move to the latest commit, generation and catalog. Requests go on meanwhile."""
        with self._refreshing:
            reader = self.reader
            reader.refresh()
            if users := reader.table("users"):
                self._requests = RequestReader(users, reader.table("traits"), reader.erasures)
            self._load()

    @property
    def view(self) -> RecommenderView:
        self.reader.erasures.refresh()  # an erasure holds from the very next request
        if self._view and len(self._view.withdrawn) != len(self.reader.erasures.hashes("items")):
            with self._refreshing, suppress(StoreError):
                self._load()
        if not self._view:
            raise NotReadyError(f"{self.reader.path} has no recommendations yet: nothing has been published")
        return self._view

    def recommend(
        self,
        users: Sequence[str | None],
        k: int,
        filter_: Filter = Filter(),
        *,
        recent: ItemLists | None = None,
        features: Mapping[str, str] | None = None,
        explain: bool = False,
    ) -> Answers:
        """The `k` best items for each user. An unknown one, or None, is a visitor.

        `recent` lists each one's items that the store has not seen yet, oldest first.
        """
        view = self.view
        requests = self._read(view, users, recent, features, filter_.repeats)
        return _best(view, "next_items", requests, k, filter_, explain)

    def recommend_after(
        self,
        visits: ItemLists,
        k: int,
        filter_: Filter = Filter(),
        *,
        features: Mapping[str, str] | None = None,
        explain: bool = False,
    ) -> Answers:
        """The `k` best items for anonymous visitors, each known only by their recent items, oldest first."""
        return self.recommend(
            [None] * len(visits), k, filter_, recent=visits, features=features, explain=explain
        )

    def together(
        self, carts: ItemLists, k: int, filter_: Filter = Filter(), *, explain: bool = False
    ) -> Answers:
        """The `k` items that best complete each cart. Its own items are left out."""
        view = self.view
        requests = self._read(view, [None] * len(carts), carts, None, repeats=False)
        return _best(view, "baskets", requests, k, filter_, explain)

    def rank(
        self,
        users: Sequence[str | None],
        lists: ItemLists,
        *,
        recent: ItemLists | None = None,
        features: Mapping[str, str] | None = None,
        explain: bool = False,
    ) -> Answers:
        """Every distinct item of each list, known or not, in the best order for its user."""
        if len(lists) != len(users):
            raise InputError(f"there are {len(users)} users but {len(lists)} lists of items")
        if (longest := max(map(len, lists), default=0)) > MAX_K:
            raise InputError(f"a list to rank has at most {MAX_K} items, not {longest}")
        view = self.view
        ids = [item for items in lists for item in items]
        requests = self._read(view, users, recent, features, repeats=True)
        keys = keys_of(ids)
        proposed = np.zeros((len(lists), longest), np.uint64)
        proposed[np.arange(longest) < np.fromiter(map(len, lists), int)[:, None]] = keys
        names = dict(zip(keys.tolist(), ids, strict=True))
        return _best(view, "lists", requests, max(longest, 1), Filter(), explain, proposed, names)

    def similar(
        self, items: Sequence[str], k: int, filter_: Filter = Filter(), *, explain: bool = False
    ) -> Answers:
        """The `k` items most like each item, by cosine and popularity.

        An unknown item has none, and nor has one that nothing has been learned of yet.
        """
        view = self.view
        index = view.index
        keys = keys_of(items)
        keys[match(view.withdrawn, keys)[1]] = 0
        ranked = most_similar(index.items, view.select(filter_).scopes["similar"], keys, _checked(k))
        why = explain_likeness(index, items, ranked) if explain else None
        return _answers(index, ranked, index.ids(ranked.rows), why)

    def affinity(self, user: str, keys: Keys) -> Floats | None:
        """The cosine of a user's taste with each item: 0 for an unknown item; None for an unknown user."""
        view = self.view
        index = view.index
        rows = index.locate(keys)
        proposals = propose(
            index.items, unpack(self._read(view, [user], None, None, None)), index.keys[:0], EVERY_ROW
        )
        [taste] = index.metadata.snapshot.weights.retrieval.tastes(proposals.directions)
        if not taste.any():
            return None
        cosines = np.zeros(len(keys), np.float32)
        cosines[rows >= 0] = index.vectors(rows[rows >= 0]) @ taste / np.linalg.norm(taste)
        return cosines

    def titles(self, ids: Sequence[str]) -> list[str | None]:
        """The catalog's title of each item, if it has one."""
        catalog = self._view and self._view.catalog
        return catalog.titles(keys_of(ids)) if catalog else [None] * len(ids)

    def close(self) -> None:
        with self._refreshing:
            self.reader.close()

    def _read(
        self,
        view: RecommenderView,
        users: Sequence[str | None],
        recent: ItemLists | None,
        features: Mapping[str, str] | None,
        repeats: bool | None,
    ) -> PackedRequests:
        assert self._requests, "a view is loaded only from a store with users"
        return self._requests.read(view.index.metadata.snapshot, users, recent, features, repeats)

    def _load(self) -> None:
        """A damaged generation leaves the one before in service, and keeps no withdrawal from holding."""
        index = self._view.index if self._view else None
        catalog = self._catalog
        try:
            self._catalog = catalog = current_catalog(self._catalogs, catalog)
            if self._items.pointer().current != (index.generation.number if index else 0):
                index = ItemIndex(generation, index) if (generation := self._items.current()) else index
        finally:
            view, withdrawn = self._view, self.reader.erasures.hashes("items")
            # Without users, the first generation came after this refresh had read the store.
            if index and self._requests and not (view and view.shows(index, catalog, withdrawn)):
                self._view = RecommenderView(index, catalog, withdrawn, view)


def _best(
    view: RecommenderView,
    task: Task,
    requests: PackedRequests,
    k: int,
    filter_: Filter,
    explain: bool,
    lists: Keys = NO_LISTS,
    names: Mapping[int, str] | None = None,
) -> Answers:
    """`names` has the id of each key in `lists`, which the index may lack."""
    index = view.index
    selection = view.select(filter_)
    weights = tuple(index.metadata.scoring.weights.retrieval.directions)
    first_stage = FirstStage(selection.scopes["recommend"], selection.trending, weights)
    scorer = index.metadata.snapshot.weights.scorers[task]
    ranked = best(index.items, first_stage, scorer, requests, lists, _checked(k))
    why = explain_scores(index, task, unpack(requests), ranked) if explain else None
    ids = np.array([names[key] for key in ranked.keys.tolist()], object) if names else index.ids(ranked.rows)
    return _answers(index, ranked, ids, why)


def _answers(
    index: ItemIndex, ranked: Ranked, ids: NDArray[np.object_], why: list[list[ScorePart]] | None
) -> Answers:
    return Answers(index.generation.number, ranked.starts, ranked.keys, ids, ranked.scores, why, ranked.known)


def _checked(k: int) -> int:
    if not 1 <= k <= MAX_K:
        raise InputError(f"k must be between 1 and {MAX_K}, not {k}")
    return k
