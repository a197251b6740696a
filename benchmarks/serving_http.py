"""Recommend over HTTP, beside implicit's `recommend` behind the same server.

    python -m benchmarks.serving_http DIR      # a store made by benchmarks.serving_store

One worker, with one BLAS thread. Requests for random users arrive at random times whether or not earlier ones
have been answered, and latency counts from the time that a request was due.
"""

import argparse
import os
import re
import select
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np

from benchmarks.serving_store import USERS

CONNECTIONS, K = 32, 10
ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}


@contextmanager
def server(*arguments):
    """Yields the port."""
    command = [sys.executable, "-m", *map(str, arguments)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=os.environ | ONE_THREAD) as process:
        try:
            yield next(
                int(at[1]) for line in process.stderr if (at := re.search(r"serving on .*:(\d+)", line))
            )
        finally:
            process.terminate()


def load(port, seconds, rate=None):
    """Latencies in milliseconds, and requests a second. With no `rate`, as many as the server answers."""
    rng, latencies, busy = np.random.default_rng(), [], {}
    with ExitStack() as opened:
        idle = [
            opened.enter_context(socket.create_connection(("127.0.0.1", port))) for _ in range(CONNECTIONS)
        ]
        due = started = time.perf_counter()
        while busy or due < started + seconds:
            while idle and due <= time.perf_counter() and due < started + seconds:
                target = f"/v1/recommend?user=u{rng.integers(USERS)}&k={K}"
                idle[-1].sendall(f"GET {target} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode())
                busy[idle.pop()] = due, bytearray()
                due = due + rng.exponential(1 / rate) if rate else time.perf_counter()
            wait = max(due - time.perf_counter(), 0) if idle and due < started + seconds else 0.01
            for connection in select.select(list(busy), [], [], wait)[0]:
                since, answer = busy[connection]
                answer += connection.recv(65536)
                assert answer.startswith(b"HTTP/1.1 200"), answer
                if re.search(rb'"generation":\d+}$', answer[-40:]):
                    assert answer.count(b"item_id") == K
                    latencies.append(1000 * (time.perf_counter() - since))
                    del busy[connection]
                    idle.append(connection)
        return np.array(latencies), len(latencies) / (time.perf_counter() - started)


def serve_implicit(store):
    """The product's server, with the same vectors and histories in an implicit model."""
    import scipy.sparse as sp
    from implicit.cpu.als import AlternatingLeastSquares

    from gyrec.cli import main
    from gyrec.serving.recommender import Answers, Recommender

    source = Recommender(store)
    index, users = source.view.index, list(source.reader.table("users").scan())
    fields = np.concatenate([rows.fields for rows in users])
    numbers = {name.decode(): n for n, name in enumerate(np.concatenate([rows.names for rows in users]))}
    everything = np.flatnonzero(index.live)
    model, ids = AlternatingLeastSquares(index.facts.basis.dim, num_threads=1), index.ids(everything)
    model.user_factors, model.item_factors = np.ascontiguousarray(fields["vector"]), index.vectors(everything)
    who, places = np.nonzero(fields["history"])
    had = everything.searchsorted(index.locate(fields["history"][who, places]))
    liked = sp.csr_matrix((np.ones(len(who)), (who, had)), (len(fields), len(everything)))

    def recommend(_, names, k, *args, **options):
        user = numbers.get(names[0], 0)
        items, scores = model.recommend(user, liked[user], k)
        return Answers(1, np.zeros(k, int), np.arange(k), ids[items], scores)

    Recommender.recommend = recommend
    sys.argv[1:] = ["serve", "--store", str(store), "--port", "0"]
    main()


def recall(store):
    """Of the served top 20 against exact search, for users and items that tuning did not pick."""
    from gyrec.serving.recommender import Recommender
    from gyrec.serving.stock import Filter

    source = Recommender(store)
    facts, users = source.view.index.facts, [f"u{n}" for n in range(0, USERS, USERS // 250)]
    items = [f"i{n}" for n in range(0, facts.items, facts.items // 250 + 1)]
    for name, ask, queries, filter_ in (
        ("recommend", source.recommend, users, Filter()),
        ("recommend in one category of 20", source.recommend, users, Filter(["c3"])),
        ("similar", source.similar, items, Filter()),
    ):
        served = [set(ask([query], 20, filter_).ids) for query in queries]
        tunings, facts.tunings = facts.tunings, []
        exact, facts.tunings = ask(queries, 20, filter_).ids.reshape(-1, 20), tunings
        hits = [len(some.intersection(best)) / 20 for some, best in zip(served, exact, strict=True)]
        print(f"recall@20 of {name}: {np.mean(hits):.3f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("store", type=Path)
    parser.add_argument("--seconds", type=float, default=8)
    parser.add_argument("--as-implicit", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.as_implicit:
        return serve_implicit(options.store)
    with server("benchmarks.serving_http", options.store, "--as-implicit") as port:
        peer = load(port, options.seconds / 2)[1]
    with server("gyrec.cli", "serve", "--store", options.store, "--port", 0) as port:
        load(port, options.seconds / 2)
        most = load(port, options.seconds / 2)[1]
        print(f"requests/s: gyrec {most:.0f}, implicit {peer:.0f}: {most / peer:.1f}x")
        for share in (0.05, 0.5):
            latencies, rate = load(port, options.seconds, share * most)
            median, p99 = np.percentile(latencies, [50, 99])
            print(
                f"{rate:.0f} requests/s: mean {latencies.mean():.2f}, median {median:.2f}, p99 {p99:.2f} ms"
            )
    return recall(options.store)


if __name__ == "__main__":
    main()
