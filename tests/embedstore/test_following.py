import random
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import pytest

from gyrec.embedstore.database import MB, Follower, Primary
from gyrec.embedstore.folder import DATABASE
from tests.running import PATIENCE_SECONDS

KEYS = [b"k%03d" % number for number in range(100)]


@pytest.fixture
def primary(tmp_path):
    with closing(Primary.create(tmp_path, MB)) as database:
        commit(database.ingest, 0)
        yield database


def commit(write, number):
    write((key, b"%05d" % number * 1000) for key in KEYS)


def shown(follower):
    """The number of the one commit that all of its records are from."""
    [value] = {*follower.get(KEYS), *(value for _, value in follower.items(b"k"))}
    return int(value[:5])


def deleted_but_open(folder):
    targets = []
    for file in Path("/proc/self/fd").iterdir():
        with suppress(OSError):
            targets.append(str(file.readlink()))
    return [name for name in targets if name.startswith(str(folder)) and name.endswith(".sst (deleted)")]


def test_ingested_commits_need_no_new_handle_and_leave_no_deleted_file_open(primary, monkeypatch):
    with closing(Follower(primary.store, MB)) as follower:
        monkeypatch.setattr(follower, "_open", None)
        for number in range(1, 6):  # too few for a compaction of RocksDB's own
            commit(primary.ingest, number)
            follower.refresh()
            assert shown(follower) == number
        primary.compact(b"k")
        follower.refresh()
        assert shown(follower) == 5
        assert not deleted_but_open(primary.store)


def test_a_deleted_file_is_last_closed_outside_of_rocksdb(primary):
    commit(primary.ingest, 1)
    with closing(Follower(primary.store, MB)) as follower:
        commit(primary.ingest, 2)
        primary.compact(b"k")
        with follower._links.updated():
            follower._rocks.try_catch_up_with_primary()
            assert deleted_but_open(primary.store)
        assert not deleted_but_open(primary.store)


def test_a_file_that_is_deleted_after_the_last_write_is_let_go(primary):
    commit(primary.ingest, 1)
    (obsolete := primary.store / DATABASE / "999999.sst").touch()
    with closing(Follower(primary.store, MB)) as follower:
        obsolete.unlink()
        follower.refresh()
        assert not deleted_but_open(primary.store)


@pytest.mark.parametrize("compacts", [False, True])
def test_a_follower_is_not_lost_when_the_files_change_as_it_catches_up(primary, monkeypatch, compacts):
    with closing(Follower(primary.store, MB)) as follower:

        @contextmanager
        def link_too_early():
            monkeypatch.undo()
            with follower._links.updated():
                commit(primary.ingest, 2)
                if compacts:
                    primary.compact(b"k")
                yield

        commit(primary.ingest, 1)
        monkeypatch.setattr(follower._links, "updated", link_too_early)
        follower.refresh()
        assert shown(follower) == 2


def test_a_follower_shows_a_whole_and_latest_commit_however_it_was_written(primary):
    durable = [0]
    refreshing = threading.Event()  # a writer that never waited could keep a slow reader from opening

    def keep_committing():
        rng = random.Random(0)
        while len(durable) < 100:
            write = rng.choice([primary.write, primary.ingest])
            for _ in range(rng.choice([1, 3, 10])):
                assert refreshing.wait(PATIENCE_SECONDS)
                refreshing.clear()
                commit(write, len(durable))
                durable.append(len(durable))

    with closing(Follower(primary.store, MB)) as follower, ThreadPoolExecutor(1) as thread:
        writing = thread.submit(keep_committing)
        while not writing.done():
            latest = durable[-1]
            refreshing.set()
            follower.refresh()
            assert shown(follower) >= latest
        writing.result()
        follower.refresh()
        assert shown(follower) == durable[-1]
