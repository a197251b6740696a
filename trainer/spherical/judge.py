"""Test, then train: positives are scored before they are learned, and the blend learns from how that went.

A trial asks which items of a pool a user took. The blend is the softmax regression of those answers on the
score's terms, fitted by one Newton step for each round of trials, so it has no learning rate to tune.
"""

import math
from typing import NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from ...arrays import Floats, Ints, Mask
from ...ranking.rows import HALF_LIVES
from ...ranking.score import FOCUS, HABITS, SIGNALS, TASTES, Blend, directions_at, mean_of, recent_taste

Doubles = NDArray[np.float64]
Learned = tuple[Floats, Floats]
"""A table's vectors and Adagrad sums."""
TERMS = TASTES + SIGNALS
MEMORY = 6400
"""About this many of the latest trials count."""
CONVICTION = np.array([1.0] * TASTES + [4.0] * SIGNALS)
"""How much curvature each starting weight is worth."""
TOP = 20
LEAST_TRIALS = 30
TIE_BREAK = 0.05
REACH = np.float32(40)
"""Log odds are cut to this, to stay clear of denormal numbers."""


class Trials(NamedTuple):
    users: Ints
    items: Ints
    """Slots of every item that takes part. The pool comes first."""
    histories: Ints
    """Places in `items`, newest first; -1 for none."""
    habits: Floats
    """The terms of each place of the histories, but the last."""
    traits: Ints
    contexts: Ints
    """Places in the slots `traits`; -1 for none."""
    answers: Mask
    """For each user, the items of the pool that they took."""
    signals: Floats
    """Of the pool, as they were before these positives."""


class Judge(msgspec.Struct):
    blend: Blend = msgspec.field(default_factory=Blend)
    curvature: list[float] = msgspec.field(default_factory=lambda: [0.0] * TERMS**2)
    habit_curvature: list[float] = msgspec.field(default_factory=lambda: [0.0] * HABITS**2)
    trials: float = 0.0
    totals: list[list[float]] = msgspec.field(default_factory=lambda: [[0.0, 0.0]] * (1 + len(HALF_LIVES)))
    """Decayed sums of reciprocal rank and of hits: the blend's, then each half-life's trending list's."""

    def hear(self, trials: Trials, users: Learned, items: Learned, traits: Learned) -> None:
        """Repeats teach only the habits' weights, so those who never serve them lose nothing by them."""
        blend, pool = self.blend, len(trials.signals)
        tastes, weights = _tastes(trials, users, items, traits), np.array(blend.weights, np.float32)
        personal = np.tensordot(weights[:TASTES], tastes, 1)
        scores = personal + trials.signals @ weights[TASTES:]

        who, age = np.nonzero((trials.histories >= 0) & (trials.histories < pool))
        had = who, trials.histories[who, age]
        habits = np.zeros((HABITS, *scores.shape), np.float32)
        habits[:, *had] = np.c_[trials.habits[who, age], personal[had]].T
        offered = scores + np.tensordot(np.array(blend.habits, np.float32), habits, 1)
        slopes = _slopes(offered, habits, trials.signals[:, :0], trials.answers)
        kept = 1 - len(trials.users) / MEMORY
        habit_weights, self.habit_curvature = _newton(blend.habits, self.habit_curvature, kept, *slopes, 3.0)

        answers = trials.answers & (habits[0] == 0)
        novel, scores[had] = answers.any(axis=1), -np.inf
        scores, answers, kept = scores[novel], answers[novel], 1 - int(novel.sum()) / MEMORY
        slopes = _slopes(scores, tastes[:, novel], trials.signals, answers)
        learned, self.curvature = _newton(blend.weights, self.curvature, kept, *slopes, CONVICTION)
        rankers = [scores, *np.ascontiguousarray(trials.signals.T[: len(HALF_LIVES), None])]
        unseen, firsts = scores > -np.inf, answers.argmax(axis=1)
        totals = kept * np.array(self.totals) + [_tally(ranker, unseen, firsts) for ranker in rankers]
        self.trials, self.totals = kept * self.trials + len(answers), totals.tolist()
        self.blend = Blend(learned, habit_weights)

    @property
    def half_life(self) -> int:
        """Which one makes the best list by itself: the blend's yardstick. Of equals, the longest."""
        return max(reversed(range(len(HALF_LIVES))), key=lambda life: self.totals[1 + life][0])

    @property
    def served(self) -> Blend:
        """The blend, or a plain trending list while that clearly has more hits."""
        own, *others = (hits for _, hits in self.totals)
        if (best := max(others)) <= own + math.sqrt(best):
            return self.blend
        signals = [float(signal == others.index(best)) for signal in range(SIGNALS)]
        return Blend([TIE_BREAK] * TASTES + signals, self.blend.habits)

    def quality(self) -> dict[str, float]:
        """Within the pool, so higher than over the whole catalog, and fair between model and trending."""
        if self.trials < LEAST_TRIALS:
            return {}
        model, trending = (np.array(self.totals[i]) / self.trials for i in (0, 1 + self.half_life))
        names = ("mrr", "recall", "trending_mrr", "trending_recall")
        return dict(zip(names, [*model.tolist(), *trending.tolist()], strict=True))


def _tastes(trials: Trials, users: Learned, items: Learned, traits: Learned) -> Floats:
    """Each personal term, for each trial and item of the pool."""
    units = directions_at(trials.items, *items)
    pool = units[: len(trials.signals)].T
    own, recent = directions_at(trials.users, *users), recent_taste(units, trials.histories)
    context = mean_of(directions_at(trials.traits, *traits), trials.contexts, 1.0)
    closeness = units @ (FOCUS * pool)
    closeness = mean_of(np.exp(closeness, out=closeness), trials.histories, 1.0)
    nearness = np.log(closeness + (closeness == 0)) / FOCUS
    return np.stack([own @ pool, recent @ pool, context @ pool, nearness])


def _slopes(scores: Floats, terms: Floats, signals: Floats, answers: Mask) -> tuple[Doubles, Doubles]:
    """The log likelihood's gradient and curvature in the weights of `terms`, then of `signals`.

    A trial's answers share one vote. `signals` are the same in every trial, which makes their part cheap.
    """
    odds = np.exp(np.maximum(scores - scores.max(axis=1, keepdims=True), -REACH))
    odds /= odds.sum(axis=1, keepdims=True)
    weighted, shared, chances = terms * odds, signals.astype(float), odds.astype(float)
    means = np.c_[weighted.sum(axis=2).T, chances @ shared]
    who, which = answers.nonzero()
    taken = 1 / np.bincount(who)[who] @ np.c_[terms[:, who, which].T, shared[which]]
    mixed = weighted.sum(axis=1) @ shared
    own = weighted.reshape(len(terms), -1) @ terms.reshape(len(terms), -1).T
    squares = np.block([[own, mixed], [mixed.T, shared.T * chances.sum(axis=0) @ shared]])
    return taken - means.sum(axis=0), squares - means.T @ means


def _newton(
    weights: list[float],
    earlier: list[float],
    kept: float,
    gradient: Doubles,
    curvature: Doubles,
    conviction: Doubles | float,
) -> tuple[list[float], list[float]]:
    curvature = curvature + kept * np.reshape(earlier, curvature.shape)
    step = np.linalg.solve(curvature + conviction * np.eye(len(weights)), gradient)
    return (weights + step / max(1.0, math.hypot(*step))).tolist(), curvature.ravel().tolist()


def _tally(scores: Floats, unseen: Mask, answers: Ints) -> tuple[float, float]:
    """The sums of reciprocal ranks and of hits. Ties count as half."""
    bar = np.broadcast_to(scores, unseen.shape)[np.arange(len(answers)), answers, None]
    ahead = ((scores > bar).view(np.uint8) + (scores >= bar).view(np.uint8)) * unseen
    ranks = (ahead.sum(axis=1, dtype=np.uint16) + 1) / 2
    return (1 / ranks).sum(), (ranks <= TOP).sum()
