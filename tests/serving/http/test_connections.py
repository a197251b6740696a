"""Idle and stalled clients hold only so much of a server, for only so long."""

import resource
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import pytest

from gyrec.serving.http import connections, messages
from gyrec.serving.storefront import Storefront
from tests.running import eventually, serving

UPLOAD = (
    b"POST /v1/events HTTP/1.1\r\nHost: localhost\r\n"
    b"Content-Type: application/json\r\nContent-Length: %d\r\n\r\n"
)
HEALTH = b"GET /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n"


@pytest.fixture
def connect():
    with ExitStack() as opened:

        def connect(client, sent=b""):
            address = client.base_url.host, client.base_url.port
            connection = opened.enter_context(socket.create_connection(address, timeout=60))
            with suppress(ConnectionError):
                connection.sendall(sent)
            return connection

        yield connect


def last_words(connection):
    """All that the server sends until it closes."""
    received = b""
    with suppress(ConnectionResetError):
        while part := connection.recv(2**16):
            received += part
    return received


def test_clients_that_keep_it_waiting_are_closed(running, store, connect, monkeypatch):
    for name, seconds in (("REQUEST_SECONDS", 0.2), ("SWEEP_SECONDS", 0.05)):
        monkeypatch.setattr(connections, name, seconds)
    with running(store) as client:
        silent, working = connect(client), connect(client, HEALTH)
        for sent in (b"GET /heal", UPLOAD % 100 + b"["):
            assert last_words(connect(client, sent)).startswith(b"HTTP/1.1 408")
        working.sendall(HEALTH)
        monkeypatch.setattr(connections, "IDLE_SECONDS", 0.5)
        assert last_words(silent) == b"" and last_words(working).count(b"HTTP/1.1 200") == 2


def test_a_client_that_has_stopped_sending_gets_its_reply(running, store, connect):
    with running(store) as client:
        for _ in range(10):
            (probe := connect(client, HEALTH)).shutdown(socket.SHUT_WR)
            assert last_words(probe).startswith(b"HTTP/1.1 200")


def test_replies_keep_their_order_for_a_client_that_reads_late(shared, connect):
    slow = b"GET /openapi.json HTTP/1.1\r\nHost: localhost\r\n\r\n"
    connection = connect(shared, (slow + HEALTH.replace(b"GET", b"HEAD") + HEALTH) * 20 + b"no HTTP")
    shared.get("/v1/status")
    replies = last_words(connection).split(b"HTTP/1.1 ")[1:]
    assert [int(reply[:3]) for reply in replies] == [200, 405, 200] * 20 + [400]
    assert all(reply.endswith(b"\r\n\r\n") for reply in replies[1::3]), "a HEAD's reply has no body"
    assert b"connection: close" in replies[-1] and b"connection" not in replies[-2]


def test_a_stopping_server_closes_idle_connections_and_finishes_an_upload(running, store, connect):
    with ThreadPoolExecutor() as pool:
        with running(store) as client:
            idle, upload = connect(client), connect(client, UPLOAD % 2 + b"[")
            client.get("/healthz")
            ended = pool.submit(lambda: (last_words(idle), upload.sendall(b"]"), last_words(upload)))
        nothing, _, reply = ended.result()
    assert nothing == b"" and b"connection: close" in reply and b'"accepted":0' in reply


def test_a_panic_in_a_library_is_answered_with_500(shared, monkeypatch):
    def panic(*_):
        raise BaseException("panic")

    with monkeypatch.context() as patch:
        patch.setattr(Storefront, "answer", panic)
        assert shared.get("/v1/recommend").status_code == 500
        assert shared.post("/v1/recommend", json={"users": ["shopper-1"]}).status_code == 500
    assert shared.get("/v1/recommend").status_code == 200


def test_stalled_uploads_give_way_to_one_that_ends(running, store, connect, monkeypatch):
    monkeypatch.setattr(connections, "MAX_BUFFERED_BYTES", 100_000)
    with running(store) as client:
        stalled = connect(client, UPLOAD % 70_000 + b" " * 60_000)
        client.get("/healthz")
        body, headers = b" " * 60_000 + b"[]", {"Content-Type": "application/json"}
        for _ in range(3):  # an answered request holds nothing
            assert client.post("/v1/events", content=body, headers=headers).is_success
        assert b"too many unfinished requests" in last_words(stalled)


def test_a_client_that_asks_first_is_told_to_go_on_after_its_earlier_replies(shared, connect):
    body = b'{"users": ["shopper-1"]}'
    head = UPLOAD.replace(b"events", b"recommend").replace(b"Host", b"Expect: 100-continue\r\nHost")
    connection = connect(shared, HEALTH + head % len(body))
    received = b""
    while b"100 Continue" not in received:
        received += (part := connection.recv(2**16))
        assert part
    assert received.startswith(b"HTTP/1.1 200")
    connection.sendall(body)
    assert connection.recv(2**16).startswith(b"HTTP/1.1 200")


def test_an_endless_head_or_pipeline_is_cut_off(shared, connect):
    endless = connect(shared, b"GET / HTTP/1.1\r\nX: " + b"x" * messages.MAX_HEAD_BYTES)
    assert last_words(endless).startswith(b"HTTP/1.1 431")
    assert last_words(connect(shared, HEALTH * 1000)).count(b"HTTP/1.1 200") < 1000


def test_run_learns_and_answers_among_more_idle_connections_than_it_may_open_files(store, connect):
    def few_files():
        resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))

    with serving("run", "--store", store, "--threads", 1, preexec_fn=few_files) as (process, client):
        before = client.get("/readyz").json()["generation"]
        idle = [connect(client) for _ in range(400)]
        assert last_words(idle[0]) == b""
        answer = client.post(
            "/v1/events", json=[{"user_id": "u", "item_id": "new"}], headers={"Connection": "close"}
        )
        assert answer.json()["accepted"] == 1
        eventually(lambda: client.get("/readyz").json()["generation"] > before)
        assert client.get("/healthz").json() == {"status": "ok"} and process.poll() is None
