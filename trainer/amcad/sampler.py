"""Batches of samples, each with the part of the graph that encoding its nodes needs."""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from ...config.amcad import AmcadSettings
from ...geometry.encoder.network import Hop
from . import affinity, sparse, walks
from .graph import CLICK, CO_CLICK, Graph
from .sparse import Bags
from .walks import KINDS, META_PATHS, TYPES

# Flattens counts, so that rare queries and products are met too. Serving puts popularity back.
DAMPING = 0.5
PATH_SHARES = np.array([1, 4, 2, 1, 1, 0.5])  # most for the relations that searches start with


class Block(NamedTuple):
    features: np.ndarray
    """The distinct features that the block touches."""
    parts: Bags
    tokens: Bags
    hops: list[Hop]


class Batch(NamedTuple):
    samples: np.ndarray
    """Rows of source, positive and negatives, as places among the block's nodes."""
    relations: np.ndarray
    block: Block


class Sampler:
    """For one thread at a time."""

    def __init__(self, graph: Graph, settings: AmcadSettings, held_out: sp.csr_array | None = None) -> None:
        self.graph, self.settings = graph, settings
        self._types = graph.nodes["type"].to_numpy()
        self._places = np.full(max(graph.features.parts.shape), -1, np.int32)
        clicks = graph.clicks if held_out is None else graph.clicks - held_out
        co_clicks = affinity.query_co_clicks(clicks, np.random.default_rng(settings.seed))
        one_way = graph.others | {CLICK: clicks, CO_CLICK: graph.others[CO_CLICK] + co_clicks}
        edges = {kind: (matrix + matrix.T).tocoo() for kind, matrix in one_way.items()}
        rows = [
            (e.row.astype(np.int64) * TYPES + self._types[e.col]) * KINDS + kind for kind, e in edges.items()
        ]
        columns, weights = zip(*((e.col, e.data) for e in edges.values()), strict=True)
        count = len(self._types)
        links = sp.csr_array(
            (np.concatenate(weights), (np.concatenate(rows), np.concatenate(columns))),
            (count * TYPES * KINDS, count),
        )
        starts = links.indptr.astype(np.int64)
        self.links = walks.Links(
            starts, links.indices.astype(np.int32), walks.running_shares(starts, links.data)
        )
        self._origins = self._fill_origins(links.sum(1).reshape(count, TYPES, KINDS))
        self._negatives = self._fill_negatives(edges[CLICK].sum(1))

    def _fill_origins(self, strength: np.ndarray) -> walks.Urns:
        """Where walks start: by the weight of their first step, with half from what is not yet learned."""
        graph = self.graph
        weights = strength[:, META_PATHS[:, 2], META_PATHS[:, 1]] * (self._types[:, None] == META_PATHS[:, 0])
        fresh = (graph.fresh.sum(0) + graph.fresh.sum(1)) / strength[..., CLICK].sum(1).clip(1e-30)
        halves = [weights**DAMPING, weights**DAMPING * fresh.clip(max=1)[:, None]]
        weights = np.sum([half * PATH_SHARES / half.sum(0).clip(1e-30) for half in halves], 0)
        members = np.flatnonzero(weights)
        return walks.fill_urns(
            np.array([0, len(members)]), members, weights.ravel()[members].astype(np.float64)
        )

    def _fill_negatives(self, clicks: np.ndarray) -> walks.Urns:
        categories, nodes = self.graph.categories, np.arange(len(clicks))
        members = np.concatenate([nodes, nodes[categories >= 0]])
        urns = np.concatenate([self._types, ((categories + 1) * TYPES + self._types)[categories >= 0]])
        order = np.argsort(urns, kind="stable")
        starts = np.searchsorted(urns[order], np.arange((categories.max() + 2) * TYPES + 1))
        # A product that was never clicked is next to never drawn: it would learn to avoid its own words.
        weights = (clicks[members[order]] + np.float64(1e-6)) ** DAMPING
        return walks.fill_urns(starts, members[order], weights)

    def pairs(self, rng: np.random.Generator) -> np.ndarray:
        """Rows of source and positive."""
        return walks.walk(self.links, self._origins, self.graph.categories, self.settings.batch_size, rng)

    def negatives(self, pairs: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
        return walks.add_negatives(pairs, self._types, self._negatives, self.graph.categories, count, rng)

    def batch(self, rng: np.random.Generator) -> Batch:
        samples = self.negatives(self.pairs(rng), self.settings.negatives, rng)
        return self.gather(samples, self.settings.cold_share, self.settings.neighbours, rng)

    def gather(self, samples: np.ndarray, cold_share: float, fanout: int, rng: np.random.Generator) -> Batch:
        relations = (self._types[samples[:, :2]] @ [TYPES, 1]).astype(np.int64)
        nodes, places = np.sort(sparse.distinct(samples.ravel(), self._places)), samples.copy()
        sparse.renumber(places.ravel(), nodes, self._places)
        return Batch(
            places, relations, self.block(nodes, nodes[rng.random(len(nodes)) < cold_share], fanout, rng)
        )

    def block(self, nodes: np.ndarray, cold: np.ndarray, fanout: int, rng: np.random.Generator) -> Block:
        """What encodes the sorted `nodes`. Those that are `cold` go without their ids and neighbours."""
        hops: list[Hop] = []
        for _ in range(self.settings.layers):
            gather = Bags(*walks.neighbourhoods(self.links, nodes, np.isin(nodes, cold), fanout, rng))
            hops.insert(0, Hop(gather, np.searchsorted(nodes, self.graph.bounds).tolist()))
            nodes = np.sort(sparse.distinct(gather.columns, self._places))
            sparse.renumber(gather.columns, nodes, self._places)
        tokens, used = self._rows(self.graph.features.tokens, nodes)
        tokens.weights[tokens.starts[np.searchsorted(nodes, cold)]] = 0  # a node's first token is its id
        parts, features = self._rows(self.graph.features.parts, used)
        return Block(features, parts, tokens, hops)

    def _rows(self, matrix: sp.csr_array, rows: np.ndarray) -> tuple[Bags, np.ndarray]:
        """These rows over only the columns that they use, and those columns."""
        bags = Bags(*sparse.take(matrix.data, matrix.indices, matrix.indptr, rows))
        used = sparse.distinct(bags.columns, self._places)
        sparse.renumber(bags.columns, used, self._places)
        return bags, used
