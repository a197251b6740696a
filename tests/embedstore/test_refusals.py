"""A store that cannot be used is refused with its cause, and not one byte of it changes."""

import shutil

import pytest

from gyrec import api
from tests.logs import churning, files, saved


def newer(store):
    (store / "gyrec.json").write_text('{"format": 99, "more": true}')


def flipped_byte(store):
    table = max((store / "db").glob("*.sst"), key=lambda path: path.read_bytes().count(b"items/"))
    content = bytearray(table.read_bytes())
    content[content.index(b"items/") + 100] ^= 0xFF
    table.write_bytes(content)


def each(pattern, damage):
    return lambda store: [damage(path) for path in store.glob(pattern)]


@pytest.fixture(scope="module")
def sound(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sound")
    api.train(saved(churning(2000), folder / "log.csv"), folder / "store")
    api.forget(folder / "store", users="u300")
    return folder / "store"


@pytest.mark.parametrize(
    ("damage", "options", "cause"),
    [
        (newer, {}, "format 99.*upgrade gyrec"),
        (each("gyrec.json", lambda path: path.write_text("{")), {}, "damaged"),
        (each("gyrec.json", lambda path: path.unlink()), {}, "not a gyrec store"),
        (flipped_byte, {}, "damaged"),
        (each("db/*.sst", lambda path: path.unlink()), {}, "damaged"),
        (each("db/*.sst", lambda path: path.write_bytes(path.read_bytes()[:999])), {}, "damaged"),
        (each("db/MANIFEST*", lambda path: path.write_bytes(b"x" * 99)), {}, "damaged"),
        (each("db/MANIFEST*", lambda path: path.write_bytes(path.read_bytes()[:-30])), {}, "damaged"),
        (each("db/CURRENT", lambda path: path.unlink()), {}, "damaged"),
        (each("db", shutil.rmtree), {}, "damaged"),
        (each("erased", lambda path: path.unlink()), {}, "damaged.*0 of its 1 erased ids"),
        (lambda store: None, {"dim": 64}, "dimension 128, not 64"),
    ],
)
def test_refused_and_untouched(sound, tmp_path, damage, options, cause):
    damage(store := shutil.copytree(sound, tmp_path / "store"))
    before = files(store)
    with pytest.raises(api.StoreError, match=cause):
        api.train(saved(churning(50, seed=1), tmp_path / "more.csv"), store, **options)
    assert files(store) == before


def test_readers_write_nothing(sound, tmp_path):
    def stamps():
        return {path: path.stat().st_mtime_ns for path in sound.rglob("*")}

    before = stamps()
    api.status(sound), api.backup(sound, tmp_path / "backup")
    with api.Recommender(sound) as recommender:
        assert len(recommender.recommend("u301")) == 10
    assert stamps() == before


def test_a_folder_of_other_things_is_no_store(tmp_path):
    path = saved(churning(50), tmp_path / "log.csv")
    for attempt in (
        lambda: api.train(path, tmp_path),
        lambda: api.status(tmp_path),
        lambda: api.train(path, path),
    ):
        with pytest.raises(api.StoreError, match="not a gyrec store"):
            attempt()
    assert list(tmp_path.iterdir()) == [path]


def test_reading_a_damaged_block_is_an_error_not_a_short_answer(sound, tmp_path):
    flipped_byte(store := shutil.copytree(sound, tmp_path / "store"))
    with pytest.raises(api.StoreError, match="damaged"):
        api.export(store, "users"), api.export(store, "items")
