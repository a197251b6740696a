"""Sharded stores, without Ray."""

import shutil

import msgspec
import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gyrec import api
from gyrec.config.store import StoreSettings
from gyrec.embedstore import journal, records, sharding
from gyrec.embedstore.database import Primary
from gyrec.embedstore.reader import StoreReader
from gyrec.embedstore.shards import first_key, shard_of
from gyrec.embedstore.store import Store
from gyrec.errors import InputError, StoreError
from tests.logs import churning, contents, files, saved
from tests.running import gyrec, refusal, status

SECRET = "Zq7-Wx9_jane@Kv3.example"


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder, hers = tmp_path_factory.mktemp("trained"), pl.int_range(pl.len()) % 10 == 0
    events = churning(3000).with_columns(user_id=pl.when(hers).then(pl.lit(SECRET)).otherwise("user_id"))
    api.train(saved(events, folder / "log.parquet"), folder / "store", dim=8)
    return folder / "store"


@pytest.fixture
def store(trained, tmp_path):
    return shutil.copytree(trained, tmp_path / "store")


def answers(recommender):
    return recommender.recommend([SECRET, *(f"u{n}" for n in range(0, 900, 7))], 10)


@given(key=st.integers(0, 2**64 - 1), count=st.integers(1, 256))
def test_a_key_lies_in_the_range_of_its_shard(key, count):
    shard = shard_of(np.array([key], np.uint64), count).item()
    assert first_key(shard, count) <= key.to_bytes(8) + b"\xff" < first_key(shard + 1, count)


def test_resharding_keeps_every_byte_and_every_answer(store):
    before, tables, users = contents(store), api.status(store).tables, api.export(store, "users")
    with api.Recommender(store) as following:
        expected = answers(following)
        for count in (3, 2, 2, 7, 1):
            api.reshard(store, count)
            assert (api.status(store).shards, api.status(store).tables) == (count, tables)
            assert answers(following).equals(expected) and api.export(store, "users").equals(users)
            assert len(list(store.glob("shards/*"))) == (count if count > 1 else 0)
            assert count == 1 or not any(key.startswith((b"users/", b"items/")) for key in contents(store))
    assert contents(store) == before


def test_ids_whose_hashes_clash_keep_their_own_rows(tmp_path, monkeypatch):
    true_hashes, ids = records.hash_names, pl.Series([f"u{n}" for n in range(40)])
    monkeypatch.setattr(
        records, "hash_names", lambda names: true_hashes(names) >> np.uint64(61) << np.uint64(61)
    )
    with Store(tmp_path, StoreSettings()) as store:
        table = store.table("users", [("n", "<i8", ())], 1)
        slots = table.admit(ids, 0).slots
        table["n"][slots] = np.arange(40)
        store.commit()
    api.reshard(tmp_path, 3)
    with StoreReader(tmp_path) as reader:
        assert reader.table("users").find(records.names_of(ids))[1].fields["n"].tolist() == list(range(40))


def test_a_sharded_store_is_published_backed_up_and_wiped_without_ray(store, tmp_path):
    before = contents(store)
    gyrec("reshard", "--store", store, "--shards", 3)
    with api.Recommender(store) as recommender:
        expected = answers(recommender)
    api.publish(store)
    with api.Recommender(store) as recommender:
        assert answers(recommender)["item_id"].equals(expected["item_id"])
    api.backup(store, tmp_path / "backup")
    api.restore(tmp_path / "backup", tmp_path / "restored")
    assert contents(tmp_path / "restored") == before

    store = shutil.copytree(store, tmp_path / "copy")
    assert any(SECRET.encode() in content for content in files(store).values())
    assert api.forget(store, users=[SECRET]) and status(store)["tables"]["users"]["erased"] == 1
    assert not any(SECRET.encode() in content for content in files(store).values())
    api.restore(tmp_path / "backup", store, replace=True)
    assert not any(SECRET.encode() in content for content in files(store).values())


@pytest.mark.parametrize("ingested_bytes", [1, 10**9])
@pytest.mark.parametrize("decided", [False, True])
def test_a_checkpoint_cut_short_is_in_all_shards_or_in_none(
    store, decided, ingested_bytes, tmp_path, monkeypatch
):
    monkeypatch.setattr(journal, "INGESTED_BYTES", ingested_bytes)
    api.reshard(store, 2)
    users, new = api.status(store).users, pl.Series([f"new{n}" for n in range(20)])
    with Store(store, StoreSettings()) as root:
        layout = msgspec.structs.replace(root.layout, checkpoint=1)
        for number, shard in enumerate(sharding.opened_shards(root)):
            fields = records.StoredTable.load(shard.database, "users").info.fields
            own = shard_of(records.hash_names(records.names_of(new)), 2) == number
            shard.table("users", fields, 1).admit(new.filter(own), 0)
            shard.stage(1)
            if decided and number == 0:
                shard.take_in(1)
        if decided:
            root.set_layout(layout)
            root.commit()
    with StoreReader(store) as reader:
        assert reader.is_whole != decided
    api.backup(store, tmp_path / "backup")
    api.restore(tmp_path / "backup", tmp_path / "restored")
    api.reshard(store, 3)
    assert api.status(tmp_path / "restored").users == api.status(store).users == users + 20 * decided


def test_a_copy_cut_short_changes_nothing(store, monkeypatch):
    before = contents(store)
    with monkeypatch.context() as patched, pytest.raises(ZeroDivisionError):
        patched.setattr(Store, "rewrite", lambda *_: 1 / 0)
        api.reshard(store, 2)
    assert contents(store) == before and not list(store.glob("shards/*"))


@pytest.mark.parametrize("step", ["rewrite", "compact"])
def test_forgetting_reaches_what_a_killed_resharding_left(store, step, monkeypatch):
    with monkeypatch.context() as patched, pytest.raises(ZeroDivisionError):
        patched.setattr(Store if step == "rewrite" else Primary, step, lambda *_: 1 / 0)
        patched.setattr(sharding, "tidy", lambda _: None)
        api.reshard(store, 2)
    assert api.forget(store, users=[SECRET])
    assert not any(SECRET.encode() in content for content in files(store).values())


def test_the_local_engine_takes_a_sharded_store_back_and_learns_the_same(store, trained, tmp_path):
    more = saved(churning(500, seed=1).with_columns(pl.col("timestamp") + 10**9), tmp_path / "more.csv")
    api.reshard(store, 2)
    plain = shutil.copytree(trained, tmp_path / "plain")
    assert api.train(more, store, engine="local").shards == api.train(more, plain).shards == 1
    assert contents(store) == contents(plain)


def test_refusals(store):
    with pytest.raises(InputError, match="1 to 256 shards, not 0"):
        api.reshard(store, 0)
    with Store(store, StoreSettings()), pytest.raises(StoreError, match="has one writer"):
        api.reshard(store, 2)
    api.reshard(store, 2)
    shutil.rmtree(next(store.glob("shards/*-1")))
    assert "a shard of" in refusal("status", "--store", store)
