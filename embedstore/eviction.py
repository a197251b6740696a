"""Feature exit: rows leave the disk by LRU under a cap, and by idle event time.

Every decision rests on committed state alone, so neither the memory budget nor a crash changes who goes.
"""

from collections.abc import Iterator
from itertools import islice

import numpy as np

from ..config.store import UNLIMITED
from ..config.units import parse_duration, parse_size
from .database import Change, Primary
from .records import StoredTable
from .table import Table

REFILL = 0.9
"""A full table is cut to this share of its cap, so that one scan pays for many inserts."""
GRACE = 1.1
"""For the same reason, expiry waits until some row has been idle this many times its limit."""
SAMPLE_CHUNKS = 8
NEVER = -(2**63)


def is_due(table: Table, now: int) -> bool:
    return table.info.sweep is not None or _fullness(table) > 1 or _expiry(table, now) > NEVER


def evict(table: Table, database: Primary, now: int) -> None:
    """Bring a table whose changes are all committed within its limits."""
    while is_due(table, now):
        table.info.sweep = used, used_at = table.info.sweep or (_lru_floor(table), _expiry(table, now))
        for changes in _sweep(table.stored, used, used_at):
            database.write([*changes, table.stored.pack_info()])
        cached = table.cache.occupied()
        table.cache.drop(cached[(table["used"][cached] < used) | (table["used_at"][cached] < used_at)])
    database.compact(table.stored.prefix)


def _fullness(table: Table) -> float:
    max_bytes = table.limits.max_bytes
    return max(
        len(table) / table.limits.max_rows,
        table.info.size / parse_size(max_bytes) if max_bytes != UNLIMITED else 0,
    )


def _expiry(table: Table, now: int) -> int:
    if table.limits.idle == UNLIMITED or table.info.oldest is None:
        return NEVER
    idle = parse_duration(table.limits.idle)
    return now - idle if now - table.info.oldest > idle * GRACE else NEVER


def _lru_floor(table: Table) -> int:
    if _fullness(table) <= 1:
        return 0
    # Keys are hashes, so the first rows are a fair sample.
    used = np.sort(
        np.concatenate([rows.fields["used"] for rows in islice(table.stored.scan(), SAMPLE_CHUNKS)])
    )
    leaving = len(used) - round(len(used) * REFILL / _fullness(table))
    return int(used[max(leaving, 1) - 1]) + 1


def _sweep(table: StoredTable, used_floor: int, time_floor: int) -> Iterator[list[Change]]:
    """Deletions in bounded batches, with `table.info` right for each, so that a restart can finish."""
    info, oldest = table.info, None
    for rows in table.scan():
        expired = rows.fields["used_at"] < time_floor
        leaving = expired | (rows.fields["used"] < used_floor)
        if not leaving.all():
            earliest = int(rows.fields["used_at"][~leaving].min())
            oldest = earliest if oldest is None else min(oldest, earliest)
        if leaving.any():
            info.expired += int(expired.sum())
            info.evicted += int((leaving & ~expired).sum())
            yield table.remove(rows.take(leaving))
    info.oldest, info.sweep = oldest, None
    yield []
