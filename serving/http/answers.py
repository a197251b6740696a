"""The routes that answer with items: one request by GET, or a batch by POST."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from functools import cache
from operator import attrgetter
from typing import Any, TypeVar

import msgspec

from ...errors import InputError
from ...rules.expression import parse
from ...rules.paging import MAX_POSITIONS
from ..requests import Answer, AnswerOptions, Kind, Request, new_request_ids
from ..search.searcher import MAX_CLICKED
from ..stock import Filter
from ..storefront import Storefront
from . import schemas
from .batching import Batcher
from .router import HttpError, Route

QUICK_RESULTS = 100
MOST_USED_FILTERS = 1000
OWN_FIELDS = {"user", "recent", "item", "items", "q", "clicked"}
"""What a `Request` is made of. Requests are answered as one batch if they agree in all other fields."""
T = TypeVar("T")


def answer_routes(storefront: Storefront) -> list[Route]:
    """The routes of every kind of request that `storefront` answers with items."""
    handlers = _Handlers(storefront)
    batch = schemas.BatchAnswer
    return [
        Route("GET", "/v1/recommend", handlers.recommend, schemas.Recommend, Answer),
        Route("POST", "/v1/recommend", handlers.recommend_many, schemas.RecommendMany, batch),
        Route("GET", "/v1/similar", handlers.similar, schemas.Similar, Answer),
        Route("POST", "/v1/similar", handlers.similar_many, schemas.SimilarMany, batch),
        Route("GET", "/v1/search", handlers.search, schemas.Search, Answer),
        Route("POST", "/v1/search", handlers.search_many, schemas.SearchMany, batch),
        Route("GET", "/v1/together", handlers.together, schemas.Together, Answer),
        Route("POST", "/v1/together", handlers.together_many, schemas.TogetherMany, batch),
        Route("POST", "/v1/rank", handlers.rank, schemas.Rank, Answer),
    ]


class _Single(msgspec.Struct, gc=False):
    """A request that came by itself."""

    kind: Kind
    ask: schemas.Common
    request: Request


class _Handlers:
    def __init__(self, storefront: Storefront) -> None:
        self._storefront = storefront
        self._batcher = Batcher(self._answer_singles)
        self._used_filters: set[tuple[str | int, ...]] = set()

    async def recommend(self, ask: schemas.Recommend) -> Answer:
        """The best items for a user or a visitor. With neither, or an unknown one, what is trending."""
        request = Request(_user(ask.user), recent=self._visit(ask.recent, "recent"))
        return await self._one("recommend", ask, request)

    def recommend_many(self, ask: schemas.RecommendMany) -> schemas.BatchAnswer:
        """Recommendations for many users or visitors at once."""
        count = len(ask.users or ask.visits)
        users = _each(ask.users, count, None, "users")
        visits = _each(ask.visits, count, [], "visits")
        pairs = zip(users, visits, strict=True)
        return self._many(
            "recommend", ask, [Request(_user(user), recent=_ids(visit)) for user, visit in pairs]
        )

    async def similar(self, ask: schemas.Similar) -> Answer:
        """The items most like one, favouring those that are popular now."""
        answer = await self._one("similar", ask, Request(_user(ask.user), [str(ask.item)]))
        if not answer.items:
            self._storefront.service.require_item(str(ask.item))
        return answer

    def similar_many(self, ask: schemas.SimilarMany) -> schemas.BatchAnswer:
        """The nearest items to each of many."""
        pairs = zip(_each(ask.users, len(ask.items), None, "users"), ask.items, strict=True)
        return self._many("similar", ask, [Request(_user(user), [str(item)]) for user, item in pairs])

    async def together(self, ask: schemas.Together) -> Answer:
        """What is bought together with an item, or with all that is in a cart."""
        return await self._one("together", ask, Request(_user(ask.user), self._visit(ask.item, "item")))

    def together_many(self, ask: schemas.TogetherMany) -> schemas.BatchAnswer:
        """What goes with each of many carts."""
        pairs = zip(_each(ask.users, len(ask.carts), None, "users"), ask.carts, strict=True)
        return self._many("together", ask, [Request(_user(user), _ids(cart)) for user, cart in pairs])

    async def rank(self, ask: schemas.Rank) -> Answer:
        """Put your own list in order for a user. It loses the items that may not be served."""
        return await self._one("rank", ask, Request(_user(ask.user), _ids(ask.items), _ids(ask.recent)))

    async def search(self, ask: schemas.Search) -> Answer:
        """Items or ads for a query, and for what the visitor has just clicked."""
        request = Request(_user(ask.user), recent=self._visit(ask.clicked, "clicked"), query=ask.q)
        return await self._one("search", ask, request)

    def search_many(self, ask: schemas.SearchMany) -> schemas.BatchAnswer:
        """Items or ads for many queries at once."""
        count = len(ask.queries)
        users = _each(ask.users, count, None, "users")
        clicked = _each(ask.clicked, count, [], "clicked")
        requests = [
            Request(_user(user), recent=_ids(recent), query=query)
            for user, recent, query in zip(users, clicked, ask.queries, strict=True)
        ]
        return self._many("search", ask, requests)

    def _one(self, kind: Kind, ask: schemas.Common, request: Request) -> Awaitable[Answer]:
        """The event loop answers what is quick, as handing it to a thread would take longer."""
        single = _Single(kind, ask, request)
        if self._is_quick(single):
            return self._batcher.submit((kind, msgspec.json.encode(_shared_fields(type(ask))(ask))), single)
        return asyncio.to_thread(self._answer_slow, single)

    def _is_quick(self, single: _Single) -> bool:
        """The first use of a filter, or of search, may have to read whole columns of the catalog."""
        ask = single.ask
        if (ask.filter or ask.category) and (ask.filter, *ask.category) not in self._used_filters:
            return False
        if single.kind == "search" and not self._storefront.service.searcher.is_loaded:
            return False
        size = len(single.request.items) if single.kind == "rank" else ask.offset + ask.k
        return max(size, len(ask.allow or ()), len(ask.deny)) <= QUICK_RESULTS and not ask.explain

    def _answer_slow(self, single: _Single) -> Answer:
        [answer] = self._answer_singles([single])
        if len(self._used_filters) > MOST_USED_FILTERS:
            self._used_filters.clear()
        if len(single.ask.category) <= QUICK_RESULTS:
            self._used_filters.add((single.ask.filter, *single.ask.category))
        return answer

    def _answer_singles(self, singles: list[_Single]) -> list[Answer]:
        """They differ only in their `OWN_FIELDS`."""
        kind = singles[0].kind
        ask = singles[0].ask
        if kind == "rank":
            ask = msgspec.structs.replace(ask, k=ask.k or MAX_POSITIONS - ask.offset)
        elif ask.category or ask.allow or ask.deny:  # the lists came in a URL
            ask = msgspec.structs.replace(
                ask,
                category=ask.category and split_values(ask.category, self._storefront.service.has_category),
                allow=ask.allow and self._items_in_url(ask.allow),
                deny=self._items_in_url(ask.deny),
            )
        return self._storefront.answer([single.request for single in singles], _options(kind, ask))

    def _many(self, kind: Kind, ask: schemas.Common, requests: list[Request]) -> schemas.BatchAnswer:
        if len(requests) * (ask.offset + ask.k) > schemas.MAX_RESULTS:
            raise HttpError(413, f"requests times k is over {schemas.MAX_RESULTS:,}; send smaller batches")
        answers = self._storefront.answer(requests, _options(kind, ask))
        generation = answers[0].generation if answers else self._storefront.service.generation()
        return schemas.BatchAnswer(answers, generation, new_request_ids(1)[0])

    def _items_in_url(self, values: Sequence[str | int]) -> Sequence[str]:
        return split_values(values, self._storefront.service.has_item) if values else ()

    def _visit(self, values: Sequence[str | int], name: str) -> Sequence[str]:
        """The schema has counted `a,b` as one item."""
        if not values:
            return ()
        if len(items := self._items_in_url(values)) > MAX_CLICKED:
            raise HttpError(422, f"{name}: give at most {MAX_CLICKED} items, not {len(items)}")
        return items


def split_values(values: Sequence[str | int], exists: Callable[[str], bool]) -> list[str]:
    """In a URL, `a,b` is two values, unless something really has that name."""
    lists = (text.split(",") if "," in text and not exists(text) else [text] for text in map(str, values))
    return [part for parts in lists for part in parts if part]


@cache
def _shared_fields(schema: type[schemas.Common]) -> Callable[[schemas.Common], Any]:
    return attrgetter(*(name for name in schema.__struct_fields__ if name not in OWN_FIELDS))


def _options(kind: Kind, ask: schemas.Common) -> AnswerOptions:
    personal = ask if isinstance(ask, schemas.Personal) else None
    filter_ = Filter(
        categories=_ids(ask.category),
        allow=None if ask.allow is None else _ids(ask.allow),
        deny=_ids(ask.deny),
        repeats=personal.repeats if personal else None,
        expression=parse(ask.filter),
    )
    return AnswerOptions(
        kind=kind,
        k=ask.k,
        offset=ask.offset,
        filter=filter_,
        scenario=ask.scenario,
        arm=ask.arm,
        preview=ask.preview,
        features=dict(text.split(":", 1) for text in personal.feature) if personal else None,
        explain=ask.explain,
        target=ask.target if isinstance(ask, schemas.Search | schemas.SearchMany) else "items",
    )


def _each(values: Sequence[T], count: int, absent: T, name: str) -> Sequence[T]:
    """An optional list that goes along with a batch of `count` requests."""
    if values and len(values) != count:
        raise InputError(f"{name} must have one entry for each of the {count} requests, not {len(values)}")
    return values or [absent] * count


def _user(user: str | int | None) -> str | None:
    return None if user in (None, "") else str(user)


def _ids(values: Sequence[str | int]) -> list[str]:
    return list(map(str, values))
