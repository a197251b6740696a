import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from gyrec.indexer.items.top import TILE_QUERIES, TILE_ROWS, Barred, Top, score


@settings(max_examples=25)
@given(
    seed=st.integers(0, 99),
    queries=st.sampled_from([1, TILE_QUERIES + 9]),
    items=st.sampled_from([0, 5, 3 * TILE_ROWS + 1]),
    k=st.sampled_from([1, 10, 150]),
    spread=st.sampled_from([0, 1, 30]),
    length=st.sampled_from([1, 3]),
)
def test_the_best_are_those_of_brute_force(seed, queries, items, k, spread, length):
    """`spread` decides how early a query is done, and rows offered twice are served once."""
    rng = np.random.default_rng(seed)
    vectors, tastes = length * rng.standard_normal((items, 4), "f4"), rng.standard_normal((queries, 4), "f4")
    bias, open_ = spread * rng.standard_normal(items, "f4"), rng.random(items) < 0.8
    had = rng.random((queries, items)) < 0.1
    top, barred, rows = Top.empty(queries, k), Barred.of(*np.nonzero(had), queries), np.arange(items)
    for some in (rows[::7], rows):
        score(top, np.arange(queries), tastes, some, vectors[some], bias, open_, barred)

    scores = np.where(open_ & ~had, tastes @ vectors.T + bias, -np.inf)
    scores = np.hstack([scores, np.full((queries, k), -np.inf)])  # where row -1 leads
    best = -np.sort(-scores)[:, :k]
    np.testing.assert_allclose(top.scores, best, atol=1e-4)
    np.testing.assert_allclose(np.take_along_axis(scores, top.rows, 1), best, atol=1e-4)
    assert all(len(set(found[found >= 0])) == (found >= 0).sum() for found in top.rows)
