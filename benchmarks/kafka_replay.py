"""A backfill from a topic, against the same log from a file

The first nine tenths of the retail log go into a Parquet file, and as JSON into eight partitions of a local
broker, keyed by user. `train` learns each with default settings on all cores, which the broker shares. It is
timed from the call to its return, so with connecting and publishing. Recall@20 is the mean share of each
known user's new items in the last tenth.
"""

import tempfile
from contextlib import closing
from functools import partial
from pathlib import Path

import polars as pl
from kafka import KafkaAdminClient

from benchmarks.measuring import dataset, table, timed
from gyrec import api
from tests.broker import running_broker
from tests.conftest import Topic

PAIR = ["user_id", "item_id"]


def recall(store, wanted):
    with api.Recommender(store) as shop:
        offered = shop.recommend(wanted["user_id"].unique().to_list(), 20)
    hits = wanted.join(offered, PAIR, "left").group_by("user_id").agg(pl.col("rank").is_not_null().mean())
    return f"{hits['rank'].mean():.4f}"


def main(folder, topic):
    log = pl.read_parquet(dataset("retail") / "events.parquet").select(*PAIR, "timestamp")
    past, future = log.sort("timestamp", maintain_order=True).iter_slices(len(log) * 9 // 10)
    wanted = future.select(PAIR).unique().join(past, "user_id", "semi").join(past, PAIR, "anti")
    topic.produce(zip(past["user_id"], past.write_ndjson().encode().splitlines(), strict=True))
    past.write_parquet(file := folder / "past.parquet")
    api.train(past.head(10_000), folder / "warming")  # it loads the kernels
    runs = {
        "the file": (file, {}),
        "the topic": (topic.url, {}),
        'the topic, `kafka.client = "kafka-python"`': (topic.url, {"kafka": {"client": "kafka-python"}}),
    }
    rates, recalls = [], []
    for number, (source, settings) in enumerate(runs.values()):
        store = folder / str(number)
        rates.append(len(past) / timed(partial(api.train, source, store, settings=settings)))
        recalls.append(recall(store, wanted))
    table(
        ["from", "events/s", "of the file's", "recall@20"],
        *(
            [name, f"{rate:,.0f}", f"{rate / rates[0]:.0%}", found]
            for name, rate, found in zip(runs, rates, recalls, strict=True)
        ),
    )


if __name__ == "__main__":
    dataset("retail")
    with (
        running_broker() as broker,
        closing(KafkaAdminClient(bootstrap_servers=broker)) as admin,
        tempfile.TemporaryDirectory() as name,
    ):
        main(Path(name), Topic(broker, admin, 8, None))
