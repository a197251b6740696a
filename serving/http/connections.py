"""A server's connections, and the bounds on what clients can hold of it: their number, time and bytes.

When a bound is reached, the connections that have kept the server waiting longest are closed, so that idle
and stalled clients never keep out those that work.
"""

import asyncio
import socket
import time
from concurrent.futures import Future
from functools import partial
from operator import attrgetter
from typing import cast

from ...embedstore.open_files import open_file_limit
from .access import BACKLOG
from .guard import Guard
from .messages import CONTINUE, RequestParser, encoded
from .router import Reply, as_json

MAX_CONNECTIONS = 4096
"""For each process, and never more than half of its limit on open files."""
MAX_BUFFERED_BYTES = 128 * 2**20
"""The most that each process holds of unanswered requests and unsent replies."""
REQUEST_SECONDS = 30
"""From a request's first byte to its last."""
IDLE_SECONDS = 75
"""Longer than proxies and clients keep an idle connection, so that it is never closed under a request."""
DRAIN_SECONDS = 10
"""How long a stopping server waits for the requests under way."""
SWEEP_SECONDS = 1.0
SPARE_SHARE = 1 / 16
"""At a bound, this share of it is freed at once."""


async def serve(listener: socket.socket, guard: Guard, stop: Future[None]) -> None:
    """Answer until `stop` is done. Then close the `listener`, and finish the requests under way."""
    connections = Connections()
    loop = asyncio.get_running_loop()
    server = await loop.create_server(partial(Connection, connections, guard), sock=listener, backlog=BACKLOG)
    stopped = asyncio.wrap_future(stop)
    while not stopped.done():
        connections.drop_overdue()
        await asyncio.wait([stopped], timeout=SWEEP_SECONDS)
    server.close()
    await connections.drain()


class Connections:
    """The open connections of one server. Only its event loop may use it."""

    def __init__(self) -> None:
        self.open: set[Connection] = set()
        self.buffered = 0
        self._most = min(MAX_CONNECTIONS, open_file_limit() // 2)

    def add(self, connection: "Connection") -> None:
        """Take in a new `connection`. If there are then too many, drop those that have waited longest."""
        self.open.add(connection)
        if len(self.open) > self._most:
            for waiting in self._longest_waiting():
                if len(self.open) > self._most * (1 - SPARE_SHARE):
                    waiting.drop(503, "the server has too many connections")

    def free_bytes(self) -> None:
        for waiting in self._longest_waiting():
            if waiting.buffered and self.buffered > MAX_BUFFERED_BYTES * (1 - SPARE_SHARE):
                waiting.drop(503, "the server holds too many unfinished requests")

    def drop_overdue(self) -> None:
        now = time.monotonic()
        for waiting in self._longest_waiting():
            allowed = REQUEST_SECONDS if waiting.is_in_request else IDLE_SECONDS
            if now - waiting.waiting_since > allowed:
                waiting.drop(408, f"the request took over {allowed} seconds to come")

    async def drain(self) -> None:
        """Close each connection once its requests are answered, and all after `DRAIN_SECONDS`."""
        deadline = time.monotonic() + DRAIN_SECONDS
        while self.open and time.monotonic() < deadline:
            for connection in list(self.open):
                connection.finish()
            await asyncio.sleep(0.01)
        for connection in list(self.open):
            connection.drop(503, "the server is stopping")

    def _longest_waiting(self) -> list["Connection"]:
        return sorted(filter(attrgetter("is_waiting"), self.open), key=attrgetter("waiting_since"))


class Connection(asyncio.Protocol):
    """Answers one client's requests, one at a time and in order."""

    def __init__(self, all_connections: Connections, guard: Guard) -> None:
        self.buffered = 0
        self._all = all_connections
        self._guard = guard
        self._loop = asyncio.get_running_loop()
        self._parser = RequestParser(guard.check)
        self._answering: asyncio.Task[Reply] | None = None
        self._replied_at = time.monotonic()
        self._is_writing_paused = False

    @property
    def is_waiting(self) -> bool:
        """Whether the next move is the client's: to send a request or the rest of one, or to read a reply."""
        return not self._answering

    @property
    def is_in_request(self) -> bool:
        """Whether it waits for the rest of a request."""
        return bool(self._parser.begun_at) and not self._is_writing_paused

    @property
    def waiting_since(self) -> float:
        return max(self._replied_at, self._parser.begun_at or 0)

    def drop(self, status: int, cause: str) -> None:
        """Close at once. A client that is sending a request, and has had all earlier replies, is told why."""
        is_next = self.is_waiting and self.is_in_request
        if is_next and self._parser.is_unanswered and not self._transport.is_closing():
            self._transport.write(encoded(as_json({"error": cause}, status), is_last=True))
        self._transport.abort()
        self.connection_lost(None)

    def finish(self) -> None:
        """Take no new request, and close after the last reply."""
        self._parser.end_after_body()
        self._advance()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._all.add(self)

    def connection_lost(self, exc: Exception | None) -> None:
        self._parser.end()
        self._parser.requests.clear()
        self._all.open.discard(self)
        self._hold(0)

    def data_received(self, data: bytes) -> None:
        self._parser.feed(data)
        if self._is_busy:  # the client has not waited for its reply, so it must wait now
            self._transport.pause_reading()
        self._advance()

    def eof_received(self) -> bool:
        self._parser.end()
        self._advance()
        return True  # a client may stop sending and still read

    def pause_writing(self) -> None:
        self._is_writing_paused = True

    def resume_writing(self) -> None:
        self._is_writing_paused = False
        self._advance()

    @property
    def _is_busy(self) -> bool:
        return bool(self._answering) or self._is_writing_paused

    def _advance(self) -> None:
        if self._transport.is_closing():
            return
        self._hold(self._parser.held_bytes + self._transport.get_write_buffer_size())
        if not self._is_busy:
            self._take_next_step()
        if self._all.buffered > MAX_BUFFERED_BYTES:
            self._all.free_bytes()

    def _take_next_step(self) -> None:
        """Answer a request, or else close, or else wait for the client."""
        requests = self._parser.requests
        if requests and requests[0].is_ready:
            self._answering = self._loop.create_task(self._guard.answer(requests[0]))
            # Callbacks run in the loop's next turn, so a batch's replies go out in a row.
            # Between other work, each would wake the client.
            self._answering.add_done_callback(self._send)
        elif self._parser.has_ended:
            self._transport.close()
        else:
            self._transport.resume_reading()
            if requests and requests[0].awaits_continue:
                requests[0].awaits_continue = False
                self._transport.write(CONTINUE)

    def _send(self, answered: asyncio.Task[Reply]) -> None:
        self._answering = None
        if self._transport.is_closing():
            return
        request = self._parser.requests.popleft()
        is_last = not request.keep_alive or (self._parser.has_ended and not self._parser.requests)
        self._transport.write(encoded(answered.result(), is_last=is_last, has_body=request.method != "HEAD"))
        self._replied_at = time.monotonic()
        self._advance()

    def _hold(self, size: int) -> None:
        self._all.buffered += size - self.buffered
        self.buffered = size
