import numpy as np
import polars as pl
import pytest

from gyrec import api
from tests.logs import HOUR, churning, contents, log, saved


def train(tmp_path, events, name="store", memory=None, **limits):
    path = saved(events, tmp_path / "log.parquet")
    return api.train(path, tmp_path / name, dim=8, memory=memory, settings={"store": {"limits": limits}})


def test_defaults_drop_nothing(tmp_path):
    events = log(np.arange(3000), np.arange(3000), np.arange(3000) * 24 * HOUR - 3000 * 24 * HOUR)
    status = train(tmp_path, events)
    assert (status.users, status.items) == (3000, 3000)


@pytest.mark.parametrize("cap", [{"max_rows": 1000}, {"max_bytes": "1770KB"}])
def test_a_cap_keeps_the_most_recently_used(tmp_path, cap):
    events = churning(30_000)
    status = train(tmp_path, events, users=cap, items={"max_rows": 400})
    assert 850 <= status.users <= 1010 and status.tables["users"].bytes <= 1790 * 1024
    for table, column in (("users", "user_id"), ("items", "item_id")):
        by_last_use = events[column].reverse().unique(maintain_order=True)
        kept = api.export(tmp_path / "store", table)[column]
        assert set(kept) == set(by_last_use[: len(kept)])
        assert status.tables[table].evicted >= len(by_last_use) - len(kept)
    with api.Recommender(tmp_path / "store") as recommender:
        assert set(recommender.recommend("new", 1000)["item_id"]) == set(kept)


def test_eviction_does_not_depend_on_memory(tmp_path):
    limits = {"users": {"max_rows": 700, "admit_after": 2}, "items": {"idle": "2d", "admit_after": 3}}
    for memory in ("1MB", "1GB"):
        status = train(tmp_path, churning(30_000), memory, memory, **limits)
    assert status.tables["users"].evicted and status.tables["items"].expired
    assert contents(tmp_path / "1MB") == contents(tmp_path / "1GB")


def test_an_idle_id_expires_and_comes_back_clean(tmp_path):
    early = log([0] * 100, range(100), np.zeros(100))
    others = log(1 + np.arange(2000) % 20, np.arange(2000) % 100, np.arange(2000) * HOUR // 2)
    status = train(tmp_path, pl.concat([early, others]), users={"idle": "7d"})
    assert (status.users, status.tables["users"].expired) == (20, 1)
    back = pl.concat([early, others, log([0], [5], [1001 * HOUR])])
    assert api.train(saved(back, tmp_path / "log.parquet"), tmp_path / "store").users == 21
    with api.Recommender(tmp_path / "store") as recommender:
        assert len(recommender.recommend("u0", 1000)) == 99  # of 100 items, it has now seen one


def test_a_misdated_basket_expires_nothing(tmp_path):
    basket = log([0] * 300, range(300), [20_000 * HOUR] * 300)
    events = pl.concat([log(np.arange(500) % 50, np.arange(500) % 30), basket])
    assert train(tmp_path, events, users={"idle": "7d"}).users == 50


def test_a_remembered_limit_holds_until_it_is_lifted(tmp_path):
    events = log(range(3000), np.arange(3000) % 9, np.arange(3000) * HOUR)
    train(tmp_path, events[:1000], users={"idle": "7d"})
    assert (kept := train(tmp_path, events[:2000]).users) < 250
    assert train(tmp_path, events, users={"idle": "none"}).users == kept + 1000


def test_admission_keeps_one_off_ids_out_and_counts_across_runs(tmp_path):
    events = log([*range(1000), *range(100)], np.arange(1100) % 7)
    assert train(tmp_path, events[:1000], users={"admit_after": 2}).users == 0
    status = train(tmp_path, events)
    assert (status.users, status.items, status.tables["users"].not_admitted) == (100, 7, 1000)


def test_disk_space_comes_back(tmp_path):
    def size():
        return sum(file.stat().st_size for file in (tmp_path / "store/db").glob("*.sst"))

    train(tmp_path, events := log(np.arange(20_000), np.arange(20_000) % 50))
    before = size()
    assert train(tmp_path, events, users={"max_rows": 1000}).users <= 1000
    assert size() < before / 5  # the log and the rankers stay
