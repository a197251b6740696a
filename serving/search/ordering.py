"""Putting a query's candidates in order, and saying why each is where it is."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from msgspec import Struct

from ...arrays import Floats, Ints, Mask
from ...indexer.text.index import TextIndex
from ...ranking import network
from ...ranking.maths import best_first
from . import features, pool
from .candidates import Retriever, SearchCandidates
from .features import compiled
from .matching import Matches

DOUBT = 3.0
"""The ranker's opinion counts as much as this many votes after the query itself."""
CLICKED_GAIN = 2.0
"""The most that a visitor's last clicks add to a product's log odds."""
TASTE_GAIN = 0.3
"""The most that a user's taste adds."""
REASONS = 3
LEAST_SHARE = 0.005
PRIOR_WEIGHTS = np.array(list(features.PRIOR.values()), np.float32)
Reason = dict[str, Any]


class SearchRanking(Struct, gc=False):
    """One query's products and their scores, best first."""

    rows: Ints
    scores: Floats
    places: Ints
    """Among the candidates. Rows beyond these were found by their words alone."""


def rank(
    retriever: Retriever,
    candidates: SearchCandidates,
    bonuses: Sequence[Floats | None],
    typed: Sequence[str],
    k: int,
) -> list[SearchRanking]:
    """Each query's best `k` candidates. Its bonus, if it has one, is added to its candidates' log odds.

    A score is the chance of a click, plus 1 for an exact title or id and 2 for an id just as it was `typed`.
    """
    starts = candidates.starts
    scores = _chances(_logits(retriever, candidates.features), candidates.evidence, starts)
    for at, (bonus, lookup) in enumerate(zip(bonuses, candidates.matches.lookups, strict=True)):
        if bonus is not None:
            own = scores[candidates.of(at)]
            own *= np.exp(bonus)
            own /= own.sum()
        if len(lookup.exact):
            exact = starts[at] + np.flatnonzero(np.isin(candidates.rows[candidates.of(at)], lookup.exact))
            scores[exact] += 1 + (retriever.text.ids[candidates.rows[exact]] == typed[at].strip())
    places, bounds = _best_of_each(scores, starts, k)
    rows = candidates.rows[places]
    scores = scores[places]
    return [
        SearchRanking(rows[start:end], scores[start:end], places[start:end])
        for start, end in pairwise(bounds.tolist())
    ]


def extended(
    retriever: Retriever, matches: Matches, at: int, ranking: SearchRanking, allowed: Mask, k: int
) -> SearchRanking:
    """With further matches of one query after its candidates, in BM25's order, until there are `k` in all."""
    further = retriever.matcher.allowed_rows(matches, at, allowed, k + len(ranking.rows))
    rest = further[~np.isin(further, ranking.rows)][: k - len(ranking.rows)]
    scores = (ranking.scores.min(initial=1) / np.arange(2, len(rest) + 2)).astype(np.float32)
    return SearchRanking(
        np.concatenate([ranking.rows, rest]), np.concatenate([ranking.scores, scores]), ranking.places
    )


def closeness(text: TextIndex, candidates: SearchCandidates, at: int, history: Ints) -> Floats:
    """How close one query's candidates are to a history's products, from 0 to 1, by AMCAD and by title."""
    own = candidates.rows[candidates.of(at)]
    rows = np.concatenate([own, history])
    weights = np.concatenate([np.zeros(len(own), np.float32), np.ones(len(history), np.float32)])
    by_title = (
        features.resemblance(text.documents, rows, np.zeros(len(rows), np.int64), weights)[: len(own), 0] / 2
    )
    by_amcad = np.minimum(candidates.evidence[candidates.of(at), pool.BY_HISTORY], 1)
    return ((by_title + by_amcad) / 2).astype(np.float32)


def explain(
    retriever: Retriever,
    candidates: SearchCandidates,
    query: int,
    ranking: SearchRanking,
    key: str,
    clicked: str | None,
    bonus: Floats | None,
) -> list[list[Reason]]:
    """What gave each result of one `query` most of its score: each reason's `kind`, `key` and `share`.

    `key` is the normalized query. `clicked` is the visitor's last click, to which the `bonus` is owed.
    """
    own = candidates.of(query)
    evidence = candidates.evidence[own]
    described = candidates.features[own]
    starts = np.array([0, len(described)])
    repaired = candidates.matches.lookups[query].query.repaired
    votes = evidence[:, pool.OWN_VOTES]
    logits = _logits(retriever, described)
    by_votes = votes / (_chances(logits, evidence, starts) * (votes.sum() + DOUBT))
    # The part of the ranker's odds that would be gone without the clicks after other queries.
    unclicked = described.copy()
    unclicked[:, features.LIKEST_QUERY : features.AMCAD_NEIGHBOURS + 1] = 0
    by_similar = 1 - np.exp(np.minimum(_logits(retriever, unclicked) - logits, 0))
    by_similar[described[:, features.COVERAGE] == 0] = 1
    by_click = 1 - np.exp(-bonus) if clicked and bonus is not None else np.zeros(len(votes))

    text_only = [{"kind": "text", "key": repaired, "share": 1.0}]
    reasons = [text_only] * len(ranking.rows)
    for at, place in enumerate((ranking.places - own.start).tolist()):
        rest = 1 - by_click[place]
        ranked = rest * max(1 - by_votes[place], 0)
        similar = retriever.shown_query(candidates.similar[query].tolist(), ranking.rows[at])
        shares = [
            {"kind": "item", "key": clicked, "share": by_click[place]},
            {"kind": "query", "key": key, "share": rest * by_votes[place]},
            {
                "kind": "query" if similar else "popularity",
                "key": similar,
                "share": ranked * by_similar[place],
            },
            {"kind": "text", "key": repaired, "share": ranked * (1 - by_similar[place])},
        ]
        shown = [
            reason | {"share": float(reason["share"])} for reason in shares if reason["share"] >= LEAST_SHARE
        ]
        reasons[at] = sorted(shown, key=lambda reason: -reason["share"])[:REASONS]
    return reasons


def _logits(retriever: Retriever, described: Floats) -> Floats:
    learned = retriever.index.learned.ranker
    if not len(learned):
        return np.einsum("ij,j->i", described, PRIOR_WEIGHTS)
    return network.score(learned, described)


@compiled
def _chances(logits: Floats, evidence: Floats, starts: Ints) -> Floats:
    """For each query, the softmax of the ranker's `logits`, updated by the votes after the query itself."""
    chances = np.empty(len(logits), np.float32)
    for query in range(len(starts) - 1):
        own = range(starts[query], starts[query + 1])
        best = -np.inf
        total = 0.0
        votes = 0.0
        for at in own:
            best = max(best, logits[at])
        for at in own:
            chances[at] = np.exp(np.float32(max(logits[at] - best, -40)))
            total += chances[at]
            votes += evidence[at, pool.OWN_VOTES]
        for at in own:
            chances[at] = (evidence[at, pool.OWN_VOTES] + DOUBT * chances[at] / total) / (votes + DOUBT)
    return chances


@compiled
def _best_of_each(scores: Floats, starts: Ints, k: int) -> tuple[Ints, Ints]:
    """The places of each query's `k` highest `scores`, earlier ones first among equals, and their starts."""
    places = np.empty(len(scores), np.int64)
    bounds = np.zeros(len(starts), np.int64)
    for query in range(len(starts) - 1):
        best = best_first(scores[starts[query] : starts[query + 1]], k)
        bounds[query + 1] = bounds[query] + len(best)
        for rank in range(len(best)):
            places[bounds[query] + rank] = starts[query] + best[rank]
    return places[: bounds[-1]], bounds
