"""One page of each request's list: retrieval from a source, the rules, and the offset."""

import time
from collections.abc import Sequence
from itertools import chain, count, pairwise
from typing import Any

import numpy as np
import xxhash

from ..arrays import Ints, Keys
from ..ranking.history import starts_of
from ..rules.attributes import attributes_of, keys_of
from ..rules.expression import Expression
from ..rules.paging import ShownItems
from ..rules.reordering import ListPlan
from ..rules.rules import Rules
from .answers import Answers
from .requests import AnswerOptions, Request
from .service import Service
from .sources import RankingSource

_NO_KEYS = np.empty(0, np.uint64)


def make_pages(
    service: Service,
    shown: ShownItems,
    source: RankingSource,
    rules: Rules,
    requests: Sequence[Request],
    options: AnswerOptions,
) -> Answers:
    """A page for each of the `requests`, which share a source and rules."""
    filter_ = options.filter.narrowed(rules.filter)
    list_ids = _list_ids(requests, options)
    if not (rules.reorders or options.offset):
        ranked = source.rank(requests, options, options.k, filter_)
        shown.remember(list_ids, ranked.keys, ranked.starts)
        return ranked

    rules = rules.at(time.time())
    plan = ListPlan(rules, attributes_of(service.catalog), options.offset + options.k)
    pins = rules.pins and service.servable_pins(rules.pins, filter_, options)
    ranked = source.rank(requests, options, plan.first_depth, filter_.narrowed(plan.first_condition))
    rankings = plan.describe(ranked.keys)
    pinned = Answers.unscored(0, [pin.item_id for pin in pins], "pin", options.explain, known=True)
    found = [ranked, pinned]
    places_of_pins = dict(zip(pinned.keys.tolist(), count(len(ranked.keys))))

    def make_list(request: Request, list_id: int, start: int, end: int) -> tuple[list[int], list[int]]:
        """The keys of one request's list, and where those of its page stand among all that were `found`."""
        ranking = rankings.part(start, end)
        places = dict(zip(ranking.keys.tolist(), count(start)))

        def retrieve(condition: Expression | None, depth: int) -> Keys:
            further = source.rank([request], options, depth, filter_.narrowed(condition))
            places.update(zip(further.keys.tolist(), count(sum(len(part.keys) for part in found))))
            found.append(further)
            return further.keys

        # `rank` gives only the pins that it was given. The other kinds never give those.
        own_pins = [pin for pin in pins if (pin.item_id in request.items) == (options.kind == "rank")]
        earlier = shown.recall(list_id, options.offset) if options.offset else _NO_KEYS
        given = keys_of(request.items) if options.kind in ("similar", "together") else _NO_KEYS
        listed = plan.build(ranking, retrieve, own_pins, earlier, given)
        for pin in own_pins:
            places[pin.key] = places_of_pins[pin.key]
        return listed, [places[key] for key in listed[options.offset :]]

    lists = []
    pages = []
    spans = pairwise(ranked.starts.tolist())
    for request, list_id, is_known, (start, end) in zip(requests, list_ids, ranked.known, spans, strict=True):
        is_unknown_item = options.kind == "similar" and not is_known and start == end
        listed, page = ([], []) if is_unknown_item else make_list(request, list_id, start, end)
        lists.append(listed)
        pages.append(page)
    shown.remember(list_ids, *_end_to_end(lists, np.uint64))
    return Answers.joined(found).take(*_end_to_end(pages, np.int64), ranked.known)


def _list_ids(requests: Sequence[Request], options: AnswerOptions) -> list[int]:
    """A hash of all that the pages of one list have in common."""
    shared = options.kind, options.scenario, options.filter, options.features, options.target
    trial = options.arm, options.preview  # it must not disturb the list that the user is reading
    seed = xxhash.xxh3_64_intdigest(repr((shared, trial)).encode())
    # A user's recent items may grow from one page to the next.
    own = ((request.user or request.recent, request.items, request.query) for request in requests)
    return [xxhash.xxh3_64_intdigest(repr(each).encode(), seed) for each in own]


def _end_to_end(lists: list[list[int]], kind: type) -> tuple[Any, Ints]:
    """An array of all their numbers, and where each list starts in it."""
    return np.fromiter(chain.from_iterable(lists), kind), starts_of(list(map(len, lists)))
