"""Routes: from a method, a path and its input to a handler, and from what that gives or raises to a reply."""

import asyncio
import inspect
import logging
import re
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple
from urllib.parse import unquote_plus

import msgspec
from msgspec import inspect as schema

from ...errors import GyrecError, InputError

JSON = "application/json"
_log = logging.getLogger(__name__)


class HttpError(GyrecError):
    """A refusal with a status of its own."""

    def __init__(self, status: int, cause: str, headers: Mapping[str, str] | None = None) -> None:
        super().__init__(cause)
        self.status = status
        self.headers = headers or {}


class Reply(msgspec.Struct, gc=False):
    """An HTTP response, ready to send."""

    body: bytes
    status: int = 200
    media_type: str = JSON
    headers: Mapping[str, str] = {}


class Route(NamedTuple):
    """The handler's docstring describes the route in OpenAPI. Without one, the route is not listed."""

    method: str
    path: str
    handler: Callable[..., Any]
    """Takes the request, if there is one, and gives a `Reply` or what JSON can hold.

    An async one runs on the event loop, and any other in a thread.
    """
    request: Any = None
    """The type that the query of a GET, or the body of a POST, is checked against."""
    answer: Any = None
    """The type of the answer, for OpenAPI."""
    documented_request: Any = None
    """For OpenAPI, where the handler checks more than `request` says."""


class Router:
    """Finds a request's route, decodes its input, and turns the handler's result or error into a reply."""

    def __init__(self, routes: Sequence[Route], statuses: Mapping[type[GyrecError], int]) -> None:
        """`statuses` gives the HTTP status for each kind of error; the first that fits counts."""
        self.paths: dict[str, dict[str, Route]] = {}
        """The routes by path, and then by method."""
        self._statuses = statuses
        self._async_handlers = {
            route.handler for route in routes if inspect.iscoroutinefunction(route.handler)
        }
        for route in routes:
            self.paths.setdefault(route.path, {})[route.method] = route

    async def respond(self, method: str, path: str, query: bytes, body: bytes) -> Reply:
        """The reply to one request. Every failure becomes a reply too."""
        try:
            route = self._find(method, path)
            arguments = () if route.request is None else (_read_request(route, query, body),)
            if route.handler in self._async_handlers:
                result = await route.handler(*arguments)
            else:
                result = await asyncio.to_thread(route.handler, *arguments)
            return result if isinstance(result, Reply) else as_json(result)
        except GyrecError as error:
            return self.refusal(error)
        except asyncio.CancelledError:
            raise
        except BaseException:  # a panic in a library of Rust is no `Exception`
            _log.exception("%s %s failed", method, path)
            return as_json({"error": "the server failed; its log has the cause"}, 500)

    def refusal(self, error: GyrecError) -> Reply:
        """The reply that reports an error."""
        if isinstance(error, HttpError):
            return as_json({"error": str(error)}, error.status, error.headers)
        status = next(status for kind, status in self._statuses.items() if isinstance(error, kind))
        return as_json({"error": str(error)}, status, {"Retry-After": "1"} if status >= 429 else None)

    def _find(self, method: str, path: str) -> Route:
        if not (methods := self.paths.get(path)):
            raise HttpError(404, "Not Found")
        if method not in methods:
            raise HttpError(405, "Method Not Allowed", {"Allow": ", ".join(methods)})
        return methods[method]


def as_json(content: object, status: int = 200, headers: Mapping[str, str] | None = None) -> Reply:
    """A reply whose body is `content` as JSON."""
    return Reply(msgspec.json.encode(content), status, JSON, headers or {})


def _read_request(route: Route, query: bytes, body: bytes) -> Any:
    if query and route.method != "GET":  # a filter in the URL must not be ignored
        raise InputError(f"a {route.method} takes its parameters in the body, not in the URL")
    try:
        if route.method == "GET":
            return msgspec.convert(_parameters(query, route.request), route.request, strict=False)
        return msgspec.json.decode(body.removeprefix(b"\xef\xbb\xbf"), type=route.request, strict=False)
    except msgspec.ValidationError as error:
        raise HttpError(422, _explained(str(error))) from error
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise InputError(f"the body is not JSON: {error}") from error


def _parameters(query: bytes, request: type) -> dict[str, Any]:
    """A list may be given any number of times. Anything else only once, or a filter could be lost."""
    parameters: dict[str, Any] = {}
    lists = _list_fields(request)
    for pair in filter(None, query.decode(errors="replace").split("&")):
        name, _, value = pair.partition("=")
        if "%" in pair or "+" in pair:  # `parse_qsl` takes five times as long for those that have neither
            name = unquote_plus(name)
            value = unquote_plus(value)
        if name in lists:
            parameters.setdefault(name, []).append(value)
        elif parameters.setdefault(name, value) != value:
            raise HttpError(422, f"{name[:100]}: give it only once")
    return parameters


@cache
def _list_fields(request: type) -> frozenset[str]:
    def is_list(kind: schema.Type) -> bool:
        if isinstance(kind, schema.Metadata):
            return is_list(kind.type)
        if isinstance(kind, schema.UnionType):
            return any(map(is_list, kind.types))
        return isinstance(kind, schema.ListType)

    struct = schema.type_info(request)
    assert isinstance(struct, schema.StructType)
    return frozenset(field.encode_name for field in struct.fields if is_list(field.type))


def _explained(message: str) -> str:
    """msgspec's message, as `field: problem`."""
    if found := re.fullmatch(r"Object (contains unknown|missing required) field `(.*)`", message, re.DOTALL):
        return f"{found[2][:100]}: {'is required' if found[1] == 'missing required' else 'no such parameter'}"
    problem, _, place = message.partition(" - at `$")
    place = re.sub(r"\[(\d+)\]", r".\1", place).strip(".`")
    return f"{place or 'body'}: {problem[:1].lower()}{problem[1:200]}"
