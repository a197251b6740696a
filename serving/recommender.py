"""Recommendations: items from the published generation, users from the store's latest commit.

So a click counts as soon as it is committed, and no generation holds anything about a user.
"""

import threading
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..embedstore.reader import StoreReader
from ..embedstore.records import Keys, StoredTable
from ..errors import InputError, StoreError
from ..indexer.catalog import Catalog
from ..indexer.generations import Generations
from ..indexer.items.index import ItemIndex
from ..indexer.items.top import Barred, Ints, Top
from ..ranking.rows import HISTORY
from ..ranking.score import Floats, directions, newest_first, recent_taste
from .reasons import Reason, Tastes, explain_scores
from .stock import Filter, keys_of
from .view import View

MAX_K = 1000


class NotReadyError(StoreError):
    """Nothing has been published yet."""


class UnknownItemError(InputError):
    pass


class Answers(NamedTuple):
    """One entry for each result, by request and then best first."""

    generation: int
    requests: Ints
    ranks: Ints
    ids: NDArray[np.object_]
    scores: Floats
    why: list[list[Reason]] | None = None


class Recommender:
    """Safe to call from any number of threads."""

    def __init__(self, store: Path) -> None:
        self.reader = StoreReader(store)
        self._items, self._catalogs = Generations(store, "recommend"), Generations(store, "catalog")
        self._view: View | None = None
        self._users: StoredTable | None = None
        self._refreshing = threading.Lock()
        self.refresh()

    def refresh(self) -> None:
        """Move to the latest commit, generation and catalog. Requests go on meanwhile."""
        with self._refreshing:
            self.reader.refresh()
            self._users = self.reader.table("users")
            self._load()

    @property
    def view(self) -> View:
        self.reader.erasures.refresh()  # an erasure holds from the very next request
        if self._view and len(self._view.withdrawn) != len(self.reader.erasures.hashes("items")):
            with self._refreshing, suppress(StoreError):
                self._load()
        if not self._view:
            raise NotReadyError(f"{self.reader.path} has no recommendations yet: nothing has been published")
        return self._view

    def recommend(
        self, users: Sequence[str], k: int, filter_: Filter = Filter(), *, explain: bool = False
    ) -> Answers:
        """What each user has not had yet. An unknown user gets what is trending."""
        view, table = self.view, self._users
        assert table, "a generation is built from a store with users"
        names = np.array([user.encode(errors="replace") for user in users], object)
        asked = np.flatnonzero(~self.reader.erasures.covers_names("users", names))
        found, rows = table.find(names[asked])
        known, fields = asked[found], rows.fields
        own = np.zeros((len(users), view.index.facts.basis.dim), np.float32)
        own[known] = directions(
            np.ascontiguousarray(fields["vector"]), np.ascontiguousarray(fields["adagrad"])
        )
        histories = np.zeros((len(users), HISTORY), np.uint64)
        histories[known] = newest_first(fields["history"], fields["length"])
        pages = table.pages(rows) if fields["pages"].any() else []
        kept = np.repeat(known, fields["pages"])[[page is not None for page in pages]]
        older = np.frombuffer(b"".join(filter(None, pages)), "<u8")
        return _recommend(view, own, histories, (np.repeat(kept, HISTORY), older), k, filter_, explain)

    def recommend_after(
        self, visits: Sequence[Sequence[str]], k: int, filter_: Filter = Filter(), *, explain: bool = False
    ) -> Answers:
        """For anonymous visitors, each known only by their recent items, oldest first."""
        view, keys = self.view, [keys_of(items[::-1]) for items in visits]
        histories = np.zeros((len(visits), HISTORY), np.uint64)
        for history, own in zip(histories, keys, strict=True):
            history[: len(own)] = own[:HISTORY]
        seen = np.repeat(np.arange(len(visits)), list(map(len, keys))), np.concatenate([keys_of(()), *keys])
        return _recommend(view, None, histories, seen, k, filter_, explain)

    def similar(
        self, items: Sequence[str], k: int, filter_: Filter = Filter(), *, explain: bool = False
    ) -> Answers:
        """By cosine. An item that nothing has been learned of yet has no neighbours."""
        view, keys = self.view, keys_of(items)
        rows, queries = view.index.locate(keys), np.arange(len(items))
        for place in np.flatnonzero(
            (rows < 0) | np.isin(keys, self.reader.erasures.hashes("items"))
        ).tolist():
            raise UnknownItemError(
                f"there is no item {items[place]!r} in generation {view.index.generation.number}"
            )
        tastes, barred = view.index.vectors(rows), Barred.of(queries, rows, len(items))
        top = view.index.search(tastes, _checked(k), view.select(filter_), barred, with_prior=False)
        top.rows[top.scores == 0] = -1  # one of the two has no direction
        answers = _answers(view.index, top)
        if explain:
            results = zip(answers.requests.tolist(), answers.scores.tolist(), strict=True)
            return answers._replace(why=[[{"kind": "item", "key": items[r], "share": s}] for r, s in results])
        return answers

    def titles(self, ids: Sequence[str]) -> list[str | None]:
        catalog = self._view and self._view.catalog
        return catalog.titles(keys_of(ids)) if catalog else [None] * len(ids)

    def close(self) -> None:
        with self._refreshing:
            self.reader.close()

    def _load(self) -> None:
        """A damaged generation leaves the one before in service, and keeps no withdrawal from holding."""
        index, catalog = (self._view.index, self._view.catalog) if self._view else (None, None)
        try:
            if self._catalogs.pointer().current != (catalog.generation.number if catalog else 0):
                catalog = Catalog(generation) if (generation := self._catalogs.current()) else None
            if self._items.pointer().current != (index.generation.number if index else 0):
                index = ItemIndex(generation, index) if (generation := self._items.current()) else index
        finally:
            view, withdrawn = self._view, self.reader.erasures.hashes("items")
            # Without users, the first generation came after this refresh had read the store.
            if index and self._users and not (view and view.shows(index, catalog, withdrawn)):
                self._view = View(index, catalog, withdrawn)


def _recommend(
    view: View,
    own: Floats | None,
    histories: Keys,
    seen: tuple[Ints, Keys],
    k: int,
    filter_: Filter,
    explain: bool,
) -> Answers:
    """`seen` lists, as requests and keys, items to leave out beside those of the histories."""
    index, count = view.index, len(histories)
    requests, places = np.nonzero(histories)
    rows = index.locate(np.concatenate([histories[requests, places], seen[1]]))
    recent = rows[: len(requests)]
    found = np.flatnonzero(recent >= 0)
    units = np.full(histories.shape, -1)
    units[requests[found], places[found]] = np.arange(len(found))
    mean = recent_taste(index.vectors(recent[found]), units)
    weights = index.facts.scoring.blend.weights
    tastes = np.float32(weights[0]) * (mean if own is None else own) + np.float32(weights[1]) * mean

    requests, open_ = np.concatenate([requests, seen[0]]), view.select(filter_)
    top, personal = Top.empty(count, _checked(k)), np.count_nonzero(tastes, axis=1) > 0
    if personal.any():
        theirs = personal[requests]
        barred = Barred.of((np.cumsum(personal) - 1)[requests[theirs]], rows[theirs], int(personal.sum()))
        top.rows[personal], top.scores[personal] = index.search(
            tastes[personal], k, open_, barred, with_prior=True
        )
    if not personal.all():
        index.trend(top, np.flatnonzero(~personal), open_.mask, Barred.of(requests, rows, count))
    answers = _answers(index, top)
    if explain:
        latest = Tastes(
            tastes, np.r_[recent[found], -1][units], ~np.isin(histories, view.withdrawn), own is None
        )
        return answers._replace(why=explain_scores(index, latest, top))
    return answers


def _answers(index: ItemIndex, top: Top) -> Answers:
    filled = top.rows >= 0
    requests = np.nonzero(filled)[0]
    ranks = filled.astype(np.int64).cumsum(axis=1)[filled]
    return Answers(index.generation.number, requests, ranks, index.ids(top.rows[filled]), top.scores[filled])


def _checked(k: int) -> int:
    if not 1 <= k <= MAX_K:
        raise InputError(f"k must be between 1 and {MAX_K}, not {k}")
    return k
