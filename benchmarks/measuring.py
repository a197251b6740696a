"""What the benchmarks share: generated traffic, timing, Markdown tables and plots."""

import os
import re
import subprocess
import sys
import tempfile
import time
import venv
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import polars as pl

DATA = Path(os.environ.get("GYREC_DATA", "data"))
"""Folders of public logs and graphs, which are not part of the project: see docs/datasets.md."""
SKIPPED = 3
"""The exit status of a benchmark that lacks all of its data."""
GYREC = [sys.executable, "-m", "gyrec.cli"]


def available(*names):
    """The named data sets that are at hand. Each other gets a line, and with none the benchmark ends."""
    found = [name for name in names if (DATA / name).is_dir()]
    for name in names:
        if name not in found:
            print(f"The data set `{name}` is skipped: it is not in the folder `GYREC_DATA`.\n", flush=True)
    if not found:
        sys.exit(SKIPPED)
    return found


def dataset(name):
    """The folder of a data set that the benchmark cannot do without."""
    return DATA / available(name)[0]


def zipf(rng, count, ids):
    """Id n comes up in proportion to 1/n."""
    return (np.exp(rng.random(count) * np.log(ids + 1)) - 1).astype(np.int64)


def events(users, items, start=0):
    """Ten events a second."""
    return pl.DataFrame(
        {
            "user_id": "user-" + pl.Series(users).cast(pl.String),
            "item_id": "item-" + pl.Series(items).cast(pl.String),
            "timestamp": 1_700_000_000_000 + 100 * (start + np.arange(len(users))),
            "label": np.ones(len(users), bool),
        }
    )


def timed(work):
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def command(*arguments, **options):
    """Run gyrec; return seconds from start to exit, and its peak resident megabytes."""
    # A child's peak starts at its parent's size, so a small process stands in between.
    watcher = (
        "import resource, subprocess, sys;"
        "subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL);"
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    started = time.perf_counter()
    done = subprocess.run(
        [sys.executable, "-c", watcher, *GYREC, *map(str, arguments)],
        capture_output=True,
        text=True,
        **options,
    )
    assert done.returncode == 0, done.stderr
    return time.perf_counter() - started, int(done.stdout) / 1024


@contextmanager
def server(*arguments, module="gyrec.cli", **environment):
    """Yields the `url`, `port` and `pid` of a command that serves, and its `seconds` to start."""
    started, words = time.perf_counter(), [sys.executable, "-m", module, *map(str, arguments)]
    with subprocess.Popen(words, stderr=subprocess.PIPE, text=True, env=os.environ | environment) as process:
        try:
            said = ""
            while not (at := re.search(r"serving on (.*:(\d+))", said)):
                said += (line := process.stderr.readline())
                assert line, said
            seconds = time.perf_counter() - started
            yield SimpleNamespace(url=at[1], port=int(at[2]), pid=process.pid, seconds=seconds)
        finally:
            process.terminate()


def python_with(package):
    """A Python that has only this package, for a peer whose pins clash with gyrec's."""
    python = Path(__file__).parent.parent / f".cache/peers/{package}/bin/python"
    if not python.exists():
        venv.create(python.parent.parent, with_pip=True)
    subprocess.run([python, "-m", "pip", "install", "--quiet", package], check=True, stdout=sys.stderr)
    return python


def table(header, *rows):
    for row in (header, ["---"] * len(header), *rows):
        print("|", " | ".join(map(str, row)), "|")
    print(flush=True)  # or the next table would join this one


def plot(title, series, *, x=None, log=False):
    """Draw an SVG and print the Markdown that shows it. The title names the unit.

    Bars: `plot("Pairs a second", {"gyrec": 9e5, "torch": 1e5})`.
    Bars in groups: `plot("Recall@20", {"gyrec": {"retail": 0.2, "news": 0.4}, "ALS": {"retail": 0.1}})`.
    Lines, when `x` names their axis: `plot("Micro-F1", {"gyrec": {5: 0.3, 20: 0.4}}, x="seconds")`.
    """
    import matplotlib.style
    from matplotlib.figure import Figure

    if not isinstance(next(iter(series.values())), dict):
        series = {"": series}
    name = f"{Path(sys.argv[0]).stem}-{re.sub(r'[^a-z0-9]+', '-', title.lower()).strip('-')}.svg"
    folder = Path(os.environ.get("BENCHMARK_PLOTS", tempfile.gettempdir()))
    plain = {"axes.spines.top": False, "axes.spines.right": False, "font.size": 9, "legend.frameon": False}
    repeatable = {"svg.fonttype": "none", "svg.hashsalt": name}
    with matplotlib.style.context(["tableau-colorblind10", plain, repeatable]):
        figure = Figure((7, 3), layout="constrained")
        axes = figure.subplots()
        axes.set_title(title, loc="left")
        _lines(axes, series, x, log) if x else _bars(axes, series, log)
        if "" not in series:
            figure.legend(loc="outside right upper")
        figure.savefig(folder / name, metadata={"Date": None, "Creator": None})
    print(f"\n![{title}](plots/{name})\n", flush=True)


def _lines(axes, series, x, log):
    for label, points in series.items():
        axes.plot(list(points), list(points.values()), marker=".", label=label)
    axes.set(xlabel=x, xscale="log" if log else "linear")


def _bars(axes, series, log):
    groups = list(dict.fromkeys(group for values in series.values() for group in values))
    height = 0.8 / len(series)
    for n, (label, values) in enumerate(series.items()):
        places = [groups.index(group) - 0.4 + (n + 0.5) * height for group in values]
        bars = axes.barh(places, list(values.values()), height, label=label, log=log)
        axes.bar_label(bars, fmt=lambda value: f"{value:,.0f}" if value >= 100 else f"{value:.3g}", padding=3)
    axes.set_yticks(range(len(groups)), groups)
    axes.invert_yaxis()
    axes.margins(x=0.12)
    axes.figure.set_figheight(0.8 + len(groups) * (0.12 + 0.18 * len(series)))


def with_children(pid):
    """The /proc folders of a process and of its children, such as the workers of `gyrec run`."""
    children = " ".join(map(Path.read_text, Path(f"/proc/{pid}/task").glob("*/children"))).split()
    return [Path("/proc", str(each)) for each in (pid, *children)]
