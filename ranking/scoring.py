"""From described candidates to their scores, and to the best of each request."""

from functools import cached_property
from typing import Literal, NamedTuple, get_args

import msgspec
import numpy as np

from ..arrays import Floats, Ints
from ..arrays.addresses import borrowed
from . import network
from .describing import Candidates
from .features import COUNT_GAIN, NEXT_PRIOR, Prior, column, linear_weights
from .maths import compiled, f32
from .ranker import Ranker
from .rows import HALF_LIVES
from .score import OPTIMISM, UNTAKEN, Retrieval

Task = Literal["next_items", "baskets", "lists"]
"""What a ranker predicts: a user's next item, the rest of a basket, or what is taken from a shown list.

The last two correct the score of the first.
"""
BASE = column("base")
EVENTS = column("shown") + len(HALF_LIVES) - 1
SPECIFICITY = np.float32(0.8)
"""What a bestseller loses as a complement, in log odds. Otherwise every cart would get the same ones."""


class Scorer(NamedTuple):
    """The rankers for one task, as kernels take them."""

    next_items: Floats
    correction: Floats
    """The task's own ranker, which corrects that of next items. Empty if there is none."""
    bestseller: float
    """The events that make an item lose `SPECIFICITY`; 0 if none does."""
    adds_novelty: bool
    completes_basket: bool
    """If so, untried items get no head start, and those without any event come last."""


class Weights(msgspec.Struct, frozen=True, dict=True):
    """The weights of both stages, as a generation serves them."""

    retrieval: Retrieval = msgspec.field(default_factory=Retrieval)
    prior: Prior = msgspec.field(default_factory=NEXT_PRIOR.copy)
    """It stands in for the ranker of next items while there is none."""
    networks: dict[Task, bytes] = {}
    """The `averaged` weights of each ranker that has learned something."""
    encoder: bytes = b""
    """The parameters of the sequence encoder, as float32."""
    bestseller: float = 0.0
    """The events that make an item a bestseller, at the longest half-life; 0 while that is not known."""

    @cached_property
    def scorers(self) -> dict[Task, Scorer]:
        """The rankers' weights, by task."""
        arrays = {task: np.frombuffer(packed, "<f4").copy() for task, packed in self.networks.items()}
        next_items = arrays.pop("next_items", Ranker.start(linear_weights(self.prior)).weights)
        return {
            task: Scorer(
                next_items=next_items,
                correction=arrays.get(task, np.empty(0, f32)),
                bestseller=max(self.bestseller, 1.0) if task == "baskets" and self.bestseller else 0.0,
                adds_novelty=task != "lists" or task not in arrays,  # it has seen what untried items do
                completes_basket=task == "baskets",
            )
            for task in get_args(Task)
        }

    def score(self, task: Task, candidates: Candidates) -> Floats:
        """The `final_scores` of the candidates of one request."""
        return final_scores(self.scorers[task], candidates, len(candidates.keys))


@compiled
def final_scores(scorer: Scorer, candidates: Candidates, count: int) -> Floats:
    """For one request's first `count` candidates: the `learned_scores` and the fixed terms."""
    candidates = borrowed(candidates)
    scores = learned_scores(scorer, candidates.features[:count])
    for place in range(count):
        novelty = candidates.novelty[place]
        if scorer.completes_basket and novelty > 0:
            novelty = UNTAKEN if novelty == OPTIMISM else f32(0)
        scores[place] += novelty * f32(scorer.adds_novelty) - candidates.fatigue[place]
    return scores


@compiled
def learned_scores(scorer: Scorer, features: Floats) -> Floats:
    """For each candidate of one request, log odds against the others."""
    scores = network.score(scorer.next_items, features)
    if len(scorer.correction) and len(scores):
        best = scores.max()
        for place in range(len(scores)):
            features[place, BASE] = scores[place] - best
        scores = network.score(scorer.correction, features)
        for place in range(len(scores)):
            features[place, BASE] = 0
    for place in range(len(scores) if scorer.bestseller else 0):
        excess = (np.expm1(features[place, EVENTS]) / (COUNT_GAIN * scorer.bestseller)) ** 12
        scores[place] -= SPECIFICITY * excess / (1 + excess)  # a smooth step
    return scores


@compiled
def centred(scores: Floats, starts: Ints) -> Floats:
    """Less the best of each request, since a softmax leaves the level of a request's scores free."""
    below = np.empty_like(scores)
    for request in range(len(starts) - 1):
        own = scores[starts[request] : starts[request + 1]]
        best = own.max() if len(own) else np.float32(0)
        for place in range(len(own)):
            below[starts[request] + place] = own[place] - best
    return below
