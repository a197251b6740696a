"""Next-day quality of the search model's variants: train on the first 80% of a log, score on the rest.

    python benchmarks/amcad_quality.py DATA OUT.jsonl SETTINGS... [--seeds 5]
    python benchmarks/amcad_quality.py DATA OUT.jsonl (--update | --blend)

DATA is `generated`, or a folder with events.parquet and catalog.parquet. Each of SETTINGS is a name from
VARIANTS, or changes such as spaces=EE,dim=16. Runs that OUT already holds are not repeated.
--update compares learning the last day but one alone with learning all days anew.
--blend compares the model alone with search as it is served.
"""

import argparse
import json
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import polars as pl
from threadpoolctl import threadpool_limits

from gyrec.config.store import StoreSettings
from gyrec.embedstore.store import Store
from gyrec.indexer.generations import Generations
from gyrec.pipeline.search.evaluation import evaluate_clicks
from gyrec.pipeline.search.reading import read_catalog
from gyrec.pipeline.search.update import update_search
from gyrec.synthetic.marketplace import marketplace
from gyrec.trainer.amcad.clicks import DAY, clicks_of

VARIANTS = {
    "full": ["spaces=UU"],
    "euclidean": ["spaces=UU", "spaces=EE", "spaces=UU,dim=16", "spaces=EE,dim=16"],
    "ablations": [
        "spaces=UU",
        "spaces=U",
        "spaces=E",
        "fusion=false",
        "edge_spaces=false",
        "attention=false",
    ],
    "products": [f"spaces={pair},attention=false" for pair in ("HH", "HE", "HS", "EE", "ES", "SS")],
    "subspaces": [f"spaces={'U' * n}{dim}" for dim in (",dim=24", ",dim=48", "") for n in (1, 2, 3, 4)],
}


def load(data, work, **size):
    if data == "generated":
        events, catalog = marketplace(**size)
        catalog.write_parquet(work / "catalog.parquet")
        return events, read_catalog(work / "catalog.parquet", {})
    events = pl.read_parquet(Path(data, "events.parquet"))
    events = events.with_columns(pl.col("timestamp").dt.epoch("ms"), pl.col("label") == 1)
    return events, read_catalog(Path(data, "catalog.parquet"), {})


def train(path, events, catalog, changes):
    loans = []  # under `gyrec run`, the stream waits while the store is on loan

    @contextmanager
    def borrow():
        start = time.perf_counter()
        yield store
        loans.append(time.perf_counter() - start)

    with tempfile.TemporaryDirectory() as folder:
        events.write_parquet(log := Path(folder, "events.parquet"))
        start = time.perf_counter()
        with Store(path, StoreSettings()) as store:
            state = update_search(borrow, [str(log)], {"amcad": changes}, catalog)
        return {
            "seconds": time.perf_counter() - start,
            "steps": state.progress.steps,
            "longest_loan": max(loans),
        }


def score(path, events, catalog, served):
    later = clicks_of(events, catalog.filter(kind="ad")["item_id"])
    figures = evaluate_clicks(Generations(path, "search").current(), later, (5, 100), served=served)
    return {f"{part} {name}": value for part, each in figures.items() for name, value in each.items()}


def variants(args, work):
    events, catalog = load(args.data, work)
    past, future = events[: len(events) * 4 // 5], events[len(events) * 4 // 5 :]
    done = set(pl.read_ndjson(args.out)["variant", "seed"].rows()) if args.out.exists() else set()
    wanted = [variant for name in args.settings for variant in VARIANTS.get(name, [name])]
    for variant, seed in ((v, s) for v in wanted for s in range(args.seeds) if (v, s) not in done):
        path = work / f"{variant}-{seed}"
        figures = train(
            path, past, catalog, dict(pair.split("=") for pair in variant.split(",")) | {"seed": seed}
        )
        figures |= score(path, future, catalog, served=False)
        with args.out.open("a") as file:
            print(json.dumps({"variant": variant, "seed": seed} | figures), file=file)
    runs = pl.read_ndjson(args.out).filter(pl.col("variant").is_in(wanted))
    shown = pl.col("^q2i model (auc|hit_rate@5|ndcg@100)$", "^q2a model hit_rate@5$")
    spread = pl.format("{} ± {}", shown.mean().round(4), shown.std().fill_null(0).round(4)).name.keep()
    with pl.Config(tbl_rows=-1, tbl_cols=-1, tbl_width_chars=200):
        print(
            runs.group_by("variant", maintain_order=True).agg(spread, pl.col("steps").mean(), runs=pl.len())
        )


def blend(args, work):
    events, catalog = load(args.data, work)
    past, future = events[: len(events) * 4 // 5], events[len(events) * 4 // 5 :]
    key = pl.col("query").str.to_lowercase().str.strip_chars()
    unseen = future.filter(~key.is_in(past.select(key).to_series().implode()))
    train(work / "store", past, catalog, {})
    parts = {"all queries": future, "unseen queries": unseen}
    report(args, {name: score(work / "store", part, catalog, served=True) for name, part in parts.items()})


def update(args, work):
    events, catalog = load(args.data, work, sessions=args.sessions, days=30)
    day = (pl.col("timestamp").max() - pl.col("timestamp")) // DAY
    old, new, future = events.filter(day > 1), events.filter(day == 1), events.filter(day == 0)
    train(work / "update", old, catalog, {})
    figures = {"stale": score(work / "update", future, catalog, served=True)}
    for name, part in (("update", new), ("retrain", pl.concat([old, new]))):
        figures[name] = train(work / name, part, catalog, {}) | score(
            work / name, future, catalog, served=True
        )
    figures["update over retrain"] = {
        name: value / figures["retrain"][name] for name, value in figures["update"].items()
    }
    report(args, figures)


def report(args, figures):
    args.out.write_text(json.dumps(figures) + "\n")
    for name, each in figures.items():
        print(name, {k: round(v, 4) for k, v in each.items() if "100" not in k and "ndcg" not in k})


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data")
    parser.add_argument("out", type=Path)
    parser.add_argument("settings", nargs="*", default=["full"])
    parser.add_argument("--seeds", type=int, default=1)
    for task in (update, blend):
        parser.add_argument(f"--{task.__name__}", dest="task", action="store_const", const=task)
    parser.add_argument("--sessions", type=int, default=100_000, help="of the generated log, with --update")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, threadpool_limits(1):
        (args.task or variants)(args, Path(folder))
