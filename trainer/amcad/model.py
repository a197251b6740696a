"""The trainable model: its weights, loss and optimizer."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from ...config.amcad import AmcadSettings
from ...geometry.encoder import network
from ...geometry.encoder.network import RELATIONS, Encoding
from . import sparse
from .sampler import Batch, Block
from .walks import TYPES

_FIXED_CURVATURE = {"U": 0, "H": -1, "E": 0, "S": 1}
FEATURE_SCALE = 0.1


@dataclass
class Parameters:
    """All that is learned. Each `energy` is Adagrad's sum of squared gradients."""

    weights: dict[str, np.ndarray]
    energy: dict[str, np.ndarray]
    vectors: np.ndarray
    """A row for each of the graph's features."""
    vector_energy: np.ndarray

    def are_finite(self) -> bool:
        arrays = (*self.weights.values(), *self.energy.values(), self.vectors, self.vector_energy)
        return all(np.isfinite(array).all() for array in arrays)


def initial_parameters(features: int, settings: AmcadSettings) -> Parameters:
    rng, weights = np.random.default_rng(settings.seed), _initial_weights(settings)
    vectors = rng.standard_normal((features, settings.dim), np.float32)
    vectors *= FEATURE_SCALE / settings.dim**0.5
    energy = {name: np.zeros_like(value) for name, value in weights.items()}
    return Parameters(weights, energy, vectors, np.zeros(features, np.float32))


def _initial_weights(settings: AmcadSettings) -> dict[str, np.ndarray]:
    """Near the identity and alike for all types, so that texts which share terms start out close."""
    spaces, rng = len(settings.spaces), np.random.default_rng([settings.seed, 1])
    width = settings.dim // spaces
    each, eye = (TYPES, spaces), np.eye(width)
    weights = {
        "context": np.tile(np.vstack([0.25 * eye, eye]), (settings.layers, *each, 1, 1)),
        "bias": rng.normal(0, FEATURE_SCALE / settings.dim**0.5, (settings.layers, *each, 1, width)),
        "projection": np.tile(eye, (*each, 1, 1)),
        "attention": np.zeros((*each, width, spaces)),
    }
    if settings.fusion:
        weights["fusion"] = np.tile(np.stack([0 * eye, eye])[:, None], (TYPES, 1, spaces, 1, 1))
    if set(settings.spaces) != {"E"}:
        k = np.array([[_FIXED_CURVATURE[letter]] for letter in settings.spaces])
        weights["node_curvature"] = np.tile(k[..., None], (settings.layers, TYPES, 1, 1, 1))
        weights["edge_curvature"] = np.tile(k, len(RELATIONS) if settings.edge_spaces else 1)
    return {name: value.astype(np.float32) for name, value in weights.items()}


class Model:
    """Trains `parameters` in place."""

    def __init__(self, parameters: Parameters, settings: AmcadSettings) -> None:
        self.parameters, self.settings, self.steps = parameters, settings, 0
        self.weights = {name: torch.from_numpy(w).requires_grad_() for name, w in parameters.weights.items()}
        free = np.array([[letter == "U"] for letter in settings.spaces], np.float32) * settings.curvature_rate
        self._rates: dict[str, Any] = dict.fromkeys(self.weights, np.float32(settings.learning_rate)) | {
            "attention": np.float32(settings.learning_rate * settings.attention),
            "node_curvature": free[..., None],
            "edge_curvature": free,
        }

    def tokens(self, block: Block) -> torch.Tensor:
        parts = block.parts._replace(columns=block.features[block.parts.columns])
        return torch.from_numpy(parts @ self.parameters.vectors)

    def encode(self, block: Block) -> Encoding:
        return network.encode(self.parameters.weights, block.tokens @ self.tokens(block).numpy(), block.hops)

    def distances(self, batch: Batch) -> np.ndarray:
        with torch.no_grad():
            return self._distances(self.tokens(batch.block), batch)[0].numpy()

    def _distances(self, tokens: torch.Tensor, batch: Batch) -> tuple[torch.Tensor, torch.Tensor]:
        """From each source to its others, and each sampled node's squared tangents."""
        tangents, votes = network.encode(self.weights, batch.block.tokens @ tokens, batch.block.hops)
        samples, relations = torch.from_numpy(batch.samples).long(), torch.from_numpy(batch.relations)
        square, votes = (
            x.index_select(-1, samples.ravel()).unflatten(-1, samples.shape)
            for x in ((tangents * tangents).sum(-1), votes)
        )
        products = sparse.Products.apply(tangents, batch.samples)
        return network.distances(self.weights, products, square, votes, relations), square

    def loss(self, tokens: torch.Tensor, batch: Batch) -> torch.Tensor:
        settings = self.settings
        distances, square = self._distances(tokens, batch)
        log_odds = settings.temperature * (settings.radius - distances)
        if settings.loss == "triplet":
            similarity = log_odds.sigmoid()
            fit = (settings.margin - similarity[:, :1] + similarity[:, 1:]).relu().mean()
        else:
            fit = (log_odds.logsumexp(1) - log_odds[:, 0]).mean()
        from_origin = 2 * (square + 1e-12).sqrt()  # of exp₀(v), whatever the curvature
        return fit + settings.regularization * from_origin.sum(0).mean()

    def step(self, batch: Batch, pace: float = 1) -> float:
        """Learn from a batch and return its loss. A step that is not finite changes nothing."""
        settings, parameters, block = self.settings, self.parameters, batch.block
        tokens = self.tokens(block).requires_grad_()
        loss = self.loss(tokens, batch)
        gradients = [g.numpy() for g in torch.autograd.grad(loss, [*self.weights.values(), tokens])]
        gradients[-1] = sparse.spread(block.parts, gradients[-1], len(block.features))
        norm = float(sum(np.vdot(g, g) for g in gradients)) ** 0.5
        if not np.isfinite(norm + loss.item()):
            return np.nan
        if norm > settings.clip:
            gradients = [g * np.float32(settings.clip / norm) for g in gradients]
        self.steps += 1
        warmth = pace * min(1.0, self.steps / settings.warmup_steps)
        for name, gradient in zip(self.weights, gradients, strict=False):
            parameters.energy[name] += gradient * gradient
            parameters.weights[name] -= (
                warmth * self._rates[name] * gradient / np.sqrt(parameters.energy[name] + 1e-16)
            )
        rate = warmth * settings.feature_rate / settings.dim**0.5
        sparse.adagrad(parameters.vectors, parameters.vector_energy, block.features, gradients[-1], rate)
        return loss.item()
