"""Ever more ids in fixed memory, or on a fixed disk

`gyrec train --dim 64 --memory 256MB`, start to exit, on generated logs in which every event brings a new user
and a new item. The peak includes reading the file and publishing the index. A round of the sequence encoder
takes memory for each of its items, up to a limit that these logs do not reach, so most rows are without it.
In the last row each table is capped at 50,000 rows. The disk holds the rows, the event log and the index.
"""

import json
import subprocess
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.measuring import GYREC, command, events, table

FEW = 200_000


def measure(ids, cap=None, encoder=False):
    with tempfile.TemporaryDirectory() as name:
        log, store, config = Path(name, "log.parquet"), Path(name, "store"), Path(name, "gyrec.toml")
        events(np.arange(ids // 2), np.arange(ids // 2)).write_parquet(log)
        limits = [f"store.limits.{table}.max_rows = {cap}\n" for table in ("users", "items") if cap]
        config.write_text("".join(limits) + ("" if encoder else "model.sequence_epochs = 0\n"))
        options = ["--store", store, "--config", config, "--dim", 64, "--memory", "256MB"]
        seconds, peak = command("train", log, *options)
        status = json.loads(subprocess.check_output([*GYREC, "status", "--store", store, "--json"]))
        rows = status["users"] + status["items"]
        assert rows <= 2 * cap if cap else rows == ids
        disk = sum(file.stat().st_size for file in store.rglob("*"))
    return (
        f"{ids:,}",
        "yes" if encoder else "no",
        f"{rows:,}",
        f"{seconds:.0f}",
        f"{peak:.0f}",
        f"{disk >> 20:,}",
    )


if __name__ == "__main__":
    rows = measure(FEW), measure(8 * FEW), measure(4 * FEW, encoder=True), measure(4 * FEW, cap=50_000)
    table(["distinct ids", "encoder", "rows kept", "seconds", "peak MB", "disk MB"], *rows)
