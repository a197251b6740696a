import numpy as np
import polars as pl
import pytest

from gyrec.evaluation.baselines import HALF_LIVES, TrainingSet, Trending
from gyrec.evaluation.metrics import by_request
from gyrec.evaluation.product import open_product
from gyrec.evaluation.split import EVER, Holdout, Interactions
from gyrec.synthetic.shop import generate_shop
from gyrec.trainer.ranker.pool_search import PoolItems, PoolQueries, as_columns, search
from gyrec.trainer.ranker.quality import Quality
from gyrec.trainer.ranker.retrieval import TERMS
from gyrec.trainer.ranker.state import RankingState
from tests.logs import HOUR, log


def test_a_search_of_the_pool_gives_the_best_items_the_trending_ranks_and_the_likelihoods_slopes():
    rng, count, size = np.random.default_rng(0), 20, 100
    directions = rng.standard_normal((count, 3, 5), np.float32)
    units, signals = (rng.standard_normal((rows, size), np.float32) for rows in (5, TERMS - 3))
    directions /= np.linalg.norm(directions, axis=2, keepdims=True)
    units /= np.linalg.norm(units, axis=0)
    weights = rng.standard_normal(TERMS, np.float32) / 2
    barred, targets = np.arange(count), np.c_[np.arange(count), rng.integers(50, size, (count, 2))]
    targets[0, 1:] = -1
    keys = np.arange(1, size + 1, dtype=np.uint64)
    pool = PoolItems(keys, as_columns(units.T.copy()), signals, weights[3:] @ signals, weights[:3])
    wanted = (targets + 1).astype(np.uint64)
    found = search(
        pool, PoolQueries(directions, keys[barred], np.arange(count + 1), wanted, wanted[:, 1].copy())
    )

    gradient, curvature = 0, 0
    for example in range(1, count):
        terms = np.r_[directions[example] @ units, signals].astype(float)
        chances = np.exp(weights @ terms) * (np.arange(size) != example)
        chances /= chances.sum()
        gradient += terms[:, np.unique(targets[example, 1:])].mean(axis=1) - terms @ chances
        curvature += np.cov(terms, aweights=chances, ddof=0)
        best = np.isin(keys, found.best[example])
        assert best.sum() == found.best.shape[1] and chances[best].min() > 0.9 * chances[~best].max()
        ahead = signals[:7, chances > 0] > signals[:7, [targets[example, 1]]]
        assert (found.trending_ranks[:, example] == 1 + ahead.sum(axis=1)).all()
    assert found.fitted.tolist() == [False] + [True] * (count - 1)
    assert np.isinf(found.trending_ranks[:, 0]).all()
    assert found.gradient == pytest.approx(gradient, abs=0.01)
    assert found.curvature == pytest.approx(curvature, abs=0.01)


def test_a_trending_list_that_is_clearly_ahead_is_served_in_place_of_the_ranker():
    close = RankingState(quality=Quality(hits=(100, 0, 0, 105, 0, 0, 0, 0)))
    assert close.served == RankingState().served
    behind = RankingState(quality=Quality(hits=(100, 0, 0, 130, 0, 0, 0, 0))).served
    assert (
        np.flatnonzero(behind.retrieval.signals).tolist() == np.flatnonzero(behind.prior["positives"]) == [2]
    )


def impersonal(seed):
    rng = np.random.default_rng(seed)
    items = np.exp(rng.random(1000) * np.log(300)).astype(int)
    return log(rng.integers(100, size=1000), items, np.arange(1000) * HOUR).with_columns(label=1)


@pytest.mark.parametrize("generate", [lambda seed: generate_shop(1000, seed=seed)[0], impersonal])
def test_short_logs_do_about_as_well_as_the_best_trending_list_in_hindsight(tmp_path, generate):
    """One log scores too few users to tell, so several are pooled."""
    hits = np.zeros(1 + len(HALF_LIVES))
    for seed in range(8):
        whole = Interactions(generate(seed).with_columns(pl.col("label") == 1))
        with open_product(tmp_path / str(seed), {"model": {"dim": 32}}, whole.events, None) as product:
            for window in whole.windows((0.7, 0.8, 0.9, 1), EVER // 2):
                list(product.advance(window[0]))
                future, past = (
                    Holdout.of(whole, window, 1000, np.random.default_rng(0)),
                    TrainingSet(whole, window[0]),
                )
                for place, ranker in enumerate([product, *(Trending(past, life) for life in HALF_LIVES)]):
                    hits[place] += by_request(future.truth, ranker.recommend(future.users, 20), 20)[
                        "recall"
                    ].sum()
    assert hits[0] > 0.93 * hits[1:].max()
