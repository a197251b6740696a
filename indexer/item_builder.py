"""Building a generation of the items from one commit, a segment at a time, so in bounded memory."""

import secrets
from collections.abc import Iterable, Iterator

import numpy as np

from ..config.serving import IndexSettings
from ..embedstore.records import Keys, Rows, StoredTable
from ..ranking.rows import POSITIVE
from ..ranking.score import Floats, decayed
from .generation import Draft, Generation
from .generations import UnfitError
from .item_facts import Basis, Facts, Segment, Tuning
from .item_index import match
from .item_tuning import Tuner, sample_queries, units
from .top import Ints, Mask

SEGMENT_BYTES, SEGMENT_ROWS = 2**27, 400_000
MAX_CELLS, LEAST_PER_CELL = 1024, 8
HEAD = 2048
"""Items of high prior suit too many tastes to be found by direction, so they are always scored."""
FETCH_CHUNK = 16_384
MAX_CHANGED_SHARE = 0.5
RESCORE_MS, RESCORE_EVENTS_PER_ITEM = 60_000, 0.05
"""After this much event time or learning, all items get a new prior, and search is tuned again."""
RECALL_SLACK = 0.02
LEAST_SPREAD, JUDGED_ITEMS = 0.01, 100


class ItemBuilder:
    def __init__(self, items: StoredTable, users: StoredTable, basis: Basis, settings: IndexSettings) -> None:
        self._items, self._users, self._settings = items, users, settings
        self._facts = Facts(basis, [], items.info.rows, 1.0)

    def build(self, draft: Draft, earlier: Generation | None, changed: Keys | None) -> Facts:
        """`changed` holds the sorted keys of the items that may differ from `earlier`, if they are known."""
        facts = self._facts
        if earlier and changed is not None and (plan := self._plan(earlier, changed)):
            kept, keys = plan
            for prefix in ("centres", *(f"{segment.name}." for segment in kept)):
                draft.share(earlier, prefix)
            chunks = (keys[start : start + FETCH_CHUNK] for start in range(0, len(keys), FETCH_CHUNK))
            new = self._write(draft, (self._items.fetch(some)[1] for some in chunks), base=False)
            if self._is_recent(before := earlier.facts(Facts)):
                facts.rescored, facts.tunings = before.scoring, before.tunings
        else:
            kept, new = [], self._write(draft, self._items.scan(), base=True)
            draft.append("centres", self._centres(draft, new))
        facts.segments = kept + new
        self._score(draft, earlier, len(kept) if facts.rescored else 0)
        if len(centres := draft.read("centres")):
            self._encode(draft, centres, new)
            facts.tunings = facts.tunings or self._tune(draft)
        return facts

    def _plan(self, earlier: Generation, changed: Keys) -> tuple[list[Segment], Keys] | None:
        """The segments to keep and the keys to write, or None where a full build is needed or no dearer."""
        before, facts = earlier.facts(Facts), self._facts
        if not before.tunings or before.basis.removed != facts.basis.removed:
            return None
        kept = list(before.segments)
        if before.recall < self._settings.recall - RECALL_SLACK and not (kept[-1].base or before.rescored):
            return None  # the priors inside old codes have gone stale
        # Merging segments of like size keeps them few, and rewrites an item only now and then.
        while not kept[-1].base and kept[-1].rows <= 2 * len(changed):
            changed = np.union1d(changed, earlier[f"{kept.pop().name}.keys"])
        added = len(changed) + sum(segment.rows for segment in kept if not segment.base)
        return (kept, changed) if added <= MAX_CHANGED_SHARE * facts.items else None

    def _is_recent(self, before: Facts) -> bool:
        then, now = before.scoring, self._facts.basis
        learned = (now.events - then.events) / self._facts.items
        return now.now - then.now < RESCORE_MS and learned < RESCORE_EVENTS_PER_ITEM

    def _write(self, draft: Draft, chunks: Iterable[Rows], *, base: bool) -> list[Segment]:
        segments: list[Segment] = []
        dim = self._facts.basis.dim
        total, learned = np.zeros(dim), 0
        for rows in filter(lambda rows: len(rows.keys), chunks):
            if not segments or segments[-1].rows >= min(SEGMENT_BYTES // (4 * dim), SEGMENT_ROWS):
                segments.append(Segment(secrets.token_hex(6), 0, base))  # readers know a segment by its name
            name, vectors = segments[-1].name, units(rows)
            if not (np.isfinite(rows.fields["vector"]).all() and np.isfinite(rows.fields["counts"]).all()):
                raise UnfitError("some vectors or counts are not finite")
            draft.append(f"{name}.keys", rows.keys)
            draft.append_texts(f"{name}.ids", rows.ids)
            draft.append(f"{name}.vectors", vectors)
            draft.append(f"{name}.counts", rows.fields["counts"])
            draft.append(f"{name}.counted_at", rows.fields["counted_at"])
            segments[-1].rows += len(rows.keys)
            total, learned = total + vectors.sum(axis=0), learned + np.count_nonzero(rows.fields["adagrad"])
        if learned >= JUDGED_ITEMS:
            self._facts.spread = 1 - float(np.linalg.norm(total) / learned)
        return segments

    def _centres(self, draft: Draft, segments: list[Segment]) -> Floats:
        """None where the items are searched exactly."""
        if self._facts.items > self._settings.exact_items:
            from .approximate import SAMPLES_PER_CELL, find_centres  # faiss is slow to import

            vectors = draft.read(f"{segments[0].name}.vectors")
            sample = vectors[np.flatnonzero(vectors.any(axis=1))[: MAX_CELLS * SAMPLES_PER_CELL]]
            if count := min(int(self._facts.items**0.5), MAX_CELLS, len(sample) // LEAST_PER_CELL):
                return find_centres(sample, count)
        return np.empty((0, self._facts.basis.dim), np.float32)

    def _score(self, draft: Draft, earlier: Generation | None, unchanged: int) -> None:
        """Write each row's prior and trend, those of the first `unchanged` segments as they were."""
        segments, blend = self._facts.segments, self._facts.scoring.blend
        copied = sum(segment.rows for segment in segments[:unchanged])
        for name in ("prior", "trending"):
            draft.append(name, earlier[name][:copied] if earlier else np.empty(0, np.float32))
        for segment in segments[unchanged:]:
            counts = self._counts(draft, segment)
            draft.append("prior", blend.prior(counts))
            # The longest half-life orders the items that have all gone quiet.
            draft.append("trending", counts[:, POSITIVE, blend.half_life] + 1e-6 * counts[:, POSITIVE, -1])
        draft.append("live", live := np.concatenate([np.empty(0, bool), *_liveness(draft, segments)]))
        for name, head in (("prior", "head"), ("trending", "trending.head")):
            draft.append(head, _largest(draft.read(name), live))

    def _encode(self, draft: Draft, centres: Floats, segments: list[Segment]) -> None:
        from .approximate import encode

        for segment in segments:
            prior = self._facts.scoring.blend.prior(self._counts(draft, segment))
            codes, cells = encode(centres, draft.read(f"{segment.name}.vectors"), prior)
            draft.append(f"{segment.name}.codes", codes)
            draft.append(f"{segment.name}.cells", cells)

    def _tune(self, draft: Draft) -> list[Tuning]:
        tuner, target = Tuner(draft, self._facts.segments), self._settings.recall
        similar, recommend = sample_queries(self._items, self._users, self._facts.basis.blend)
        return [tuner.tune(similar, target, with_prior=False), tuner.tune(recommend, target, with_prior=True)]

    def _counts(self, draft: Draft, segment: Segment) -> Floats:
        counts, counted_at = (draft.read(f"{segment.name}.{name}") for name in ("counts", "counted_at"))
        return decayed(counts, counted_at, self._facts.scoring.now)


def check(facts: Facts, served: Facts | None) -> None:
    if facts.spread < LEAST_SPREAD:
        raise UnfitError("the item vectors have collapsed to one point")
    lift, earlier = facts.basis.lift, served and served.basis.lift
    # Being worse than trending is part of the test, so that a lucky generation cannot block all later ones.
    if lift is not None and earlier and lift < min(earlier / 2, 0.8):
        raise UnfitError(f"its MRR is {lift:.2f} times that of trending, down from {earlier:.2f}")


def _liveness(draft: Draft, segments: list[Segment]) -> Iterator[Mask]:
    """For each segment, the rows that no later one replaces."""
    for number, segment in enumerate(segments):
        live, keys = np.ones(segment.rows, bool), draft.read(f"{segment.name}.keys")
        for later in segments[number + 1 :]:
            if not later.base:
                at, found = match(keys, draft.read(f"{later.name}.keys"))
                live[at[found]] = False
        yield live


def _largest(values: Floats, live: Mask) -> Ints:
    """The `HEAD` live rows of the largest values, largest first."""
    values[~live] = -np.inf
    least = np.partition(values, -HEAD)[-HEAD] if len(values) > HEAD else -np.inf
    rows = np.r_[np.flatnonzero(values > least), np.flatnonzero((values == least) & live)[:HEAD]][:HEAD]
    return rows[np.argsort(-values[rows], kind="stable")]
