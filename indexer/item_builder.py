"""Building a generation of the items from one commit, a segment at a time, so in bounded memory."""

from collections.abc import Iterable, Iterator

import numpy as np

from ..config.serving import IndexSettings
from ..embedstore.records import Keys, Rows, StoredTable
from ..ranking.rows import POSITIVE
from ..ranking.score import TASTES, Floats, decayed, directions
from .generation import Draft, Generation
from .generations import UnfitError
from .item_index import Basis, Facts, Segment, match
from .top import Ints

SEGMENT_BYTES, SEGMENT_ROWS = 2**27, 400_000
LEAST_APPROXIMATE = 4096
HEAD, TRENDING_HEAD = 256, 2048
"""Items of high prior suit too many tastes to be found by direction, so they are always scored."""
FETCH_CHUNK, SAMPLE_USERS = 16_384, 32
MAX_CHANGED_SHARE = 0.5
LEAST_SPREAD, JUDGED_ITEMS = 0.01, 100


class ItemBuilder:
    def __init__(self, items: StoredTable, users: StoredTable, basis: Basis, settings: IndexSettings) -> None:
        self._items, self._basis, self._settings = items, basis, settings
        self._large = items.info.rows > settings.exact_items
        self._tastes = np.empty((0, basis.dim), np.float32)
        if self._large and (sample := next(users.scan(), None)):
            self._tastes = _directions(sample)[:SAMPLE_USERS] * np.float32(sum(basis.blend.weights[:TASTES]))
        self._direction_sum, self._learned = np.zeros(basis.dim), 0

    def build(self, draft: Draft, earlier: Generation | None, changed: Keys | None) -> Facts:
        """`changed` holds the sorted keys of the items that may differ from `earlier`, if they are known."""
        segments = self._add(draft, earlier, changed) if earlier and changed is not None else None
        if segments is None:
            segments = self._write(draft, self._items.scan(), base=True)
        self._score(draft, segments)
        mean = np.linalg.norm(self._direction_sum) / self._learned if self._learned >= JUDGED_ITEMS else 0
        return Facts(self._basis, segments, self._items.info.rows, 1 - float(mean))

    def _add(self, draft: Draft, earlier: Generation, changed: Keys) -> list[Segment] | None:
        """The earlier segments and the changes, or None where a full build is needed or no dearer."""
        facts = earlier.facts(Facts)
        kept = list(facts.segments)
        # Merging segments of like size keeps them few, and rewrites an item only now and then.
        while kept and not kept[-1].base and kept[-1].rows <= 2 * len(changed):
            changed = np.union1d(changed, earlier[f"{kept.pop().name}.keys"])
        added = len(changed) + sum(segment.rows for segment in kept if not segment.base)
        if not self._large or facts.basis.removed != self._basis.removed:
            return None
        if added > MAX_CHANGED_SHARE * self._items.info.rows:
            return None
        for segment in kept:
            draft.share(earlier, f"{segment.name}.")
        chunks = (changed[start : start + FETCH_CHUNK] for start in range(0, len(changed), FETCH_CHUNK))
        return kept + self._write(draft, (self._items.fetch(keys)[1] for keys in chunks), base=False)

    def _write(self, draft: Draft, chunks: Iterable[Rows], *, base: bool) -> list[Segment]:
        segments: list[Segment] = []
        limit = min(SEGMENT_BYTES // (4 * self._basis.dim), SEGMENT_ROWS)
        for rows in filter(lambda rows: len(rows.keys), chunks):
            if not segments or segments[-1].rows >= limit:
                segments.append(Segment(f"{draft.number}-{len(segments)}", 0, base))
            name, vectors = segments[-1].name, _directions(rows)
            if not (np.isfinite(rows.fields["vector"]).all() and np.isfinite(rows.fields["counts"]).all()):
                raise UnfitError("some vectors or counts are not finite")
            draft.append(f"{name}.keys", rows.keys)
            draft.append_texts(f"{name}.ids", rows.ids)
            draft.append(f"{name}.vectors", vectors)
            draft.append(f"{name}.counts", rows.fields["counts"])
            draft.append(f"{name}.counted_at", rows.fields["counted_at"])
            segments[-1].rows += len(rows.keys)
            self._direction_sum += vectors.sum(axis=0)
            self._learned += int(np.count_nonzero(rows.fields["adagrad"]))
        for segment in segments:
            if self._large and segment.rows >= LEAST_APPROXIMATE:
                self._approximate(draft, segment)
        return segments

    def _approximate(self, draft: Draft, segment: Segment) -> None:
        from .approximate import build  # faiss takes a third of a second to import

        prior = self._basis.blend.prior(self._counts(draft, segment))
        vectors = draft.read(f"{segment.name}.vectors")
        tuned = build(vectors, prior, _largest(prior, HEAD), self._tastes, self._settings.recall)
        draft.append(f"{segment.name}.cells", tuned.serialized)
        segment.probes, segment.recall = tuned.probes, tuned.recall

    def _score(self, draft: Draft, segments: list[Segment]) -> None:
        """What changes for every item as time passes and the blend learns. It needs no store."""
        blend, start = self._basis.blend, 0
        for name, kind in (("prior", "f4"), ("trending", "f4"), ("live", "?"), ("head", "i8")):
            draft.append(name, np.empty(0, kind))
        leaders, leading = np.empty(0, np.int64), np.empty(0, np.float32)
        for segment, live in zip(segments, _liveness(draft, segments), strict=True):
            counts = self._counts(draft, segment)
            # The longest half-life orders the items that have all gone quiet.
            trending = counts[:, POSITIVE, blend.half_life] + np.float32(1e-6) * counts[:, POSITIVE, -1]
            draft.append("prior", prior := blend.prior(counts))
            draft.append("trending", trending)
            draft.append("live", live)
            if segment.probes:
                draft.append("head", start + _largest(np.where(live, prior, -np.inf), HEAD))
            best = _largest(trending, TRENDING_HEAD)
            leaders, leading = np.r_[leaders, start + best], np.r_[leading, trending[best]]
            start += segment.rows
        draft.append("trending.head", leaders[np.argsort(-leading, kind="stable")[:TRENDING_HEAD]])

    def _counts(self, draft: Draft, segment: Segment) -> Floats:
        return decayed(
            *(draft.read(f"{segment.name}.{name}") for name in ("counts", "counted_at")), self._basis.now
        )


def check(facts: Facts, served: Facts | None) -> None:
    if facts.spread < LEAST_SPREAD:
        raise UnfitError("the item vectors have collapsed to one point")
    lift, earlier = facts.basis.lift, served and served.basis.lift
    # Being worse than trending is part of the test, so that a lucky generation cannot block all later ones.
    if lift is not None and earlier and lift < min(earlier / 2, 0.8):
        raise UnfitError(f"its MRR is {lift:.2f} times that of trending, down from {earlier:.2f}")


def _liveness(draft: Draft, segments: list[Segment]) -> Iterator[np.ndarray]:
    """For each segment, the rows that no later one replaces."""
    for number, segment in enumerate(segments):
        live, keys = np.ones(segment.rows, bool), draft.read(f"{segment.name}.keys")
        for later in segments[number + 1 :]:
            if not later.base:
                at, found = match(keys, draft.read(f"{later.name}.keys"))
                live[at[found]] = False
        yield live


def _directions(rows: Rows) -> Floats:
    return directions(*(np.ascontiguousarray(rows.fields[name]) for name in ("vector", "adagrad")))


def _largest(values: Floats, count: int) -> Ints:
    return np.argpartition(-values, count)[:count] if count < len(values) else np.arange(len(values))
