"""From a topic to pairs

A million generated events (Zipf, 50,000 users, 20,000 items) as JSON in four partitions of a local broker,
keyed by user. Each job decodes them, keeps each user's last 64 distinct items in RocksDB, pairs each event
with its user and with the user's last item, and commits. One run each, from connecting to closing. Quix
Streams reads a topic of the first tenth, timed from its first event, in an environment of its own. With
kafka-python most of gyrec's time goes to that client's parsing of records.
"""

import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

EVENTS, QUIX_EVENTS, PARTITIONS, HISTORY = 1_000_000, 100_000, 4, 64


def with_quix(broker, topic):
    from quixstreams import Application

    made, started = [], []

    def pair(event, state):
        if not started:
            started.append(time.perf_counter())
        item, user = event["item_id"], state.get("user", {"ring": [], "last": None})
        made.append((event["user_id"], item))
        if user["last"] not in (None, item):
            made.append((user["last"], item))
        ring = user["ring"] if item in user["ring"] else [*user["ring"][1 - HISTORY :], item]
        state.set("user", {"ring": ring, "last": item})
        return event

    with tempfile.TemporaryDirectory() as folder:
        app = Application(
            broker,
            consumer_group=Path(folder).name,
            auto_offset_reset="earliest",
            state_dir=folder,
            use_changelog_topics=False,  # gyrec writes none either
            loglevel="ERROR",
        )
        app.dataframe(app.topic(topic)).apply(pair, stateful=True)
        app.run(count=QUIX_EVENTS, collect=False)
        print(len(made), time.perf_counter() - started[0])


def with_gyrec(url, client):
    import numpy as np

    from gyrec.config import InputSettings, KafkaSettings, StoreSettings
    from gyrec.embedstore.store import Store
    from gyrec.ranking.rows import item_fields, user_fields
    from gyrec.stream.pairs import make_pairs
    from gyrec.stream.sources import open_sources
    from gyrec.stream.timeline import Rings, append, as_events, timeline_of

    started, made, rng = time.perf_counter(), 0, np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as folder, Store(Path(folder), StoreSettings()) as store:
        users, items = store.table("users", user_fields(2), 0.5), store.table("items", item_fields(2), 0.5)
        kafka = KafkaSettings(client=client, group="")
        with closing(
            open_sources([url], InputSettings(), kafka, {}, follow=False, scratch=store.path)
        ) as source:
            for batch in source.batches():
                events = batch.events
                slots, keys = users.admit(events["user_id"], 0).slots, items.admit(events["item_id"], 0).keys
                taken = as_events(events, keys, events["timestamp"].to_numpy())
                rings = Rings(*(users[name] for name in Rings._fields))
                timeline = timeline_of(rings, slots, taken)
                append(rings, slots, taken)
                made += len(events) + len(make_pairs(timeline, 0, rng))
                for key, position in batch.positions.items():
                    store.section("positions").put(key, position)
                store.end_step()
                if store.needs_commit:
                    store.commit()
        store.commit()
    return made, time.perf_counter() - started


def main():
    import numpy as np
    from kafka import KafkaAdminClient

    from benchmarks.measuring import events, plot, python_with, table, zipf
    from tests.broker import running_broker
    from tests.conftest import Topic

    rng, python = np.random.default_rng(0), python_with("quixstreams")
    log = events(zipf(rng, EVENTS, 50_000), zipf(rng, EVENTS, 20_000))
    messages = list(zip(log["user_id"], log.write_ndjson().encode().splitlines(), strict=True))
    with running_broker() as broker, closing(KafkaAdminClient(bootstrap_servers=broker)) as admin:
        whole, tenth = (Topic(broker, admin, PARTITIONS, None) for _ in range(2))
        whole.produce(messages)
        tenth.produce(messages[:QUIX_EVENTS])
        del messages
        expected, _ = with_gyrec(tenth.url, "auto")

        def quix():
            command = [python, "-P", __file__, broker, tenth.name]
            made, seconds = subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout.split()
            assert int(made) == expected
            return QUIX_EVENTS / float(seconds)

        jobs = {
            "Quix Streams": quix,
            "gyrec": lambda: EVENTS / with_gyrec(whole.url, "auto")[1],
            "gyrec, kafka-python": lambda: EVENTS / with_gyrec(whole.url, "kafka-python")[1],
        }
        rates = [job() for job in jobs.values()]
    rows = ([name, f"{rate:,.0f}", f"{rate / rates[0]:.1f}x"] for name, rate in zip(jobs, rates, strict=True))
    table(["", "events/s", "of Quix Streams"], *rows)
    plot("Events a second", dict(zip(jobs, rates, strict=True)))


if __name__ == "__main__":
    with_quix(*sys.argv[1:]) if sys.argv[1:] else main()
