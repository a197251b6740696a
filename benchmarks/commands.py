"""Every command and route

Generated marketplaces with a catalog, in three sizes. Each command runs once in a new process, from start to
exit, with its bytecode and kernels cached. Those marked ¹ get a tenth of the users' events (all at the tiny
size). There `embed` learns for ten epochs, and `amcad` for one round on all but the last hundredth, which
gives the queries to search and to evaluate. A route's time is the median of three requests to `gyrec run`,
and a batch holds up to 1,000. Memory is the process's peak.
`python -m benchmarks.commands tiny usual` runs some sizes only.
"""

import os
import re
import sys
import tempfile
from contextlib import chdir, closing
from pathlib import Path

import httpx
import numpy as np
import polars as pl
from kafka import KafkaAdminClient
from typer.main import get_command

from benchmarks.measuring import command, plot, server, table, timed, with_children
from gyrec.cli import app
from gyrec.synthetic.marketplace import marketplace
from tests.broker import running_broker
from tests.conftest import Topic

SIZES = {"tiny": (120, 1500), "usual": (4000, 50_000), "10x": (40_000, 500_000)}
"""Items, and visits of two events each."""
COMMANDS = {
    "inspect": "inspect log.parquet",
    "train": "train log.parquet --catalog catalog.csv --store shop",
    "train, nothing new": "train log.parquet --store shop",
    "train from CSV ¹": "train part.csv --store from-csv",
    "train from Kafka ¹": "train {topic} --store from-kafka",
    "pairs ¹": "pairs {topic} --to {pairs} --to-end",
    "replay ¹": "replay {topic} --store from-kafka",
    "evaluate ¹": "evaluate part.csv",
    "embed ¹": "embed edges.csv --epochs 10 --out out.parquet",
    "amcad ¹": "amcad part.csv --catalog catalog.csv --store shop --config brief.toml --until {late}",
    "evaluate search ¹": "evaluate part.csv --store shop --since {late}",
    "recommend, one user": "recommend --store shop --user {user}",
    "recommend, all users": "recommend --store shop --users users.csv --out out.parquet",
    "similar": "similar --store shop --item {item}",
    "together": "together --store shop --item {item}",
    "rank": "rank --store shop --user {user} --item {item}",
    "search, one query": "search --store shop --query {word}",
    "search, many queries ¹": "search --store shop --queries queries.csv --out out.parquet",
    "status": "status --store shop",
    "export items": "export --store shop --out out.parquet",
    "export users to CSV": "export --store shop --what users --out out.csv",
    "catalog": "catalog catalog.csv --store shop",
    "publish": "publish --store shop",
    "rollback": "rollback --store shop",
    "rollback --release": "rollback --store shop --release",
    "backup": "backup --store shop --out backup",
    "restore": "restore backup --store restored",
    "forget": "forget --store restored --user {user}",
    "reshard": "reshard --store restored --shards 4",
}
SERVERS = ("serve", "run")


def write_inputs(events, catalog):
    """Returns the tenth."""
    part = events.filter(pl.col("user_id").str.ends_with("0")) if len(events) > 10_000 else events
    events.write_parquet("log.parquet")
    catalog.write_csv("catalog.csv")
    part.write_csv("part.csv")
    part.select(source="user_id", target="item_id").write_csv("edges.csv")
    part.tail(len(part) // 100).select("query").unique(maintain_order=True).write_csv("queries.csv")
    events.select("user_id").unique(maintain_order=True).write_csv("users.csv")
    Path("brief.toml").write_text("[amcad]\nmax_rounds = 1\n")
    return part


def requests(part):
    """Each route's parameters, or its body."""
    users, items, queries = (
        part[name].unique(maintain_order=True).head(1000).to_list()
        for name in ("user_id", "item_id", "query")
    )
    plain = (
        "/",
        "/healthz",
        "/readyz",
        "/metrics",
        "/openapi.json",
        "/v1/status",
        "/v1/scenarios",
        "/v1/map",
        "/v1/spaces",
    )
    return {
        "GET /v1/recommend": {"params": {"user": users[0]}},
        "GET /v1/similar": {"params": {"item": items[0]}},
        "GET /v1/search": {"params": {"q": queries[0]}},
        "GET /v1/together": {"params": {"item": items[0]}},
        "GET /v1/complete": {"params": {"q": queries[0][:3]}},
        "GET /v1/facets": {"params": {"q": queries[0]}},
        "GET /v1/items": {"params": {"item": items[:100]}},
        "POST /v1/rank": {"json": {"user": users[0], "items": items}},
        "POST /v1/together": {"json": {"carts": [[item] for item in items]}},
        "POST /v1/recommend": {"json": {"users": users}},
        "POST /v1/similar": {"json": {"items": items}},
        "POST /v1/search": {"json": {"queries": queries}},
        **{f"GET {path}": {} for path in plain},
        "POST /v1/events": {"json": part.select("user_id", "item_id", "timestamp").tail(1000).to_dicts()},
    }


def peak(pid):
    """Megabytes since the last call, summed over the process and its workers."""
    kilobytes = 0
    for process in with_children(pid):
        kilobytes += int(re.search(r"VmHWM:\s*(\d+)", (process / "status").read_text())[1])
        (process / "clear_refs").write_text("5")
    return kilobytes / 1024


def time_routes(running, asked):
    with httpx.Client(base_url=running.url, timeout=120, trust_env=False) as client:
        paths = client.get("/openapi.json").json()["paths"]
        assert {f"{method.upper()} {path}" for path in paths for method in paths[path]} <= asked.keys()
        for route, options in asked.items():
            request = client.build_request(*route.split(), **options)
            times = [timed(lambda r=request: client.send(r).raise_for_status()) for _ in range(3)]
            yield route, (1000 * np.median(times), peak(running.pid))


def measure(size, new_topic):
    """What the input holds, and the time and memory of each command and of each route."""
    events, catalog = marketplace(*SIZES[size])
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        part, topic = write_inputs(events, catalog), new_topic()
        topic.produce(part.write_ndjson().encode().splitlines())
        user, item, query = part.select("user_id", "item_id", "query").row(0)
        values = {"user": user, "item": item, "word": query.split()[-1], "topic": topic.url}
        values |= {"pairs": new_topic().url, "late": part["timestamp"][-len(part) // 100]}
        commands = {}
        for name, line in COMMANDS.items():
            commands[name] = command(*line.format(**values).split())
            print(f"{size}: {name}: {commands[name][0]:.1f} s", file=sys.stderr)
        for name in SERVERS:
            with server(name, "--store", "shop", "--port", 0) as running:
                commands[f"{name}, until it answers"] = running.seconds, peak(running.pid)
                if name == "run":
                    routes = dict(time_routes(running, requests(part)))
    counts = (len(events), events["user_id"].n_unique(), len(catalog))
    return [f"{count:,}" for count in counts], commands, routes


def show(title, unit, results):
    def cells(name):
        return (f"{each[name][0]:,.1f} {unit}, {each[name][1]:,.0f} MB" for each in results.values())

    table([title, *results], *([name, *cells(name)] for name in next(iter(results.values()))))


def main(sizes):
    covered = {line.split()[0] for line in COMMANDS.values()} | {*SERVERS, "demo"}
    assert covered == get_command(app).commands.keys(), "a command is not timed"
    with running_broker() as broker, closing(KafkaAdminClient(bootstrap_servers=broker)) as admin:
        runs = [measure(size, lambda: Topic(broker, admin, 4)) for size in ("tiny", *sizes)]
    # The first run only fills the caches.
    inputs, commands, routes = (dict(zip(sizes, each, strict=True)) for each in zip(*runs[1:], strict=True))
    table(["size", "events", "users", "items and ads"], *([size, *held] for size, held in inputs.items()))
    show("command", "s", commands)
    show("route", "ms", routes)
    seconds = {size: {name: cost[0] for name, cost in each.items()} for size, each in commands.items()}
    plot("Seconds from start to exit", seconds, log=True)
    with tempfile.TemporaryDirectory() as kernels:
        first, again = (command("demo", env=os.environ | {"NUMBA_CACHE_DIR": kernels})[0] for _ in range(2))
    print(f"`gyrec --help` takes {min(command('--help')[0] for _ in range(3)):.2f} s.", end=" ")
    print(
        f"`gyrec demo` takes {again:.1f} s, or {first:.0f} s after an install, when it compiles the kernels."
    )


if __name__ == "__main__":
    main(sys.argv[1:] or list(SIZES))
