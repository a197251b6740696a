"""docs/benchmarks.md: a written introduction, then the contents and one section for each benchmark."""

import ast
import fcntl
import os
import platform
import re
import shutil
from fnmatch import fnmatch
from itertools import groupby
from pathlib import Path

TOPICS = {
    "Quality": ["recall*", "cold*", "*features*", "nodes*"],
    "Learning": ["kernel*", "train*", "thread*", "ray*", "ingest"],
    "Commands": ["commands"],
    "Serving": ["serving_http", "serving*"],
    "Search": ["search*", "amcad*"],
    "Store": ["store*"],
    "Kafka": ["kafka*"],
    "Other": ["*"],
}
"""The order of the page, by the names of the files."""
RERUN = re.compile(r"`make bench ARGS=(\w+)`")


def place(name):
    patterns = [(topic, pattern) for topic, some in TOPICS.items() for pattern in some]
    return next((n, name, topic) for n, (topic, pattern) in enumerate(patterns) if fnmatch(name, pattern))


def hardware():
    described = Path("/proc/cpuinfo")
    text = described.read_text() if described.exists() else ""
    model = re.search(r"model name\s*: (.*)", text)
    vectors = " (AVX-512)" if "avx512f" in text else " (AVX2)" if "avx2" in text else ""
    gigabytes = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    processor = (model[1] if model else platform.machine()) + vectors
    return f"{os.cpu_count()} cores of {processor} with {gigabytes:.0f} GB"


def contents(sections):
    def link(name):
        title = sections[name].partition("\n")[0].removeprefix("## ")
        anchor = re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-")
        return f"[{title}](#{anchor})"

    topics = groupby(sections, lambda name: place(name)[-1])
    rows = "".join(f"| {topic} | {' · '.join(map(link, names))} |\n" for topic, names in topics)
    return f"## Contents\n\n| topic | benchmarks |\n|---|---|\n{rows}"


class Page:
    def __init__(self, root):
        self.root, self._path = root, root / "docs/benchmarks.md"

    def benchmarks(self):
        files = (self.root / "benchmarks").glob("[!_]*.py")
        return sorted(
            (f.stem for f in files if re.search(r"^if __name__ ==", f.read_text(), re.M)), key=place
        )

    def rewrite(self, name, result, plots):
        """Replace one section and its plots, and drop those of benchmarks that are gone.

        With None for the `result`, the section keeps its method and loses its figures.
        """
        source = ast.parse((self.root / f"benchmarks/{name}.py").read_text())
        title, _, method = ast.get_docstring(source).partition("\n")
        measured = f"Measured on {hardware()}. Rerun" if result else "No figures of the present code. Run"
        footer = f"{measured} with `make bench ARGS={name}`."
        with self._path.open("r+") as file:
            fcntl.flock(file, fcntl.LOCK_EX)  # another run may be rewriting another section
            introduction, *old = re.split(r"^(?=## )", file.read(), flags=re.M)
            found = {names[-1]: section for section in old if (names := RERUN.findall(section))}
            found[name] = "\n\n".join(
                part.strip() for part in (f"## {title}", method, result, footer) if part
            )
            sections = {known: found[known] for known in self.benchmarks() if known in found}
            parts = [introduction, contents(sections), *sections.values()]
            text = "\n\n".join(part.strip() for part in parts) + "\n"
            file.seek(0)
            file.write(text)
            file.truncate()
            self._keep_plots(plots, text)

    def _keep_plots(self, new, text):
        (folder := self._path.with_name("plots")).mkdir(exist_ok=True)
        for plot in new.iterdir() if new else ():
            shutil.copyfile(plot, folder / plot.name)
        for plot in folder.iterdir():
            if f"plots/{plot.name}" not in text:
                plot.unlink()
