"""Which events of a step become examples for the rankers, and what was known just before each."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...arrays import Floats, Ints, Keys, Mask
from ...embedstore.cache import Slots
from ...embedstore.records import MAX_PAGES
from ...embedstore.table import Table
from ...ranking.history import PAGE, Histories, join
from ...ranking.kinds import PLAIN, RETURN, goal_kinds
from ...ranking.rows import HISTORY
from ...stream.timeline import Timeline, grouped

NEXT_EXAMPLES, BASKET_EXAMPLES, LIST_EXAMPLES = 256, 64, 192
"""The most that a usual step teaches each ranker, so that their cost falls as the log grows."""
LEAST_SCALE = 1 / 8
"""A live stream's small steps teach fewer, or examples would be most of its cost. But no less than this."""
LEAST_COVERAGE = 0.25
"""More examples are drawn where candidates often miss their target, but no more than at this coverage."""
VISITORS = 0.4
"""The share of examples that know only the user's items, as for a visitor."""
STRANGERS = 0.04
"""The share of examples that know nothing at all."""
AHEAD_OF_TIME = 0.5
"""The share of examples whose answer is made before the user comes, as it is for a mailing."""
MOST_TARGETS = 64
LONGEST_LIST = 200
PLAUSIBLE_BURST = 30
"""Past this many positives in about an hour, a user gives examples ever more rarely."""
NO_USER = -1


class Examples(NamedTuple):
    """Requests that the rankers learn from: who asked, what was known then, and what they took."""

    users: Slots
    """-1 for an example that stands for a visitor."""
    histories: Histories
    now: Ints
    """In seconds."""
    targets: Keys
    """A row for each example: the items that were taken, and then zeros."""

    def part(self, span: slice) -> "Examples":
        """The examples in `span`, which has a start and a stop."""
        starts = self.histories.starts[span.start : span.stop + 1]
        histories = Histories(self.histories.events[starts[0] : starts[-1]], starts - starts[0])
        return Examples(self.users[span], histories, self.now[span], self.targets[span])


class Groups:
    """Some events of a step, grouped by a hash. Each group keeps the order of its events."""

    def __init__(self, events: Ints, hashes: Keys) -> None:
        order, starts = grouped(hashes[events])
        self._members = events[order]
        self._starts = starts[:-1]
        self.sizes = starts[1:] - self._starts
        self.firsts = self._members[self._starts]

    def members(self, groups: Ints, most: int, skipped: Ints | int = 0) -> Ints:
        """A row for each of these groups: its events after the first `skipped`, and then -1."""
        sizes = self.sizes[groups] - skipped
        places = np.arange(min(sizes.max(initial=1), most))
        members = self._members.take((self._starts[groups] + skipped)[:, None] + places, mode="clip")
        return np.where(places < sizes[:, None], members, -1)

    def sums(self, values: Mask) -> Ints:
        """For each group, the sum of its events' values."""
        return np.add.reduceat(values[self._members].astype(np.int64), self._starts)


def scale_of(batch: int, usual_step: int) -> float:
    """The share of the usual examples that each step of a `batch` of so many events teaches."""
    return min(max(batch / usual_step, LEAST_SCALE), 1)


def stored_histories(users: Table, slots: Slots) -> Histories:
    """The histories in these rows, with their pages. A slot of -1 has an empty one."""
    lengths = users["length"][slots] * (slots >= 0)
    counts = np.where(lengths > HISTORY, np.minimum(lengths // HISTORY, MAX_PAGES), 0)
    numbers = np.arange(counts.sum()) - np.repeat(counts.cumsum() - counts, counts)
    pages = users.read_pages(np.repeat(slots, counts), numbers) if len(numbers) else []
    return Histories.of_rings(users.cache.read(slots, PAGE), lengths, pages, counts)


def next_examples(
    users: Table,
    slots: Slots,
    timeline: Timeline,
    bursts: Floats,
    goal: int,
    coverage: float,
    scale: float,
    rng: np.random.Generator,
) -> Examples:
    """What users took next. A basket is one example, whose targets are all of its items.

    A visitor may be in the middle of a basket. `slots` and `bursts` are those of the timeline's events.
    """
    events = timeline.events[timeline.places]
    wanted = goal_kinds(goal)[events["kind"]]
    baskets = Groups(np.flatnonzero(wanted), users.cache.keys[slots] + events["basket"])
    most = int(scale * NEXT_EXAMPLES / max(coverage, LEAST_COVERAGE))
    chosen = _sample(baskets.firsts, bursts[baskets.firsts], most, rng)
    draws = rng.random(len(chosen))
    visitors = draws < VISITORS
    strangers = draws < STRANGERS
    skipped = rng.integers(baskets.sizes[chosen]) * (visitors & ~strangers)
    members = baskets.members(chosen, MOST_TARGETS, skipped)
    first = members[:, 0]
    stored = stored_histories(users, np.where(strangers, NO_USER, slots[first]))
    ends = timeline.stored[first]
    histories = join(timeline.events, np.where(strangers, ends, timeline.places[first] + 1), ends, stored)
    now = _asked_at(histories, events["time"][first].astype(np.int64), rng)
    return Examples(
        np.where(visitors, NO_USER, slots[first]),
        _as_listed(histories, visitors),
        now,
        _keys_of(events["key"], members),
    )


def basket_examples(
    owners: Keys, events: NDArray[np.void], bursts: Floats, scale: float, rng: np.random.Generator
) -> Examples:
    """The rest of a basket, given one of its items or a few. `owners` are the keys of the events' users."""
    baskets = Groups(rng.permutation(np.flatnonzero(events["kind"] != RETURN)), owners + events["basket"])
    large = np.flatnonzero(baskets.sizes > 1)
    basket_bursts = (bursts[baskets.firsts[large]] / baskets.sizes[large]).astype(np.float32)
    chosen = large[_sample(baskets.firsts[large], basket_bursts, int(scale * BASKET_EXAMPLES), rng)]
    keys = _keys_of(events["key"], baskets.members(chosen, MOST_TARGETS))
    counts = np.minimum(rng.geometric(0.7, len(chosen)), baskets.sizes[chosen] - 1)
    given = np.arange(keys.shape[1]) < counts[:, None]
    histories = Histories.of_keys(keys[given], given.sum(axis=1))
    return Examples(np.full(len(chosen), NO_USER), histories, np.zeros(len(chosen), np.int64), keys * ~given)


def list_examples(
    users: Table,
    slots: Slots,
    events: NDArray[np.void],
    lists: Keys,
    taken: Mask,
    scale: float,
    rng: np.random.Generator,
) -> tuple[Examples, Keys]:
    """Lists that a user was shown and took something from, and a row of the keys of each.

    Events are in one list if they have the same hash in `lists`.
    """
    shown = Groups(np.flatnonzero(events["kind"] != RETURN), lists)
    positives = shown.sums(taken) if len(shown.sizes) else shown.sizes
    mixed = np.flatnonzero((positives > 0) & (positives < shown.sizes))
    chosen = rng.permutation(mixed)[: int(scale * LIST_EXAMPLES)]
    members = shown.members(chosen, LONGEST_LIST)
    first = shown.firsts[chosen]
    keys = _keys_of(events["key"], members)
    now = events["time"][first].astype(np.int64)
    return Examples(slots[first], stored_histories(users, slots[first]), now, keys * taken[members]), keys


def _sample(events: Ints, bursts: Floats, most: int, rng: np.random.Generator) -> Ints:
    """Places in `events`, in random order.

    Early events of the step are likelier, since the items' counts are as fresh for them as in serving.
    """
    plausible = np.flatnonzero(rng.random(len(bursts)) * bursts < PLAUSIBLE_BURST)
    priorities = rng.random(len(plausible)) * (1 + events[plausible])
    if len(plausible) > most:
        plausible = plausible[priorities <= np.partition(priorities, most - 1)[most - 1]]
    return rng.permutation(plausible)


def _asked_at(histories: Histories, taken_at: Ints, rng: np.random.Generator) -> Ints:
    """When the answer is taken to have been asked for: as the user came, or at some time before."""
    latest = np.append(histories.events["time"], 0)[histories.starts[:-1]]
    waited = np.where(np.diff(histories.starts) > 0, (taken_at - latest).clip(0), 0)
    early = rng.random(len(waited)) * (rng.random(len(waited)) < AHEAD_OF_TIME)
    return taken_at - (waited * early).astype(np.int64)


def _keys_of(keys: Keys, members: Ints) -> Keys:
    return np.where(members >= 0, keys[members], np.uint64(0))


def _as_listed(histories: Histories, visitors: Mask) -> Histories:
    """With the histories of visitors reduced to what a request can list: the items, in their order."""
    events = histories.events
    hidden = np.repeat(visitors, np.diff(histories.starts))
    events["time"][hidden] = events["value"][hidden] = 0
    events["kind"][hidden & (events["kind"] != RETURN)] = PLAIN
    return histories
