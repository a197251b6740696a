"""Real processes, killed, interrupted and starved of disk."""

import random
import resource
import signal
import time

import pytest

from gyrec import api
from tests.logs import churning, contents, saved
from tests.running import eventually, gyrec, refusal, serving, started

EVENTS = 42_000
CONFIG = """
model.dim = 32
store.memory = "4MB"
store.limits.users = { max_rows = 2500, admit_after = 2 }
store.limits.items = { idle = "10d" }
"""


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    """Arguments that commit and evict often, and what they leave when nothing goes wrong."""
    folder = tmp_path_factory.mktemp("job")
    (folder / "gyrec.toml").write_text(CONFIG)
    path = saved(churning(EVENTS), folder / "log.parquet")
    api.train(path, folder / "store", config=folder / "gyrec.toml")
    return ("train", path, "--config", folder / "gyrec.toml", "--store"), contents(folder / "store")


def learned(store):
    return api.status(store).events_learned if (store / "gyrec.json").exists() else 0


def test_kills_change_nothing(job, tmp_path):
    (command, unbroken), store, rng, reached = job, tmp_path / "store", random.Random(0), [0]
    for number in range(4):
        with started(*command, store, held=number == 0) as process:
            eventually(lambda: learned(store) > reached[-1] or process.poll() is not None)
            time.sleep(rng.random() * 0.05)
        reached.append(learned(store))
    assert 0 < reached[1] < EVENTS
    gyrec(*command, store)
    assert contents(store) == unbroken and api.status(store).events_read == EVENTS


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGINT])
def test_a_stop_signal_commits_and_exits(job, tmp_path, stop):
    (command, unbroken), store = job, tmp_path / "store"
    with started(*command, store, held=True) as process:
        eventually(lambda: learned(store))
        process.send_signal(stop)
        assert "what was learned is committed" in (said := process.stderr.read()) and "Traceback" not in said
        assert process.wait() == 130
    assert 0 < learned(store) < EVENTS
    gyrec(*command, store)
    assert contents(store) == unbroken


def test_run_commits_and_publishes_a_backlog_that_it_is_stopped_in(job, tmp_path):
    with serving("run", job[0][1], "--store", tmp_path, held=True) as (process, client):
        eventually(lambda: "gyrec_lag_events 0.0" not in client.get("/metrics").text)
        process.terminate()
        assert process.wait() == 0
    assert learned(tmp_path) > 0 and api.status(tmp_path).generation


def test_a_full_disk_stops_cleanly(tmp_path):
    def little_room():
        resource.setrlimit(resource.RLIMIT_FSIZE, (2**21, 2**21))

    events, store = churning(16_000), tmp_path / "store"
    for name in ("store", "unbroken"):
        api.train(saved(events[:500], tmp_path / "first.csv"), tmp_path / name, dim=512)
    before, rest = contents(store), saved(events[500:], tmp_path / "rest.parquet")
    assert "is full; the last commit is intact" in refusal(
        "train", rest, "--store", store, preexec_fn=little_room
    )
    assert contents(store) == before
    for name in ("store", "unbroken"):
        api.train(rest, tmp_path / name)
    assert contents(store) == contents(tmp_path / "unbroken")


def test_on_kafka_every_event_is_learned_once_through_kills(make_topic, tmp_path):
    topic, events = make_topic(3), churning(24_000)
    topic.produce([*events.to_dicts(), b"{not json"])
    command, reached = ("train", topic.url, "--store", tmp_path, "--memory", "1MB", "--dim", 256), 0
    for _ in range(2):
        with started(*command) as process:
            eventually(lambda: learned(tmp_path) > reached or process.poll() is not None)  # noqa: B023
        reached = learned(tmp_path)
    gyrec(*command)
    status = api.status(tmp_path)
    assert (status.events_learned, status.positives, status.events_rejected) == (24_000, 24_000, 1)
    assert (status.users, status.items) == (events["user_id"].n_unique(), events["item_id"].n_unique())


def test_a_second_writer_is_told_who_holds_the_store(tmp_path):
    path = saved(churning(500), tmp_path / "log.csv")
    with serving("run", path, "--store", tmp_path / "store") as (process, client):
        assert f"held by pid {process.pid} on " in refusal("train", path, "--store", tmp_path / "store")
        eventually(lambda: client.get("/readyz").status_code == 200)
        assert (
            len(gyrec("recommend", "--store", tmp_path / "store", "--user", "u5").stdout.splitlines()) == 11
        )
