"""What the model learns, and where it starts from."""

from typing import NamedTuple

import numpy as np

from ...config.amcad import AmcadSettings
from ...geometry.encoder.network import RELATIONS
from .walks import TYPES

_FIXED_CURVATURE = {"U": 0, "H": -1, "E": 0, "S": 1}
FEATURE_SCALE = 0.1


class Parameters(NamedTuple):
    """All that is learned. Each `energy` is Adagrad's sum of squared gradients."""

    weights: dict[str, np.ndarray]
    energy: dict[str, np.ndarray]
    vectors: np.ndarray
    """A row for each of the graph's features."""
    vector_energy: np.ndarray

    def are_finite(self) -> bool:
        arrays = (*self.weights.values(), *self.energy.values(), self.vectors, self.vector_energy)
        return all(np.isfinite([array.min(), array.max()]).all() for array in arrays)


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
