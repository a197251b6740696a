"""Describing candidates to the rankers. Learning and serving both do so by `describe_one`."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..arrays import Floats, Ints, Keys
from ..arrays.addresses import borrowed
from ..arrays.simd import LANES, multiply
from .features import COSINE_SCALE, FEATURES, GAINS, LOGIT_SCALE, WIDTH
from .items import (
    COUNTS_WIDTH,
    LIVES,
    NO_ROW,
    OUTCOMES_WIDTH,
    RELATION_COUNT,
    Items,
    embedding_address,
    floats_at,
    gather_directions,
    gather_embeddings,
    integer_at,
    is_described,
    locate,
    neighbours_of,
    prefetch_rows,
    segment_of,
    weight_of,
)
from .kinds import CART, FAVOURITE, PURCHASE, RETURN, STEPS_PER_DOUBLING
from .maths import HashIndex, borrowing, compiled, dot, empty_index, exp, f32, log, probe
from .neighbourhood import DOUBT, UNIT, entry_of
from .profile import TINY, Profile, Requests
from .rows import (
    BASKET,
    EARLIER,
    GOALS,
    HALF_LIVES,
    LATER,
    NEIGHBOURS,
    NEXT,
    POSITIVE,
    REPEATS,
    SHOWN,
    VALUE_SUM,
    VALUED,
)
from .score import HALF_LIVES_MS, UNTAKEN, optimism
from .sequence import DIM, EMBEDDING, encode, is_rehearsed
from .user_state import CONTEXT, FAST, FIRST_ITEM, OVERALL, OWN, RECENT, UserState, state_of

Records = NDArray[np.void]
FOCUS = f32(10)
"""Nearness is log(mean(exp(FOCUS · cosine))) / FOCUS: a soft maximum, so that lesser interests count too."""
DAYS, MONTH, YEAR = (HALF_LIVES.index(life) for life in ("2d", "30d", "365d"))
DECAY_RATES = (np.log(2) / HALF_LIVES_MS).astype(f32)
UNANSWERED_SECONDS = 1800
"""The latest impression is not yet ignored for so long. It would teach that being shown leads to clicks."""
PATIENCE, FATIGUE = 3, f32(0.7)
"""Each impression after so many without a positive takes this much off the score, whatever is learned."""
FORGOTTEN_SECONDS = 14 * 86_400
"""An item that has not been shown for so long starts afresh. Otherwise it would never be shown again."""
BLOCK = 12
"""While the cosines of so many candidates are computed, the rows of the next ones come from memory."""
INTEGER_LENGTH = f32(32_000)
"""The length of a unit vector in 16-bit integers."""
PER_PRODUCT = 1 / INTEGER_LENGTH**2
PADDED_GAINS = np.pad(GAINS, (0, -len(GAINS) % LANES))[:WIDTH]
"""With zeros for some plain features, so that it fills whole vector registers."""


class Candidates(NamedTuple):
    """The candidates of request `i` are those from `starts[i]` up to `starts[i + 1]`."""

    starts: Ints
    keys: Keys
    rows: Ints
    """-1 for an item that is not known."""
    features: Floats
    fatigue: Floats
    """What the score loses because the user has ignored the item."""
    novelty: Floats
    """What the score gains or loses because nobody has taken the item yet."""


@compiled
def describe(items: Items, requests: Requests, proposed: Keys) -> Candidates:
    """Describe each request's row of `proposed` keys. Zeros are skipped, and a repeated key counts once."""
    candidates = room_for(len(proposed), int(np.count_nonzero(proposed)))
    starts = candidates.starts
    for request in range(len(proposed)):
        starts[request + 1] = starts[request]
        if np.count_nonzero(proposed[request]):
            state = state_of(items, requests, request)
            starts[request + 1] = describe_one(
                items, requests, request, state, proposed[request], candidates, starts[request]
            )
    end = starts[-1]
    return Candidates(
        starts,
        candidates.keys[:end],
        candidates.rows[:end],
        candidates.features[:end],
        candidates.fatigue[:end],
        candidates.novelty[:end],
    )


@compiled
def room_for(requests: int, count: int) -> Candidates:
    """Arrays for `count` candidates of this many `requests`."""
    return Candidates(
        np.zeros(requests + 1, np.int64),
        np.empty(count, np.uint64),
        np.empty(count, np.int64),
        np.empty((count, WIDTH), f32),
        np.empty(count, f32),
        np.empty(count, f32),
    )


@compiled
def describe_one(
    items: Items,
    requests: Requests,
    request: int,
    state: UserState,
    proposed: Keys,
    candidates: Candidates,
    start: int,
) -> int:
    """Write the candidates of one request to `candidates`, from place `start` on. Returns where they end."""
    items = borrowed(items)
    requests = borrowed(requests)
    state = borrowed(state)
    candidates = borrowed(candidates)
    index, count = _distinct(proposed, candidates.keys[start:])
    end = start + count
    keys = candidates.keys[start:end]
    rows = locate(items, keys)
    features = candidates.features[start:end]
    records = features.reshape(-1).view(FEATURES)
    fatigue = candidates.fatigue[start:end]
    novelty = candidates.novelty[start:end]
    now = requests.now[request]
    shared = _request_features(state, now)
    for place in range(count):
        candidates.rows[start + place] = rows[place]
        fatigue[place] = novelty[place] = 0
        for k in range(len(shared)):
            features[place, k] = shared[k]
    if state.personal:
        _add_cosines(items, state, rows, records)
    left = _left_of_counts(items, rows)
    _add_counts(items, rows, left, state.personal, state.profile.mean_value, records, novelty)
    _add_ages(items, rows, state, novelty, records)
    _add_neighbours(items, state, keys, records)
    _add_sequence(items, state.rows, rows, records)
    _add_history(state.profile, now, index, keys, records)
    _add_impressions(requests.impressions[request], now, keys, records, fatigue)
    _take_logarithms(features, records)
    _add_mainstream(items, state.sample, records)
    return end


@compiled
def _distinct(proposed: Keys, keys: Keys) -> tuple[HashIndex, int]:
    """Write the distinct keys to `keys`. The index is roomy, since most that is looked up in it is absent."""
    index = empty_index(4 * len(proposed))
    count = 0
    for key in proposed:
        place = probe(index, keys, key)
        if key and index[place] < 0:
            index[place] = count
            keys[count] = key
            count += 1
    return index, count


@compiled
def _request_features(state: UserState, now: int) -> Floats:
    """A row with the features that are the same for all candidates, and zeros for the others."""
    row = np.zeros(WIDTH, f32)
    record = row.view(FEATURES)[0]
    record.has_own = state.has_own
    if len(state.rows):
        totals = state.neighbourhood.totals
        record.last_total = (totals[0, LATER] + totals[0, EARLIER] + totals[0, BASKET] - 3 * DOUBT) / UNIT
    profile = state.profile
    if not profile.length:
        return row
    latest = _latest_taken(profile)
    oldest = np.uint32(2**32 - 1)
    distinct = 0
    for item in profile.taken:
        if item.times:
            oldest = min(oldest, item.oldest)
            distinct = distinct + 1
    timed = latest["newest"] > 0
    record.length = profile.length
    record.timeless = not timed
    record.idle = max(now - int(latest["newest"]), 0) / 60 if timed else 0
    record.span = (np.int64(latest["newest"]) - np.int64(oldest)) / 3600
    record.repeat_share = 2 - 2 * distinct / profile.length
    record.last_times = latest["times"] - 1
    record.last_met_goal = latest["goals"] > 0
    record.last_value = _relative_value(latest, profile.mean_value)
    return row


@borrowing
def _latest_taken(profile: Profile) -> np.void:
    """The latest item that was not taken back, of a profile that has one."""
    place = 0
    while not profile.taken[place].times:
        place += 1
    return profile.taken[place]


@compiled
def _add_cosines(items: Items, state: UserState, rows: Ints, records: Records) -> None:
    cosines = _cosines(items, rows, state.directions)
    for place, record in enumerate(records):
        record.own = COSINE_SCALE * PER_PRODUCT * cosines[place, OWN]
        record.recent = COSINE_SCALE * PER_PRODUCT * cosines[place, RECENT]
        record.context = COSINE_SCALE * PER_PRODUCT * cosines[place, CONTEXT]
        record.fast = COSINE_SCALE * PER_PRODUCT * cosines[place, FAST]
        record.overall = COSINE_SCALE * PER_PRODUCT * cosines[place, OVERALL]
        record.last = COSINE_SCALE * PER_PRODUCT * cosines[place, FIRST_ITEM]
    if not len(state.sample):
        return
    # Each loop does one thing to whole rows, so that it runs in vector registers.
    flat = cosines.reshape(-1)
    for k in range(len(flat)):
        flat[k] = exp(FOCUS * PER_PRODUCT * flat[k])
    shares = np.zeros(cosines.shape[1], f32)
    for k in range(len(state.sample)):
        shares[FIRST_ITEM + k] = 1 / len(state.sample)
    nearness = np.empty(len(rows), f32)
    for place in range(len(rows)):
        total = f32(0)
        for k in range(len(shares)):
            total += cosines[place, k] * shares[k]
        nearness[place] = total
    for place in range(len(rows)):
        nearness[place] = COSINE_SCALE / FOCUS * log(nearness[place])
    for place, record in enumerate(records):
        record.nearness = nearness[place]


@compiled
def _cosines(items: Items, rows: Ints, directions: Floats) -> Floats:
    """For each of the `rows`, its products with the `directions`, padded with zeros to whole registers.

    They are taken in 16-bit integers, which is twice as fast and right to about 5e-4. So they are too large
    until they are multiplied by `PER_PRODUCT`.
    """
    prefetch_rows(items.segments, rows[:BLOCK], items.dim)
    width = (len(directions) + LANES - 1) // LANES * LANES
    depth = (items.dim + 1) // 2
    cosines = np.empty((len(rows), width), f32)
    pairs = np.zeros((max(width, BLOCK), depth), np.int32)
    _fill_cosines(
        items, rows, directions, pairs, pairs.view(np.int16), np.empty((depth, width), np.int32), cosines
    )
    return cosines


@borrowing
def _fill_cosines(
    items: Items,
    rows: Ints,
    directions: Floats,
    pairs: NDArray[np.int32],
    integers: NDArray[np.int16],
    columns: NDArray[np.int32],
    cosines: Floats,
) -> None:
    """`pairs` and `integers` are two views of room for some vectors. `columns` is room for the directions."""
    for direction in range(len(directions)):
        for k in range(items.dim):
            integers[direction, k] = directions[direction, k] * INTEGER_LENGTH
    for first in range(0, columns.shape[1], LANES):
        for k in range(len(columns)):
            for lane in range(LANES):
                columns[k, np.uint64(first + lane)] = pairs[np.uint64(first + lane), k]
    for first in range(0, len(rows), BLOCK):
        block = rows[first : first + BLOCK]
        gather_directions(items, block, integers, INTEGER_LENGTH)
        prefetch_rows(items.segments, rows[first + BLOCK : first + 2 * BLOCK], items.dim)
        multiply(pairs[: len(block)], columns, cosines[first:])


@borrowing
def _add_counts(
    items: Items,
    rows: Ints,
    left: Floats,
    personal: bool,
    mean_value: float,
    records: Records,
    novelty: Floats,
) -> None:
    """In personal lists, an item that only the catalog knows passes for a typical one until it is shown."""
    segments = items.segments
    typical = items.typical
    for place, record in enumerate(records):
        if rows[place] == NO_ROW:
            novelty[place] = UNTAKEN
            continue
        segment = segment_of(segments, rows[place])
        local = rows[place] - segment["start"]
        counts = floats_at(segment["counts"], local, COUNTS_WIDTH * LIVES)
        shown = counts[SHOWN * LIVES + YEAR] * left[YEAR, place]
        lent = f32(0)
        if personal and is_described(segment, local):
            novelty[place], lent = optimism(shown), f32(1) / (f32(1) + shown)
        elif not personal and not counts[POSITIVE * LIVES + YEAR]:
            novelty[place] = UNTAKEN
        for life in range(LIVES):
            positives = max(
                counts[POSITIVE * LIVES + life] * left[life, place], lent * typical[POSITIVE, life]
            )
            record.positives[life] = record.many_positives[life] = positives
            record.shown[life] = max(
                counts[SHOWN * LIVES + life] * left[life, place], lent * typical[SHOWN, life]
            )
        if segment["covisits"]:
            covisits = floats_at(segment["covisits"], local, RELATION_COUNT)
            record.covisits = covisits[EARLIER] + covisits[LATER]
            record.lateness = (covisits[EARLIER] + f32(2)) / (covisits[LATER] + f32(2))
        if segment["outcomes"]:
            outcomes = floats_at(segment["outcomes"], local, OUTCOMES_WIDTH * LIVES)
            record.repeats = outcomes[REPEATS * LIVES + YEAR] * left[YEAR, place]
            record.goals_lately = outcomes[GOALS * LIVES + DAYS] * left[DAYS, place]
            record.goals = outcomes[GOALS * LIVES + MONTH] * left[MONTH, place]
            valued = outcomes[VALUED * LIVES + YEAR]
            if valued > 0 and mean_value:
                value = outcomes[VALUE_SUM * LIVES + YEAR] / valued
                record.item_value = (value - f32(mean_value)) / f32(STEPS_PER_DOUBLING)


@compiled
def _left_of_counts(items: Items, rows: Ints) -> Floats:
    """For each half-life and each of the `rows`, the share of its stored counts that has not decayed."""
    segments = items.segments
    ages = np.zeros(len(rows), f32)
    for place in range(len(rows)):
        if rows[place] != NO_ROW:
            segment = segment_of(segments, rows[place])
            ages[place] = max(
                items.now - integer_at(segment["counted_at"], rows[place] - segment["start"]), 0
            )
    left = np.empty((LIVES, len(rows)), f32)
    for life in range(LIVES):
        rate = DECAY_RATES[life]
        for place in range(len(rows)):
            left[life, place] = exp(max(-ages[place] * rate, f32(-20)))
    return left


@borrowing
def _add_ages(items: Items, rows: Ints, state: UserState, novelty: Floats, records: Records) -> None:
    """An item that passes for a typical one, and has had no event, is as old as the user's items are."""
    segments = items.segments
    now = items.now // 1000
    latest = _latest_taken(state.profile)["newest"] if state.profile.length else np.uint32(0)
    usual = 0
    for row in state.sample:
        usual += now - (_first_seen(segments, row) or now)
    usual //= max(len(state.sample), 1)
    for place, record in enumerate(records):
        first_seen = _first_seen(segments, rows[place])
        seconds = now - first_seen if first_seen else usual * (novelty[place] > 0)
        record.item_age = f32(max(seconds, 0)) / f32(86_400)
        record.launched = 0 < latest < first_seen


@borrowing
def _first_seen(segments: NDArray[np.void], row: int) -> int:
    if row == NO_ROW:
        return 0
    segment = segment_of(segments, row)
    return integer_at(segment["first_seen"], row - segment["start"]) if segment["first_seen"] else 0


@compiled
def _add_neighbours(items: Items, state: UserState, keys: Keys, records: Records) -> None:
    neighbourhood = state.neighbourhood
    entries = neighbourhood.entries
    totals = neighbourhood.totals
    taken = state.profile.taken
    places = state.places[: len(entries)]
    candidate_of = np.full(len(neighbourhood.keys), -1, np.int32)
    for place in range(len(keys)):
        candidate_of[entry_of(neighbourhood, keys[place])] = place
    candidate_of[0] = -1
    fast_total = slow_total = TINY
    for place in places:
        fast_total += taken[place].fast
        slow_total += taken[place].slow
    segments = items.segments
    wanted = np.empty(NEIGHBOURS + 1, np.uint8)
    for source in range(len(entries)):
        weights = neighbours_of(segments, state.rows[source])[1]
        count = np.uint64(0)
        for place in range(len(weights)):  # with no branch, as none could be predicted
            wanted[count] = place
            count += np.uint64(candidate_of[entries[source, place]] >= 0)
        fast = taken[places[source]].fast / fast_total
        slow = taken[places[source]].slow / slow_total
        per_later = f32(1) / totals[source, LATER]
        per_earlier = f32(1) / totals[source, EARLIER]
        per_basket = f32(1) / totals[source, BASKET]
        total = totals[source, LATER] + totals[source, EARLIER] + totals[source, BASKET]
        root = f32(1) / np.sqrt(total * f32(UNIT))
        for number in range(count):
            own = weights[wanted[number]]
            record = records[np.uint32(candidate_of[entries[source, wanted[number]]])]
            later = weight_of(own, LATER) * per_later
            earlier = weight_of(own, EARLIER) * per_earlier
            basket = weight_of(own, BASKET) * per_basket
            both = (weight_of(own, LATER) + weight_of(own, EARLIER) + weight_of(own, BASKET)) * root
            if source == 0:
                record.last_next = weight_of(own, NEXT) / totals[source, NEXT]
                record.last_later = later
                record.last_earlier = earlier
                record.last_basket = basket
                record.last_cosine_count = both
            elif source == 1:
                record.second_later = later
            record.fast_later += fast * later
            record.fast_earlier += fast * earlier
            record.slow_later += slow * later
            record.slow_earlier += slow * earlier
            record.slow_basket += slow * basket
            record.slow_cosine_count += slow * both
            record.agreeing += f32(1)
    for record in records:
        root = f32(1) / np.sqrt(f32(1) + record.positives[YEAR])
        record.last_cosine_count *= root
        record.slow_cosine_count *= root


@compiled
def _add_sequence(items: Items, latest: Ints, rows: Ints, records: Records) -> None:
    query = np.empty(EMBEDDING, f32)
    if len(items.encoder) and encode(items.encoder, gather_embeddings(items, latest), query):
        _add_logits(items.segments, query, rows, records)


@borrowing
def _add_logits(segments: NDArray[np.void], query: Floats, rows: Ints, records: Records) -> None:
    for place, record in enumerate(records):
        embedding = floats_at(embedding_address(segments, rows[place]), 0, EMBEDDING)
        record.sequence = (dot(embedding[:DIM], query) + embedding[DIM]) / LOGIT_SCALE
        record.sequence_bias = embedding[DIM]
        record.unrehearsed = not is_rehearsed(embedding)


@borrowing
def _add_history(profile: Profile, now: int, index: HashIndex, keys: Keys, records: Records) -> None:
    if not profile.length:
        return
    timed = _latest_taken(profile)["newest"] > 0
    own_keys = profile.keys
    for place, item in enumerate(profile.taken):
        candidate = index[probe(index, keys, own_keys[place])]
        if candidate < 0:
            continue
        record = records[candidate]
        record.returned = item.kinds >> RETURN & 1
        if not item.times:
            continue
        record.taken = 1
        record.taken_affinity = (record.own + record.recent + record.nearness) / 3
        record.had = item.goals > 0
        record.times = item.times - 1
        record.occasions = item.cycles
        record.taken_positives = record.positives[YEAR]
        record.taken_repeats = record.repeats
        record.goal_times = max(item.goals - 1, 0)
        record.fast_times = item.fast
        record.slow_times = item.slow
        record.slowest_times = item.slowest
        record.position = item.position
        record.is_last = item.position == 0
        record.age = max(now - int(item.newest), 0) / 3600 if timed else 0
        record.cycle = (np.int64(item.newest) - np.int64(item.oldest)) / 3600 / max(item.cycles, 1)
        record.favourite = item.kinds >> FAVOURITE & 1
        record.cart = item.kinds >> CART & 1
        record.purchase = item.kinds >> PURCHASE & 1
        record.value = _relative_value(item, profile.mean_value)


@compiled
def _relative_value(item: np.void, mean_value: float) -> float:
    return (item["value"] - mean_value) / STEPS_PER_DOUBLING if item["value"] else 0.0


@borrowing
def _add_impressions(impressions: np.void, now: int, keys: Keys, records: Records, fatigue: Floats) -> None:
    shown = impressions["shown"]
    times = impressions["shown_times"]
    shown_at = impressions["shown_at"]
    for entry in range(len(shown)):
        found = -1
        for place in range(len(keys) if times[entry] else 0):  # with no branch, for vector registers
            found = max(found, place if keys[place] >> np.uint64(32) == shown[entry] else -1)
        if found >= 0:
            pause = now - np.int64(shown_at[entry])
            records[found].ignored = np.int64(times[entry]) - (pause < UNANSWERED_SECONDS)
            if pause <= FORGOTTEN_SECONDS:
                fatigue[found] = FATIGUE * max(int(times[entry]) - PATIENCE, 0)


@borrowing
def _take_logarithms(features: Floats, records: Records) -> None:
    for place in range(len(features)):
        for k in range(len(PADDED_GAINS)):
            value = features[place, k]
            logged = log(f32(1) + PADDED_GAINS[k] * value)
            features[place, k] = logged if PADDED_GAINS[k] else value
    for record in records:  # with its square, the best age for a repeat can lie anywhere
        record.age_squared = record.age * record.age / f32(16)


@borrowing
def _add_mainstream(items: Items, sample: Ints, records: Records) -> None:
    """Some users take bestsellers and some rare items. The candidates' counts must be logarithms by now."""
    if not len(sample):
        return
    segments = items.segments
    total = f32(0)
    for row in sample:
        segment = segment_of(segments, row)
        counts = floats_at(segment["counts"], row - segment["start"], COUNTS_WIDTH * LIVES)
        total += log(f32(1) + counts[POSITIVE * LIVES + YEAR])
    mainstream = total / f32(len(sample))
    for record in records:
        record.mainstream = mainstream
        record.mainstream_gap = abs(record.many_positives[YEAR] - mainstream)
