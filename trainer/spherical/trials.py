"""Which positives are put to the judge, and against which items."""

import msgspec
import numpy as np

from ...embedstore.cache import Slots
from ...embedstore.records import Keys
from ...embedstore.table import Table
from ...ranking.score import decayed, newest_first, signals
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
            chosen = entrants[rng.random(len(entrants)) < share]
            part[rng.integers(len(part), size=len(chosen))] = chosen
        self.packed = keys.tobytes()


def draw_trials(
    pool: Pool, users: Table, items: Table, slots: Slots, taken: Keys, now: int, rng: np.random.Generator
) -> Trials | None:
    """From positives that nothing has learned yet: the users in `slots` took the items in `taken`."""
    keys = np.unique(pool.keys)
    pool_slots = items.find(keys)
    keys, pool_slots = keys[pool_slots >= 0], pool_slots[pool_slots >= 0]
    if len(keys) < 2:
        return None
    answers = np.searchsorted(keys, taken).clip(max=len(keys) - 1)
    fit = np.flatnonzero(keys[answers] == taken)  # newcomers too: the trending list is for them
    # One trial for each user, so that a large basket or a bot counts once.
    fit = rng.permutation(fit)
    firsts = np.unique(slots[fit], return_index=True)[1]
    fit = fit[np.sort(firsts)[:TRIALS]]  # not in the order of slots, which depends on the memory budget
    histories = newest_first(users["history"][slots[fit]], users["length"][slots[fit]])
    novel = (histories != taken[fit, None]).all(axis=1)
    fit, histories = fit[novel], histories[novel]
    if not len(fit):
        return None

    known, places = np.unique(histories, return_inverse=True)
    found, in_pool = items.find(known), np.searchsorted(keys, known).clip(max=len(keys) - 1)
    others = (keys[in_pool] != known) & (found >= 0)
    place = np.where(others, len(keys) + np.cumsum(others) - 1, np.where(found >= 0, in_pool, -1))
    counts = decayed(items["counts"][pool_slots], items["counted_at"][pool_slots], now)
    everyone = np.concatenate([pool_slots, found[others]])
    return Trials(slots[fit], everyone, place[places], answers[fit], signals(counts))
