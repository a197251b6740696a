"""The epochs of one round. They touch no store, and so can run beside its writer."""

import threading
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import polars as pl

from ...arrays import Ints, match
from ...arrays.prefetching import prefetch
from ...arrays.threads import ThreadPool
from ...ranking.sequence import DIM
from .embeddings import Embedded
from .fitting import DenseState, SequenceStep, draw_dropout_starts, fit, initial_embeddings
from .sequences import SEGMENT_TARGETS, Sequences, Spans, split_evenly

BATCH_TARGETS = 256
STEP_TARGETS = 16_384
"""The batches of so many targets are prepared together, while those before them are learned."""


class Signals(NamedTuple):
    """What the writer tells the thread of a round."""

    awaited: threading.Event
    """Until then the round leaves half of the cores to the stream."""
    cancelled: threading.Event


class Rehearsed(NamedTuple):
    """What a round has learned."""

    dense: DenseState
    changed: Embedded
    targets: int
    loss: float
    """As in `RehearsalProgress`."""


class _Planned(NamedTuple):
    spans: Spans
    rates: tuple[float, float]
    """At the step's start and at its end."""
    rng: np.random.Generator


def rehearse(
    positives: pl.DataFrame,
    embedded: Embedded,
    dense: DenseState,
    epochs: int,
    rng: np.random.Generator,
    threads: int,
    signals: Signals,
) -> Rehearsed:
    """Learn `positives`, as `Sequences` takes them, from `dense` and the `embedded` items, sorted by key.

    Items that are not among those are passed over. It returns early once it is cancelled.
    """
    sequences = Sequences(positives)
    places, is_held = match(embedded["key"].copy(), sequences.item_keys)
    rows = np.append(np.where(is_held, places, -1), -1)  # so that the number -1 has no row either
    dense = DenseState.from_bytes(dense.to_bytes())
    embeddings = embedded["sequence"].copy()
    sums = embedded["sequence_adagrad"].copy()
    is_fresh = ~embeddings[:, :DIM].any(axis=1)
    embeddings[is_fresh] = initial_embeddings(is_fresh.sum(), rng)
    pool = ThreadPool(threads)
    targets = 0
    loss = 0.0
    planned = _plan(sequences, epochs, rng)
    for step in prefetch(lambda plan: _prepare(sequences, rows, plan), planned, 1, "gyrec-sequences"):
        if signals.cancelled.is_set():
            break
        count = int(step.segments.is_target.sum())
        cores = threads if signals.awaited.is_set() else max(threads // 2, 1)
        loss = fit(dense, embeddings, sums, step, pool, cores) / max(count, 1)
        targets += count
    is_changed = (sums != embedded["sequence_adagrad"]).any(axis=1)
    changed = embedded[is_changed]
    changed["sequence"] = embeddings[is_changed]
    changed["sequence_adagrad"] = sums[is_changed]
    return Rehearsed(dense, changed, targets, loss)


def _plan(sequences: Sequences, epochs: int, rng: np.random.Generator) -> Iterator[_Planned]:
    """The rate falls to zero over the round. Few new events must not shake what many have taught."""
    peak = np.sqrt(min(3 * sequences.new_share, 1))
    for epoch in range(epochs):
        spans = sequences.epoch(rng)
        bounds = split_evenly(spans.targets, STEP_TARGETS)
        rates = peak * (1 - (epoch + bounds / max(len(spans.targets), 1)) / epochs)
        for (first, last), own_rates in zip(pairwise(bounds), pairwise(rates), strict=True):
            yield _Planned(spans.take(slice(first, last)), own_rates, rng.spawn(1)[0])


def _prepare(sequences: Sequences, rows: Ints, plan: _Planned) -> SequenceStep:
    """`rows` has each item's row among the embeddings, or -1."""
    segments = sequences.segments(plan.spans)
    segments = segments.keep(rows[segments.items] >= 0)
    first_pieces = split_evenly(plan.spans.targets, BATCH_TARGETS)
    batches = len(first_pieces) - 1
    negatives = sequences.negatives(batches, plan.rng)
    return SequenceStep(
        segments._replace(items=rows[segments.items]),
        first_pieces,
        rows[negatives],
        sequences.log_inclusion[negatives],
        draw_dropout_starts(batches, BATCH_TARGETS + SEGMENT_TARGETS, plan.rng),
        np.linspace(*plan.rates, batches, endpoint=False),
    )
