"""A window of the event log as each user's sequence of items, and the examples that are cut from those."""

from typing import NamedTuple

import numpy as np
import polars as pl

from ...arrays import Ints, Keys, Mask, distinct
from ...ranking.maths import compiled
from ...ranking.sequence import CONTEXT
from ...stream.pairs import places_among
from ...stream.timeline import grouped

SEGMENT_TARGETS = 16
"""Neighbouring targets share the work of averaging the items before them."""
BASKET_TARGETS = 4
"""Of a user's items with one timestamp, only the first few are targets: their order says little."""
NEGATIVES = 512
"""So many items are drawn for each batch, to stand in for all items in its softmax."""
POPULARITY_POWER = 0.75
"""An item is drawn as a negative in proportion to this power of its count."""
POSITIVES = pl.Schema({"user": pl.UInt64, "item": pl.UInt64, "timestamp": pl.Int64, "is_new": pl.Boolean})
"""Keys, the time, and whether no earlier round has covered the event."""


class Spans(NamedTuple):
    """Runs of targets, each of one user, as positions in `Sequences`."""

    starts: Ints
    ends: Ints
    targets: Ints
    """How many targets each holds."""

    def take(self, which: Ints | Mask | slice) -> "Spans":
        return Spans(self.starts[which], self.ends[which], self.targets[which])


class Segments(NamedTuple):
    """Pieces of users' sequences, laid end to end. A target's history is what precedes it in its piece."""

    items: Ints
    is_target: Mask
    bounds: Ints
    """Where each piece starts, and where the last one ends."""

    def keep(self, kept: Mask) -> "Segments":
        """The same pieces, with only these of their positions."""
        return Segments(self.items[kept], self.is_target[kept], np.r_[0, kept.cumsum()][self.bounds])


class Sequences:
    """Positives, grouped by user and in order. Items are numbered by their place in `item_keys`.

    A target is an item that is new to its user and has another before it. Whether users return to an item is
    left to the ranker, which knows their whole history.
    """

    def __init__(self, positives: pl.DataFrame) -> None:
        """`positives` has the columns of `POSITIVES`, oldest first. It is not empty."""
        order, starts = grouped(positives["user"].to_numpy(writable=True))
        keys = positives["item"].to_numpy()[order]
        self.item_keys: Keys = distinct(keys)
        self._items = places_among(self.item_keys, keys)
        self._is_new = positives["is_new"].to_numpy()[order]
        times = positives["timestamp"].to_numpy()[order]
        self._is_target = _find_targets(self._items, times, starts, len(self.item_keys))
        self._first_of_user = np.repeat(starts[:-1], np.diff(starts))
        self.new_share = float(self._is_new.mean())
        weights = np.bincount(self._items) ** POPULARITY_POWER
        shares = weights / weights.sum()
        self._cumulative_shares = shares.cumsum()
        self.log_inclusion = np.log(1 - (1 - shares) ** NEGATIVES).astype(np.float32)
        """For each item, the logarithm of its chance to be among a batch's negatives."""

    def epoch(self, rng: np.random.Generator) -> Spans:
        """All new targets, and about as many old ones so that those are not forgotten, in random order."""
        new = self._spans(self._is_target & self._is_new, rng)
        old = self._spans(self._is_target & ~self._is_new, rng)
        old = old.take(rng.random(len(old.starts)) * old.targets.sum() < new.targets.sum())
        both = Spans(*map(np.concatenate, zip(new, old, strict=True)))
        return both.take(rng.permutation(len(both.starts)))

    def segments(self, spans: Spans) -> Segments:
        """The items of the spans, each with as many of its user's earlier ones as the encoder reads."""
        firsts = np.maximum(spans.starts - (CONTEXT - SEGMENT_TARGETS), self._first_of_user[spans.starts])
        lengths = spans.ends - firsts
        bounds = np.r_[0, lengths.cumsum()]
        positions = np.arange(bounds[-1]) + np.repeat(firsts - bounds[:-1], lengths)
        is_target = self._is_target[positions] & (positions >= np.repeat(spans.starts, lengths))
        return Segments(self._items[positions], is_target, bounds)

    def negatives(self, batches: int, rng: np.random.Generator) -> Ints:
        """A row of items for each of the `batches`, with -1 in place of a repeat."""
        draws = np.sort(rng.random((batches, NEGATIVES))) * self._cumulative_shares[-1]
        drawn = self._cumulative_shares.searchsorted(draws)
        return np.where(np.diff(drawn, prepend=-1) > 0, drawn, -1)

    def _spans(self, wanted: Mask, rng: np.random.Generator) -> Spans:
        """The cuts move with each call, so that a target is seen with more history or with less."""
        positions = np.flatnonzero(wanted)
        firsts = self._first_of_user[positions]
        numbers = firsts + (positions - firsts + rng.integers(SEGMENT_TARGETS)) // SEGMENT_TARGETS
        bounds = np.flatnonzero(np.diff(numbers, prepend=-1, append=-1))
        return Spans(positions[bounds[:-1]], positions[bounds[1:] - 1] + 1, np.diff(bounds))


@compiled
def _find_targets(items: Ints, times: Ints, starts: Ints, item_count: int) -> Mask:
    """`starts` says where each user's events start, and where the last user's end."""
    is_target = np.zeros(len(items), np.bool_)
    last_user = np.full(item_count, -1)
    for user in range(len(starts) - 1):
        first = basket = starts[user]
        for place in range(first, starts[user + 1]):
            if times[place] != times[basket]:
                basket = place
            is_novel = last_user[items[place]] != user
            is_target[place] = is_novel and place > first and place - basket < BASKET_TARGETS
            last_user[items[place]] = user
    return is_target


def split_evenly(targets: Ints, size: int) -> Ints:
    """The bounds of runs of spans that hold about `size` targets each, given the `targets` of each span."""
    runs = (targets.cumsum() - targets) // size
    return np.flatnonzero(np.diff(runs, prepend=-1, append=-1))
