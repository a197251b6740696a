"""Bounds on what clients can hold of a server: connections, waiting time and buffered bytes.

uvicorn has none of these. When a bound is reached, the connections that have kept the server waiting longest
are closed, so that idle and stalled clients never keep out those that work.
"""

import asyncio
import time
from http import HTTPStatus
from operator import attrgetter
from typing import Any

import msgspec
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from ...embedstore.open_files import open_file_limit

MAX_CONNECTIONS = 4096
"""For each process, and never more than half of its limit on open files."""
MAX_BUFFERED_BYTES = 128 * 2**20
"""The most that each process holds of unanswered requests and unsent replies."""
MAX_HEAD_BYTES = 128 * 2**10
MAX_PIPELINED = 64
REQUEST_SECONDS = 30
"""From a request's first byte to its last."""
IDLE_SECONDS = 75
"""Longer than proxies and clients keep an idle connection, so that it is never closed under a request."""
SWEEP_SECONDS = 1.0
SPARE_SHARE = 1 / 16
"""At a bound, this share of it is freed at once."""


class Connections:
    """The open connections of one server. Only its event loop may use it."""

    def __init__(self) -> None:
        self.open: set[BoundedConnection] = set()
        self.buffered = 0
        self._most = min(MAX_CONNECTIONS, open_file_limit() // 2)
        self._sweep: asyncio.TimerHandle | None = None

    def add(self, connection: "BoundedConnection") -> None:
        """Take in a new `connection`. If there are then too many, drop those that have waited longest."""
        self.open.add(connection)
        if len(self.open) > self._most:
            for waiting in self._longest_waiting():
                if len(self.open) > self._most * (1 - SPARE_SHARE):
                    waiting.drop(HTTPStatus.SERVICE_UNAVAILABLE, "the server has too many connections")
        self._sweep = self._sweep or connection.loop.call_later(SWEEP_SECONDS, self._drop_overdue)

    def free_bytes(self) -> None:
        for waiting in self._longest_waiting():
            if waiting.buffered and self.buffered > MAX_BUFFERED_BYTES * (1 - SPARE_SHARE):
                waiting.drop(HTTPStatus.SERVICE_UNAVAILABLE, "the server holds too many unfinished requests")

    def _longest_waiting(self) -> list["BoundedConnection"]:
        return sorted(filter(attrgetter("is_waiting"), self.open), key=attrgetter("waiting_since"))

    def _drop_overdue(self) -> None:
        now = time.monotonic()
        for connection in list(self.open):
            allowed = REQUEST_SECONDS if connection.is_in_request else IDLE_SECONDS
            if connection.is_waiting and now - connection.waiting_since > allowed:
                connection.drop(
                    HTTPStatus.REQUEST_TIMEOUT, f"the request took over {allowed} seconds to come"
                )
        self._sweep = asyncio.get_running_loop().call_later(SWEEP_SECONDS, self._drop_overdue)


class _JoinedWrites:
    """A transport that holds all that is written to it until it is flushed.

    uvicorn writes a reply's head and body apart, and the second system call costs as much as the first.
    """

    def __init__(self, transport: asyncio.Transport) -> None:
        self._transport = transport
        self._parts: list[bytes] = []
        self.write = self._parts.append

    def flush(self) -> None:
        if self._parts:
            if not self._transport.is_closing():
                self._transport.write(b"".join(self._parts))
            self._parts.clear()

    def close(self) -> None:
        self.flush()
        self._transport.close()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)


class BoundedConnection(HttpToolsProtocol):
    """uvicorn's HTTP protocol, which keeps its `Connections` told of what it holds."""

    def __init__(self, all_connections: Connections, **arguments: Any) -> None:
        super().__init__(**arguments)
        self._all = all_connections
        self.buffered = 0
        self.waiting_since = time.monotonic()
        self.is_in_request = False
        """Whether a request has begun to come, and has not ended."""
        self._request_head: int | None = None
        """While the head of a request is coming, how many of its bytes came in reads that did not end it."""

    @property
    def is_waiting(self) -> bool:
        """Whether the next move is the client's: to send a request or the rest of one, or to read a reply."""
        return self.is_in_request or not self._owes_reply or self.flow.write_paused

    @property
    def _owes_reply(self) -> bool:
        return bool(self.cycle and not self.cycle.response_complete)

    def drop(self, status: HTTPStatus, cause: str) -> None:
        """Close at once. A client that is sending a request, and has no reply yet, is told why."""
        is_unanswered = self._request_head is not None or self._owes_reply
        if self.is_in_request and is_unanswered and not self.transport.is_closing():
            body = msgspec.json.encode({"error": cause})
            head = f"HTTP/1.1 {status.value} {status.phrase}\r\ncontent-type: application/json\r\n"
            self.transport.write(
                f"{head}content-length: {len(body)}\r\nconnection: close\r\n\r\n".encode() + body
            )
        self.transport.abort()
        self._all.open.discard(self)
        self._hold(0)

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._replies = _JoinedWrites(transport)
        self._all.add(self)

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._all.open.discard(self)
        self._hold(0)

    def data_received(self, data: bytes | memoryview) -> None:
        self._replies.flush()  # uvicorn may refuse the data, and that must not overtake a reply
        self._hold(self.buffered + len(data))
        super().data_received(bytes(data))  # older uvicorns take only bytes, which this does not copy
        if self._request_head is not None:
            self._request_head += len(data)
            if self._request_head > MAX_HEAD_BYTES:
                cause = f"the URL and headers are over {MAX_HEAD_BYTES // 2**10} KB"
                self.drop(HTTPStatus.REQUEST_HEADER_FIELDS_TOO_LARGE, cause)
        if self._all.buffered > MAX_BUFFERED_BYTES:
            self._all.free_bytes()

    def eof_received(self) -> None:
        self._replies.flush()  # a client may stop sending and still read

    def on_message_begin(self) -> None:
        if len(self.pipeline) >= MAX_PIPELINED:
            raise ValueError("too many requests wait on one connection")  # uvicorn answers 400, and closes
        super().on_message_begin()
        self.is_in_request = True
        self._request_head = 0
        self.waiting_since = time.monotonic()

    def on_headers_complete(self) -> None:
        self._request_head = None
        super().on_headers_complete()
        if not self.expect_100_continue:  # that interim reply must go out by itself
            self.cycle.transport = self._replies  # type: ignore[assignment]

    def on_message_complete(self) -> None:
        self.is_in_request = False
        super().on_message_complete()
        if not self._owes_reply:  # it was refused early, and the rest of its body was thrown away
            self._hold(self.transport.get_write_buffer_size())

    def on_response_complete(self) -> None:
        # A batch's replies go out one right after another. Between other work, each would wake the client.
        self.loop.call_soon(self._send_reply)
        self.waiting_since = time.monotonic()
        if self.pipeline:
            super().on_response_complete()
        elif not self.transport.is_closing():  # without uvicorn's timer, as the sweep closes idle connections
            self.flow.resume_reading()

    def shutdown(self) -> None:
        self._replies.flush()
        super().shutdown()

    def _send_reply(self) -> None:
        self._replies.flush()
        if not self.transport.is_closing():
            has_more = self.is_in_request or self._owes_reply
            self._hold(self.transport.get_write_buffer_size() + (self.buffered if has_more else 0))
        if self._all.buffered > MAX_BUFFERED_BYTES:
            self._all.free_bytes()

    def resume_writing(self) -> None:
        super().resume_writing()
        if not (self.is_in_request or self._owes_reply):
            self._hold(0)

    def _hold(self, size: int) -> None:
        self._all.buffered += size - self.buffered
        self.buffered = size
