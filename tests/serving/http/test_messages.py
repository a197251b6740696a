"""A connection's bytes give the same requests however they are cut up, and what is not HTTP is refused."""

import weakref
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gyrec.serving.http.messages import MAX_HEAD_BYTES, MAX_PIPELINED, MAX_URL_BYTES, RequestParser
from gyrec.serving.http.router import HttpError

GET = b"GET /a%20b?k=%20 HTTP/1.1\r\nHost: localhost\r\n\r\n"
POST = b"POST /post HTTP/1.1\r\nHost: localhost\r\nContent-Length: 5\r\n\r\nhello"
CHUNKED = b"POST /post HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nhe\r\n3\r\nllo\r\n0\r\nX: y\r\n\r\n"
OFFER = b"\r\nConnection: Upgrade, HTTP2-Settings\r\nUpgrade: h2c\r\nHTTP2-Settings: AAEAAEAA\r\n"
GOT = "GET", "/a b", b"k=%20", b"", None
POSTED = "POST", "/post", b"", b"hello", None
READINGS = {
    GET: GOT,
    POST: POSTED,
    CHUNKED: POSTED,
    GET.replace(b"\r\n", OFFER, 1): GOT,
    POST.replace(b"\r\n", OFFER, 1): POSTED,
    CHUNKED.replace(b"\r\n", OFFER, 1): POSTED,
    POST.replace(b"/post", b"/private"): ("POST", "/private", b"", b"", 401),
}


def parsed(*parts):
    def check(request):
        if request.path == "/private":
            raise HttpError(401, "no key")

    parser = RequestParser(check)
    for part in parts:
        parser.feed(part)
    return parser


def statuses(parser):
    return [request.refusal and request.refusal.status for request in parser.requests]


@given(st.lists(st.sampled_from(list(READINGS)), max_size=8), st.sets(st.integers(1, 1000)))
def test_requests_do_not_depend_on_how_they_are_cut_up(messages, cuts):
    sent = b"".join(messages)
    parser = parsed(*(sent[start:end] for start, end in pairwise([0, *sorted(cuts), None])))
    read = [
        (request.method, request.path, request.query, request.body, status)
        for request, status in zip(parser.requests, statuses(parser), strict=True)
    ]
    assert read == [READINGS[message] for message in messages]
    assert all(request.is_ready for request in parser.requests)
    assert not (parser.begun_at or parser.has_ended)


@pytest.mark.parametrize(
    "fault",
    [
        b"\x16\x03\x01\x02\x00",  # the start of TLS
        b"\x00",
        b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n",
        b"CONNECT localhost:80 HTTP/1.1\r\n\r\n",
        GET.replace(b"a%20b", "é".encode()),
        POST.replace(b"5", b"five"),
        POST.replace(b"Host: localhost", b"Content-Length: 0"),
        POST.replace(b"Host: localhost", b"Transfer-Encoding: chunked"),
        CHUNKED.replace(b"3\r\n", b"x\r\n"),
    ],
)
def test_what_is_not_http_is_refused_after_the_earlier_requests_and_ends_the_connection(fault):
    parser = parsed(GET + fault, GET)
    assert statuses(parser) == [None, 400] and parser.has_ended


@pytest.mark.parametrize(
    "last",
    [
        GET.replace(b"1.1", b"1.0"),
        GET.replace(b"1.1", b"1.0").replace(b"\r\n", OFFER, 1),
        GET.replace(b"Host", b"Connection: close\r\nHost"),
        POST.replace(b"/post", b"/private").replace(b"Host", b"Expect: 100-continue\r\nHost"),
    ],
)
def test_nothing_is_read_after_a_last_request(last):
    parser = parsed(last + POST)
    assert len(parser.requests) == 1 and parser.has_ended


def test_a_pipeline_is_cut_off_after_its_limit():
    assert statuses(parsed(GET * 1000)) == [None] * MAX_PIPELINED + [400]


def test_a_request_that_is_cut_off_is_never_answered():
    parser = parsed(GET + POST[:-1])
    parser.end()
    assert [request.method for request in parser.requests] == ["GET"]


@pytest.mark.parametrize(
    ("parts", "expected"),
    [
        ([GET.replace(b"k=", b"k" * MAX_URL_BYTES)], [414]),
        ([GET.replace(b"localhost", b"x" * MAX_HEAD_BYTES)], [431]),
        ([GET.replace(b"Host", b"a: b\r\n" * 2000 + b"Host")], [431]),
        ([CHUNKED[:-4], b"y" * MAX_HEAD_BYTES, b"y"], [431]),
        ([POST.replace(b"5", b"200005") + b" " * 200_000 + GET[:10], GET[10:]], [None, None]),
    ],
    ids=["url", "header", "many headers", "trailer", "a large body before"],
)
def test_the_limits_on_a_head_count_that_head_alone(parts, expected):
    assert statuses(parsed(*parts)) == expected


def test_only_what_is_kept_counts_as_held():
    head = POST.replace(b"5", b"90000")[:-5]
    assert 50_000 < parsed(head, b" " * 50_000).held_bytes < 51_000
    assert 50_000 < parsed(GET + b"GET / HTTP/1.1\r\nX: " + b"x" * 50_000).held_bytes < 51_000
    assert parsed(head.replace(b"/post", b"/private"), b" " * 50_000).held_bytes < 1000
    answered = parsed(head, b" " * 90_000, GET[:10])
    answered.requests.clear()
    assert answered.held_bytes == 10


def test_an_ended_parser_is_freed_without_a_garbage_collection():
    parser = parsed(GET)
    parser.end()
    reference = weakref.ref(parser)
    del parser
    assert reference() is None
