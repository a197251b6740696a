"""Building a generation of the items from one commit, a segment at a time, so in bounded memory."""

import msgspec
import numpy as np

from ...arrays import Floats, Keys, match, union
from ...config.serving import IndexSettings
from ...embedstore.generation import Draft, Generation
from ...embedstore.generations import UnfitError
from ...embedstore.records import StoredTable
from ...ranking.score import decayed, head_start, trending
from .cells import SAMPLES_PER_CELL, find_centres
from .described import DescribedItems
from .index import largest, rows_of
from .metadata import IndexSegment, ItemIndexMetadata, ModelSnapshot
from .plan import UpdatePlan, plan_update
from .segments import SegmentWriter, Written, write_segments
from .tuning import Tuner

MAX_CELLS = 1024
LEAST_PER_CELL = 8
HEAD = 2048
"""Items of high prior suit so many tastes that they are searched together, whatever their direction."""
RESCORE_MS = 60_000
"""After this much event time, all items get a new prior, and search is tuned again."""
RESCORE_EVENTS_PER_ITEM = 0.25
"""The same happens after this many events for each item."""
LEAST_SPREAD = 0.01
"""A generation whose directions spread less than this is held back."""
SPREAD_SAMPLE = 100
"""The spread is measured only on at least this many items."""


class ItemBuilder:
    """Fills the draft of a generation with the items of one commit."""

    def __init__(
        self,
        items: DescribedItems,
        users: StoredTable,
        snapshot: ModelSnapshot,
        settings: IndexSettings,
        writer: SegmentWriter,
    ) -> None:
        self._items = items
        self._users = users
        self._settings = settings
        self._writer = writer
        self._metadata = ItemIndexMetadata(snapshot, segments=[], items=items.stored.info.rows, spread=1.0)

    def plan(self, earlier: Generation, changed: Keys) -> UpdatePlan | None:
        """What to keep of a generation since which the sorted keys `changed`. None if a full build is due."""
        metadata = self._metadata
        metadata.items = max(metadata.items, earlier.metadata(ItemIndexMetadata).items)  # until counted
        return plan_update(earlier, metadata, changed, self._items.has_traits)

    def size(self, plan: UpdatePlan | None) -> int:
        """About how many items `build` writes."""
        return len(plan.keys) if plan else max(self._metadata.items, len(self._items.listed))

    def build(self, draft: Draft, plan: UpdatePlan | None) -> ItemIndexMetadata:
        """Fill `draft` by the `plan`, or else with all items, and return its metadata."""
        if plan:
            self._update(draft, plan)
        else:
            self._build_in_full(draft)
        return self._metadata

    def _build_in_full(self, draft: Draft) -> None:
        metadata = self._metadata
        segments = self._note_spread(self._writer.write(draft, len(self._items.stored.parts)))
        metadata.items = sum(segment.rows for segment in segments)
        draft.append("centres", self._centres(draft, segments))
        self._add(draft, segments)
        self._tune(draft)
        metadata.full_build_scanned = metadata.scanned
        metadata.full_build_pairs = metadata.snapshot.pairs

    def _update(self, draft: Draft, plan: UpdatePlan) -> None:
        earlier = plan.earlier
        metadata = self._metadata
        before = earlier.metadata(ItemIndexMetadata)
        metadata.full_build_scanned = before.full_build_scanned
        metadata.full_build_pairs = before.full_build_pairs
        if self._is_recent(before):
            metadata.rescored = before.scoring
            metadata.typical_prior = before.typical_prior
            metadata.tunings = before.tunings
        if metadata.snapshot.traits != before.snapshot.traits:
            waiting = self._items.missing_from(earlier[f"{s.name}.keys"] for s in before.segments)
            plan = plan._replace(keys=union(plan.keys, waiting))
        self._keep(draft, plan)
        self._add(draft, self._note_spread([write_segments(draft, self._items.fetch(plan.keys))]))
        self._tune(draft)

    def patch(self, draft: Draft, earlier: Generation, changed: Keys) -> ItemIndexMetadata:
        """Fill `draft` with `earlier`, as of its own snapshot, and with the `changed` items that it lacks."""
        before = earlier.metadata(ItemIndexMetadata)
        self._metadata = metadata = msgspec.structs.replace(before, segments=[], rescored=before.scoring)
        new = changed[rows_of(changed, (earlier[f"{s.name}.keys"] for s in before.segments)) < 0]
        self._keep(draft, UpdatePlan(earlier, before.spans(), new))
        self._add(draft, write_segments(draft, self._items.fetch(new)).segments)
        return metadata

    def _is_recent(self, before: ItemIndexMetadata) -> bool:
        then = before.scoring
        now = self._metadata.snapshot
        learned = (now.events - then.events) / self._metadata.items
        return now.now - then.now < RESCORE_MS and learned < RESCORE_EVENTS_PER_ITEM

    def _keep(self, draft: Draft, plan: UpdatePlan) -> None:
        earlier = plan.earlier
        draft.share(earlier, "centres")
        for segment, span in plan.kept:
            self._metadata.segments.append(segment)
            draft.share(earlier, f"{segment.name}.")
            live = earlier["live"][span].copy()
            at, replaced = match(earlier[f"{segment.name}.keys"], plan.keys)
            live[at[replaced]] = False
            draft.append("live", live)
            if self._metadata.rescored:
                for name in ("prior", "trending"):
                    draft.append(name, earlier[name][span])
            else:
                self._score(draft, segment)

    def _note_spread(self, parts: list[Written]) -> list[IndexSegment]:
        """Measure how evenly the written directions cover the sphere. Returns the written segments."""
        if (learned := sum(part.learned for part in parts)) >= SPREAD_SAMPLE:
            self._metadata.spread = 1 - float(np.linalg.norm(sum(part.total for part in parts)) / learned)
        return [segment for part in parts for segment in part.segments]

    def _centres(self, draft: Draft, segments: list[IndexSegment]) -> Floats:
        """None where the items are searched exactly."""
        if self._metadata.items > self._settings.exact_items:
            vectors = draft.read(f"{segments[0].name}.vectors")
            sample = vectors[np.flatnonzero(vectors.any(axis=1))[: MAX_CELLS * SAMPLES_PER_CELL]]
            if count := min(int(self._metadata.items**0.5), MAX_CELLS, len(sample) // LEAST_PER_CELL):
                return find_centres(sample, count)
        return np.empty((0, self._metadata.snapshot.dim), np.float32)

    def _add(self, draft: Draft, segments: list[IndexSegment]) -> None:
        """All that is derived from the rows of new segments."""
        for name, kind in (("prior", "f4"), ("trending", "f4"), ("live", "?")):
            draft.append(name, np.empty(0, kind))  # there may be no items at all
        scored = []
        for segment in segments:
            draft.append("live", np.ones(segment.rows, bool))
            scored.append((segment.name, self._score(draft, segment)))
        if len(draft.read("centres")):
            self._writer.encode(draft, scored)
        live = np.flatnonzero(draft.read("live"))
        for name, head in (("prior", "head"), ("trending", "trending.head")):
            draft.append(head, largest(draft.read(name), live, HEAD))
        self._metadata.segments += segments
        self._metadata.items = len(live)

    def _score(self, draft: Draft, segment: IndexSegment) -> Floats:
        """Write what changes for every item as time passes and the weights change. Returns the priors."""
        metadata = self._metadata
        scoring = metadata.scoring
        counts, counted_at = (draft.read(f"{segment.name}.{name}") for name in ("counts", "counted_at"))
        counts = decayed(counts, counted_at, scoring.now)
        prior = scoring.weights.retrieval.prior(counts)
        draft.append("trending", trending(prior, counts))
        if metadata.typical_prior is None and counted_at.any():  # a segment is a fair sample
            metadata.typical_prior = float(np.median(prior[counted_at != 0]))
        if (described := draft.read(f"{segment.name}.described")).any():
            prior += described * head_start(prior, counts, metadata.typical_prior or 0.0)
        draft.append("prior", prior)
        return prior

    def _tune(self, draft: Draft) -> None:
        """Unless search is exact, or the tunings have been kept."""
        metadata = self._metadata
        if len(draft.read("centres")) and not metadata.tunings:
            tuner = Tuner(draft, metadata.segments)
            samples = tuner.samples(self._users, metadata.snapshot.weights.retrieval)
            metadata.tunings = tuner.tune(samples, self._settings.recall)


def check(metadata: ItemIndexMetadata, served: ItemIndexMetadata | None) -> None:
    """Raise `UnfitError` if a new generation should not replace the one that is `served`."""
    if metadata.spread < LEAST_SPREAD:
        raise UnfitError("the item vectors have collapsed to one point")
    lift = metadata.snapshot.lift
    earlier = served and served.snapshot.lift
    # Being worse than trending is part of the test, so that a lucky generation cannot block all later ones.
    if lift is not None and earlier and lift < min(earlier / 2, 0.8):
        raise UnfitError(f"its MRR is {lift:.2f} times that of trending, down from {earlier:.2f}")
