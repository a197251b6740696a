"""Continuous learning. While the kernel learns one step on its thread, the next one's rows are fetched."""

from functools import partial

import numpy as np
import polars as pl

from ...arrays import Keys
from ...config.compute import ComputeSettings
from ...config.model import ModelSettings
from ...config.store import Limits
from ...embedstore.cache import Slots
from ...embedstore.records import hash_names, names_of
from ...embedstore.store import Tables
from ...embedstore.table import Admitted, Table
from ...ranking.rows import DESCRIPTION, POSITIVE, item_fields, trait_fields, user_fields
from ...stream.pairs import FIELDS, Histories, make_pairs
from . import kernel, popularity, traits
from .fitting import Fitter
from .judge import Trials
from .state import State
from .trials import draw_trials

FIRST_STEP, STEP_GROWTH = 64, 128
"""A step holds a 128th of the events so far, so that a short log is also judged and learned many times."""
SMOOTHING_PAIRS = 20_000
JUDGED_POSITIVES, JUDGED_SHARE = 5000, 1 / 3
"""Every step is judged at first. Later the blend moves slowly, and this share of the steps will do."""
TRAIT_LIMITS = Limits(max_rows=2_000_000)


class Learner:
    """What it learns depends on the seed, the batches and the cores: not on memory, timing or restarts."""

    def __init__(
        self, store: Tables, state: State, settings: ModelSettings, compute: ComputeSettings
    ) -> None:
        self._store, self._settings = store, settings
        self._fitter = Fitter(settings, compute)
        self.users = store.table("users", user_fields(settings.dim), 0.5)
        self.items = store.table("items", item_fields(settings.dim), 0.5)
        self.traits = store.table("traits", trait_fields(settings.dim), 0.1, TRAIT_LIMITS)
        self.tables = self.users, self.items, self.traits
        self.state = state
        self.users.lent = self.items.lent = self.traits.lent = {"vector", "adagrad"}

    @property
    def now(self) -> int:
        return self.state.watermark.now

    def learn(self, events: pl.DataFrame) -> None:
        """Events may carry their items' `DESCRIPTION`, and the columns of the features."""
        done = 0
        while done < len(events):
            step = events.slice(done, max(self.state.events // STEP_GROWTH, FIRST_STEP))
            self._step(step)
            done += len(step)
        if DESCRIPTION[0] in events and events["label"].any():  # not for each step: words are slow to find
            self._describe(events.filter("label"), traits.drawn_pairs)

    def describe(self, listed: pl.DataFrame) -> None:
        """Learn the traits of items that were learned without them: `item_id` and `DESCRIPTION`."""
        self._describe(listed, traits.all_pairs)

    def _describe(self, rows: pl.DataFrame, pairing: traits.Pairing) -> None:
        rng = np.random.default_rng([self._settings.seed, self.state.events, len(rows)])
        slots = self.items.find(hash_names(names_of(rows["item_id"])))
        positives = np.where(slots >= 0, self.items["counts"][slots, POSITIVE, -1], 0)
        names, which = pairing(rows, positives, rng)
        self.items.mark_changed(slots[which])
        pairs = np.c_[self._admit(self.traits, names).slots, slots[which]]
        mixed = [_shuffled(some, rng) for some in (traits.NO_PAIRS, traits.NO_PAIRS, pairs)]
        self._store.end_step(partial(self._train, None, mixed))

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

        trait_pairs, trials = traits.NO_PAIRS, None
        if features := self._settings.features:
            admit, keys = partial(self._admit, self.traits), users.cache.keys[slots]
            trait_pairs, users["context"][slots] = traits.context_pairs(
                admit, self.traits, features, events[known], keys, shown.slots[known]
            )
        elif len(self.traits):
            users["context"][slots] = 0  # those of features that were given up must not sway the trials
        if state.positives < JUDGED_POSITIVES or rng.random() < JUDGED_SHARE:
            trials = draw_trials(state.pool, self.tables, slots, taken, before, rng)
        histories = Histories(*(users[name] for name in FIELDS))
        pairs = make_pairs(slots, taken, np.minimum(times[known], now), histories, self._settings.replay, rng)
        users.attach(pairs.full_users, pairs.full_numbers, pairs.full_rings)
        # Repeats say little of what others will like, and one busy user is not a crowd.
        votes = positive.astype(np.float32)
        votes[known] = pairs.novel / np.sqrt(pairs.burst)
        popularity.count(items, shown.slots, now - times, votes, now)
        state.pool.refresh(taken, items.cache.keys[shown.fresh], len(items), rng)

        item_pairs = self._slots_of(pairs.items)
        user_pairs = np.tile(np.stack([slots, shown.slots[known]], 1), (1 + self._settings.replay, 1))
        mixed = [_shuffled(some, rng) for some in (user_pairs, item_pairs, trait_pairs)]
        state.events, state.positives = state.events + len(events), state.positives + len(actors.slots)
        self._store.end_step(partial(self._train, trials, mixed))

    def _admit(self, table: Table, ids: pl.Series) -> Admitted:
        admitted = table.admit(ids, self.now)
        keys, settings = table.cache.keys[admitted.fresh], self._settings
        table["vector"][admitted.fresh] = kernel.first_vectors(keys, settings.dim, settings.seed)
        return admitted

    def _slots_of(self, keys: Keys) -> Slots:
        slots = self.items.find(keys.ravel())
        self.items.mark_changed(slots)
        return slots.reshape(keys.shape)

    def _train(self, trials: Trials | None, pairs: list[Slots]) -> None:
        """`pairs` has those of each of the tables with the items."""
        state = self.state
        users, items, traits = learned = [(table["vector"], table["adagrad"]) for table in self.tables]
        if trials:
            state.judge.hear(trials, users, items, traits)
        jobs = [
            (kernel.Side(*learned[table], pairs[table][0]), kernel.Side(*items, pairs[table][1]))
            for table in (2, 1, 0)
            if pairs[table].size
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
