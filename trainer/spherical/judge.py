"""Test, then train: positives are scored before they are learned, and the blend learns from how that went.

A trial asks which item of a pool a user took. The blend is the softmax regression of those answers on the
score's terms, fitted by one Newton step for each round of trials, so it has no learning rate to tune.
"""

from typing import NamedTuple

import msgspec
import numba
import numpy as np
from numpy.typing import NDArray

from ...ranking.rows import HALF_LIVES
from ...ranking.score import SIGNALS, TASTES, Blend, Floats, directions, recent_taste

Ints = NDArray[np.int64]
TERMS = TASTES + SIGNALS
MEMORY = 6400
"""About this many of the latest trials count."""
DAMPING = 10.0
TOP = 20
LEAST_TRIALS = 30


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
        totals = kept * np.array(self.totals)
        _learn(trials, *users, *items, weights, curvature, totals)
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


@numba.njit(cache=True, nogil=True, fastmath=True)
def _learn(
    trials: Trials,
    user_vectors: Floats,
    user_sums: Floats,
    item_vectors: Floats,
    item_sums: Floats,
    weights: NDArray[np.float64],
    curvature: NDArray[np.float64],
    totals: NDArray[np.float64],
) -> None:
    pool = len(trials.signals)
    units = directions(item_vectors[trials.items], item_sums[trials.items])
    own = np.dot(directions(user_vectors[trials.users], user_sums[trials.users]), units[:pool].T)
    recent = np.dot(recent_taste(units, trials.histories), units[:pool].T)
    terms, gradient = np.empty((TERMS, pool), np.float32), np.zeros(TERMS)
    terms[TASTES:] = trials.signals.T
    current, spread = weights.astype(np.float32), np.empty_like(terms)
    for trial, answer in enumerate(trials.answers):
        terms[0], terms[1] = own[trial], recent[trial]
        barred = np.zeros(pool, np.float32)
        for place in trials.histories[trial]:
            if 0 <= place < pool:
                barred[place] = -1e9
        scores = np.dot(current, terms) + barred
        _tally(scores, answer, totals[0])
        for life in range(len(totals) - 1):
            _tally(terms[TASTES + life] + barred, answer, totals[1 + life])
        odds = np.exp(np.maximum(scores - scores.max(), np.float32(-30)))
        odds /= odds.sum()
        means, root = np.dot(terms, odds), np.sqrt(odds)
        for term in range(TERMS):
            gradient[term] += terms[term, answer] - means[term]
            for i in range(pool):
                spread[term, i] = (terms[term, i] - means[term]) * root[i]
        curvature += np.dot(spread, spread.T)
    step = np.linalg.solve(curvature + DAMPING * np.eye(TERMS), gradient)
    weights += step / max(1.0, np.sqrt(np.sum(step * step)))


@numba.njit(cache=True, nogil=True, fastmath=True)
def _tally(scores: Floats, answer: int, total: NDArray[np.float64]) -> None:
    """Ties count as half."""
    ahead = 0
    for i in range(len(scores)):
        ahead += int(scores[i] > scores[answer]) + int(scores[i] >= scores[answer])
    rank = (ahead + 1) / 2
    total[0] += 1 / rank
    total[1] += rank <= TOP
