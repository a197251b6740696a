"""The writer, while a round of the sequence encoder is under way."""

import polars as pl
import pytest

from gyrec import api
from gyrec.embedstore.records import names_of
from gyrec.pipeline.writer import BACKLOG_EVENTS, Writer
from gyrec.stream.batch import POST, Batch, empty_batch
from gyrec.trainer.sequence import rehearsal
from tests.logs import saved
from tests.trainer.sequence.rehearsing import strides

LAYER = {"model": {"dim": 8}, "compute": {"threads": 1}}


@pytest.fixture
def store(tmp_path):
    """Its first round has ended."""
    api.train(saved(strides(1000), tmp_path / "log.parquet"), tmp_path / "store", dim=8, threads=1)
    return tmp_path / "store"


@pytest.fixture
def endless(store, monkeypatch):
    """Later rounds go on until they are cancelled."""
    monkeypatch.setattr(rehearsal, "rehearse", lambda *arguments: arguments[-1].cancelled.wait())


def batch(number, remaining=0):
    """A thousand events. One such batch makes a round start, and the next makes it due."""
    return Batch(strides(200, 1000 * number), empty_batch().rejects, {}, remaining, origin=POST)


def test_a_live_stream_does_not_wait_for_a_round(store, endless):
    with Writer(store, [], LAYER, follow=True) as writer:
        for number in range(1, 7):
            writer.absorb(batch(number))
    assert api.status(store).events_learned == 11_000


def test_a_backlog_that_waits_for_a_round_can_be_stopped_and_posted_to(store, endless, monkeypatch):
    with Writer(store, [], LAYER, follow=True) as writer:
        monkeypatch.setattr(writer.source, "batches", lambda: (batch(n, BACKLOG_EVENTS) for n in (1, 2, 3)))
        consuming = writer.consume()
        for _ in range(10):
            next(consuming)
        assert writer.log.end == 7000
        writer.absorb(batch(4))
    assert api.status(store).events_learned == 8000


def test_a_forgotten_item_leaves_the_copy_of_a_round(store, endless):
    def is_on_disk(vector):
        return any(vector.tobytes() in file.read_bytes() for file in (store / "db").iterdir())

    with Writer(store, [], LAYER, follow=False) as writer:
        writer.absorb(batch(1))
        writer.absorb(batch(2))
        items = writer.learners["recommender"].engine.items
        slots = items.find(items.stored.keys_of(names_of(pl.Series(["i1", "i2"]))))
        forgotten, kept = items["sequence"][slots]
    assert forgotten.any() and is_on_disk(forgotten)
    api.forget(store, items=["i1"])
    assert is_on_disk(kept) and not is_on_disk(forgotten)
