"""The spherical objective and its update, fused: gather, normalise, three GEMMs, row-wise Adagrad.

For a batch of pairs (a_i, b_i) of unit vectors, with d² = 2 - 2·cos, the loss of pair i is

    α·s·d²(a_i, b_i) + β·log Σ_j exp(-s·d²(a_i, b_j))
"""

from contextlib import AbstractContextManager
from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from ...arrays import Floats, Ints, Keys
from ...arrays.simd import multiply, prefetch, transposed
from ...config.model import ModelSettings
from ...ranking.maths import borrowing, compiled, dot, exp, f32, log

EPSILON = f32(1e-12)
CAUTION = f32(30)
"""Added to Adagrad's sum. Without it, a row's first update is a full step however little it has to go on."""


class Objective(NamedTuple):
    """The settings that the kernel reads. Most are the `ModelSettings` of the same name."""

    alpha: float
    beta: float
    sharpness: float
    learning_rate: float
    retention: float
    """The share of Adagrad's sum that an update keeps. Under 1, a row never stops learning."""
    batch_size: int


class Side(NamedTuple):
    """One end of each pair: a table's vectors and Adagrad sums, and each pair's row in them."""

    vectors: Floats
    sums: Floats
    rows: Ints


def objective(settings: ModelSettings) -> Objective:
    """The model's settings of the same names, in a form that a kernel can take."""
    return Objective(*(getattr(settings, name) for name in Objective._fields))


@compiled
def first_vectors(keys: Keys, dim: int, seed: int) -> Floats:
    """Random, of about unit length, and the same for a key wherever and whenever its row is made."""
    vectors = np.empty((len(keys), dim), f32)
    scale = f32(np.sqrt(12 / dim) / 2**32)
    for row, key in enumerate(keys):
        own = _mix(key, np.uint64(seed))
        for k in range(dim):
            vectors[row, k] = f32(np.int32(_mix(own, np.uint64(k)))) * scale
    return vectors


@compiled
def _mix(key: np.uint64, salt: np.uint64) -> np.uint64:
    """SplitMix64's number `salt` after the seed `key`."""
    z = key + (salt + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    z = (z ^ z >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ z >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return z ^ z >> np.uint64(31)


@compiled
def shuffled(given: Ints, seed: int) -> Ints:
    """The rows of `given` pairs that have no -1, in random order, as a row of anchors and one of partners."""
    count = 0
    for pair in range(len(given)):
        count += min(given[pair, 0], given[pair, 1]) >= 0
    pairs = np.empty((2, count), np.int64)
    filled = 0
    for pair in range(len(given)):
        if min(given[pair, 0], given[pair, 1]) >= 0:
            draw = _mix(np.uint64(seed), np.uint64(filled)) >> np.uint64(32)
            place = draw * np.uint64(filled + 1) >> np.uint64(32)
            pairs[0, filled] = pairs[0, place]
            pairs[1, filled] = pairs[1, place]
            pairs[0, place] = given[pair, 0]
            pairs[1, place] = given[pair, 1]
            filled += 1
    return pairs


def one_core() -> AbstractContextManager[object]:
    """The matrices are too small to share out, and one thread always adds in the same order."""
    return threadpool_limits(1, "blas")


@compiled
def fit(anchors: Side, partners: Side, objective: Objective) -> tuple[float, float]:
    """Learn the pairs in order. Returns the sums over pairs of d² and of log mean exp(-s·d²)."""
    size = objective.batch_size
    dim = anchors.vectors.shape[1]
    units = np.empty((2, size, dim), f32)
    gradients = np.empty((2, size, dim), f32)
    scales = np.empty((2, size), f32)
    weights = np.empty(size * size, f32)
    totals = np.empty(size, f32)
    alignment = uniformity = 0.0
    for start in range(0, len(anchors.rows), size):
        n = min(size, len(anchors.rows) - start)
        a = units[0, :n]
        b = units[1, :n]
        grad_a = gradients[0, :n]
        grad_b = gradients[1, :n]
        _gather(anchors, start, a, scales[0])
        _gather(partners, start, b, scales[1])
        slopes = weights[: n * n].reshape(n, n)
        multiply(a, transposed(b), slopes)
        distances, partitions = _differentiate(slopes, totals, objective, anchors, partners, start + n)
        alignment = alignment + distances
        uniformity = uniformity + partitions
        multiply(slopes, b, grad_a)
        multiply(slopes.T, a, grad_b)
        _descend(anchors, start, a, scales[0], grad_a, objective)
        _descend(partners, start, b, scales[1], grad_b, objective)
    return alignment, uniformity


@borrowing
def _gather(side: Side, start: int, units: Floats, scales: Floats) -> None:
    for i in range(len(units)):
        vector = side.vectors[side.rows[start + i]]
        unit = units[i]
        scales[i] = scale = f32(1) / np.sqrt(dot(vector, vector) + EPSILON)
        for k in range(len(unit)):
            unit[k] = vector[k] * scale


@borrowing
def _differentiate(
    cosines: Floats, totals: Floats, objective: Objective, anchors: Side, partners: Side, coming: int
) -> tuple[float, float]:
    """Replace each cosine with the loss's slope in it. Meanwhile the next batch comes in from memory.

    Each loop does one thing to all rows, so that no row waits for the result of the one before.
    """
    scale = f32(2 * objective.sharpness)
    n = len(cosines)
    distances = partitions = f32(0)
    for i in range(n):
        _fetch(anchors, coming + i)
        _fetch(partners, coming + i)
        distances += f32(2) - f32(2) * cosines[i, i]
        for j in range(n):
            cosines[i, j] = exp(scale * cosines[i, j])
    for i in range(n):
        total = f32(0)
        for j in range(n):
            total += cosines[i, j]
        totals[i] = total
    for i in range(n):
        partitions += log(totals[i] / f32(n)) - scale
        totals[i] = f32(objective.beta) * scale / totals[i]
    for i in range(n):
        repulsion = totals[i]
        for j in range(n):
            cosines[i, j] *= repulsion
    for i in range(n):
        cosines[i, i] -= f32(objective.alpha) * scale
    return float(distances), float(partitions)


@borrowing
def _descend(
    side: Side, start: int, units: Floats, scales: Floats, slopes: Floats, objective: Objective
) -> None:
    """Step against the tangent part of the `slopes`, which is all that normalising leaves of them."""
    for i in range(len(units)):
        row = side.rows[start + i]
        unit = units[i]
        slope = slopes[i]
        scale = scales[i]
        radial = square = f32(0)
        for k in range(len(unit)):
            radial += slope[k] * unit[k]
            square += slope[k] * slope[k]
        square = max(square - radial * radial, f32(1e-6) * square)
        side.sums[row] = total = f32(objective.retention) * side.sums[row] + square * scale * scale
        step = f32(objective.learning_rate) * scale / np.sqrt(total + CAUTION)
        vector = side.vectors[row]
        for k in range(len(unit)):
            vector[k] -= step * (slope[k] - radial * unit[k])


@borrowing
def _fetch(side: Side, pair: int) -> None:
    if pair < len(side.rows):
        row = side.rows[pair]
        width = side.vectors.strides[0]
        prefetch(side.sums.ctypes.data + 4 * row, 4)
        prefetch(side.vectors.ctypes.data + row * width, width)
