"""What every request goes through: access, the size of its body, safety headers and timing."""

import time
from collections.abc import Mapping
from functools import cache

import msgspec
from prometheus_client import Histogram
from starlette.exceptions import HTTPException
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from .access import Access

MAX_BODY_BYTES = 8 * 2**20
HEADERS = [
    (b"cache-control", b"no-store"),
    (
        b"content-security-policy",
        b"default-src 'self'; img-src data:; base-uri 'none'; frame-ancestors 'none'",
    ),
    (b"cross-origin-resource-policy", b"same-origin"),
    (b"x-content-type-options", b"nosniff"),
]


class Guard:
    def __init__(self, app: ASGIApp, access: Access, seconds: Histogram) -> None:
        self._app, self._access, self._seconds = app, access, cache(seconds.labels)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        started, headers = time.perf_counter(), dict(scope["headers"])

        async def answer(message: Message) -> None:
            if "status" in message:
                message["headers"] = [*message["headers"], *HEADERS]
                route = getattr(scope.get("route"), "path", "other")  # never the client's own text
                self._seconds(route, message["status"]).observe(time.perf_counter() - started)
            await send(message)

        try:
            self._access.check(scope["path"], headers)
            if scope["method"] == "POST":
                receive = _limited(receive, headers)
        except HTTPException as refusal:
            await as_json({"error": refusal.detail}, refusal.status_code, refusal.headers)(
                scope, receive, answer
            )
        else:
            await self._app(scope, receive, answer)


def as_json(content: object, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    return Response(msgspec.json.encode(content), status, headers, "application/json")


def _limited(receive: Receive, headers: Mapping[bytes, bytes]) -> Receive:
    _check_size(int(headers.get(b"content-length", 0)))
    # No form can send this type, and another origin's script must ask first.
    if headers.get(b"content-type", b"").partition(b";")[0].strip().lower() != b"application/json":
        raise HTTPException(415, "send JSON, with `Content-Type: application/json`")
    size = 0

    async def counted() -> Message:
        nonlocal size
        message = await receive()
        _check_size(size := size + len(message.get("body", b"")))
        return message

    return counted


def _check_size(size: int) -> None:
    if size > MAX_BODY_BYTES:
        raise HTTPException(413, f"the body is over {MAX_BODY_BYTES // 2**20} MB; send it in parts")
