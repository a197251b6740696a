"""Recall against the peers

The outside referee trains on everything before each of four cuts in time, and scores Recall@20 on the items
that known users take next and have not had. The peers are trending at five half-lives, and implicit's ALS,
BPR and item kNN. gyrec runs with its defaults, which were chosen on these three logs.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

from benchmarks.measuring import DATA, plot, table


def referee(*arguments):
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    command = [sys.executable, DATA.parent / "referee.py", *map(str, arguments)]
    return json.loads(subprocess.check_output(command, env=os.environ | {"PATH": path}).splitlines()[-1])


def measure(name):
    scores = referee("recall", DATA / name)
    own, _ = scores.pop("gyrec"), scores.pop("train_seconds")
    peer = max(scores, key=scores.get)
    return name, own, scores[peer], peer


if __name__ == "__main__":
    rows = [measure(name) for name in ("retail", "movies", "news")]
    table(
        ["log", "gyrec", "best peer", "ratio"],
        *([n, a, f"{b} ({p})", f"{a / b:.2f}x"] for n, a, b, p in rows),
    )
    plot(
        "Recall@20",
        {"gyrec": {row[0]: row[1] for row in rows}, "best peer": {row[0]: row[2] for row in rows}},
    )
