"""Searching one generation of the items.

Items lie in segments, each sorted by key. A later segment replaces an earlier one's row of the same key, so a
new generation need only add what changed. A row is an item's place in all the segments laid end to end.
"""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple, get_args

import numpy as np
from numpy.typing import NDArray

from ...arrays import Floats, Ints, Keys, Mask, match
from ...arrays.paging import page_in
from ...arrays.texts import Texts
from ...embedstore.generation import Generation
from ...ranking.items import ItemView
from ...ranking.score import decayed
from .cells import Encoded, cells_of
from .codes import quantise
from .described import COPIED
from .metadata import IndexSegment, ItemIndexMetadata, Purpose
from .scan import ENTRY, Head, OpenEntries, Scope

FEW_OPEN = 8192
"""When a filter leaves no more items, they get a head of their own, which is faster as well as exact."""
TRENDING = 128
TYPICAL_SAMPLE = 2048
Arrays = Mapping[str, NDArray[Any]]
"""The arrays of a generation's segments, by name."""
_PURPOSES = get_args(Purpose)


class Selection(NamedTuple):
    """The rows that may be served."""

    mask: Mask
    trending: Keys
    """The keys of the first few open items of the trending list."""
    scopes: dict[Purpose, Scope]
    """What `scan.nearest` and `scan.trending` take."""


class ItemIndex:
    """An open generation of the items. Its rows are those of its segments, end to end."""

    def __init__(self, generation: Generation, earlier: "ItemIndex | None" = None) -> None:
        """In place of an `earlier` one, it takes over the segments that they share, and pages in the rest."""
        self.generation = generation
        self.metadata = generation.metadata(ItemIndexMetadata)
        self.prior, self.trending, self.live = (generation[name] for name in ("prior", "trending", "live"))
        segments = self.metadata.segments
        arrays = _segment_arrays(generation, segments, earlier.arrays if earlier else {})
        self.arrays: Arrays = arrays
        if earlier:
            page_in(array for name, array in arrays.items() if name not in earlier.arrays)
        self._starts = [span.start for _, span in self.metadata.spans()]
        self._vectors = [arrays[f"{segment.name}.vectors"] for segment in segments]
        self._ids = Texts([(arrays[f"{s.name}.ids.offsets"], arrays[f"{s.name}.ids"]) for s in segments])
        self.keys = np.concatenate([np.empty(0, np.uint64), *(arrays[f"{s.name}.keys"] for s in segments)])
        self._view = _view_of(arrays, self.metadata, self.keys, self.live)
        self.items = self._view.items
        """What the kernels of `ranking` take."""
        centres = generation["centres"]
        self._no_cells = self._cells = cells_of(centres, [], self.prior, 0)
        if self.metadata.tunings:
            head = generation["head"]
            least = self.prior[head[-1]]
            self._head = self._head_of(head[self.prior[head] > least])
            encoded = [Encoded.read(arrays.__getitem__, segment.name) for segment in segments]
            self._cells = cells_of(centres, encoded, self.prior, least)
        else:
            self._head = self._head_of(np.flatnonzero(self.live))

    def locate(self, keys: Keys) -> Ints:
        """The row of each key; -1 for one that is not here."""
        return self._view.locate(keys)

    def ids(self, rows: Ints) -> NDArray[np.object_]:
        """The item's id for each of the `rows`."""
        return np.fromiter(self._ids[rows], object, len(rows))

    def vectors(self, rows: Ints) -> Floats:
        """The vector of each of the `rows`."""
        vectors = np.empty((len(rows), self.metadata.snapshot.dim), np.float32)
        for own, places, local in self._by_segment(rows):
            vectors[places] = own[local]
        return vectors

    def select(self, mask: Mask, rows: Ints | None = None) -> Selection:
        """Prepare for searches among only the rows where `mask` is true. Their sorted `rows` save a pass."""
        tunings = self.metadata.tunings
        count = int(np.count_nonzero(mask)) if rows is None else len(rows)
        head = self._head
        cells = self._cells
        if tunings and count <= FEW_OPEN:
            head = self._head_of(rows := np.flatnonzero(mask) if rows is None else rows)
            cells = self._no_cells
        most_trending = self.generation["trending.head"]
        most_trending = most_trending[mask[most_trending]]
        if len(most_trending) < min(TRENDING, count):
            most_trending = largest(self.trending, np.flatnonzero(mask) if rows is None else rows, TRENDING)
        return self._selection(
            Scope(mask, head, cells, OpenEntries.of(cells, mask), 0.0, self.trending, most_trending, count)
        )

    def only(self, selection: Selection, rows: Ints) -> Selection:
        """The `selection`, narrowed to these `rows`."""
        rows = np.unique(rows[selection.mask[rows]])
        mask = np.zeros(len(selection.mask), bool)
        mask[rows] = True
        return self.select(mask, rows)

    def without(self, selection: Selection, rows: Ints) -> Selection:
        """The `selection`, less these `rows`."""
        mask = selection.mask.copy()
        mask[rows] = False
        scope = selection.scopes["recommend"]
        first = scope.most_trending[: 2 * TRENDING]
        left = first[mask[first]]
        if len(left) < len(first) * 3 // 4:
            return self.select(mask)
        return self._selection(scope._replace(open_=mask, most_trending=left))

    def _selection(self, scope: Scope) -> Selection:
        tunings = self.metadata.tunings
        scopes = {
            purpose: scope._replace(angle=tunings[purpose].angle) if tunings else scope
            for purpose in _PURPOSES
        }
        return Selection(scope.open_, self.keys[scope.most_trending[:TRENDING]], scopes)

    def _head_of(self, rows: Ints) -> Head:
        rows = largest(self.prior, rows, len(rows))
        entries = np.empty(len(rows), ENTRY)
        entries["row"] = rows
        entries["prior"] = entries["ceiling"] = self.prior[rows]
        codes = np.empty((len(rows), self._no_cells.centres.shape[1]), np.int8)
        for vectors, places, local in self._by_segment(rows):
            codes[places], entries["step"][places] = quantise(vectors, local)
        return Head(entries, codes)

    def _by_segment(self, rows: Ints) -> Iterator[tuple[Floats, Ints, Ints]]:
        """The vectors of each segment that has any of the `rows`, and their places in `rows` and in it."""
        numbers = np.searchsorted(self._starts, rows, "right") - 1
        for number in np.bincount(numbers).nonzero()[0].tolist():
            [places] = (numbers == number).nonzero()
            yield self._vectors[number], places, rows[places] - self._starts[number]


def largest(values: Floats, rows: Ints, count: int) -> Ints:
    """The `count` of these `rows` that have the largest `values`, largest first. Ties keep their order."""
    own = values[rows]
    if len(rows) > count:
        least = np.partition(own, -count)[-count]
        kept = np.r_[np.flatnonzero(own > least), np.flatnonzero(own == least)[:count]][:count]
        rows = rows[kept]
        own = own[kept]
    return rows[np.argsort(-own, kind="stable")]


def rows_of(keys: Keys, segments: Iterable[Keys]) -> Ints:
    """Among the keys of these segments; -1 for one that is in none."""
    rows = np.full(len(keys), -1)
    start = 0
    for own in segments:
        at, found = match(own, keys)
        rows[found] = start + at[found]
        start += len(own)
    return rows


def _segment_arrays(generation: Generation, segments: list[IndexSegment], known: Arrays) -> Arrays:
    """By name. A segment never changes, so those that are `known` stand in for the generation's own."""
    prefixes = tuple(f"{segment.name}." for segment in segments)
    names = (name for name in generation.manifest.arrays if name.startswith(prefixes))
    return {name: known.get(name, generation[name]) for name in names}


def _view_of(arrays: Arrays, metadata: ItemIndexMetadata, keys: Keys, live: Mask) -> ItemView:
    """A segment that format 2 wrote has no neighbours or outcomes."""
    names = {"vector": "vectors", "described": "described"} | {name: name for name in COPIED}
    segments = [
        {
            column: arrays[f"{segment.name}.{name}"]
            for column, name in names.items()
            if f"{segment.name}.{name}" in arrays
        }
        for segment in metadata.segments
    ]
    snapshot = metadata.snapshot
    typical = None
    if segments:  # rows lie in hash order, so the first are a fair sample
        first = {name: column[:TYPICAL_SAMPLE] for name, column in segments[0].items()}
        counts = decayed(first["counts"], first["counted_at"], snapshot.now)[first["counted_at"] != 0]
        typical = np.median(counts, axis=0) if len(counts) else None
    rows = np.flatnonzero(live)
    return ItemView(keys, rows, segments, snapshot.dim, snapshot.now, snapshot.weights.encoder, typical)
