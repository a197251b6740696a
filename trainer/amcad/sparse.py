"""Compiled kernels for the sparse steps of training, and their place in torch's autograd."""

from typing import Any, NamedTuple

import numba
import numpy as np
import torch

compiled = numba.njit(cache=True, nogil=True, fastmath={"reassoc", "contract"})


class Bags(NamedTuple):
    """The arrays of a CSR matrix."""

    weights: np.ndarray
    columns: np.ndarray
    starts: np.ndarray

    def __matmul__(self, vectors: Any) -> Any:
        return _Pool.apply(vectors, self) if torch.is_tensor(vectors) else pool(self, vectors)


@compiled
def take(weights: np.ndarray, columns: np.ndarray, starts: np.ndarray, rows: np.ndarray) -> tuple:
    ends = np.zeros(len(rows) + 1, np.int32)
    for at, row in enumerate(rows):
        ends[at + 1] = ends[at] + starts[row + 1] - starts[row]
    kept_weights, kept_columns = np.empty(ends[-1], np.float32), np.empty(ends[-1], np.int32)
    for at, row in enumerate(rows):
        for offset in range(ends[at + 1] - ends[at]):
            kept_weights[ends[at] + offset] = weights[starts[row] + offset]
            kept_columns[ends[at] + offset] = columns[starts[row] + offset]
    return kept_weights, kept_columns, ends


@compiled
def distinct(ids: np.ndarray, places: np.ndarray) -> np.ndarray:
    """The distinct ids, as first met. `places` is all -1 before and after."""
    found, count = np.empty(len(ids), np.int32), 0
    for value in ids:
        if places[value] < 0:
            places[value], found[count] = 0, value
            count += 1
    places[found[:count]] = -1
    return found[:count]


@compiled
def renumber(ids: np.ndarray, found: np.ndarray, places: np.ndarray) -> None:
    """Replace each id by its place in `found`."""
    for place, value in enumerate(found):
        places[value] = place
    for at, value in enumerate(ids):
        ids[at] = places[value]
    places[found] = -1


@compiled
def pool(bags: Bags, vectors: np.ndarray) -> np.ndarray:
    weights, columns, starts = bags
    sums = np.zeros((len(starts) - 1, vectors.shape[1]), np.float32)
    for row in range(len(sums)):
        for at in range(starts[row], starts[row + 1]):
            weight, column = weights[at], columns[at]
            for i in range(vectors.shape[1]):
                sums[row, i] += weight * vectors[column, i]
    return sums


@compiled
def spread(bags: Bags, gradients: np.ndarray, count: int) -> np.ndarray:
    """The transpose of `pool`."""
    weights, columns, starts = bags
    sums = np.zeros((count, gradients.shape[1]), np.float32)
    for row in range(len(gradients)):
        for at in range(starts[row], starts[row + 1]):
            weight, column = weights[at], columns[at]
            for i in range(gradients.shape[1]):
                sums[column, i] += weight * gradients[row, i]
    return sums


@compiled
def adagrad(
    vectors: np.ndarray, energy: np.ndarray, rows: np.ndarray, gradients: np.ndarray, rate: float
) -> None:
    """Row-wise Adagrad: one accumulator for each feature."""
    for at, row in enumerate(rows):
        square = np.float32(0)
        for i in range(gradients.shape[1]):
            square += gradients[at, i] * gradients[at, i]
        energy[row] += square / gradients.shape[1]
        step = np.float32(rate / np.sqrt(energy[row] + 1e-12))
        for i in range(gradients.shape[1]):
            vectors[row, i] -= step * gradients[at, i]


@compiled
def _products(vectors: np.ndarray, samples: np.ndarray) -> np.ndarray:
    products = np.empty((len(vectors), len(samples), samples.shape[1] - 1), np.float32)
    for space, row, other in np.ndindex(products.shape):
        a, b, total = samples[row, 0], samples[row, other + 1], np.float32(0)
        for i in range(vectors.shape[2]):
            total += vectors[space, a, i] * vectors[space, b, i]
        products[space, row, other] = total
    return products


@compiled
def _products_backward(vectors: np.ndarray, samples: np.ndarray, gradients: np.ndarray) -> np.ndarray:
    sums = np.zeros_like(vectors)
    for space, row, other in np.ndindex(gradients.shape):
        weight = gradients[space, row, other]
        if weight != 0:
            a, b = samples[row, 0], samples[row, other + 1]
            for i in range(vectors.shape[2]):
                sums[space, a, i] += weight * vectors[space, b, i]
            for i in range(vectors.shape[2]):
                sums[space, b, i] += weight * vectors[space, a, i]
    return sums


class _Pool(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, vectors: torch.Tensor, bags: Bags) -> torch.Tensor:
        ctx.bags, ctx.count = bags, len(vectors)
        return torch.from_numpy(pool(bags, vectors.contiguous().numpy()))

    @staticmethod
    def backward(ctx: Any, gradients: torch.Tensor) -> tuple:
        return torch.from_numpy(spread(ctx.bags, gradients.contiguous().numpy(), ctx.count)), None


class Products(torch.autograd.Function):
    """Inner products of each sample's first node with its others, without gathering their vectors."""

    @staticmethod
    def forward(ctx: Any, vectors: torch.Tensor, samples: np.ndarray) -> torch.Tensor:
        ctx.inputs = vectors.contiguous().numpy(), samples
        return torch.from_numpy(_products(*ctx.inputs))

    @staticmethod
    def backward(ctx: Any, gradients: torch.Tensor) -> tuple:
        vectors, samples = ctx.inputs
        return torch.from_numpy(_products_backward(vectors, samples, gradients.contiguous().numpy())), None
