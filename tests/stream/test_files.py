import gzip
import random
import shutil

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gyrec.errors import InputError
from gyrec.stream.batch import EVENT_SCHEMA
from gyrec.stream.files import records, spool
from gyrec.stream.files import source as files
from gyrec.stream.files.progress import identities
from tests.stream.reading import HEADER, START, Reader, append, events, lines, save


@pytest.fixture(autouse=True, scope="module")
def small_batches():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(files, "BATCH_EVENTS", 8)
        yield


@pytest.fixture
def log(tmp_path):
    return save(tmp_path / "log.csv", events(0, 30))


def test_the_stored_hash_never_changes():
    event = pl.DataFrame({"user_id": "u", "item_id": "i", "timestamp": START, "record": None})
    assert identities(event).item() == 8732890599296039730


def test_sorting_on_disk_takes_several_passes(tmp_path, monkeypatch):
    for name, value in {"RUN_ROWS": 200, "BLOCK_ROWS": 7, "FAN_IN": 4}.items():
        monkeypatch.setattr(spool, name, value)
    frame = pl.DataFrame({"time": random.Random(1).choices(range(50), k=3000), "row": range(3000)})
    merged = pl.concat(spool.sort_frames(frame.iter_slices(130), ("time", "row"), tmp_path))
    assert merged.equals(frame.sort("time", "row"))
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("parts", [(0, 1, 2), (1, 0, 2), (0, 2, 1)])
def test_a_file_is_read_in_time_order_when_only_its_chunks_are_in_order(tmp_path, monkeypatch, parts):
    monkeypatch.setattr(records, "_CHUNK_ROWS", 10)
    rows = [row for part in parts for row in events(10 * part, 10 * part + 10)]
    pl.DataFrame(rows, EVENT_SCHEMA, orient="row").write_parquet(path := tmp_path / "log.parquet")
    ordered = events(0, 30)
    assert Reader().batches(path) == [ordered[start : start + 8] for start in range(0, 30, 8)]


def test_a_folder_is_merged_in_time_order(tmp_path):
    rows = events(0, 40)
    (tmp_path / "day=2").mkdir()
    save(tmp_path / "a.csv", rows[1::2][::-1])
    save(tmp_path / "day=2" / "b.csv.1", sorted(rows[::2]))
    save(tmp_path / "fresh.csv", [])
    (tmp_path / "_SUCCESS").touch()
    (tmp_path / "README.md").write_text("notes")
    assert Reader().read(tmp_path) == rows


@settings(max_examples=15)
@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 6)), min_size=2, max_size=30))
def test_a_resumed_read_repeats_the_unbroken_one(tmp_path_factory, pairs):
    folder = tmp_path_factory.mktemp("logs")
    for name, own in {"a": pairs[::2], "b": pairs[1::2]}.items():
        save(folder / f"{name}.csv", [(name, f"i{i}", (START + t) * 1000, True) for i, t in own])
        append(folder / f"{name}.csv", "broken\n")
    unbroken, broken = Reader(), Reader()
    expected = unbroken.batches(folder)
    assert sum(map(len, expected)) == len(pairs)
    assert [batch for _ in expected for batch in broken.batches(folder, limit=1)] == expected
    assert broken.batches(folder) == []
    assert (broken.rejects, broken.positions) == (unbroken.rejects, unbroken.positions)


@settings(max_examples=25)
@given(
    st.lists(st.tuples(st.lists(st.integers(0, 9), min_size=1, max_size=20), st.integers(0, 3)), max_size=4)
)
def test_a_log_that_grows_between_half_reads_is_learned_once(tmp_path_factory, rounds):
    rows, reader, seen = events(0, 1), Reader(), []
    path = tmp_path_factory.mktemp("logs") / "log.csv"
    for numbers, limit in rounds:
        rows += [events(n, n + 1)[0] for n in numbers]  # late events and duplicates too
        seen += reader.read(save(path, rows), limit=limit)
    assert sorted(seen + reader.read(save(path, rows))) == sorted(rows)


def test_copies_yield_nothing(log, tmp_path):
    append(log, "broken\n")
    reader, copy = Reader(), shutil.copy(log, tmp_path / "copy.csv")
    assert reader.read(log, log, copy, tmp_path) == events(0, 30)
    (tmp_path / "log.csv.1.gz").write_bytes(gzip.compress(log.read_bytes()))
    log.rename(tmp_path / "renamed.csv")
    assert reader.read(tmp_path) == []
    assert len(reader.rejects) == 1


def test_a_snapshot_beside_its_grown_log(log, tmp_path):
    reader = Reader()
    save(tmp_path / "grown.csv", events(0, 50))
    assert reader.read(tmp_path) == events(0, 50)
    assert reader.read(tmp_path) == reader.read(log) == []


def test_rotation(log, tmp_path):
    reader = Reader()
    reader.read(log)
    append(log, lines(events(30, 35)))
    log.rename(tmp_path / "log.csv.1")
    save(log, events(35, 40))
    assert reader.read(tmp_path) == events(30, 40)


def test_another_file_at_the_same_path_is_read_whole(log):
    reader, others = Reader(), [("other", *row[1:]) for row in events(0, 40)]
    reader.read(log)
    assert reader.read(save(log, others)) == others


@pytest.mark.parametrize("order", [list, sorted, lambda rows: rows[::-1]])
def test_a_longer_export_yields_its_new_events(tmp_path, order):
    reader, path = Reader(), tmp_path / "log.parquet"
    for first, last in ((0, 30), (30, 45), (45, 45)):
        pl.DataFrame(order(events(0, last)), EVENT_SCHEMA, orient="row").write_parquet(path)
        assert reader.read(path) == events(first, last)


def test_duplicates_are_events_even_across_a_cut(log, tmp_path):
    reader, rows = Reader(), events(29, 30) * 3 + events(30, 31)
    assert reader.read(log, save(tmp_path / "next.csv", rows)) == events(0, 30) + rows


@pytest.mark.parametrize("cut", range(1, 18))
def test_a_half_written_line_is_learned_when_finished(log, cut):
    reader, rest = Reader(), lines(events(30, 33))
    append(log, rest[:cut])
    assert reader.read(log) == events(0, 30)
    assert reader.read(log) == []
    append(log, rest[cut:] + "broken\n")
    assert reader.read(log) == events(30, 33)
    assert [reject["record"] for reject in reader.rejects] == [rest[:cut], "broken"]


def test_a_half_written_line_that_looks_whole(tmp_path):
    reader, path = Reader(), tmp_path / "log.csv"
    path.write_text(f"timestamp,user_id,item_id\n{START},u,first\n{START},u,sec")
    reader.read(path)
    append(path, "ond")
    assert [event[1] for event in reader.read(path)] == ["second"]
    append(path, f"\n{START},u,third\n")
    assert [event[1] for event in reader.read(path)] == ["third"]

    path.write_text(f"user_id,item_id,timestamp\nv,a,{START}\nv,b,17000")
    assert [event[1] for event in reader.read(path)] == ["a"]
    append(path, "00000\n")
    assert reader.read(path) == [("v", "b", START * 1000, True)]


@pytest.mark.parametrize(
    "rows",
    [
        [("edited", *events(0, 1)[0][1:]), *events(1, 40)],
        [*events(0, 9), (*events(9, 10)[0][:3], True), *events(10, 40)],
        events(0, 12) + events(13, 40),
        events(25, 40),
    ],
)
def test_an_edited_log_is_refused_or_read_from_its_newer_events(log, rows):
    reader = Reader()
    reader.read(log)
    with pytest.raises(InputError, match=r"repeats events of log\.csv.*--on-overlap newer"):
        reader.read(save(log, rows))
    willing = Reader(on_overlap="newer")
    willing.positions = reader.positions
    assert willing.read(log) == events(30, 40)
    assert willing.read(log) == reader.read(log) == []


def test_following_a_log_through_growth_and_rotation(log, tmp_path):
    reader = Reader()
    with reader.open(log, follow=True) as source:
        batches = source.batches()
        assert reader.wait_for(batches, 30) == events(0, 30)
        more = lines(events(30, 33))
        append(log, more[:-5])
        assert reader.wait_for(batches, 2) == events(30, 32)
        append(log, more[-5:])
        assert reader.wait_for(batches, 1) == events(32, 33)
        append(log, lines(events(33, 35)))
        log.rename(tmp_path / "log.csv.1")
        save(log, events(35, 40))
        assert reader.wait_for(batches, 7) == events(33, 40)
        save(log, events(40, 50))  # emptied and filled again in place
        assert reader.wait_for(batches, 10) == events(40, 50)
    assert reader.rejects == []
    assert reader.read(tmp_path) == []


def test_following_a_folder_survives_an_unusable_file(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "_SETTLED_SECONDS", -1)
    monkeypatch.setattr(files, "STILL_SECONDS", 3600)
    reader = Reader()
    with reader.open(tmp_path, follow=True) as source:
        batches = source.batches()
        assert reader.wait_for(batches, 0) == []
        (tmp_path / "a.csv").write_text("some,other\n1,2\n")
        (tmp_path / "b.csv").write_text(HEADER + lines(events(0, 5)).rstrip())
        assert reader.wait_for(batches, 4) == events(0, 4)
        with monkeypatch.context() as later:
            later.setattr(files, "STILL_SECONDS", -3600)
            assert reader.wait_for(batches, 1) == events(4, 5)
        shutil.copy(tmp_path / "b.csv", tmp_path / "c.csv")
        append(tmp_path / "b.csv", "\n" + lines(events(5, 7)))
        assert reader.wait_for(batches, 2) == events(5, 7)
    assert reader.reasons == ["unusable file"]
