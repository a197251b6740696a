"""The recommender's part of format 3: two stages in place of one linear blend.

The blend's weights become those of the first stage and the prior of the ranker, which so begins by scoring
as the blend did. A ring of distinct items reads as a sequence in which each was taken so often in a row.
"""

import math
from base64 import b64decode, b64encode
from typing import Any

from ..arrays import Field
from .steps import ChangeMetadata, ChangeRecords, ChangeRows, Records, Step

LIVES = 7
COSINE_SCALE = 4
POOL = 2048
CONVICTION = 64.0
"""The prior has been learned, so a few new examples must not outweigh it."""


def _user_fields(fields: list[Field]) -> list[Field]:
    vector, adagrad, history, times, taken_at, length, _last, burst, burst_at, context = fields
    return [
        *(vector, adagrad, history, times, taken_at),
        ("kinds", "|u1", (64,)),
        ("values", "|u1", (64,)),
        ("baskets", "<u2", (64,)),
        *(length, burst, burst_at, context),
        ("shown", "<u4", (64,)),
        ("shown_times", "|u1", (64,)),
        ("shown_at", "<u4", (64,)),
    ]


def _item_fields(fields: list[Field]) -> list[Field]:
    return [
        *fields,
        ("outcomes", "<f4", (4, LIVES)),
        ("first_seen", "<i8", ()),
        ("covisits", "<f4", (4,)),
        ("sequence", "<f4", (65,)),
        ("sequence_adagrad", "<f4", (2,)),
        ("neighbours", "<u8", (128,)),
        ("neighbour_weights", "<u2", (128, 4)),
    ]


def _weights(blend: dict[str, list[float]]) -> dict[str, Any]:
    own, recent, context, nearness, *signals = blend["weights"]
    taken, times, age, age_squared, affinity = blend["habits"]
    prior = {
        "own": own / COSINE_SCALE,
        "recent": recent / COSINE_SCALE,
        "context": context / COSINE_SCALE,
        "nearness": nearness / COSINE_SCALE,
        "positives": signals[:LIVES],
        "shown": signals[LIVES : 2 * LIVES],
        "many_positives": signals[2 * LIVES :],
        "taken": taken,
        "times": times,
        "age": age / 4,
        "age_squared": age_squared,
        "taken_affinity": affinity * (own + recent + nearness) / COSINE_SCALE,
    }
    return {
        "retrieval": {"directions": [own, recent + nearness, context], "signals": signals},
        "prior": prior,
    }


def _served(judge: dict[str, Any]) -> dict[str, list[float]]:
    """The blend, or the trending list that was served in its place."""
    own, *others = (hits for _, hits in judge["totals"])
    if (best := max(others)) <= own + math.sqrt(best):
        return dict(judge["blend"])
    signals = [float(signal == others.index(best)) for signal in range(3 * LIVES)]
    return {"weights": [0.05] * 4 + signals, "habits": judge["blend"]["habits"]}


def _seed_both_stages(records: Records) -> None:
    with records.editing_json("spherical:state") as state:
        if judge := state.pop("judge", None):
            weights = _weights(_served(judge))
            state["ranking"] = {
                "pool": {
                    "packed": b64encode(
                        b64decode(state.pop("pool")["packed"]).rjust(8 * POOL, b"\0")
                    ).decode()
                },
                "retrieval": {"weights": weights["retrieval"], "conviction": CONVICTION},
                "prior": weights["prior"],
                "conviction": CONVICTION,
            }


def _seed_a_generation(metadata: dict[str, Any]) -> None:
    for snapshot in filter(None, (metadata["basis"], metadata.get("rescored"))):
        snapshot["weights"] = _weights(snapshot.pop("blend"))
    metadata["tunings"] = {}  # its codes are faiss's, so it is searched exactly until the next build


STEPS: list[Step] = [
    ChangeRows("users", _user_fields),
    ChangeRows("items", _item_fields),
    ChangeRecords(_seed_both_stages),
    ChangeMetadata("recommend", _seed_a_generation),
]
