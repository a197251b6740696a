"""The ranker: a network that learns online to order lists of candidates, starting from a linear prior.

Its hidden layers start silent. What is served is a moving average of the weights.
"""

from collections.abc import Sequence
from typing import Any, Self

import msgspec
import numpy as np

from ..arrays import Floats
from . import network
from .optimizer import Doubles, Lists, Optimizer, learn, no_slopes

CONVICTION = 4.0
LEARNING_RATE = 0.004
"""The learning rate of the hidden layers."""
_LEARNED = ("averaged", "latest", "squares", "curvature", "moments")


class Ranker(msgspec.Struct, frozen=True):
    """A value that msgspec can store. Learning returns a new one, and repeats exactly."""

    features: int
    conviction: float
    """How much curvature each weight of the prior is worth."""
    lists: int
    """How many it has learned from."""
    averaged: bytes
    """The weights to serve, as float32."""
    latest: bytes
    """The weights after the last step."""
    squares: bytes
    """RMSprop's moving average of squared gradients."""
    curvature: bytes
    """The fading sum, over lists, of the covariance of the features within a list."""
    moments: bytes
    """The moving second moments of the features and of a constant 1."""

    @classmethod
    def start(cls, prior: Sequence[float] | Floats, seed: int = 0, conviction: float = CONVICTION) -> Self:
        """A ranker whose score is `prior · features`. Features should be of the order of 1."""
        count = len(prior)
        rng = np.random.default_rng(seed)
        weights = np.zeros(network.weight_count(count), np.float32)
        parts = network.layers.py_func(weights, count)  # type: ignore[attr-defined]
        parts.linear[:] = prior
        parts.first[:] = rng.normal(0, 0.5 / count**0.5, parts.first.shape)
        parts.second[:] = rng.normal(0, (2 / network.FIRST) ** 0.5, parts.second.shape)
        curvature = np.zeros((count, count))
        moments = np.zeros((count + 1, count + 1))
        arrays: list[Any] = [weights, weights, 0 * weights, curvature, moments]
        return cls(count, conviction, 0, *map(_packed, arrays))

    @property
    def weights(self) -> Floats:
        """What `network.score` takes. The first `features` of them are the linear part."""
        return _unpacked(self.averaged)

    def score(self, features: Floats) -> Floats:
        """A score for each row of `features`. Within a list, scores are log odds."""
        return network.score(self.weights, np.ascontiguousarray(features, np.float32))

    def learn(self, *parts: Lists) -> Self:
        """Return the ranker that has also learned these lists in order, however they are split."""
        width = self.features
        optimizer = Optimizer(
            conviction=float(self.conviction),
            lists=self.lists,
            averaged=_unpacked(self.averaged),
            latest=_unpacked(self.latest),
            squares=_unpacked(self.squares),
            curvature=_unpacked(self.curvature).reshape(width, width).astype(float),
            moments=_unpacked(self.moments).reshape(width + 1, width + 1).astype(float),
            learning_rate=float(LEARNING_RATE),
            to_learn=sum(len(part.starts) - 1 for part in parts),
            slopes=no_slopes(network.weight_count(width), width),
            whitening=np.empty((width + 1, width + 1), np.float32),
        )
        done = 0
        for part in parts:
            learn(optimizer, part, done)
            done += len(part.starts) - 1
        arrays = {name: _packed(getattr(optimizer, name)) for name in _LEARNED}
        return msgspec.structs.replace(self, lists=self.lists + done, **arrays)


def _packed(array: Floats | Doubles) -> bytes:
    return array.astype("<f4").tobytes()


def _unpacked(packed: bytes) -> Floats:
    return np.frombuffer(packed, "<f4").copy()
