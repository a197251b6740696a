"""What a generation of the items says of itself."""

from itertools import accumulate
from typing import Literal

import msgspec

from ...ranking.scoring import Weights

Purpose = Literal["similar", "recommend"]


class IndexSegment(msgspec.Struct):
    """A run of items whose arrays are files of one `name`, which generations share."""

    name: str
    rows: int


class ModelSnapshot(msgspec.Struct):
    """What the model was when a generation was built from it."""

    dim: int
    weights: Weights
    now: int
    events: int
    removed: int
    """Items that had left the store."""
    lift: float | None
    """The model's test-then-train MRR over that of trending."""
    repeats: bool = False
    goal: str = ""
    features: tuple[str, ...] = ()
    wording: int = 0
    """A hash of the catalog's descriptions."""
    pairs: int = 0
    traits: int = 0
    """How many have ever been admitted."""
    whole: bool = True
    """False if it may lack changes of that commit, which was read before its builder had heard of them."""


class Tuning(msgspec.Struct):
    """How far approximate search goes for one kind of query, and the recall that was measured for it."""

    angle: float
    """See `scan.Scope`."""
    reach: float
    """The share of the items that a query scans."""
    recall: float
    """The share of exact search's best that it finds."""


class ItemIndexMetadata(msgspec.Struct):
    """All of a generation of the items that is not an array."""

    snapshot: ModelSnapshot = msgspec.field(name="basis")
    segments: list[IndexSegment]
    items: int
    spread: float
    """How spread the directions just written are: 1 when even over the sphere, 0 when all are the same."""
    rescored: ModelSnapshot | None = None
    """The earlier snapshot whose first-stage weights, time and tuning this generation has kept."""
    typical_prior: float | None = None
    """The median prior of the items that have had events. Untried items get a head start towards it."""
    tunings: dict[Purpose, Tuning] = {}
    """None where search is exact."""
    full_build_scanned: float = 0
    """What `scanned` was at the last full build."""
    full_build_pairs: int = msgspec.field(name="fresh_pairs", default=0)
    """How many pairs had been learned by then."""

    def spans(self) -> list[tuple[IndexSegment, slice]]:
        """Each segment with its rows."""
        ends = accumulate(segment.rows for segment in self.segments)
        return [(s, slice(end - s.rows, end)) for s, end in zip(self.segments, ends, strict=True)]

    @property
    def scoring(self) -> ModelSnapshot:
        """The snapshot that the items' priors were computed from."""
        return self.rescored or self.snapshot

    @property
    def scanned(self) -> float:
        """The items that one approximate query of each purpose scans."""
        return self.items * sum(tuning.reach for tuning in self.tunings.values())

    @property
    def recall(self) -> float:
        return min((tuning.recall for tuning in self.tunings.values()), default=1.0)
