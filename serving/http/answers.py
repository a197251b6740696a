"""Recommend, similar and search, one request at a time or in batches."""

from collections.abc import Callable, Sequence
from typing import Annotated, Any

from fastapi import FastAPI, Query, Response
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException

from ...errors import InputError
from ..recommender import Answers
from ..search.retrieval import Target
from ..service import Service
from . import schemas as s
from .guard import as_json

QUICK_K = 100
Result = dict[str, Any]
Found = tuple[int, list[list[Result]]]
"""The generation, and each request's results."""


def add_answers(app: FastAPI, service: Service) -> None:
    def recommend(users: list[str], visits: list[list[str]], options: s.Personal) -> Found:
        if users and visits:
            raise InputError("name users or give visitors' recent items, not both")
        count, recommender = _counted(users or visits, options), service.recommender
        asked = options.k, options.filter
        if users:
            answers = recommender.recommend(users, *asked, features=options.features, explain=options.explain)
        else:
            answers = recommender.recommend_after(
                visits, *asked, features=options.features, explain=options.explain
            )
        return arranged(answers, count)

    def similar(items: list[str], options: s.Options) -> Found:
        count = _counted(items, options)
        answers = service.recommender.similar(items, options.k, options.filter, explain=options.explain)
        return arranged(answers, count)

    def search(queries: list[str], clicked: list[list[str]], target: Target, options: s.Options) -> Found:
        count = _counted(queries, options)
        generation, rows = service.searcher.search(
            queries, options.k, target, options.filter, clicked=clicked, explain=options.explain
        )
        requests, ids, scores = (rows[name].to_list() for name in ("request", "item_id", "score"))
        why = rows["keys"].to_list() if options.explain else None
        return generation, _grouped(count, requests, ids, scores, why, service.searcher.titles)

    def arranged(answers: Answers, count: int) -> Found:
        requests, ids, scores = (
            column.tolist() for column in (answers.requests, answers.ids, answers.scores)
        )
        return answers.generation, _grouped(
            count, requests, ids, scores, answers.why, service.recommender.titles
        )

    def split_lists(ask: s.Options) -> None:
        """In a URL, `a,b` is two values, unless something really has that name."""
        for name in ask.model_fields_set & {"category", "allow", "deny", "recent", "clicked"}:
            exists = service.has_category if name == "category" else service.has_item
            lists = (
                text.split(",") if "," in text and not exists(text) else [text] for text in getattr(ask, name)
            )
            setattr(ask, name, [value for values in lists for value in values if value])

    @app.get("/v1/recommend", response_model=s.Answer, name="recommend")
    async def recommend_one(ask: Annotated[s.Recommend, Query()]) -> Response:
        """The best items for a user or a visitor. With neither, or an unknown one, what is trending."""
        split_lists(ask)
        users, visits = [ask.user] if ask.user else [], [ask.recent] if ask.recent or not ask.user else []
        if _is_quick(ask):
            return _one(recommend(users, visits, ask))
        return _one(await run_in_threadpool(recommend, users, visits, ask))

    @app.get("/v1/similar", response_model=s.Answer, name="similar")
    async def similar_one(ask: Annotated[s.Similar, Query()]) -> Response:
        """The items most like one, favouring those that are popular now."""
        split_lists(ask)
        if _is_quick(ask):
            return _one(similar([ask.item], ask))
        return _one(await run_in_threadpool(similar, [ask.item], ask))

    @app.get("/v1/search", response_model=s.Answer, name="search")
    def search_one(ask: Annotated[s.Search, Query()]) -> Response:
        """Items or ads for a query, and for what the visitor has just clicked."""
        split_lists(ask)
        return _one(search([ask.q], [ask.clicked], ask.target, ask))

    @app.post("/v1/recommend", response_model=s.BatchAnswer)
    def recommend_many(ask: s.RecommendMany) -> Response:
        """Recommendations for many users or visitors at once."""
        return _many(recommend(ask.users, ask.visits, ask))

    @app.post("/v1/similar", response_model=s.BatchAnswer)
    def similar_many(ask: s.SimilarMany) -> Response:
        """The nearest items to each of many."""
        return _many(similar(ask.items, ask))

    @app.post("/v1/search", response_model=s.BatchAnswer)
    def search_many(ask: s.SearchMany) -> Response:
        """Items or ads for many queries at once."""
        return _many(search(ask.queries, ask.clicked, ask.target, ask))


def _grouped(
    count: int,
    requests: list[int],
    ids: list[str],
    scores: list[float],
    why: list[list[Any]] | None,
    titles: Callable[[list[str]], list[str | None]],
) -> list[list[Result]]:
    named: list[Result] = [{"item_id": item, "score": score} for item, score in zip(ids, scores, strict=True)]
    groups: list[list[Result]] = [[] for _ in range(count)]
    for request, result in zip(requests, named, strict=True):
        groups[request].append(result)
    if why:
        for result, reasons in zip(named, why, strict=True):
            result["why"] = reasons
        items = [reason for reasons in why for reason in reasons if reason["kind"] == "item"]
        named, ids = named + items, ids + [reason["key"] for reason in items]
    for entry, title in zip(named, titles(ids), strict=True):
        if title:
            entry["title"] = title
    return groups


def _is_quick(options: s.Options) -> bool:
    """Then the event loop answers it, as handing it to a thread would take about as long."""
    return options.k <= QUICK_K and not (options.category or options.allow or options.explain)


def _counted(requests: Sequence[object], options: s.Options) -> int:
    if len(requests) * options.k > s.MAX_RESULTS:
        raise HTTPException(413, f"requests times k is over {s.MAX_RESULTS:,}; send smaller batches")
    return len(requests)


def _one(found: Found) -> Response:
    return as_json({"items": found[1][0], "generation": found[0]})


def _many(found: Found) -> Response:
    return as_json({"results": [{"items": items} for items in found[1]], "generation": found[0]})
