"""How the spherical model learns."""

from typing import Annotated, Any, Literal

from msgspec import Meta

from .section import Section

Preset = Literal["default", "paper"]
PRESETS: dict[str, dict[str, Any]] = {
    "paper": {"alpha": 0.5, "beta": 0.75, "sharpness": 1.0, "replay": 0},
}


class ModelSettings(Section, frozen=True):
    preset: Annotated[
        Preset, Meta(description="`paper` is the paper's objective, each pair learned once")
    ] = "default"
    dim: Annotated[int, Meta(ge=2, le=1024, description="Length of a vector; fixed for a store")] = 128
    alpha: Annotated[float, Meta(gt=0, le=100, description="Weight of alignment")] = 1.0
    beta: Annotated[float, Meta(ge=0, le=100, description="Weight of uniformity")] = 1.0
    sharpness: Annotated[float, Meta(gt=0, le=10, description="Factor on squared distances")] = 1.5
    learning_rate: Annotated[float, Meta(gt=0, le=100, description="Of row-wise Adagrad")] = 1.5
    retention: Annotated[
        float, Meta(gt=0, le=1, description="Share of Adagrad's sum that each update of a row keeps")
    ] = 0.998
    batch_size: Annotated[int, Meta(ge=2, le=8192, description="Pairs that are each other's negatives")] = 128
    replay: Annotated[
        int, Meta(ge=0, le=64, description="Extra rounds of pairs drawn from the user's history per positive")
    ] = 4
    seed: Annotated[
        int, Meta(ge=0, lt=2**63 - 1, description="Files learned with one seed repeat exactly")
    ] = 0
