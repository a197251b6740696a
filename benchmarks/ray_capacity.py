"""Costs, and what they project to

What an event, a row and a moved byte cost, on two generated logs of a million events, all positive. In the
*skewed* one, a million users and as many items are drawn by Zipf's law, and the rows fit the default memory.
In the *flat* one, 300,000 of each are drawn evenly and the memory is 256 MB, so that most rows come from
RocksDB, through the page cache, and hardly any is used twice in a batch. That stands for a store far larger
than its RAM. Times are seconds of one core: one process is held to one, and a Ray cluster of two nodes on
loopback is charged for two. The bytes moved are all that cross loopback meanwhile. Decoding is left out; the
Kafka benchmarks have its cost.

The second table is a **projection**: the first, multiplied out, with half of the nodes users and half items.
Nothing of that size was run.
"""

import re
from pathlib import Path

import numpy as np

from benchmarks.measuring import events, table, timed, zipf
from benchmarks.ray_cluster import learn, writing
from gyrec import api
from tests.nodes import two_nodes

EVENTS, FLAT_IDS = 1_000_000, 300_000
A_DAY, NODES = 10**9, 10**8


def loopback_bytes():
    return int(re.search(r"\blo: *(\d+)", Path("/proc/net/dev").read_text())[1])


def measure(log, memory):
    with writing("local", 0, memory) as writer:
        alone, store = EVENTS / learn(writer, log), writer.store.path
        indexing, tables = timed(lambda: api.publish(store, force=True)), api.status(store).tables
        index = sum(file.stat().st_size for file in store.glob("index/recommend/1/*"))
    with writing("ray", 0, memory) as writer:
        before = loopback_bytes()
        spread, moved = 2 * EVENTS / learn(writer, log), loopback_bytes() - before
    users, items = tables["users"], tables["items"]
    return {
        "an event in one process, µs": 1e6 * alone / EVENTS,
        "an event on Ray, µs": 1e6 * spread / EVENTS,
        "bytes moved for an event": moved / EVENTS,
        "Ray's extra for a moved byte, ns": 1e9 * (spread - alone) / moved,
        "bytes of a user's row": users.bytes / users.rows,
        "bytes of an item's row": items.bytes / items.rows,
        "bytes of an item in the index": index / items.rows,
        "indexing an item, µs": 1e6 * indexing / items.rows,
    }


def projected(costs):
    alone, spread, moved, _, user, item, indexed, indexing = costs.values()
    rate, half = A_DAY / 86_400, NODES / 2
    return {
        "1 billion events a day: cores, in one process": rate * alone / 1e6,
        "cores, on Ray": rate * spread / 1e6,
        "network, MB/s": rate * moved / 1e6,
        "100 million nodes: rows, GB": half * (user + item) / 1e9,
        "a generation of the index, GB": half * indexed / 1e9,
        "a full build of it, core-minutes": half * indexing / 6e7,
    }


def main():
    rng = np.random.default_rng(0)
    with two_nodes():
        skewed = measure(events(zipf(rng, EVENTS, 10**6), zipf(rng, EVENTS, 10**6)), "1GB")
        flat = measure(events(*rng.integers(FLAT_IDS, size=(2, EVENTS))), "256MB")
    for title, columns in (("measured", (skewed, flat)), ("projected", (projected(skewed), projected(flat)))):
        rows = (
            [name, *(f"{c[name]:,.{1 if c[name] < 100 else 0}f}" for c in columns)] for name in columns[0]
        )
        table([title, "skewed", "flat"], *rows)
        print()


if __name__ == "__main__":
    main()
