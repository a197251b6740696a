"""What is stored for each user, item and trait."""

from ..arrays import Field
from ..config.model import MAX_FEATURES
from . import sequence

HISTORY = 64
"""A user's row holds this many events in a ring. Each time the ring fills, a copy is kept as a page."""
IMPRESSIONS = 64
"""A user's row holds this many items that were shown and not taken."""
NEIGHBOURS = 128
"""An item's row holds this many of the items that were taken with it."""
RELATIONS = NEXT, LATER, EARLIER, BASKET = range(4)
"""A neighbour has a weight for each: it came right after the item, soon after, soon before, or with it."""
HALF_LIVES = ("15m", "2h", "12h", "2d", "7d", "30d", "365d")
COUNTED = POSITIVE, SHOWN = range(2)
"""The rows of an item's `counts`: positives of users who were new to it, and all events."""
OUTCOMES = REPEATS, GOALS, VALUED, VALUE_SUM = range(4)
"""The rows of an item's `outcomes`: repeats, events that meet the goal, those with a value, and its sum."""
DESCRIPTION = ("title", "category", "brand")
"""The columns of a catalog that an item's traits come from."""
RING: list[Field] = [
    ("history", "<u8", (HISTORY,)),  # item keys
    ("times", "|u1", (HISTORY,)),  # how often in a row
    ("taken_at", "<u4", (HISTORY,)),  # in seconds
    ("kinds", "|u1", (HISTORY,)),
    ("values", "|u1", (HISTORY,)),
    ("baskets", "<u2", (HISTORY,)),
]
"""The fields of a user's row that hold events. They are also the layout of a page."""


def user_fields(dim: int) -> list[Field]:
    """The fields of a row of the `users` table, for vectors of length `dim`."""
    return [
        *_learned(dim),
        *RING,
        ("length", "<i8", ()),  # places passed so far; the ring's next place is this modulo its size
        ("burst", "<f4", ()),  # positives of about the last hour
        ("burst_at", "<i8", ()),
        ("context", "<u8", (MAX_FEATURES,)),  # the trait keys of the latest positive's features
        ("shown", "<u4", (IMPRESSIONS,)),  # the upper halves of item keys
        ("shown_times", "|u1", (IMPRESSIONS,)),
        ("shown_at", "<u4", (IMPRESSIONS,)),  # in seconds
    ]


def item_fields(dim: int) -> list[Field]:
    """The fields of a row of the `items` table, for vectors of length `dim`."""
    return [
        *_learned(dim),
        ("counts", "<f4", (len(COUNTED), len(HALF_LIVES))),  # decayed to `counted_at`
        ("counted_at", "<i8", ()),
        ("outcomes", "<f4", (len(OUTCOMES), len(HALF_LIVES))),  # likewise
        ("first_seen", "<i8", ()),  # the time of its first event, in seconds; 0 if that is not known
        ("covisits", "<f4", (len(RELATIONS),)),  # the sums of all weights that its neighbours were given
        *sequence.ITEM_FIELDS,
        # Last, where each place is one of the words that the store leaves out if they are zero.
        ("neighbours", "<u8", (NEIGHBOURS,)),  # item keys
        ("neighbour_weights", "<u2", (NEIGHBOURS, len(RELATIONS))),
    ]


def trait_fields(dim: int) -> list[Field]:
    """The fields of a row of the `traits` table, for vectors of length `dim`."""
    return [*_learned(dim), ("witness", "|u1", ())]  # of a feature's value: whether two users have shown it


def _learned(dim: int) -> list[Field]:
    return [("vector", "<f4", (dim,)), ("adagrad", "<f4", ())]
