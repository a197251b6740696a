"""The products that queries' words find, and that have enough of those words to be relevant."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
from msgspec import Struct

from ...arrays import Ints, Mask
from ...indexer.search.votes import NONE
from ...indexer.text.index import TextIndex
from ...indexer.text.query import Query, QueryReader
from ...indexer.text.query_terms import query_terms
from . import features

Target = Literal["items", "ads"]
FIRST_HITS = 60
"""How many hits are asked of the engine at first."""
DEEPENING = 8
"""Each further try asks for this many times as many."""
LEAST_COVERAGE = 0.25
"""An item must have this share of the query's words."""
LEAST_OF_BEST = 0.4
"""It must also have this share of what the best match has."""
LEAST_AD_COVERAGE = 0.75
"""An ad must have this share of the query's words, unless the query holds one of its keywords."""
REMEMBERED_QUERIES = 10_000
"""A shop's queries repeat, and what their words find changes only with the catalog."""
NO_ROWS = np.zeros(0, np.int64)
_TALLY = np.dtype(
    [
        ("least_coverage", np.float64),
        ("relevant", np.int64),  # the number of hits that are relevant
        ("allowed", np.int64),  # the number of those that are allowed
        ("is_whole", np.bool_),  # whether further hits would bring nothing
    ],
    align=True,
)


class Lookup(Struct, gc=False):
    """What the text index has for one query, whether or not it is relevant or may be served."""

    query: Query
    hits: Ints
    """The engine's first, by BM25."""
    exact: Ints
    """The products whose id or title is the query."""


class Matches(NamedTuple):
    """What the words of a batch of queries find. All but `target` have an entry for each query."""

    target: Target
    lookups: list[Lookup]
    terms: np.ndarray
    """Records of `QUERY_TERMS`."""
    rows: Ints
    """Up to `FIRST_HITS` relevant and allowed products, exact matches first, and then `NONE`."""
    tallies: np.ndarray
    """Records of `_TALLY`, for the first hits."""


class Matcher:
    """For one state of the text index, on any number of threads."""

    def __init__(self, text: TextIndex, synonyms: Sequence[Sequence[str]] = ()) -> None:
        self.text = text
        self.reader = QueryReader(text, synonyms)
        self._remembered: dict[Target, dict[str, Lookup]] = {"items": {}, "ads": {}}

    def match(self, texts: Sequence[str], target: Target, allowed: Mask) -> Matches:
        """The best of the `allowed` products for each of the normalized `texts`."""
        lookups = self._look_up(texts, target)
        terms = query_terms(self.text, [lookup.query for lookup in lookups])
        rows = np.full((len(texts), FIRST_HITS), NONE)
        for at, lookup in enumerate(lookups):
            rows[at, : len(lookup.hits)] = lookup.hits
        tallies = np.zeros(len(texts), _TALLY)
        tallies["least_coverage"] = LEAST_AD_COVERAGE if target == "ads" else LEAST_COVERAGE
        features.keep_relevant(
            self.text.documents, terms, rows, allowed, LEAST_OF_BEST, target == "ads", tallies
        )
        matches = Matches(target, lookups, terms, rows, tallies)
        is_narrowed = ~tallies["is_whole"] & (tallies["allowed"] <= tallies["relevant"] // 2)
        for at in np.flatnonzero(is_narrowed).tolist():
            further = self.allowed_rows(matches, at, allowed, FIRST_HITS // 2)[:FIRST_HITS]
            rows[at, : len(further)] = further
        for at, lookup in enumerate(lookups):
            if len(exact := lookup.exact):
                others = rows[at, ~np.isin(rows[at], exact[allowed[exact]])]
                rows[at] = np.concatenate([exact[allowed[exact]], others])[:FIRST_HITS]
        return matches

    def allowed_rows(self, matches: Matches, at: int, allowed: Mask, count: int) -> Ints:
        """At least `count` relevant and `allowed` products for one query, if there are so many, by BM25."""
        query = matches.lookups[at].query
        tally = matches.tallies[at : at + 1].copy()
        limit = FIRST_HITS
        while True:
            limit *= DEEPENING
            hits = self.text.snapshot.top(self.reader.clauses(query, matches.target), limit)
            rows = np.append(hits, np.full(limit - len(hits), NONE))[None]
            terms = matches.terms[at : at + 1]
            features.keep_relevant(
                self.text.documents, terms, rows, allowed, 0.0, matches.target == "ads", tally
            )
            if tally["allowed"][0] >= count or tally["is_whole"][0]:
                return rows[0, : tally["allowed"][0]]

    def _look_up(self, texts: Sequence[str], target: Target) -> list[Lookup]:
        if len(remembered := self._remembered[target]) >= REMEMBERED_QUERIES:
            remembered = self._remembered[target] = {}
        # All are read before any is searched for, so that each step finds its code in the CPU's cache.
        new = {
            text: self.reader.read(text, cautious=target == "ads") for text in texts if text not in remembered
        }
        clauses = [self.reader.clauses(query, target) for query in new.values()]
        exact = self.text.exact_matches([" ".join(query.typed) for query in new.values()])
        for (text, query), own_clauses, own_exact in zip(new.items(), clauses, exact, strict=True):
            remembered[text] = Lookup(query, self.text.snapshot.top(own_clauses, FIRST_HITS), own_exact)
        return [remembered[text] for text in texts]
