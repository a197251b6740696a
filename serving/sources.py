"""What can rank items for a request, before the rules: the models, what is trending, or given lists."""

from collections.abc import Sequence
from typing import Protocol

import msgspec
import numpy as np

from ..rules.attributes import keys_of
from ..rules.paging import MAX_POSITIONS
from .answers import Answers
from .lists import GivenLists
from .requests import AnswerOptions, Request
from .service import Service
from .stock import Filter


class RankingSource(Protocol):
    """Whatever an arm takes its items from."""

    def rank(
        self, requests: Sequence[Request], options: AnswerOptions, depth: int, filter_: Filter
    ) -> Answers:
        """For each request, its best items that pass the filter: `depth` of them, or all that there are."""
        ...


class ModelSource:
    """The store's own recommender or search."""

    def __init__(self, service: Service) -> None:
        self._service = service

    def rank(
        self, requests: Sequence[Request], options: AnswerOptions, depth: int, filter_: Filter
    ) -> Answers:
        recommender = self._service.recommender
        features = options.features
        explain = options.explain
        users = [request.user for request in requests]
        recent = [request.recent for request in requests]
        items = [request.items for request in requests]
        match options.kind:
            case "recommend":
                return recommender.recommend(
                    users, depth, filter_, recent=recent, features=features, explain=explain
                )
            case "similar":
                return recommender.similar([item for [item] in items], depth, filter_, explain=explain)
            case "together":
                return recommender.together(items, depth, filter_, explain=explain)
            case "rank":  # it orders whatever it is given
                answers = recommender.rank(users, items, recent=recent, features=features, explain=explain)
                return _servable(self._service, answers, options, depth, filter_)
            case "search":
                queries = [request.query for request in requests]
                return self._service.searcher.search(
                    queries, depth, options.target, filter_, clicked=recent, users=users, explain=explain
                )


class TrendingSource:
    """The same for everyone: what the models give a visitor of whom nothing is known."""

    def __init__(self, service: Service) -> None:
        self._model = ModelSource(service)

    def rank(
        self, requests: Sequence[Request], options: AnswerOptions, depth: int, filter_: Filter
    ) -> Answers:
        options = msgspec.structs.replace(options, features=None)
        if options.kind in ("rank", "search"):
            strangers = [Request(items=request.items, query=request.query) for request in requests]
            answers = self._model.rank(strangers, options, depth, filter_)
        else:
            spares = max(len(request.items) for request in requests)
            options = msgspec.structs.replace(options, kind="recommend")
            trending = self._model.rank([Request()], options, min(depth + spares, MAX_POSITIONS), filter_)
            answers = Answers.joined(
                [trending.first(~np.isin(trending.keys, keys_of(each.items)), depth) for each in requests]
            )
        return answers._replace(known=np.ones(len(requests), bool))


class ListSource:
    """Another system's lists. Where it has none, its default list stands in, or else what is trending."""

    def __init__(self, service: Service, lists: GivenLists) -> None:
        self._service = service
        self._lists = lists
        self._trending = TrendingSource(service)

    def rank(
        self, requests: Sequence[Request], options: AnswerOptions, depth: int, filter_: Filter
    ) -> Answers:
        requests = self._service.without_forgotten(requests)
        return Answers.joined([self._rank_one(request, options, depth, filter_) for request in requests])

    def _rank_one(self, request: Request, options: AnswerOptions, depth: int, filter_: Filter) -> Answers:
        own = self._lists.of(options.kind, request)
        listed = own or self._lists.default()
        given = dict.fromkeys(request.items)
        if options.kind == "rank":  # what the list lacks stays in the shop's own order
            ids = list(dict.fromkeys(item for item in listed if item in given) | given)
        elif listed:
            ids = [item for item in listed if item not in given]
        else:
            return self._trending.rank([request], options, depth, filter_)._replace(known=np.zeros(1, bool))
        answers = Answers.unscored(self._service.generation(), ids, "list", options.explain, bool(own))
        return _servable(self._service, answers, options, depth, filter_)


class OtherStoreSource:
    """Another store's models. What this store has withdrawn, forgotten or sold out holds for them too."""

    def __init__(self, service: Service, other: Service) -> None:
        self._service = service
        self._model = ModelSource(other)

    def rank(
        self, requests: Sequence[Request], options: AnswerOptions, depth: int, filter_: Filter
    ) -> Answers:
        requests = self._service.without_forgotten(requests)
        answers = self._model.rank(requests, options, min(2 * depth, MAX_POSITIONS), filter_)
        return _servable(self._service, answers, options, depth, filter_)


def _servable(
    service: Service, answers: Answers, options: AnswerOptions, depth: int, filter_: Filter
) -> Answers:
    """For each request, the first `depth` items that may be shown."""
    return answers.first(service.servable(answers.keys, filter_, options), depth)
