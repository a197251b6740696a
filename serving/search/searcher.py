"""Search over whatever a store holds, with only what may be served."""

import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ...arrays import Floats, Ints, Keys, Mask, match
from ...embedstore.erasures import Erasures
from ...embedstore.folder import check_format
from ...errors import InputError
from ...indexer.search import SEARCH_INDEX
from ...ranking.history import starts_of
from ...rules.attributes import keys_of
from ...text.words import normalize
from ..answers import Answers
from ..recommender import MAX_K, NotReadyError
from ..stock import Filter
from . import ordering
from .candidates import BATCH, Retriever, SearchCandidates
from .completion import Suggestion, complete
from .facets import FacetCounts, count_facets
from .matching import NO_ROWS, Target
from .ordering import Reason
from .view import SearchView, ViewLoader

MAX_CLICKED = 200
HISTORY = 20
"""How many of a visitor's or a user's last clicks steer a search."""
Affinity = Callable[[str, Keys], Floats | None]
"""How much a user likes each of some items, from -1 to 1. None for an unknown user."""
_NO_SCORES = np.zeros(0, np.float32)


class _Visitor(NamedTuple):
    user: str | None
    history: Ints
    """The rows of the products that they clicked, last first."""
    last_click: str | None = None
    """The id of the first of those, if they clicked it in this visit."""


_STRANGER = _Visitor(None, NO_ROWS)


class StoreSearcher:
    """Answers queries from a store as it is at each call. Any number of threads may call it."""

    def __init__(self, store: Path, affinity: Affinity | None = None) -> None:
        """`affinity` is the recommender's. Without it, a user's taste is what they clicked in search."""
        check_format(store)
        self._store = store
        self._affinity = affinity
        self._erasures = Erasures(store)
        self._loader: ViewLoader | None = None
        self._view: SearchView | None = None
        self._refreshing = threading.Lock()

    @property
    def view(self) -> SearchView:
        """Raises `NotReadyError` if there is nothing to search yet."""
        self._erasures.refresh()
        return self.refresh()

    def refresh(self, *, patient: bool = False) -> SearchView:
        """Load what is new. If `patient`, new clicks may wait for a later call."""
        with self._refreshing:
            self._loader = self._loader or ViewLoader(self._store)
            view = self._loader.latest(patient=patient)
            if not len(view.retriever.text.ids):
                raise NotReadyError(f"{self._store} has nothing to search yet; give it a catalog with titles")
            self._view = view
            return view

    def search(
        self,
        queries: Sequence[str],
        k: int,
        target: Target = "items",
        filter_: Filter = Filter(),
        *,
        clicked: Sequence[Sequence[str]] | None = None,
        users: Sequence[str | None] | None = None,
        explain: bool = False,
    ) -> Answers:
        """The best `k` relevant products for each query; a larger `k` only adds to them.

        `clicked` lists, for each query, the items that its visitor has just clicked, and `users` who asks.
        """
        if not 1 <= k <= MAX_K:
            raise InputError(f"k must be from 1 to {MAX_K}, not {k}")
        if clicked and (len(clicked) != len(queries) or max(map(len, clicked)) > MAX_CLICKED):
            raise InputError(f"give one list of at most {MAX_CLICKED} clicked items for each query")
        if users and len(users) != len(queries):
            raise InputError("give one user for each query")
        view = self.view
        allowed = self._allowed(view, target, filter_)
        visitors = [
            self._visitor(view, clicked[at] if clicked else (), users[at] if users else None)
            for at in range(len(queries))
        ]
        spans = [slice(start, start + BATCH) for start in range(0, max(len(queries), 1), BATCH)]
        return Answers.joined(
            [self._rank(view, queries[span], visitors[span], k, target, allowed, explain) for span in spans]
        )

    def facets(
        self, query: str, names: Sequence[str], target: Target = "items", filter_: Filter = Filter()
    ) -> FacetCounts:
        """How many products the query finds, and how many of them have each value of the named attributes."""
        view = self.view
        allowed = self._allowed(view, target, filter_)
        retriever = view.retriever
        candidates = retriever.for_serving([query], target, allowed)
        matches = retriever.matcher.allowed_rows(candidates.matches, 0, allowed, len(allowed))
        return count_facets(view.catalog, retriever.text.keys[np.union1d(candidates.rows, matches)], names)

    def complete(self, prefix: str, k: int, filter_: Filter = Filter()) -> list[Suggestion]:
        """At most `k` queries and titles that `prefix` may be the beginning of."""
        if not 1 <= k <= MAX_K:
            raise InputError(f"k must be from 1 to {MAX_K}, not {k}")
        view = self.view
        return complete(view, prefix, k, view.stocks["items"].open(filter_))

    def titles(self, ids: Sequence[str]) -> list[str | None]:
        """The catalog's title for each of the `ids`, or None where it has none."""
        catalog = self._view and self._view.catalog
        return catalog.titles(keys_of(ids)) if catalog else [None] * len(ids)

    def close(self) -> None:
        with self._refreshing:
            if self._loader:
                self._loader.close()
            self._loader = None

    def _allowed(self, view: SearchView, target: Target, filter_: Filter) -> Mask:
        if target not in view.stocks:
            raise InputError(f"the target must be items or ads, not {target!r}")
        if target == "ads" and not view.retriever.text.is_ad.any():
            raise InputError(f"{self._store} has no ads to search: the catalog and the log name none")
        return view.stocks[target].open(filter_)

    def _visitor(self, view: SearchView, visit: Sequence[str], user: str | None) -> _Visitor:
        """Who asks, from the items of their `visit`, oldest first, or else from the `user`'s votes."""
        text = view.retriever.text

        def latest(rows: Ints) -> Ints:
            _, is_withdrawn = match(self._erasures.hashes("items"), text.keys[rows])
            return rows[~is_withdrawn][:HISTORY]

        [user] = self._erasures.without_erased("users", [user])  # the index may still have their votes
        if visit and len(rows := latest(text.item_rows(keys_of(visit[::-1])))):
            return _Visitor(user, rows, text.ids[rows[0]])
        return _Visitor(user, latest(view.retriever.history(keys_of([user])[0]))) if user else _STRANGER

    def _rank(
        self,
        view: SearchView,
        texts: Sequence[str],
        visitors: list[_Visitor],
        k: int,
        target: Target,
        allowed: Mask,
        explain: bool,
    ) -> Answers:
        retriever = view.retriever
        candidates = retriever.for_serving(texts, target, allowed, [visitor.history for visitor in visitors])
        bonuses = [self._bonus(retriever, candidates, at, visitor) for at, visitor in enumerate(visitors)]
        rankings = ordering.rank(retriever, candidates, bonuses, texts, k)
        why: list[list[Reason]] | None = [] if explain else None
        for at, ranking in enumerate(rankings):
            if len(ranking.rows) < k and not candidates.matches.tallies["is_whole"][at]:
                rankings[at] = ordering.extended(retriever, candidates.matches, at, ranking, allowed, k)
            if why is not None:
                key = normalize(texts[at])
                why += ordering.explain(
                    retriever, candidates, at, rankings[at], key, visitors[at].last_click, bonuses[at]
                )
        rows = np.concatenate([NO_ROWS, *(ranking.rows for ranking in rankings)])
        return Answers(
            generation=view.generation,
            starts=starts_of([len(ranking.rows) for ranking in rankings]),
            keys=retriever.text.keys[rows],
            ids=retriever.text.ids[rows],
            scores=np.concatenate([_NO_SCORES, *(ranking.scores for ranking in rankings)]),
            why=why,
            known=np.ones(len(texts), bool),
        )

    def _bonus(
        self, retriever: Retriever, candidates: SearchCandidates, at: int, visitor: _Visitor
    ) -> Floats | None:
        """What the `visitor`'s clicks and taste add to the log odds of one query's candidates."""
        if visitor is _STRANGER or not len(rows := candidates.rows[candidates.of(at)]):
            return None
        bonus = None
        if len(visitor.history):
            gain = ordering.CLICKED_GAIN if visitor.last_click else ordering.TASTE_GAIN
            bonus = gain * ordering.closeness(retriever.text, candidates, at, visitor.history)
        if (
            visitor.user
            and self._affinity
            and (liked := self._affinity(visitor.user, retriever.text.keys[rows])) is not None
        ):
            bonus = ordering.TASTE_GAIN * (liked + 1) / 2 + (0 if bonus is None else bonus)
        return bonus


class SteadySearcher(StoreSearcher):
    """For a server, which calls `keep_up` on a thread of its own.

    No request then waits for a new index, or fails on a damaged one.
    """

    @property
    def view(self) -> SearchView:
        self._erasures.refresh()  # an erasure holds from the very next request
        view = self._view
        return view if view and view.erasures >= len(self._erasures.entries) else self.refresh()

    @property
    def is_loaded(self) -> bool:
        return self._view is not None

    @property
    def is_in_use(self) -> bool:
        """Whether the store has a search index or has been searched. Until then, search costs nothing."""
        return bool(self._loader or SEARCH_INDEX.generations(self._store).pointer().current)

    def keep_up(self) -> None:
        """Load what is new, if search is in use."""
        if self.is_in_use:
            self.refresh(patient=True)

    def warm_up(self) -> None:
        """Load the compiled kernels, which would otherwise hold up the first request."""
        item = self.view.retriever.text.ids[0]
        self.search([item], 1, clicked=[[item]])
