"""Describing a query's candidates to the ranker. Learning and serving both call `describe`."""

from typing import Any

import numpy as np

from ...arrays import Floats, Ints, Mask
from ...arrays.addresses import borrowed
from ...arrays.bits import trailing_zeros
from ...arrays.compiling import jit
from ...indexer.search.votes import NONE
from ...indexer.text.index import (
    BID_WORDS,
    FIELD_COUNT,
    NUMBER,
    PREPOSITION,
    SEPARATOR,
    TITLE,
    WORD,
    Documents,
)
from ...indexer.text.query_terms import KNOWN_SETS, MAX_TERMS, QueryTerms, term_set
from ...ranking.maths import log

PRIOR = {
    # How much of the query is found, and where. Words count by their rarity.
    "coverage": 5.0,
    "title_coverage": 3.0,  # this and the next three are in the order of the fields
    "brand_coverage": 0.5,
    "category_coverage": 1.0,
    "bid_coverage": 1.0,
    "label_coverage": 1.0,
    "title_word_share": 1.0,
    "all_words": 0.5,
    "coverage_behind_best": 0.0,
    "needed_coverage": 0.0,
    "needed_behind_best": 0.0,
    "need_missed": 0.0,
    "missing_numbers": -1.0,
    "rarest_missing": 0.0,
    "first_word_found": 0.0,
    "last_word_found": 0.5,
    # The shape of the title, and of the match within it.
    "pairs_in_order": 1.0,
    "last_pair_in_order": 0.0,
    "title_explained": 1.5,
    "title_length": -0.5,
    "first_match_at": 0.0,
    "last_match_at": 0.0,
    "match_spread": 0.0,
    "repeated_matches": 0.0,
    "head_matched": 0.7,
    "head_is_last_word": 0.5,
    "coverage_after_preposition": -1.0,
    "followed_by_word": 0.0,
    "unasked_numbers": 0.0,
    # How the title resembles those of the other candidates.
    "like_best_matches": 0.0,
    "head_like_best_matches": 0.0,
    "like_clicked": 1.0,
    "head_like_clicked": 0.0,
    # Clicks after other queries.
    "popularity": 0.3,
    "trend": 0.0,
    "was_clicked": 0.0,
    "likest_query": 1.0,
    "share_of_similar": 3.0,
    "votes_of_similar": 0.5,
    "votes_of_nearly_same": 0.5,
    # AMCAD's distance, and its indices.
    "amcad_nearness": 0.3,
    "amcad_products": 0.5,
    "amcad_queries": 0.0,
    "amcad_neighbours": 0.0,
    # Of the query alone. They matter only through the hidden layers.
    "query_words": 0.0,
    "best_coverage": 0.0,
    "best_similarity": 0.0,
}
"""Each feature, with the weight that it has until the ranker has learned from clicks."""
FEATURES = tuple(PRIOR)
FEATURE_COUNT = len(FEATURES)
COVERAGE = FEATURES.index("coverage")
TITLE_COVERAGE = FEATURES.index("title_coverage")
LABEL_COVERAGE = FEATURES.index("label_coverage")
TITLE_WORD_SHARE = FEATURES.index("title_word_share")
ALL_WORDS = FEATURES.index("all_words")
COVERAGE_BEHIND_BEST = FEATURES.index("coverage_behind_best")
NEEDED_COVERAGE = FEATURES.index("needed_coverage")
NEEDED_BEHIND_BEST = FEATURES.index("needed_behind_best")
NEED_MISSED = FEATURES.index("need_missed")
MISSING_NUMBERS = FEATURES.index("missing_numbers")
RAREST_MISSING = FEATURES.index("rarest_missing")
FIRST_WORD_FOUND = FEATURES.index("first_word_found")
LAST_WORD_FOUND = FEATURES.index("last_word_found")
PAIRS_IN_ORDER = FEATURES.index("pairs_in_order")
LAST_PAIR_IN_ORDER = FEATURES.index("last_pair_in_order")
TITLE_EXPLAINED = FEATURES.index("title_explained")
TITLE_LENGTH = FEATURES.index("title_length")
FIRST_MATCH_AT = FEATURES.index("first_match_at")
LAST_MATCH_AT = FEATURES.index("last_match_at")
MATCH_SPREAD = FEATURES.index("match_spread")
REPEATED_MATCHES = FEATURES.index("repeated_matches")
HEAD_MATCHED = FEATURES.index("head_matched")
HEAD_IS_LAST_WORD = FEATURES.index("head_is_last_word")
COVERAGE_AFTER_PREPOSITION = FEATURES.index("coverage_after_preposition")
FOLLOWED_BY_WORD = FEATURES.index("followed_by_word")
UNASKED_NUMBERS = FEATURES.index("unasked_numbers")
LIKE_BEST_MATCHES = FEATURES.index("like_best_matches")
HEAD_LIKE_BEST_MATCHES = FEATURES.index("head_like_best_matches")
LIKE_CLICKED = FEATURES.index("like_clicked")
HEAD_LIKE_CLICKED = FEATURES.index("head_like_clicked")
POPULARITY = FEATURES.index("popularity")
TREND = FEATURES.index("trend")
WAS_CLICKED = FEATURES.index("was_clicked")
LIKEST_QUERY = FEATURES.index("likest_query")
SHARE_OF_SIMILAR = FEATURES.index("share_of_similar")
VOTES_OF_SIMILAR = FEATURES.index("votes_of_similar")
VOTES_OF_NEARLY_SAME = FEATURES.index("votes_of_nearly_same")
AMCAD_NEARNESS = FEATURES.index("amcad_nearness")
AMCAD_PRODUCTS = FEATURES.index("amcad_products")
AMCAD_QUERIES = FEATURES.index("amcad_queries")
AMCAD_NEIGHBOURS = FEATURES.index("amcad_neighbours")
QUERY_WORDS = FEATURES.index("query_words")
BEST_COVERAGE = FEATURES.index("best_coverage")
BEST_SIMILARITY = FEATURES.index("best_similarity")

PROFILE_SIZE = 2048
"""Terms share the slots of a profile by their remainder."""
f32 = np.float32
variable: Any = np.int64
"""Hides from numba that a number is constant, or it would compile each callee once more for it."""
compiled = jit(nogil=True, error_model="numpy")
borrowing = jit(nogil=True, error_model="numpy", _nrt=False)
"""For kernels that make no array. Counting references to their arguments would take most of their time."""


@borrowing
def match(documents: Documents, query: QueryTerms, row: int) -> tuple[int, float]:
    """The set of the query's words that a product has in any field, and their share of the query."""
    start = documents.starts[row * FIELD_COUNT]
    end = documents.starts[(row + 1) * FIELD_COUNT]
    return _match(query, _terms_found(documents.terms, start, end, query))


@compiled
def keep_relevant(
    documents: Documents,
    queries: np.ndarray,
    hits: Ints,
    allowed: Mask,
    of_best: float,
    by_keywords: bool,
    tallies: np.ndarray,
) -> None:
    """Leave in each query's row of `hits` only the `allowed` products that have enough of the query.

    Rows are padded with `NONE`. Enough is its tally's `least_coverage`, which is first raised to `of_best`
    times that of the best hit. With `by_keywords`, it also suffices that the query holds a product's keyword.
    """
    documents = borrowed(documents)
    limit = hits.shape[1]
    shares = np.empty(limit, np.float32)
    for number, query in enumerate(queries):
        tally = tallies[number]
        count = 0
        while count < limit and hits[number, count] != NONE:  # also fetches them from memory side by side
            shares[count] = documents.terms[documents.starts[hits[number, count] * FIELD_COUNT] - 1]
            count += 1
        for at in range(count):
            words, share = match(documents, query, hits[number, at])
            shares[at] = share if words & query.subjects else 0
            tally.least_coverage = max(tally.least_coverage, of_best * shares[at])
        tally.relevant = tally.allowed = 0
        tally.is_whole = True
        for at in range(count):
            row = hits[number, at]
            hits[number, at] = NONE
            if shares[at] >= tally.least_coverage or (by_keywords and _bids_on(documents, query, row)):
                # Where a long stretch of BM25's order holds nothing relevant, nor does the rest.
                tally.is_whole = count < limit or at < limit // 2
                tally.relevant += 1
                if allowed[row]:
                    hits[number, tally.allowed] = row
                    tally.allowed += 1


@compiled
def describe(
    documents: Documents,
    queries: np.ndarray,
    needs: Floats,
    starts: Ints,
    rows: Ints,
    clicked: Floats,
    features: Floats,
) -> None:
    """Fill in the `features` of the texts of the products in `rows`. Query q has those from `starts[q]` on.

    `needs` says of each word of each query how surely a wanted product has it, as log odds. `clicked` weighs
    each product by its clicks after similar queries.
    """
    documents = borrowed(documents)
    queries = borrowed(queries)
    features = borrowed(features)
    heads = np.empty(len(rows), np.int64)
    closeness = np.empty(len(rows), np.float32)
    for number, query in enumerate(queries):
        if not query.word_count:
            continue
        start = starts[number]
        end = starts[number + 1]
        own_needs = needs[number]
        for at in range(start, end):  # only so that the products are fetched from memory side by side
            heads[at] = documents.terms[documents.starts[rows[at] * FIELD_COUNT] - 1]
        best = best_needed = f32(0)
        for at in range(start, end):
            heads[at] = _describe_product(documents, query, own_needs, rows[at], features[at])
            best = max(best, features[at, COVERAGE])
            best_needed = max(best_needed, features[at, NEEDED_COVERAGE])
        log_words = np.log(query.word_count)
        for at in range(start, end):
            behind = min(4 * (best - features[at, COVERAGE]), 1)
            features[at, BEST_COVERAGE] = best
            features[at, QUERY_WORDS] = log_words
            features[at, COVERAGE_BEHIND_BEST] = behind
            features[at, NEEDED_BEHIND_BEST] = min(4 * (best_needed - features[at, NEEDED_COVERAGE]), 1)
            closeness[at] = np.exp(
                f32(features[at, PAIRS_IN_ORDER] + features[at, HEAD_MATCHED] - 3 * behind)
            )
        like_best = resemblance(documents, rows[start:end], heads[start:end], closeness[start:end])
        like_clicked = resemblance(documents, rows[start:end], heads[start:end], clicked[start:end])
        for at in range(start, end):
            features[at, LIKE_BEST_MATCHES] = like_best[at - start, 0]
            features[at, HEAD_LIKE_BEST_MATCHES] = like_best[at - start, 1]
            features[at, LIKE_CLICKED] = like_clicked[at - start, 0]
            features[at, HEAD_LIKE_CLICKED] = like_clicked[at - start, 1]


@borrowing
def _terms_found(terms: np.ndarray, start: int, end: int, query: QueryTerms) -> int:
    """The set of the query's terms that are among `terms[start:end]`."""
    found = 0
    for at in range(np.uint64(start), np.uint64(end)):  # unsigned, or each index is checked for its sign
        found |= term_set(query, terms[at])
    return found


@borrowing
def _bids_on(documents: Documents, query: QueryTerms, row: int) -> bool:
    """Whether the query has all the words of one of an ad's keywords."""
    cell = row * FIELD_COUNT + BID_WORDS
    found = False
    missing = False
    for at in range(documents.starts[cell], documents.starts[cell + 1]):
        term = documents.terms[at]
        if documents.classes[term] == SEPARATOR:
            if found and not missing:
                return True
            found = missing = False
        elif term_set(query, term):
            found = True
        else:
            missing = True
    return found and not missing


@borrowing
def _match(query: QueryTerms, found: int) -> tuple[int, float]:
    """The set of the query's words that these terms match, and their share of the query."""
    slot = found & KNOWN_SETS - 1
    if query.known_sets[slot] != found:
        query.known_sets[slot] = found
        query.known_words[slot], query.known_shares[slot] = _find_match(query, found)
    return query.known_words[slot], query.known_shares[slot]


@borrowing
def _find_match(query: QueryTerms, found: int) -> tuple[int, float]:
    if not found:
        return 0, 0.0
    matched = 0
    gained = 0.0
    total = 0.0
    for word in range(query.word_count):
        weight = query.weights[word]
        credit = 0.0
        for reading in range(query.reading_count):
            if query.reading_words[reading] >> word & 1 and not query.reading_terms[reading] & ~found:
                credit = max(credit, query.credits[reading])
        matched |= (credit > 0) << word
        gained += credit * weight
        total += weight
    return matched, gained / total


@borrowing
def _describe_product(documents: Documents, query: QueryTerms, needs: Floats, row: int, out: Floats) -> int:
    """Returns the term of the title's head: its last word before a preposition, most often what it is."""
    starts = documents.starts
    title = anywhere = variable(0)  # sets of the query's terms
    in_title = matched = 0  # sets of its words
    for field in range(FIELD_COUNT):
        cell = row * FIELD_COUNT + field
        found = _terms_found(documents.terms, starts[cell], starts[cell + 1], query)
        if found:
            words, share = _match(query, found)
            if field == TITLE:
                title = found
                in_title = words
            if field <= BID_WORDS:
                out[TITLE_COVERAGE + field] = share
            if anywhere:
                words, share = _match(query, anywhere | found)
            anywhere |= found
            matched = words
            out[COVERAGE] = share
            if field <= BID_WORDS:
                out[LABEL_COVERAGE] = share

    count = query.word_count
    needed = 1e-6
    needed_found = 0.0
    for word in range(query.word_count):
        weight = query.weights[word]
        needed += weight * needs[word]
        needed_found += weight * needs[word] * (matched >> word & 1)
        out[TITLE_WORD_SHARE] += (in_title >> word & 1) / count
        if not matched >> word & 1:
            out[NEED_MISSED] += needs[word] / 3
            out[MISSING_NUMBERS] += (query.numbers >> word & 1) / 2
            out[RAREST_MISSING] = max(out[RAREST_MISSING], weight / 8)
    out[NEEDED_COVERAGE] = needed_found / needed
    out[ALL_WORDS] = matched == (1 << count) - 1
    out[FIRST_WORD_FOUND] = matched & 1
    out[LAST_WORD_FOUND] = matched >> count - 1
    return _describe_title(documents, query, row, title, out)


@borrowing
def _fill_term_words(query: QueryTerms, found: int) -> None:
    """For each of the query's terms, the set of the words that it helps to match where these are `found`."""
    words = query.term_words
    for term in range(query.term_count):
        words[term] = 0
    for reading in range(query.reading_count):
        terms = query.reading_terms[reading]
        matched = 0 if terms & ~found else query.reading_words[reading]
        while terms:
            words[trailing_zeros(terms)] |= matched
            terms &= terms - 1


@borrowing
def _describe_title(documents: Documents, query: QueryTerms, row: int, found: int, out: Floats) -> int:
    start = documents.starts[row * FIELD_COUNT]
    end = documents.starts[row * FIELD_COUNT + 1]
    length = end - start
    last_word = 1 << query.word_count - 1
    first = last = head = -1
    before = pairs = seen = head_words = leading_terms = variable(0)
    explained = total = 0.0
    qualifying = after_number = is_followed = False
    repeated = unasked = 0
    _fill_term_words(query, found)
    for at in range(length):
        term = np.uint32(documents.terms[np.uint64(start + at)])
        own = term_set(query, variable(term))
        words = query.term_words[np.uint64(trailing_zeros(own | 1 << MAX_TERMS))]
        kind = documents.classes[term]
        rarity = documents.rarity[term]
        # Which terms match cannot be predicted, so nothing here branches on it.
        qualifying |= (kind == PREPOSITION) & (not after_number) & (head >= 0)
        leading_terms |= 0 if qualifying else own
        is_head = (kind == WORD) & (not qualifying) & (not after_number)
        head = variable(term) if is_head else head
        head_words = words if is_head else head_words
        total += rarity
        explained += rarity * f32(words != 0)
        pairs |= (before | words) << 1 & words
        repeated += (words != 0) & (words & ~seen == 0)
        unasked += (words == 0) & (kind == NUMBER)
        last = at if words & ~seen else last
        first = at if (first < 0) & (words != 0) else first
        seen |= words
        is_followed = (words & last_word == 0) & (kind == WORD if before & last_word else is_followed)
        before = words
        after_number = kind == NUMBER
    out[REPEATED_MATCHES] = repeated / 3
    out[UNASKED_NUMBERS] = unasked / 4
    out[FOLLOWED_BY_WORD] = is_followed
    for word in range(1, query.word_count):
        out[PAIRS_IN_ORDER] += (pairs >> word & 1) / (query.word_count - 1)
    out[LAST_PAIR_IN_ORDER] = pairs & last_word != 0
    out[TITLE_LENGTH] = log(f32((length + 1) / 10))
    if first >= 0:
        out[TITLE_EXPLAINED] = explained / total
        out[FIRST_MATCH_AT] = first / length
        out[LAST_MATCH_AT] = (last + 1) / length
        out[MATCH_SPREAD] = log(f32(last - first + 1)) / 2
    out[HEAD_MATCHED] = head_words != 0
    out[HEAD_IS_LAST_WORD] = head_words & last_word != 0
    if leading_terms != found:
        out[COVERAGE_AFTER_PREPOSITION] = out[TITLE_COVERAGE] - _match(query, leading_terms)[1]
    return head


@jit(nogil=True, error_model="numpy", fastmath=True)
def resemblance(documents: Documents, rows: Ints, heads: Ints, weights: Floats) -> Floats:
    """How much each title, and its head, has in common with the others, which count by their `weights`."""
    starts = documents.starts
    terms = documents.terms
    titles = np.zeros(PROFILE_SIZE, np.float32)
    by_head = np.zeros(PROFILE_SIZE, np.float32)
    out = np.zeros((len(rows), 2), np.float32)
    total = f32(0)
    mask = np.uint32(PROFILE_SIZE - 1)
    for at, row in enumerate(rows):
        own = weights[at]
        if own:
            total += own
            by_head[heads[at] & PROFILE_SIZE - 1] += own
            for place in range(
                np.uint64(starts[row * FIELD_COUNT]), np.uint64(starts[row * FIELD_COUNT + 1])
            ):
                titles[np.uint32(terms[place]) & mask] += own
    for at in range(len(rows) if total else 0):
        own = weights[at]
        scale = f32(1) / (total - own + f32(0.05))
        shared = f32(0)
        whole = f32(1e-6)
        cell = rows[at] * FIELD_COUNT
        for place in range(np.uint64(starts[cell]), np.uint64(starts[cell + 1])):
            term = np.uint32(terms[place])
            share = max(titles[term & mask] - own, f32(0)) * scale
            shared += documents.rarity[term] * np.sqrt(min(share, f32(1)))
            whole += documents.rarity[term]
        out[at, 0] = 2 * shared / whole
        out[at, 1] = np.sqrt(max(by_head[heads[at] & PROFILE_SIZE - 1] - own, f32(0)) * scale)
    return out
