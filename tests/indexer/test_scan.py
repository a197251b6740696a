import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from gyrec.indexer.items.cells import cells_of, encode, find_centres
from gyrec.indexer.items.codes import quantise
from gyrec.indexer.items.scan import ENTRY, Head, OpenEntries, Scope, nearest
from gyrec.ranking.items import ItemView


@settings(max_examples=60)
@given(
    seed=st.integers(0, 99),
    dim=st.sampled_from([3, 32, 100, 1024]),
    k=st.sampled_from([1, 10, 700]),
    spread=st.sampled_from([0, 1, 30]),
    length=st.sampled_from([0, 1, 12]),
    noise=st.sampled_from([0.002, 1]),
    open_share=st.sampled_from([0, 0.1, 1]),
)
def test_at_the_widest_angle_the_best_are_those_of_brute_force(
    seed, dim, k, spread, length, noise, open_share
):
    """Little `noise` makes rows closer than their codes can tell. The priors have moved since encoding."""
    rng = np.random.default_rng(seed)
    vectors = 1 + noise * rng.standard_normal((600, dim), "f4")
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    centres = find_centres(vectors, 5)
    taste = length * vectors[0]
    vectors[::9] = 0
    earlier_prior, prior = spread * rng.standard_normal((2, 600), "f4")
    parts = slice(0, 450), slice(450, 600)
    segments = [encode(centres, vectors[part], earlier_prior[part]) for part in parts]
    in_head = np.argsort(-prior)[: np.count_nonzero(prior > spread)]
    entries = np.empty(len(in_head), ENTRY)
    entries["row"] = in_head
    entries["prior"] = entries["ceiling"] = prior[in_head]
    codes, entries["step"] = quantise(vectors, in_head)
    open_ = rng.random(600) < open_share
    cells = cells_of(centres, segments, prior, spread)
    before_denials = open_ | (rng.random(600) < 0.1)
    scope = Scope(
        open_, Head(entries, codes), cells, OpenEntries.of(cells, before_denials), np.pi, prior, in_head
    )
    columns = [{"vector": vectors[part]} for part in parts]
    view = ItemView(np.arange(600, dtype="u8"), np.arange(600), columns, dim, 0, b"")
    barred = np.r_[-1, rng.integers(600, size=80)]
    rows = np.empty(k, "i8")
    scores = np.empty(k, "f4")

    nearest(view.items, scope, -taste, barred, rows[:1], scores[:1])  # it leaves some entries' bits known
    count = nearest(view.items, scope, taste, barred, rows, scores)

    allowed = open_ & ~np.isin(np.arange(600), barred)
    truth = np.r_[np.where(allowed, vectors @ taste + prior, -np.inf), np.full(k, -np.inf)]
    best = -np.sort(-truth)[:k]
    np.testing.assert_allclose(scores, best, atol=2e-5)
    np.testing.assert_allclose(truth[rows], best, atol=2e-5)
    assert count == len(set(rows[:count])) == min(k, allowed.sum())
