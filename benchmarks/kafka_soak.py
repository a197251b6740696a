"""A soak with random kills

Generated events flow at 1,000 a second into four partitions, one in a hundred of them poison. Two pairs
consumers (one of each client) feed a trainer and its standby. Every 5 to 15 seconds one of those four, or the
broker, is killed with SIGKILL and started again. A third trainer, the witness, reads the events themselves
into its own store and is never killed, so that its memory can be watched. That is the resident memory of it
and its serving process, each with about 170 MB of libraries, from their launch. Traffic lasts a minute, which
is too short to show a leak; `python -m benchmarks.kafka_soak MINUTES` runs longer.
"""

import json
import os
import random
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from contextlib import suppress
from itertools import takewhile
from pathlib import Path

import numpy as np
from confluent_kafka import Producer
from kafka import KafkaAdminClient

from benchmarks.measuring import GYREC, table, with_children, zipf
from gyrec import api
from gyrec.errors import StoreError
from tests.broker import running_cluster
from tests.conftest import Topic
from tests.stream.reading import Reader

TICKS_A_SECOND, EVENTS_A_TICK, POISON_EVERY = 10, 100, 100
FIRST_TIME = 1_700_000_000_000


class Supervised:
    """A command that is started again whenever it ends, as by an orchestrator."""

    def __init__(self, log, client, *arguments):
        self._command = [*GYREC, *map(str, arguments)]
        self._options = {"env": os.environ | {"GYREC_KAFKA__CLIENT": client}, "stdout": log, "stderr": log}
        self.own_exits = 0
        self.start()

    def start(self):
        self.process = subprocess.Popen(self._command, **self._options)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def keep_alive(self):
        if self.process.poll() is not None:
            self.own_exits += 1
            self.start()

    def megabytes(self):
        pages = (
            int((process / "statm").read_text().split()[1]) for process in with_children(self.process.pid)
        )
        return sum(pages) * 4096 / 2**20


def soak(minutes, cluster, topic, commands):
    """Returns the number of records, the kills, and the witness's memory each second."""
    rng, dice, kills, memory, failures = np.random.default_rng(0), random.Random(0), Counter(), [], []
    patient = {"enable.idempotence": True, "message.timeout.ms": 0, "reconnect.backoff.max.ms": 1000}
    producer = Producer({"bootstrap.servers": cluster.address, "log_level": 0, **patient})
    victims = {name: command for name, command in commands.items() if name != "witness"} | {"broker": cluster}
    sent, next_kill = 0, 15 * TICKS_A_SECOND
    enough = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: enough.set())  # it ends early, and still reports
    for tick in takewhile(lambda _: not enough.is_set(), range(int(minutes * 60 * TICKS_A_SECOND))):
        for user, item in zip(zipf(rng, EVENTS_A_TICK, 5000), zipf(rng, EVENTS_A_TICK, 2000), strict=True):
            event = json.dumps({"user_id": f"u{user}", "item_id": f"i{item}", "timestamp": FIRST_TIME + sent})
            value = event if sent % POISON_EVERY != POISON_EVERY - 1 else "poison"
            producer.produce(topic.name, value, str(user), on_delivery=lambda e, _: e and failures.append(e))
            sent += 1
        producer.poll(0)
        if tick == next_kill:
            name = dice.choice(sorted(victims))
            victims[name].kill()
            victims[name].start()
            kills[name] += 1
            next_kill += dice.randrange(5, 15) * TICKS_A_SECOND
        for command in commands.values():
            command.keep_alive()
        if tick % TICKS_A_SECOND == 0:
            memory.append(commands["witness"].megabytes())
        time.sleep(1 / TICKS_A_SECOND)
    assert producer.flush(300) == 0 and not failures, failures[:1]
    return sent, kills, memory


def main(minutes=1.0):
    with running_cluster() as cluster, tempfile.TemporaryDirectory() as folder:
        admin = KafkaAdminClient(bootstrap_servers=cluster.address)
        topic, pairs = Topic(cluster.address, admin, 4, None), Topic(cluster.address, admin, 2, None)
        admin.close()
        stores = {"through pairs": Path(folder, "main"), "witness": Path(folder, "witness")}
        run, forward = (
            ["run", "--port", 0, "--dim", 32, "--memory", "64MB"],
            ["pairs", topic.url, "--to", pairs.url],
        )
        train = [*run, pairs.url, "--store", stores["through pairs"], "--standby"]
        commands = {
            "pairs 1": Supervised(sys.stderr, "kafka-python", *forward),
            "pairs 2": Supervised(sys.stderr, "confluent", *forward),
            "trainer 1": Supervised(sys.stderr, "kafka-python", *train),
            "trainer 2": Supervised(sys.stderr, "confluent", *train),
            "witness": Supervised(sys.stderr, "kafka-python", *run, topic.url, "--store", stores["witness"]),
        }
        try:
            sent, kills, memory = soak(minutes, cluster, topic, commands)
            for _ in range(180):
                time.sleep(1)
                for command in commands.values():
                    command.keep_alive()
                with suppress(StoreError):  # a trainer may have been killed before it made its store
                    if all(api.status(store).events_read >= sent for store in stores.values()):
                        break
            time.sleep(5)  # for anything that would be counted twice
        finally:
            for command in commands.values():
                command.kill()
        wanted = [FIRST_TIME + n for n in range(sent) if n % POISON_EVERY != POISON_EVERY - 1]
        counts = {"produced": (len(wanted), sent - len(wanted))}
        for name, store in stores.items():
            counts[name] = (status := api.status(store)).events_learned, status.events_rejected
        each_once = sorted(time for _, _, time, _ in Reader().read(pairs.url)) == wanted
    table(["", "events", "poison"], *([name, f"{a:,}", f"{b:,}"] for name, (a, b) in counts.items()))
    killed = Counter(name.split()[0] for name in kills.elements())
    print(
        f"\n{len(memory)} seconds of traffic, with {killed.total()} kills:",
        f"{killed['broker']} of the broker, {killed['pairs']} of pairs consumers",
        f"and {killed['trainer']} of trainers.",
        f"\n{sum(command.own_exits for command in commands.values())} processes ended by themselves.",
        "The witness's median memory, by fifth of the run:",
        ", ".join(f"{np.median(part):.0f}" for part in np.array_split(memory, 5)) + " MB.",
    )
    assert each_once and len(set(counts.values())) == 1


if __name__ == "__main__":
    main(*map(float, sys.argv[1:]))
