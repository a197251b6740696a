"""Commands, start to exit

Each command in a new process. The retail log has 398k events; the others are generated (Zipf, a user for
every 20 events and an item for every 100). "First run" includes compiling the kernels, which happens once
after an install.
"""

import os
import tempfile
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.measuring import DATA, command, events, table, zipf


def measure(name, log, folder, **options):
    store, out, users = folder / name, folder / "out.parquet", folder / "users.parquet"
    frame = pl.read_parquet(log)
    frame.select("user_id").unique(maintain_order=True).write_parquet(users)
    user, item = frame.select("user_id", "item_id").row(0)
    seconds, peak = command("train", log, "--store", store, **options)
    others = [
        ("recommend", "--user", user),
        ("recommend", "--users", users, "--out", out),
        ("similar", "--item", item),
        ("status",),
        ("export", "--out", out),
        ("backup", "--out", folder / f"{name} backup"),
    ]
    times = [f"{command(*other, '--store', store, **options)[0]:.1f}" for other in others]
    return name, f"{seconds:.1f}", f"{peak:.0f}", *times


def main():
    rng, retail = np.random.default_rng(0), DATA / "retail/events.parquet"
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        fresh = os.environ | {"NUMBA_CACHE_DIR": str(folder / "kernels")}
        rows = [
            measure("retail, first run", retail, folder, env=fresh),
            measure("retail", retail, folder, env=fresh),
        ]
        for count in (4_000, 400_000, 4_000_000):
            events(zipf(rng, count, count // 20), zipf(rng, count, count // 100)).write_parquet(
                folder / "log.parquet"
            )
            rows.append(measure(f"{count:,} events", folder / "log.parquet", folder, env=fresh))
    table(
        ["seconds", "train", "its peak MB", "one user", "all users", "similar", "status", "export", "backup"],
        *rows,
    )
    print(f"\n`gyrec --help` takes {min(command('--help')[0] for _ in range(3)):.2f} s.")


if __name__ == "__main__":
    main()
