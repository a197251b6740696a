"""What every request goes through on the way to its route: the checks of access and type, and the timing."""

import time
from functools import cache

from prometheus_client import Histogram

from .access import Access
from .messages import HttpRequest
from .router import HttpError, Reply, Router


class Guard:
    """Checks a request by its head, hands it to the router, and times the reply."""

    def __init__(self, router: Router, access: Access, request_seconds: Histogram) -> None:
        self._router = router
        self._access = access
        self._seconds = cache(request_seconds.labels)

    def check(self, request: HttpRequest) -> None:
        """Raises `HttpError` if the request may not be answered."""
        self._access.check(request.path, request.headers)
        if request.method == "POST":
            # No form can send this type, and another origin's script must ask first.
            media_type = request.headers.get(b"content-type", b"").partition(b";")[0]
            if media_type.strip().lower() != b"application/json":
                raise HttpError(415, "send JSON, with `Content-Type: application/json`")

    async def answer(self, request: HttpRequest) -> Reply:
        """The reply to a request that is ready."""
        started = time.perf_counter()
        path = request.path
        if request.refusal:
            reply = self._router.refusal(request.refusal)
        else:
            reply = await self._router.respond(request.method, path, request.query, bytes(request.body))
        route = path if path in self._router.paths else "other"  # never the client's own text
        self._seconds(route, reply.status).observe(time.perf_counter() - started)
        return reply
