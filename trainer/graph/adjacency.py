"""An undirected graph as a sparse matrix, and ways to move about in it."""

from __future__ import annotations

import numpy as np
import scipy
from numpy.typing import NDArray

from ...arrays import Floats, Ints
from ...arrays.compiling import jit


def adjacency_matrix(edges: Ints, nodes: int) -> scipy.sparse.csr_array:
    """The symmetric matrix of the rows of `edges`. An edge that is listed twice has two entries."""
    ends = edges.ravel()
    neighbours = ends[np.argsort(ends, kind="stable") ^ 1]
    starts = np.r_[0, np.cumsum(np.bincount(ends, minlength=nodes))]
    return scipy.sparse.csr_array((np.ones(len(ends), np.float32), neighbours, starts), (nodes, nodes))


def degrees(graph: scipy.sparse.csr_array) -> Ints:
    """The number of edges at each node."""
    return np.diff(graph.indptr)


def random_walks(
    graph: scipy.sparse.csr_array, starts: Ints, lengths: Ints, rng: np.random.Generator
) -> Ints:
    """The nodes at which uniform random walks end, that leave `starts` and take `lengths` steps."""
    return _walk(graph.indptr, graph.indices, starts, lengths, rng.random(lengths.sum()))


def hop_counts(graph: scipy.sparse.csr_array, sources: Ints) -> Floats:
    """A row for each of `sources`: the fewest edges from it to each node, or infinity if no path exists."""
    return _breadth_first(graph.indptr, graph.indices, sources)


@jit(nogil=True)
def _walk(rows: Ints, neighbours: Ints, starts: Ints, lengths: Ints, uniforms: NDArray[np.float64]) -> Ints:
    nodes = starts.copy()
    used = 0
    for step in range(lengths.max()):  # all walks advance together, so that their reads from memory overlap
        for walk, node in enumerate(nodes):
            if step < lengths[walk]:
                nodes[walk] = neighbours[rows[node] + int(uniforms[used] * (rows[node + 1] - rows[node]))]
                used += 1
    return nodes


@jit(nogil=True)
def _breadth_first(rows: Ints, neighbours: Ints, sources: Ints) -> Floats:
    """scipy's `shortest_path` does the same with a heap, many times slower."""
    hops = np.full((len(sources), len(rows) - 1), np.inf, np.float32)
    queue = np.empty(len(rows), np.uint64)  # unsigned indices spare the checks for negative ones
    for number, source in enumerate(sources):
        own = hops[number]
        own[source] = 0
        queue[0] = source
        head = np.uint64(0)
        tail = np.uint64(1)
        while head < tail:
            node = queue[head]
            head += np.uint64(1)
            for at in range(np.uint64(rows[node]), np.uint64(rows[node + np.uint64(1)])):
                neighbour = np.uint64(neighbours[at])
                queue[tail] = neighbour
                tail += np.uint64(own[neighbour] == np.inf)
                own[neighbour] = min(own[neighbour], own[node] + np.float32(1))
    return hops
