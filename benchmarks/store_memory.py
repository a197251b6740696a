"""Ten million ids in fixed memory

`gyrec train --dim 64 --memory 512MB`, start to exit, on generated logs in which every event brings a new user
and a new item. The peak includes reading the file and publishing the index.
"""

import json
import subprocess
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.measuring import GYREC, command, events, table


def measure(ids):
    with tempfile.TemporaryDirectory() as name:
        log, store = Path(name, "log.parquet"), Path(name, "store")
        events(np.arange(ids // 2), np.arange(ids // 2)).write_parquet(log)
        seconds, peak = command("train", log, "--store", store, "--dim", 64, "--memory", "512MB")
        status = json.loads(subprocess.check_output([*GYREC, "status", "--store", store, "--json"]))
        assert status["users"] + status["items"] == ids and status["generation"] == 1
        disk = sum(file.stat().st_size for file in store.rglob("*"))
    return f"{ids:,}", f"{seconds:.0f}", f"{peak:.0f}", f"{disk >> 20:,}"


if __name__ == "__main__":
    table(["distinct ids", "seconds", "peak MB", "disk MB"], *map(measure, (1_000_000, 10_000_000)))
