"""Bringing memory-mapped arrays into memory before they are needed."""

import mmap
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray


def page_in(arrays: Iterable[NDArray[Any]]) -> None:
    """Read a byte of each page, without the GIL. In order, that is far quicker than faults at random."""
    for array in arrays:
        array.reshape(-1).view(np.uint8)[:: mmap.PAGESIZE].max(initial=0)
