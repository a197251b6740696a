import subprocess
import sys
import threading

import numpy as np
import polars as pl

from gyrec.config.store import StoreSettings
from gyrec.embedstore.database import Primary
from gyrec.embedstore.store import Store
from tests.running import PATIENCE_SECONDS

PEAK_OF_EMPTY_CACHES = """
import numpy as np
from gyrec.embedstore.cache import RowCache
def resident():
    return int(open("/proc/self/statm").read().split()[1]) * 4096
dtype = np.dtype([("vector", "<f4", (128,))])
RowCache(dtype, 1)
np.empty(30 << 20, np.uint8)  # the C library now takes smaller arrays from the heap
before = resident()
for _ in range(3):
    RowCache(dtype, 20 << 20)
kept = RowCache(dtype, 20 << 20)
print(resident() - before)
"""


def test_an_empty_cache_takes_no_memory_in_a_process_that_has_had_others():
    assert int(subprocess.check_output([sys.executable, "-c", PEAK_OF_EMPTY_CACHES])) < 5 << 20


def test_learning_goes_on_within_the_budget_while_a_commit_is_held_up(tmp_path, monkeypatch):
    released = threading.Event()
    write = Primary.write
    with Store(tmp_path, StoreSettings(memory="1MB")) as store:
        monkeypatch.setattr(
            Primary, "write", lambda *arguments: released.wait(PATIENCE_SECONDS) and write(*arguments)
        )
        table = store.table("users", [("own", "<i8", ()), ("lent", "<f4", (1000,))], 1.0)
        table.lent = {"lent"}
        capacity = table.cache.capacity
        ids = pl.Series(np.arange(capacity)).cast(pl.String)
        admitted = table.admit(ids, 0)
        table["own"][admitted.slots] = np.arange(capacity)
        store.end_step(lambda: table["lent"].fill(7))
        store.section("notes").put("note", b"new")
        store.commit()
        try:
            table.admit("other" + ids[:20], 0)  # they take the slots of rows that are not on the disk yet
            store.end_step()
            gone = np.flatnonzero(table.cache.lookup(admitted.keys) < 0)
            slots = table.find(admitted.keys[gone])
            assert (
                len(gone) >= 20 and (table["own"][slots] == gone).all() and (table["lent"][slots] == 7).all()
            )
            assert store.section("notes").get("note") == b"new"
            assert table.cache.capacity == capacity and store.commits == 0
        finally:
            released.set()


def test_a_pass_over_all_rows_leaves_those_in_use_in_the_cache(tmp_path):
    with Store(tmp_path, StoreSettings(memory="1MB")) as store:
        table = store.table("items", [("number", "<i8", (500,))], 1.0)
        keys = []
        for numbers in np.arange(400).reshape(-1, 20):
            admitted = table.admit(pl.Series(numbers).cast(pl.String), 0)
            table["number"][admitted.slots, 0] = numbers
            keys.append(admitted.keys)
            store.end_step()
            store.commit_now()
        for some, numbers in zip(keys[:-1], np.arange(380).reshape(-1, 20), strict=True):
            with table.visiting(some) as slots:
                assert (table["number"][slots, 0] == numbers).all()
            store.end_step()
        assert table.cache.capacity < 200 and (table.cache.lookup(keys[-1]) >= 0).all()
