"""Test, then train: positives are scored before they are learned, and the blend learns from how that went.

A trial asks which item of a pool a user took. The blend is the softmax regression of those answers on the
score's terms, fitted by one Newton step for each round of trials, so it has no learning rate to tune.
"""

import math
from typing import NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from ...ranking.rows import HALF_LIVES
from ...ranking.score import SIGNALS, TASTES, Blend, Floats, compiled, directions_at, recent_taste
from .kernel import dot, f32

Ints = NDArray[np.int64]
TERMS = TASTES + SIGNALS
MEMORY = 6400
"""About this many of the latest trials count."""
DAMPING = 10.0
TOP = 20
LEAST_TRIALS = 30
REACH = f32(40)
"""Log odds are cut to this, to stay within float32."""


class Trials(NamedTuple):
    users: Ints
    items: Ints
    """Slots of every item that takes part. The pool comes first."""
    histories: Ints
    """Places in `items`, newest first; -1 for none."""
    answers: Ints
    signals: Floats
    """Of the pool, as they were before these positives."""


class Judge(msgspec.Struct):
    blend: Blend = msgspec.field(default_factory=Blend)
    curvature: list[float] = msgspec.field(default_factory=lambda: [0.0] * TERMS**2)
    trials: float = 0.0
    totals: list[list[float]] = msgspec.field(default_factory=lambda: [[0.0, 0.0]] * (1 + len(HALF_LIVES)))
    """Decayed sums of reciprocal rank and of hits: the blend's, then each half-life's trending list's."""

    def hear(self, trials: Trials, users: tuple[Floats, Floats], items: tuple[Floats, Floats]) -> None:
        """`users` and `items` are each table's vectors and Adagrad sums."""
        kept = 1 - len(trials.users) / MEMORY
        weights, curvature = (
            np.array(self.blend.weights),
            kept * np.array(self.curvature).reshape(TERMS, TERMS),
        )
        totals, gradient = kept * np.array(self.totals), np.zeros(TERMS)
        _hear(trials, users, items, weights.astype(f32), gradient, curvature, totals)
        step = np.linalg.solve(curvature + DAMPING * np.eye(TERMS), gradient)
        weights += step / max(1.0, math.hypot(*step))
        self.trials = kept * self.trials + len(trials.users)
        self.curvature, self.totals = curvature.ravel().tolist(), totals.tolist()
        half_life = int(totals[1:, 0].argmax()) if self.trials >= LEAST_TRIALS else self.blend.half_life
        self.blend = Blend(weights.tolist(), half_life)

    def quality(self) -> dict[str, float]:
        """Within the pool, so higher than over the whole catalog, and fair between model and trending."""
        if self.trials < LEAST_TRIALS:
            return {}
        model, trending = (np.array(self.totals[i]) / self.trials for i in (0, 1 + self.blend.half_life))
        names = ("mrr", "recall", "trending_mrr", "trending_recall")
        return dict(zip(names, [*model.tolist(), *trending.tolist()], strict=True))


@compiled
def _hear(
    trials: Trials,
    users: tuple[Floats, Floats],
    items: tuple[Floats, Floats],
    weights: Floats,
    gradient: NDArray[np.float64],
    curvature: NDArray[np.float64],
    totals: NDArray[np.float64],
) -> None:
    """Add each trial to the log likelihood's gradient and curvature, and to the totals of the ranks.

    Plain loops, since numba takes seconds to compile array expressions.
    """
    pool = len(trials.signals)
    units = directions_at(trials.items, *items)
    own, recent = directions_at(trials.users, *users), recent_taste(units, trials.histories)
    terms, spread = np.empty((TERMS, pool), f32), np.empty((TERMS, pool), f32)
    scores, unseen = np.empty(pool, f32), np.empty(pool, f32)
    for signal in range(SIGNALS):
        for i in range(pool):
            terms[TASTES + signal, i] = trials.signals[i, signal]
    for trial, answer in enumerate(trials.answers):
        for i in range(pool):
            terms[0, i], terms[1, i] = dot(own[trial], units[i]), dot(recent[trial], units[i])
            scores[i], unseen[i] = 0, 1
        for place in trials.histories[trial]:
            if 0 <= place < pool:
                unseen[place] = 0
        for term in range(TERMS):
            for i in range(pool):
                scores[i] += weights[term] * terms[term, i]
        for ranker in range(len(totals)):
            _tally(terms[TASTES + ranker - 1] if ranker else scores, unseen, answer, totals[ranker])

        taken = scores[answer]
        for i in range(pool):
            scores[i] = unseen[i] * np.exp(min(max(scores[i] - taken, -REACH), REACH))
        total = dot(scores, unseen)
        for term in range(TERMS):
            mean = dot(scores, terms[term]) / total
            gradient[term] += terms[term, answer] - mean
            for i in range(pool):
                spread[term, i] = (terms[term, i] - mean) * np.sqrt(scores[i] / total)
        for term in range(TERMS):
            for other in range(TERMS):
                curvature[term, other] += dot(spread[term], spread[other])


@compiled
def _tally(scores: Floats, unseen: Floats, answer: int, total: NDArray[np.float64]) -> None:
    """Ties count as half."""
    ahead, bar = f32(0), scores[answer]
    for i in range(len(scores)):
        ahead += unseen[i] * (f32(scores[i] > bar) + f32(scores[i] >= bar))
    rank = (ahead + 1) / 2
    total[0] += 1 / rank
    total[1] += rank <= TOP
