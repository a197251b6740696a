import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from subprocess import Popen

import numpy as np
import polars as pl
import pytest

from gyrec.config.serving import IndexSettings
from gyrec.embedstore.generations import KEPT, Generations, UnfitError
from gyrec.errors import StoreError
from gyrec.indexer import background_build
from gyrec.indexer.items.builder import ItemBuilder, check
from gyrec.indexer.items.metadata import ItemIndexMetadata, ModelSnapshot
from gyrec.models.recommender import build_process, publishing
from gyrec.models.recommender.publishing import Publisher
from gyrec.ranking.scoring import Weights
from gyrec.rules.attributes import keys_of
from gyrec.serving.recommender import StoreRecommender
from tests.planting import DIM, click, open_writer, plant
from tests.running import eventually

ITEMS, APPROXIMATE = 300, IndexSettings(exact_items=100)


class Shop:
    def __init__(self, writer):
        self.writer, self.store = writer, writer.store.path
        self.publisher, self.generations = (
            writer.learners["recommender"].publisher,
            Generations(self.store, "recommend"),
        )
        plant(writer, range(ITEMS))
        click(writer, [("ann", "i1")])
        self.publisher.publish()
        self.recommender = StoreRecommender(self.store)

    def advance(self):
        click(self.writer, [("bob", f"i{self.generations.pointer().latest}")])
        return self.publisher.publish()

    def served(self):
        self.recommender.refresh()
        return self.recommender.recommend(["ann"], 3).generation

    def damage(self, number):
        (self.generations.path / str(number) / "prior").write_bytes(b"short")


@pytest.fixture
def shop(tmp_path):
    with open_writer(tmp_path / "store", interval=0.1) as writer:
        yield (shop := Shop(writer))
        shop.recommender.close()


def test_nothing_is_published_while_nothing_changes(shop):
    assert shop.publisher.publish() is None
    assert Publisher(shop.store, IndexSettings()).publish() is None
    assert shop.publisher.publish(always=True).number == 2


def test_old_generations_are_pruned_under_a_reader_that_goes_on(shop):
    before = shop.recommender.recommend(["ann"], 5).ids.tolist()
    for _ in range(KEPT + 1):
        shop.advance()
    assert shop.generations.numbers() == [3, 4, 5]
    assert shop.recommender.recommend(["ann"], 5).ids.tolist() == before
    assert shop.served() == 5


def test_new_items_are_served_during_a_long_build_and_after_it(shop, monkeypatch):
    begun, released, build = threading.Event(), threading.Event(), ItemBuilder.build

    def held(*arguments):
        begun.set()
        released.wait()
        return build(*arguments)

    def offered():
        shop.recommender.refresh()
        return {item for item in shop.recommender.recommend(["ann"], 1000).ids if item.startswith("new")}

    monkeypatch.setattr(ItemBuilder, "build", held)
    monkeypatch.setattr(background_build, "PATIENCE_SECONDS", 0.01)
    click(shop.writer, [("bob", "new first")])
    later = {"new first"}
    with ThreadPoolExecutor(1) as thread:
        building = thread.submit(shop.publisher.publish, stop=threading.Event())
        try:
            begun.wait()
            eventually(lambda: later <= offered())
            for number in range(KEPT):  # so that what the build started from is pruned
                later.add(item := f"new {number}")
                click(shop.writer, [(f"user {number}", item)])
                eventually(lambda: later <= offered())
        finally:
            released.set()
    assert building.result().number == KEPT + 3
    assert offered() == later
    assert (
        shop.publisher.publish(stop=threading.Event()).metadata(ItemIndexMetadata).snapshot.events == KEPT + 2
    )
    assert offered() == later and not list((shop.store / "scratch").iterdir())


def test_a_large_build_beside_the_trainer_is_made_by_another_process(shop, monkeypatch):
    plant(shop.writer, range(2000))
    publisher = Publisher(shop.store, IndexSettings(exact_items=1000))
    [segment] = publisher.publish(always=True).metadata(ItemIndexMetadata).segments
    monkeypatch.setattr(publishing, "MOST_BUILT_HERE", 0)
    monkeypatch.setattr(ItemBuilder, "build", None)
    click(shop.writer, [("bob", "new")])
    publisher.note(keys_of(["new"]), shop.writer.store.commits)
    updated = publisher.publish(stop=threading.Event())
    assert [each.rows for each in updated.metadata(ItemIndexMetadata).segments] == [segment.rows, 1]
    plant(shop.writer, [1], vectors=np.full((1, DIM), np.nan))
    with pytest.raises(UnfitError, match="not finite"):
        shop.publisher.publish(stop=threading.Event())
    assert shop.served() == updated.number and not list((shop.store / "scratch").iterdir())


def test_stopping_gives_up_a_large_build_and_begins_no_other(shop, monkeypatch, caplog):
    stop = threading.Event()
    started = []

    def never_ending(_, **options):
        started.append(Popen(["cat"], **options))
        stop.set()
        return started[-1]

    monkeypatch.setattr(publishing, "MOST_BUILT_HERE", 0)
    monkeypatch.setattr(build_process.subprocess, "Popen", never_ending)
    click(shop.writer, [("bob", "new")])
    shop.publisher.keep_publishing(stop)
    shop.publisher.finish()
    assert [process.returncode for process in started] == [-signal.SIGKILL]
    assert caplog.messages == [build_process.GIVEN_UP]
    assert shop.served() == 1 and not list((shop.store / "scratch").iterdir())
    monkeypatch.undo()
    shop.publisher.finish()
    assert shop.generations.current().metadata(ItemIndexMetadata).items == ITEMS + 1


def test_a_kill_between_a_build_and_the_news_of_its_commit_loses_no_item(shop):
    plant(shop.writer, range(2000))
    (killed := Publisher(shop.store, APPROXIMATE)).publish(always=True)
    click(shop.writer, [("bob", "new")])  # durable, so the build reads it, but not yet announced
    assert killed.publish().metadata(ItemIndexMetadata).items == 2000
    (restarted := Publisher(shop.store, APPROXIMATE)).resume()
    restarted.publish()
    assert shop.generations.current().metadata(ItemIndexMetadata).items == 2001


def test_a_restart_builds_upon_a_generation_that_had_heard_of_everything(shop):
    latest = shop.advance().number
    (restarted := Publisher(shop.store, IndexSettings())).resume()
    assert restarted.publish() is None and shop.served() == latest


def test_a_rollback_stays_until_it_is_released(shop):
    shop.advance()
    shop.generations.rollback()
    for _ in range(KEPT + 1):
        shop.advance()
        assert shop.served() == 1
    shop.generations.release()
    assert shop.served() == KEPT + 3


@pytest.mark.parametrize(("value", "cause"), [(np.nan, "not finite"), (1, "collapsed")])
def test_a_broken_generation_is_held_back_until_the_model_mends(shop, value, cause):
    plant(shop.writer, range(ITEMS), vectors=np.full((ITEMS, DIM), value))
    with pytest.raises(UnfitError, match=cause):
        shop.publisher.publish()
    assert cause in shop.generations.pointer().held_back
    assert shop.served() == 1
    assert shop.publisher.publish() is None
    plant(shop.writer, range(ITEMS))
    shop.publisher.publish()
    assert (shop.served(), shop.generations.pointer().held_back) == (2, None)


def test_only_a_fall_to_below_trending_is_held_back():
    def metadata(lift):
        return ItemIndexMetadata(ModelSnapshot(DIM, Weights(), 0, 0, 0, lift), [], 0, 1)

    check(metadata(1.2), metadata(5))
    check(metadata(0.6), metadata(0.7))
    with pytest.raises(UnfitError, match=r"0\.50 times that of trending"):
        check(metadata(0.5), metadata(2))


def test_a_damaged_generation_stops_neither_serving_nor_a_withdrawal(shop):
    [best] = shop.recommender.recommend(["ann"], 1).ids
    shop.damage(shop.advance().number)
    with pytest.raises(StoreError, match="damaged"):
        shop.recommender.refresh()
    shop.writer.store.erasures.add("items", pl.Series([best]))
    answers = shop.recommender.recommend(["ann"], ITEMS)
    assert (answers.generation, len(answers.ids)) == (1, ITEMS - 2)
    assert best not in answers.ids


def test_a_restart_replaces_a_damaged_generation(shop):
    shop.damage(shop.advance().number)
    Publisher(shop.store, IndexSettings()).resume()
    assert shop.served() == 3


def test_withdrawing_every_item_leaves_empty_answers(shop):
    shop.writer.store.erasures.add("items", pl.Series([f"i{n}" for n in range(ITEMS)]))
    assert not len(shop.recommender.recommend(["ann", "stranger"], 5).ids)
    shop.advance()
    assert shop.served() == 2
    assert not len(shop.recommender.recommend(["ann", "stranger"], 5).ids)
    assert shop.recommender.affinity("ann", keys_of(["i0"])).tolist() == [0]


def test_a_withdrawn_item_leads_nowhere_from_the_next_request_on(shop):
    recommender = shop.recommender
    assert recommender.together([["i3"]], 5).known.all()
    shop.writer.store.erasures.add("items", pl.Series(["i3"]))
    for ask in (recommender.together, recommender.recommend_after):
        answers = ask([["i3"], [], ["i4", "i3"], ["i4"]], 5)
        assert answers.known.tolist() == [False, False, True, True]
        withdrawn, empty, mixed, other = answers.ids.reshape(4, 5).tolist()
        assert (withdrawn, mixed) == (empty, other)
