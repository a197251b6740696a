import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gyrec.ranking.history import EVENT, PAGE, Histories
from gyrec.ranking.kinds import PURCHASE, RETURN
from gyrec.ranking.rows import BASKET, HISTORY, LATER, NEXT, user_fields
from gyrec.stream.pairs import covisited, make_covisits, make_pairs
from gyrec.stream.timeline import Rings, append, grouped, timeline_of

USERS = 3
positives = st.lists(st.tuples(st.integers(0, USERS - 1), st.integers(1, 9)), min_size=1, max_size=60)


class Users:
    """Rows and pages, as a table would keep them."""

    def __init__(self):
        rows = np.zeros(USERS, user_fields(2))
        self.rings = Rings(*(rows[name].copy() for name in Rings._fields))
        self.pages = [[] for _ in range(USERS)]

    def histories(self):
        rings, pages = np.zeros(USERS, PAGE), self.pages
        for name in PAGE.names:
            rings[name] = getattr(self.rings, name)
        counts = np.array(list(map(len, pages)))
        return Histories.of_rings(rings, self.rings.length, [page for own in pages for page in own], counts)

    def step(self, positives, baskets=None, kinds=0):
        users, items = np.array(positives, np.int64).reshape(-1, 2).T.copy()
        events = np.zeros(len(users), EVENT)
        events["key"], events["times"] = items, 1
        events["basket"] = np.arange(len(users)) if baskets is None else baskets
        events["kind"] = kinds
        timeline = timeline_of(self.rings, users, events)
        for user, number, page in zip(*append(self.rings, users, events), strict=True):
            assert number == len(self.pages[user])
            self.pages[user].append(page.tobytes())
        return timeline


@given(st.lists(st.sampled_from([0, 1, 16, 32, 2**63])))
def test_groups_and_their_members_come_in_their_order(keys):
    members, starts = grouped(np.array(keys, np.uint64))
    expected = [[place for place, other in enumerate(keys) if other == key] for key in dict.fromkeys(keys)]
    assert [group.tolist() for group in np.split(members, starts)[1:-1]] == expected


@given(positives, st.integers(0, 60))
def test_each_positive_pairs_with_its_users_last_item(events, cut):
    users, last, expected = Users(), {}, []
    made = [
        make_pairs(users.step(part), 0, np.random.default_rng(0)) for part in (events[:cut], events[cut:])
    ]
    for user, item in events:
        expected += [[last[user], item]] if last.get(user, item) != item else []
        last[user] = item
    assert np.concatenate(made).tolist() == expected


@settings(max_examples=20)
@given(st.integers(0, 999), st.integers(0, 12 * HISTORY))
def test_a_history_is_every_event_in_order(seed, length):
    rng, users = np.random.default_rng(seed), Users()
    events = np.c_[rng.integers(USERS, size=length), rng.integers(1, 5, size=length)]
    for part in np.array_split(events, 5):
        users.step(part)
    histories = users.histories()
    for user in range(USERS):
        own = histories.events[histories.starts[user] : histories.starts[user + 1]]
        assert own["key"].repeat(own["times"])[::-1].tolist() == events[events[:, 0] == user, 1].tolist()


@given(positives)
def test_replay_pairs_only_items_of_one_user(events):
    pairs = make_pairs(Users().step(events), 3, np.random.default_rng(0))
    owned = [{item for who, item in events if who == user} for user in range(USERS)]
    assert all(a != b and any({a, b} <= items for items in owned) for a, b in pairs.tolist())


def test_covisits_know_the_distance_and_the_basket():
    timeline = Users().step([(0, 1), (0, 2), (1, 9), (0, 3), (0, 4)], baskets=[1, 2, 2, 3, 3])
    covisits = make_covisits(timeline, np.ones(5, np.float32))
    last = covisits.events == 4
    assert covisits.others[last].tolist() == [3, 2, 1]
    weights = covisits.weights[last]
    assert weights[:, NEXT].tolist() == [1, 0, 0]
    assert weights[:, LATER] == pytest.approx([1, 2**-0.7, 3**-0.7])
    assert np.flatnonzero(covisits.weights[:, BASKET]).tolist() == [np.flatnonzero(last)[0]]


@pytest.mark.parametrize(("basket", "kind", "count"), [(2, PURCHASE, 10), (1, PURCHASE, 40), (2, RETURN, 64)])
def test_only_the_items_that_an_event_can_reach_are_covisited(basket, kind, count):
    users = Users()
    users.step([(0, item) for item in range(1, 101)], 1, PURCHASE)
    timeline = users.step([(0, 70 if kind == RETURN else 101)], basket, kind)
    assert covisited(timeline).tolist() == list(range(100, 100 - count, -1))
    assert np.isin(make_covisits(timeline, np.float32([-1])).others, covisited(timeline)).all()


@pytest.mark.parametrize("seed", range(5))
def test_returns_undo_the_covisits_of_their_purchases_and_no_others(seed):
    rng = np.random.default_rng(seed)
    returned = rng.permutation(50)[:8] + 1
    items = np.r_[1:51, returned]
    kinds = np.repeat([PURCHASE, RETURN], [50, 8])
    baskets = np.r_[np.sort(rng.integers(1, seed + 2, size=50)), 100:108]
    timeline = Users().step(np.c_[0 * items, items], baskets, kinds)
    covisits = make_covisits(timeline, np.where(kinds == RETURN, -1, 1).astype(np.float32))
    assert np.isin(covisits.others, covisited(timeline)).all()
    own, others = items[covisits.events], covisits.others.astype(int)
    pairs = np.where(covisits.came_first, [own, others], [others, own])
    bought, left = np.zeros((2, 51, 51, 4))
    np.add.at(bought, tuple(pairs), covisits.weights.clip(0))
    np.add.at(left, tuple(pairs), covisits.weights)
    assert bought[returned].any() and bought[:, returned].any()
    bought[returned] = bought[:, returned] = 0
    assert (left == bought).all()
