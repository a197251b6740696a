"""Teaching the ranker from the known queries. Each is described as if nobody had typed it yet."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ...arrays import Floats, Ints, Mask
from ...indexer.search.index import NOTHING_LEARNED, LearnedRanking, SearchIndex
from ...indexer.search.votes import NONE, VoteArrays
from ...indexer.text.index import Documents
from ...indexer.text.vocabulary import UNKNOWN
from ...ranking.optimizer import Lists
from ...ranking.ranker import Ranker
from ...serving.search import features, pool
from ...serving.search.candidates import BATCH, Retriever, needs_of
from ...serving.search.matching import Matcher, Matches, Target

LEAST_QUERIES = 100
"""With fewer known queries, the ranker keeps its prior."""
MOST_QUERIES = 12_000
"""With more, it learns from a sample of this size."""
EPOCHS = 3
LEAST_VOTES = 0.05
"""A query whose votes have faded below this says little about what is wanted now."""


class _Examples(NamedTuple):
    """A batch of known queries whose votes went to one target."""

    numbers: Ints
    matches: Matches
    terms: Ints
    found: Floats
    """For each word of each query, the share of its votes that went to products with that word."""


def learn_ranking(index: SearchIndex, synonyms: Sequence[Sequence[str]], seed: int) -> LearnedRanking:
    """The ranker's weights and the words' statistics, from the votes of `index`."""
    rng = np.random.default_rng(seed)
    numbers = _sample(index, rng)
    if len(numbers) < LEAST_QUERIES:
        return NOTHING_LEARNED
    retriever = Retriever(index, Matcher(index.text, synonyms))
    masks: dict[Target, Mask] = {"items": ~index.text.is_ad, "ads": index.text.is_ad}
    batches = [
        _read(retriever, some, target, mask)
        for target, mask in masks.items()
        for some in _batches(index, numbers, mask)
    ]
    # A query whose votes went to items and to ads counts once.
    _, firsts = np.unique(np.concatenate([batch.numbers for batch in batches]), return_index=True)
    terms = np.concatenate([batch.terms for batch in batches])[firsts]
    shares = np.concatenate([batch.found for batch in batches])[firsts]
    asked, found = np.zeros((2, index.text.vocabulary.term_count + 1), np.float32)  # the last is `UNKNOWN`
    for own_terms, own_shares in zip(terms, shares, strict=True):  # and so does a word that it repeats
        asked[own_terms] += 1
        found[own_terms] += own_shares

    lists: list[tuple[Floats, Floats]] = []
    for batch in batches:
        others = (asked[batch.terms] - 1).clip(0)
        needs = needs_of(others, (found[batch.terms] - batch.found).clip(0, others))
        needs[batch.terms == UNKNOWN] = 0
        candidates = retriever.for_learning(batch.numbers, batch.matches, masks[batch.matches.target], needs)
        for own in map(candidates.of, range(len(batch.numbers))):
            votes = candidates.evidence[own, pool.OWN_VOTES]
            if len(votes) > 1 and (total := votes.sum()):
                lists.append((candidates.features[own], votes / total * min(total, 1) ** 0.5))

    ranker = Ranker.start(list(features.PRIOR.values()), seed)
    for _ in range(EPOCHS if lists else 0):
        described, targets = zip(*(lists[at] for at in rng.permutation(len(lists))), strict=True)
        starts = np.cumsum([0, *map(len, targets)])
        wanted = np.concatenate(targets, dtype=np.float32)
        ranker = ranker.learn(Lists(np.concatenate(described), wanted, starts))
    return LearnedRanking(ranker.weights, asked[:-1], found[:-1])


def _sample(index: SearchIndex, rng: np.random.Generator) -> Ints:
    """Queries that AMCAD has not learned come first: only they can show what it is worth."""
    numbers = rng.permutation(np.flatnonzero(index.votes.arrays.totals >= LEAST_VOTES))
    if index.amcad:
        unseen = numbers[index.amcad.query_nodes[numbers] == NONE][: MOST_QUERIES // 2]
        numbers = np.concatenate([unseen, numbers[~np.isin(numbers, unseen)]])
    return numbers[:MOST_QUERIES]


def _batches(index: SearchIndex, numbers: Ints, wanted: Mask) -> Iterator[Ints]:
    """Those of the queries that led to any `wanted` product. AMCAD has learned all of a batch, or none."""
    votes = index.votes.arrays
    numbers = numbers[np.logical_or.reduceat(wanted[votes.rows], votes.starts[:-1])[numbers]]
    is_learned = index.amcad.query_nodes[numbers] != NONE if index.amcad else np.zeros(len(numbers), bool)
    for group in (numbers[~is_learned], numbers[is_learned]):
        for start in range(0, len(group), BATCH):
            yield group[start : start + BATCH]


def _read(retriever: Retriever, numbers: Ints, target: Target, allowed: Mask) -> _Examples:
    votes = retriever.index.votes
    matches = retriever.matcher.match(votes.queries.gather(numbers).to_list(), target, allowed)
    terms = matches.terms["leading"].copy()
    found = np.zeros(terms.shape, np.float32)
    _add_word_shares(retriever.text.documents, matches.terms, votes.arrays, numbers, found)
    return _Examples(numbers, matches, terms, found)


@features.borrowing
def _add_word_shares(
    documents: Documents, queries: np.ndarray, table: VoteArrays, numbers: Ints, found: Floats
) -> None:
    """Add to `found` each word's share of the votes for the leading products of its query."""
    for at, number in enumerate(numbers):
        start = table.starts[number]
        leading = range(start, min(table.starts[number + 1], start + pool.SIMILAR_PRODUCTS))
        total = 0.0
        for vote in leading:
            total += table.votes[vote]
        for vote in leading:
            words, _ = features.match(documents, queries[at], table.rows[vote])
            for word in range(queries[at].word_count):
                found[at, word] += (words >> word & 1) * table.votes[vote] / total
