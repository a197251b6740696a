"""The first stage's search for one query: the best open rows by taste · direction + prior.

Rows lie in runs, in falling order of prior. A run is left as soon as even a well-aligned row of it could no
longer beat the k-th score so far. So one rule fits the work to the query, to k and to the filter.

In the head and in the nearest cells, "well-aligned" is a cosine of 1, which misses nothing. In any other cell
it is the cosine of a row that is closer to the taste than the cell's centre by a tuned angle. Rows are scored
by their codes, and in the end exactly if the rounding could have kept them from being among the best.

Which rows are open, and which are good, cannot be predicted. So rows are scored a block at a time, and the
bar, which k candidates are known to reach, is raised only now and then. A block is consecutive rows of the
head, which is in the cache, or the next open rows of any cells, so that they wait for memory together.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...arrays import Floats, Ints, Keys, Mask
from ...arrays.bits import trailing_zeros
from ...arrays.simd import CACHE_LINE, prefetch
from ...ranking.items import Items, floats_at, segment_of
from ...ranking.maths import SORTING_ROOM, HashIndex, dot, empty_index, f32, probe, sort_places
from .codes import LARGEST, TOGETHER, Codes, allocating, borrowing, code_products, longest_coordinate

NEAREST_CELLS = 2
PREFETCHED = 8
"""Vectors that are on their way from memory while one is scored."""
ROUNDING = f32(1.001)
BLOCK = 64
"""As many as an integer has bits."""
BISECTIONS = 10
WORD = 32
RUNS_AHEAD = 6
"""Runs whose first entries are on their way from memory while one is scanned."""
ENTRY = np.dtype([("row", "<i4"), ("step", "<f4"), ("prior", "<f4"), ("ceiling", "<f4")])
"""A row in a run. `ceiling` is the largest prior from here to the run's end."""
RUN = np.dtype([("first", "<i4"), ("count", "<i4"), ("codes", "<i8"), ("ceiling", "<f4")], align=True)
"""One segment's rows in one cell: where their entries are, and the address of their codes."""
_CANDIDATE = np.dtype([("row", "<i4"), ("prior", "<f4"), ("at_most", "<f4")])
_RUN_NUMBER = np.dtype([("cell", "<u4"), ("segment", "<u4")])
_PROGRESS = np.dtype(
    [
        ("candidates", "<i8"),
        ("due", "<i8"),  # the number of candidates at which the bar is raised next
        ("most", "<i8"),  # if more are left then, they are scored exactly
        ("bar", "<f4"),
        ("lowest", "<f4"),  # of the candidates' `at_least`
        ("highest", "<f4"),
    ],
    align=True,
)
Entries = NDArray[np.void]


class Head(NamedTuple):
    """One run of rows from anywhere in the index, with a copy of their codes."""

    entries: Entries
    codes: Codes


class Cells(NamedTuple):
    """The rows that are not in the head, by direction. It is valid only while the segments' codes live."""

    entries: Entries
    runs: NDArray[np.void]
    """By cell and segment."""
    centres: Codes
    centre_steps: Floats


class OpenEntries(NamedTuple):
    """Which of the cells' entries may be open, as bits in the entries' order. Searches fill it in as they go.

    Looking an entry's row up in a mask would miss the cache, and a narrow filter has that done very often.
    """

    mask: Mask
    words: NDArray[np.uint64]
    """`WORD` bits each, and the next one set. 0 until then, so threads can only write the same."""

    @classmethod
    def of(cls, cells: Cells, mask: Mask) -> "OpenEntries":
        return cls(mask, np.zeros(len(cells.entries) // WORD + 1, np.uint64))


class Scope(NamedTuple):
    """All that a search goes through, under one filter."""

    open_: Mask
    head: Head
    cells: Cells
    open_entries: OpenEntries
    angle: float
    """How much closer to a taste than its centre a cell's row is taken to be, at most. In radians."""
    trending: Floats
    """Each row's score for a request of which nothing is known."""
    most_trending: Ints
    """The first few open rows in that order."""
    most_open: int = 2**62
    """No more rows than this are open."""


class _Search(NamedTuple):
    """One query, and what has been found for it so far."""

    taste: Floats
    code: NDArray[np.int16]
    step: np.float32
    error: np.float32
    """The most by which a product of codes is off, for each unit of the row's step."""
    barred: Keys
    barred_index: HashIndex
    k: int
    progress: NDArray[np.void]
    """One record."""
    queue: Entries
    """The cells' rows that wait for a block to fill."""
    addresses: Ints
    """Of the queued rows' codes, and then room for those of a block of the head."""
    products: Floats
    candidates: NDArray[np.void]
    """The rows that may be among the best."""
    at_least: Floats
    """What each candidate scores at least."""
    sorting_room: NDArray[np.int32]
    order: Ints
    spare: NDArray[np.void]
    """Room for the best candidates while they are put in order."""


@allocating
def nearest(items: Items, scope: Scope, taste: Floats, barred: Ints, rows: Ints, scores: Floats) -> int:
    """Fill `rows` and `scores` with the best open rows but the `barred`, best first. Returns how many.

    The rest are left at -1 and -inf.
    """
    _clear(rows, scores)
    width = scope.head.codes.shape[1]
    step = longest_coordinate(taste) / f32(min(2**15 - 1, 2**31 // (LARGEST * width) - 1))
    code = np.zeros(width, np.int16)
    error = f32(0)
    for k in range(len(taste) if step else 0):
        code[k] = np.int32(np.rint(taste[k] / step))
        error += (abs(taste[k]) + step * f32(LARGEST)) * f32(0.5)
    keys = barred.view(np.uint64)
    index = empty_index(4 * len(keys))
    for place in range(len(keys)):
        index[probe(index, keys, keys[place])] = place
    queue = max(2 * BLOCK, len(scope.cells.centres)) + TOGETHER
    room = 3 * (len(rows) + BLOCK)
    search = _Search(
        taste=taste,
        code=code,
        step=step,
        error=error,
        barred=keys,
        barred_index=index,
        k=len(rows),
        progress=np.empty(1, _PROGRESS),
        queue=np.empty(BLOCK, ENTRY),
        addresses=np.empty(queue, np.int64),
        products=np.empty(queue, f32),
        candidates=np.empty(room, _CANDIDATE),
        at_least=np.empty(room, f32),
        sorting_room=np.empty(room + SORTING_ROOM, np.int32),
        order=np.empty(room, np.int64),
        spare=np.empty(len(rows), _CANDIDATE),
    )
    bounds = np.empty(len(scope.cells.centres), f32)
    count = _scan_all(items.segments, scope, search, bounds, np.empty(scope.cells.runs.size + 1, _RUN_NUMBER))
    for place in range(count):
        rows[place] = search.candidates[place].row
        scores[place] = search.at_least[place]
    return count


@borrowing
def trending(scope: Scope, rows: Ints, scores: Floats) -> int:
    """Like `nearest`, for a request of which nothing is known, and which so has nothing barred."""
    _clear(rows, scores)
    wanted = min(len(rows), scope.most_open)
    if wanted <= len(scope.most_trending):
        for place in range(wanted):
            rows[place] = scope.most_trending[place]
            scores[place] = scope.trending[rows[place]]
    else:
        for row in range(len(scope.open_)):
            if scope.open_[row] and scope.trending[row] > scores[-1]:
                _insert(rows, scores, row, scope.trending[row])
    return _filled(rows)


@borrowing
def _scan_all(
    segments: NDArray[np.void], scope: Scope, search: _Search, bounds: Floats, promising: NDArray[np.void]
) -> int:
    """Leave the best rows as the candidates, in order, and return their number.

    `bounds` is room for a number for each cell, and `promising` for each run.
    """
    progress = search.progress[0]
    progress.candidates = 0
    progress.due = search.k
    progress.most = 2 * search.k + BLOCK  # more stay only if their codes cannot tell them apart
    progress.bar = progress.highest = -np.inf
    progress.lowest = np.inf
    runs = scope.cells.runs
    length = np.sqrt(dot(search.taste, search.taste)) * ROUNDING
    _fill_cosines(scope.cells, search, length, bounds)
    # The nearest cells come first, so that the bar rises early. Then the head, and all others.
    queued = np.int64(0)  # with a literal, numba would compile the callee twice
    for _ in range(min(NEAREST_CELLS, len(bounds))):
        cell = _largest_place(bounds)
        bounds[cell] = -np.inf
        for segment in range(runs.shape[1]):
            queued = _scan_run(segments, scope, search, runs[cell, segment], queued, length)
    _scan_head(segments, scope, search, length)
    _cosines_to_bounds(bounds, scope.angle, length)
    count = 0
    bar = progress.bar
    for cell in range(len(bounds)):
        for segment in range(runs.shape[1]):
            promising[count].cell = cell
            promising[count].segment = segment
            count += runs[cell, segment].ceiling + bounds[cell] > bar
    for number in range(count):
        ahead = promising[min(number + RUNS_AHEAD, count - 1)]
        _prefetch_run(scope, runs[ahead.cell, ahead.segment])
        own = promising[number]
        if runs[own.cell, own.segment].ceiling + bounds[own.cell] > progress.bar:
            queued = _scan_run(segments, scope, search, runs[own.cell, own.segment], queued, bounds[own.cell])
    progress.due = progress.most = 0
    _admit(segments, scope.open_, search, search.queue[:queued], search.addresses)
    return progress.candidates


@borrowing
def _fill_cosines(cells: Cells, search: _Search, length: np.float32, cosines: Floats) -> None:
    """The cosine of the taste, which has this `length`, with each cell's centre."""
    for cell in range(len(cosines)):
        search.addresses[cell] = cells.centres.ctypes.data + cell * len(search.code)
    code_products(search.addresses, len(cosines), search.code, search.products)
    scale = search.step / max(length, f32(1e-30))
    for cell in range(len(cosines)):
        cosines[cell] = search.products[cell] * cells.centre_steps[cell] * scale


@borrowing
def _cosines_to_bounds(cosines: Floats, angle: float, length: np.float32) -> None:
    """To the largest product with the taste that each cell's rows are taken to have. -inf stays."""
    cos = f32(np.cos(angle))
    sin = f32(np.sin(angle))
    for cell in range(len(cosines)):
        cosine = cosines[cell]
        closer = cosine * cos + np.sqrt(abs(f32(1) - cosine * cosine)) * sin if cosine < cos else f32(1)
        cosines[cell] = length * closer if cosine > -np.inf else cosine


@borrowing
def _prefetch_run(scope: Scope, run: np.void) -> None:
    word = run["first"] // WORD
    if scope.open_entries.words[word] != np.uint64(1 << WORD):
        prefetch(scope.cells.entries.ctypes.data + run["first"] * scope.cells.entries.itemsize, CACHE_LINE)


@borrowing
def _scan_head(segments: NDArray[np.void], scope: Scope, search: _Search, bound: np.float32) -> None:
    """No row's product with the taste is above `bound`."""
    head = scope.head
    addresses = search.addresses[BLOCK:]
    for first in range(0, len(head.entries), BLOCK):
        if head.entries[first].ceiling + bound <= search.progress[0].bar:
            break
        for place in range(BLOCK):
            addresses[place] = head.codes.ctypes.data + (first + place) * len(search.code)
        _admit(segments, scope.open_, search, head.entries[first : first + BLOCK], addresses)


@borrowing
def _scan_run(
    segments: NDArray[np.void],
    scope: Scope,
    search: _Search,
    run: np.void,
    queued: np.int64,
    bound: np.float32,
) -> np.int64:
    """Add the open rows of a run to the `queued` ones, and return their new number.

    `bound` is the largest product with the taste that a row is taken to have.
    """
    entries = scope.cells.entries
    words = scope.open_entries.words
    width = len(search.code)
    first = int(run["first"])
    end = first + run["count"]
    least = search.progress[0].bar - bound
    for word in range(first // WORD, (end + WORD - 1) // WORD if end > first else 0):
        start = word * WORD
        if not words[word]:
            if entries[max(start, first)].ceiling <= least:
                break
            words[word] = _open_bits(entries[start : start + WORD], scope.open_entries.mask)
        in_run = ((1 << min(end - start, WORD)) - 1) & (-1 << max(first - start, 0))
        bits = np.int64(words[word]) & in_run
        while bits:
            place = start + trailing_zeros(bits)
            bits &= bits - 1
            if entries[np.uint64(place)].ceiling <= least:
                return queued
            search.queue[np.uint64(queued)] = entries[np.uint64(place)]
            search.addresses[np.uint64(queued)] = address = run["codes"] + (place - first) * width
            prefetch(address, width)
            queued += 1
            if queued == BLOCK:
                _admit(segments, scope.open_, search, search.queue, search.addresses)
                queued = np.int64(0)
                least = search.progress[0].bar - bound
    return queued


@borrowing
def _open_bits(entries: Entries, mask: Mask) -> np.int64:
    """One of `OpenEntries.words`."""
    bits = np.int64(1 << WORD)
    for place in range(len(entries)):
        bits |= np.int64(mask[np.uint32(entries[place].row)]) << place
    return bits


@borrowing
def _admit(segments: NDArray[np.void], open_: Mask, search: _Search, block: Entries, addresses: Ints) -> None:
    """Make candidates of the rows of a `block` that may be above the bar. Their codes lie at `addresses`."""
    progress = search.progress[0]
    products = search.products
    code_products(addresses, len(block), search.code, products)
    bar = progress.bar
    above = np.uint64(0)
    for place in range(len(block)):
        entry = block[place]
        products[place] = (products[place] * search.step + search.error) * entry.step + entry.prior
        above |= np.uint64(products[place] > bar) << np.uint64(place)
    count = np.uint64(progress.candidates)
    lowest = progress.lowest
    highest = progress.highest
    while above:
        bit = np.uint64(trailing_zeros(above))
        above &= above - np.uint64(1)
        entry = block[bit]
        row = np.uint64(np.uint32(entry.row))
        search.candidates[count].row = entry.row
        search.candidates[count].prior = entry.prior
        search.candidates[count].at_most = products[bit]
        search.at_least[count] = at_least = products[bit] - f32(2) * search.error * entry.step
        lowest = min(lowest, at_least)
        highest = max(highest, at_least)
        count += np.uint64(
            open_[row] & (search.barred_index[probe(search.barred_index, search.barred, row)] < 0)
        )
    progress.candidates = count
    progress.lowest = lowest
    progress.highest = highest
    if progress.candidates >= progress.due:
        _raise_bar(search)
        if progress.candidates > progress.most:
            _keep_best(segments, search)
        progress.due = progress.candidates + search.k // 2 + 1


@borrowing
def _raise_bar(search: _Search) -> None:
    """To nearly the most that k candidates score at least. Those that cannot reach it are dropped."""
    progress = search.progress[0]
    count = progress.candidates
    if count < search.k:
        return
    at_least = search.at_least
    bar = max(progress.bar, progress.lowest)
    too_high = progress.highest
    for _ in range(BISECTIONS):
        middle = (bar + too_high) * f32(0.5)
        reaching = np.int32(0)
        for place in range(count):
            reaching = np.int32(reaching + (at_least[place] >= middle))
        bar = middle if reaching >= search.k else bar
        too_high = too_high if reaching >= search.k else middle
    candidates = search.candidates
    kept = np.uint64(0)
    for place in range(count):
        is_kept = candidates[place].at_most >= bar
        candidates[kept] = candidates[place]
        at_least[kept] = at_least[place]
        kept += np.uint64(is_kept)
    progress.bar = bar
    progress.candidates = kept


@borrowing
def _keep_best(segments: NDArray[np.void], search: _Search) -> None:
    """Score the candidates exactly, and keep the best k in order."""
    progress = search.progress[0]
    count = progress.candidates
    candidates = search.candidates
    dim = len(search.taste)
    for place in range(count + PREFETCHED):
        if place < count:
            prefetch(_vector_address(segments, candidates[place].row, dim), 4 * dim)
        if place >= PREFETCHED:
            candidate = candidates[place - PREFETCHED]
            score = _product_at(_vector_address(segments, candidate.row, dim), search.taste) + candidate.prior
            search.at_least[place - PREFETCHED] = candidate.at_most = score
    sort_places(search.at_least[:count], search.sorting_room, search.order)
    progress.candidates = kept = min(count, search.k)
    for place in range(kept):
        search.spare[place] = candidates[search.order[place]]
    for place in range(kept):
        candidates[place] = search.spare[place]
        search.at_least[place] = candidates[place].at_most
    if kept == search.k:
        progress.bar = search.at_least[kept - 1]


@borrowing
def _vector_address(segments: NDArray[np.void], row: int, dim: int) -> int:
    segment = segment_of(segments, row)
    return segment["vector"] + (row - segment["start"]) * 4 * dim


@allocating
def _product_at(address: int, taste: Floats) -> np.float32:
    return dot(taste, floats_at(address, 0, len(taste)))


@borrowing
def _insert(rows: Ints, scores: Floats, row: int, score: np.float32) -> None:
    """In place of the last. Of equal scores, the earlier stays ahead."""
    place = np.uintp(len(rows) - 1)  # unsigned, or each index is checked for its sign
    one = np.uintp(1)
    while place and scores[place - one] < score:
        rows[place] = rows[place - one]
        scores[place] = scores[place - one]
        place -= one
    rows[place] = row
    scores[place] = score


@borrowing
def _clear(rows: Ints, scores: Floats) -> None:
    for place in range(len(rows)):
        rows[place] = -1
        scores[place] = -np.inf


@borrowing
def _filled(rows: Ints) -> int:
    count = 0
    for row in rows:
        count += row >= 0
    return count


@borrowing
def _largest_place(values: Floats) -> int:
    best = 0
    for place in range(len(values)):
        if values[place] > values[best]:
            best = place
    return best
