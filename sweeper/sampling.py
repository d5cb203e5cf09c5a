"""Taking some of many rows, where all would be too slow."""

import numpy as np

from trainers.arrays import Array


def evenly[Items: (Array, list)](items: Items, most: int) -> Items:
    """At most `most` of `items`, in their order, and the same every time.

    One is drawn from each of so many equal runs. A fixed stride would miss half of a log whose rows alternate.
    """
    if len(items) <= most:
        return items.copy()
    edges = np.arange(most + 1) * len(items) // most
    chosen = np.random.default_rng(0).integers(edges[:-1], edges[1:])
    return [items[at] for at in chosen] if isinstance(items, list) else items[chosen]
