"""What clicks change in search, with no AMCAD: `train` and `run` count them by themselves."""

import gc
from contextlib import ExitStack, closing

import numpy as np
import polars as pl
import pytest

from gyrec import api
from gyrec.catalog.updating import update_catalog
from gyrec.embedstore.erasures import Erasures
from gyrec.indexer.search import SEARCH_INDEX
from gyrec.indexer.text.index import TextIndex
from gyrec.serving.search import features, pool
from gyrec.serving.search.searcher import StoreSearcher
from tests.running import client_of, eventually

START = 1_767_225_600_000
TITLES = {
    "plain": "red shoes",
    "boots": "red walking shoes",
    "dance": "red dancing shoes",
    "slipper": "dancing slipper",
    "kit": "test kit",
}


def clicks(users, query, item):
    return [
        {"user_id": str(user), "item_id": item, "query": query, "timestamp": START + n}
        for n, user in enumerate(users)
    ]


@pytest.fixture
def learn(tmp_path):
    def learn(rows, titles=TITLES):
        pl.DataFrame({"item_id": list(titles), "title": list(titles.values())}).write_csv(
            catalog := tmp_path / "catalog.csv"
        )
        pl.DataFrame(rows).write_csv(log := tmp_path / f"log-{len(list(tmp_path.iterdir()))}.csv")
        api.train(log, tmp_path / "store", catalog=catalog, dim=8, threads=1)
        return tmp_path / "store"

    return learn


def found(store, query, **options):
    with api.Searcher(store) as searcher:
        return searcher.search(query, **options)["item_id"].to_list()


def test_an_outdated_text_index_is_freed_without_the_garbage_collector(learn):
    def indices():
        return sum(type(each) is TextIndex for each in gc.get_objects())

    store = learn(clicks(range(6), "red shoe", "boots"))
    with api.Searcher(store) as searcher, ExitStack() as stack:
        searcher.search("red shoes")
        gc.disable()
        stack.callback(gc.enable)
        before = indices()
        for number in range(4):
            update_catalog(store, pl.DataFrame({"item_id": ["kit"], "title": [f"lamp{number} shade"]}))
            eventually(lambda: "kit" in searcher.search(f"lamp{number}")["item_id"])  # noqa: B023
        assert indices() <= before + 1


def test_one_user_has_one_vote(learn):
    reworded = [row for n in range(300) for row in clicks(["bot"], f"red shoe {n}", "spam")]
    store = learn(
        clicks(range(6), "red shoe", "boots") + clicks(["bot"] * 2000, "red shoe", "spam") + reworded
    )
    assert found(store, "red shoe")[0] == "boots"
    assert found(store, "red shoe 7x", deny=["plain", "dance"])[0] == "boots"


@pytest.mark.parametrize("published", [True, False])
def test_one_user_cannot_fill_a_querys_page_by_clicking_many_products(learn, published):
    spam = [row for n in range(500) for row in clicks(["bot"], "shoe", f"spam-{n}")]
    store = learn(clicks(range(6), "shoe", "boots") + (spam if published else []))
    if not published:
        learn(spam)
        api.rollback(store, index="search")
    assert set(found(store, "shoe", k=3)) == {"boots", "plain", "dance"}


def test_an_exact_title_comes_before_the_most_clicked(learn):
    assert found(learn(clicks(range(50), "red shoes", "boots")), "Red Shoes")[:2] == ["plain", "boots"]


def test_clicks_teach_words_that_no_title_has(learn):
    store = learn(clicks(range(5), "ballet pumps", "slipper"))
    assert found(store, "balet pumps") == ["slipper"]
    assert found(store, "bicycle") == []


def test_only_queries_of_five_users_are_shown_to_others(learn):
    store = learn(
        clicks(["jane"] * 9, "kit for jane doe", "kit") + clicks(range(5), "kit for testing", "kit")
    )
    with api.Searcher(store) as searcher:
        assert searcher.complete("kit f")["text"].to_list() == ["kit for testing"]
        [reasons] = searcher.search("kit for jane", 1, explain=True)["keys"].to_list()
    assert "kit for jane doe" not in str(reasons)
    assert sum(reason["share"] for reason in reasons) == pytest.approx(1, abs=0.02)


def test_a_visitors_clicks_and_a_users_taste_break_ties(learn):
    titles = TITLES | {"stick": "walking stick"}
    store = learn(clicks(["ann"], "zzz", "slipper") + clicks(["bob"], "qqq", "stick"), titles)
    for visit, user, wanted in (("slipper", "ann", "dance"), ("stick", "bob", "boots")):
        assert found(store, "shoe", clicked=[visit], deny=["plain"])[0] == wanted
        assert found(store, "shoe", user=user, deny=["plain"])[0] == wanted


def test_what_is_erased_steers_no_search_even_before_it_is_wiped(learn):
    titles = TITLES | {"stick": "walking stick"}
    store = learn(clicks(["ann"], "zzz", "slipper") + clicks(["bob"], "qqq", "stick"), titles)
    with closing(StoreSearcher(store)) as searcher:
        Erasures(store).add("users", pl.Series(["ann"]))
        Erasures(store).add("items", pl.Series(["stick"]))
        stranger = searcher.search(["shoe"], 3).scores.tolist()
        for visitor in ({"users": ["ann"]}, {"users": ["bob"]}, {"clicked": [["stick"]]}):
            assert searcher.search(["shoe"], 3, **visitor).scores.tolist() == stranger, visitor


def test_an_answer_does_not_depend_on_the_queries_beside_it(learn):
    store = learn(clicks(range(5), "ballet pumps", "slipper") + clicks(range(3), "red shoe", "boots"))
    queries = ["red shoe", "", "balet pumps", "test kit", "asdfgh", "dancing", "shoe red 7"]
    with api.Searcher(store) as searcher:
        together = searcher.search(queries * 6, 3, explain=True)
        assert together.equals(pl.concat([searcher.search(query, 3, explain=True) for query in queries] * 6))


def test_the_ranker_learns_what_shoppers_prefer_without_seeing_a_querys_own_clicks(learn):
    """Of each thing there is a short title and a longer one, which is the one that is clicked."""
    rng = np.random.default_rng(0)
    things = ["".join(rng.choice(list("bcdfghklmnprtvwz"), 9)) for _ in range(260)]
    titles = {
        f"{thing}{n}": f"{thing} {rest}"
        for thing in things
        for n, rest in enumerate(("lid", "lid spare steel kit"))
    }
    rows = [row for user, thing in enumerate(things[:250]) for row in clicks([user], thing, f"{thing}1")]
    assert found(learn(rows[:5], titles), things[-1])[0] == f"{things[-1]}0"
    store = learn(rows[5:], titles)
    assert [found(store, thing)[0] for thing in things[250:]] == [f"{thing}1" for thing in things[250:]]

    retriever = StoreSearcher(store).view.retriever
    items = ~retriever.text.is_ad
    matches = retriever.matcher.match([retriever.index.votes.queries[0]], "items", items)
    needs = np.ones_like(matches.terms["weights"], order="C")
    example = retriever.for_learning(np.array([0]), matches, items, needs)
    [clicked] = np.flatnonzero(example.evidence[:, pool.OWN_VOTES])
    assert not example.features[clicked, features.POPULARITY : features.AMCAD_NEIGHBOURS + 1].any()


def test_posted_clicks_count_at_once_and_only_once(learn, tmp_path):
    store = learn(clicks(range(3), "shoe", "boots"))
    with api.run([], store) as url, client_of(url) as client:

        def ranked():
            return [
                item["item_id"] for item in client.get("/v1/search", params={"q": "shoe"}).json()["items"]
            ]

        def completed():
            return client.get("/v1/complete", params={"q": "sho", "k": 1}).json()["completions"][0]

        again = [row | {"timestamp": START + 9000} for row in clicks(range(3), "shoe", "boots")]
        client.post("/v1/events", json=again + clicks(["bot"] * 50, "shoe", "unlisted"))
        eventually(lambda: "unlisted" in ranked())
        assert ranked()[0] == "boots"
        assert completed()["kind"] == "title"  # four users so far
        client.post("/v1/events", json=clicks(range(10, 16), "shoe", "dance"))
        eventually(lambda: ranked()[0] == "dance")
        eventually(lambda: completed() == {"text": "shoe", "kind": "query"})
        assert client.get("/v1/facets", params={"q": "shoe"}).json()["total"] == 4

        assert SEARCH_INDEX.generations(store).pointer().current == 1
        client.post("/v1/events", json=clicks(range(100, 400), "shoe", "plain"))
        eventually(lambda: client.get("/v1/search", params={"q": "shoe"}).json()["generation"] > 1)
        eventually(lambda: ranked()[:2] == ["plain", "dance"])
