"""Which positives are put to the judge, and against which items."""

import msgspec
import numpy as np

from ...arrays import Keys, match
from ...embedstore.cache import Slots
from ...embedstore.table import Table
from ...ranking.score import decayed, habit_terms, newest_first, signals
from .judge import Trials

HOT, TAIL = 384, 128
HOT_SHARE = 1 / 8
"""Of the positives enter the pool, so it reflects the last few thousand."""
TRIALS = 128


class Pool(msgspec.Struct):
    """Items that are popular now, and a sample of all the others. It depends on the past alone."""

    packed: bytes = bytes(8 * (HOT + TAIL))

    @property
    def keys(self) -> Keys:
        return np.frombuffer(self.packed, "<u8")

    def refresh(self, positives: Keys, fresh: Keys, items: int, rng: np.random.Generator) -> None:
        keys = self.keys.copy()
        for part, entrants, share in (
            (keys[:HOT], positives, HOT_SHARE),
            (keys[HOT:], fresh, TAIL / max(items, 1)),
        ):
            vacant = np.flatnonzero(part == 0)[: len(entrants)]  # so that a short log has trials too
            part[vacant], entrants = entrants[: len(vacant)], entrants[len(vacant) :]
            chosen = entrants[rng.random(len(entrants)) < share]
            part[rng.integers(len(part), size=len(chosen))] = chosen
        self.packed = keys.tobytes()


def draw_trials(
    pool: Pool,
    tables: tuple[Table, Table, Table],
    slots: Slots,
    taken: Keys,
    now: int,
    rng: np.random.Generator,
) -> Trials | None:
    """From positives that nothing has learned yet: the users in `slots` took the items in `taken`."""
    (users, items, traits), keys = tables, np.unique(pool.keys)
    pool_slots = items.find(keys)
    keys, pool_slots = keys[pool_slots >= 0], pool_slots[pool_slots >= 0]
    if len(keys) < 2:
        return None
    answers, pooled = match(keys, taken)
    fit = np.flatnonzero(pooled)  # newcomers too: the trending list is for them
    # One trial for each user, so that a large basket or a bot counts once.
    if not len(fit := rng.permutation(fit)):
        return None
    _, firsts, theirs = np.unique(slots[fit], return_index=True, return_inverse=True)
    chosen = np.argsort(firsts)[:TRIALS]  # not in the order of slots, which depends on the memory budget
    who, took = slots[fit[firsts[chosen]]], np.zeros((len(firsts), len(keys)), bool)
    took[theirs, answers[fit]] = True
    histories, times, taken_at = (
        newest_first(users[name][who], users["length"][who]) for name in ("history", "times", "taken_at")
    )
    contexts = np.full(users["context"][who].shape, -1)
    given = users["context"][who] != 0
    values = traits.find(users["context"][who][given])
    contexts[given] = np.where(values >= 0, np.cumsum(values >= 0) - 1, -1)

    known, places = np.unique(histories, return_inverse=True)
    found, (in_pool, pooled) = items.find(known), match(keys, known)
    others = ~pooled & (found >= 0)
    place = np.where(others, len(keys) + np.cumsum(others) - 1, np.where(found >= 0, in_pool, -1))
    counts = decayed(items["counts"][pool_slots], items["counted_at"][pool_slots], now)
    everyone = np.concatenate([pool_slots, found[others]])
    habits = habit_terms(times, taken_at, now)
    return Trials(
        who, everyone, place[places], habits, values[values >= 0], contexts, took[chosen], signals(counts)
    )
