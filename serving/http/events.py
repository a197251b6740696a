"""Events from those who have no Kafka."""

import asyncio
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

import msgspec
from fastapi import FastAPI, Request, Response
from starlette.exceptions import HTTPException

from ...errors import GyrecError, InputError
from .guard import as_json
from .schemas import MAX_EVENTS, Event, Receipt

Rejections = list[tuple[int, str]]
"""The place and the reason of each rejected event."""
Post = Callable[[list[bytes]], Future[Rejections]]
"""Takes JSON events. The future is done once they are durable."""


class OverloadedError(GyrecError):
    """Events come faster than they are learned."""


def add_events(app: FastAPI, post: Post | None) -> None:
    schema = {"type": "array", "maxItems": MAX_EVENTS, "items": Event.model_json_schema()}
    body = {"requestBody": {"required": True, "content": {"application/json": {"schema": schema}}}}

    @app.post("/v1/events", response_model=Receipt, openapi_extra=body)
    async def events(request: Request) -> Response:
        """Learn from events. The answer comes once they are on disk, and count in their users' answers.

        They train the recommender, not the search model. Only `gyrec run` takes them.
        """
        if not post:
            raise HTTPException(405, "`gyrec serve` only reads; post events to `gyrec run`", {"Allow": ""})
        messages = _split(await request.body())
        rejected = await asyncio.wrap_future(post(messages)) if messages else []
        receipt: dict[str, Any] = {
            "accepted": len(messages) - len(dict(rejected)),
            "rejected": [{"index": index, "reason": reason} for index, reason in rejected],
        }
        if rejected and not receipt["accepted"]:
            return as_json(
                {"error": f"every event was rejected, the first for: {rejected[0][1]}", **receipt}, 400
            )
        return as_json(receipt)


def _split(body: bytes) -> list[bytes]:
    try:
        events = msgspec.json.decode(body.removeprefix(b"\xef\xbb\xbf"), type=list[msgspec.Raw])
    except (msgspec.DecodeError, RecursionError) as error:
        raise InputError(f"the body must be a JSON array of events: {error}") from error
    if len(events) > MAX_EVENTS:
        raise HTTPException(413, f"{len(events):,} events are more than {MAX_EVENTS:,}; send them in parts")
    return list(map(bytes, events))
