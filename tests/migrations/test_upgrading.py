"""The mechanism, with steps of each kind that are made up here."""

import numpy as np
import pytest

from gyrec import api
from gyrec.config.store import StoreSettings
from gyrec.embedstore import packing, sharding
from gyrec.embedstore.database import Primary
from gyrec.embedstore.generations import Generations
from gyrec.embedstore.reader import StoreReader
from gyrec.embedstore.records import as_bytes
from gyrec.embedstore.store import Store
from gyrec.migrations import _STEPS_TO
from gyrec.migrations.steps import ChangeMetadata, ChangeRecords, ChangeRows


def twice_the_length(old, new):
    new["twice"] = 2 * old["length"]


def rename_positions(records):
    for key, value in records.items("positions:"):
        records.delete(key)
        records.put(f"moved:{key}", value)


STEPS = [
    ChangeRows("users", lambda fields: [("twice", "<i8", ()), *fields], twice_the_length),
    ChangeRows("users", lambda fields: [*(f for f in fields if f[0] != "burst"), ("zeros", "<f4", (3,))]),
    ChangeRecords(rename_positions),
    ChangeMetadata("recommend", lambda metadata: metadata.update(added=1)),
]


@pytest.fixture(params=["store", "sharded"])
def store(request, released):
    return released / request.param


def records(reader):
    return {key: value for chunk in reader.records() for key, value in zip(*chunk, strict=True)}


def users(reader):
    rows = next(reader.table("users").scan())
    return rows, reader.table("users").pages(rows)


def upgrade(store):
    with Store(store, StoreSettings()) as writable:
        list(sharding.every_part(writable))


def test_a_reader_sees_before_an_upgrade_what_it_sees_after(store, monkeypatch):
    monkeypatch.setitem(_STEPS_TO, 3, [])
    with StoreReader(store) as reader:
        old, old_pages = users(reader)
    monkeypatch.setitem(_STEPS_TO, 3, STEPS)
    with StoreReader(store) as reader:
        before, table, (new, pages) = records(reader), reader.table("users"), users(reader)
        assert (new.fields["twice"] == 2 * old.fields["length"]).all() and not new.fields["zeros"].any()
        assert (new.fields["history"] == old.fields["history"]).all() and "burst" not in table.dtype.names
        assert (new.names == old.names).all() and pages == old_pages
        assert table.info.size == sum(map(table.size_of, table.scan()))
        assert not list(reader.section("positions").items()) and list(reader.section("moved").items())
        upgrade(store)
        reader.refresh()
        assert records(reader) == before
        assert np.array_equal(table.find(old.names)[1].fields, new.fields)  # a request that was under way
    monkeypatch.setitem(_STEPS_TO, 3, [])
    with StoreReader(store) as reader:
        assert records(reader) == before


def test_an_old_generation_is_read_with_new_metadata(released, monkeypatch):
    monkeypatch.setitem(_STEPS_TO, 3, STEPS)
    assert Generations(released / "store", "recommend").current().metadata(dict)["added"] == 1
    assert "added" not in Generations(released / "store", "search").current().metadata(dict)


@pytest.mark.parametrize("method", ["stage", "take_in", "compact"])
def test_an_upgrade_that_is_cut_short_loses_nothing(store, method, monkeypatch):
    """In the last database, so that a sharded store is left partly in each format."""
    monkeypatch.setitem(_STEPS_TO, 3, STEPS)
    with StoreReader(store) as reader:
        before, last, real = records(reader), [reader, *reader.shards][-1].path, getattr(Primary, method)

    def cut_short(database, *arguments):
        if database.store == last:
            raise KeyboardInterrupt
        real(database, *arguments)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Primary, method, cut_short)
        upgrade(store)
    for _ in range(2):
        with StoreReader(store) as reader:
            assert records(reader) == before
        upgrade(store)


def unpack_whole_rows(values, dtype):
    return np.array(values, f"S{dtype.itemsize}").view(dtype), [value[dtype.itemsize :] for value in values]


def test_a_checkpoint_that_the_earlier_release_staged_is_taken_in_first(released, monkeypatch):
    store = released / "sharded"
    with monkeypatch.context() as patch:  # it then writes as that release did
        patch.setattr("gyrec.embedstore.store.upgrade", lambda database: None)
        patch.setattr(packing, "pack", as_bytes)
        patch.setattr(packing, "unpack", unpack_whole_rows)
        with Store(store, StoreSettings()) as writable:
            for shard in sharding.opened_shards(writable):
                stored = shard._committed("users")
                table = shard.table("users", stored.info.fields, 1)
                slots = table.admit(next(stored.scan()).ids, 0).slots
                table["length"][slots] = 7
                shard.stage(1)
            writable.set_layout(sharding.ShardLayout(2, writable.layout.name, 1))
            writable.commit_now()
    monkeypatch.setitem(_STEPS_TO, 3, STEPS)
    api.reshard(store, 1)
    with StoreReader(store) as reader:
        assert (users(reader)[0].fields["twice"] == 14).all()
