"""How the spherical model learns."""

from typing import Annotated, Any, Literal

from msgspec import Meta
from msgspec.structs import force_setattr

from ..errors import InputError
from .section import SettingsSection

MAX_FEATURES = 8
Preset = Literal["default", "paper"]
PRESETS: dict[str, dict[str, Any]] = {
    "paper": {
        "alpha": 0.5,
        "beta": 0.75,
        "sharpness": 1.0,
        "replay": 0,
        "sequence_epochs": 0,
        "batch_size": 128,
    },
}
ON_GPU = {"batch_size": 1024}
"""With smaller batches, a GPU would mostly wait for its next instruction."""


class ModelSettings(SettingsSection, frozen=True):
    preset: Annotated[
        Preset, Meta(description="`paper` is the paper's objective, each pair learned once")
    ] = "default"
    dim: Annotated[int, Meta(ge=2, le=1024, description="Length of a vector; fixed for a store")] = 128
    alpha: Annotated[float, Meta(gt=0, le=100, description="Weight of alignment")] = 1.0
    beta: Annotated[float, Meta(ge=0, le=100, description="Weight of uniformity")] = 1.0
    sharpness: Annotated[float, Meta(gt=0, le=10, description="Factor on squared distances")] = 2.0
    learning_rate: Annotated[float, Meta(gt=0, le=100, description="Of row-wise Adagrad")] = 1.5
    retention: Annotated[
        float, Meta(gt=0, le=1, description="Share of Adagrad's sum that each update of a row keeps")
    ] = 0.998
    batch_size: Annotated[
        int, Meta(ge=2, le=8192, description="Pairs that are each other's negatives; 128 for `embed`")
    ] = 64
    replay: Annotated[
        int, Meta(ge=0, le=64, description="Extra rounds of pairs drawn from the user's history per positive")
    ] = 3
    sequence_epochs: Annotated[
        int,
        Meta(ge=0, le=64, description="Passes of the sequence encoder over new events; 0 stops its learning"),
    ] = 4
    repeats: Annotated[
        bool, Meta(description="Recommend items that a user has had, too; a request can say otherwise")
    ] = False
    goal: Annotated[
        str, Meta(description="The kind of event that recommendations should lead to, such as `purchase`")
    ] = ""
    features: Annotated[
        tuple[str, ...], Meta(description="Columns of the events to learn from, such as device or country")
    ] = ()
    seed: Annotated[
        int,
        Meta(
            ge=0, lt=2**63 - 1, description="Files learned with one seed and as many threads repeat exactly"
        ),
    ] = 0

    def __post_init__(self) -> None:
        force_setattr(self, "goal", self.goal.strip().lower())
        if self.goal in ("impression", "return"):
            raise InputError(f"model.goal must be a kind of positive, such as purchase, not {self.goal!r}")
        force_setattr(self, "features", tuple(map(str.strip, self.features)))
        if len(self.features) > MAX_FEATURES:
            raise InputError(f"model.features names {len(self.features)} columns; the most is {MAX_FEATURES}")
        if len({name.casefold() for name in self.features} - {""}) < len(self.features):
            raise InputError(f"model.features has an empty name, or one name twice: {list(self.features)}")
