from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gyrec.ranking.rows import item_fields, trait_fields
from gyrec.ranking.score import decayed
from gyrec.trainer.cluster.merging import merge
from gyrec.trainer.ranker import neighbours

HOUR = 3_600_000


def columns_of(rows):
    return {name: rows[name].copy() for name in rows.dtype.names}


def merged(current, before, after):
    columns = columns_of(current)
    merge(columns, np.arange(len(current)), columns_of(before), columns_of(after))
    return columns


def learned(rows, rng, hours):
    """The rows after a worker has had them."""
    rows = rows.copy()
    rows["vector"] += rng.normal(size=rows["vector"].shape)
    rows["adagrad"] = rows["adagrad"] * rng.random() + rng.random(len(rows))
    now = rows["counted_at"] + hours * HOUR
    votes = rng.random((len(rows), 1, 1))
    rows["counts"], rows["counted_at"] = decayed(rows["counts"], rows["counted_at"], now) + votes, now
    return rows, np.broadcast_to(votes, rows["counts"].shape)


@given(seed=st.integers(0, 999), ours=st.integers(0, 50), theirs=st.integers(0, 50))
def test_no_count_is_lost_or_doubled_and_the_order_does_not_matter(seed, ours, theirs):
    rng = np.random.default_rng(seed)
    before, first = learned(np.zeros(5, item_fields(8)), rng, 1)
    (after, our_votes), (current, their_votes) = learned(before, rng, ours), learned(before, rng, theirs)
    result, now = merged(current, before, after), (1 + max(ours, theirs)) * HOUR
    each = zip((first, our_votes, their_votes), (before, after, current), strict=True)
    expected = sum(decayed(votes, rows["counted_at"], now) for votes, rows in each)
    np.testing.assert_allclose(result["counts"], expected, rtol=1e-4, atol=1e-5)
    assert (result["counted_at"] == now).all() and (result["adagrad"] > 0).all()
    for name in ("vector", "adagrad", "counts"):
        np.testing.assert_allclose(merged(after, before, current)[name], result[name], rtol=1e-4, atol=1e-5)
        np.testing.assert_allclose(merged(before, before, after)[name], after[name], rtol=1e-4, atol=1e-5)


def visited(rows, keys):
    """The one row after its item has been taken before each of the items that have these `keys`."""
    columns = columns_of(rows)
    for key in keys:
        neighbours._add(columns["neighbours"], columns["neighbour_weights"], 0, key, np.array([1, 2, 0, 0]))
    rows = rows.copy()
    rows["neighbours"], rows["neighbour_weights"] = columns["neighbours"], columns["neighbour_weights"]
    return rows


@given(seed=st.integers(0, 999), ours=st.integers(0, 30), theirs=st.integers(0, 30))
def test_the_neighbours_of_two_workers_add_up(seed, ours, theirs):
    rng = np.random.default_rng(seed)
    keys = rng.integers(1, 2**64, neighbours.SET, np.uint64)  # so few that none is pushed out
    first, ours, theirs = (rng.choice(keys, count) for count in (10, ours, theirs))
    before = visited(np.zeros(1, item_fields(2)), first)
    result = merged(visited(before, theirs), before, visited(before, ours))
    found = zip(result["neighbours"][0].tolist(), result["neighbour_weights"][0].tolist(), strict=True)
    expected = Counter(np.r_[first, ours, theirs].tolist())
    assert sorted(pair for pair in found if pair[0]) == sorted(
        (key, [count, 2 * count, 0, 0]) for key, count in expected.items()
    )


@pytest.mark.parametrize("fields", [item_fields(4), trait_fields(4)])
def test_every_field_of_a_shared_table_has_a_rule(fields):
    before, after = np.zeros(1, fields), np.ones(1, fields)
    if "neighbours" in before.dtype.names:
        after["neighbours"], after["neighbour_weights"] = 0, 0
        after["neighbours"][:, 0], after["neighbour_weights"][:, 0] = 1, 1
    for name, column in merged(before, before, after).items():
        assert np.array_equal(column, after[name]) or name.startswith(
            "sequence"
        )  # only the driver changes those


@pytest.mark.parametrize(("theirs", "joined"), [([0, 1], [1, 1]), ([1, 0], [1, 0]), ([-1, 0], [0, 0])])
def test_a_move_that_both_workers_made_is_made_once(theirs, joined):
    before, after, current = np.zeros((3, 1), item_fields(2))
    after["vector"], current["vector"] = [1, 0], theirs
    assert merged(current, before, after)["vector"].tolist() == [joined]
