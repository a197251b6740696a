"""Reading typed queries: which are known, what text they resemble, and where the model puts them."""

import numpy as np
import polars as pl
import scipy.sparse as sp

from ...geometry.encoder import features, network, text
from ...geometry.encoder.network import QUERY, Encoding, Hop
from ...indexer.search.index import SearchIndex, places, weigh_pieces

_LABELS = ("brand", "shop", "bid_words")
_VOTERS = 10
TEXT_SHARPNESS = 5  # the power that turns a cosine of texts into odds


class Queries:
    def __init__(self, index: SearchIndex, typed: pl.Series) -> None:
        self._index = index
        self.texts = typed.to_frame("text").select(text.normalize(pl.col("text").fill_null(""))).to_series()
        self.known = index.find(QUERY, self.texts)
        """Each query's node, or -1."""
        self.meaningful = self.texts.str.contains(r"[\p{L}\p{N}]").to_numpy() | (self.known >= 0)
        """False where there is neither a word nor a click to go by."""
        words, parts, pieces = text.spell(self.texts)
        at, rarity = places(index.pieces, pieces), index.generation["rarity"]
        found = np.flatnonzero(at >= 0)
        weights = np.full(len(at), 1 + np.log(1 + index.bounds[-1]))  # of a piece that nothing holds
        weights[found] = rarity[at[found]]
        own = weigh_pieces(words @ parts, weights)[:, found]
        columns = at[found][own.indices].astype(own.indptr.dtype)
        self._pieces = sp.csr_array((own.data, columns, own.indptr), (len(typed), len(rarity)))
        self._cosines: dict[int, sp.csr_array] = {}
        self.encoding = self._encode()

    def cosines(self, kind: int) -> sp.csr_array:
        """Of each query's text with that of each node of a type."""
        if kind not in self._cosines:
            self._cosines[kind] = self._pieces @ self._index.postings[kind]
        return self._cosines[kind]

    def _encode(self) -> Encoding:
        """A known query is looked up. A new one goes through the encoder, with no id and no neighbours."""
        index, new = self._index, np.flatnonzero(self.known < 0)
        encoding = index.encoding.take(self.known.clip(0))
        if count := len(new):
            nodes = pl.DataFrame({"text": self.texts.gather(new), "category": self._categories(new)})
            described = features.describe(
                nodes.with_columns(pl.lit(None, pl.String).alias(name) for name in ("node", *_LABELS))
            )
            rows = places(index.features, described.names)
            vectors = np.zeros((len(rows), index.generation["vectors"].shape[1]), np.float32)
            vectors[rows >= 0] = index.generation["vectors"][rows[rows >= 0]]
            alone = sp.eye_array(2 * count, dtype=np.float32, format="csr")[:, 1::2]
            hops = [Hop(alone.dot, [0, count, count, count])] * len(index.weights["context"])
            encoded = network.encode(index.weights, described.tokens @ (described.parts @ vectors), hops)
            encoding.tangents[:, new], encoding.votes[:, :, new] = encoded
        return encoding

    def _categories(self, new: np.ndarray) -> pl.Series:
        """The known queries that read most alike vote."""
        votes = largest(self.cosines(QUERY)[new], _VOTERS).power(TEXT_SHARPNESS)
        return features.predict_categories(votes, self._index.categories)


def largest(matrix: sp.csr_array, count: int) -> sp.csr_array:
    """Only the `count` largest entries of each row."""
    kept = np.ones(matrix.nnz, bool)
    lengths = np.diff(matrix.indptr)
    for row in np.flatnonzero(lengths > count).tolist():
        span = slice(matrix.indptr[row], matrix.indptr[row + 1])
        kept[span][np.argpartition(matrix.data[span], -count)[:-count]] = False
    starts = np.concatenate([[0], lengths.clip(max=count).cumsum()])
    return sp.csr_array((matrix.data[kept], matrix.indices[kept], starts), matrix.shape)
