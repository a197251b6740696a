import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from gyrec.stream.pairs import Histories, make_pairs

USERS, RING = 3, 4
positives = st.lists(st.tuples(st.integers(0, USERS - 1), st.integers(1, 9)), min_size=1, max_size=60)


def walk(events, replay, cut):
    kinds = (np.int64, np.uint64, np.float32, np.int64)
    histories = Histories(np.zeros((USERS, RING), np.uint64), *(np.zeros(USERS, kind) for kind in kinds))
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
    last, expected, logs = {}, [], {user: [] for user in range(USERS)}
    for user, item in events:
        expected += [[last[user], item]] if last.get(user, item) != item else []
        last[user] = item
        logs[user] += [item] if item not in logs[user][-RING:] else []
    assert [pair for part in parts for pair in part.items.tolist()] == expected
    for user, log in logs.items():
        pages = [ring for part in parts for ring in part.full_rings[part.full_users == user].tolist()]
        open_page = histories.rings[user, : histories.lengths[user] % RING].tolist()
        assert [item for page in [*pages, open_page] for item in page] == log


@given(positives)
def test_replay_pairs_only_items_of_one_user(events):
    [pairs, _], _ = walk(events, 3, len(events))
    owned = [{item for who, item in events if who == user} for user in range(USERS)]
    assert all(a != b and any({a, b} <= items for items in owned) for a, b in pairs.items.tolist())
