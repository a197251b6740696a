import resource

import numpy as np

from gyrec.arrays.paging import page_in


def faults_of(work):
    before = resource.getrusage(resource.RUSAGE_THREAD).ru_minflt
    work()
    return resource.getrusage(resource.RUSAGE_THREAD).ru_minflt - before


def test_an_array_that_is_paged_in_is_read_without_faults(tmp_path):
    np.ones((2**12, 2**10), np.float32).tofile(file := tmp_path / "array")
    cold, paged = (np.memmap(file, np.float32, "r", shape=(2**12, 2**10)) for _ in range(2))
    page_in([paged, np.empty((0, 3))])
    paged[:1].max()
    assert faults_of(paged.max) < faults_of(cold.max)
