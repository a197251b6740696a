"""Search over HTTP."""

from typing import Annotated

import msgspec
from fastapi import FastAPI, Query, Response

from .recommender import MAX_K
from .search import Target
from .searcher import MAX_CLICKED, Searcher

MAX_QUERY = 1000


def add_search_route(app: FastAPI, searcher: Searcher) -> None:
    @app.get("/v1/search")
    def search(
        q: Annotated[str, Query(max_length=MAX_QUERY)],
        clicked: Annotated[tuple[str, ...], Query(max_length=MAX_CLICKED)] = (),
        k: Annotated[int, Query(ge=1, le=MAX_K)] = 10,
        target: Target = "items",
        explain: bool = False,
    ) -> Response:
        """Repeat `clicked` for each item that the visitor has just clicked."""
        generation, rows = searcher.search([q], k, target, clicked=[clicked], explain=explain)
        answer = {"items": rows.drop("request", "query", "rank").to_dicts(), "generation": generation}
        return Response(msgspec.json.encode(answer), media_type="application/json")
