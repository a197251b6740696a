"""What a new generation keeps of the last one. It rewrites little at a time, so no new item waits long."""

from typing import NamedTuple

import numpy as np

from ...arrays import Keys, union
from ...embedstore.generation import Generation
from .metadata import IndexSegment, ItemIndexMetadata

SEGMENT_BYTES = 2**27
"""A segment is closed when its vectors reach this size."""
SEGMENT_ROWS = 400_000
"""It is also closed when it has this many rows."""
MAX_CHANGED_SHARE = 0.5
"""When more of the items have changed, a full build is no dearer."""
LEAST_LIVE_SHARE = 0.6
"""A segment is rewritten when fewer of its rows are still in use."""
MAX_SLOWDOWN = 4
"""A full build follows when search has become this many times slower than after the last one."""
DRIFT_PAIRS = 500
"""With traits, a full build also follows this many learned pairs for each item."""


class UpdatePlan(NamedTuple):
    """The segments that a new generation keeps, and the items that it writes anew."""

    earlier: Generation
    kept: list[tuple[IndexSegment, slice]]
    """Each with its rows in the earlier generation."""
    keys: Keys
    """Sorted, of the items to write."""


def segment_rows(dim: int) -> int:
    """The most rows in one segment, for vectors of length `dim`."""
    return min(SEGMENT_BYTES // (4 * dim), SEGMENT_ROWS)


def plan_update(
    earlier: Generation, metadata: ItemIndexMetadata, changed: Keys, has_traits: bool
) -> UpdatePlan | None:
    """None where a full build is needed, or is no dearer."""
    before = earlier.metadata(ItemIndexMetadata)
    if not before.tunings or before.snapshot.removed != metadata.snapshot.removed or _is_worn(before):
        return None
    # Traits move the items that nobody touches, at first fast.
    drift = min(before.full_build_pairs // 2, DRIFT_PAIRS * metadata.items)
    if has_traits and metadata.snapshot.pairs - before.full_build_pairs > drift:
        return None
    if len(changed) > MAX_CHANGED_SHARE * metadata.items:
        return None
    spans = before.spans()
    living = {segment.name: np.count_nonzero(earlier["live"][span]) for segment, span in spans}
    kept = []
    room = max(segment_rows(metadata.snapshot.dim), 2 * len(changed))
    # Merging segments of like size keeps them few, and rewrites an item only now and then.
    for segment, span in sorted(spans, key=lambda each: living[each[0].name]):
        live = living[segment.name]
        alike = live <= 2 * len(changed)
        hollow = live < LEAST_LIVE_SHARE * segment.rows
        if (alike and len(changed) + live <= room) or (hollow and len(changed) <= room):
            changed = union(changed, earlier[f"{segment.name}.keys"][earlier["live"][span]])
        else:
            kept.append((segment, span))
    return UpdatePlan(earlier, sorted(kept, key=lambda each: each[1].start), changed)


def _is_worn(metadata: ItemIndexMetadata) -> bool:
    """The items have outgrown or left the cells' centres, or their order by prior has gone stale."""
    return metadata.scanned > MAX_SLOWDOWN * metadata.full_build_scanned
