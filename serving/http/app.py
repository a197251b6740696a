"""The routes."""

from typing import Annotated

import msgspec
from fastapi import FastAPI, Query, Request, Response
from prometheus_client import CONTENT_TYPE_LATEST

from ...errors import GyrecError, InputError
from ...monitoring.metrics import Metrics
from ..recommender import MAX_K, Answers, Recommender, UnknownItemError
from ..search_route import add_search_route
from ..searcher import Searcher

K = Annotated[int, Query(ge=1, le=MAX_K)]


def create_app(recommender: Recommender, metrics: Metrics) -> FastAPI:
    app = FastAPI(title="gyrec", docs_url=None, redoc_url=None)

    @app.exception_handler(GyrecError)
    def explain(_: Request, error: GyrecError) -> Response:
        status = 404 if isinstance(error, UnknownItemError) else 400 if isinstance(error, InputError) else 503
        return _json({"error": str(error)}, status)

    @app.get("/v1/recommend")
    def recommend(user: str, k: K = 10) -> Response:
        return _answer(recommender.recommend([user], k))

    @app.get("/v1/similar")
    def similar(item: str, k: K = 10) -> Response:
        return _answer(recommender.similar([item], k))

    add_search_route(app, Searcher(recommender.reader.path))

    @app.get("/healthz")
    def healthz() -> Response:
        return _json({"status": "ok"})

    @app.get("/readyz")
    def readyz() -> Response:
        return _json({"generation": recommender.view.index.generation.number})

    @app.get("/metrics")
    def prometheus() -> Response:
        return Response(metrics.render(), media_type=CONTENT_TYPE_LATEST)

    return app


def _answer(answers: Answers) -> Response:
    results = zip(answers.ids, answers.scores.tolist(), strict=True)
    items = [{"item_id": item, "score": score} for item, score in results]
    return _json({"items": items, "generation": answers.generation})


def _json(content: object, status: int = 200) -> Response:
    return Response(msgspec.json.encode(content), status, media_type="application/json")
