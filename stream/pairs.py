"""Positives become pairs of items: a few to train the vectors, and more to count as co-visits."""

from typing import NamedTuple

import numpy as np

from ..arrays import Floats, Ints, Keys, Mask
from ..ranking.history import Events
from ..ranking.kinds import RETURN, is_returnable
from ..ranking.maths import compiled, empty_index, probe
from ..ranking.rows import BASKET, HISTORY, LATER, NEXT
from .timeline import Timeline, before

WINDOW = 10
"""A positive is a co-visit of this many events before it."""
BASKET_WINDOW = 40
"""It is a co-visit of up to this many, if they are in its basket."""
CLOSENESS = (1 / (1 + np.arange(WINDOW)) ** 0.7).astype(np.float32)
"""The weight of a co-visit, by the number of events in between."""


class Covisits(NamedTuple):
    """Pairs of an event and another item of its user, with the weights to count for them."""

    events: Ints
    """Places in the step."""
    others: Keys
    weights: Floats
    """For each of `RELATIONS`, as the earlier item sees the later one. Those of a return are negative."""
    came_first: Mask
    """Whether the event's item is the earlier one, as a returned purchase may be."""


def make_pairs(timeline: Timeline, replay: int, rng: np.random.Generator) -> Keys:
    """Rows of (recent item, item). Each positive pairs with its user's last item.

    Each round of `replay` draws an item from the history, and pairs it with the positive and with the item
    drawn before. Unlike a buffer of old pairs, that needs no memory and touches no inactive user.
    """
    return _pairs(timeline, rng.random((len(timeline.places), replay), np.float32))


@compiled
def _pairs(timeline: Timeline, draws: Floats) -> Keys:
    pairs = np.empty((len(draws) * (1 + 2 * draws.shape[1]), 2), np.uint64)
    made = 0
    for number, place in enumerate(timeline.places):
        event = timeline.events[place]
        past = before(timeline, number)
        if len(past):
            earlier = past[0]
            made = _add(pairs, made, earlier, event)
            for draw in draws[number] if event.kind != RETURN else draws[number, :0]:
                drawn = past[int(draw * len(past))]
                made = _add(pairs, made, drawn, event)
                made = _add(pairs, made, earlier, drawn)
                earlier = drawn
    return pairs[:made]


@compiled
def _add(pairs: Keys, made: int, recent: np.void, event: np.void) -> int:
    """Write the pair, and count it if it is one."""
    pairs[made, 0], pairs[made, 1] = recent["key"], event["key"]
    return made + int(recent["key"] != event["key"] and recent["kind"] != RETURN and event["kind"] != RETURN)


@compiled
def covisited(timeline: Timeline) -> Keys:
    """The keys that may be among the `others` of `make_covisits`. It is far quicker than that."""
    events = timeline.events
    is_near = np.zeros(len(events), np.bool_)
    for number, place in enumerate(timeline.places):
        event = events[place]
        reach = HISTORY if event.kind == RETURN else WINDOW
        for other in range(place + 1, min(place + 1 + max(reach, BASKET_WINDOW), timeline.ends[number])):
            is_near[other] |= (other - place <= reach) | (events[other].basket == event.basket)
    keys = np.empty(len(events), np.uint64)
    count = 0
    for place in range(len(events)):
        keys[count] = events[place].key
        count += is_near[place]
    return keys[:count]


@compiled
def make_covisits(timeline: Timeline, strengths: Floats) -> Covisits:
    """The co-visits of each positive with the distinct items before it, weighted by its strength.

    A return with a negative strength undoes those of its purchase.
    """
    room = (len(strengths) + 1) * HISTORY
    found = Covisits(
        np.empty(room, np.int64),
        np.empty(room, np.uint64),
        np.empty((room, 4), np.float32),
        np.zeros(room, np.bool_),
    )
    made = 0
    for number, place in enumerate(timeline.places):
        event = timeline.events[place]
        past = before(timeline, number)
        first = made
        if event.kind != RETURN:
            made = _add_covisits(event, past, strengths[number], found, made)
        elif strengths[number] < 0:
            made = _undo_covisits(event.key, past, strengths[number], found, made)
        for pair in range(first, made):
            found.events[pair] = number
    return Covisits(found.events[:made], found.others[:made], found.weights[:made], found.came_first[:made])


@compiled
def _add_covisits(event: np.void, past: Events, strength: np.float32, found: Covisits, first: int) -> int:
    """Write the `others` and `weights` of a positive from place `first` on. Returns where they end."""
    past = past[:BASKET_WINDOW]
    others = found.others
    weights = found.weights
    mates = 0
    for other in past:
        mates += other.basket == event["basket"]
    # In a large basket, any two items say less of each other.
    basket_weight = strength / np.sqrt(np.float32(1 + mates / 4))
    made = first
    for distance, other in enumerate(past):
        same_basket = other.basket == event["basket"]
        if (distance >= WINDOW and not same_basket) or other.key == event["key"] or other.kind == RETURN:
            continue
        if is_among(other.key, others[first:made]):
            continue
        others[made] = other.key
        weights[made].fill(0)
        weights[made, NEXT] = strength * (distance == 0)
        weights[made, LATER] = strength * CLOSENESS[distance] if distance < WINDOW else 0
        weights[made, BASKET] = basket_weight * same_basket
        made += 1
    return made


@compiled
def _undo_covisits(key: np.uint64, past: Events, strength: np.float32, found: Covisits, made: int) -> int:
    """Write again, at a negative `strength`, the co-visits that the latest purchase of `key` is part of.

    Those with an item that has been returned since are left out: that return has undone them.
    """
    returned = np.zeros(len(past), np.uint64)
    for place, event in enumerate(past):
        is_purchase = event.key == key and is_returnable(event.kind)
        if event.kind == RETURN:
            returned[place] = event.key
        elif is_purchase or event.key != key:
            for pair in range(made, _add_covisits(event, past[place + 1 :], strength, found, made)):
                other = found.others[pair] if is_purchase else event.key
                if (is_purchase or found.others[pair] == key) and not is_among(other, returned):
                    found.others[made] = other
                    found.came_first[made] = not is_purchase
                    for relation in range(found.weights.shape[1]):
                        found.weights[made, relation] = found.weights[pair, relation]
                    made += 1
        if is_purchase:
            break
    return made


@compiled
def places_among(known: Keys, keys: Keys) -> Ints:
    """For each of the `keys`, a place where it stands among the `known` ones, or -1."""
    index = empty_index(2 * len(known))
    for place in range(len(known)):
        index[probe(index, known, known[place])] = place
    places = np.empty(len(keys), np.int64)
    for number in range(len(keys)):
        places[number] = index[probe(index, known, keys[number])]
    return places


@compiled
def is_among(key: np.uint64, keys: Keys) -> bool:
    """Whether `keys` hold `key`. With no early exit, the loop compiles to SIMD."""
    found = False
    for place in range(len(keys)):
        found |= keys[place] == key
    return found
