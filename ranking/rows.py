"""What is stored for each user and item."""

HISTORY = 64
"""A user's row holds this many items. Each time the ring fills, it is also kept as a page of seen items."""
HALF_LIVES = ("15m", "2h", "12h", "2d", "7d", "30d", "365d")
POSITIVE, SHOWN = 0, 1

Fields = list[tuple[str, str, tuple[int, ...]]]


def user_fields(dim: int) -> Fields:
    return [
        *_learned(dim),
        ("history", "<u8", (HISTORY,)),  # item keys
        ("length", "<i8", ()),  # of the whole history; the ring's next place is this modulo its size
        ("last", "<u8", ()),  # the key of the latest positive, which may be a repeat
        ("burst", "<f4", ()),  # positives of about the last hour
        ("burst_at", "<i8", ()),
    ]


def item_fields(dim: int) -> Fields:
    return [
        *_learned(dim),
        ("counts", "<f4", (2, len(HALF_LIVES))),  # positives and impressions, decayed to `counted_at`
        ("counted_at", "<i8", ()),
    ]


def _learned(dim: int) -> Fields:
    return [("vector", "<f4", (dim,)), ("adagrad", "<f4", ())]
