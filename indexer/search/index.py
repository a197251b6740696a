"""The search index: what a generation holds, how it is built and how it is read."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import msgspec
import numpy as np
import polars as pl
import scipy.sparse as sp

from ...geometry.encoder import network, text
from ...geometry.encoder.network import QUERY, RELATIONS, Encoding
from ..generation import Draft, Generation
from ..generations import UnfitError
from .mnn import Factors, Found
from .mnn_cells import Cells, make_cells

TYPES = ("queries", "items", "ads")
KEYS = 20  # that a query or a click expands to
EXACT_QUERIES, EXACT_PRODUCTS = 10_000, 50_000  # more are searched approximately
LEAST_PEOPLE = 5  # a query that fewer have typed may be personal, and is shown to nobody else
MOST_POSTINGS = 2000  # a commoner piece of text lists only its most clicked nodes


@dataclass(frozen=True)
class SearchModel:
    """What an index is built from. Nodes are ordered by type, then by name."""

    nodes: pl.DataFrame
    """`node`, `text`, `category` and `people`."""
    bounds: list[int]
    encoding: Encoding
    clicks: sp.csr_array
    prior: np.ndarray
    """How much popularity, which distances leave out, adds to each node's odds."""
    temperature: float
    weights: Mapping[str, np.ndarray]
    features: pl.Series
    """The names of the features that a new query can have."""
    vectors: np.ndarray


class SearchFacts(msgspec.Struct):
    bounds: list[int]
    temperature: float
    probes: dict[str, int]
    recall: dict[str, float]
    curvature: dict[str, list[float]]


def build_search_index(draft: Draft, model: SearchModel, depth: int, threads: int) -> SearchFacts:
    if not all(np.isfinite(array).all() for array in model.encoding):
        raise UnfitError("the search model's vectors are not finite")
    facts = SearchFacts(model.bounds, model.temperature, {}, {}, {})
    spans = [slice(*model.bounds[kind : kind + 2]) for kind in range(len(TYPES))]
    for number, relation in enumerate(RELATIONS):
        keys, values = (
            network.place(model.weights, model.encoding.take(spans[t]), number) for t in divmod(number, 3)
        )
        k, exact_below = (KEYS, EXACT_QUERIES) if relation.endswith("q") else (depth, EXACT_PRODUCTS)
        cells = make_cells(values, keys, k, exact_below, threads)
        found = cells.nearest(keys, k, threads=threads)
        draft.append(f"{relation}.ids", found.ids)
        draft.append(f"{relation}.distances", found.distances)
        if relation.startswith("q"):  # new queries are searched for when they come
            for part in ("points", "centroids"):
                _put(draft, f"{relation}.{part}", getattr(cells, part)._asdict())
            draft.append(f"{relation}.starts", cells.starts)
        facts.probes[relation], facts.recall[relation] = cells.probes, cells.recall
        facts.curvature[relation] = values.curvature.tolist()
    for name in ("node", "category"):
        draft.append_texts(name, model.nodes[name])
    order = model.features.arg_sort().to_numpy()
    draft.append_texts("features", model.features.gather(order))
    draft.append("vectors", model.vectors[order])
    draft.append("common", model.nodes["people"].to_numpy()[spans[0]] >= LEAST_PEOPLE)
    draft.append("prior", model.prior.astype(np.float32))
    _put(draft, "weights", model.weights)
    _put(draft, "encoding", model.encoding._asdict())
    _put_matrix(draft, "clicks", model.clicks[spans[0]])
    _index_texts(draft, model, spans)
    return facts


def weigh_pieces(pieces: sp.csr_array, rarity: np.ndarray) -> sp.csr_array:
    """TF-IDF rows of length one."""
    weighted = pieces.sign().multiply(rarity)
    return weighted.multiply(weighted.power(2).sum(1).clip(1e-12)[:, None] ** -0.5).tocsr().astype(np.float32)


def _index_texts(draft: Draft, model: SearchModel, spans: list[slice]) -> None:
    words, parts, pieces = text.spell(model.nodes["text"])
    held = words @ parts
    rarity = 1 + np.log((1 + held.shape[0]) / (1 + np.bincount(held.indices, minlength=len(pieces))))
    draft.append_texts("pieces", pieces)
    draft.append("rarity", rarity)
    documents = weigh_pieces(held, rarity)
    for name, span in zip(TYPES, spans, strict=True):
        popular = np.argsort(-model.prior[span], kind="stable").astype(np.int32)
        postings = documents[span][popular].T.tocsr()
        lengths = np.diff(postings.indptr)
        kept = np.arange(postings.nnz) - np.repeat(postings.indptr[:-1], lengths) < MOST_POSTINGS
        starts = np.concatenate([[0], lengths.clip(max=MOST_POSTINGS).cumsum()]).astype(postings.indptr.dtype)
        cut = (postings.data[kept], popular[postings.indices[kept]], starts)
        _put_matrix(draft, f"{name}.postings", sp.csr_array(cut, postings.shape))


def _put(draft: Draft, prefix: str, arrays: Mapping[str, np.ndarray]) -> None:
    for name, array in arrays.items():
        draft.append(f"{prefix}.{name}", array)


def _put_matrix(draft: Draft, name: str, matrix: sp.csr_array) -> None:
    _put(draft, name, {"data": matrix.data, "indices": matrix.indices, "indptr": matrix.indptr})


class SearchIndex:
    """Within the six indices and the postings, a node's number counts from the first of its type."""

    def __init__(self, generation: Generation) -> None:
        self.generation, self.facts = generation, generation.facts(SearchFacts)
        self.bounds, self.prior = self.facts.bounds, generation["prior"]
        self.weights, self.encoding = self._group("weights"), Encoding(**self._group("encoding"))
        self.nodes, self.features, self.pieces = (
            pl.Series(name, generation.texts(name)) for name in ("node", "features", "pieces")
        )
        self.clicks = self._matrix("clicks", self.bounds[-1])
        self.postings = [self._matrix(f"{name}.postings", self.count(t)) for t, name in enumerate(TYPES)]

    @cached_property
    def categories(self) -> pl.Series:
        return pl.Series("category", self.generation.texts("category")).replace("", None)

    def count(self, kind: int) -> int:
        return self.bounds[kind + 1] - self.bounds[kind]

    def find(self, kind: int, ids: pl.Series) -> np.ndarray:
        """Each id's number among the nodes of a type, or -1."""
        return places(self.nodes[self.bounds[kind] : self.bounds[kind + 1]], f"{TYPES[kind][0]}:" + ids)

    def names(self, kind: int, numbers: np.ndarray) -> pl.Series:
        return self.nodes.gather(self.bounds[kind] + numbers)

    def shown_queries(self, numbers: np.ndarray) -> pl.Series:
        """Their names, with no text for the rare ones."""
        return self.names(QUERY, numbers).set(pl.Series(~self.generation["common"][numbers]), "q:")

    def neighbours(self, relation: str, keys: np.ndarray) -> Found:
        return Found(*(self.generation[f"{relation}.{part}"][keys] for part in Found._fields))

    def cells(self, relation: str) -> Cells:
        points, centroids = (Factors(**self._group(f"{relation}.{part}")) for part in ("points", "centroids"))
        starts = self.generation[f"{relation}.starts"]
        return Cells(points, starts, centroids, self.facts.probes[relation], self.facts.recall[relation])

    def _group(self, prefix: str) -> dict[str, np.ndarray]:
        names = (name for name in self.generation.manifest.arrays if name.startswith(f"{prefix}."))
        return {name.removeprefix(f"{prefix}."): self.generation[name] for name in names}

    def _matrix(self, name: str, columns: int) -> sp.csr_array:
        data, indices, indptr = (self.generation[f"{name}.{part}"] for part in ("data", "indices", "indptr"))
        return sp.csr_array((data, indices, indptr), (len(indptr) - 1, columns))


def places(ordered: pl.Series, wanted: pl.Series) -> np.ndarray:
    """Where each wanted text is among the sorted ones, or -1."""
    if ordered.is_empty() or wanted.is_empty():
        return np.full(len(wanted), -1)
    at = ordered.search_sorted(wanted).clip(upper_bound=len(ordered) - 1)
    return np.where(ordered.gather(at).eq_missing(wanted).to_numpy(), at.to_numpy().astype(np.int64), -1)
