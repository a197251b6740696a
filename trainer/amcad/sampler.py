"""Batches of samples, each with the part of the graph that encoding its nodes needs."""

from typing import NamedTuple

import numpy as np

from ...config.amcad import AmcadSettings
from ...geometry.encoder.network import RELATIONS
from . import walks
from .bags import Bags, distinct, renumber, take
from .tables import Tables
from .walks import TYPES


class Block(NamedTuple):
    features: np.ndarray
    """The distinct features that the block touches."""
    parts: Bags
    tokens: Bags
    hops: list[tuple[Bags, list[int]]]
    """The matrix and the bounds of each `network.Hop`."""


class Batch(NamedTuple):
    samples: np.ndarray
    """Rows of source, positive and negatives, as places among the block's nodes."""
    relations: np.ndarray
    block: Block

    def roles(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The distinct pairs of node and relation, and `samples` as places among them."""
        samples = self.samples * len(RELATIONS) + self.relations[:, None]
        places = np.full(samples.max(initial=0) + 1, -1, np.int32)
        roles = distinct(samples.ravel(), places)
        renumber(samples.ravel(), roles, places)
        return *divmod(roles, len(RELATIONS)), samples


class Sampler:
    """For one thread at a time."""

    def __init__(self, tables: Tables, settings: AmcadSettings) -> None:
        self.tables, self.settings = tables, settings
        self._places = np.full(max(len(tables.parts.starts), tables.parts.columns.max() + 1), -1, np.int32)

    def pairs(self, rng: np.random.Generator) -> np.ndarray:
        """Rows of source and positive."""
        tables = self.tables
        return walks.walk(tables.links, tables.origins, tables.categories, self.settings.batch_size, rng)

    def negatives(self, pairs: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
        tables = self.tables
        return walks.add_negatives(pairs, tables.types, tables.negatives, tables.categories, count, rng)

    def batch(self, rng: np.random.Generator) -> Batch:
        samples = self.negatives(self.pairs(rng), self.settings.negatives, rng)
        return self.gather(samples, self.settings.cold_share, self.settings.neighbours, rng)

    def gather(self, samples: np.ndarray, cold_share: float, fanout: int, rng: np.random.Generator) -> Batch:
        relations = (self.tables.types[samples[:, :2]] @ [TYPES, 1]).astype(np.int32)
        nodes, places = np.sort(distinct(samples.ravel(), self._places)), samples.copy()
        renumber(places.ravel(), nodes, self._places)
        return Batch(
            places, relations, self.block(nodes, nodes[rng.random(len(nodes)) < cold_share], fanout, rng)
        )

    def block(self, nodes: np.ndarray, cold: np.ndarray, fanout: int, rng: np.random.Generator) -> Block:
        """What encodes the sorted `nodes`. Those that are `cold` go without their ids and neighbours."""
        hops: list[tuple[Bags, list[int]]] = []
        for _ in range(self.settings.layers):
            gather = Bags(*walks.neighbourhoods(self.tables.links, nodes, np.isin(nodes, cold), fanout, rng))
            hops.insert(0, (gather, np.searchsorted(nodes, self.tables.bounds).tolist()))
            nodes = np.sort(distinct(gather.columns, self._places))
            renumber(gather.columns, nodes, self._places)
        tokens, used = self._rows(self.tables.tokens, nodes)
        tokens.weights[tokens.starts[np.searchsorted(nodes, cold)]] = 0  # a node's first token is its id
        parts, features = self._rows(self.tables.parts, used)
        return Block(features, parts, tokens, hops)

    def _rows(self, matrix: Bags, rows: np.ndarray) -> tuple[Bags, np.ndarray]:
        """These rows over only the columns that they use, and those columns."""
        bags = Bags(*take(*matrix, rows))
        used = distinct(bags.columns, self._places)
        renumber(bags.columns, used, self._places)
        return bags, used
