"""How soon a click changes its user's answer, and a new item is served, while `gyrec run` is under load.

    python -m benchmarks.serving_freshness DIR [--kafka]      # DIR is copied, not changed

A probe has a user click their top recommendation, and waits until it is no longer recommended. Another has a
user click a new item, and waits until someone else can be recommended it. Both count from the sending.
"""

import argparse
import json
import shutil
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import httpx
import numpy as np

from benchmarks.serving_http import load, server
from benchmarks.serving_store import START_MS, USERS, clicks

TICK, POLL = 0.05, 0.01


def kafka_sender(opened):
    from kafka import KafkaAdminClient, KafkaProducer

    from tests.broker import running_broker

    address = opened.enter_context(running_broker())
    KafkaAdminClient(bootstrap_servers=address).create_topics(
        {"events": {"num_partitions": 1, "replication_factor": 1}}
    )
    opened.callback((producer := KafkaProducer(bootstrap_servers=address, linger_ms=5)).close)
    return f"kafka://{address}/events", lambda events: [
        producer.send("events", json.dumps(e).encode()) for e in events
    ]


def measure(client, send, options):
    started, items = time.monotonic(), client.get("/v1/status").json()["items"]

    def running():
        return time.monotonic() < started + options.seconds

    def emit(events):
        now = START_MS + 300_000 + int(1000 * (time.monotonic() - started))
        send([event | {"timestamp": now} for event in events])

    def answer(**query):
        return [item["item_id"] for item in client.get("/v1/recommend", params=query).json()["items"]]

    def delay(event, arrived):
        since = time.monotonic()
        emit([event])
        while not arrived():
            time.sleep(POLL)
        return time.monotonic() - since

    def background():
        rng, sent = np.random.default_rng(1), 0
        while running():
            time.sleep(TICK)
            count = min(int((time.monotonic() - started) * options.rate) - sent, options.rate)
            emit(clicks(rng, count, items).to_dicts())
            sent += count
        return sent / options.seconds

    def probe_clicks():
        rng = np.random.default_rng(2)
        while running():
            time.sleep(rng.random() * 0.1)
            [item] = answer(user=(user := f"u{rng.integers(USERS)}"), k=1)
            # Asking for that item alone tells the click's effect from any other change of order.
            yield delay(
                {"user_id": user, "item_id": item}, lambda u=user, i=item: not answer(user=u, allow=i)
            )

    def probe_items():
        rng = np.random.default_rng(3)
        while running():
            time.sleep(rng.random())
            item = f"new-{rng.integers(10**12)}"
            yield delay(
                {"user_id": "u1", "item_id": item},
                lambda i=item: time.sleep(0.1) or answer(user="u2", allow=i),
            )

    with ThreadPoolExecutor(4) as threads:
        rate, requests = (
            threads.submit(background),
            threads.submit(load, client.base_url.port, options.seconds, 100),
        )
        changed, served = (threads.submit(list, probe()) for probe in (probe_clicks, probe_items))
    print(f"{items:,} items, {rate.result():.0f} events/s, {requests.result()[1]:.0f} requests/s")
    for name, values, unit in (
        ("event to changed answer", changed.result(), "s"),
        ("new item to servable", served.result(), "s"),
        ("request latency", requests.result()[0], "ms"),
    ):
        median, p99, worst = np.percentile(values, [50, 99, 100])
        print(f"{name}: median {median:.2f}, p99 {p99:.2f}, worst {worst:.2f} {unit} ({len(values)} probes)")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("store", type=Path)
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--rate", type=int, default=1000, help="events a second")
    parser.add_argument("--kafka", action="store_true", help="send through a broker, not POST /v1/events")
    options = parser.parse_args()
    with ExitStack() as opened:
        copy = shutil.copytree(
            options.store, Path(opened.enter_context(tempfile.TemporaryDirectory())) / "store"
        )
        *source, send = kafka_sender(opened) if options.kafka else (None,)
        port = opened.enter_context(server("gyrec.cli", "run", *source, "--store", copy, "--port", 0))
        client = opened.enter_context(
            httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=60, trust_env=False)
        )
        measure(
            client,
            send or (lambda events: client.post("/v1/events", json=events).raise_for_status()),
            options,
        )


if __name__ == "__main__":
    main()
