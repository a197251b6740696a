"""What a user gets from training, on generated logs with a known answer."""

import numpy as np
import polars as pl
import pytest

from gyrec import api
from gyrec.synthetic.shop import generate_shop
from tests.logs import HOUR, churning, contents, log, saved


def aisles(items):
    return items.str.strip_prefix("sku-").cast(pl.Int64) % 8


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    folder, (events, _) = tmp_path_factory.mktemp("shop"), generate_shop(20_000, 800, 400)
    api.train(saved(events, folder / "events.csv"), folder / "store")
    with api.Recommender(folder / "store") as recommender:
        yield events, recommender, api.status(folder / "store")


def test_users_get_unseen_items_of_their_own_aisles(shop):
    events, recommender, status = shop
    answers = recommender.recommend(events["user_id"], 10)
    user = answers["user_id"].str.strip_prefix("shopper-").cast(pl.Int64)
    assert ((aisles(answers["item_id"]) - user) % 8 <= 1).mean() > 0.9  # chance: 0.25
    assert answers.join(events.filter(label=1), on=["user_id", "item_id"]).is_empty()
    assert answers["rank"].to_list() == list(range(1, 11)) * 800
    assert answers.select(pl.col("score").diff().over("user_id").max()).item() <= 0
    assert status.quality["mrr"] > 1.5 * status.quality["trending_mrr"]
    assert (status.events_read, status.positives) == (20_000, events["label"].sum())


def test_an_item_with_one_click_is_not_the_most_similar(tmp_path):
    rng = np.random.default_rng(0)
    fans = [(f"u{n}", item) for n in range(600) for item in (f"film{n % 10}", f"odd{n}", f"film{n % 10}")]
    fans += [(f"u{n}", f"sequel{n % 10}") for n in rng.choice(600, 150, replace=False)]
    events = pl.DataFrame(fans, ["user_id", "item_id"], orient="row").sample(fraction=1, shuffle=True, seed=0)
    events = events.with_columns(timestamp=1_700_000_000 + 60 * pl.int_range(pl.len()))
    api.train(saved(events, tmp_path / "log.csv"), tmp_path / "store")
    with api.Recommender(tmp_path / "store") as films:
        assert sum(films.similar(f"film{n}", 1)["item_id"][0] == f"sequel{n}" for n in range(10)) >= 9


def test_similar_items_and_anonymous_visitors_stay_in_the_aisle(shop):
    _, recommender, _ = shop
    assert aisles(recommender.similar("sku-35", 10)["item_id"]).to_list() == [3] * 10
    after = recommender.recommend_after(["sku-35", "sku-43", "sku-51"], 5)["item_id"]
    assert (aisles(after) == 3).sum() >= 4 and not after.is_in(["sku-35", "sku-43", "sku-51"]).any()


def test_all_seen_items_are_left_out_however_long_the_history(tmp_path):
    events = log([0] * 900 + [1] * 1000, [*range(900), *range(1000)])
    api.train(saved(events[:500], tmp_path / "log.csv"), tmp_path / "store")
    api.train(saved(events, tmp_path / "log.csv"), tmp_path / "store")
    with api.Recommender(tmp_path / "store") as recommender:
        assert set(recommender.recommend("u0", 500)["item_id"]) == {f"i{n}" for n in range(900, 1000)}
        assert recommender.recommend("u1", 10).is_empty()


@pytest.mark.parametrize(
    ("hours_in_fashion", "half_lives"), [(1, {"15m", "2h"}), (10**6, {"7d", "30d", "365d"})]
)
@pytest.mark.parametrize("users", [3000, 10**9])
def test_the_half_life_follows_the_data(tmp_path, users, hours_in_fashion, half_lives):
    rng = np.random.default_rng(0)
    times = np.sort(rng.integers(30_000 * min(hours_in_fashion, 100) * HOUR // 200, size=30_000))
    leader = times // (hours_in_fashion * HOUR) * 7
    events = log(rng.integers(users, size=30_000), (leader + rng.geometric(0.05, 30_000)) % 300, times)
    status = api.train(saved(events, tmp_path / "log.parquet"), tmp_path / "store", dim=16)
    assert status.half_life in half_lives
    with api.Recommender(tmp_path / "store") as recommender:
        trending = recommender.recommend("a stranger", 5)["item_id"].str.slice(1).cast(pl.Int64)
    assert ((trending - leader[-1]) % 300 < 25).sum() >= 4


def test_a_seed_repeats_exactly_whatever_the_memory(tmp_path):
    path = saved(churning(17_000), tmp_path / "log.parquet")
    for name, options in {"a": {}, "tight": {"memory": "1MB"}, "other": {"seed": 1}}.items():
        api.train(path, tmp_path / name, dim=16, **options)
    assert contents(tmp_path / "a") == contents(tmp_path / "tight") != contents(tmp_path / "other")


def test_nothing_is_learned_twice(tmp_path):
    events, store = churning(3000), tmp_path / "store"
    path = saved(events[:2000], tmp_path / "log.csv")
    first, before = api.train([path, path], store), contents(store)
    assert api.train(path, store).generation == first.generation == 1
    assert first.events_read == 2000 and contents(store) == before
    grown = api.train(saved(events, path), store)
    assert (grown.events_read, grown.positives, grown.generation) == (3000, 3000, 2)


def test_the_paper_preset_learns_each_pair_once_and_histories_survive_a_restart(tmp_path):
    events, store = log([0, 1, 0, 1, 0, 2], [0, 1, 2, 3, 4, 5]), tmp_path / "store"
    assert api.train(saved(events[:2], tmp_path / "log.csv"), store, preset="paper").pairs == 2
    # Six (item, user) pairs, and three items that follow another. The store remembers its preset.
    assert api.train(saved(events, tmp_path / "log.csv"), store).pairs == 9


def test_one_event_is_enough_to_answer(tmp_path):
    api.train(saved(log([0], [7]), tmp_path / "log.csv"), tmp_path / "store")
    with api.Recommender(tmp_path / "store") as recommender:
        assert recommender.recommend(["u0", "new"]).select("user_id", "item_id").rows() == [("new", "i7")]


@pytest.mark.parametrize("preset", ["default", "paper"])
def test_embedding_puts_communities_together(tmp_path, preset):
    rng = np.random.default_rng(0)
    source = rng.integers(200, size=3000)
    target = np.where(
        rng.random(3000) < 0.9, source % 4 + 4 * rng.integers(50, size=3000), rng.integers(200, size=3000)
    )
    path = saved(pl.DataFrame({"source": source, "target": target}), tmp_path / "edges.csv")
    nodes = api.embed(path, dim=16, preset=preset, epochs=40)
    vectors, community = nodes["vector"].to_numpy(), nodes["node_id"].cast(pl.Int64).to_numpy() % 4
    np.testing.assert_allclose(np.linalg.norm(vectors, axis=1), 1, rtol=1e-5)
    nearest = (vectors @ vectors.T - 2 * np.eye(200)).argmax(axis=1)
    assert (community[nearest] == community).mean() > 0.95
    assert nodes.equals(api.embed(path, dim=16, preset=preset, epochs=40))


def test_one_mapping_serves_a_log_and_a_catalog_with_the_standard_names(tmp_path):
    path = saved(log([0, 1], [0, 1]).rename({"item_id": "SKU"}), tmp_path / "log.csv")
    (tmp_path / "catalog.csv").write_text("item_id,in_stock\ni0,no\n")
    api.train(path, tmp_path / "store", catalog=tmp_path / "catalog.csv", columns={"item_id": "SKU"})
    with api.Recommender(tmp_path / "store") as recommender:
        assert recommender.recommend("new")["item_id"].to_list() == ["i1"]
