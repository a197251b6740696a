"""Points in a product of curved spaces, whose distances are the graph's numbers of hops.

The loss is the squared relative error of distances (Gu et al., "Learning mixed-curvature representations in
product spaces", 2019). Each step measures every node against a few random landmarks, which shape the whole,
and against a node one hop and a node two hops away, which order its neighbourhood.

Arrays have the nodes on their last axis, so that numpy's loops run along them.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import scipy

from ...arrays import Floats, Ints
from ...arrays.prefetching import prefetch
from ...config.model import ModelSettings
from ...geometry import stereographic as st
from .adjacency import hop_counts, random_walks

EPOCHS = 500
LANDMARKS = 16
NEARBY_WEIGHT = 0.03
"""The final weight of each kind of nearby pair, beside the landmarks' 1. It rises from zero."""
FLAT_SHARE = 0.2
"""The share of the steps for which the space stays flat, while the graph unfolds from one point."""
UNFOLDING_RATE = 0.2
"""A point's first step, as a share of the graph's mean distance. It falls to the learning rate while the
space is flat, and then to zero."""
CURVATURE_RATE = 0.15
CURVATURE_NODES = 512
"""The slope of the loss in a curvature is measured on this many nodes."""
NUDGE = 1e-3
"""That slope is a central difference over this step."""
MOMENTUM = 0.9
SQUARES_DECAY = 0.99
BLOCK = 2048
"""So many nodes are worked on at once, to stay in the CPU's cache."""


class Pairs(NamedTuple):
    """What one step measures."""

    landmarks: Ints
    nearby: Ints
    """(2, node): where a random walk from the node stands after one step and after two."""
    hops: Floats
    """(partner, node): to each landmark, and then to each nearby node."""


class _Measured(NamedTuple):
    """Some nodes against their partners."""

    chords: Floats
    """(subspace, partner, node): as `stereographic.distance_from_chord` takes them."""
    parts: Floats
    """The same axes: the distance within each subspace."""
    distances: Floats
    errors: Floats
    """(partner, node): relative to the hops."""
    slopes: Floats
    """The same axes: of the loss in the distance."""


class _Adam:
    """Adam with one scale for each vector on the middle axis, so that it favours no coordinate."""

    def __init__(self, parameters: Floats) -> None:
        self._momentum = np.zeros_like(parameters)
        self._squares = np.zeros_like(parameters[:, :1])

    def direction(self, gradient: Floats, steps: int, nodes: slice = slice(None)) -> np.ndarray:
        """Which way to step: vectors of about unit length, or shorter where the gradients disagree."""
        momentum = self._momentum[..., nodes]
        squares = self._squares[..., nodes]
        momentum += (1 - MOMENTUM) * (gradient - momentum)
        squares += (1 - SQUARES_DECAY) * (_squares(gradient) - squares)
        return momentum / -np.sqrt(squares / (1 - SQUARES_DECAY**steps) + 1e-12)


class CurvedEmbedding:
    """Learns a point for each node of `graph`, and a curvature for each letter of `spaces`.

    The subspaces share the dimensions equally. A pair's distance is the norm of its distances in them.
    """

    def __init__(self, graph: scipy.sparse.csr_array, spaces: str, settings: ModelSettings) -> None:
        # In this order, neighbours lie close in memory.
        self._order = scipy.sparse.csgraph.reverse_cuthill_mckee(graph, symmetric_mode=True)
        self._graph = graph[self._order][:, self._order]
        self._graph.sum_duplicates()  # sorts the rows too, so that an edge is quick to look up
        self._rates = [UNFOLDING_RATE, settings.learning_rate, 0]
        self._seed = settings.seed
        self._rng = np.random.default_rng(settings.seed)
        hops = self._draw_pairs(0).hops[:LANDMARKS]
        self._mean_hops = max(float(hops[np.isfinite(hops)].mean()), 1)
        shape = (len(spaces), settings.dim // len(spaces), graph.shape[0])
        self._tangents = self._rng.normal(0, 0.01 * self._mean_hops, shape).astype(np.float32)
        """Each point as the tangent vector at the origin that leads to it, which suits any curvature."""
        self._raw_curvature = np.zeros((len(spaces), 1, 1), np.float32)
        """The parameter behind each curvature: see `_curvature`."""
        # Points on a sphere are at most π/2√κ apart on average. One that is too small for its share of the
        # mean distance would crowd its points at the far pole, and never recover.
        roundest = np.arcsinh((np.pi / 2) ** 2 * len(spaces))
        self._lowest = np.array([[[-np.inf if letter in "UH" else 0]] for letter in spaces], np.float32)
        self._highest = np.array([[[roundest if letter in "US" else 0]] for letter in spaces], np.float32)

    @property
    def points(self) -> Floats:
        """The stereographic coordinates, as (subspace, node, dimension)."""
        return _points(self._tangents, self._curvature(self._raw_curvature)).mT[:, np.argsort(self._order)]

    @property
    def curvature(self) -> Floats:
        """The κ of each subspace, for distances in hops."""
        return self._curvature(self._raw_curvature).ravel()

    def fit(self, epochs: int) -> Iterator[int]:
        """Take a step over all nodes for each of `epochs`, and yield how many are done."""
        point_adam = _Adam(self._tangents)
        curvature_adam = _Adam(self._raw_curvature)
        flat_steps = round(FLAT_SHARE * epochs)
        for step, pairs in enumerate(prefetch(self._draw_pairs, range(epochs), 1, "gyrec-landmarks")):
            done = step / epochs
            weights = np.array([[1 / LANDMARKS]] * LANDMARKS + [[NEARBY_WEIGHT * done]] * 2, np.float32)
            if step >= flat_steps and (self._lowest < self._highest).any():
                direction = curvature_adam.direction(
                    self._curvature_slopes(pairs, weights), step - flat_steps + 1
                )
                self._raw_curvature += CURVATURE_RATE * (1 - done) * direction
                self._raw_curvature = self._raw_curvature.clip(self._lowest, self._highest)
            rate = self._mean_hops * float(np.interp(done, [0, FLAT_SHARE, 1], self._rates))
            curvature = self._curvature(self._raw_curvature)
            points = _points(self._tangents, curvature)
            blocks = [slice(start, start + BLOCK) for start in range(0, points.shape[-1], BLOCK)]
            gradient = np.zeros_like(points)
            for nodes in blocks:
                self._add_gradient(gradient, points, nodes, pairs, curvature, weights)
            for nodes in blocks:
                # A step on the tangents themselves would be stretched exponentially far from the origin.
                move = _points(rate * point_adam.direction(gradient[..., nodes], step + 1, nodes), curvature)
                moved = st.add(points[..., nodes].mT, move.mT, curvature)
                self._tangents[..., nodes] = st.log0(moved, curvature).mT
            yield step + 1

    def _curvature(self, raw: Floats) -> np.ndarray:
        """Its parameter is in units of the graph's size: linear near zero, and logarithmic beyond."""
        return np.sinh(raw) / self._mean_hops**2

    def _draw_pairs(self, step: int) -> Pairs:
        graph = self._graph
        rng = np.random.default_rng([self._seed, step])
        nodes = np.arange(graph.shape[0])
        landmarks = rng.integers(len(nodes), size=LANDMARKS)
        first = random_walks(graph, nodes, np.ones_like(nodes), rng)
        second = random_walks(graph, first, np.ones_like(nodes), rng)
        nearby_hops = [first != nodes, (2 - (graph[nodes, second] > 0)) * (second != nodes)]
        hops = np.vstack([hop_counts(graph, landmarks), *nearby_hops], dtype=np.float32)
        return Pairs(landmarks, np.stack([first, second]), hops)

    def _measure(
        self, own: Floats, landmarks: Floats, nearby: Floats, hops: Floats, curvature: Floats, weights: Floats
    ) -> _Measured:
        """`nearby` has the axes (subspace, dimension, 2, node). Nodes with no path need only be far apart."""
        own_squares = _squares(own)
        landmark_squares = _squares(landmarks).mT
        far = (landmark_squares - 2 * landmarks.mT @ own + own_squares) / (1 + curvature * landmark_squares)
        near = _squares(nearby - own[:, :, None])[:, 0] / (1 + curvature * _squares(nearby)[:, 0])
        chords = (np.concatenate([far, near], 1) / (1 + curvature * own_squares)).clip(1e-6)
        parts = st.distance_from_chord(chords, curvature)
        distances = np.sqrt(np.square(parts).sum(0))
        wanted = np.where(np.isinf(hops), distances.clip(3 * self._mean_hops), hops.clip(1))
        errors = (distances / wanted - 1) * (hops > 0)
        return _Measured(chords, parts, distances, errors, 2 * weights * errors / wanted)

    def _add_gradient(
        self, gradient: Floats, points: Floats, nodes: slice, pairs: Pairs, curvature: Floats, weights: Floats
    ) -> None:
        """Add the slopes of the loss of some `nodes`' pairs, for a unit of distance that a point moves.

        Landmarks get none: each is measured against every node, but should move no more than any other.
        """
        own = points[..., nodes]
        landmarks = points[..., pairs.landmarks]
        nearby = points.take(pairs.nearby[:, nodes], axis=-1)
        measured = self._measure(own, landmarks, nearby, pairs.hops[:, nodes], curvature, weights)
        # A subspace's distance grows by 1/√(c(1 - κc)) with its chord c.
        by_chord = measured.slopes / measured.distances * measured.parts
        by_chord /= np.sqrt(measured.chords * (1 - curvature * measured.chords).clip(1e-4))
        # The chord of x and y grows by (x - y) / (1 + κ‖y‖²) - κcx as x moves.
        bending = curvature * by_chord * measured.chords
        far = by_chord[:, :LANDMARKS] / (1 + curvature * _squares(landmarks).mT)
        gradient[..., nodes] += (far.sum(1) - bending.sum(1))[:, None] * own - landmarks @ far
        for step, others in enumerate(pairs.nearby[:, nodes]):
            other = nearby[:, :, step]
            pull = by_chord[:, None, LANDMARKS + step] * (own - other)
            gradient[..., nodes] += pull / (1 + curvature * _squares(other))
            back = pull / (1 + curvature * _squares(own)) + bending[:, None, LANDMARKS + step] * other
            for row in np.ndindex(back.shape[:2]):
                np.subtract.at(gradient[row], others, back[row])

    def _curvature_slopes(self, pairs: Pairs, weights: Floats) -> Floats:
        """Of the loss in each of `_raw_curvature`, while the tangents stay.

        The loss is taken at the best scale of all distances. Otherwise a sphere, which shortens them, would
        be learned to make up for the jitter of the steps.
        """
        nodes = self._rng.integers(self._tangents.shape[-1], size=CURVATURE_NODES)
        involved = np.concatenate([pairs.landmarks, nodes, *pairs.nearby[:, nodes]])
        hops = pairs.hops[:, nodes]
        weights = weights * (hops > 0)
        tangents: np.ndarray = self._tangents.take(involved, axis=-1).astype(np.float64)

        def loss(raw: Floats) -> float:
            """But for a constant."""
            curvature = self._curvature(raw)
            points = _points(tangents, curvature)
            landmarks, own, nearby = np.split(points, [LANDMARKS, LANDMARKS + CURVATURE_NODES], axis=-1)
            nearby = nearby.reshape(*own.shape[:2], 2, -1)
            errors = self._measure(own, landmarks, nearby, hops, curvature, weights).errors
            ratios = errors + 1
            return -float((weights * ratios).sum() ** 2 / (weights * ratios**2).sum().clip(1e-12))

        raw = self._raw_curvature
        nudges = NUDGE * np.eye(len(raw))[..., None, None]
        slopes = [(loss(raw + nudge) - loss(raw - nudge)) / (2 * NUDGE) for nudge in nudges]
        return np.array(slopes, np.float32).reshape(raw.shape)


def _squares(vectors: Floats) -> Floats:
    return np.square(vectors).sum(1, keepdims=True)


def _points(tangents: Floats, curvature: Floats) -> Floats:
    return tangents * st.exp_scale(_squares(tangents), curvature)
