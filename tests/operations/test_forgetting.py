from contextlib import closing

import numpy as np
import polars as pl
import pytest

from gyrec import api
from gyrec.config import Settings
from gyrec.config.store import Limits
from gyrec.embedstore.reader import StoreReader
from gyrec.eventlog.reader import LogReader
from gyrec.operations.forgetting import unknown_ids
from gyrec.pipeline.writer import Writer
from gyrec.ranking.context import context_name
from gyrec.ranking.rows import trait_fields
from gyrec.stream.batch import empty_batch
from gyrec.trainer.cluster.shard import Shard
from tests.logs import START, churning, contents, files, saved
from tests.running import eventually, gyrec, serving

SECRET = "Zq7-Wx9_jane@Kv3.example"


@pytest.fixture
def events():
    events = churning(3000)
    hers = pl.int_range(pl.len()) % 10 == 0
    return events.with_columns(user_id=pl.when(hers).then(pl.lit(SECRET)).otherwise("user_id"))


@pytest.fixture
def path(events, tmp_path):
    path = saved(events, tmp_path / "log.csv")
    with path.open("a") as file:
        file.write(f"{SECRET},i1,not a date\n{SECRET},i1,{START},one,too many\nu1,,{START}\n")
    return path


def assert_gone(store):
    assert not [name for name, content in files(store).items() if SECRET.encode() in content]
    assert not [key for key, value in contents(store).items() if SECRET.encode() in value]
    assert api.export(store, "rejects")["reason"].to_list() == ["missing item_id"]
    with api.Recommender(store) as recommender:
        assert recommender.recommend(SECRET)["item_id"].equals(recommender.recommend("new")["item_id"])


def test_a_user_stays_erased_through_new_events_rollback_and_restore(events, path, tmp_path):
    store = tmp_path / "store"
    users = api.train(path, store).users
    api.publish(store)
    api.backup(store, tmp_path / "backup")
    assert any(SECRET.encode() in content for content in files(store).values())
    pages = sum(len(key) == len(b"users/") + 9 for key in contents(store) if key.startswith(b"users/"))

    gyrec("forget", "--store", store, "--user", SECRET)
    assert_gone(store)
    assert pages and not any(
        len(key) == len(b"users/") + 9 for key in contents(store) if key.startswith(b"users/")
    )
    assert (api.status(store).users, api.status(store).tables["users"].erased) == (users - 1, 1)

    again = saved(events.with_columns(pl.col("timestamp") + 10**9), tmp_path / "again.csv")
    again.write_text(again.read_text() + f"{SECRET},i2,never\n")
    assert api.train(again, store).events_erased == 300
    api.rollback(store)
    assert_gone(store)
    api.restore(tmp_path / "backup", store, replace=True)
    assert_gone(store)


def test_the_compressed_events_of_a_user_leave_the_disk(events, path, tmp_path):
    api.train(path, store := tmp_path / "store", dim=8)
    (segment,) = (value for key, value in contents(store).items() if key.startswith(b"log-events:"))
    assert any(segment in content for content in files(store).values())
    api.forget(store, users=[SECRET])
    assert not any(segment[:2000] in content for content in files(store).values())
    with StoreReader(store) as reader:
        users = pl.concat(LogReader(reader).scan())["user_id"]
    assert users.equals(events.filter(pl.col("user_id") != SECRET)["user_id"])


def test_a_user_who_is_only_in_the_log_is_not_called_unknown(path, tmp_path):
    with Writer(tmp_path / "store", [str(path)], {}, follow=False, models=()) as writer:
        list(writer.consume())
    assert unknown_ids(tmp_path / "store", "users", [SECRET, "nobody"]) == ["nobody"]


def test_the_copy_of_a_log_that_a_killed_writer_left_is_wiped_too(path, tmp_path):
    api.train(path, store := tmp_path / "store")
    (store / "scratch").mkdir()
    (store / "scratch/sorted.arrows").write_text(SECRET)
    assert api.forget(store, users=[SECRET])
    assert_gone(store)


def test_forgetting_while_run_is_live(path, tmp_path):
    store = tmp_path / "store"
    with serving("run", path, "--store", store) as (_, client):

        def items(user):
            return [
                item["item_id"] for item in client.get("/v1/recommend", params={"user": user}).json()["items"]
            ]

        eventually(
            lambda: api.status(store).events_rejected == 3 and client.get("/readyz").status_code == 200
        )
        eventually(lambda: items(SECRET) != items("new"))
        best = items("new")[0]
        assert api.forget(store, users=SECRET, items=best)
        assert (
            best not in items("new") and client.get("/v1/similar", params={"item": best}).status_code == 404
        )
        eventually(lambda: items(SECRET) == items("new"))
        assert not [name for name, content in files(store).items() if SECRET.encode() in content]
    assert_gone(store)


def test_a_withdrawn_item_is_served_by_no_generation(path, events, tmp_path):
    store = tmp_path / "store"
    items = api.train(path, store).items
    api.forget(store, items="i200")
    api.publish(store)
    assert api.status(store).items == items - 1
    for _ in range(2):
        with api.Recommender(store) as recommender:
            assert "i200" not in recommender.recommend([*events["user_id"][:50], "new"], 1000)["item_id"]
            assert "i200" not in recommender.similar("i201", 1000)["item_id"]
        api.rollback(store, to=1)


def test_another_user_with_a_similar_id_is_untouched(path, tmp_path):
    api.train(path, tmp_path / "store")
    before = api.export(tmp_path / "store", "users"), api.export(tmp_path / "store", "rejects")
    api.forget(tmp_path / "store", users=[SECRET[:-1], SECRET.lower(), "i1x"])
    assert api.export(tmp_path / "store", "users").equals(before[0])
    assert api.export(tmp_path / "store", "rejects").equals(before[1])


def test_a_mistyped_id_is_pointed_out_and_takes_no_guests_rows_along(tmp_path):
    (tmp_path / "log.csv").write_text(f"user_id,item_id,timestamp,quantity\nbob,a,{START},1\n,b,{START},1\n")
    api.train(tmp_path / "log.csv", tmp_path / "store")
    done = gyrec("forget", "--store", tmp_path / "store", "--user", "1", "--user", "bob")
    assert done.stdout == "erased 1\n" and "no user '1'" in done.stderr
    assert len(api.export(tmp_path / "store", "rejects")) == 1


@pytest.mark.parametrize("way", ["offline", "shards", "actors", "writer"])
def test_a_feature_value_goes_with_the_only_user_who_has_shown_it(events, tmp_path, way):
    events = events.with_columns(email="user_id", country=pl.lit("DE"))
    api.train(
        saved(events, tmp_path / "log.csv"),
        store := tmp_path / "store",
        features=["email", "country"],
        dim=16,
    )
    hers, shared = context_name("email", SECRET), context_name("country", "DE")

    def traits():
        with StoreReader(store) as reader:
            return {
                name: key
                for rows in reader.table("traits").scan()
                for name, key in zip(rows.ids, rows.keys, strict=True)
            }

    before = traits()
    if way == "writer":
        with Writer(store, [], {}, follow=False) as writer:
            key = np.array([before[hers]], np.uint64)
            assert writer.learners["recommender"].engine.traits.find(key)[0] >= 0  # which brings it into RAM
            writer.store.erasures.add("users", pl.Series([SECRET]))
            writer.absorb(empty_batch())
            assert writer.learners["recommender"].engine.traits.find(key)[0] < 0
    elif way == "actors":  # their class, in this process
        api.reshard(store, 3)
        with StoreReader(store) as reader:
            reader.erasures.add("users", pl.Series([SECRET]))
            layout, hashes = reader.layout, reader.erasures.hashes("users").tolist()
        for folder in layout.paths(store):
            with closing(Shard()) as shard:
                shard.open(folder, layout.count, layout.checkpoint, Settings())
                shard.table("traits", trait_fields(16), 0.1, Limits())
                shard.erase("users", hashes)
    else:
        api.reshard(store, 3 if way == "shards" else 1)
        assert any(hers.encode() in content for content in files(store).values())
        api.forget(store, users=[SECRET])
    after = traits()
    assert hers not in after and shared in after
    assert api.status(store).tables["traits"].rows == len(after) > 0.98 * len(before)
    assert not [name for name, content in files(store).items() if hers.encode() in content]
