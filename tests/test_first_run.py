"""It runs before the other tests, so on a clean checkout its first commands compile the kernels."""

import os

from tests.logs import churning, contents, saved
from tests.running import gyrec


def test_kernels_give_the_same_results_when_just_compiled_as_when_loaded(tmp_path):
    log = saved(churning(5000), tmp_path / "log.parquet")
    answers = set()
    for store in (tmp_path / "first", tmp_path / "next"):
        gyrec("train", log, "--store", store)
        answers.add(gyrec("recommend", "--store", store, "--user", "u500").stdout)
    assert contents(tmp_path / "first") == contents(tmp_path / "next")
    assert len(answers) == 1
    imports = os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}
    imported = gyrec("recommend", "--store", store, "--user", "u500", env=imports).stderr
    assert "numba.core" in imported and "scipy.linalg" not in imported
