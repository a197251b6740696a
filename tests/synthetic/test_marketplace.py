import polars as pl

from gyrec.synthetic.marketplace import marketplace


def test_the_log_fits_the_catalog_and_repeats():
    events, catalog = marketplace(items=600, sessions=2000, seed=3)
    assert catalog["item_id"].is_unique().all()
    assert set(events["item_id"]) <= set(catalog.filter(kind="item")["item_id"])
    assert set() < set(events["ad_id"].drop_nulls()) <= set(catalog.drop_nulls("bid_words")["item_id"])
    assert events["timestamp"].is_sorted()
    assert events.equals(marketplace(items=600, sessions=2000, seed=3).events)


def test_a_visit_stays_on_one_shelf_and_can_cross_the_end_of_its_cycle():
    events, catalog = marketplace(items=600, sessions=2000)
    number = pl.col("item_id").str.slice(5).cast(int)
    visits = events.join(catalog, on="item_id").group_by("session_id")
    visits = visits.agg(pl.col("category").n_unique(), span=number.max() - number.min())
    assert visits["category"].max() == 1
    assert (visits["span"].median(), visits["span"].max()) == (0, 59)
