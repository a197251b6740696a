"""One request, prepared once for all the steps that find and describe its candidates."""

from typing import NamedTuple

import numpy as np

from ..arrays import Floats, Ints
from ..arrays.addresses import borrowed
from ..arrays.simd import multiply
from .items import Items, gather_directions, prefetch_vectors
from .maths import borrowing, compiled, dot, f32, probe
from .neighbourhood import SOURCES, Neighbourhood, neighbourhood_of
from .profile import TINY, Profile, Requests, summarise
from .rows import HISTORY
from .sequence import add_scaled

OWN, RECENT, CONTEXT, FAST, OVERALL, FIRST_ITEM = range(6)
"""The rows of `UserState.directions`. The first stage searches by the first three."""
RECENT_WEIGHTS = f32(0.97) ** np.arange(HISTORY, dtype=f32)
SAMPLE = 64 - FIRST_ITEM
"""Candidates are compared with this many of the user's items, so that the directions fill whole registers."""
SAMPLED_SPAN = 256
"""They are spread evenly over this many of the latest."""


class UserState(NamedTuple):
    """What one request's history says of its user."""

    profile: Profile
    places: Ints
    """Those in the profile of the latest items that are known and not taken back."""
    rows: Ints
    """The rows of the same items."""
    sample: Ints
    """The rows of some of the user's items, old ones too, from the latest on."""
    directions: Floats
    """The user's own, the context's, three means of the user's items, and then each one's of the `sample`.

    For a visitor, the latest items stand in for a vector of their own.
    """
    has_own: bool
    personal: bool
    """Whether anything is known that sets the request apart."""
    neighbourhood: Neighbourhood


@compiled
def state_of(items: Items, requests: Requests, request: int) -> UserState:
    """The state of the request number `request`."""
    items = borrowed(items)
    requests = borrowed(requests)
    histories = requests.histories
    events = histories.events[histories.starts[request] : histories.starts[request + 1]]
    profile = summarise(events, requests.goal)
    places, rows = _spread_items(items, profile, HISTORY, HISTORY)
    sample = _spread_items(items, profile, SAMPLE, SAMPLED_SPAN)[1]
    own = requests.own[request]
    context = requests.context[request]
    has_own = dot(own, own) > 0
    directions = _directions(items, profile, places, rows, sample)
    for k in range(items.dim):
        directions[OWN, k] = own[k] if has_own else directions[RECENT, k]
        directions[CONTEXT, k] = context[k]
    personal = len(rows) > 0 or has_own or dot(context, context) > 0
    neighbourhood = neighbourhood_of(items, profile, places[:SOURCES], rows[:SOURCES])
    return UserState(profile, places, rows, sample, directions, bool(has_own), bool(personal), neighbourhood)


@compiled
def _spread_items(items: Items, profile: Profile, most: int, span: int) -> tuple[Ints, Ints]:
    """The places and rows of at `most` so many known items, spread evenly over the latest `span`."""
    span = min(span, len(profile.keys))
    most = min(most, span)
    places = np.empty(most, np.int64)
    rows = np.empty(most, np.int64)
    index = items.hash_index
    count = 0
    for number in range(most):
        place = places[count] = number * span // most
        rows[count] = index[probe(index, items.keys, profile.keys[place])]
        count += rows[count] >= 0 and profile.taken[place].times > 0
    return places[:count], rows[:count]


@compiled
def _directions(items: Items, profile: Profile, places: Ints, rows: Ints, sample: Ints) -> Floats:
    """Those that come from the user's items."""
    prefetch_vectors(items.segments, rows, items.dim)
    latest = np.empty((len(rows), items.dim), f32)
    gather_directions(items, rows, latest, f32(1))
    prefetch_vectors(items.segments, sample, items.dim)
    recent_total = fast_total = TINY
    for place in places:
        recent_total += RECENT_WEIGHTS[place]
        fast_total += profile.taken[place].fast
    weights = np.zeros((OVERALL, len(rows)), f32)
    for i, place in enumerate(places):
        weights[RECENT, i] = RECENT_WEIGHTS[place] / recent_total
        weights[FAST, i] = profile.taken[place].fast / fast_total
    directions = np.zeros((FIRST_ITEM + len(sample), items.dim), f32)
    multiply(weights, latest, directions)
    gather_directions(items, sample, directions[FIRST_ITEM:], f32(1))
    _add_mean(directions[OVERALL], directions[FIRST_ITEM:])
    return directions


@borrowing
def _add_mean(total: Floats, vectors: Floats) -> None:
    for number in range(len(vectors)):
        add_scaled(total, f32(1) / f32(len(vectors)), vectors[number])
