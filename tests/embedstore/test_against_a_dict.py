"""The store against plain dicts, over random puts, evictions, erasures, commits, crashes and reopenings."""

import copy
import random

import numpy as np
import polars as pl
import pytest

from gyrec.config.store import Limits, StoreSettings
from gyrec.embedstore import records
from gyrec.embedstore.reader import StoreReader
from gyrec.embedstore.store import Store

FIELDS = [("total", "<i8", ()), ("ballast", "<f4", (1000,))]  # about 125 rows fit in 1MB
CAP, IDLE = 300, 40_000


class Model:
    def __init__(self):
        self.rows = {}  # in LRU order
        self.used_at = {}
        self.pages = {}
        self.notes = {}

    def remove(self, names):
        for name in names:
            del self.rows[name], self.used_at[name]
            self.pages.pop(name, None)


def open_store(path):
    limits = {"users": Limits(max_rows=CAP, idle="40s")}
    store = Store(path, StoreSettings(memory="1MB", limits=limits))
    return store, store.table("users", FIELDS, 1.0)


def put(table, model, names, now, rng):
    admitted = table.admit(pl.Series(names), now)
    assert len(admitted.fresh) == len(set(names) - set(model.rows))
    assert table["total"][admitted.slots].tolist() == [model.rows.get(name, 0) for name in names]
    amounts = [rng.randrange(1, 1000) for _ in names]
    np.add.at(table["total"], admitted.slots, amounts)
    for name, amount in zip(names, amounts, strict=True):
        model.rows[name] = model.rows.pop(name, 0) + amount
        model.used_at[name] = now
    pages = model.pages.setdefault(names[0], [])
    table.attach(admitted.slots[:1], np.array([len(pages)]), np.array([[amounts[0]]]))
    pages.append(np.int64(amounts[0]).tobytes())


def evict(store, table, model, now):
    """How many rows go is the store's choice; which ones is not."""
    was_over, expired_before = len(table) > CAP, table.info.expired
    store.evict(table, now)
    leaving = list(model.rows)[: len(model.rows) - len(table)]
    idle = [name for name in leaving if now - model.used_at[name] > IDLE]
    assert table.info.expired - expired_before <= len(idle)
    assert leaving == idle or (was_over and len(table) >= 0.85 * CAP)
    model.remove(leaving)
    assert len(table) <= CAP
    assert all(now - used_at <= 1.1 * IDLE for used_at in model.used_at.values())


def assert_stored(path, model):
    with StoreReader(path) as reader:
        table = reader.table("users")
        rows = [chunk.take([i]) for chunk in table.scan() for i in range(len(chunk.keys))]
        assert {row.ids[0]: row.fields["total"][0] for row in rows} == model.rows
        assert {row.ids[0]: table.pages(row) for row in rows if row.fields["pages"][0]} == model.pages
        assert table.info.rows == len(model.rows)
        pages = sum(len(page) for pages in model.pages.values() for page in pages)
        assert table.info.size == sum(table.dtype.itemsize + len(id_.encode()) for id_ in model.rows) + pages
        assert dict(reader.section("notes").items()) == model.notes
        asked = records.names_of(pl.Series([*model.rows, "stranger"]))
        assert table.find(asked)[1].fields["total"].tolist() == list(model.rows.values())


@pytest.mark.parametrize("hash_bits", [64, 9])
@pytest.mark.parametrize("seed", range(4))
def test_store_matches_a_dict(tmp_path, monkeypatch, seed, hash_bits):
    monkeypatch.setattr("gyrec.embedstore.journal.INGESTED_BYTES", 400_000)  # both ways of committing
    monkeypatch.setattr("gyrec.embedstore.journal.INGESTED_AFTER", 1)
    true_hash = records.hash_names
    for module in ("records", "erasures"):
        monkeypatch.setattr(
            f"gyrec.embedstore.{module}.hash_names",
            lambda names: true_hash(names) >> np.uint64(64 - hash_bits),
        )
    rng, now, erased = random.Random(seed), 0, set()
    store, table = open_store(tmp_path)
    store.commit()
    model, committed = Model(), Model()
    for step in range(120):
        action = rng.choices(["put", "note", "commit", "evict", "erase", "crash"], [10, 2, 3, 2, 1, 1])[0]
        if action == "put":
            now += rng.choice([0, 1000, 1000, 9000])
            names = {f"é{int(900 * rng.random() ** 2):03}" for _ in range(rng.randrange(5, 150))} - erased
            put(table, model, rng.choices(sorted(names), k=len(names)), now, rng)
            store.end_step()
        elif action == "note":
            key = str(rng.randrange(3))
            if model.notes.pop(key, None):
                store.section("notes").delete(key)
            else:
                store.section("notes").put(key, model.notes.setdefault(key, b"%d" % step))
            assert dict(store.section("notes").items()) == model.notes
            assert store.section("notes").get(key) == model.notes.get(key)
        elif action == "crash":
            store.close()  # drops what was not committed
            store, table = open_store(tmp_path)
            model = copy.deepcopy(committed)
            assert_stored(tmp_path, model)
        else:
            store.commit()
            if action == "evict":
                evict(store, table, model, now)
            elif action == "erase" and model.rows:
                erased.add(name := rng.choice(list(model.rows)))
                store.erasures.add("users", pl.Series([name]))
                store.erase("users", [store.erasures.entries[-1][1]])
                model.remove([name])
            committed = copy.deepcopy(model)
    store.wait()
    assert_stored(tmp_path, committed)
    assert table.info.evicted + table.info.expired > 0
    assert bool(table.info.aliases) == (hash_bits < 64)
    store.close()
