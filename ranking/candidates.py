"""The candidates that a request's history proposes: its own items, and the neighbours of the latest ones."""

from typing import NamedTuple

import numpy as np

from ..arrays import Floats, Ints, Keys, Mask
from ..arrays.addresses import borrowed
from .items import Items
from .maths import borrowing, compiled, f32, largest, probe
from .neighbourhood import entry_of
from .profile import Profile, Requests
from .score import DIRECTIONS
from .user_state import UserState, state_of

OWN_ITEMS = 96
"""The most candidates from the user's own items. The next three bound the other sources."""
FROM_NEIGHBOURS = 96
FROM_VECTORS = 64
FROM_TRENDING = 16
PROPOSED = OWN_ITEMS + FROM_NEIGHBOURS + FROM_TRENDING


class Proposals(NamedTuple):
    """A row for each request."""

    keys: Keys
    """The candidates' keys, with 0 in empty places."""
    directions: Floats
    """Three for each request, to search by: the user's own, that of the latest items, and the context's."""
    personal: Mask
    """Whether anything is known that sets the request apart."""
    barred: Keys
    barred_starts: Ints
    """Request `i` must not get `barred[barred_starts[i]:barred_starts[i + 1]]`."""


@compiled
def propose(items: Items, requests: Requests, trending: Keys, open_: Mask) -> Proposals:
    """`propose_one` for each of the `requests`."""
    count = len(requests.now)
    keys = np.zeros((count, PROPOSED), np.uint64)
    directions = np.empty((count, DIRECTIONS, items.dim), f32)
    personal = np.empty(count, np.bool_)
    barred = np.empty(len(requests.histories.events), np.uint64)
    starts = np.zeros(count + 1, np.int64)
    for request in range(count):
        state = state_of(items, requests, request)
        own = propose_one(items, state, requests.repeats[request], trending, open_, keys[request])
        starts[request + 1] = starts[request] + len(own)
        for place in range(len(own)):
            barred[starts[request] + place] = own[place]
        for direction in range(DIRECTIONS):
            for k in range(items.dim):
                directions[request, direction, k] = state.directions[direction, k]
        personal[request] = state.personal
    return Proposals(keys, directions, personal, barred[: starts[count]], starts)


@compiled
def propose_one(
    items: Items, state: UserState, repeats: bool, trending: Keys, open_: Mask, proposed: Keys
) -> Keys:
    """Write the candidates of every source but the vectors to `proposed`, which starts as `PROPOSED` zeros.

    Returns the keys that the request must not get. `trending` is best first. `open_` says which rows may be
    served. If it is empty, keys are proposed without looking for their rows, which the trainer has yet to
    fetch.
    """
    items = borrowed(items)
    state = borrowed(state)
    profile = state.profile
    neighbourhood = state.neighbourhood
    votes = neighbourhood.votes.copy()
    weights = np.zeros(len(profile.keys), f32)
    barred = np.empty(len(profile.keys), np.uint64)
    count = 0
    for place, item in enumerate(profile.taken):
        if item.goals and not repeats:
            barred[count] = profile.keys[place]
            votes[entry_of(neighbourhood, barred[count])] = 0
            count += 1
        else:
            weights[place] = item.slowest + item.slow
    if count < len(weights):
        _take_best(items, profile.keys, weights, open_, proposed[:OWN_ITEMS])
    _take_best(items, neighbourhood.keys, votes, open_, proposed[OWN_ITEMS : OWN_ITEMS + FROM_NEIGHBOURS])
    _take_trending(profile, trending, proposed[PROPOSED - FROM_TRENDING : PROPOSED])
    return barred[:count]


@compiled
def _take_best(items: Items, keys: Keys, weights: Floats, open_: Mask, taken: Keys) -> None:
    """Fill `taken` with the keys of the largest weights whose rows are open. It spoils `weights`."""
    index = items.hash_index
    known = items.keys
    filled = 0
    while filled < len(taken):
        best = largest(weights, len(taken))
        for place in best:
            weights[place] = 0
            row = index[probe(index, known, keys[place])]
            if filled < len(taken) and (not len(open_) or (row >= 0 and open_[row])):
                taken[filled] = keys[place]
                filled += 1
        if len(best) < len(taken) or filled > len(taken) // 2:
            return


@borrowing
def _take_trending(profile: Profile, trending: Keys, taken: Keys) -> None:
    """The first that are new to the user."""
    filled = 0
    for key in trending:
        if profile.hash_index[probe(profile.hash_index, profile.keys, key)] < 0:
            taken[filled] = key
            filled += 1
            if filled == len(taken):
                return
