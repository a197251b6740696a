import numpy as np
import polars as pl
import pytest

from gyrec.config.log import LogSettings
from gyrec.eventlog.log import EventLog
from gyrec.trainer.sequence import rehearsal, window
from gyrec.trainer.sequence.state import RehearsalRound
from tests.logs import contents, log
from tests.trainer.sequence.rehearsing import ITEMS, rehearsing, strides

IDS = [f"i{number}" for number in range(ITEMS)]


@pytest.mark.parametrize("threads", [1, 4])
def test_it_learns_an_order_that_the_set_of_items_does_not_tell(tmp_path, threads):
    with rehearsing(tmp_path / "store", threads=threads) as rehearser:
        rehearser.feed(strides(3000))
        rehearser.finish()
        embeddings = rehearser.embeddings(IDS)
        hits = []
        for start in range(ITEMS):
            for direction in (1, -1):
                *history, following = (start + direction * np.arange(4)) % ITEMS
                logits = embeddings @ rehearser.query(embeddings, history[::-1])
                logits[history] = -np.inf
                hits.append(logits.argmax() == following)
    assert np.mean(hits) > 0.9
    assert np.linalg.norm(embeddings[:, :-1], axis=1) == pytest.approx(1, abs=1e-4)


def test_restarts_change_nothing_even_if_rows_go_during_a_round(tmp_path, monkeypatch):
    monkeypatch.setattr(rehearsal, "CHUNK_ITEMS", 64)
    monkeypatch.setattr(rehearsal, "DELAY", 1 / 8)

    def learn(path, restarts):
        """The first round starts at 5,000 events, and takes effect at 6,000."""
        acts = [
            lambda rehearser: rehearser.feed(strides(1000)),
            lambda rehearser: rehearser.feed(strides(100, 1000)),
            lambda rehearser: rehearser.store.erase_names("items", pl.Series(IDS[:10])),
            lambda rehearser: rehearser.feed(strides(200, 1100), 500),
            lambda rehearser: rehearser.rehearsal.use_idle_time(rehearser.log.end),
            lambda rehearser: rehearser.finish(),
        ]
        for run in [[act] for act in acts] if restarts else [acts]:
            with rehearsing(path, threads=3, sequence_epochs=2) as rehearser:
                for act in run:
                    act(rehearser)
        assert rehearser.rehearsal.progress.rehearsed == 6500
        return contents(path)

    assert learn(tmp_path / "broken", True) == learn(tmp_path / "straight", False)


def test_a_round_keeps_to_the_caches_budget_however_many_items_it_covers(tmp_path, monkeypatch):
    monkeypatch.setattr(rehearsal, "CHUNK_ITEMS", 200)
    events = log(np.arange(10_000) // 5, np.arange(10_000)).with_columns(label=True)
    with rehearsing(tmp_path / "store", sequence_epochs=0) as rehearser:
        rehearser.feed(events)
    with rehearsing(tmp_path / "store", "2MB", sequence_epochs=1) as rehearser:
        rehearser.keep_pace(10_000)
        rehearser.keep_pace(15_000)
        assert len(rehearser.items.cache.keys) == rehearser.items.cache.capacity < 3000
        assert rehearser.embeddings(events["item_id"]).any(axis=1).all()


def test_more_events_cost_in_proportion_to_their_number(tmp_path):
    with rehearsing(tmp_path / "store") as rehearser:
        progress = rehearser.rehearsal.progress
        rehearser.feed(strides(2000))
        rehearser.finish()
        first = progress.targets
        rehearser.feed(strides(10, 2000))
        rehearser.finish()
        assert progress.targets == first  # too few to be worth reading the log
        rehearser.feed(strides(90, 2010))
        rehearser.finish()
    assert 1.5 < (progress.targets - first) / (4 * 400) < 2.5  # four epochs, each with as many old targets


def test_a_round_reads_only_the_latest_positives_and_needs_no_row_for_an_item(tmp_path, monkeypatch):
    monkeypatch.setattr(window, "MAX_POSITIVES", 500)
    early = strides(1000).with_columns(item_id="early-" + pl.col("item_id"))
    shown = strides(100, 1100).with_columns(item_id=pl.lit("shown"), label=False)
    with rehearsing(tmp_path / "store") as rehearser:
        rehearser.items.admit(pl.Series([*IDS[::2], "early-i0", "shown"]), 0)
        rehearser.log.append(pl.concat([early, strides(100, 1000), shown]), "file")
        rehearser.finish()
        assert not rehearser.embeddings(["early-i0", "shown"]).any()
        assert rehearser.embeddings(IDS[::2]).any(axis=1).mean() > 0.8
        assert len(rehearser.items) == ITEMS // 2 + 2


@pytest.mark.parametrize("max_bytes", ["1GB", "8KB"])
def test_a_window_that_has_moved_holds_what_a_new_one_would(tmp_path, monkeypatch, max_bytes):
    monkeypatch.setattr(window, "MAX_POSITIVES", 2400)
    with rehearsing(tmp_path / "store") as rehearser:
        events = EventLog(rehearser.store, LogSettings(max_bytes=max_bytes))
        kept = window.Window(events)
        for first in range(0, 800, 100):
            events.append(strides(100, first), "file")
            new = window.Window(events)
            for each in (kept, new):
                list(each.move_to(RehearsalRound(events.end - 500, events.end)))
            assert kept.positives.equals(new.positives) and kept.positives["is_new"].sum() == 500
        assert (kept.positives.height < 2400) == bool(events.summary.expired) == (max_bytes == "8KB")


@pytest.mark.parametrize(
    ("events", "settings"),
    [
        (strides(1000), {"sequence_epochs": 0}),
        (strides(500), {}),
        (strides(1000).with_columns(label=False), {}),
        (strides(1000).with_columns(user_id=pl.int_range(5000).cast(pl.String)), {}),
    ],
)
def test_with_nothing_to_learn_it_comes_to_an_end(tmp_path, events, settings):
    with rehearsing(tmp_path / "store", **settings) as rehearser:
        rehearser.feed(events)
        rehearser.finish()
        assert not rehearser.embeddings(IDS).any()
