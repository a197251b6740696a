"""AMCAD's part of a generation: its six indices, and the encoder for queries that it has not met."""

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

import msgspec
import numpy as np
import polars as pl
import scipy

from ...arrays import Floats, Ints, Mask
from ...embedstore.generation import Draft, Generation
from ...geometry.encoder import features, network
from ...geometry.encoder.network import AD, ITEM, QUERY, RELATIONS, Encoding, Hop
from ..text.index import TextIndex
from .mnn import Factors, Found
from .mnn_cells import Cells
from .votes import NONE, VoteTable

QUERY_PREFIX = "q:"
KINDS: dict[Literal["items", "ads"], int] = {"items": ITEM, "ads": AD}
"""The type of node that each target of a search is."""
_ARRAYS = ("node", "features", "vectors", "prior", "weights.", "encoding.", *RELATIONS)
"""How the names of AMCAD's arrays begin."""


class AmcadMetadata(msgspec.Struct):
    """All of AMCAD's part of a generation that is not an array."""

    bounds: list[int] = []
    """Where the nodes of each type start, and where the last end. Empty if AMCAD has not been trained."""
    temperature: float = 0
    probes: dict[str, int] = {}
    recall: dict[str, float] = {}
    curvature: dict[str, list[float]] = {}
    """For `gyrec status`."""


class AmcadIndex:
    """AMCAD's part of an open generation. A node's number counts from the first node of its type."""

    def __init__(self, generation: Generation) -> None:
        self.generation = generation
        self.metadata = generation.metadata(AmcadMetadata)
        self.bounds = self.metadata.bounds
        self.prior = generation["prior"]
        """How much popularity, which distances leave out, adds to each node's odds."""
        self.weights = self._group("weights")
        self.encoding = Encoding(**self._group("encoding"))
        self.nodes = pl.Series("node", generation.texts("node"))

    @classmethod
    def of(cls, generation: Generation | None) -> "AmcadIndex | None":
        """None if the generation was built before AMCAD was trained."""
        return cls(generation) if generation and "node" in generation else None

    def count(self, kind: int) -> int:
        """The number of nodes of the type `kind`."""
        return self.bounds[kind + 1] - self.bounds[kind]

    def names(self, kind: int) -> pl.Series:
        """The names of the nodes of the type `kind`: their ids or texts, after `q:`, `i:` or `a:`."""
        return self.nodes[self.bounds[kind] : self.bounds[kind + 1]]

    def neighbours(self, relation: str) -> Found:
        """One of the six indices: a row for each node, with its nearest first."""
        return Found(*(self.generation[f"{relation}.{part}"] for part in Found._fields))

    def cells(self, relation: str) -> Cells:
        """For finding the neighbours of new queries."""
        points, centroids = (Factors(**self._group(f"{relation}.{part}")) for part in ("points", "centroids"))
        starts = self.generation[f"{relation}.starts"]
        probes = self.metadata.probes[relation]
        recall = self.metadata.recall[relation]
        return Cells(points, starts, centroids, probes, recall)

    def encode(self, queries: pl.Series) -> Encoding:
        """The encoding of normalized `queries`. A known one is looked up, and a new one is encoded."""
        known = places(self.names(QUERY), QUERY_PREFIX + queries)
        encoding = self.encoding.take(known.clip(0))
        if len(new := np.flatnonzero(known == NONE)):
            encoded = self.encode_new(queries.gather(new))
            encoding.tangents[:, new] = encoded.tangents
            encoding.votes[:, :, new] = encoded.votes
        return encoding

    def encode_new(self, queries: pl.Series) -> Encoding:
        """From their words alone, with no id and no neighbours."""
        absent = dict.fromkeys(("node", "category", "brand", "shop", "bid_words"), pl.lit(None, pl.String))
        described = features.describe(queries.to_frame("text").with_columns(**absent))
        rows = places(pl.Series(self.generation.texts("features")), described.names)
        vectors = np.zeros((len(rows), self.generation["vectors"].shape[1]), np.float32)
        vectors[rows != NONE] = self.generation["vectors"][rows[rows != NONE]]
        count = len(queries)
        alone = scipy.sparse.eye_array(2 * count, dtype=np.float32, format="csr")[:, 1::2]
        hops = [Hop(alone.dot, [0, count, count, count])] * len(self.weights["context"])
        return network.encode(self.weights, described.tokens @ (described.parts @ vectors), hops)

    def share_with(self, draft: Draft) -> None:
        """Make these indices part of another generation, without copying them."""
        for prefix in _ARRAYS:
            draft.share(self.generation, prefix)

    def copy_without(self, draft: Draft, queries: Mask, feature_names: pl.Series) -> None:
        """As `share_with`, but with no trace of the marked query nodes or of the named features."""
        gone = np.flatnonzero(queries)
        generation = self.generation
        names = pl.Series(generation.texts("features"))
        kept = ~names.is_in(feature_names.implode())
        draft.append_texts("features", names.filter(kept))
        draft.append("vectors", generation["vectors"][kept.to_numpy()])
        draft.append_texts("node", self.nodes.clone().scatter(gone, QUERY_PREFIX))
        blanked: dict[str, Any] = {
            "prior": (gone,),
            "encoding.tangents": np.s_[:, gone],
            "encoding.votes": np.s_[:, :, gone],
        }
        blanked |= {f"{relation}.{part}": (gone,) for relation in RELATIONS[:3] for part in Found._fields}
        blanked["q2q.points.vectors"] = (slice(None), np.isin(generation["q2q.points.ids"], gone))
        for name, array in self._group("").items():
            if name in blanked:
                array = array.copy()
                array[blanked[name]] = NONE if name.endswith(".ids") else 0
            if name.startswith(("prior", "weights.", "encoding.", *RELATIONS)):
                draft.append(name, array)

    def _group(self, group: str) -> dict[str, np.ndarray]:
        prefix = group and f"{group}."
        names = (name for name in self.generation.manifest.arrays if name.startswith(prefix))
        return {name.removeprefix(prefix): self.generation[name] for name in names}


class Relation(NamedTuple):
    """One of the six indices, for keys and results that are numbered as search numbers them."""

    nodes: Ints
    """Each key's row in `ids` and `distances`, or `NONE`."""
    ids: np.ndarray
    distances: Floats
    results: Ints
    """What each of `ids` stands for, or `NONE`."""
    temperature: float


class AmcadLinks:
    """AMCAD's indices between the queries of a `VoteTable` and the rows of a `TextIndex`."""

    def __init__(self, index: AmcadIndex, text: TextIndex, votes: VoteTable) -> None:
        self.index = index
        queries = QUERY_PREFIX + votes.queries
        products = text.products["name"]
        self.query_nodes = places(index.names(QUERY), queries)
        """Each query's node, or `NONE` if AMCAD has not learned it."""
        nodes = {QUERY: self.query_nodes, ITEM: places(index.names(ITEM), products)}
        results = {kind: places(products, index.names(kind)) for kind in (ITEM, AD)}
        results[QUERY] = places(queries, index.names(QUERY))
        self.relations: Mapping[str, Relation] = {
            name: Relation(
                nodes[number // 3], *index.neighbours(name), results[number % 3], index.metadata.temperature
            )
            for number, name in enumerate(RELATIONS)
        }


def places(texts: pl.Series, wanted: pl.Series) -> Ints:
    """Where each wanted text is among `texts`, or `NONE`."""
    numbered = texts.to_frame("text").with_columns(place=pl.int_range(pl.len())).unique("text", keep="first")
    found = wanted.to_frame("text").join(numbered, on="text", how="left", maintain_order="left")
    return found["place"].fill_null(NONE).to_numpy(writable=True)
