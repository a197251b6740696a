"""Adding what a worker has learned to rows that other workers have changed since it took its copy."""

import numpy as np

from ...arrays import Columns, Floats
from ...embedstore.cache import Slots
from ...ranking.maths import compiled
from ...ranking.score import decayed
from ..ranker import neighbours
from ..spherical.traits import witnessed


def merge(columns: Columns, slots: Slots, before: Columns, after: Columns) -> None:
    """Make the change from `before` to `after` to these rows. Every field needs a rule here."""
    _join(columns["vector"], slots, before["vector"], after["vector"])
    # The sum also fades, and two workers may both have taken the same part off.
    sums = columns["adagrad"][slots]
    least = np.minimum(sums, after["adagrad"])
    columns["adagrad"][slots] = np.maximum(sums + after["adagrad"] - before["adagrad"], least)
    if "counts" in columns:
        _merge_counts(columns, slots, before, after)
        _merge_neighbours(columns, slots, before, after)
    if "witness" in columns:
        columns["witness"][slots] = witnessed(columns["witness"][slots], after["witness"])


def _merge_counts(columns: Columns, slots: Slots, before: Columns, after: Columns) -> None:
    changed = (after["counts"] != before["counts"]).any(axis=(1, 2)) | (
        after["counted_at"] != before["counted_at"]
    )
    counted = np.flatnonzero(changed)
    own = slots[counted]
    now = np.maximum(columns["counted_at"][own], after["counted_at"][counted])
    for name in ("counts", "outcomes"):
        start = decayed(before[name][counted], before["counted_at"][counted], now)
        ours = decayed(after[name][counted], after["counted_at"][counted], now)
        theirs = decayed(columns[name][own], columns["counted_at"][own], now)
        columns[name][own] = np.maximum(theirs + (ours - start), 0)
    columns["counted_at"][own] = now
    first_seen = columns["first_seen"][own]
    columns["first_seen"][own] = np.where(first_seen, first_seen, after["first_seen"][counted])


def _merge_neighbours(columns: Columns, slots: Slots, before: Columns, after: Columns) -> None:
    totals = columns["covisits"][slots]
    least = np.minimum(totals, after["covisits"])  # two workers may both have faded them
    columns["covisits"][slots] = np.maximum(totals + after["covisits"] - before["covisits"], least)
    neighbours.merge(columns, slots, before, after)


@compiled
def _join(vectors: Floats, slots: Slots, befores: Floats, afters: Floats) -> None:
    """Moves at right angles add up. Like moves do not: both workers corrected the same error."""
    theirs = np.empty(vectors.shape[1], np.float32)
    ours = np.empty(vectors.shape[1], np.float32)
    for i, slot in enumerate(slots):
        vector = vectors[slot]
        before = befores[i]
        after = afters[i]
        shared = np.float32(0)
        their_square = np.float32(1e-12)
        our_square = np.float32(1e-12)
        for k in range(len(vector)):
            theirs[k], ours[k] = vector[k] - before[k], after[k] - before[k]
            shared += theirs[k] * ours[k]
            their_square = their_square + theirs[k] ** 2
            our_square = our_square + ours[k] ** 2
        half = max(float(shared), 0.0) / 2
        kept = 1 - min(half / float(their_square), 1.0)
        dropped = min(half / float(our_square), 1.0)
        for k in range(len(vector)):
            vector[k] = after[k] + np.float32(kept) * theirs[k] - np.float32(dropped) * ours[k]
