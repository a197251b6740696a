"""One step's positives and returns, each with the events of its user that came before it."""

from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from ..arrays import Floats, Ints, Keys
from ..ranking.history import EVENT, PAGE, Events
from ..ranking.kinds import kind_code, value_codes
from ..ranking.maths import borrowing, compiled, empty_index, probe
from ..ranking.rows import HISTORY

BURST_HALF_LIFE_MS = 3_600_000
LEAD_MS = 7 * 86_400_000
"""An event that is dated further beyond the present is taken to have happened then."""
_MIXER = np.uint64(0x9E3779B97F4A7C15)


class Timeline(NamedTuple):
    """The arrays beside `events` have an entry for each event of the step, in the step's order."""

    events: Events
    """For each user, newest first: the events of this step, and then those of the user's ring."""
    places: Ints
    """Where the event is in `events`."""
    stored: Ints
    """Where its user's ring begins."""
    ends: Ints
    """Where that ends."""


class Rings(NamedTuple):
    """The fields of the users' rows that hold their histories, by their stored names."""

    history: Keys
    times: NDArray[np.uint8]
    taken_at: NDArray[np.uint32]
    kinds: NDArray[np.uint8]
    values: NDArray[np.uint8]
    baskets: NDArray[np.uint16]
    length: Ints


class FullRings(NamedTuple):
    """Rings that filled up in this step and must be archived: the user's row, the page's number, the page."""

    users: Ints
    numbers: Ints
    pages: NDArray[np.void]


def as_events(frame: pl.DataFrame, keys: Keys, times: Ints) -> Events:
    """The rows of a batch as a history holds them, given their items' keys and their times in milliseconds.

    Events without a `basket_id` are one basket if they have one timestamp.
    """
    events = np.zeros(len(frame), EVENT)
    events["key"], events["time"], events["times"] = keys, (times // 1000).clip(1, 2**32 - 1), 1
    events["basket"] = group_hashes(frame, "basket_id") % np.uint64(2**16 - 1) + np.uint64(1)
    if (kinds := frame["event"]).null_count() < len(frame):
        codes = {kind: kind_code(kind) for kind in kinds.unique().drop_nulls()}
        events["kind"] = kinds.replace_strict(codes, default=0, return_dtype=pl.UInt8).to_numpy()
    if frame["value"].null_count() < len(frame):
        events["value"] = value_codes(frame["value"].to_numpy())
    return events


def group_hashes(frame: pl.DataFrame, column: str) -> Keys:
    """A hash of each row's value in `column`, or of its timestamp where it has none."""
    hashes = frame["timestamp"].to_numpy().astype(np.uint64) * _MIXER
    if frame[column].null_count() < len(frame):
        return np.where(frame[column].is_null().to_numpy(), hashes, frame[column].hash(0).to_numpy())
    return hashes


@compiled
def grouped(keys: Keys) -> tuple[Ints, Ints]:
    """The places of `keys` with equal ones together, and where each group starts and the last one ends.

    The groups, and the members of each, are in the order in which they first come.
    """
    index = empty_index(len(keys))
    distinct = np.empty(len(keys), np.uint64)
    groups = np.empty(len(keys), np.int64)
    starts = np.zeros(len(keys) + 2, np.int64)
    count = 0
    for place in range(len(keys)):
        entry = probe(index, distinct, keys[place])
        if index[entry] < 0:
            index[entry] = count
            distinct[count] = keys[place]
            count += 1
        groups[place] = index[entry]
        starts[index[entry] + 2] += 1
    for group in range(count):
        starts[group + 2] += starts[group + 1]
    members = np.empty(len(keys), np.int64)
    for place in range(len(keys)):
        members[starts[groups[place] + 1]] = place
        starts[groups[place] + 1] += 1
    return members, starts[: count + 1]


def timeline_of(rings: Rings, users: Ints, events: Events) -> Timeline:
    """`events` are oldest first, and each continues the ring in its row of `users`."""
    members, starts = grouped(users.astype(np.uint64))
    room = len(events) + np.minimum(rings.length[users[members[starts[:-1]]]], HISTORY).sum()
    timeline = Timeline(np.empty(room, EVENT), *np.empty((3, len(events)), np.int64))
    return timeline._replace(events=timeline.events[: _fill(timeline, rings, users, events, members, starts)])


@borrowing
def _fill(timeline: Timeline, rings: Rings, users: Ints, events: Events, members: Ints, starts: Ints) -> int:
    """Returns how many events it has written."""
    end = 0
    for group in range(len(starts) - 1):
        for member in range(starts[group + 1] - 1, starts[group] - 1, -1):
            timeline.events[end] = events[members[member]]
            timeline.places[members[member]] = end
            end += 1
        stored = end
        user = users[members[starts[group]]]
        for number in range(rings.length[user] - 1, max(rings.length[user] - HISTORY, 0) - 1, -1):
            place = number % HISTORY
            event = timeline.events[end]
            event.key = rings.history[user, place]
            event.time = rings.taken_at[user, place]
            event.basket = rings.baskets[user, place]
            event.times = max(rings.times[user, place], 1)
            event.kind = rings.kinds[user, place]
            event.value = rings.values[user, place]
            end += event.key != 0
        for member in range(starts[group], starts[group + 1]):
            timeline.stored[members[member]] = stored
            timeline.ends[members[member]] = end
    return end


@compiled
def before(timeline: Timeline, event: int) -> Events:
    """The latest events of the same user that came before this one of the step, newest first."""
    place = timeline.places[event] + 1
    return timeline.events[place : min(place + HISTORY, timeline.ends[event])]


@compiled
def append(rings: Rings, users: Ints, events: Events) -> FullRings:
    """Add each event to its user's ring. One that only repeats the last takes no place of its own."""
    full_users = np.empty(len(events), np.int64)
    numbers = np.empty(len(events), np.int64)
    pages = np.empty(len(events), PAGE)
    count = 0
    for user, event in zip(users, events):  # noqa: B905  (numba has no `strict`)
        place = rings.length[user] % HISTORY
        # The last place has been archived, and so must not change.
        if place and _repeats_last(rings, user, place - 1, event):
            rings.times[user, place - 1] += 1
            continue
        rings.history[user, place] = event.key
        rings.times[user, place] = 1
        rings.taken_at[user, place] = event.time
        rings.kinds[user, place] = event.kind
        rings.values[user, place] = event.value
        rings.baskets[user, place] = event.basket
        rings.length[user] += 1
        if place == HISTORY - 1:
            full_users[count], numbers[count] = user, rings.length[user] // HISTORY - 1
            _copy_ring(rings, user, pages[count])
            count += 1
    return FullRings(full_users[:count], numbers[:count], pages[:count])


@compiled
def _repeats_last(rings: Rings, user: int, place: int, event: np.void) -> bool:
    return bool(
        rings.history[user, place] == event["key"]
        and rings.kinds[user, place] == event["kind"]
        and rings.values[user, place] == event["value"]
        and rings.times[user, place] < 255
        and abs(np.int64(event["time"]) - np.int64(rings.taken_at[user, place])) < 600
    )


@compiled
def _copy_ring(rings: Rings, user: int, page: np.void) -> None:
    for place in range(HISTORY):
        page["history"][place] = rings.history[user, place]
        page["times"][place] = rings.times[user, place]
        page["taken_at"][place] = rings.taken_at[user, place]
        page["kinds"][place] = rings.kinds[user, place]
        page["values"][place] = rings.values[user, place]
        page["baskets"][place] = rings.baskets[user, place]


@compiled
def count_bursts(burst: Floats, burst_at: Ints, users: Ints, times: Ints) -> Floats:
    """For each event, how many positives and returns its user has had in about the last hour, with it."""
    bursts = np.empty(len(users), np.float32)
    for event, user in enumerate(users):
        idle = max(times[event] - burst_at[user], 0)
        burst[user] = 1 + burst[user] * 0.5 ** min(idle / BURST_HALF_LIFE_MS, 60)
        burst_at[user] += idle
        bursts[event] = burst[user]
    return bursts
