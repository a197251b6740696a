"""Gradient descent for the encoder, on several threads.

Each thread differentiates a batch at the same parameters. Then each takes those batches' steps, in order, for
its own part of the parameters. So the result depends on the number of threads, and not on their timing.
"""

from functools import cache, partial
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from ...arrays import Floats, Ints
from ...arrays.threads import ThreadPool, fetch_add, wait_until
from ...ranking.maths import compiled
from ...ranking.sequence import DIM, EMBEDDING, HIDDEN, MEANS, PARAMETERS, network_of
from . import kernel
from .kernel import Gradient, SequenceBatch
from .sequences import Segments

DROPOUT = 0.25
"""The share of the means' numbers that are set to zero in learning."""
DROPOUT_POOL = 1 << 19
MOST_AT_ONCE = 4
"""The most batches that are differentiated at the same parameters."""
_TAKEN, _DONE = range(2)


class DenseState(NamedTuple):
    """The network's parameters and Adam's moments of them."""

    parameters: Floats
    first_moments: Floats
    second_moments: Floats

    @classmethod
    def initial(cls, seed: int) -> Self:
        """A network whose query is about the mean of the means."""
        state = cls(*np.zeros((3, PARAMETERS), np.float32))
        rng = np.random.default_rng(seed)
        network = network_of(state.parameters)
        network.gates[:] = 1 / MEANS
        network.hidden[:] = rng.normal(0, 2 / np.sqrt(MEANS * DIM), network.hidden.shape)
        network.output[:] = rng.normal(0, 0.3 / np.sqrt(HIDDEN), network.output.shape)
        return state

    @classmethod
    def from_bytes(cls, stored: bytes) -> Self:
        return cls(*np.frombuffer(stored, "<f4").reshape(3, PARAMETERS).copy())

    def to_bytes(self) -> bytes:
        return np.stack(self).astype("<f4").tobytes()


class SequenceStep(NamedTuple):
    """Some batches, laid end to end. Their items are rows of the embeddings."""

    segments: Segments
    first_pieces: Ints
    """The first piece of each batch, and the number of pieces."""
    negatives: Ints
    """A row for each batch, with distinct items and -1."""
    log_inclusion: Floats
    """For each of `negatives`, the logarithm of the chance that it was drawn."""
    dropout_starts: Ints
    """Where each batch's dropout starts in the pool."""
    rates: NDArray[np.float64]
    """For each batch, its share of the full learning rates."""


class _Work(NamedTuple):
    """What the threads of one step share. `gradients` has one for each batch that is learned at once."""

    dense: DenseState
    embeddings: Floats
    sums: Floats
    dropout_pool: Floats
    gradients: Gradient
    losses: NDArray[np.float64]
    counters: Ints


def fit(
    dense: DenseState, embeddings: Floats, sums: Floats, step: SequenceStep, threads: ThreadPool, cores: int
) -> float:
    """Learn the batches of `step` in place, and return the sum of the targets' losses.

    Up to `cores` of the `threads` take part. The result does not depend on how many do.
    """
    count = min(threads.count, MOST_AT_ONCE)
    room = np.diff(step.segments.bounds[step.first_pieces]).max() + step.negatives.shape[1]
    gradients = Gradient(
        np.empty((count, room), np.int64),
        np.empty((count, room, EMBEDDING), np.float32),
        np.empty((count, PARAMETERS), np.float32),
    )
    losses = np.zeros(len(step.rates))
    work = _Work(dense, embeddings, sums, dropout_pool(), gradients, losses, np.zeros(2, np.int64))
    threads.run([partial(_work, work, step)] * min(count, cores))
    return float(losses.sum())


@compiled
def _work(work: _Work, step: SequenceStep) -> None:
    """Take the next task until none is left. Phases of `count` tasks differentiate and descend in turn."""
    count = len(work.gradients.rows)
    batches = len(step.rates)
    while True:
        phase, part = divmod(fetch_add(work.counters, _TAKEN, 1), count)
        first = phase // 2 * count
        if first >= batches:
            return
        wait_until(work.counters, _DONE, phase * count)
        if phase % 2:
            for number in range(first, min(first + count, batches)):
                _descend(work, _gradient(work.gradients, number - first), step.rates[number], part, count)
        elif first + part < batches:
            batch = _batch(step, first + part, work.dropout_pool)
            gradient = _gradient(work.gradients, part)
            work.losses[first + part] = kernel.differentiate(
                work.dense.parameters, work.embeddings, batch, gradient
            )
        fetch_add(work.counters, _DONE, 1)


@compiled
def _batch(step: SequenceStep, number: int, dropout_pool: Floats) -> SequenceBatch:
    bounds = step.segments.bounds[step.first_pieces[number] : step.first_pieces[number + 1] + 1].copy()
    positions = slice(bounds[0], bounds[-1])
    for piece in range(len(bounds)):
        bounds[piece] -= positions.start
    segments = Segments(step.segments.items[positions], step.segments.is_target[positions], bounds)
    negatives = step.negatives[number].copy()
    log_inclusion = step.log_inclusion[number].copy()
    kept = 0
    for place, row in enumerate(negatives):
        negatives[kept] = row
        log_inclusion[kept] = log_inclusion[place]
        kept += row >= 0
    targets = 0
    for is_target in segments.is_target:
        targets += is_target
    start = step.dropout_starts[number]
    dropout = dropout_pool[start : start + targets * MEANS * DIM].reshape(targets, MEANS, DIM)
    return SequenceBatch(segments, negatives[:kept], log_inclusion[:kept], dropout)


@compiled
def _gradient(gradients: Gradient, number: int) -> Gradient:
    return Gradient(gradients.rows[number], gradients.items[number], gradients.dense[number])


@compiled
def _descend(work: _Work, gradient: Gradient, rate: float, part: int, parts: int) -> None:
    kernel.adagrad_step(work.embeddings, work.sums, gradient, rate, part, parts)
    own = slice(PARAMETERS * part // parts, PARAMETERS * (part + 1) // parts)
    dense = work.dense
    kernel.adam_step(
        dense.parameters[own], dense.first_moments[own], dense.second_moments[own], gradient.dense[own], rate
    )


def initial_embeddings(count: int, rng: np.random.Generator) -> Floats:
    """Random unit vectors, each with a bias of zero."""
    embeddings = rng.standard_normal((count, EMBEDDING), np.float32)
    embeddings[:, DIM] = 0
    embeddings /= np.linalg.norm(embeddings, axis=1, keepdims=True)
    return embeddings


def draw_dropout_starts(batches: int, most_targets: int, rng: np.random.Generator) -> Ints:
    """Where some batches' dropout starts. A slice of a pool costs less than new random numbers."""
    return rng.integers(DROPOUT_POOL - most_targets * MEANS * DIM, size=batches)


@cache
def dropout_pool() -> Floats:
    """Factors for the numbers of the means."""
    kept = np.random.default_rng(0).random(DROPOUT_POOL) >= DROPOUT
    return (kept / (1 - DROPOUT)).astype(np.float32)
