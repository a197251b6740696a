from itertools import combinations, pairwise

import numpy as np
import polars as pl
import pytest

from gyrec.config.amcad import AmcadSettings
from gyrec.geometry.encoder import text
from gyrec.trainer.amcad import clicks
from gyrec.trainer.amcad.clicks import DAY
from gyrec.trainer.amcad.graph import CO_BID, SEMANTIC, build_graph

SETTINGS, MINUTE = AmcadSettings(), 60_000
COLUMNS = ["user_id", "item_id", "timestamp", "label", "query", "session_id", "ad_id"]


def edges(*rows, ads=(), now=None):
    events = pl.DataFrame([(*row, None, None)[:7] for row in rows], COLUMNS, orient="row")
    events = events.cast(dict.fromkeys(COLUMNS[4:], pl.String))
    found = clicks.edges_of(
        clicks.clicks_of(events, pl.Series(ads, dtype=pl.String)), SETTINGS.session_minutes
    )
    return clicks.merge(found, now or events["timestamp"].max(), SETTINGS)


def pairs(frame):
    return set(frame.select("source", "target").rows())


def test_clicks_join_queries_and_successive_clicks_of_a_visit():
    found = edges(
        ("u", "1", 0, True, "Red  Shoes"),
        ("v", "9", 1, True, None),
        ("u", "8", 2, False, "red shoes"),
        ("u", "2", MINUTE, True, "red shoes"),
        ("u", "3", 90 * MINUTE, True, " "),
    )
    assert pairs(found) == {("q:red shoes", "i:1"), ("q:red shoes", "i:2"), ("i:1", "i:2")}


def test_a_co_click_is_one_edge_whichever_came_first():
    names = [f"order-{number}" for number in np.random.default_rng(0).permutation(50)]
    found = edges(*(("u", name, at, True, None) for at, name in enumerate(names + names[::-1])))
    rows = found.select("source", "target").rows()
    assert rows == sorted(tuple(sorted((f"i:{a}", f"i:{b}"))) for a, b in pairwise(names))


def test_session_ids_outrank_pauses():
    found = edges(
        ("u", "1", 0, True, None, "s"), ("u", "2", DAY, True, None, "s"), ("u", "3", DAY, True, None, "t")
    )
    assert pairs(found) == {("i:1", "i:2")}


def test_an_ad_is_named_by_its_column_or_by_the_catalog():
    found = edges(("u", "1", 0, True, "a", None, "x"), ("v", "y", 0, True, "b"), ads=["y"])
    assert pairs(found) == {("q:a", "a:x"), ("q:a", "i:1"), ("a:x", "i:1"), ("q:b", "a:y")}


def test_clicks_decay_and_edges_expire():
    found = edges(
        ("u", "1", 0, True, "old"), ("v", "1", 186 * DAY, True, "a"), ("w", "1", 200 * DAY, True, "a")
    )
    assert found.select("source", "weight").rows() == [("q:a", pytest.approx(1.5))]


def test_a_query_takes_the_category_of_most_of_its_clicks():
    catalog = pl.DataFrame({"item_id": ["1", "2"], "title": ["a", "b"], "category": ["Shoes", "Hats"]})
    typed = [("1", "clear"), ("1", "clear"), ("2", "clear"), ("1", "torn"), ("2", "torn")]
    graph = build_graph(edges(*((q, item, 1, True, q) for item, q in typed)), catalog, 1, SETTINGS)
    assert graph.nodes["category"].to_list() == ["shoes", None, "shoes", "hats"]


def test_semantic_edges_are_true_and_reach_nearly_every_query_that_has_one(graph):
    members = text.spell(graph.nodes["text"][: int(graph.bounds[1])])
    terms = [set(row.nonzero()[0]) for row in (members[0] @ members[1]).toarray()]
    overlaps = {
        (a, b): len(terms[a] & terms[b]) / len(terms[a] | terms[b])
        for a, b in combinations(range(len(terms)), 2)
    }
    wanted = {pair for pair, overlap in overlaps.items() if overlap >= SETTINGS.jaccard}
    found = set(zip(*graph.others[SEMANTIC].nonzero(), strict=True))
    assert found <= wanted
    assert len(np.unique(list(found))) > 0.98 * len(np.unique(list(wanted)))


def test_co_bid_edges_join_ads_that_share_a_keyword(graph):
    bids = [set((words or "").split(", ")) for words in graph.nodes["bid_words"]]
    found = list(zip(*graph.others[CO_BID].nonzero(), strict=True))
    ads = range(graph.bounds[2], graph.bounds[3])
    assert all(bids[a] & bids[b] for a, b in found)
    assert set(np.ravel(found)) == {a for a in ads for b in ads if a != b and bids[a] & bids[b]}
