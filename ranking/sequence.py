"""The sequence encoder as it answers: from the items that a user took, in order, to a query for the next.

Each item has an embedding: a unit vector and a bias. With mₖ the mean of the history's vectors at fading k,

    query = Σₖ gateₖ ⊙ mₖ + relu(m · hidden + hidden_bias) · output
    logit of an item = SCALE · cosine(query, its vector) + its bias

`trainer/sequence` learns the embeddings and the network.
"""

from typing import NamedTuple

import numpy as np

from ..arrays import Field, Floats
from ..arrays.simd import multiply
from .maths import borrowing, compiled

DIM = 64
HIDDEN = 64
EMBEDDING = DIM + 1
"""The length of an item's embedding. It is all zeros until the item has been rehearsed."""
FADINGS = np.array([0, 0.5, 0.8, 0.95], np.float32)
"""In each mean, an item weighs this much of the one after it. The first mean is the last item alone."""
MEANS = len(FADINGS)
CONTEXT = 64
"""A query is made of at most this many of the latest items."""
SCALE = np.float32(14)
PARAMETERS = MEANS * DIM + MEANS * DIM * HIDDEN + HIDDEN + HIDDEN * DIM
ITEM_FIELDS: list[Field] = [
    ("sequence", "<f4", (EMBEDDING,)),
    ("sequence_adagrad", "<f4", (2,)),  # of the vector, and of the bias
]


class Network(NamedTuple):
    """The layers, as views of one flat array of `PARAMETERS` numbers."""

    gates: Floats
    hidden: Floats
    hidden_bias: Floats
    output: Floats


@compiled
def network_of(parameters: Floats) -> Network:
    """The layers that a flat array of parameters holds. Writing to them changes the array."""
    hidden = MEANS * DIM
    hidden_bias = hidden + MEANS * DIM * HIDDEN
    output = hidden_bias + HIDDEN
    return Network(
        parameters[:hidden].reshape(MEANS, DIM),
        parameters[hidden:hidden_bias].reshape(MEANS * DIM, HIDDEN),
        parameters[hidden_bias:output],
        parameters[output:].reshape(HIDDEN, DIM),
    )


@borrowing
def is_rehearsed(embedding: Floats) -> bool:
    """Whether an item's embedding has been learned."""
    return bool(embedding[0] != 0 or embedding[1] != 0)


@compiled
def encode(parameters: Floats, history: Floats, query: Floats) -> bool:
    """Fill `query` so that its dot product with an item's embedding is that item's logit.

    `history` holds the embeddings of the user's items, newest first. Those that have not been rehearsed are
    passed over. Returns False, with a query of zeros, if that leaves none.
    """
    for k in range(len(query)):
        query[k] = 0
    history = history[:CONTEXT]
    weights = np.zeros((MEANS, len(history)), np.float32)
    if not _fill_weights(history, weights):
        return False
    means = np.empty((MEANS, EMBEDDING), np.float32)
    multiply(weights, history, means)
    network = network_of(parameters)
    _pass_through(network, means, network.hidden_bias.copy(), query)
    square = np.float32(1e-9)
    for k in range(DIM):
        square += query[k] * query[k]
    for k in range(DIM):
        query[k] *= SCALE / np.sqrt(square)
    query[DIM] = 1
    return True


@borrowing
def _pass_through(network: Network, means: Floats, activations: Floats, query: Floats) -> None:
    """Add the network's output to `query`. `activations` start as the hidden layer's bias."""
    for mean in range(MEANS):
        for k in range(DIM):
            query[k] += network.gates[mean, k] * means[mean, k]
        _add_product(activations, means[mean], network.hidden[mean * DIM : (mean + 1) * DIM])
    for unit in range(HIDDEN):
        activations[unit] = max(activations[unit], np.float32(0))
    _add_product(query, activations, network.output)


@borrowing
def _add_product(total: Floats, vector: Floats, matrix: Floats) -> None:
    """`total += vector @ matrix`, eight rows at a time, since each sum must wait for the one before."""
    for first in range(0, len(matrix), 8):
        for column in range(matrix.shape[1]):
            part = np.float32(0)
            for offset in range(8):
                part += vector[np.uint64(first + offset)] * matrix[np.uint64(first + offset), column]
            total[column] += part


@borrowing
def _fill_weights(history: Floats, weights: Floats) -> bool:
    """Each item's weight in each mean. Returns whether any has been rehearsed."""
    for mean in range(MEANS):
        weight = np.float32(1)
        total = np.float32(0)
        for place in range(len(history)):
            if weight > 1e-6 and is_rehearsed(history[place]):
                weights[mean, place] = weight
                total += weight
                weight *= FADINGS[mean]
        if not total:
            return False
        for place in range(len(history)):
            weights[mean, place] /= total
    return True


@borrowing
def add_scaled(total: Floats, factor: np.float32, values: Floats) -> None:
    """Add `factor` times `values` to the start of `total`."""
    for k in range(len(values)):
        total[k] += factor * values[k]
