"""Adding what a worker has learned to rows that other workers have changed since it took its copy."""

import numpy as np
from numpy.typing import NDArray

from ...ranking.score import Floats, decayed
from ..spherical.traits import witnessed

Records = NDArray[np.void]


def merged(current: Records, before: Records, after: Records) -> Records:
    """`current`, with the change from `before` to `after`. In a field with no rule, the later change wins."""
    result, names = current.copy(), current.dtype.names or ()
    for name in names:
        changed = (after[name] != before[name]).any(axis=tuple(range(1, after[name].ndim)))
        result[name][changed] = after[name][changed]
    result["vector"] = _joined(*(rows["vector"] for rows in (current, before, after)))
    # The sum also fades, and two workers may both have taken the same part off.
    least = np.minimum(current["adagrad"], after["adagrad"])
    result["adagrad"] = np.maximum(current["adagrad"] + after["adagrad"] - before["adagrad"], least)
    if "counts" in names:
        result["counted_at"] = now = np.maximum(current["counted_at"], after["counted_at"])
        theirs, start, ours = (decayed(r["counts"], r["counted_at"], now) for r in (current, before, after))
        result["counts"] = theirs + np.maximum(ours - start, 0)
    if "witness" in names:
        result["witness"] = witnessed(current["witness"], after["witness"])
    return result


def _joined(current: Floats, before: Floats, after: Floats) -> Floats:
    """Moves at right angles add up. Like moves do not: both workers corrected the same error."""
    theirs, ours = current - before, after - before
    shared = np.maximum(np.einsum("ij,ij->i", theirs, ours), 0) / 2
    overlap = (shared / (np.einsum("ij,ij->i", move, move) + 1e-12) for move in (theirs, ours))
    of_theirs, of_ours = (np.minimum(share, 1)[:, None] for share in overlap)
    return after + (1 - of_theirs) * theirs - of_ours * ours
