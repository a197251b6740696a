"""Test, then train: a step's examples are described by the items as they were before it, and then learned.

So an example holds no trace of its own answer, and its candidates come from the sources that serving uses.
"""

import threading
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from ...arrays import Floats, Ints, Keys, Mask, distinct, match
from ...arrays.simd import transposed
from ...embedstore.cache import Slots
from ...embedstore.table import Table
from ...ranking.candidates import Proposals, propose
from ...ranking.describing import Candidates, describe
from ...ranking.history import Histories, starts_of
from ...ranking.items import EVERY_ROW, ItemView
from ...ranking.maths import compiled
from ...ranking.optimizer import Lists
from ...ranking.profile import IMPRESSION, Requests
from ...ranking.ranker import Ranker
from ...ranking.rows import HISTORY, SHOWN
from ...ranking.score import decayed, directions_at, mean_of, signals
from ...ranking.scoring import BASE, Task, centred
from ...stream.pairs import is_among
from .examples import Examples
from .pool_search import PoolItems, PoolQueries, PoolResults, as_columns, search
from .quality import LISTS
from .state import RankingState

BESTSELLERS = 100
BESTSELLERS_SHARE = 0.2
"""There are fewer bestsellers if fewer items get this share of the positives."""
COVERAGE_MEMORY = 2000
OTHER_WAY = 0.2
"""The share of examples that treat repeats the other way from the store's setting, as a request may."""
LEAST_PART = 32
"""Examples are shared among threads in parts of about this many or more."""


class Described(NamedTuple):
    """What some examples of one task teach. Only examples of next items have more than `lists`."""

    task: Task
    lists: Lists
    covered: Mask = np.zeros(0, bool)
    """For each example, whether its candidates held a target."""
    ranks: NDArray[np.float64] = np.zeros((LISTS, 0))
    """As `Quality.with_ranks` takes them."""
    pool_results: PoolResults | None = None


class StepExamples(NamedTuple):
    """The examples of one step, for each task."""

    next_items: Examples
    repeats: Mask
    """Whether each of `next_items` allows items that the user has had."""
    usual_repeats: bool
    """The store's setting. Only examples that follow it test the ranker, as most requests will."""
    baskets: Examples
    lists: Examples
    shown: Keys
    """A row for each of `lists`."""


class ExampleDescriber:
    """Describes the examples of one step. It can be made while the step before is still being trained."""

    def __init__(self, state: RankingState, tables: tuple[Table, Table, Table], now: int, goal: int) -> None:
        self._users, self._items, self._traits = tables
        self._now, self._goal, self._dim = now, goal, self._items["vector"].shape[1]
        self._fetching = threading.Lock()
        """Guards the tables, which fetch the rows that are asked for."""
        self._pool, self._pool_slots, self.bestseller = self._read_pool(state)
        self._trending = self._pool.keys[np.argsort(-self._pool.prior, kind="stable")]

    def tasks(
        self, state: RankingState, examples: StepExamples, threads: int
    ) -> list[Callable[[], Described]]:
        """Each describes a part of the `examples`. So many `threads` may run them at once.

        From here on nothing may change the tables, the kernel included. `state` has the latest rankers.
        """
        self._state = state
        units = directions_at(self._pool_slots, self._items["vector"], self._items["adagrad"])
        self._pool = self._pool._replace(units=as_columns(units))
        usual = examples.usual_repeats
        return [
            *(
                partial(self._next_items, examples.next_items.part(span), examples.repeats[span], usual)
                for span in _spans(examples.next_items, threads)
            ),
            *(
                partial(self._baskets, examples.baskets.part(span))
                for span in _spans(examples.baskets, threads)
            ),
            *(
                partial(self._shown_lists, examples.lists.part(span), examples.shown[span])
                for span in _spans(examples.lists, threads)
            ),
        ]

    def _next_items(self, examples: Examples, repeats: Mask, usual_repeats: bool) -> Described:
        """Examples of what users took next. They also test both stages, and fit the first."""
        requests = self._requests(examples, repeats)
        proposals, known = self._propose(requests)
        novel_targets = examples.targets * ~repeats[:, None]
        usual_targets = examples.targets * (repeats == usual_repeats)[:, None]
        tested = _first_unbarred(usual_targets, proposals.barred, proposals.barred_starts)
        found = self._search_pool(proposals, novel_targets, tested)
        proposed = np.c_[proposals.keys, found.best]
        covered = _keep_covered(proposed, examples.targets)
        candidates = self._describe(requests, proposed, known)
        scores = self._state.ranker("next_items").score(candidates.features)
        ranks = np.vstack([_ranks(scores, candidates.keys, candidates.starts, tested), found.trending_ranks])
        lists = _lists(candidates, examples.targets)
        return Described("next_items", lists, covered, ranks[:, tested != 0], found)

    def _baskets(self, examples: Examples) -> Described:
        """Examples of what completed a basket."""
        requests = self._requests(examples, np.zeros(len(examples.now), bool))
        proposals, known = self._propose(requests)
        nothing = np.zeros(len(examples.now), np.uint64)
        proposed = np.c_[proposals.keys, self._search_pool(proposals, nothing[:, None], nothing).best]
        _keep_covered(proposed, examples.targets)
        candidates = self._describe(requests, proposed, known)
        return Described("baskets", _lists(self._with_base(candidates), examples.targets, power=1))

    def _shown_lists(self, examples: Examples, shown: Keys) -> Described:
        """Examples of what was taken from each row of `shown` keys."""
        requests = self._requests(examples, np.ones(len(examples.now), bool))
        view = self._view(self._find(np.r_[_latest_keys(requests.histories), shown[shown != 0]]))
        candidates = describe(view.items, requests, shown)
        return Described("lists", _lists(self._with_base(candidates), examples.targets))

    def _find(self, keys: Keys) -> Slots:
        with self._fetching:
            return self._items.find(keys)

    def _read_pool(self, state: RankingState) -> tuple[PoolItems, Slots, float]:
        """The pool without its vectors, its slots, and the count of events that makes a bestseller."""
        pool = state.pool
        items = self._items
        keys = distinct(pool.keys)
        slots = items.find(keys)
        keys = keys[slots >= 0]
        slots = slots[slots >= 0]
        counts = decayed(items["counts"][slots], items["counted_at"][slots], self._now)
        places, held = match(keys, pool.popular)
        events = np.sort(counts[places[held], SHOWN, -1])
        bestseller = float(events[int((1 - BESTSELLERS_SHARE) * len(events))]) if len(events) else 0.0
        if len(keys) > BESTSELLERS:
            bestseller = max(bestseller, float(np.sort(counts[:, SHOWN, -1])[-BESTSELLERS]))
        weights = state.retrieval.weights
        terms = signals(counts)
        prior = terms @ np.array(weights.signals, np.float32)
        directions = np.array(weights.directions, np.float32)
        return (
            PoolItems(keys, np.empty((0, 0), np.int32), transposed(terms), prior, directions),
            slots,
            bestseller,
        )

    def _requests(self, examples: Examples, repeats: Mask) -> Requests:
        requests = Requests.of_visitors(examples.histories, self._dim, 0, False, self._goal)
        users = self._users
        known = examples.users >= 0
        slots = examples.users[known]
        requests.own[known] = directions_at(slots, users["vector"], users["adagrad"])
        requests.impressions[known] = users.cache.read(slots, IMPRESSION)
        if (contexts := users["context"][slots]).any():
            rows = np.full(contexts.shape, -1)
            with self._fetching:
                rows[contexts != 0] = self._traits.find(contexts[contexts != 0])
                held = rows >= 0
                units = directions_at(rows[held], self._traits["vector"], self._traits["adagrad"])
            requests.context[known] = mean_of(
                units, np.where(held, held.cumsum().reshape(held.shape) - 1, -1)
            )
        return requests._replace(now=examples.now, repeats=repeats)

    def _propose(self, requests: Requests) -> tuple[Proposals, Slots]:
        """Also the slots of the items that the histories need."""
        known = self._find(_latest_keys(requests.histories))
        view = self._view(known)
        return propose(view.items, requests, self._trending, EVERY_ROW), known

    def _describe(self, requests: Requests, proposed: Keys, known: Slots) -> Candidates:
        filled = proposed != 0
        slots = self._find(proposed[filled])
        proposed[filled] *= slots >= 0  # a neighbour may have been evicted or erased
        view = self._view(np.r_[known, slots])
        return describe(view.items, requests, proposed)

    def _view(self, slots: Slots) -> ItemView:
        """A view of the rows at `slots` alone, so that it does not matter which others are in memory."""
        with self._fetching:
            keys = self._items.cache.keys
            columns = self._items.cache.columns
        return ItemView(keys, slots, [columns], self._dim, self._now, self._state.encoder)

    def _search_pool(self, proposals: Proposals, targets: Keys, tested: Keys) -> PoolResults:
        queries = PoolQueries(
            proposals.directions, proposals.barred, proposals.barred_starts, targets, tested
        )
        return search(self._pool, queries)

    def _with_base(self, candidates: Candidates) -> Candidates:
        scores = self._state.ranker("next_items").score(candidates.features)
        candidates.features[:, BASE] = centred(scores, candidates.starts)
        return candidates


def tested(state: RankingState, described: Sequence[Described]) -> RankingState:
    """The state with how both stages did on a step's examples, and with the first stage fitted to them."""
    if not (found := [part.pool_results for part in described if part.pool_results]):
        return state
    covered = np.concatenate([part.covered for part in described])
    retrieval = state.retrieval.learn(
        np.sum([part.gradient for part in found], axis=0),
        np.sum([part.curvature for part in found], axis=0),
        sum(int(part.fitted.sum()) for part in found),
    )
    return msgspec.structs.replace(
        state,
        coverage=state.coverage + float(covered.sum() - len(covered) * state.coverage) / COVERAGE_MEMORY,
        quality=state.quality.with_ranks(np.hstack([part.ranks for part in described])),
        retrieval=retrieval,
    )


def ranker_tasks(state: RankingState, described: Sequence[Described]) -> dict[Task, Callable[[], Ranker]]:
    """For each ranker that has examples: what returns it, once it has learned them. They read no table."""
    lists: dict[Task, list[Lists]] = {}
    for part in described:
        if len(part.lists.targets):
            lists.setdefault(part.task, []).append(part.lists)
    return {task: partial(trained, state.ranker(task), parts) for task, parts in lists.items()}


def trained(ranker: Ranker, parts: Sequence[Lists]) -> Ranker:
    """The ranker that has also learned these lists, of which the mean one has one vote."""
    count = sum(len(part.starts) - 1 for part in parts)
    scale = count / max(sum(float(part.targets.sum()) for part in parts), 1)
    return ranker.learn(*(part._replace(targets=part.targets * scale) for part in parts))


def _spans(examples: Examples, threads: int) -> list[slice]:
    """An equal part of the examples for each thread, if there are enough."""
    count = len(examples.now)
    parts = min(-(-count // LEAST_PART), threads)
    return [slice(count * part // parts, count * (part + 1) // parts) for part in range(parts)]


@compiled
def _keep_covered(proposed: Keys, targets: Keys) -> Mask:
    """Empty each row of `proposed` that misses all of its targets, and so is not worth describing.

    Returns which rows are left.
    """
    covered = np.zeros(len(proposed), np.bool_)
    for example, keys in enumerate(proposed):
        for target in targets[example]:
            covered[example] = covered[example] or (target != 0 and is_among(target, keys))
        if not covered[example]:
            keys.fill(0)
    return covered


@compiled
def _latest_keys(histories: Histories) -> Keys:
    """The latest distinct items of each history: those whose rows `propose` and `describe` read."""
    latest = np.empty(min(len(histories.events), len(histories.starts) * HISTORY), np.uint64)
    count = 0
    for example in range(len(histories.starts) - 1):
        first = count
        for place in range(histories.starts[example], histories.starts[example + 1]):
            key = histories.events[place].key
            if not is_among(key, latest[first:count]):
                latest[count] = key
                count += 1
                if count - first == HISTORY:
                    break
    return latest[:count]


def _lists(candidates: Candidates, targets: Keys, power: float = 0.5) -> Lists:
    """An example whose candidates hold n targets has n to this `power` votes. With none it is left out."""
    hits = _hits(candidates.keys, candidates.starts, targets)
    sizes = np.diff(candidates.starts)
    counts = np.diff(np.r_[0, hits.cumsum()][candidates.starts])
    useful = (counts > 0) & (counts < sizes)
    rows = np.repeat(useful, sizes)
    features = candidates.features if rows.all() else candidates.features[rows]
    votes = hits[rows] / np.repeat(counts[useful] ** (1 - power), sizes[useful])
    return Lists(features, votes.astype(np.float32), starts_of(sizes[useful]))


@compiled
def _hits(keys: Keys, starts: Ints, targets: Keys) -> Mask:
    hits = np.zeros(len(keys), np.bool_)
    for example in range(len(targets)):
        own = keys[starts[example] : starts[example + 1]]
        own_hits = hits[starts[example] : starts[example + 1]]
        for target in targets[example]:
            for place in range(len(own) if target else 0):
                own_hits[place] |= own[place] == target
    return hits


@compiled
def _first_unbarred(targets: Keys, barred: Keys, starts: Ints) -> Keys:
    """For each example, its first target that is not barred, or 0."""
    first = np.zeros(len(targets), np.uint64)
    for example in range(len(targets)):
        for target in targets[example]:
            if target and not is_among(target, barred[starts[example] : starts[example + 1]]):
                first[example] = target
                break
    return first


@compiled
def _ranks(scores: Floats, keys: Keys, starts: Ints, wanted: Keys) -> NDArray[np.float64]:
    """Where each example's wanted key comes among its candidates, or infinity. Ties count half."""
    ranks = np.full(len(wanted), np.inf)
    for example in range(len(wanted)):
        own = scores[starts[example] : starts[example + 1]]
        for place in range(len(own)):
            if keys[starts[example] + place] == wanted[example]:
                ahead = 1
                for score in own:
                    ahead += int(score > own[place]) + int(score >= own[place])
                ranks[example] = ahead / 2
    return ranks
