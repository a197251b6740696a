import polars as pl
import pytest

from gyrec import api
from tests.logs import churning, contents, files, saved
from tests.running import eventually, gyrec, refusal, started


def test_a_backup_taken_while_training_goes_on_to_the_same_result(tmp_path):
    path, store = saved(churning(34_000), tmp_path / "log.parquet"), tmp_path / "store"
    with started("train", path, "--store", store, "--memory", "4MB", "--dim", 32, held=True) as process:
        eventually(lambda: (store / "gyrec.json").exists() and api.status(store).events_learned)
        api.backup(store, tmp_path / "backup")
        process.stdin.close()
        assert process.wait() == 0
    gyrec("restore", tmp_path / "backup", "--store", tmp_path / "restored")
    assert 0 < api.status(tmp_path / "restored").events_learned < 34_000
    api.train(path, tmp_path / "restored")
    assert contents(tmp_path / "restored") == contents(store)


@pytest.fixture
def backup(tmp_path):
    api.train(saved(churning(2000), tmp_path / "log.csv"), tmp_path / "store")
    gyrec("backup", "--store", tmp_path / "store", "--out", tmp_path / "backup")
    return tmp_path / "backup"


def test_a_restored_store_answers_at_once_and_alike(backup, tmp_path):
    api.restore(backup, tmp_path / "restored")
    with api.Recommender(tmp_path / "store") as old, api.Recommender(tmp_path / "restored") as new:
        assert new.recommend(["u300", "new"]).equals(old.recommend(["u300", "new"]))


def test_any_changed_or_missing_file_is_refused(backup, tmp_path):
    before = files(tmp_path / "store")
    for path, content in files(backup).items():
        for damage in (path.unlink, lambda: path.write_bytes(content[:-1] + b"\x07\x07")):  # noqa: B023
            damage()
            with pytest.raises(api.GyrecError, match=path.name):
                api.restore(backup, tmp_path / "store", replace=True)
        path.write_bytes(content)
    assert files(tmp_path / "store") == before


def test_nothing_is_overwritten_unasked(backup, tmp_path):
    assert "--replace" in refusal("restore", backup, "--store", tmp_path / "store")
    assert "already exists" in refusal("backup", "--store", tmp_path / "store", "--out", backup)
    (tmp_path / "photos").mkdir()
    (tmp_path / "photos/cat.jpg").write_text("cat")
    assert "not a gyrec store" in refusal("restore", backup, "--store", tmp_path / "photos", "--replace")
    assert (tmp_path / "photos/cat.jpg").exists()


def test_an_open_reader_follows_a_replaced_store_and_other_files_stay(backup, tmp_path):
    store, later = tmp_path / "store", churning(2000, seed=1).with_columns(pl.col("timestamp") + 10**9)
    api.train(saved(later, tmp_path / "second.csv"), store)
    (store / "notes.txt").write_text("mine")
    with api.Recommender(store) as reader:
        api.restore(backup, store, replace=True)
        api.train(saved(later.with_columns(item_id="new" + pl.col("item_id")), tmp_path / "third.csv"), store)
        assert reader.recommend("a stranger")["item_id"].str.starts_with("new").all()
    assert (store / "notes.txt").exists()
