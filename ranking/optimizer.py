"""How a ranker learns: the slopes of its softmax loss on a batch of lists, and a step against them.

Its linear part takes Newton steps, so a few hundred lists are enough to correct the prior. Its hidden layers
learn by RMSprop, with the first layer's steps taken in whitened features, so that features which nearly
repeat each other slow nothing down. All of it is compiled, so it leaves the GIL to the thread that reads.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..arrays import Floats, Ints
from ..arrays.simd import multiply, transposed
from .maths import borrowing, compiled, exp, f32
from .network import FIRST, Layers, forward, layers

Doubles = NDArray[np.float64]
BATCH = 16
"""Lists in one step."""
MEMORY = 6400
"""The linear part reflects about this many of the latest lists."""
WARM_UP = 2000
"""The rate rises over this many lists, so that the layers do not fit the noise of a short log."""
SQUARES_KEPT = 0.99
DAMPING = 0.05
WHITENED_LISTS = 16 * BATCH
"""One whitening serves so many lists, since the moments move slowly."""
AVERAGED_SHARE = 0.05
"""The average of the weights covers this share of all lists so far."""
AVERAGED_LISTS = 3200
"""It covers at most this many lists."""
LEAST_LOG_ODDS = f32(-30)
"""Log odds are cut to this, to stay clear of denormal numbers, which are slow."""
RARE = f32(1 / 32)
"""Candidates with less than this chance are only sampled for the covariance, which would be half the work."""


class Lists(NamedTuple):
    """List `i` is the candidates from `starts[i]` up to `starts[i + 1]`, and is not empty."""

    features: Floats
    """A contiguous row for each candidate."""
    targets: Floats
    """How much each candidate was wanted. They should add up to 1 in the mean list."""
    starts: Ints


class Slopes(NamedTuple):
    """Of one batch. Moments are taken with each candidate weighted by its chance."""

    gradient: Floats
    """The gradient of the loss, laid out like the weights."""
    covariance: Floats
    """The sum of the features' covariances within each list."""
    means: Floats
    """A row for each list: the means of the features, and a 1."""


class Optimizer(NamedTuple):
    """A ranker while it learns some lists. The first fields are the `Ranker`'s, as it was before them."""

    conviction: float
    lists: int
    averaged: Floats
    latest: Floats
    squares: Floats
    curvature: Doubles
    moments: Doubles
    learning_rate: float
    to_learn: int
    """How many lists it is to learn."""
    slopes: Slopes
    whitening: Floats


def no_slopes(weights: int, features: int) -> Slopes:
    """The slopes of an empty batch, for a network with so many `weights` and `features`."""
    return Slopes(*(np.zeros(shape, f32) for shape in (weights, (features, features), (BATCH, features + 1))))


@compiled
def learn(optimizer: Optimizer, lists: Lists, done: int) -> None:
    """Learn `lists`, which follow `done` others. A batch may begin in one call and end in the next."""
    for number in range(len(lists.starts) - 1):
        own = slice(lists.starts[number], lists.starts[number + 1])
        add_slopes(optimizer.latest, lists.features[own], lists.targets[own], optimizer.slopes, done % BATCH)
        done += 1
        if done % BATCH == 0 or done == optimizer.to_learn:
            _step(optimizer, done)


@compiled
def add_slopes(weights: Floats, features: Floats, targets: Floats, slopes: Slopes, place: int) -> None:
    """Differentiate the cross entropy between a list's softmax and its `targets`, at a batch's `place`."""
    network = layers(weights, features.shape[1])
    errors, first, second = forward(network, features)
    _softmax(errors)
    deviations = np.empty_like(features)
    count = _deviate(features, errors, slopes.means[place], (place + 0.5) / BATCH, deviations)
    _add_products(slopes.covariance, deviations[:count], deviations[:count])
    weight = f32(0)
    for row in range(len(targets)):
        weight += targets[row]
    for row in range(len(targets)):
        errors[row] = weight * errors[row] - targets[row]
    _backward(network, layers(slopes.gradient, features.shape[1]), features, first, second, errors)


@borrowing
def _softmax(scores: Floats) -> None:
    best = scores[0]
    for row in range(len(scores)):
        best = max(best, scores[row])
    total = f32(0)
    for row in range(len(scores)):
        root = exp(max(scores[row] - best, LEAST_LOG_ODDS) * f32(0.5))
        scores[row] = root * root
        total += scores[row]
    for row in range(len(scores)):
        scores[row] /= total


@borrowing
def _deviate(features: Floats, chances: Floats, means: Floats, phase: float, deviations: Floats) -> int:
    """Write the `means`, and rows whose products add up to about the covariance. Returns how many.

    Rare candidates are drawn by systematic sampling, which starts at `phase`, and each stands for `RARE`.
    """
    width = features.shape[1]
    for column in range(width):
        means[column] = 0
    means[width] = 1
    for row in range(len(chances)):
        for column in range(width):
            means[column] += chances[row] * features[row, column]
    count = 0
    owed = f32(phase) * RARE
    for row in range(len(chances)):
        owed += min(chances[row], RARE)
        if owed >= RARE:
            owed -= RARE
            scale = np.sqrt(max(chances[row], RARE))
            for column in range(width):
                deviations[count, column] = scale * (features[row, column] - means[column])
            count += 1
    return count


@compiled
def _backward(
    network: Layers, gradient: Layers, features: Floats, first: Floats, second: Floats, errors: Floats
) -> None:
    """Add to `gradient`. `errors` are the loss's slopes in the scores."""
    second_errors = np.empty_like(second)
    _pass_output(network.output, gradient, features, second, errors, second_errors)
    _pass_active(second_errors, second, gradient.second_bias)
    _add_products(gradient.second, first, second_errors)
    first_errors = np.empty_like(first)
    multiply(second_errors, transposed(network.second), first_errors)
    _pass_active(first_errors, first, gradient.first_bias)
    _add_products(gradient.first, features, first_errors)


@borrowing
def _pass_output(
    output: Floats, gradient: Layers, features: Floats, second: Floats, errors: Floats, second_errors: Floats
) -> None:
    for row in range(len(errors)):
        error = errors[row]
        for column in range(features.shape[1]):
            gradient.linear[column] += error * features[row, column]
        for unit in range(len(output)):
            gradient.output[unit] += error * second[row, unit]
            second_errors[row, unit] = error * output[unit]


@borrowing
def _pass_active(errors: Floats, activations: Floats, bias_gradient: Floats) -> None:
    """Zero the errors of inactive units, and add the others to the gradient of the bias."""
    for row in range(len(errors)):
        for unit in range(len(bias_gradient)):
            errors[row, unit] *= f32(activations[row, unit] > 0)
            bias_gradient[unit] += errors[row, unit]


@compiled
def _add_products(total: Floats, left: Floats, right: Floats) -> None:
    """`total += left.T @ right`."""
    part = np.empty_like(total)
    multiply(left.T, right, part)
    for row in range(total.shape[0]):
        for column in range(total.shape[1]):
            total[row, column] += part[row, column]


@compiled
def _step(optimizer: Optimizer, done: int) -> None:
    """Move the weights by the slopes of the batch that ends after `done` lists, and clear those."""
    count = (done - 1) % BATCH + 1
    lists = optimizer.lists + done
    _track_moments(optimizer, count, count / min(lists, MEMORY))
    if (done - count) % WHITENED_LISTS == 0:
        _whiten(optimizer.moments, optimizer.whitening)
    _newton(optimizer)
    _rmsprop(optimizer, count, lists)
    share = f32(min(count / min(AVERAGED_SHARE * lists, AVERAGED_LISTS), 1.0))
    averaged = optimizer.averaged
    latest = optimizer.latest
    for k in range(len(averaged)):
        averaged[k] += share * (latest[k] - averaged[k])
    optimizer.slopes.gradient.fill(0)
    optimizer.slopes.covariance.fill(0)


@compiled
def _track_moments(optimizer: Optimizer, count: int, share: float) -> None:
    """The `count` lists of the batch take this `share`, so what the early, poor weights gave is soon gone."""
    moments = optimizer.moments
    curvature = optimizer.curvature
    covariance = optimizer.slopes.covariance
    means = optimizer.slopes.means[:count]
    products = np.empty(moments.shape, f32)
    multiply(means.T, means, products)
    for row in range(len(moments)):
        for column in range(len(moments)):
            moments[row, column] += share * (products[row, column] / count - moments[row, column])
    for row in range(len(curvature)):
        for column in range(len(curvature)):
            moments[row, column] += share / count * covariance[row, column]
            curvature[row, column] += covariance[row, column] - share * curvature[row, column]


@compiled
def _whiten(moments: Doubles, whitening: Floats) -> None:
    """Invert the moments' Cholesky factor, in reverse: with the constant first, the rest are centred."""
    last = len(moments) - 1
    flipped = np.empty_like(moments)
    for row in range(last + 1):
        for column in range(last + 1):
            flipped[row, column] = moments[last - row, last - column]
    factor = _cholesky(flipped, DAMPING)
    solved = np.empty(last + 1)
    for column in range(last + 1):
        solved.fill(0)
        solved[column] = 1
        _substitute(factor, solved, column, last + 1)
        for row in range(last + 1):
            whitening[last - row, last - column] = solved[row]


@compiled
def _newton(optimizer: Optimizer) -> None:
    """The step of the linear part, which is at most 1 long."""
    factor = _cholesky(optimizer.curvature, optimizer.conviction)
    width = len(factor)
    step = np.empty(width)
    for row in range(width):
        step[row] = optimizer.slopes.gradient[row]
    _substitute(factor, step, 0, width)
    square = 0.0
    for row in range(width - 1, -1, -1):
        step[row] = solved = step[row] / factor[row, row]
        square += solved * solved
        for column in range(row):
            step[column] -= solved * factor[row, column]
    for row in range(width):
        optimizer.latest[row] -= step[row] / max(1.0, np.sqrt(square))


@compiled
def _rmsprop(optimizer: Optimizer, count: int, lists: int) -> None:
    """The step of the hidden layers. The first layer and its bias lie first, as one matrix."""
    whitening = optimizer.whitening
    width = len(optimizer.curvature)
    gradient = optimizer.slopes.gradient[width:]
    squares = optimizer.squares[width:]
    latest = optimizer.latest[width:]
    first = gradient[: len(whitening) * FIRST].reshape(len(whitening), FIRST)
    multiply(whitening, first.copy(), first)
    share = f32(1 - SQUARES_KEPT ** (count / BATCH))
    per_batch = f32(BATCH / count)
    unbiasing = f32(1 / (1 - SQUARES_KEPT ** (lists / BATCH)))
    rate = f32(optimizer.learning_rate * min(lists / WARM_UP, 1.0))
    for k in range(len(gradient)):
        squares[k] += share * (gradient[k] * gradient[k] * per_batch + f32(1e-20) - squares[k])
        gradient[k] *= rate / (np.sqrt(squares[k] * unbiasing) + f32(1e-3))
    multiply(whitening.T, first.copy(), first)
    for k in range(len(gradient)):
        latest[k] -= gradient[k]


@compiled
def _cholesky(matrix: Doubles, ridge: float) -> Doubles:
    """The lower factor of `matrix` with `ridge` added to its diagonal. What lies above it is not read."""
    factor = matrix.copy()
    for row in range(len(factor)):
        own = factor[row]
        _substitute(factor, own, 0, row)
        left = own[row]
        for column in range(row):
            left -= own[column] * own[column]
        own[row] = np.sqrt(max(left, 0.0) + ridge)
    return factor


@borrowing
def _substitute(factor: Doubles, vector: Doubles, start: int, end: int) -> None:
    """Multiply the first `end` numbers of `vector`, which are 0 up to `start`, by the inverse of `factor`."""
    for row in range(start, end):
        left = vector[row]
        for column in range(np.uint64(start), np.uint64(row)):
            left -= factor[row, column] * vector[column]
        vector[row] = left / factor[row, row]
