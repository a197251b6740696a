"""Reading a typed query: each word is matched by its own term, a repair of it or a synonym."""

import math
import weakref
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache, partial
from typing import Any, NamedTuple

from msgspec import Struct

from ...text.words import is_unspaced, split_words
from .engine import FIELD_BOOSTS, Clause
from .index import FUNCTION_WORDS, TextIndex
from .vocabulary import UNIT_NAMES, UNKNOWN

MAX_WORDS = 32
LEAST_TYPO_LETTERS = 4
TWO_TYPOS_LETTERS = 8
LEAST_SPLIT_LETTERS = 4
MOST_SPLIT_LETTERS = 40
LEAST_PREFIX_LETTERS = 4
LEAST_DISTINCT_LETTERS = 6
"""A shorter word is often one edit from a word that means something else, as "mice" is from "rice"."""
RARE_SPLIT = 50
"""A known word is also read as two unless the catalog writes it as one this many times as often."""
MINOR_WORDS = FUNCTION_WORDS | set(UNIT_NAMES.values())
STOP_SHARE = 0.05
LEAST_STOP_PRODUCTS = 1000
"""One of `MINOR_WORDS` that this share and this number of the products have is left to the ranker. It would
take most of the engine's time and hardly change its order."""
MOST_ENDINGS = 2000
"""Of the words that begin like a half-typed one, this many are looked at."""
COMMONEST_ENDINGS = 8
"""Of those, this many count for more than the rest."""
COMMONEST_TYPOS = 5
IN_TITLE = 1 << list(FIELD_BOOSTS).index("title")
"""The title's bit in `TextIndex.engine_fields`."""
REMEMBERED_WORDS = 50_000

# What a match by each kind of reading counts, beside the 1 of the word as it was typed.
SYNONYM_CREDIT = 0.95
RESPACED_CREDIT = 0.95
REPAIR_CREDIT = 0.9
DOUBTFUL_CREDIT = 0.7
# The logarithms of the odds by which repairs are compared.
EDIT_COST = 4.0
FIRST_LETTER_COST = 2.0
PREFIX_COST = 5.0
SPLIT_COST = 1.0
PAIR_GAIN = 3.0


class Reading(Struct, gc=False):
    """A product that has all of `terms` matches `length` words of the query, from the word at `start` on."""

    terms: tuple[int, ...]
    start: int
    length: int
    credit: float


class _Repair(NamedTuple):
    words: tuple[str, ...]
    terms: tuple[int, ...]
    score: float
    pairs: int = 0
    """Of a split: how often the catalog has its words side by side, at the weakest link."""


class Query(Struct, gc=False):
    """A typed query, and the terms by which each of its words can be matched."""

    typed: list[str]
    """The words as they were typed."""
    words: list[str]
    """Those that are read, with one name for each unit."""
    repaired: str
    """The words after repair, between spaces."""
    readings: list[Reading]


class QueryReader:
    """Reads queries by the vocabulary of one index, on any number of threads."""

    def __init__(self, index: TextIndex, synonyms: Sequence[Sequence[str]] = ()) -> None:
        """Each of `synonyms` lists words or phrases that mean the same."""
        self.index = index
        self._vocabulary = index.vocabulary
        self._frequencies: list[int] = index.frequencies.tolist()
        self._fields: list[int] = index.engine_fields.tolist()
        self._term = _remembering(self._find_term)
        stop_terms = map(self._term, MINOR_WORDS)
        many = max(STOP_SHARE * len(index.ids), LEAST_STOP_PRODUCTS)
        self._stop_terms = {
            (term,) for term in stop_terms if term != UNKNOWN and self._frequencies[term] > many
        }
        self._synonyms: dict[tuple[str, ...], list[tuple[int, ...]]] = {}
        for group in synonyms:
            self._add_synonyms([_with_unit_names(split_words(phrase)) for phrase in group])
        self._longest_synonym = max(map(len, self._synonyms), default=0)
        self._typos = _remembering(self._find_typos)
        self._pairs = lru_cache(REMEMBERED_WORDS)(index.pair_count)
        self._clauses = _remembering(self._make_clauses)
        self._splits = _remembering(self._find_splits)
        self._respacings = _remembering(self._find_respacings)

    def read(self, text: str, *, cautious: bool = False) -> Query:
        """If `cautious`, a short word is repaired only where a neighbour bears the repair out."""
        typed = split_words(text)
        words = _with_unit_names(typed[:MAX_WORDS])
        terms = list(map(self._term, words))
        readings = [Reading((term,), at, 1, 1.0) for at, term in enumerate(terms) if term != UNKNOWN]
        readings += self._joined(words, terms)
        if self._synonyms:
            readings += self._synonymous(words)
        repaired = words.copy()
        for at, word in enumerate(words):
            if len(word) < 3 or not word.isalpha() or word in FUNCTION_WORDS:
                continue
            if terms[at] != UNKNOWN:
                for parts in self._respacings(word):
                    readings.append(Reading(parts, at, 1, RESPACED_CREDIT))
                if len(terms) > 1 and not self._pair_count((terms[at],), at, terms):
                    readings += self._second_thoughts(word, at, terms)
            elif not any(0 <= at - reading.start < reading.length for reading in readings):
                repairs = self._repairs(word, at, terms)
                if cautious and len(word) < LEAST_DISTINCT_LETTERS:
                    repairs = [each for each in repairs if self._pair_count(each.terms, at, terms)]
                credits = (REPAIR_CREDIT, DOUBTFUL_CREDIT)
                readings += [
                    Reading(r.terms, at, 1, credit) for r, credit in zip(repairs, credits, strict=False)
                ]
                if repairs:
                    repaired[at], terms[at] = " ".join(repairs[0].words), repairs[0].terms[-1]
        return Query(typed, words, " ".join(repaired), readings)

    def clauses(self, query: Query, target: str) -> list[Clause]:
        """The engine's clauses for the products of `target` that match any of the query's readings."""
        readings = [each for each in query.readings if each.terms not in self._stop_terms] or query.readings
        return [
            clause
            for reading in readings
            for clause in self._clauses(reading.terms, reading.credit * reading.length, target)
        ]

    def prefix_clauses(self, text: str) -> list[Clause]:
        """The engine's clauses for items whose titles have all words of `text`; the last may go on."""
        *whole, last = _with_unit_names(split_words(text)[:MAX_WORDS]) or [""]
        endings = (
            [last] if text[-1:].isspace() else [last, *self._vocabulary.starting_with(last)[:MOST_ENDINGS]]
        )
        known = set(map(self._term, endings)) - {UNKNOWN}
        in_titles = (term for term in known if self._fields[term] & IN_TITLE)
        terms = sorted(in_titles, key=lambda term: (-self._frequencies[term], term))
        required = list(map(self._term, whole))
        if not (last and terms) or UNKNOWN in required:
            return []
        # Rare endings would win by BM25 alone, so each counts by how common it is.
        any_ending = " ".join(
            f"items_title:{term}^{1 + self._commonness(term):.2f}" for term in terms[:COMMONEST_ENDINGS]
        )
        if rest := terms[COMMONEST_ENDINGS:]:
            any_ending += f" items_title: IN [{' '.join(map(str, rest))}]"
        expression = " ".join([*(f"+items_title:{term}" for term in required), f"+({any_ending})"])
        return [self.index.snapshot.clause(expression)]

    def _make_clauses(self, terms: tuple[int, ...], weight: float, target: str) -> list[Clause]:
        """One for each field that has all of the `terms`."""
        clauses = []
        for bit, (field, boost) in enumerate(FIELD_BOOSTS.items()):
            if all(self._fields[term] >> bit & 1 for term in terms):
                required = " ".join(f"+{target}_{field}:{term}" for term in terms)
                clauses.append(self.index.snapshot.clause(f"({required})^{boost * weight / len(terms):.2f}"))
        return clauses

    def _find_term(self, word: str) -> int:
        """A word of products that have all been reworded is unknown again."""
        term = self._vocabulary.term(word)
        return term if term != UNKNOWN and self._frequencies[term] else UNKNOWN

    def _add_synonyms(self, phrases: list[list[str]]) -> None:
        for phrase in filter(None, phrases):
            others = [tuple(map(self._term, other)) for other in phrases if other and other != phrase]
            known = [terms for terms in others if UNKNOWN not in terms]
            self._synonyms.setdefault(tuple(map(self._vocabulary.stem, phrase)), []).extend(known)

    def _synonymous(self, words: list[str]) -> Iterator[Reading]:
        stems = tuple(map(self._vocabulary.stem, words))
        for start in range(len(words)):
            for length in range(1, min(self._longest_synonym, len(words) - start) + 1):
                for terms in self._synonyms.get(stems[start : start + length], ()):
                    yield Reading(terms, start, length, SYNONYM_CREDIT)

    def _joined(self, words: list[str], terms: list[int]) -> Iterator[Reading]:
        """Two typed words that the catalog writes as one: "dish washer"."""
        for at in range(len(words) - 1):
            joined = words[at] + words[at + 1]
            if not joined.isalpha() or (term := self._term(joined)) in (UNKNOWN, terms[at]):
                continue
            if joined[-2:] != words[at][-1] + "s" and not is_unspaced(joined):
                yield Reading((term,), at, 2, RESPACED_CREDIT)

    def _find_respacings(self, word: str) -> list[tuple[int, ...]]:
        """The terms of each way in which a known word is also read as several."""
        frequency = self._frequencies[self._term(word)]
        return [
            split.terms
            for split in self._splits(word)
            if min(map(len, split.words)) > 1 and split.pairs * RARE_SPLIT >= frequency
        ]

    def _second_thoughts(self, word: str, at: int, terms: list[int]) -> list[Reading]:
        """A known word that does not fit its neighbours is also read as a typo that does."""
        likeliest = None
        # A word that only shares a stem with the catalog's, as "fued" does with "fu", is sooner a typo.
        most = is_spelled_so = int(self._vocabulary.exact_term(word) != UNKNOWN)
        for typo in self._typos(word, 1)[:COMMONEST_TYPOS]:
            if typo.terms != (terms[at],) and (count := self._pair_count(typo.terms, at, terms)) > most:
                likeliest = typo
                most = count
        credit = DOUBTFUL_CREDIT if is_spelled_so else REPAIR_CREDIT
        return [Reading(likeliest.terms, at, 1, credit)] if likeliest else []

    def _repairs(self, word: str, at: int, terms: list[int]) -> list[_Repair]:
        """The likeliest meanings of an unknown word, best first, judged by the catalog's pairs of words."""
        edits = 2 if len(word) >= TWO_TYPOS_LETTERS else 1
        found = [*self._typos(word, edits), *self._splits(word), *self._completions(word)]
        if len(terms) > 1:  # a bolder guess is safe where a neighbour bears it out
            bolder = self._typos(word, edits + 1, bold=True)
            found += [typo for typo in bolder if self._pair_count(typo.terms, at, terms)]
        if not found and (stem := self._vocabulary.stem(word)) != word:  # as "shelves" is near "shelf"
            found = [typo for typo in self._typos(stem, 1) if typo.words[0].startswith(stem[:-1])]
        best: dict[tuple[int, ...], _Repair] = {}
        for repair in found:
            pairs = self._pair_count(repair.terms, at, terms)
            score = repair.score + (PAIR_GAIN + math.log(pairs) if pairs else 0)
            if repair.terms not in best or score > best[repair.terms].score:
                best[repair.terms] = repair._replace(score=score)
        ranked = sorted(best.values(), key=lambda repair: -repair.score)
        return [repair for repair in ranked if repair.score > ranked[0].score - 1.5]

    def _pair_count(self, own: tuple[int, ...], at: int, terms: list[int]) -> int:
        """How often the catalog has `own` beside the neighbours of the word at `at`."""
        count = 0
        if at and terms[at - 1] != UNKNOWN:
            count += self._pairs(terms[at - 1], own[0])
        if at + 1 < len(terms) and terms[at + 1] != UNKNOWN:
            count += self._pairs(own[-1], terms[at + 1])
        return count

    def _find_typos(self, word: str, edits: int, bold: bool = False) -> list[_Repair]:
        if len(word) < (2 * edits + 1 if bold else LEAST_TYPO_LETTERS):
            edits = 1 if bold else 0
        repairs = []
        for other, distance in self._vocabulary.near(word, edits) if edits else ():
            if (term := self._term(other)) != UNKNOWN:
                cost = EDIT_COST * distance + FIRST_LETTER_COST * (other[0] != word[0])
                repairs.append(_Repair((other,), (term,), self._commonness(term) - cost))
        return sorted(repairs, key=lambda repair: -repair.score)[:12]

    def _find_splits(self, word: str) -> list[_Repair]:
        """Two words of the catalog, or more if it has each of them before the next."""
        repairs = []
        for cut in range(1, len(word) - 1 if len(word) <= MOST_SPLIT_LETTERS else 0):
            start = word[:cut]
            rest = word[cut:]
            if self._vocabulary.exact_term(start) == UNKNOWN or (first := self._term(start)) == UNKNOWN:
                continue
            if (second := self._term(rest)) != UNKNOWN:
                split = _Repair((start, rest), (first, second), 0, self.index.pair_count(first, second))
            elif cut > 1 and (chains := [each for each in self._splits(rest) if each.pairs]):
                chain = max(chains, key=lambda each: each.score)
                pairs = min(self.index.pair_count(first, chain.terms[0]), chain.pairs)
                split = _Repair((start, *chain.words), (first, *chain.terms), 0, pairs)
            else:
                continue
            if split.pairs:
                cost = SPLIT_COST * (len(split.words) - 1)
                repairs.append(split._replace(score=math.log1p(split.pairs) / 2 - cost))
            elif len(split.words) == 2 and min(map(len, split.words)) >= LEAST_SPLIT_LETTERS:
                repairs.append(
                    split._replace(score=min(map(self._commonness, split.terms)) - 1.5 * EDIT_COST)
                )
        return repairs

    def _completions(self, word: str) -> Iterator[_Repair]:
        for other in self._vocabulary.starting_with(word)[:50] if len(word) >= LEAST_PREFIX_LETTERS else ():
            if (term := self._term(other)) != UNKNOWN:
                yield _Repair((other,), (term,), self._commonness(term) - PREFIX_COST)

    def _commonness(self, term: int) -> float:
        return math.log(self._frequencies[term]) / 2


def _with_unit_names(words: list[str]) -> list[str]:
    return [
        UNIT_NAMES.get(word, word) if at and words[at - 1][0].isdigit() else word
        for at, word in enumerate(words)
    ]


def _remembering(method: Any) -> Callable[..., Any]:
    """A bound method with a cache. It holds its object weakly, as a cycle would keep old indices alive."""
    return lru_cache(REMEMBERED_WORDS)(partial(method.__func__, weakref.proxy(method.__self__)))
