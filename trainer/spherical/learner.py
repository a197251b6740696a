"""Continuous learning, a step at a time: describe examples, count, and train the vectors and the rankers.

All threads describe a step's examples. Then they train the vectors, the neighbours and the rankers, which
share nothing, while the calling thread reads the next step.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import msgspec
import numpy as np
import polars as pl

from ...arrays import Floats, Ints, Keys, Mask
from ...config.compute import ComputeSettings
from ...config.model import ModelSettings
from ...config.store import Limits
from ...embedstore.cache import Slots
from ...embedstore.records import hash_ids
from ...embedstore.store import Tables
from ...embedstore.table import Admitted, Table
from ...ranking.history import Events
from ...ranking.kinds import RETURN, kind_code
from ...ranking.rows import DESCRIPTION, POSITIVE, SHOWN, item_fields, trait_fields, user_fields
from ...stream import timeline as timelines
from ...stream.batch import BATCH_EVENTS
from ...stream.pairs import covisited, make_covisits, make_pairs, places_among
from ...stream.timeline import Rings, Timeline
from ..ranker import examples, impressions, neighbours, popularity, training
from . import kernel, traits
from .fitting import PairFitter
from .state import LearnerState

FIRST_STEP = 64
"""The number of events in the first steps."""
STEP_GROWTH = 48
"""A step holds the events so far divided by this, so that a short log too is learned in many steps."""
REUSED_BYTES = 31 << 20
"""Once glibc has freed a block this large, it keeps smaller ones. Each step would fault in new pages."""
SMOOTHING_PAIRS = 20_000
TRAIT_LIMITS = Limits(max_rows=2_000_000)
HISTORY_ONLY = "history_only"
"""A column that is true for the events of a guest that now join a user's history, and null for others."""


class _Step(NamedTuple):
    """Some events, and their rows. A slot of -1 stands for an id that has not been admitted."""

    frame: pl.DataFrame
    events: Events
    positive: Mask
    users: Slots
    items: Slots
    acts: Ints
    """The positives and returns of admitted users. The timeline and `bursts` are of these."""
    timeline: Timeline
    bursts: Floats


class SphericalLearner:
    """Learns batches of events into the tables of users, items and traits.

    What it learns depends on the seed, the batches and the cores: not on memory, timing or restarts.
    """

    def __init__(
        self, store: Tables, state: LearnerState, settings: ModelSettings, compute: ComputeSettings
    ) -> None:
        np.empty(REUSED_BYTES, np.uint8)
        self._store = store
        self._settings = settings
        self._goal = kind_code(settings.goal)
        self._fitter = PairFitter(settings, compute)
        self.threads = self._fitter.threads
        self.users = store.table("users", user_fields(settings.dim), 0.5)
        self.items = store.table("items", item_fields(settings.dim), 0.5)
        self.traits = store.table("traits", trait_fields(settings.dim), 0.1, TRAIT_LIMITS)
        self.tables = self.users, self.items, self.traits
        self.state = state
        self.ranks = True
        """Whether it also learns the rankers and the first stage. On a cluster only one worker does."""
        self.step_growth = STEP_GROWTH
        for table in self.tables:
            table.lent = {"vector", "adagrad"}
        self.items.lent |= {"covisits", "neighbours", "neighbour_weights"}

    @property
    def now(self) -> int:
        return self.state.watermark.now

    @property
    def _rings(self) -> Rings:
        return Rings(*(self.users[name] for name in Rings._fields))

    def learn(self, events: pl.DataFrame) -> None:
        """Learn a batch's events. They may carry their items' `DESCRIPTION`, and the features' columns."""
        if HISTORY_ONLY not in events:
            self._learn_events(events)
            return
        runs = events.with_columns(run=pl.col(HISTORY_ONLY).rle_id()).partition_by("run", include_key=False)
        for run in runs:  # on a cluster, these are several batches
            (self._join_histories if run[HISTORY_ONLY][0] else self._learn_events)(run)

    def describe(self, listed: pl.DataFrame) -> None:
        """Learn the traits of items that were learned without them: `item_id` and `DESCRIPTION`."""
        self._learn_traits(listed, traits.all_pairs)

    def _learn_events(self, events: pl.DataFrame) -> None:
        done = 0
        while done < len(events):
            size = max(self.state.events // self.step_growth, FIRST_STEP)
            step = events.slice(done, size)
            self._learn_step(step, examples.scale_of(len(events), min(size, BATCH_EVENTS)))
            done += len(step)
        if DESCRIPTION[0] in events and events["label"].any():  # not for each step: words are slow to find
            self._learn_traits(events.filter("label"), traits.drawn_pairs)

    def _join_histories(self, frame: pl.DataFrame) -> None:
        """Add events to their users' histories, impressions and vectors. Their items have counted them."""
        users = self.users
        slots = self._admit(users, frame["user_id"]).slots
        keys = hash_ids(frame["item_id"])
        times = np.minimum(frame["timestamp"].to_numpy(), self.now + timelines.LEAD_MS)
        events = timelines.as_events(frame, keys, times)
        returns = events["kind"] == RETURN
        acted = frame["label"].to_numpy() | returns
        impressions.record(users, slots, events, acted)
        acts = acted & (slots >= 0)
        users.attach(*timelines.append(self._rings, slots[acts], events[acts]))
        taken = acts & ~returns
        pairs = np.c_[slots[taken], self._changed_items(keys[taken])]
        rng = np.random.default_rng([self._settings.seed, self.state.events, len(frame)])
        self._store.end_step(partial(self._train_vectors, [(users, pairs)], rng))

    def _learn_traits(self, rows: pl.DataFrame, pairing: traits.Pairing) -> None:
        rng = np.random.default_rng([self._settings.seed, self.state.events, len(rows)])
        slots = self.items.find(hash_ids(rows["item_id"]))
        positives = np.where(slots >= 0, self.items["counts"][slots, POSITIVE, -1], 0)
        names, which = pairing(rows, positives, rng)
        self.items.mark_changed(slots[which])
        pairs = np.c_[self._admit(self.traits, names).slots, slots[which]]
        self._store.end_step(partial(self._train_vectors, [(self.traits, pairs)], rng))

    def _learn_step(self, frame: pl.DataFrame, scale: float) -> None:
        state = self.state
        rng = np.random.default_rng([self._settings.seed, self.state.events])
        before = self.now
        state.watermark.advance(frame["timestamp"].to_numpy(), frame["user_id"])
        shown = self._admit(self.items, frame["item_id"])
        step = self._read(frame, shown)
        trait_pairs = self._learn_contexts(step)
        drawn = self._draw_examples(step, scale, rng) if self.ranks else None
        own_votes = popularity.votes_of(step.timeline, step.bursts, self._goal)
        taken = step.acts[step.positive[step.acts]]
        user_pairs = np.tile(np.c_[step.users[taken], step.items[taken]], (1 + self._settings.replay, 1))
        item_pairs = self._changed_items(make_pairs(step.timeline, self._settings.replay, rng))
        jobs = [(self.traits, trait_pairs), (self.items, item_pairs), (self.users, user_pairs)]
        covisits = self._covisits_task(step, own_votes)
        describer = (
            training.ExampleDescriber(state.ranking, self.tables, before, self._goal) if drawn else None
        )

        self._store.wait_for_steps()  # the items' rows and the rankers are read from here on
        rankers = {}
        if drawn and describer:
            described = self.threads.run(describer.tasks(state.ranking, drawn, self.threads.count))
            rankers = training.ranker_tasks(state.ranking, described)
            fresh = self.items.cache.keys[shown.fresh]
            pool = state.ranking.pool.refreshed(shown.keys[taken], fresh, len(self.items), rng)
            state.ranking = msgspec.structs.replace(
                training.tested(state.ranking, described), pool=pool, bestseller=describer.bestseller
            )
        neighbours.fade(self.items, step.items, self.now)

        def train() -> None:
            vectors = partial(self._train_vectors, jobs, rng)
            tasks: list[Callable[[], Any]] = [vectors, *rankers.values(), covisits]
            learned = self.threads.run(tasks)[1:-1]
            all_rankers = state.ranking.rankers | dict(zip(rankers, learned, strict=True))
            state.ranking = msgspec.structs.replace(state.ranking, rankers=all_rankers)

        self._store.end_step(train)
        self._count(step, own_votes)  # it fetches no row, so the step's slots still hold
        state.events += len(frame)
        state.positives += int(step.positive.sum())

    def _read(self, frame: pl.DataFrame, shown: Admitted) -> _Step:
        users = self.users
        slots = self._admit(users, frame["user_id"]).slots
        times = np.minimum(frame["timestamp"].to_numpy(), self.now + timelines.LEAD_MS)
        events = timelines.as_events(frame, shown.keys, times)
        returns = events["kind"] == RETURN
        positive = frame["label"].to_numpy() & ~returns
        acts = np.flatnonzero((positive | returns) & (slots >= 0))
        timeline = timelines.timeline_of(self._rings, slots[acts], events[acts])
        bursts = timelines.count_bursts(users["burst"], users["burst_at"], slots[acts], times[acts])
        return _Step(frame, events, positive, slots, shown.slots, acts, timeline, bursts)

    def _learn_contexts(self, step: _Step) -> Slots:
        """Note the event features of each user's latest positive. Returns their pairs with the items."""
        taken = step.acts[step.positive[step.acts]]
        slots = step.users[taken]
        pairs = traits.NO_PAIRS
        if features := self._settings.features:
            admit = partial(self._admit, self.traits)
            keys = self.users.cache.keys[slots]
            pairs, contexts = traits.context_pairs(
                admit, self.traits, features, step.frame[taken], keys, step.items[taken]
            )
            self.users["context"][slots] = contexts
        elif len(self.traits):
            self.users["context"][slots] = 0  # features that were given up must not sway the examples
        return pairs

    def _draw_examples(self, step: _Step, scale: float, rng: np.random.Generator) -> training.StepExamples:
        users = self.users
        actors = step.users[step.acts]
        next_items = examples.next_examples(
            users, actors, step.timeline, step.bursts, self._goal, self.state.ranking.coverage, scale, rng
        )
        baskets = examples.basket_examples(
            users.cache.keys[actors], step.events[step.acts], step.bursts, scale, rng
        )
        held = step.users >= 0
        list_hashes = timelines.group_hashes(step.frame, "request_id") + users.cache.keys[step.users]
        lists, shown = examples.list_examples(
            users, step.users[held], step.events[held], list_hashes[held], step.positive[held], scale, rng
        )
        repeats = (rng.random(len(next_items.now)) < training.OTHER_WAY) != self._settings.repeats
        return training.StepExamples(next_items, repeats, self._settings.repeats, baskets, lists, shown)

    def _covisits_task(self, step: _Step, votes: popularity.Votes) -> Callable[[], None]:
        """What adds the step's co-visits to the items' neighbours. Only their rows are found here and now."""
        keys = covisited(step.timeline)
        slots = self._changed_items(keys)
        parts = 1 << (self.threads.count // 4).bit_length()

        def count() -> None:
            covisits = make_covisits(step.timeline, np.ascontiguousarray(votes.counts[:, SHOWN]))
            own = step.items[step.acts][covisits.events]
            others = slots[places_among(keys, covisits.others)]
            count_part = partial(neighbours.count, self.items, covisits, own, others)
            self.threads.run([partial(count_part, part, parts) for part in range(parts)])

        return count

    def _count(self, step: _Step, own: popularity.Votes) -> None:
        """Add the step to the histories, the impressions and the items' counts. `own` are its acts' votes."""
        users = self.users
        items = self.items
        events = step.events
        acts = step.acts
        users.attach(*timelines.append(self._rings, step.users[acts], events[acts]))
        returns = events["kind"] == RETURN
        worth = impressions.record(users, step.users, events, step.positive | returns)
        # A user who has no row yet still counts towards popularity.
        votes = popularity.plain_votes(events, step.positive, worth * ~returns, self._goal)
        votes.counts[acts] = own.counts
        votes.outcomes[acts] = own.outcomes
        votes.times[acts] = own.times
        popularity.count(items, step.items, votes, self.now)

    def _admit(self, table: Table, ids: pl.Series) -> Admitted:
        admitted = table.admit(ids, self.now)
        keys = table.cache.keys[admitted.fresh]
        settings = self._settings
        table["vector"][admitted.fresh] = kernel.first_vectors(keys, settings.dim, settings.seed)
        return admitted

    def _changed_items(self, keys: Keys) -> Slots:
        """The slots of items that are about to be changed."""
        slots = self.items.find(keys.ravel())
        self.items.mark_changed(slots)
        return slots.reshape(keys.shape)

    def _train_vectors(self, jobs: list[tuple[Table, Slots]], rng: np.random.Generator) -> None:
        """Each job is a table, and rows of one of its slots and a partner among the items."""
        state = self.state
        jobs = [(table, kernel.shuffled(pairs, int(rng.integers(2**63)))) for table, pairs in jobs]
        sides = [(_side(table, pairs[0]), _side(self.items, pairs[1])) for table, pairs in jobs if pairs.size]
        if count := sum(len(anchors.rows) for anchors, _ in sides):
            distance, spread = self._fitter.fit(sides).tolist()
            state.pairs += count
            share = min(count / min(state.pairs, SMOOTHING_PAIRS), 1)
            state.alignment += share * (distance / count - state.alignment)
            state.uniformity += share * (spread / count - state.uniformity)


def _side(table: Table, slots: Slots) -> kernel.Side:
    return kernel.Side(table["vector"], table["adagrad"], slots)
