"""Why an item is recommended: its score, split into popularity, taste and the user's latest items."""

from collections.abc import Sequence
from typing import NotRequired, TypedDict

import numpy as np

from ..arrays import Mask
from ..indexer.items.index import ItemIndex
from ..indexer.items.top import Top
from ..ranking.score import HISTORY_DECAY, TASTES
from .scoring import Scorer

NAMED_ITEMS = 2


class Reason(TypedDict):
    kind: str
    key: NotRequired[str]
    share: float


def explain_likeness(index: ItemIndex, items: Sequence[str], top: Top) -> list[list[Reason]]:
    """For each result that is similar to one of `items`, parts that add up to its score."""
    filled = top.rows >= 0
    priors, scores = index.prior[top.rows[filled]].tolist(), top.scores[filled].tolist()
    return [
        [Reason(kind="item", key=items[request], share=score - prior), Reason(kind="popularity", share=prior)]
        for request, prior, score in zip(filled.nonzero()[0].tolist(), priors, scores, strict=True)
    ]


def explain_scores(scorer: Scorer, nameable: Mask, top: Top) -> list[list[Reason]]:
    """For each result, parts that add up to its score. `taste` is all that no named item accounts for.

    `nameable` says which items of the histories may be shown. A repeat names itself.
    """
    index, profiles, (own, recent, _, near) = scorer.index, scorer.profiles, scorer.blend.weights[:TASTES]
    weight = recent + near + own * (profiles.own is None)
    why: list[list[Reason]] = []
    for known, history, shown, rows, scores in zip(
        scorer.personal, profiles.histories, nameable, *top, strict=True
    ):
        rows, ages = rows[rows >= 0], np.flatnonzero(history >= 0)
        weights = HISTORY_DECAY**ages
        weights *= weight / max(weights.sum(), 1e-9) * shown[ages]
        pulls, ids = index.vectors(rows) @ index.vectors(history[ages]).T * weights, index.ids(history[ages])
        priors = index.prior[rows] if known else scores
        for row, prior, pull, score in zip(rows, priors.tolist(), pulls, scores.tolist(), strict=False):
            if (same := history[ages] == row).any():
                pull = same * (score - prior)
            named = [at for at in np.argsort(-pull)[:NAMED_ITEMS] if pull[at] > 0]
            reasons = [Reason(kind="item", key=ids[at], share=float(pull[at])) for at in named]
            if known:
                reasons.append(Reason(kind="taste", share=score - prior - float(pull[named].sum())))
            why.append([*reasons, Reason(kind="popularity", share=prior)])
    return why
