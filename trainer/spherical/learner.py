"""Continuous learning. While the kernel learns one step on its thread, the next one's rows are fetched."""

from functools import partial

import numpy as np
import polars as pl

from ...config.compute import ComputeSettings
from ...config.model import ModelSettings
from ...embedstore.cache import Slots
from ...embedstore.records import Keys
from ...embedstore.store import Tables
from ...embedstore.table import Admitted, Table
from ...ranking.rows import item_fields, user_fields
from ...stream.pairs import Histories, make_pairs
from . import kernel, popularity
from .fitting import Fitter
from .judge import Trials
from .state import State
from .trials import draw_trials

FIRST_STEP, STEP_GROWTH = 64, 128
"""A step holds a 128th of the events so far, so that a short log is also judged and learned many times."""
SMOOTHING_PAIRS = 20_000


class Learner:
    """What it learns depends on the seed, the batches and the cores: not on memory, timing or restarts."""

    def __init__(
        self, store: Tables, state: State, settings: ModelSettings, compute: ComputeSettings
    ) -> None:
        self._store, self._settings = store, settings
        self._fitter = Fitter(settings, compute)
        self.users = store.table("users", user_fields(settings.dim), 0.5)
        self.items = store.table("items", item_fields(settings.dim), 0.5)
        self.state = state
        self.users.lent = self.items.lent = {"vector", "adagrad"}

    @property
    def now(self) -> int:
        return self.state.watermark.now

    def learn(self, events: pl.DataFrame) -> None:
        done = 0
        while done < len(events):
            step = events.slice(done, max(self.state.events // STEP_GROWTH, FIRST_STEP))
            self._step(step)
            done += len(step)

    def _step(self, events: pl.DataFrame) -> None:
        state, users, items = self.state, self.users, self.items
        rng = np.random.default_rng([self._settings.seed, state.events])
        times, positive = events["timestamp"].to_numpy(), events["label"].to_numpy()
        before, now = self.now, state.watermark.advance(times, events["user_id"])
        shown = self._admit(items, events["item_id"])
        actors = self._admit(users, events["user_id"].filter(events["label"]))
        # A user who has no row yet still counts towards popularity, but makes no pairs.
        known = np.flatnonzero(positive)[actors.slots >= 0]
        slots, taken = actors.slots[actors.slots >= 0], shown.keys[known]

        trials = draw_trials(state.pool, users, items, slots, taken, before, rng)
        histories = Histories(*(users[name] for name in ("history", "length", "last", "burst", "burst_at")))
        pairs = make_pairs(slots, taken, np.minimum(times[known], now), histories, self._settings.replay, rng)
        users.attach(pairs.full_users, pairs.full_numbers, pairs.full_rings)
        # Repeats say little of what others will like, and one busy user is not a crowd.
        votes = positive.astype(np.float32)
        votes[known] = pairs.novel / np.sqrt(pairs.burst)
        popularity.count(items, shown.slots, now - times, votes, now)
        state.pool.refresh(taken, items.cache.keys[shown.fresh], len(items), rng)

        item_pairs = self._slots_of(pairs.items)
        user_pairs = np.tile(np.stack([slots, shown.slots[known]], 1), (1 + self._settings.replay, 1))
        mixed = [_shuffled(some, rng) for some in (item_pairs, user_pairs)]
        state.events, state.positives = state.events + len(events), state.positives + len(actors.slots)
        self._store.end_step(partial(self._train, trials, *mixed))

    def _admit(self, table: Table, ids: pl.Series) -> Admitted:
        admitted = table.admit(ids, self.now)
        keys, settings = table.cache.keys[admitted.fresh], self._settings
        table["vector"][admitted.fresh] = kernel.first_vectors(keys, settings.dim, settings.seed)
        return admitted

    def _slots_of(self, keys: Keys) -> Slots:
        slots = self.items.find(keys.ravel())
        self.items.mark_changed(slots)
        return slots.reshape(keys.shape)

    def _train(self, trials: Trials | None, item_pairs: Slots, user_pairs: Slots) -> None:
        state = self.state
        users, items = ((table["vector"], table["adagrad"]) for table in (self.users, self.items))
        if trials:
            state.judge.hear(trials, users, items)
        jobs = [
            (kernel.Side(*anchors, left), kernel.Side(*items, right))
            for anchors, (left, right) in ((items, item_pairs), (users, user_pairs))
        ]
        if count := sum(len(anchors.rows) for anchors, _ in jobs):
            distance, spread = self._fitter.fit(jobs).tolist()
            state.pairs += count
            share = min(count / min(state.pairs, SMOOTHING_PAIRS), 1)
            state.alignment += share * (distance / count - state.alignment)
            state.uniformity += share * (spread / count - state.uniformity)


def _shuffled(pairs: Slots, rng: np.random.Generator) -> Slots:
    """The pairs whose two rows exist, in random order, as a row of anchors and a row of partners."""
    whole = np.flatnonzero((pairs[:, 0] >= 0) & (pairs[:, 1] >= 0))
    return np.ascontiguousarray(pairs.T).take(rng.permutation(whole), axis=1)
