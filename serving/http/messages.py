"""HTTP/1.1 messages: from a connection's bytes to its requests, and from a reply to bytes.

httptools does the parsing. An ASGI server in between would add a tenth to the time of a recommendation.
"""

import time
from collections import deque
from collections.abc import Callable
from email.utils import formatdate
from functools import lru_cache
from http import HTTPStatus
from typing import Any
from urllib.parse import unquote

import httptools
import msgspec

from .router import HttpError, Reply

MAX_URL_BYTES = 2**16 - 1
"""httptools cannot take a longer one apart."""
MAX_HEAD_BYTES = 128 * 2**10
HEADER_OVERHEAD = 100
"""About the bytes that Python needs for a header, besides its text."""
MAX_BODY_BYTES = 8 * 2**20
MAX_PIPELINED = 64
CONTINUE = b"HTTP/1.1 100 Continue\r\n\r\n"
SAFETY_HEADERS = {
    "cache-control": "no-store",
    # The catalog's pictures lie on the shop's own servers.
    "content-security-policy": (
        "default-src 'self'; img-src data: http: https:; base-uri 'none'; frame-ancestors 'none'"
    ),
    "cross-origin-resource-policy": "same-origin",
    "x-content-type-options": "nosniff",
}


class HttpRequest(msgspec.Struct):
    """A request whose head has come."""

    method: str = ""
    path: str = ""
    query: bytes = b""
    headers: dict[bytes, bytes] = {}
    head_bytes: int = 0
    keep_alive: bool = False
    awaits_continue: bool = False
    """Whether the client waits for `CONTINUE` before it sends the body."""
    body: bytearray = bytearray()
    refusal: HttpError | None = None
    is_ready: bool = False
    """Whether it can be answered: it has come whole, or it is refused."""

    def refuse(self, error: HttpError) -> None:
        """The rest of its body is then read and thrown away, or the client might never see the reply."""
        self.refusal = error.with_traceback(None)
        self.is_ready = True
        self.body.clear()
        if self.awaits_continue:  # nobody knows whether that client will send its body
            self.keep_alive = False


class RequestParser:
    """Reads one connection. httptools calls the methods whose names begin with `on_`."""

    def __init__(self, check: Callable[[HttpRequest], None]) -> None:
        """`check` sees each request before its body, and may raise `HttpError`."""
        self.requests: deque[HttpRequest] = deque()
        """In order. The caller removes each once it is answered. Only the last may not be ready."""
        self.begun_at: float | None = None
        """While a request is coming, when its first byte came."""
        self.has_ended = False
        """Whether no more requests will come."""
        self._check = check
        self._parser: Any = httptools.HttpRequestParser(self)
        self._url = b""
        self._headers: dict[bytes, bytes] = {}
        self._head_bytes = 0
        self._last_read_bytes = 0
        self._undelivered_bytes = 0
        """Of the reads since the last that ended a head or brought some body. httptools may hold them all."""
        self._incoming: HttpRequest | None = None
        """The request whose body is coming."""

    @property
    def is_unanswered(self) -> bool:
        """Whether a request is coming that has not been refused."""
        return bool(self.begun_at) and not (self._incoming and self._incoming.is_ready)

    @property
    def held_bytes(self) -> int:
        """About how much memory its `requests` and an unfinished head take."""
        held = self._undelivered_bytes
        if self.begun_at and not self._incoming:
            held = max(held, self._last_read_bytes, self._head_bytes)
        for request in self.requests:
            held += request.head_bytes + len(request.body)
        return held

    def feed(self, data: bytes) -> None:
        """Take the next bytes. What is not HTTP becomes a last, refused request."""
        if self.has_ended:
            return
        self._last_read_bytes = len(data)
        self._undelivered_bytes += len(data)
        try:
            self._parser.feed_data(data)
            _check_head(self._undelivered_bytes)
        except httptools.HttpParserUpgrade as upgrade:
            self._decline_upgrade(data[upgrade.args[0] :])
        except (httptools.HttpParserError, HttpError) as error:
            self.end(_refusal_for(error))

    def end(self, refusal: HttpError | None = None) -> None:
        """Read no more. A request that is cut off gets the `refusal`, if there is one."""
        if self._incoming and not self._incoming.is_ready:
            self.requests.pop()
        if refusal and self.is_unanswered and not self.has_ended:
            self.requests.append(HttpRequest(refusal=refusal, is_ready=True))
        self.has_ended = True
        self.begun_at = self._incoming = None
        self._parser = None  # it refers back to this one, which would keep both until a garbage collection

    def end_after_body(self) -> None:
        """Read no more than the rest of a body that is coming and wanted."""
        if self._incoming and not self._incoming.refusal:
            self._incoming.keep_alive = False
        else:
            self.end()

    def on_message_begin(self) -> None:
        if self.has_ended:
            raise HttpError(400, "a request follows the connection's last")
        self.begun_at = time.monotonic()
        if len(self.requests) >= MAX_PIPELINED:
            raise HttpError(400, f"over {MAX_PIPELINED} requests wait on one connection")

    def on_url(self, part: bytes) -> None:
        self._url += part
        self._head_bytes = len(self._url)
        if self._head_bytes > MAX_URL_BYTES:
            raise HttpError(414, "the URL is over 64 KB; send a POST")

    def on_header(self, name: bytes, value: bytes) -> None:
        if not self._incoming:  # one that follows the body has not been checked
            self._headers[name.lower()] = value.strip()
            self._head_bytes += len(name) + len(value) + HEADER_OVERHEAD
            _check_head(self._head_bytes)

    def on_headers_complete(self) -> None:
        parser = self._parser
        if parser.should_upgrade():
            return
        head_bytes = self._head_bytes
        target, headers = self._take_head()
        url = httptools.parse_url(target)
        self._incoming = request = HttpRequest(
            method=parser.get_method().decode(),
            path=unquote((url.path or b"/").decode("ascii")),
            query=url.query or b"",
            headers=headers,
            head_bytes=head_bytes,
            keep_alive=parser.should_keep_alive() and parser.get_http_version() == "1.1",
            awaits_continue=b"expect" in headers,
        )
        self.requests.append(request)
        try:
            self._check(request)
            _check_body(int(headers.get(b"content-length", 0)))
        except HttpError as error:
            request.refuse(error)

    def on_body(self, part: bytes) -> None:
        self._undelivered_bytes = 0
        if (request := self._incoming) and not request.refusal:
            request.body += part
            try:
                _check_body(len(request.body))
            except HttpError as error:
                request.refuse(error)

    def on_message_complete(self) -> None:
        self._undelivered_bytes = 0
        if request := self._incoming:
            request.is_ready = True
            self.has_ended = not request.keep_alive
            self.begun_at = self._incoming = None

    def _take_head(self) -> tuple[bytes, dict[bytes, bytes]]:
        head = self._url, self._headers
        self._url = b""
        self._headers = {}
        self._head_bytes = self._undelivered_bytes = 0
        return head

    def _decline_upgrade(self, rest: bytes) -> None:
        """Parse the head again without its offer, as httptools has skipped the body.

        Java's client offers HTTP/2 unasked.
        """
        target, headers = self._take_head()
        if headers.pop(b"upgrade", None) is None:
            self.end(HttpError(400, "this server is no proxy"))
            return
        version = self._parser.get_http_version().encode()
        line = b"%s %s HTTP/%s" % (self._parser.get_method(), target, version)
        self._parser = httptools.HttpRequestParser(self)
        self.feed(b"\r\n".join([line, *map(b": ".join, headers.items()), b"", rest]))


def encoded(reply: Reply, *, is_last: bool, has_body: bool = True) -> bytes:
    """The whole response. `is_last` tells the client that the connection will be closed."""
    head = _usual_head(reply.status, reply.media_type, int(time.time()))
    for name, value in reply.headers.items():
        head += f"{name.lower()}: {value}\r\n".encode()
    if is_last:
        head += b"connection: close\r\n"
    return b"%scontent-length: %d\r\n\r\n%s" % (head, len(reply.body), reply.body if has_body else b"")


@lru_cache(maxsize=16)
def _usual_head(status: int, media_type: str, now: int) -> bytes:
    headers = {"date": formatdate(now, usegmt=True), "content-type": media_type, **SAFETY_HEADERS}
    lines = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
    return f"HTTP/1.1 {status} {HTTPStatus(status).phrase}\r\n{lines}".encode()


def _refusal_for(error: Exception) -> HttpError:
    for cause in (error, error.__context__):  # httptools wraps what is raised in its calls
        if isinstance(cause, HttpError):
            return cause.with_traceback(None)
    if isinstance(error, httptools.HttpParserInvalidURLError):
        return HttpError(400, "the URL is not valid; percent-encode its spaces and special characters")
    return HttpError(400, "the request is not HTTP")


def _check_head(size: int) -> None:
    if size > MAX_HEAD_BYTES:
        raise HttpError(431, f"the URL and headers are over {MAX_HEAD_BYTES // 2**10} KB")


def _check_body(size: int) -> None:
    if size > MAX_BODY_BYTES:
        raise HttpError(413, f"the body is over {MAX_BODY_BYTES // 2**20} MB; send it in parts")
