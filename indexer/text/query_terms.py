"""Queries as the compiled kernels read them: an array with a record for each."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from ...arrays import Floats, Ints
from ...arrays.bits import trailing_zeros
from ...arrays.compiling import jit
from .index import FUNCTION_WORDS, TextIndex
from .query import LEAST_TYPO_LETTERS, MAX_WORDS, MINOR_WORDS, REMEMBERED_WORDS, Query
from .vocabulary import UNKNOWN

MAX_TERMS = 63
"""A set of a query's terms, like one of its words, is the bits of one integer."""
MAX_READINGS = 96
LOOKUP_SIZE = 256
KNOWN_SETS = 64
FUNCTION_WEIGHT = 0.3
"""The weight of a word such as "the" or "for", which is rare in a small catalog but says little."""
LEAST_CODE_DIGITS = 5
"""A number this long names a product, as a word does."""
IS_FUNCTION_WORD, IS_NUMBER, IS_SUBJECT, IS_SURE_SUBJECT = 1, 2, 4, 8

QUERY_TERMS = np.dtype(
    [
        ("word_count", np.int64),
        ("term_count", np.int64),
        ("reading_count", np.int64),
        ("numbers", np.int64),  # the set of the words that are numbers
        ("subjects", np.int64),  # the set of the words of which a relevant product has at least one
        ("weights", np.float32, MAX_WORDS),  # each word's rarity
        ("leading", np.int64, MAX_WORDS),  # the first term of each word's best reading, or `UNKNOWN`
        ("terms", np.int64, MAX_TERMS),  # the distinct terms of all readings
        ("reading_terms", np.int64, MAX_READINGS),  # the set of the terms that each reading needs
        ("reading_words", np.int64, MAX_READINGS),  # the set of the words that it matches
        ("credits", np.float32, MAX_READINGS),
        ("lookup", np.int64, LOOKUP_SIZE),  # for each remainder of a term, the set of those that have it
        # Most products have one of a few sets of the terms. For each remainder, the latest and its match:
        ("known_sets", np.int64, KNOWN_SETS),
        ("known_words", np.int64, KNOWN_SETS),
        ("known_shares", np.float64, KNOWN_SETS),
        ("term_words", np.int64, MAX_TERMS + 1),  # room for a set of words for each term, and the empty set
    ],
    align=True,
)
QueryTerms = Any
"""One record of `QUERY_TERMS`."""
_READING = np.dtype(
    [(name, np.int64) for name in ("query", "start", "length", "term_count")] + [("credit", np.float64)]
)


def query_terms(index: TextIndex, queries: Sequence[Query]) -> np.ndarray:
    """A record of `QUERY_TERMS` for each of the `queries`, which were read with this `index`."""
    readings = [
        (number, reading.start, reading.length, len(reading.terms), reading.credit)
        for number, query in enumerate(queries)
        for reading in query.readings
    ]
    terms = [term for query in queries for reading in query.readings for term in reading.terms]
    records = np.zeros(len(queries), QUERY_TERMS)
    _fill(
        records,
        np.array([len(query.words) for query in queries], np.int64),
        np.array([_traits(word) for query in queries for word in query.words], np.int64),
        np.array(readings, _READING),
        np.array(terms, np.int64),
        index.documents.rarity,
        index.greatest_rarity,
    )
    return records


@lru_cache(REMEMBERED_WORDS)
def _traits(word: str) -> int:
    """Numbers, units, single letters and function words name no thing: "diapers 4" is not "Fallout 4"."""
    if word[0].isdigit():
        return IS_NUMBER | IS_SUBJECT * (word.isdigit() and len(word) >= LEAST_CODE_DIGITS)
    if word in MINOR_WORDS or (len(word) == 1 and word.isascii()):
        return IS_FUNCTION_WORD * (word in FUNCTION_WORDS)
    return IS_SUBJECT | IS_SURE_SUBJECT * (len(word) >= LEAST_TYPO_LETTERS)


@jit(nogil=True, _nrt=False)
def term_set(query: QueryTerms, term: int) -> int:
    """The set that has only this term, or the empty set if the `query` lacks it."""
    possible = query.lookup[term & LOOKUP_SIZE - 1]
    found = 0
    while True:  # nearly always once, even if none is possible, so that the branch is predicted
        bit = np.uint64(trailing_zeros(possible | 1 << MAX_TERMS - 1))
        found |= np.int64(query.terms[bit] == term) << np.int64(bit) & possible
        possible &= possible - 1
        if not possible:
            return found


@jit(nogil=True, _nrt=False)
def _fill(
    records: np.ndarray,
    word_counts: Ints,
    traits: Ints,
    readings: np.ndarray,
    terms: Ints,
    rarity: Floats,
    greatest_rarity: float,
) -> None:
    """`traits` has those of all the queries' words, and `terms` those of all the `readings`, end to end."""
    for query in records:
        for word in range(MAX_WORDS):
            query.leading[word] = UNKNOWN
            query.weights[word] = greatest_rarity
    end = 0
    for reading in readings:
        query = records[reading.query]
        end += reading.term_count
        if query.term_count + reading.term_count > MAX_TERMS or query.reading_count == MAX_READINGS:
            continue
        rarest = 0.0
        for at in range(end - reading.term_count, end):
            if not term_set(query, terms[at]):
                query.terms[query.term_count] = terms[at]
                query.lookup[terms[at] & LOOKUP_SIZE - 1] |= 1 << query.term_count
                query.term_count += 1
            query.reading_terms[query.reading_count] |= term_set(query, terms[at])
            rarest = max(rarest, rarity[terms[at]])
        for word in range(reading.start, reading.start + reading.length):
            query.reading_words[query.reading_count] |= 1 << word
            if query.leading[word] == UNKNOWN:
                query.leading[word] = terms[end - reading.term_count]
                query.weights[word] = rarest
        query.credits[query.reading_count] = reading.credit
        query.reading_count += 1
    start = 0
    for number, query in enumerate(records):
        query.word_count = word_counts[number]
        is_sure = False
        for word in range(query.word_count):
            own = traits[start + word]
            query.weights[word] *= FUNCTION_WEIGHT if own & IS_FUNCTION_WORD else 1.0
            query.numbers |= (own & IS_NUMBER != 0) << word
            query.subjects |= (own & IS_SUBJECT != 0) << word
            is_sure |= own & IS_SURE_SUBJECT != 0
        if not is_sure:  # as in "2 x 4"
            query.subjects = (1 << query.word_count) - 1
        start += query.word_count
