"""A unit vector for each node, made of two parts: its community and its role.

Nodes of one community link to each other. Nodes of one role link to the same hubs, and maybe never to each
other: nouns in a graph of adjacent words, for instance.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import scipy

from ...arrays import Floats, Ints
from ...config.compute import ComputeSettings
from ...config.model import ModelSettings
from .adjacency import adjacency_matrix, degrees
from .selection import choose, usual_pairs
from .walks import fit_walks, unit_rows

MODEL_DEFAULTS = {"sharpness": 1.0, "retention": 1.0, "batch_size": 128}
"""A graph does not drift, so nothing needs to fade. Its vectors stand alone, and get more negatives."""
PAPER_EPOCHS = 150
WHITENING = 0.25
"""0 would leave the variances of the directions as they were learned, and 1 would make them equal."""
POWER_ITERATIONS = 5


def node_vectors(
    edges: Ints,
    nodes: int,
    epochs: int | None,
    settings: ModelSettings,
    compute: ComputeSettings,
    report: Callable[[int, int], None],
) -> Floats:
    """A row for each of the `nodes` that the rows of `edges` connect.

    It learns `epochs` pairs for each edge, or by default as many as suit the graph. `report` is told how many
    pairs are done, and of how many.
    """
    graph = adjacency_matrix(edges, nodes)

    def learn(reach: float | None, default_pairs: int) -> Floats:
        vectors = np.empty((nodes, settings.dim), np.float32)
        pairs = epochs * len(edges) if epochs else default_pairs
        for done in fit_walks(vectors, graph, reach, pairs, settings, compute):
            report(done, pairs)
        return vectors

    if settings.preset == "paper":
        return learn(None, PAPER_EPOCHS * len(edges))
    choice = choose(edges, nodes, settings, compute)
    role_dim = min(round(choice.role_share * settings.dim / 2), nodes)
    communities = _smoothed(learn(choice.reach, usual_pairs(nodes, len(edges))), graph)
    communities = _whitened(communities, settings.dim - role_dim)
    if not role_dim:
        return communities
    roles = _roles(graph, role_dim, np.random.default_rng(settings.seed))
    return unit_rows(
        np.hstack([(1 - choice.role_share) ** 0.5 * communities, choice.role_share**0.5 * roles])
    )


def _smoothed(vectors: Floats, graph: scipy.sparse.csr_array) -> Floats:
    """Each vector with the mean of its neighbours' added, which evens out the noise of sampling."""
    discounts = degrees(graph).astype(np.float32)[:, None] ** -0.25  # a hub says less of its neighbours
    return unit_rows(vectors + unit_rows(graph @ (discounts * vectors)))


def _whitened(vectors: Floats, dim: int) -> Floats:
    """The `dim` principal components, partly whitened, so that broad communities do not drown finer ones."""
    variances, axes = np.linalg.eigh((vectors.T @ vectors).astype(float))
    floor = 30 * max(variances[0], 1e-6 * variances[-1])  # directions near the weakest are only noise
    scaled_axes = axes * (variances + floor) ** (-WHITENING / 2)
    return unit_rows(vectors @ scaled_axes[:, ::-1][:, :dim].astype(np.float32))


def _roles(graph: scipy.sparse.csr_array, dim: int, rng: np.random.Generator) -> Floats:
    """The leading left singular vectors of the adjacency matrix, by a randomised SVD.

    Columns are divided by less than the usual root of the degree, so that the links to hubs lead.
    """
    degree = degrees(graph).astype(np.float32)
    matrix = scipy.sparse.diags_array(degree**-0.5) @ graph @ scipy.sparse.diags_array(degree**-0.25)
    basis = rng.standard_normal((len(degree), dim + 10), np.float32)
    for _ in range(POWER_ITERATIONS):
        basis = np.linalg.qr(matrix @ (matrix.T @ basis)).Q
    svd = np.linalg.svd(matrix.T @ basis, full_matrices=False)
    return unit_rows(basis @ (svd.Vh.T * svd.S**0.5)[:, :dim])
