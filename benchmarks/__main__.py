"""`python -m benchmarks [NAME ...]` runs benchmarks and rewrites their sections of docs/benchmarks.md.

A benchmark's docstring is its title and method, and what it prints is its result.
"""

import ast
import re
import subprocess
import sys
from pathlib import Path

NAMES = [
    "recall",
    "nodes",
    "train",
    "kernel",
    "ingest",
    "store_cache",
    "store_commits",
    "store_memory",
    "store_churn",
    "store_kills",
]
PAGE = Path(__file__).parent.parent / "docs/benchmarks.md"


def rewrite(name):
    title, _, method = ast.get_docstring(
        ast.parse(Path(__file__).with_name(f"{name}.py").read_text())
    ).partition("\n")
    result = subprocess.check_output([sys.executable, "-m", f"benchmarks.{name}"], text=True)
    print(section := f"## {title}\n\n{method.strip()}\n\n{result}\nRerun with `make bench ARGS={name}`.\n\n")
    page, found = re.subn(
        rf"^## {re.escape(title)}\n.*?(?=^## |\Z)", lambda _: section, PAGE.read_text(), flags=re.M | re.S
    )
    PAGE.write_text(page if found else page + section)


for name in sys.argv[1:] or NAMES:
    rewrite(name)
