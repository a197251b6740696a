"""Why an item is recommended: its score, split into popularity, taste and the user's latest items."""

from typing import NamedTuple, NotRequired, TypedDict

import numpy as np

from ..indexer.items.index import ItemIndex
from ..indexer.items.top import Ints, Mask, Top
from ..ranking.score import HISTORY_DECAY, Floats

NAMED_ITEMS = 2


class Reason(TypedDict):
    kind: str
    key: NotRequired[str]
    share: float


class Tastes(NamedTuple):
    vectors: Floats
    histories: Ints
    """Rows of each request's latest items, newest first; -1 for none."""
    nameable: Mask
    """Which of those may be shown."""
    anonymous: bool


def explain_scores(index: ItemIndex, tastes: Tastes, top: Top) -> list[list[Reason]]:
    """For each result, parts that add up to its score. `taste` is all that no named item accounts for."""
    own, recent = index.facts.scoring.blend.weights[:2]
    why: list[list[Reason]] = []
    for taste, history, nameable, rows, scores in zip(*tastes[:3], *top, strict=True):
        vectors, ages = index.vectors(rows[rows >= 0]), np.flatnonzero(history >= 0)
        weights = HISTORY_DECAY**ages
        weights *= (recent + own * tastes.anonymous) / max(weights.sum(), 1e-9) * nameable[ages]
        pulls, ids = vectors @ index.vectors(history[ages]).T * weights, index.ids(history[ages])
        for personal, pull, score in zip((vectors @ taste).tolist(), pulls, scores.tolist(), strict=False):
            named = [at for at in np.argsort(-pull)[:NAMED_ITEMS] if pull[at] > 0]
            reasons = [Reason(kind="item", key=ids[at], share=float(pull[at])) for at in named]
            if taste.any():
                reasons.append(Reason(kind="taste", share=personal - float(pull[named].sum())))
            why.append([*reasons, Reason(kind="popularity", share=score - personal)])
    return why
