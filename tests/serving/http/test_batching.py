"""Single requests that arrive together are answered together, and each as if it had come alone."""

import asyncio
import json
import socket
from contextlib import ExitStack
from http.client import HTTPResponse

from gyrec.serving.http.batching import ENOUGH_JOBS, Batcher


def test_the_jobs_of_one_turn_are_batched_by_key_and_fail_alone():
    batches = []

    def work(jobs):
        batches.append(jobs)
        return [12 // job for job in jobs]

    async def ask():
        batcher = Batcher(work)
        futures = [batcher.submit(job % 2, job) for job in (1, 2, 3, 0, 5, 4)]
        futures.pop(4).cancel()
        results = await asyncio.gather(*futures, return_exceptions=True)
        return results, await batcher.submit(1, 1)

    results, later = asyncio.run(ask())
    assert isinstance(results.pop(3), ZeroDivisionError)
    assert (results, later) == ([12, 6, 4, 3], 12)
    assert batches == [[1, 3], [2, 0, 4], [2], [0], [4], [1]]


def test_a_busy_server_waits_for_jobs_that_keep_coming_and_an_idle_one_does_not():
    sizes = []

    def work(jobs):
        sizes.append(len(jobs))
        return jobs

    async def trickle(batcher, count):
        futures = []
        for job in range(count):
            futures.append(batcher.submit("key", job))
            await asyncio.sleep(0)
        await asyncio.gather(*futures)

    async def ask():
        batcher = Batcher(work)
        await trickle(batcher, 2)
        await asyncio.gather(batcher.submit("key", 1), batcher.submit("key", 2))
        await trickle(batcher, ENOUGH_JOBS + 5)

    asyncio.run(ask())
    assert sizes == [1, 1, 2, ENOUGH_JOBS, 5]


def test_requests_that_come_at_once_keep_their_own_users_and_options(shared):
    routes = ("recommend?user=shopper-{}", "similar?item=sku-{}", "together?item=sku-{}", "search?q=red+{}")
    options = ("", "&k=3", "&deny=sku-9,sku-17", "&category=Music", "&scenario=none")
    targets = [f"/v1/{route.format(n)}{more}" for route in routes for more in options for n in (1, 2, 999)]
    alone = [shared.get(target) for target in targets]
    with ExitStack() as opened:
        address = shared.base_url.host, shared.base_url.port
        connections = [opened.enter_context(socket.create_connection(address, timeout=60)) for _ in targets]
        for connection, target in zip(connections, targets, strict=True):
            connection.sendall(f"GET {target} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode())
        for connection, expected in zip(connections, alone, strict=True):
            reply = opened.enter_context(HTTPResponse(connection))
            reply.begin()
            assert reply.status == expected.status_code
            assert json.load(reply) | {"request_id": ""} == expected.json() | {"request_id": ""}
