"""A program may import gyrec and then fork, as `multiprocessing` does by default."""

import subprocess
import sys

from tests.test_architecture import PACKAGES, ROOT

PROGRAM = """
import importlib, multiprocessing, sys
import polars as pl

for module in sys.argv[1:]:
    importlib.import_module(module)

def total():
    return pl.select(pl.int_range(5).sum()).item()

with multiprocessing.get_context("fork").Pool(1) as pool:
    print(pool.apply_async(total).get(timeout=20))
"""


def test_no_import_starts_the_threads_of_polars_which_a_fork_would_wait_for():
    files = (path.relative_to(ROOT) for name in PACKAGES for path in (ROOT / name).rglob("[!_]*.py"))
    modules = [".".join(("gyrec", *file.with_suffix("").parts)) for file in files]
    assert subprocess.check_output([sys.executable, "-c", PROGRAM, *modules], text=True) == "10\n"
