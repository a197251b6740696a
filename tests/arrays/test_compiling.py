"""Cached kernels follow every source that was compiled into them, and work with nowhere to cache."""

import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
from numba.core.caching import CacheImpl

from gyrec.arrays import compiling, linking

CALLEE = """
from typing import NamedTuple
from .compiling import jit
OFFSET = {offset}
class Pair(NamedTuple):
    {first}: int
    {second}: int
@jit()
def scaled(x):
    return {factor} * x
"""
CALLER = """
from . import callee
from .callee import OFFSET, Pair
from .compiling import jit
@jit(fastmath={"reassoc", "contract", "nsz"})
def kernel(pair):
    return callee.scaled(pair.a) + OFFSET
print(kernel(Pair(a=1, b=5)), len(kernel.stats.cache_hits))
"""


def test_a_change_in_another_file_is_compiled_and_no_change_is_not(tmp_path):
    (package := tmp_path / "package").mkdir()
    for module in (compiling, linking):
        shutil.copy(module.__file__, package)
    (package / "caller.py").write_text(CALLER)

    def run(**source):
        (package / "callee.py").write_text(CALLEE.format(**source))
        command = [sys.executable, "-B", "-m", "package.caller"]
        environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
        return subprocess.check_output(command, cwd=tmp_path, env=environment, text=True).split()

    assert run(factor=2, offset=0, first="a", second="b") == ["2", "0"]
    assert run(factor=2, offset=0, first="a", second="b") == ["2", "1"]
    assert run(factor=3, offset=10, first="b", second="a") == ["13", "0"]


def test_the_digest_covers_constants_and_field_names():
    from collections import namedtuple

    import numba

    def digest(offset):
        return list(compiling._dependencies(type(digest)(kernel.__code__, {"OFFSET": offset}), set()))

    def kernel(x):
        return x + OFFSET  # noqa: F821

    def layout(fields):
        return list(compiling._argument_layout([numba.typeof(namedtuple("Pair", fields)(1, 2))]))

    assert digest(1) == digest(1) != digest(2)
    assert layout("a b") == layout("a b") != layout("b a")


def test_a_kernel_runs_where_no_cache_folder_can_be_written(monkeypatch):
    def refuse(_):
        raise PermissionError

    for locator in CacheImpl._locator_classes:
        monkeypatch.setattr(locator, "ensure_cache_path", refuse)

    @compiling.jit()
    def doubled(x):
        return 2 * x

    assert doubled(21) == 42 and doubled.stats.cache_path is None


@pytest.mark.parametrize("most_inlined", [0, 10**6])
def test_a_function_serves_kernels_and_python_whether_it_is_inlined_or_not(
    most_inlined, monkeypatch, tmp_path
):
    monkeypatch.setattr(linking, "MOST_INLINED", most_inlined)
    monkeypatch.setattr("numba.core.config.CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(compiling._KernelCache, "save_overload", lambda *_: None)

    @compiling.jit()
    def tail(values, start=1):
        if start > len(values):
            raise IndexError("past the end")
        return values[start:]

    @compiling.jit()
    def kernel(values):
        return tail(tail(values))

    assert kernel(np.arange(4)).tolist() == [2, 3] and not tail.signatures
    with pytest.raises(IndexError, match="past the end"):
        kernel(np.arange(1))
    assert tail(np.arange(4), 3).tolist() == [3]
