"""The HTTP face: its routes, and how failures become answers."""

from collections.abc import Callable, Mapping
from importlib.metadata import version
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from prometheus_client import CONTENT_TYPE_LATEST
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from ...errors import GyrecError, InputError
from ...monitoring.metrics import Metrics
from ..recommender import UnknownItemError
from ..service import Service
from .answers import add_answers
from .events import OverloadedError, Post, add_events
from .guard import as_json
from .page import add_page
from .schemas import Problem

STATUSES = ((UnknownItemError, 404), (InputError, 400), (OverloadedError, 429), (GyrecError, 503))


def create_app(
    service: Service,
    metrics: Metrics,
    status: Callable[[], Mapping[str, Any]],
    post: Post | None,
) -> FastAPI:
    """To be served behind a `Guard`."""
    app = FastAPI(
        title="gyrec",
        version=version("gyrec"),
        description="Where the server has an API key, send it as `Authorization: Bearer KEY`.",
        docs_url=None,  # both viewers load scripts from other sites
        redoc_url=None,
        redirect_slashes=False,
        responses={codes: {"model": Problem} for codes in ("4XX", "503")},
        exception_handlers=dict.fromkeys(
            (GyrecError, HTTPException, RequestValidationError, ClientDisconnect), _explain
        ),
    )
    add_answers(app, service)
    add_events(app, post)
    add_page(app, service)

    @app.get("/v1/status", name="status")
    def store_status() -> Response:
        """As `gyrec status --json`, with `lag`, `index_age_seconds` and the number of `erasures`."""
        return as_json(status())

    @app.get("/healthz")
    def healthz() -> Response:
        """`ok`, or `degraded` with its `problems`. 503 if the trainer is `stuck`."""
        return as_json(*metrics.health.report())

    @app.get("/readyz")
    def readyz() -> Response:
        """The `generation` that is served. 503 until something has been published."""
        return as_json({"generation": service.generation()})

    @app.get("/metrics", response_class=Response)
    def prometheus() -> Response:
        """Metrics in Prometheus' text format."""
        return Response(metrics.render(), media_type=CONTENT_TYPE_LATEST)

    return app


async def _explain(_: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        return as_json({"error": error.detail}, error.status_code, error.headers)
    if isinstance(error, RequestValidationError):
        first = error.errors()[0]
        place = "body" if first["type"] == "json_invalid" else ".".join(map(str, first["loc"][1:])) or "body"
        cause = "no such parameter" if first["type"] == "extra_forbidden" else first["msg"]
        return as_json({"error": f"{place[:100]}: {cause}"}, 422)
    status = next((status for kind, status in STATUSES if isinstance(error, kind)), 400)
    return as_json({"error": str(error)}, status, {"Retry-After": "1"} if status >= 429 else None)
