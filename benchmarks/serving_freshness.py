"""Freshness under load

`gyrec run` has one worker and a generated store of 10,000 items, or the one of a million. For 15 s each, it
learns generated events from Kafka or by POST, and then takes a catalog that retitles every item, so
that the whole index is built again. Each store's first row is an idle `gyrec serve`. In every row, 200
requests a second arrive at random times, and count from when they were due.

Twenty times a second, a probe has a user click their top recommendation. Every 50 ms, one batch request asks
which of these items are still offered to their users. Once a second, another probe has a user click a new
item, and waits until someone else can be offered it. Both count from the sending, and their requests come on
top of the 200.

All share the machine. The broker and the senders of events and probes, which a shop would have elsewhere,
run at the trainer's priority, and the generator of the 200 requests at the worker's.
"""

import json
import multiprocessing
import os
import threading
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import ExitStack
from functools import cache
from http.client import HTTPConnection
from typing import NamedTuple
from urllib.parse import urlencode

import msgspec
import numpy as np
import polars as pl
from confluent_kafka import Producer
from kafka import KafkaAdminClient

from benchmarks.measuring import server, table
from benchmarks.planted import ITEMS, START_MS, USERS, clicks, names, planted
from benchmarks.serving_http import load, recommend_targets, warm_up
from gyrec.catalog.updating import update_catalog
from gyrec.pipeline.running.worker_pool import NICENESS
from tests.broker import running_broker

SECONDS = 15
TICK = 0.05
EVENTS = {10_000: 5000, ITEMS: 500}
"""A second, by the number of items."""
REQUESTS = 200
TARGETS = recommend_targets(f"u{number}" for number in range(USERS))
STARTED = time.monotonic()


class Client:
    """One connection, on which threads take turns."""

    def __init__(self, port):
        self._connection = HTTPConnection("127.0.0.1", port)
        self._turn = threading.Lock()

    def ask(self, target, body=None):
        with self._turn:
            self._connection.request(
                "POST" if body else "GET", target, body, {"Content-Type": "application/json"}
            )
            reply = self._connection.getresponse()
            assert reply.status == 200, reply.read()
            return json.load(reply)


def nice_threads(count):
    """On Linux each thread has a priority of its own, which all that it starts inherits."""
    return ThreadPoolExecutor(count, initializer=os.nice, initargs=[NICENESS])


def nicely(work, *arguments):
    with nice_threads(1) as thread:
        return thread.submit(work, *arguments).result()


def as_messages(pairs):
    """Clicks of users on items. They go on from the store's own time."""
    now = START_MS + 300_000 + int(1000 * (time.monotonic() - STARTED))
    return [msgspec.json.encode({"user_id": user, "item_id": item, "timestamp": now}) for user, item in pairs]


class Probe(NamedTuple):
    """A click that does not count yet."""

    item: str
    sent_at: float


class Trial:
    """One row. `send` takes a list of JSON events."""

    def __init__(self, port, items, send):
        self._port = port
        self._client = Client(port)
        self._items = items
        self._send = send

    def keep_sending(self, events):
        """Returns the events a second that were sent."""
        started = time.monotonic()
        sent = 0
        while sent < len(events):
            time.sleep(TICK)
            due = events[sent : int((time.monotonic() - started) / SECONDS * len(events))]
            self._send(as_messages(due))
            sent += len(due)
        return sent / (time.monotonic() - started)

    def probe_clicks(self, users, threads):
        """The seconds until a click of each of the `users` counted."""
        waiting = {}
        delays = []
        while users or waiting:
            tick_ends = time.monotonic() + TICK
            if waiting:
                # Asking for these items alone tells a click's effect from any other change of order.
                items = [probe.item for probe in waiting.values()]
                asked = {"users": list(waiting), "allow": items, "k": len(items)}
                answers = self._client.ask("/v1/recommend", json.dumps(asked))["results"]
                for user, answer in zip(asked["users"], answers, strict=True):
                    if waiting[user].item not in ids_in(answer):
                        delays.append(time.monotonic() - waiting.pop(user).sent_at)
            if users:
                [item] = self._offered(user=(user := users.pop()), k=1)
                waiting[user] = Probe(item, time.monotonic())
                threads.submit(self._send, as_messages([(user, item)]))
            time.sleep(max(tick_ends - time.monotonic(), 0))
        return delays

    def probe_item(self):
        item = f"new-{time.monotonic_ns()}"
        since = time.monotonic()
        self._send(as_messages([("u1", item)]))
        while not self._offered(user="u2", allow=item):
            time.sleep(4 * TICK)
        return time.monotonic() - since

    def _offered(self, **query):
        return ids_in(self._client.ask(f"/v1/recommend?{urlencode(query)}"))

    def measure(self, generator, rate):
        """The cells of its row but the first, and the requests' latencies."""
        rng = np.random.default_rng()
        users = names("u", rng.choice(USERS, int(SECONDS / TICK), replace=False)).to_list()
        events = clicks(rng, rate * SECONDS, self._items).rows()
        requests = generator.submit(load, self._port, SECONDS, TARGETS, REQUESTS)
        added = []
        with nice_threads(64) as threads:
            sending = threads.submit(self.keep_sending, events)
            clicked = threads.submit(self.probe_clicks, users, threads)
            for _ in range(SECONDS):
                added.append(threads.submit(self.probe_item))
                time.sleep(1)
            cells = [
                f"{sending.result():,.0f}",
                "{:.2f}, {:.2f}".format(*np.percentile(clicked.result(), [50, 99])),
                "{:.1f}, {:.1f}".format(*np.percentile([each.result() for each in added], [50, 100])),
            ]
        return cells, requests.result()[0]


def ids_in(answer):
    return [item["item_id"] for item in answer["items"]]


def retitle(store, items):
    numbers = np.arange(items)
    update_catalog(
        store, pl.DataFrame({"item_id": names("i", numbers), "title": names("Retitled ", numbers)})
    )


def while_running(store, items, broker, generator):
    """Yields each row's name, its other cells, and its requests' latencies."""
    topic = f"events-{time.monotonic_ns()}"
    KafkaAdminClient(bootstrap_servers=broker).create_topics(
        {topic: {"num_partitions": 1, "replication_factor": 1}}
    )
    producer = nicely(Producer, {"bootstrap.servers": broker, "log_level": 0})
    client_of = cache(lambda thread: Client(running.port))

    def produce(messages):
        for message in messages:
            producer.produce(topic, message)
        producer.poll(0)

    def post(messages):
        client_of(threading.current_thread()).ask("/v1/events", b"[%s]" % b",".join(messages))

    with server("run", f"kafka://{broker}/{topic}", "--store", store, "--port", 0) as running:
        by_kafka = Trial(running.port, items, produce)
        produce(as_messages(clicks(np.random.default_rng(), 2000, items).rows()))
        by_kafka.probe_item()  # by then every kernel is loaded
        load(running.port, SECONDS / 5, TARGETS)
        yield "Kafka", *by_kafka.measure(generator, EVENTS[items])
        if items < ITEMS:
            yield "POST", *Trial(running.port, items, post).measure(generator, EVENTS[items])
        retitle(store, items)
        yield "a new catalog", *Trial(running.port, items, produce).measure(generator, 0)


def rows_of(items, broker, generator):
    with planted(items) as store:
        with server("serve", "--store", store, "--port", 0) as idle:
            generator.submit(warm_up, idle.port, TARGETS).result()  # a slow baseline would flatter the rest
            baseline = generator.submit(load, idle.port, SECONDS / 2, TARGETS, REQUESTS).result()[0]
        trials = [("idle", ["", "", ""], baseline), *while_running(store, items, broker, generator)]
    for name, cells, latencies in trials:
        median, p99 = np.percentile(latencies, [50, 99])
        yield (
            f"{items:,}",
            name,
            *cells,
            f"{median:.1f}, {p99:.1f}",
            f"{p99 / np.percentile(baseline, 99):.1f}x",
        )


def main():
    spawning = multiprocessing.get_context("spawn")
    with ExitStack() as opened, ProcessPoolExecutor(1, spawning) as generator:
        broker = nicely(opened.enter_context, running_broker())
        rows = [row for items in EVENTS for row in rows_of(items, broker, generator)]
    probes = ["click, s: median, p99", "new item, s: median, worst"]
    table(["items", "while", "events/s", *probes, "request, ms: median, p99", "p99 against idle"], *rows)


if __name__ == "__main__":
    main()
