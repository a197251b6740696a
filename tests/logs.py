"""Small generated logs, and a store's whole content for comparing two stores."""

import os
from contextlib import suppress
from pathlib import Path

import numpy as np
import polars as pl

from gyrec.embedstore.reader import StoreReader

START, HOUR = 1_700_000_000_000, 3_600_000


def log(users, items, times=None):
    """Numbers become the ids u0, u1, ... and i0, i1, ...; without `times`, events are a minute apart."""
    times = np.arange(len(users)) * 60_000 if times is None else times
    return pl.DataFrame(
        {
            "user_id": "u" + pl.Series(users).cast(pl.String),
            "item_id": "i" + pl.Series(items).cast(pl.String),
            "timestamp": START + np.asarray(times, np.int64),
        }
    )


def churning(events, seed=0):
    """Ids keep coming: each is active for a while and then falls silent."""
    rng, drift = np.random.default_rng(seed), np.arange(events) // 10
    return log(drift + rng.integers(600, size=events), drift // 2 + rng.integers(300, size=events))


def saved(frame, path):
    frame.write_parquet(path) if path.suffix == ".parquet" else frame.write_csv(path)
    return path


def contents(store):
    """Every stored byte but for positions, remembered settings, the layout and the count of commits."""
    with StoreReader(store) as reader:
        return {
            k: v
            for k, v in reader.database.items(b"")
            if not k.startswith((b"positions:", b"pipeline:", b"commits", b"shards:"))
        }


def files(folder):
    """Their contents. A running trainer may remove some while they are being listed."""
    found = {}
    for parent, _, names in os.walk(folder):
        for name in names:
            with suppress(FileNotFoundError):
                found[Path(parent, name)] = Path(parent, name).read_bytes()
    return found
