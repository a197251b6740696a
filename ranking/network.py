"""A small network that scores a list of candidates.

    score = linear · x + output · relu(second · relu(first · x + first_bias) + second_bias)

`x` is one candidate's features. All weights lie in one flat array, which `layers` cuts up.
"""

from typing import NamedTuple

import numpy as np

from ..arrays import Floats
from ..arrays.simd import multiply
from .maths import compiled, f32

FIRST = 32
"""The width of the first hidden layer."""
SECOND = 16
"""The width of the second."""


class Layers(NamedTuple):
    """Views of a flat array of weights, or of their gradient."""

    linear: Floats
    first: Floats
    first_bias: Floats
    second: Floats
    second_bias: Floats
    output: Floats


def weight_count(features: int) -> int:
    """The length of the flat array for a network with this many features."""
    return features + (features + 1) * FIRST + (FIRST + 2) * SECOND


@compiled
def layers(weights: Floats, features: int) -> Layers:
    """Views of the layers in the flat `weights` of a network that has this many `features`."""
    first_bias = features + features * FIRST
    second = first_bias + FIRST
    second_bias = second + FIRST * SECOND
    return Layers(
        weights[:features],
        weights[features:first_bias].reshape(features, FIRST),
        weights[first_bias:second],
        weights[second:second_bias].reshape(FIRST, SECOND),
        weights[second_bias : second_bias + SECOND],
        weights[second_bias + SECOND :],
    )


@compiled
def score(weights: Floats, features: Floats) -> Floats:
    """One score for each row of `features`, a C-contiguous float32 matrix. Other kernels may call it."""
    return forward(layers(weights, features.shape[1]), features)[0]


@compiled
def forward(network: Layers, features: Floats) -> tuple[Floats, Floats, Floats]:
    """The scores, and the activations of both hidden layers."""
    first = _layer(features, network.first, network.first_bias, FIRST)
    second = _layer(first, network.second, network.second_bias, SECOND)
    scores = np.empty(len(features), f32)
    linear = network.linear
    output = network.output
    for row in range(len(features)):
        total = f32(0)
        for column in range(len(linear)):
            total += features[row, column] * linear[column]
        for unit in range(SECOND):
            total += second[row, unit] * output[unit]
        scores[row] = total
    return scores, first, second


@compiled
def _layer(inputs: Floats, weights: Floats, bias: Floats, width: int) -> Floats:
    """The activations of a layer of `width` units."""
    sums = np.empty((len(inputs), width), f32)
    multiply(inputs, weights, sums)
    for row in range(len(sums)):
        for unit in range(len(bias)):
            sums[row, unit] = max(sums[row, unit] + bias[unit], f32(0))
    return sums
