import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from gyrec.stream.pairs import Histories, make_pairs

USERS, RING = 3, 4
positives = st.lists(st.tuples(st.integers(0, USERS - 1), st.integers(1, 9)), min_size=1, max_size=60)


def walk(events, replay, cut):
    kinds = (np.int64, np.uint64, np.float32, np.int64)
    rings = (np.zeros((USERS, RING), kind) for kind in (np.uint64, np.uint8, np.uint32))
    histories = Histories(*rings, *(np.zeros(USERS, kind) for kind in kinds))
    users, items = np.array(events).T.copy()
    return [
        make_pairs(
            users[part],
            items[part].astype(np.uint64),
            users[part] * 0,
            histories,
            replay,
            np.random.default_rng(0),
        )
        for part in (slice(cut), slice(cut, None))
    ], histories


@given(positives, st.integers(0, 60))
def test_each_positive_pairs_with_the_last_item_and_nothing_seen_is_lost(events, cut):
    parts, histories = walk(events, 0, cut)
    last, expected = {}, []
    for user, item in events:
        expected += [[last[user], item]] if last.get(user, item) != item else []
        last[user] = item
    assert [pair for part in parts for pair in part.items.tolist()] == expected
    for user in range(USERS):
        numbers = [number for part in parts for number in part.full_numbers[part.full_users == user]]
        assert numbers == list(range(histories.lengths[user] // RING))
        pages = [ring for part in parts for ring in part.full_rings[part.full_users == user].tolist()]
        kept = {item for page in [*pages, histories.rings[user].tolist()] for item in page}
        assert kept - {0} == {item for who, item in events if who == user}
        assert user not in last or last[user] in histories.rings[user]


def test_a_staple_outlasts_items_that_were_taken_once():
    weeks = [[(0, 1), (0, 1), (0, 10 + 2 * week), (0, 11 + 2 * week)] for week in range(20)]
    [pairs, _], histories = walk([event for week in weeks for event in week], 0, 80)
    assert pairs.novel.sum() == 1 + 40
    assert histories.rings[0, histories.times[0].argmax()] == 1


@given(positives)
def test_replay_pairs_only_items_of_one_user(events):
    [pairs, _], _ = walk(events, 3, len(events))
    owned = [{item for who, item in events if who == user} for user in range(USERS)]
    assert all(a != b and any({a, b} <= items for items in owned) for a, b in pairs.items.tolist())
