"""From a model's ranking to the list that the rules allow.

The list is built from the front, and no step looks at how long it is to be. So a shorter list is the
beginning of a longer one, which is what lets pages follow each other.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numba
import numpy as np
from numpy.typing import NDArray

from ..arrays import Ints, Keys
from ..arrays.addresses import pointer
from ..arrays.compiling import jit
from ..ranking.maths import empty_index, probe
from .attributes import Attributes
from .expression import Expression, Not, Or, all_of
from .paging import MAX_POSITIONS
from .rules import Pin, Rules

SHALLOW_DEPTH = 64
"""How many of the model's best items caps choose among at first. So many cost little more than ten."""
DEEP_DEPTH = 400
"""The same, if those were not enough."""
MAX_RETRIEVALS = 32
"""Further ones for one list. Each fills at least one value of a cap, unless it fills the list."""
BOOSTED_POSITIONS = 20
"""A boost looks as deep as it must to lift items into this many first positions."""
_CAP = np.dtype([("starts", "<i8"), ("codes", "<i8"), ("most", "<i8"), ("counts_given", "<i8")])
"""A cap as the kernel takes it, with the `Attribute.addresses` of its attribute."""
_SCATTER = np.uint64(0x9E3779B97F4A7C15)
Retrieve = Callable[[Expression | None, int], Keys]
"""The model's best items among those that pass a further condition, up to a given number."""


class Ranking(NamedTuple):
    """A model's items, best first, with what the rules need to know of them."""

    keys: Keys
    rows: Ints
    """In the catalog."""
    factors: NDArray[np.float64]
    """Of the boosts."""

    def part(self, start: int, end: int) -> "Ranking":
        return Ranking(self.keys[start:end], self.rows[start:end], self.factors[start:end])


class ListPlan:
    """What all lists of one `length` share, under the `rules` that hold now."""

    def __init__(self, rules: Rules, attributes: Attributes, length: int) -> None:
        self.rules = rules
        self.attributes = attributes
        self.length = length
        strongest = max((boost.factor for boost in rules.boosts), default=1)
        self.boost_depth = min(max(int(BOOSTED_POSITIONS * strongest), SHALLOW_DEPTH), MAX_POSITIONS)
        self.buried = Or(tuple(bury.items for bury in rules.buries)) if rules.buries else None
        self.first_condition = self.buried and Not(self.buried)
        """With `first_depth`, what to retrieve for the ranking that `build` starts from."""
        self.first_depth = max(length, self.boost_depth) if rules.boosts or rules.caps else length
        # This keeps the addresses valid: if two threads code an attribute at once, the catalog keeps one.
        self.capped = [(attributes[cap.attribute], cap) for cap in rules.caps]
        caps = [(*attribute.addresses, cap.most, cap.counts_given) for attribute, cap in self.capped]
        self.caps = np.array(caps, _CAP)

    def describe(self, keys: Keys) -> Ranking:
        """The items of any number of rankings, laid end to end."""
        rows = self.attributes.locate(keys)
        factors = np.ones(len(keys))
        for boost in self.rules.boosts:
            factors[self.attributes.passing(boost.items, keys, rows)] *= boost.factor
        return Ranking(keys, rows, factors)

    def build(
        self, ranking: Ranking, retrieve: Retrieve, pins: Sequence[Pin], shown: Keys, given: Keys
    ) -> list[int]:
        """The keys of a list's first `length` items, or of all if it is shorter.

        `pins` are those that may be served. The list begins with the items `shown` on earlier pages, even if
        the model has changed. `given` are the items that the request is about, whose variants are left out.
        """
        listed = _ListBuilder(self, given, []).build(ranking, retrieve, pins)
        if listed[: len(shown)] == shown.tolist():
            return listed
        return _ListBuilder(self, given, shown.tolist()).build(ranking, retrieve, pins)


class _ListBuilder:
    def __init__(self, plan: ListPlan, given: Keys, shown: list[int]) -> None:
        self._plan = plan
        self._given = given
        self._listed = shown
        self._pinned: list[int] = []

    def build(self, ranking: Ranking, retrieve: Retrieve, pins: Sequence[Pin]) -> list[int]:
        plan = self._plan
        pinned = self._by_position(pins)
        self._pinned += pinned.values()
        wanted = plan.length - sum(position <= plan.length for position in pinned)
        self._take(ranking, wanted)
        if len(self._listed) < wanted:
            if len(ranking.keys) == plan.first_depth:
                self._retrieve_more(plan.first_condition, wanted, retrieve)
            if plan.buried:
                self._retrieve_more(plan.buried, wanted, retrieve)
        for position, key in pinned.items():
            self._listed.insert(position - 1, key)
        return self._listed[: plan.length]

    def _by_position(self, pins: Sequence[Pin]) -> dict[int, int]:
        """The keys of pins still to be shown, in order. Of two for one position, the later takes the next."""
        pinned: dict[int, int] = {}
        position = 0
        for pin in pins:
            position = max(pin.position, position + 1)
            is_placed = pin.key in self._listed or pin.key in pinned.values()
            if position > len(self._listed) and not is_placed:
                pinned[position] = pin.key
        return pinned

    def _placed(self) -> Keys:
        """The items that count towards the caps, which cannot refuse them."""
        return np.array(self._listed + self._pinned, np.uint64)

    def _retrieve_more(self, condition: Expression | None, wanted: int, retrieve: Retrieve) -> None:
        """First deeper. Then without the values that are full, which takes a pass over all items."""
        for attempt in range(MAX_RETRIEVALS):
            if len(self._listed) >= wanted:
                return
            placed = self._placed()
            not_full = self._not_full(placed) if attempt else []
            depth = min(DEEP_DEPTH + attempt * len(placed), MAX_POSITIONS)
            ranking = retrieve(all_of(condition, *not_full), depth)
            self._take(self._plan.describe(ranking), wanted)
            if len(ranking) < depth:
                return

    def _not_full(self, placed: Keys) -> list[Expression]:
        """For each cap, the condition that it does not refuse an item."""
        rows = self._plan.attributes.locate(np.concatenate([placed, self._given]))
        return [
            Not(attribute.is_full(rows if cap.counts_given else rows[: len(placed)], cap.most))
            for attribute, cap in self._plan.capped
        ]

    def _take(self, ranking: Ranking, wanted: int) -> None:
        """List the ranking's items that the caps allow, until there are so many."""
        plan = self._plan
        before = np.array(self._given.tolist() + self._listed + self._pinned, np.uint64)
        room = max(wanted - len(self._listed), 0)
        self._listed += _within_caps(
            before,
            plan.attributes.locate(before),
            len(self._given),
            ranking,
            plan.boost_depth,
            plan.caps,
            room,
        ).tolist()


@jit(nogil=True)
def _within_caps(
    before: Keys,
    rows_before: Ints,
    given: int,
    ranking: Ranking,
    boost_depth: int,
    caps: NDArray[np.void],
    room: int,
) -> Keys:
    """Up to `room` items of the `ranking`. The items `before` are those `given`, and then those placed."""
    first = len(before)
    keys = np.empty(first + len(ranking.keys), np.uint64)
    rows = np.empty(len(keys), np.int64)
    order = np.empty(len(keys), np.int64)
    for item in range(len(keys)):
        keys[item] = before[item] if item < first else ranking.keys[item - first]
        rows[item] = rows_before[item] if item < first else ranking.rows[item - first]
        order[item] = item
    _boost(order[first : first + boost_depth], ranking.factors)
    # What is counted: each item's own key, which may come once, and its values under each cap.
    size = len(keys)
    for cap in range(len(caps)):
        for item in range(len(rows)):
            size += len(_codes_of(caps[cap], rows[item]))
    index = empty_index(size)
    values = np.empty(size, np.uint64)
    left = np.empty(size, np.int64)
    last_item = np.full(size, -1)
    own = np.empty(size, np.int64)
    taken = np.empty(room, np.uint64)
    distinct = count = 0
    for rank in range(len(order)):
        item = order[rank]
        if count == room:
            break
        owned = 0
        refused = False
        for cap in range(-1, len(caps)):
            if item < given and (cap < 0 or not caps[cap].counts_given):
                continue
            for entry in range(1 if cap < 0 else len(_codes_of(caps[cap], rows[item]))):
                value = keys[item]
                if cap >= 0:
                    value = np.uint64(_codes_of(caps[cap], rows[item])[entry] * len(caps) + cap) * _SCATTER
                at = probe(index, values, value)
                if index[at] < 0:
                    index[at] = distinct
                    values[distinct] = value
                    left[distinct] = 1 if cap < 0 else caps[cap].most
                    distinct += 1
                refused |= left[index[at]] <= 0
                own[owned] = index[at]
                owned += last_item[index[at]] != item  # a list may hold a value twice
                last_item[index[at]] = item
        if item < first or not refused:
            for entry in range(owned):
                left[own[entry]] -= 1
            if item >= first:
                taken[count] = keys[item]
                count += 1
    return taken[:count]


@jit(nogil=True)
def _boost(order: Ints, factors: NDArray[np.float64]) -> None:
    """Sort `order` by rank over factor. Ranks, unlike scores, mean the same for every source of lists."""
    first = order[0] if len(order) else 0
    for rank in range(len(order)):
        factor = factors[rank]
        place = rank
        while place:
            before = order[place - 1] - first
            if ((before + 1) / factors[before], -factors[before]) <= ((rank + 1) / factor, -factor):
                break
            order[place] = order[place - 1]
            place -= 1
        order[place] = first + rank


@jit(nogil=True)
def _codes_of(cap: np.void, row: int) -> NDArray[np.int32]:
    """The values that a catalog's `row` has of the cap's attribute. Row -1 has none."""
    span = numba.carray(pointer(cap["starts"] + 4 * max(row, 0)), 2, np.int32)
    return numba.carray(pointer(cap["codes"] + 4 * span[0]), span[1] - span[0] if row >= 0 else 0, np.int32)
