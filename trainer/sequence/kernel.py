"""One batch of the encoder: the gradient of a sampled softmax over the next item, and a step against it."""

from typing import NamedTuple

import numpy as np

from ...arrays import Floats, Ints
from ...arrays.simd import multiply, prefetch, transposed
from ...ranking.maths import borrowing, compiled, empty_index, exp, probe
from ...ranking.sequence import CONTEXT, DIM, EMBEDDING, FADINGS, HIDDEN, MEANS, SCALE, network_of
from .sequences import Segments

f32 = np.float32
SHARES = (1 / np.cumsum(FADINGS ** np.arange(CONTEXT)[:, None], axis=0)).astype(f32)
"""By an item's place in its piece and by fading: its share of the mean that ends with it."""
VECTOR_RATE = f32(2)
BIAS_RATE = f32(0.03)
NETWORK_RATE = f32(0.002)
VECTOR_CAUTION = f32(20)
"""Added to Adagrad's sum, so that a vector's first update is not a full step on little evidence."""
BIAS_CAUTION = f32(1)
"""The same, for an item's bias."""
RETENTION = f32(0.999)
"""The share of Adagrad's sums that an update keeps. Under 1, a row never stops learning."""
MAX_BIAS = f32(10)
"""Keeps the exponential of every logit within a float's range."""
NEIGHBOURING_ROWS = 16
"""So many rows in a run are moved by one thread, since they share cache lines."""
FIRST_DECAY = f32(0.9)
"""The decay of Adam's first moment."""
SECOND_DECAY = f32(0.995)
"""The decay of its second moment."""
TINY = f32(1e-20)
"""Keeps the moments of an unused unit clear of denormal numbers, which are slow."""


class SequenceBatch(NamedTuple):
    """The sequences of one batch, with the negatives and the dropout that were drawn for them."""

    segments: Segments
    negatives: Ints
    """Distinct."""
    log_inclusion: Floats
    """For each negative, the logarithm of the chance that it was drawn."""
    dropout: Floats
    """The factors of each target's means."""


class Gradient(NamedTuple):
    """Room for the gradient of one batch."""

    rows: Ints
    """The batch's distinct items, negatives first, and then -1."""
    items: Floats
    """For each of `rows`."""
    dense: Floats
    """Laid out like the network's parameters."""


@compiled
def differentiate(parameters: Floats, embeddings: Floats, batch: SequenceBatch, gradient: Gradient) -> float:
    """Fill `gradient`, and return the sum of the targets' losses. Items are rows of `embeddings`."""
    segments, own = _gather(embeddings, batch, gradient)
    network = network_of(parameters)
    count = len(batch.dropout)
    means = np.empty((count, MEANS, DIM), f32)
    _fading_means(own, segments, batch.dropout, means)
    inputs = means.reshape(count, MEANS * DIM)
    activations = np.empty((count, HIDDEN), f32)
    multiply(inputs, network.hidden, activations)
    for target in range(count):
        for unit in range(HIDDEN):
            activations[target, unit] = max(activations[target, unit] + network.hidden_bias[unit], f32(0))
    directions = np.empty((count, DIM), f32)
    multiply(activations, network.output, directions)
    inverse_lengths = np.empty(count, f32)
    for target in range(count):
        for mean in range(MEANS):
            for k in range(DIM):
                directions[target, k] += means[target, mean, k] * network.gates[mean, k]
        square = f32(1e-9)
        for k in range(DIM):
            square += directions[target, k] * directions[target, k]
        inverse_lengths[target] = inverse = f32(1) / np.sqrt(square)
        for k in range(DIM):
            directions[target, k] *= inverse

    slopes = np.empty((count, DIM), f32)
    loss = _differentiate_softmax(own, segments, batch.log_inclusion, directions, slopes, gradient.items)

    dense = network_of(gradient.dense)
    dense.gates.fill(0)
    dense.hidden_bias.fill(0)
    for target in range(count):
        radial = f32(0)  # normalising leaves only the tangent part
        for k in range(DIM):
            radial += directions[target, k] * slopes[target, k]
        inverse = inverse_lengths[target]
        for k in range(DIM):
            slopes[target, k] = (slopes[target, k] - radial * directions[target, k]) * inverse
    hidden_slopes = np.empty((count, HIDDEN), f32)
    multiply(slopes, transposed(network.output), hidden_slopes)
    for target in range(count):
        for unit in range(HIDDEN):
            hidden_slopes[target, unit] *= f32(activations[target, unit] > 0)
            dense.hidden_bias[unit] += hidden_slopes[target, unit]
    multiply(activations.T, slopes, dense.output)
    multiply(inputs.T, hidden_slopes, dense.hidden)
    mean_slopes = np.empty((count, MEANS, DIM), f32)
    multiply(hidden_slopes, transposed(network.hidden), mean_slopes.reshape(count, MEANS * DIM))
    for target in range(count):
        for mean in range(MEANS):
            for k in range(DIM):
                dense.gates[mean, k] += means[target, mean, k] * slopes[target, k]
            for k in range(DIM):
                mean_slopes[target, mean, k] += slopes[target, k] * network.gates[mean, k]
    _backpropagate_means(mean_slopes, segments, batch.dropout, gradient.items)
    return loss


@compiled
def _gather(embeddings: Floats, batch: SequenceBatch, gradient: Gradient) -> tuple[Segments, Floats]:
    """The batch's segments with items numbered as in `gradient`, which is cleared, and their embeddings."""
    rows = gradient.rows
    keys = rows.view(np.uint64)
    negatives = len(batch.negatives)
    items = batch.segments.items
    numbers = np.empty(negatives + len(items), np.int64)
    index = empty_index(len(numbers))
    count = 0
    for position in range(len(numbers)):
        row = batch.negatives[position] if position < negatives else items[position - negatives]
        place = probe(index, keys, np.uint64(row))
        if index[place] < 0:
            prefetch(embeddings.ctypes.data + 4 * EMBEDDING * row, 4 * EMBEDDING)
            index[place] = count
            rows[count] = row
            count += 1
        numbers[position] = index[place]
    rows[count:].fill(-1)
    own = np.empty((count, EMBEDDING), f32)
    gradient.items[:count].reshape(-1).fill(0)
    for number in range(count):
        embedding = embeddings[rows[number]]
        for k in range(EMBEDDING):
            own[number, k] = embedding[k]
    return Segments(numbers[negatives:], batch.segments.is_target, batch.segments.bounds), own


@compiled
def _fading_means(embeddings: Floats, segments: Segments, dropout: Floats, means: Floats) -> None:
    """Fill `means` with those of the items before each target, times `dropout`."""
    running = np.empty((MEANS, DIM), f32)
    target = 0
    for piece in range(len(segments.bounds) - 1):
        running.fill(0)
        start = segments.bounds[piece]
        for position in range(start, segments.bounds[piece + 1]):
            if segments.is_target[position]:
                for mean in range(MEANS):
                    for k in range(DIM):
                        means[target, mean, k] = running[mean, k] * dropout[target, mean, k]
                target += 1
            vector = embeddings[segments.items[position]]
            for mean in range(MEANS):
                share = SHARES[position - start, mean]
                for k in range(DIM):
                    running[mean, k] += share * (vector[k] - running[mean, k])


@compiled
def _backpropagate_means(slopes: Floats, segments: Segments, dropout: Floats, gradients: Floats) -> None:
    """The reverse of `_fading_means`: add to the items' `gradients`, given the `slopes` in the means."""
    running = np.empty((MEANS, DIM), f32)
    target = len(slopes)
    for piece in range(len(segments.bounds) - 2, -1, -1):
        running.fill(0)
        start = segments.bounds[piece]
        for position in range(segments.bounds[piece + 1] - 1, start - 1, -1):
            gradient = gradients[segments.items[position]]
            for mean in range(MEANS):
                share = SHARES[position - start, mean]
                for k in range(DIM):
                    gradient[k] += share * running[mean, k]
                    running[mean, k] *= f32(1) - share
            if segments.is_target[position]:
                target -= 1
                for mean in range(MEANS):
                    for k in range(DIM):
                        running[mean, k] += slopes[target, mean, k] * dropout[target, mean, k]


@compiled
def _differentiate_softmax(
    embeddings: Floats,
    segments: Segments,
    log_inclusion: Floats,
    directions: Floats,
    slopes: Floats,
    gradients: Floats,
) -> float:
    """Return the loss, with its `slopes` in the `directions` and the `gradients` of targets and negatives.

    The first items are the negatives. A target and the items before it do not count among them: the user did
    take those.
    """
    count = len(directions)
    width = len(log_inclusion)
    queries = np.ones((count, EMBEDDING), f32)
    for target in range(count):
        for k in range(DIM):
            queries[target, k] = SCALE * directions[target, k]
    negatives = transposed(embeddings[:width])
    for j in range(width):  # so that the sum over them estimates that over all items
        negatives[DIM, j] -= log_inclusion[j]
    of_negatives = np.empty((count, width), f32)
    multiply(queries, negatives, of_negatives)
    targets = np.empty(count, np.int64)
    of_targets = np.empty(count, f32)
    counted = np.empty(width, f32)
    of_biases = np.zeros(width, f32)
    target = 0
    loss = 0.0
    for piece in range(len(segments.bounds) - 1):
        counted.fill(1)
        for position in range(segments.bounds[piece], segments.bounds[piece + 1]):
            item = segments.items[position]
            if item < width:
                counted[item] = 0
            if segments.is_target[position]:
                logit = f32(0)
                for k in range(EMBEDDING):
                    logit += queries[target, k] * embeddings[item, k]
                total = odds = np.exp(logit)
                row = of_negatives[target]
                for j in range(width):
                    row[j] = exp(row[j]) * counted[j]
                    total += row[j]
                scale = f32(1) / total
                for j in range(width):
                    row[j] *= scale
                    of_biases[j] += row[j]
                loss -= np.log(odds * scale)
                targets[target] = item
                of_targets[target] = odds * scale - f32(1)
                target += 1
    multiply(of_negatives.T, queries[:, :DIM], gradients)
    for j in range(width):
        gradients[j, DIM] = of_biases[j]
    multiply(of_negatives, embeddings[:width, :DIM], slopes)
    for target, item in enumerate(targets):
        slope = of_targets[target]
        for k in range(DIM):
            slopes[target, k] = SCALE * (slopes[target, k] + slope * embeddings[item, k])
        for k in range(EMBEDDING):
            gradients[item, k] += slope * queries[target, k]
    return loss


@borrowing
def adagrad_step(embeddings: Floats, sums: Floats, of: Gradient, rate: float, part: int, parts: int) -> None:
    """Move the rows in one `part` of the table against their gradients. Vectors stay on the unit sphere."""
    for number, row in enumerate(of.rows):
        if row < 0 or row // NEIGHBOURING_ROWS % parts != part:
            continue
        embedding = embeddings[row]
        gradient = of.items[number]
        radial = f32(0)
        for k in range(DIM):
            radial += gradient[k] * embedding[k]
        square = f32(0)
        for k in range(DIM):
            gradient[k] -= radial * embedding[k]
            square += gradient[k] * gradient[k]
        sums[row, 0] = RETENTION * sums[row, 0] + square
        step = f32(rate) * VECTOR_RATE / np.sqrt(sums[row, 0] + VECTOR_CAUTION)
        length = f32(0)
        for k in range(DIM):
            embedding[k] -= step * gradient[k]
            length += embedding[k] * embedding[k]
        scale = f32(1) / np.sqrt(length)
        for k in range(DIM):
            embedding[k] *= scale
        sums[row, 1] = RETENTION * sums[row, 1] + gradient[DIM] * gradient[DIM]
        step = f32(rate) * BIAS_RATE / np.sqrt(sums[row, 1] + BIAS_CAUTION)
        embedding[DIM] = min(max(embedding[DIM] - step * gradient[DIM], -MAX_BIAS), MAX_BIAS)


@compiled
def adam_step(parameters: Floats, first: Floats, second: Floats, gradient: Floats, rate: float) -> None:
    """Update Adam's `first` and `second` moments, and move the parameters."""
    step = f32(rate) * NETWORK_RATE
    for i in range(len(parameters)):
        first[i] = FIRST_DECAY * first[i] + (f32(1) - FIRST_DECAY) * (gradient[i] + TINY)
        second[i] = SECOND_DECAY * second[i] + (f32(1) - SECOND_DECAY) * (gradient[i] * gradient[i] + TINY)
        parameters[i] -= step * first[i] / (np.sqrt(second[i]) + f32(1e-6))
