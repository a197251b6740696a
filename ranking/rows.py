"""What is stored for each user, item and trait."""

from ..arrays import Field
from ..config.model import MAX_FEATURES

HISTORY = 64
"""A user's row holds this many items. Each time the ring fills, it is also kept as a page of seen items."""
HALF_LIVES = ("15m", "2h", "12h", "2d", "7d", "30d", "365d")
POSITIVE, SHOWN = 0, 1
DESCRIPTION = ("title", "category", "brand")
"""The columns of a catalog that an item's traits come from."""


def user_fields(dim: int) -> list[Field]:
    return [
        *_learned(dim),
        ("history", "<u8", (HISTORY,)),  # item keys
        ("times", "|u1", (HISTORY,)),  # how often each was taken
        ("taken_at", "<u4", (HISTORY,)),  # and when last, in seconds
        ("length", "<i8", ()),  # places passed so far; the ring's next place is this modulo its size
        ("last", "<u8", ()),  # the key of the latest positive, which may be a repeat
        ("burst", "<f4", ()),  # positives of about the last hour
        ("burst_at", "<i8", ()),
        ("context", "<u8", (MAX_FEATURES,)),  # the trait keys of the latest positive's features
    ]


def item_fields(dim: int) -> list[Field]:
    return [
        *_learned(dim),
        ("counts", "<f4", (2, len(HALF_LIVES))),  # positives and impressions, decayed to `counted_at`
        ("counted_at", "<i8", ()),
    ]


def trait_fields(dim: int) -> list[Field]:
    return [*_learned(dim), ("witness", "|u1", ())]  # of a feature's value: whether two users have shown it


def _learned(dim: int) -> list[Field]:
    return [("vector", "<f4", (dim,)), ("adagrad", "<f4", ())]
