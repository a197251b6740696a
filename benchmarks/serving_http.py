"""Recommending over HTTP

One worker of `gyrec serve` answers at `k=10`, with titles and through its ranker. The peer is implicit's
`recommend` behind FastAPI, given gyrec's vectors of 128 dimensions. On retail both search exactly. The two
take turns under 16 connections, and each figure is the median of five rounds after a warm-up. The second
table sets other kinds of request against a plain one, in the same way.

Latency is taken at half of the most that gyrec answers. Requests for random users then arrive at random
times, whether or not earlier ones have been answered, and count from when they were due. The load generator
shares the machine.
"""

import json
import re
import select
import socket
import tempfile
import time
from contextlib import ExitStack, closing
from pathlib import Path
from urllib.parse import quote

import numpy as np
import polars as pl
import scipy.sparse as sp

from benchmarks.measuring import dataset, plot, server, table
from gyrec import api
from gyrec.serving.recommender import StoreRecommender

CONNECTIONS = 16
K = 10
SECONDS = 3
RANKED = 50
ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
LENGTH = re.compile(rb"content-length: (\d+)\r\n(?:.+\r\n)*?\r\n")


def as_request(target):
    """A target is a path, or a path and the body to post to it."""
    if isinstance(target, str):
        return f"GET {target} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode()
    path, body = target[0], json.dumps(target[1])
    head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
    return f"{head}Content-Length: {len(body)}\r\n\r\n{body}".encode()


def load(port, seconds, targets, rate=None):
    """Latencies in milliseconds, and requests a second. With no `rate`, as many as the server answers."""
    requests = list(map(as_request, targets))
    rng = np.random.default_rng()
    latencies = []
    busy = {}
    with ExitStack() as opened:
        address = "127.0.0.1", port
        idle = [opened.enter_context(socket.create_connection(address)) for _ in range(CONNECTIONS)]
        due = started = time.perf_counter()
        while busy or due < started + seconds:
            while idle and due <= time.perf_counter() and due < started + seconds:
                idle[-1].sendall(requests[int(rng.random() * len(requests))])
                busy[idle.pop()] = due, bytearray()
                due = due + rng.exponential(1 / rate) if rate else time.perf_counter()
            wait = max(due - time.perf_counter(), 0) if idle and due < started + seconds else 0.01
            for connection in select.select(list(busy), [], [], wait)[0]:
                since, answer = busy[connection]
                answer += connection.recv(65536)
                assert answer.startswith(b"HTTP/1.1 200"), answer
                if (head := LENGTH.search(answer)) and len(answer) == head.end() + int(head[1]):
                    latencies.append(1000 * (time.perf_counter() - since))
                    del busy[connection]
                    idle.append(connection)
        return np.array(latencies), len(latencies) / (time.perf_counter() - started)


def recommend_targets(users):
    return [f"/v1/recommend?user={user}&k={K}" for user in users]


def warm_up(port, targets):
    """As many requests as there are targets, since a large index is read from disk as it is first used."""
    asked = 0
    while asked < len(targets):
        asked += len(load(port, SECONDS / 3, targets)[0])


def most_requests(*loads):
    """Requests a second for each pair of a port and its targets. They take turns, as machines drift."""
    for port, targets in loads:
        warm_up(port, targets)
    rounds = [[load(port, SECONDS / 3, targets)[1] for port, targets in loads] for _ in range(5)]
    return np.median(rounds, axis=0).tolist()


def write_peer_model(store, file):
    """The store's vectors and histories, as `_peer_server` takes them. Returns the users and the recall."""
    with closing(StoreRecommender(store)) as recommender:
        index = recommender.view.index
        chunks = list(recommender.reader.table("users").scan())
        fields = np.concatenate([rows.fields for rows in chunks])
        users = [name.decode() for rows in chunks for name in rows.names]
        live = np.flatnonzero(index.live)
        who, places = np.nonzero(fields["history"])
        columns = live.searchsorted(index.locate(fields["history"][who, places]))
        had = sp.csr_matrix((np.ones(len(who)), (who, columns)), (len(users), len(live)))
        tuning = index.metadata.tunings.get("recommend")
        recall = min(tuning.recall, 0.999) if tuning else 1.0
        np.savez(
            file,
            user_ids=users,
            item_ids=index.ids(live).astype(str),
            user_factors=fields["vector"],
            item_factors=index.vectors(live),
            indptr=had.indptr,
            indices=had.indices,
            recall=recall,
        )
    return users, recall


def measure(store):
    users, recall = write_peer_model(store, file := store.with_name("peer.npz"))
    targets = recommend_targets(users)
    with (
        server(file, module="benchmarks._peer_server", **ONE_THREAD) as peer,
        server("serve", "--store", store, "--port", 0, **ONE_THREAD) as own,
    ):
        ours, theirs = most_requests((own.port, targets), (peer.port, targets))
        median, p99 = np.percentile(load(own.port, SECONDS, targets, ours / 2)[0], [50, 99])
    return {"gyrec": ours, "implicit": theirs, "recall": recall, "median": median, "p99": p99}


def compare_kinds(store, events):
    users = events["user_id"].unique(maintain_order=True).to_list()
    rng = np.random.default_rng(0)
    lists = rng.choice(
        events["item_id"].unique(maintain_order=True).to_numpy(), (len(users), RANKED)
    ).tolist()
    plain = recommend_targets(users)
    kinds = {
        "recommend": plain,
        "with a filter": [
            f"{target}&filter={quote('title not contains ' + repr('red'))}" for target in plain
        ],
        "with an item of its own denied": [
            f"{target}&deny={quote(items[0])}" for target, items in zip(plain, lists, strict=True)
        ],
        "similar": [f"/v1/similar?item={quote(items[0])}&k={K}" for items in lists],
        "together": [f"/v1/together?item={quote(items[0])}&k={K}" for items in lists],
        f"rank {RANKED} items": [
            ("/v1/rank", {"user": user, "items": items}) for user, items in zip(users, lists, strict=True)
        ],
        "`/healthz`, which does no work": ["/healthz"],
    }
    with server("serve", "--store", store, "--port", 0, **ONE_THREAD) as own:
        rates = most_requests(*((own.port, targets) for targets in kinds.values()))
    table(
        ["request", "requests/s", "cost against recommend"],
        *([kind, f"{rate:,.0f}", f"{rates[0] / rate:.2f}x"] for kind, rate in zip(kinds, rates, strict=True)),
    )


def main():
    retail = dataset("retail")
    with tempfile.TemporaryDirectory() as folder:
        store = Path(folder, "store")
        api.train(retail / "events.parquet", store, catalog=retail / "catalog.parquet")
        report({"retail": measure(store)})
        compare_kinds(store, pl.read_parquet(retail / "events.parquet"))


def report(stores):
    table(
        ["store", "gyrec, requests/s", "implicit, requests/s", "ratio", "recall", "median ms", "p99 ms"],
        *(
            [
                name,
                f"{each['gyrec']:,.0f}",
                f"{each['implicit']:,.0f}",
                f"{each['gyrec'] / each['implicit']:.2f}x",
                f"{each['recall']:.3f}",
                f"{each['median']:.1f}",
                f"{each['p99']:.1f}",
            ]
            for name, each in stores.items()
        ),
    )
    rates = {who: {name: each[who] for name, each in stores.items()} for who in ("gyrec", "implicit")}
    plot("Requests a second, one worker", rates)


if __name__ == "__main__":
    main()
