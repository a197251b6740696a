"""What an erasure takes out of the recommender's tables."""

import numpy as np

from ...embedstore.store import Store
from .traits import marks_of


def erase(store: Store, table: str, hashes: list[int]) -> None:
    """From one store or shard. With users go the feature values that they alone may have shown.

    So do the unshared values of others with the same mark, which have learned nothing.
    """
    store.erase(table, hashes)
    if table == "users":
        store.erase_where("traits", "witness", marks_of(np.array(hashes, np.uint64)))
